"""Asks one arm, through the cache and the caps, and tells its own failures from those of the world around it."""

import json
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from evalchef_pipelines.config.sources import AnswerSource
from evalchef_pipelines.errors import UnavailableError
from evalchef_pipelines.judging import Spent
from evalchef_pipelines.judging.lexical import WORDLESS_REFUSAL
from evalchef_pipelines.judging.verdict import TOO_LARGE
from evalchef_pipelines.llm import (
    Answered,
    ChatRequest,
    Deferred,
    Estimate,
    Failed,
    Gateway,
    Outcome,
    PaidWork,
    WorkResult,
    estimate,
)
from evalchef_pipelines.llm.faults import Fault
from evalchef_pipelines.replay.arms.checking import check_placeholders
from evalchef_pipelines.replay.arms.definition import arm_named, code_of, definition_of, prompt_of
from evalchef_pipelines.replay.arms.endpoint import HttpApp
from evalchef_pipelines.replay.arms.plays import Play, foreseen_steps, logged, scripted
from evalchef_pipelines.replay.arms.processes import CommandApp, PythonApp
from evalchef_pipelines.replay.arms.replies import (
    APP_ERROR,
    TIMEOUT,
    ArmInput,
    ArmReply,
    model_answer,
    read_messages,
)
from evalchef_pipelines.replay.arms.templates import fill_text, messages_of, names_in, values_of
from evalchef_pipelines.replay.arms.tracking import FileTracker, note_headers
from evalchef_pipelines.sources.reads import noting_failure
from evalchef_pipelines.sources.redaction import Redactor, redaction_rules
from evalchef_pipelines.sources.transcripts import user_turns
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.used_files import used_files

_PURPOSE = "replay"
_PLAYS_A_WORKER = 8
_FAILURES_BEFORE_A_PROBE = 10


