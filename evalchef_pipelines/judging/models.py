"""Puts a question about each row to a model, and to a stronger one where the first is unsure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Generic, Protocol, TypeVar

from evalchef_pipelines.config.judging import Judge, Tier
from evalchef_pipelines.config.replay import Pairwise
from evalchef_pipelines.errors import UnavailableError
from evalchef_pipelines.judging.costs import RowCosts
from evalchef_pipelines.llm import Answered, ChatRequest, Deferred, Gateway, Outcome, model_generation
from evalchef_pipelines.store import Store

# Rows become Python objects a round at a time, so memory does not grow with the job.
ROWS_A_ROUND = 2_000
# With two tiers a round is short, or the first would use up a short budget and leave every hard row unjudged.
_ESCALATING_ROUND_PER_CALL_IN_FLIGHT = 8
_UNREADABLE_AT_THE_START = 10
_UNREADABLE_ROWS_IN_A_SMALL_RUN = 3
_UNREADABLE_IN_A_ROW = 50

RowT_contra = TypeVar("RowT_contra", contravariant=True)
ResultT = TypeVar("ResultT")


class NewModelVersion(UnavailableError):
    """A reply came from another version of the model than the pin's."""


class UnreadableJudge(UnavailableError):
    """It is the judge that is at fault, not a few rows."""


class JudgePrompt(Protocol[RowT_contra, ResultT]):
    """What a model is asked about a row, and what its replies come to."""

    texts_a_row: int

    def instructions(self, row: RowT_contra) -> tuple[str, Mapping[str, Any]]:
        """The system message, and the schema of the reply."""

    def texts(self, row: RowT_contra) -> Sequence[str]:
        """The user's message of each request."""

    def read(self, text: str, sample: str) -> Any:
        """Raises `UnreadableReply` when it holds no verdict but those quoted from `sample`, the user's message."""

    def combine(self, outcomes: Sequence[Outcome]) -> ResultT:
        """Takes all of a row's outcomes, in the order of its texts and votes."""

    def is_unsure(self, result: ResultT, below: float) -> bool: ...


class TierRequests(Generic[RowT_contra]):
    """One tier's requests, and a check that its replies are from the expected version and can be read at all."""

    def __init__(self, store: Store, tier: Tier, prompt: JudgePrompt[RowT_contra, Any], purpose: str) -> None:
        self.model = tier.model
        self.generation = model_generation(store, tier.model)
        self._tier = tier
        self._prompt = prompt
        self._purpose = purpose
        self._votes = tier.votes if isinstance(tier, Judge) else 1
        self.calls_a_row = self._votes * prompt.texts_a_row
        self._any_read = False
        self._unreadable: list[str] = []

    def requests(self, rows: Iterable[tuple[int, RowT_contra]]) -> Iterator[ChatRequest]:
        """Each is tagged with its row's number, and its place among that row's requests."""
        tier, prompt = self._tier, self._prompt
        params = tier.params | ({} if tier.temperature is None else {"temperature": tier.temperature})
        # Votes at temperature 0 would all be the same vote.
        optional = {} if "temperature" in params else {"temperature": 0 if self._votes == 1 else 1}
        for number, row in rows:
            system, schema = prompt.instructions(row)
            for place, text in enumerate(prompt.texts(row)):
                for vote in range(self._votes):
                    yield ChatRequest(
                        tier.model,
                        ({"role": "system", "content": system}, {"role": "user", "content": text}),
                        tier.max_output_tokens,
                        params,
                        optional,
                        schema,
                        salt=f"vote {vote}" if vote else "",
                        purpose=self._purpose,
                        tag=(number, place, vote),
                        limit_is_default="max_output_tokens" not in tier.model_fields_set,
                    )

    def saw_reply(self, reply: Answered) -> None:
        if reply.generation != self.generation:
            raise NewModelVersion(
                f"The version of {self.model} keeps changing (now {reply.model_version}). "
                "Name a dated version, or run again when the provider has settled."
            )
        self._any_read = True
        self._unreadable.clear()

    def saw_unreadable(self, reason: str) -> None:
        self._unreadable.append(reason)

    def stop_if_broken(self, concurrency: int, *, finished: bool = False) -> None:
        if self._any_read:
            # An unreadable reply is tried twice, so such rows bunch up at the end of a round.
            limit = max(_UNREADABLE_IN_A_ROW, 2 * concurrency)
        else:
            limit = _UNREADABLE_ROWS_IN_A_SMALL_RUN * self.calls_a_row if finished else _UNREADABLE_AT_THE_START
        if len(self._unreadable) >= limit:
            raise UnreadableJudge(
                f"Judging stopped: {len(self._unreadable)} replies in a row from {self.model} could not be read. "
                f"The last: {self._unreadable[-1].rstrip('.')}. "
                "Raise max_output_tokens if replies are cut short, or choose a model that can answer in JSON."
            )


