"""Counts of verdicts: those kept in each file's index entry, and those of a run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from evalchef_pipelines.judging.verdict import AWAITING_ANSWER, NOT_PAID_YET, TOO_DEAR, WORTH_ANOTHER_TRY
from evalchef_pipelines.store import JUDGEMENTS, Store

APPLIES = pl.col("applies").fill_null(True)
"""For rows of `criteria`. Files that are older than the column hold nulls."""


@dataclass(frozen=True)
class ArmCounts:
    """One arm's rows. An index entry's summary holds these fields under `["arms"][ARM]`."""

    rows: int = 0
    scored: int = 0
    passed: int = 0
    unscored: int = 0
    deferred: int = 0
    retryable: int = 0
    """Unscored or deferred rows that a run would take up now."""
    awaiting_answer: int = 0
    """Deferred rows with an empty answer, which fail when their day leaves the lookback."""
    queued: int = 0
    """Deferred rows that a run did not reach, as in an outage."""
    by_model: int = 0
    escalated: int = 0
    weight: float = 0.0
    scored_weight: float = 0.0
    passed_weight: float = 0.0
    by_model_weight: float = 0.0
    """With the rows that a first tier passed, since at the cap such rows wait with the others."""
    unpaid_weight: float = 0.0
    """Of rows that passed the checks and have no verdict from the model."""

    def __add__(self, other: "ArmCounts") -> "ArmCounts":
        return ArmCounts(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def pass_rate(self) -> float | None:
        """Weighted. Checks fail rows even when the budget is out, so the judged rows stand in for the unpaid ones."""
        if self.queued or not self.scored_weight or (self.unpaid_weight and not self.by_model_weight):
            return None
        unpaid_passes = self.unpaid_weight * self.passed_weight / self.by_model_weight if self.unpaid_weight else 0
        return (self.passed_weight + unpaid_passes) / (self.scored_weight + self.unpaid_weight)


def is_retryable(max_tries: int) -> pl.Expr:
    cause = pl.col("cause")
    has_tries_left = cause.is_in(WORTH_ANOTHER_TRY) & (pl.col("tries").fill_null(0) < max_tries)
    return (cause.is_in(NOT_PAID_YET) | has_tries_left).fill_null(False)


def summarize(judgements: pl.DataFrame, criteria: pl.DataFrame, max_tries: int) -> dict[str, Any]:
    """`judgements` has the samples' `weight` too."""
    status, cause, weight = pl.col("status"), pl.col("cause"), pl.col("weight")
    scored, passed = status == "scored", pl.col("passed")
    by_model = pl.col("decided_by").is_in(["model", "strong_model"])
    arms = judgements.group_by(pl.col("arm").fill_null("")).agg(
        rows=pl.len(),
        scored=scored.sum(),
        passed=passed.sum(),
        unscored=(status == "unscored").sum(),
        deferred=(status == "deferred").sum(),
        retryable=is_retryable(max_tries).sum(),
        awaiting_answer=(cause == AWAITING_ANSWER).sum(),
        queued=(cause == "queued").sum(),
        by_model=by_model.sum(),
        escalated=(pl.col("decided_by") == "strong_model").sum(),
        weight=weight.sum(),
        scored_weight=weight.filter(scored).sum(),
        passed_weight=weight.filter(passed).sum(),
        by_model_weight=weight.filter(by_model | (pl.col("decided_by") == "first_tier")).sum(),
        unpaid_weight=weight.filter(
            cause.is_in(["cap", "batch", "unavailable", "unreadable", "too_long", "rejected", TOO_DEAR])
        ).sum(),
    )
    return {
        "arms": {counts.pop("arm"): counts for counts in arms.sort("arm").to_dicts()},
        "causes": _counts(judgements["cause"]),
        "not_assessed": _counts(criteria.filter(pl.col("passed").is_null() & APPLIES)["name"]),
        "max_tries": max_tries,
    }


def _counts(values: pl.Series) -> dict[str, int]:
    return dict(sorted(values.drop_nulls().value_counts().rows()))


def arm_counts(summaries: Iterable[dict[str, Any]]) -> dict[str, ArmCounts]:
    """Each arm's counts, added up over the summaries of some index entries."""
    totals: dict[str, ArmCounts] = {}
    for summary in summaries:
        for arm, counts in summary.get("arms", {}).items():
            totals[arm] = totals.get(arm, ArmCounts()) + ArmCounts(**counts)
    return totals


def counts_under(store: Store, pin: str) -> ArmCounts:
    """Of every row that was ever judged under a pin."""
    summaries = [entry.summary for entry in store.tables.entries(JUDGEMENTS, pin=pin)]
    return sum(arm_counts(summaries).values(), ArmCounts())


@dataclass(frozen=True)
class Spent:
    """What a run did and paid."""

    calls: int = 0
    usd: float = 0.0
    halt: str | None = None
    """Which cap deferred a call, if one did."""
    waiting: str | None = None
    """Why a call waits for a batch, if one does."""
    tried: int = 0
    """Rows that the run took up."""
    cached: int = 0

    def __add__(self, other: "Spent") -> "Spent":
        reasons = (self.halt or other.halt, self.waiting or other.waiting)
        rows = (self.tried + other.tried, self.cached + other.cached)
        return Spent(self.calls + other.calls, self.usd + other.usd, *reasons, *rows)


@dataclass(frozen=True, kw_only=True)
class Tally(Spent):
    """How the rows stand after a run, whenever they were judged, and what this run did and paid."""

    pin: str
    scored: int = 0
    passed: int = 0
    unscored: int = 0
    deferred: int = 0
    escalated: int = 0
    causes: dict[str, int] = field(default_factory=dict)
    """Why rows are unscored or deferred."""
    not_assessed: dict[str, int] = field(default_factory=dict)
    """For each criterion or check, the rows on which it could not be assessed."""

    @property
    def halted(self) -> bool:
        return self.halt is not None

    def row_counts(self) -> dict[str, int]:
        return {"scored": self.scored, "passed": self.passed, "unscored": self.unscored, "deferred": self.deferred}


def tally_of(pin: str, summaries: list[dict[str, Any]], spent: Iterable[Spent] = ()) -> Tally:
    total = sum(arm_counts(summaries).values(), ArmCounts())
    counts = {name: getattr(total, name) for name in ("scored", "passed", "unscored", "deferred", "escalated")}
    for name in ("causes", "not_assessed"):
        counts[name] = dict(sum((Counter(summary.get(name)) for summary in summaries), Counter[str]()))
    return Tally(pin=pin, **counts, **vars(sum(spent, Spent())))


def tally_of_parts(store: Store, parts: Iterable[str], pin: str, spent: Iterable[Spent]) -> Tally:
    return tally_of(pin, [entry.summary for entry in store.tables.entries(JUDGEMENTS, parts, pin=pin)], spent)
