"""The paid steps of a run. Each result is written down, so that a run which starts again retraces its own path.

The cache alone would not do that: it keeps no failed call, and nothing that a script printed.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from evalchef_pipelines.errors import BudgetError, InputError, UnavailableError
from evalchef_pipelines.llm import Answered, ChatRequest, Deferred, Failed, Gateway
from evalchef_pipelines.store import RecordKind
from evalchef_pipelines.tuning import proposals
from evalchef_pipelines.tuning.cases import short_hash
from evalchef_pipelines.tuning.evidence import Scores, kappa_falls
from evalchef_pipelines.tuning.loop import Brief, Draft, Trial
from evalchef_pipelines.tuning.outputs import fault_in
from evalchef_pipelines.tuning.scoring import Scorer
from evalchef_pipelines.tuning.split import Part, SplitRows

T = TypeVar("T")


@dataclass(frozen=True)
class PaidResult(Generic[T]):
    value: T


class PaidSteps:
    def __init__(self, scorer: Scorer, attempt: int, log: Callable[[str], None]) -> None:
        self._scorer = scorer
        self._store, self._plan, self._settings = scorer.store, scorer.plan, scorer.plan.settings
        self._journal = f"tune_step/{scorer.charged_to}"
        # Not the run's id: a run that differs only in how far it may go then pays nothing for the loops in common.
        self._salt = f"tune/{attempt}"
        self._log = log

    def score(self, text: str, part: Part, rows: SplitRows | None = None) -> Scores:
        """On the whole part, or on `rows` of it."""
        cases = (rows or self._plan.split.parts[part]).cases
        step = f"{part}/{short_hash([text, [case.item for case in cases]])}"
        return self._once(step, PaidResult[Scores], lambda: self._scorer.score(text, part, cases))

    def directions(self, brief: Brief, history: Sequence[Trial]) -> list[str]:
        def ask() -> list[str]:
            request = proposals.strategist_request(self._settings, brief, history, self._salt)
            (outcome,) = self._ask([request], proposals.read_directions)
            if isinstance(outcome, Failed):
                self._log(f"The strategist gave no directions ({outcome.reason}), so builders get default ones.")
            given = outcome.value if isinstance(outcome, Answered) else []
            return proposals.one_for_each_builder(given, self._settings.builders)

        return self._once(f"directions/{brief.loop}", PaidResult[list[str]], ask)

    def drafts(self, brief: Brief, directions: Sequence[str]) -> list[Draft]:
        def ask() -> list[Draft]:
            requests = [
                proposals.builder_request(self._settings, brief, direction, number, self._salt)
                for number, direction in enumerate(directions)
            ]
            outcomes = self._ask(requests, proposals.read_candidate)
            failures = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
            if brief.loop == 1 and len(failures) == len(outcomes):
                raise InputError(
                    f"{self._settings.model} wrote no candidate: {failures[0].reason}. "
                    "Under [tune], raise max_output_tokens, lower examples, or name a stronger model."
                )
            drafts = [Draft(o.value) if isinstance(o, Answered) else Draft("", f"{o.reason}.") for o in outcomes]
            start = self._plan.start
            return [replace(each, fault=each.fault or fault_in(self._settings, each.text, start)) for each in drafts]

        return self._once(f"drafts/{brief.loop}", PaidResult[list[Draft]], ask)

    def kappa_falls(self, before: Scores, after: Scores) -> bool:
        return kappa_falls(before, after, self._plan.split.parts["validation"])

    def clear(self) -> None:
        self._store.records.clear(RecordKind(self._journal, PaidResult))

    def _once(self, step: str, model: type[PaidResult[T]], do: Callable[[], T]) -> T:
        kind = RecordKind(self._journal, model)
        kept = self._store.records.get(kind, step)
        if kept is None:
            kept = PaidResult(do())
            self._store.records.put(kind, step, kept)
        return kept.value

    def _ask(self, requests: list[ChatRequest], read: Callable[[ChatRequest, str], Any]) -> list[Answered | Failed]:
        self._scorer.progress(0, len(requests), "writing")
        gateway = Gateway(self._store, run=self._scorer.charged_to)
        with closing(gateway.chat(requests, read=read, concurrency=self._settings.concurrency)) as stream:
            outcomes = sorted(stream, key=lambda outcome: outcome.request.tag)
        ended = []
        for outcome in outcomes:
            if isinstance(outcome, Deferred):
                raise BudgetError(outcome.reason)
            if isinstance(outcome, Failed) and outcome.kind == "unavailable":
                raise UnavailableError(
                    f"{requests[0].model} gave no reply: {outcome.reason} `evalchef tune run` resumes."
                )
            ended.append(outcome)
        return ended