class ModelJudge(Generic[RowT_contra, ResultT]):
    """Make it before its pin is worked out: a version that appears in between is then noticed at the first reply."""

    def __init__(
        self,
        store: Store,
        settings: Judge | Pairwise,
        prompt: JudgePrompt[RowT_contra, ResultT],
        *,
        purpose: str,
        direct: bool = False,
        fresh: bool = False,
    ) -> None:
        self._settings = settings
        self._prompt = prompt
        self.batch = bool(settings.batch) and not direct
        self.fresh = fresh
        self.first = TierRequests(store, settings, prompt, purpose)
        self.strong = TierRequests(store, settings.escalate, prompt, purpose) if settings.escalate else None
        self.rows_a_round = ROWS_A_ROUND
        if self.strong and not self.batch:
            self.rows_a_round = min(ROWS_A_ROUND, _ESCALATING_ROUND_PER_CALL_IN_FLIGHT * settings.concurrency)
        self.cached = 0
        self.costs: RowCosts | None = None
        self.waiting: str | None = None
        """Why a request waits for a batch, if one does."""

    def results(
        self, gateway: Gateway, rows: Mapping[int, RowT_contra], retried: set[int]
    ) -> Iterator[tuple[int, ResultT, ResultT | None]]:
        """For each row as it finishes: its number, its result and, if it was escalated, the first tier's result."""
        escalate, unsure = self._settings.escalate, {}
        for number, result in self._ask(gateway, self.first, rows, retried):
            if escalate and self._prompt.is_unsure(result, escalate.below):
                unsure[number] = result
            else:
                yield number, result, None
        if self.strong:
            again = {number: row for number, row in rows.items() if number in unsure}
            for number, result in self._ask(gateway, self.strong, again, retried):
                yield number, result, unsure[number]

    def finish(self) -> None:
        for tier in filter(None, (self.first, self.strong)):
            tier.stop_if_broken(self._settings.concurrency, finished=True)

    def _ask(
        self, gateway: Gateway, tier: TierRequests[RowT_contra], rows: Mapping[int, RowT_contra], retried: set[int]
    ) -> Iterator[tuple[int, ResultT]]:
        if not rows:
            return
        concurrency, prompt = self._settings.concurrency, self._prompt
        outcomes = gateway.chat(
            tier.requests(rows.items()),
            read=lambda request, text: prompt.read(text, request.messages[-1]["content"]),
            concurrency=concurrency,
            fresh=self.fresh,
            batch=self.batch,
        )
        so_far: dict[int, list[Outcome]] = {}
        with closing(outcomes):
            for outcome in outcomes:
                number = outcome.request.tag[0]
                if self.costs:
                    self.costs.add(number, outcome)
                if isinstance(outcome, Answered):
                    tier.saw_reply(outcome)
                    self.cached += outcome.cached
                elif isinstance(outcome, Deferred):
                    self.waiting = outcome.reason if outcome.cause == "batch" else self.waiting
                # A row that has failed before says nothing new about the judge.
                elif outcome.kind == "unreadable" and number not in retried:
                    tier.saw_unreadable(outcome.reason)
                so_far.setdefault(number, []).append(outcome)
                if len(so_far[number]) == tier.calls_a_row:
                    yield number, prompt.combine(sorted(so_far.pop(number), key=lambda one: one.request.tag))
                tier.stop_if_broken(concurrency)