class ArmClient:
    """Close it, to end the arm's processes and connections."""

    def __init__(self, store: Store, name: str, source: AnswerSource, *, run: str) -> None:
        project = store.project
        self.name = name
        self.definition = definition_of(store, name)
        self.answered_before: ArmInput | None = None
        """A case that the arm is known to answer. Asked again, it shows whether the arm is up."""
        self.last_fault: str | None = None
        check_placeholders(project, name)
        self._store = store
        self._arm = arm = arm_named(project, name)
        self._gateway = Gateway(store, run=run)
        self._prompt = prompt_of(project, arm)
        self._code = code_of(store, name)
        note_headers(store, arm, self._code)
        self._app: HttpApp | CommandApp | PythonApp
        if arm.http or arm.command:
            self._app = HttpApp(arm) if arm.http else CommandApp(project, arm)
        else:
            self._app = PythonApp(project, arm, FileTracker(store, arm, self._code))
        self._redactor = Redactor(project, source)
        self._rules = redaction_rules(project, source) if source.redact or source.redact_with else None
        self._is_of_conversations = source.unit == "conversation"
        self._latencies: dict[int, float | None] = {}

    @property
    def spent(self) -> Spent:
        return Spent(self._gateway.calls, self._gateway.usd, self._gateway.halt)

    def close(self) -> None:
        self._app.close()

    def track_imports(self) -> None:
        """For answers from before files were tracked. It loads the function, and calls nothing."""
        if self._arm.python and isinstance(self._app, PythonApp) and not used_files(self._store, self._code).states:
            with noting_failure(self._store, self._code):
                self._app.check()

    def estimate(self, cases: Iterable[ArmInput]) -> Estimate:
        request = self._chat if self._arm.model else self._work
        steps = (step for case in cases for step in (foreseen_steps(case) if self._is_stepwise(case) else [case]))
        return estimate(self._store, (request(number, step) for number, step in enumerate(steps)))

    def ask(self, cases: Sequence[ArmInput], keep: Callable[[int, ArmReply], None]) -> None:
        """Hands `keep` each answer with its case's position. A case that meets a cap or an outage gets none."""
        if not any(map(self._is_stepwise, cases)):
            self._ask(cases, keep)
            return
        # A few at a time, so that a short budget buys whole conversations and not the start of each.
        size = _PLAYS_A_WORKER * self._arm.concurrency
        for start in range(0, len(cases), size):
            chosen = enumerate(cases[start : start + size], start)
            self._play({number: logged(case) if case.transcript else scripted(case) for number, case in chosen}, keep)

    def _is_stepwise(self, case: ArmInput) -> bool:
        """Where the arm keeps no state, each step is a call of its own, cached and reserved by itself."""
        return self._is_of_conversations and not case.step and bool(case.transcript or self._arm.model)

    def _play(self, plays: Mapping[int, Play], keep: Callable[[int, ArmReply], None]) -> None:
        replies: Mapping[int, Any] = dict.fromkeys(plays)
        while replies:
            steps = {}
            for number, reply in replies.items():
                try:
                    steps[number] = plays[number].send(reply)
                except StopIteration as end:
                    keep(number, end.value)
            answered: dict[int, ArmReply] = {}
            self._ask(list(steps.values()), answered.__setitem__)
            replies = {number: answered[place] for place, number in enumerate(steps) if place in answered}

    def _ask(self, cases: Sequence[ArmInput], keep: Callable[[int, ArmReply], None]) -> None:
        todo = dict(enumerate(cases))
        while todo:
            failed: dict[int, Failed] = {}
            in_a_row = 0
            with closing(self._outcomes(dict(todo), tries=max(self._arm.retries, 1))) as outcomes:
                for outcome in outcomes:
                    number = outcome.request.tag
                    del todo[number]
                    if self._is_app_failure(outcome):
                        assert isinstance(outcome, Failed)
                        failed[number], in_a_row = outcome, in_a_row + 1
                    elif answer := self._answer(outcome, cases[number]):
                        keep(number, answer)
                        in_a_row = 0
                    if in_a_row >= max(_FAILURES_BEFORE_A_PROBE, 2 * self._arm.concurrency):
                        break
            if failed:
                self._retry_failures(failed, cases, keep)

    def _retry_failures(
        self, failed: Mapping[int, Failed], cases: Sequence[ArmInput], keep: Callable[[int, ArmReply], None]
    ) -> None:
        """A failure counts against the arm only if it happens again while the arm is seen to answer something else."""
        if not self._is_up(next(iter(failed.values())).reason):
            return
        last: Iterable[Outcome] = failed.values()
        if self._arm.retries:
            last = list(self._outcomes({number: cases[number] for number in failed}, tries=1))
        for outcome in last:
            if answer := self._answer(outcome, cases[outcome.request.tag]):
                keep(outcome.request.tag, answer)

    def _is_up(self, fault: str) -> bool:
        """False when a cap keeps us from finding out."""
        state = "gave no answer to any input"
        if known := self.answered_before:
            case = next(foreseen_steps(known), known) if self._is_stepwise(known) else known
            probe = replace(self._work(-1, case), salt=uuid.uuid4().hex, tries=self._arm.retries + 1)
            [outcome] = self._gateway.work([probe], concurrency=1)
            if not isinstance(outcome, Failed):
                return isinstance(outcome, Answered)
            state = "has stopped answering, even what it answered before"
        elif self._gateway.halt:
            return False
        raise UnavailableError(
            f'The arm "{self.name}" {state}: {fault.rstrip(".")}. Nothing is counted against it. '
            "Check that it works by itself."
        )

    def _is_app_failure(self, outcome: Outcome) -> bool:
        return isinstance(outcome, Failed) and outcome.kind in (TIMEOUT, APP_ERROR)

    def _outcomes(self, cases: Mapping[int, ArmInput], *, tries: int) -> Generator[Outcome, None, None]:
        concurrency = self._arm.concurrency
        if self._arm.model:
            return self._gateway.chat((self._chat(*case) for case in cases.items()), concurrency=concurrency)
        if isinstance(self._app, HttpApp):
            self._app.open()
        works = (replace(self._work(*case), tries=tries) for case in cases.items())
        return self._gateway.work(works, concurrency=concurrency)

    def _answer(self, outcome: Outcome, case: ArmInput) -> ArmReply | None:
        if isinstance(outcome, Deferred):
            return None
        if isinstance(outcome, Failed):
            self.last_fault = outcome.reason
            if outcome.is_missing:
                return None
            if outcome.kind == "unreadable":
                return ArmReply("")
            if outcome.kind == "refused":
                return ArmReply(WORDLESS_REFUSAL)
            return ArmReply(error=outcome.kind if outcome.kind in (TIMEOUT, TOO_LARGE) else APP_ERROR)
        self.answered_before = case
        if self._arm.model:
            output = self._redactor.row(
                {"input": case.input, "output": model_answer(outcome.text, outcome.tool_calls)}
            )["output"]
            return ArmReply(output, None, outcome.original_usd, outcome.latency_ms)
        latency_ms = self._latencies.pop(outcome.request.tag, None)
        reply = ArmReply(**json.loads(outcome.text), latency_ms=None if outcome.cached else latency_ms)
        return read_messages(reply, None if case.step else case.input)

    def _chat(self, number: int, case: ArmInput) -> ChatRequest:
        arm, text = self._arm, fill_text(self._prompt, values_of(case))
        if {"input", "messages"}.isdisjoint(names_in(self._prompt)):
            messages = [{"role": "system", "content": text}] * bool(text.strip()) + messages_of(case.input)
        else:
            messages = [{"role": "user", "content": text}]
        params = arm.params | ({} if arm.temperature is None else {"temperature": arm.temperature})
        salt = f"{self.definition}/{case.repeat}"
        return ChatRequest(
            arm.model or "",
            messages,
            arm.max_output_tokens,
            params,
            salt=salt,
            purpose=_PURPOSE,
            tag=number,
            limit_is_default="max_output_tokens" not in arm.model_fields_set,
        )

    def _work(self, number: int, case: ArmInput) -> PaidWork:
        turns = len(user_turns(case.input)) if self._is_of_conversations and not case.step else None

        def call() -> WorkResult:
            answer = self._converse(case) if turns else self._app.call(case)
            self._latencies[number] = answer.latency_ms
            # Before the cache, which stores text too.
            clean = self._redactor.row({"input": case.input, **vars(answer)})
            cached = {name: clean[name] for name in ("output", "context", "cost_usd", "transcript")}
            return WorkResult(json.dumps(cached), answer.cost_usd)

        identity = [
            self.definition,
            self._rules,
            self._app.seen(case),
            *([case.input, "conversation"] if turns else []),
        ]
        reserved = (self._arm.max_cost_usd or 0.0) * (turns or 1)
        return PaidWork(self.name, identity, call, reserved, salt=str(case.repeat), purpose=_PURPOSE, tag=number)

    def _converse(self, case: ArmInput) -> ArmReply:
        """All of a script, or none of it: the arm's state cannot be brought back from the cache."""
        play = scripted(case, uuid.uuid4().hex)
        first = step = next(play)
        with self._app.session() as ask:
            try:
                while True:
                    step = play.send(read_messages(ask(step)))
            except Fault as fault:
                fault.billed |= step is not first  # a refused call is free, but the turns before it were not
                raise
            except StopIteration as end:
                whole: ArmReply = end.value
        return whole
