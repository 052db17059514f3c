"""A model that is a local program: the prompt goes to its stdin, and what it prints is the reply."""

import asyncio
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from evalchef_pipelines.config import Project
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.llm.books import Ask, Settlement
from evalchef_pipelines.llm.cache import Reply, body_of
from evalchef_pipelines.llm.faults import Fault, FaultKind
from evalchef_pipelines.llm.jobs import Job
from evalchef_pipelines.llm.keys import settings_of
from evalchef_pipelines.llm.money import to_nanos
from evalchef_pipelines.llm.replies import Read, read_chat
from evalchef_pipelines.llm.requests import ChatRequest
from evalchef_pipelines.processes import Process, TooMuchOutput, TooSlow

MOST_REPLY_BYTES = 1_000_000


class Command:
    def __init__(self, project: Project, model: str) -> None:
        self.model = model
        self.settings = settings_of(project, model)
        self.nanos = to_nanos(self.settings.usd_per_call or 0)
        self._arguments = self.settings.command or ()
        self._folder = project.root

    def warnings(self) -> list[str]:
        if self.settings.usd_per_call is not None:
            return []
        return [
            f"{self.model} has no price, so it counts as free and no cap holds it back. "
            f'Set usd_per_call under [models."{self.model}"], to 0 if it is free.'
        ]

    def require(self, params: Mapping[str, Any], *, batch: bool = False, embedding: bool = False) -> None:
        """Raises for what a command cannot do, and when there is no such program."""
        if batch or embedding:
            use = "take batches. Remove batch = true" if batch else "embed. Name an embedding model"
            raise InputError(f"{self.model} is a command, so it cannot {use}.")
        if params:
            raise InputError(f"{self.model} is a command, so it takes no params. Make them arguments of its command.")
        program = self._arguments[0]
        if not shutil.which(self._folder / program if os.sep in program else program):
            raise InputError(
                f'The command "{program}" of {self.model} was not found, or is not executable. '
                "Give a program on the PATH, or a path from the project's folder such as ./judge.sh."
            )

    def job(self, request: ChatRequest, key: str, read: Read | None, generation: int | None) -> Job:
        self.require(request.params)
        prompt = _prompt(request.messages).encode(errors="replace")

        async def attempt() -> Settlement:
            reply = Reply(key, body_of(await self._reply_to(prompt)), nanos=self.nanos)
            return Settlement(key, nanos=self.nanos, replies=(reply,))

        ask = Ask(key, self.nanos, self.model, request.purpose, generation)
        return Job(ask, attempt, lambda reply: read_chat(read, request, reply), self.settings)

    async def _reply_to(self, prompt: bytes) -> str:
        seconds = self.settings.timeout_seconds
        try:
            child = Process(self._arguments, self._folder, os.environ)
        except OSError as error:
            said = f"its command cannot be started: {error.strerror}. A script must begin with a #! line."
            raise Fault(FaultKind.TERMINAL, said) from None
        with closing(child), ThreadPoolExecutor(1) as thread:
            try:
                printed = await asyncio.wrap_future(thread.submit(child.exchange, prompt, seconds, MOST_REPLY_BYTES))
            except TooSlow:
                said = f"its command gave no reply in {seconds:g} seconds"
                raise Fault(FaultKind.UNAVAILABLE, said, billed=True, timed_out=True) from None
            except TooMuchOutput:
                said = f"its command printed over {MOST_REPLY_BYTES:,} bytes"
                raise Fault(FaultKind.REJECTED, said, billed=True) from None
            finally:
                child.kill()  # a run that is cancelled must not wait for the thread
        if child.code == os.EX_TEMPFAIL:
            raise Fault(FaultKind.RATE_LIMITED, child.ending)
        if child.code:
            raise Fault(FaultKind.UNAVAILABLE, child.ending, billed=True)
        return printed.decode(errors="replace").strip()


def command_of(project: Project, model: str) -> Command | None:
    return Command(project, model) if settings_of(project, model).command else None


def _prompt(messages: Sequence[Mapping[str, Any]]) -> str:
    """Instructions and one request are plain text. A longer exchange is JSON, so that no text can pose as a turn."""
    roles = [message.get("role") for message in messages]
    if roles in (["user"], ["system", "user"]) and all(isinstance(message["content"], str) for message in messages):
        return "\n\n".join(message["content"] for message in messages) + "\n"
    turns = json.dumps(list(messages), ensure_ascii=False, indent=1)
    return f"Write the assistant's next message in this conversation, and nothing else.\n\n{turns}\n"
