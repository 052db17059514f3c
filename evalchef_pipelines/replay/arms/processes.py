"""Arms that run on this machine: a command, or a Python function. Either is killed, with its children, when late."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.plugins import source_file
from evalchef_pipelines.config.replay import Arm
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.llm.faults import Fault, FaultKind
from evalchef_pipelines.processes import Process, TooMuchOutput, TooSlow
from evalchef_pipelines.replay.arms.replies import (
    MOST_ANSWER_BYTES,
    ArmInput,
    ArmReply,
    answer_in,
    answer_of,
    failure,
    too_long,
    too_slow,
)
from evalchef_pipelines.replay.arms.tracking import FileTracker

_SECONDS_TO_IMPORT = 120


def _exchange(child: Process, message: str, seconds: float, *, one_line: bool) -> bytes:
    try:
        return child.exchange(message.encode(), seconds, MOST_ANSWER_BYTES, one_line=one_line)
    except TooSlow:
        raise too_slow(seconds) from None
    except TooMuchOutput:
        raise too_long() from None


class _LocalApp:
    """Keeps track of the processes that are running, so that none outlives the run."""

    def __init__(self, project: Project, arm: Arm) -> None:
        self._project = project
        self._arm = arm
        self._running: set[Process] = set()
        self._lock = threading.Lock()

    def _start(self, arguments: Sequence[str], **variables: str) -> Process:
        with self._lock:
            child = Process(arguments, self._project.root, os.environ | variables)
            self._running.add(child)
        return child

    def _end(self, child: Process) -> None:
        with self._lock:
            self._running.discard(child)
        child.close()

    def close(self) -> None:
        with self._lock:
            for child in self._running:
                child.kill()


class CommandApp(_LocalApp):
    def seen(self, case: ArmInput) -> Any:
        return case.input

    @contextmanager
    def session(self) -> Iterator[Callable[[ArmInput], ArmReply]]:
        yield self.call

    def call(self, case: ArmInput) -> ArmReply:
        assert self._arm.command
        started = time.monotonic()
        try:
            name = case.step.conversation if case.step else None
            child = self._start(self._arm.command, EVALCHEF_REPEAT=str(case.repeat), EVALCHEF_CONVERSATION=name or "")
        except OSError as error:
            raise InputError(
                f"The command {self._arm.command[0]} cannot be started: {error.strerror}. Check its path, that it is "
                "executable, and that a script begins with a #! line."
            ) from None
        try:
            printed = _exchange(child, case.input, self._arm.timeout_seconds, one_line=False)
        finally:
            self._end(child)
        if child.code == os.EX_TEMPFAIL:
            raise Fault(FaultKind.RATE_LIMITED, child.ending)
        if child.code:
            raise failure(child.ending)
        answer = answer_in(printed.decode(errors="replace").rstrip("\r\n"))
        return replace(answer, latency_ms=(time.monotonic() - started) * 1000)


class PythonApp(_LocalApp):
    """Each call in flight has a process, which is kept for the next call."""

    def __init__(self, project: Project, arm: Arm, tracker: FileTracker | None = None) -> None:
        super().__init__(project, arm)
        self._tracker = tracker
        self._idle: list[Process] = []
        self._tells_apart = False

    def seen(self, case: ArmInput) -> Any:
        return [case.input, case.context]

    def call(self, case: ArmInput) -> ArmReply:
        with self.session(alone=False) as ask:
            return ask(case)

    @contextmanager
    def session(self, *, alone: bool = True) -> Iterator[Callable[[ArmInput], ArmReply]]:
        """One process for all of a conversation. It serves no other, unless the function can tell them apart."""
        child = self._take()
        try:
            yield partial(self._ask, child)
        finally:
            if child in self._running and (self._tells_apart or not alone):
                self._idle.append(child)
            elif child in self._running:
                self._end(child)

    def _ask(self, child: Process, case: ArmInput) -> ArmReply:
        given = {"input": case.input, "context": list(case.context or ()), "repeat": case.repeat}
        line = json.dumps(given | (case.step._asdict() if case.step else {}))
        started = time.monotonic()
        try:
            reply = self._reply(child, f"{line}\n", self._arm.timeout_seconds)
        except BaseException:
            self._end(child)
            raise
        latency_ms = (time.monotonic() - started) * 1000
        if "error" in reply:
            raise failure(reply["error"])
        return replace(answer_of(reply["value"]), latency_ms=latency_ms)

    def check(self) -> None:
        """Imports the module, and calls nothing."""
        self._end(self._take())

    def close(self) -> None:
        while self._idle:
            self._end(self._idle.pop())
        super().close()

    def _take(self) -> Process:
        with suppress(IndexError):
            return self._idle.pop()
        target = self._arm.python or ""
        worker, source = Path(__file__).with_name("worker.py"), source_file(self._project, target)
        search_path = [str(self._project.root), *filter(None, sys.path)]
        child = self._start([sys.executable, "-P", "-B", str(worker), target, str(source), *search_path])
        try:
            loaded = self._reply(child, "", _SECONDS_TO_IMPORT)
            fault, self._tells_apart = (
                loaded.get("error"),
                not {"conversation", "messages"}.isdisjoint(loaded.get("takes", ())),
            )
        except Exception as error:
            fault = str(error)
        if fault:
            self._end(child)
            raise InputError(scrub(f'"{target}" cannot be loaded from {source}: {fault}. Mend it, and try again.'))
        return child

    def _reply(self, child: Process, line: str, seconds: float) -> dict[str, Any]:
        printed = _exchange(child, line, seconds, one_line=True)
        if not printed.endswith(b"\n"):
            raise failure(child.ending)
        reply: dict[str, Any] = json.loads(printed)
        if self._tracker and "opened" in reply:
            self._tracker.add(reply["opened"], was_called=bool(line))
        return reply
