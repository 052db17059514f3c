"""What the rows show of one protected criterion, and how much those without a result on it could hide."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from evalchef_pipelines.comparison.audit import identical
from evalchef_pipelines.comparison.criteria import scored_by, weighted_share
from evalchef_pipelines.comparison.question import CRITERION, EXEMPT, GRADE, Question
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.judging.verdict import NO_ANSWER_KINDS
from evalchef_pipelines.stats import Interval

READS = ("decided_by", "failure_kind", "error", "text_hash")
"""The columns that say why a row has no result, or that it needs none."""

_UNKNOWN = ("checked", "first_tier", "unjudged", "blank")
_MOST_TIMES_THE_ROWS = 1_000_000


@dataclass(frozen=True)
class Doubt:
    """Rows that the criterion's change leaves out, for one reason."""

    cause: str
    count: int
    loss: float
    """The most that they could take from the change."""


@dataclass(frozen=True)
class Protection:
    """Of a criterion's pass rate or, with `of_grades`, its mean grade as a share of the scale."""

    name: str
    of_grades: bool
    sides: Sides
    question: Question

    @property
    def margin(self) -> float:
        return self.question.protect_criteria[self.name]

    @cached_property
    def _rows(self) -> Sides:
        """With `score` where there is a result, and otherwise `cause`."""
        column, scale = (GRADE, self.question.scales[self.name]) if self.of_grades else (CRITERION, None)
        scores = scored_by(self.sides, column + self.name, scale)
        before, after = (
            own.with_columns(cause=self._causes(side, own["score"])).with_columns(
                pl.when(pl.col("cause").is_null()).then("score")
            )
            for side, own in zip(self.sides, scores, strict=True)
        )
        return Sides(before, after, self.sides.paired)

    def _causes(self, side: pl.DataFrame, scores: pl.Series) -> pl.Series:
        def column(name: str, kind: type[pl.DataType] = pl.String) -> pl.Expr:
            return pl.col(name).cast(kind) if name in side.columns else pl.lit(None, kind)

        by, is_judged = column("decided_by"), self.name in self.question.judged_criteria
        has_no_answer = column("error").is_not_null() | (
            (by == "check") & column("failure_kind").is_in(NO_ANSWER_KINDS)
        )
        in_project = self.question.on != "table"
        cases = {
            "first_tier": (by == "first_tier") & is_judged,  # it stores a pass without reading the criterion
            None: pl.lit(scores.is_not_null()),
            "exempt": column(EXEMPT + self.name, pl.Boolean),
            "unjudged": by.is_null() & in_project,
            "no_answer": has_no_answer,
            "skipped": pl.lit(in_project and not is_judged),  # a check that has no rule for the row
            "checked": by == "check",
        }
        cause = pl.lit("blank")
        for name, condition in reversed(cases.items()):
            cause = pl.when(condition).then(pl.lit(name, pl.String)).otherwise(cause)
        return side.with_columns(cause=cause)["cause"]

    @cached_property
    def assessed(self) -> Sides:
        return self._rows.having("score")

    @cached_property
    def change(self) -> Interval:
        return self._interval(self.assessed, self.question.level)

    @property
    def strict_change(self) -> Interval:
        """For a FAIL. Each protection is one more chance of a false one, so they share the allowed error."""
        question = self.question
        if question.sequential and self.sides.paired:
            return self.change
        return self._interval(self.assessed, 1 - (1 - question.level) / question.criterion_tests)

    def _interval(self, rows: Sides, level: float) -> Interval:
        if self.question.sequential and rows.paired:
            return rows.bet(self.margin, self.question.processes, level).interval
        return rows.difference(level=level, binary=not self.of_grades).interval

    def times_the_rows(self, margin: float) -> float:
        """How many times these rows would rule out that margin, or else show a loss, if the estimate held."""
        before, after = map(_four_times, self.assessed)
        now, estimate = self.change, self.change.estimate
        later = self._interval(Sides(before, after, self.sides.paired), self.question.level)
        needs = [_times_to_narrow(estimate - now.low, estimate - later.low, estimate + margin)]
        needs.append(_times_to_narrow(now.high - estimate, later.high - estimate, -estimate))
        return min(*needs, _MOST_TIMES_THE_ROWS)

    def doubts(self) -> list[Doubt]:
        """The largest first."""
        found = [*(self._unknown_pairs() if self.sides.paired else self._unknown_rows()), *self._one_sided()]
        return sorted((doubt for doubt in found if doubt.loss > 0), key=lambda doubt: -doubt.loss)

    def _unknown_pairs(self) -> Iterator[Doubt]:
        before, after = self._rows
        same = identical(self.sides)
        pairs = before.with_columns(
            other=after["cause"],
            worst=before["score"].fill_null(1.0) - after["score"].fill_null(0.0),
            is_same=False if same is None else same.fill_null(False),
        )
        pairs = pairs.filter(*(pl.col(name).is_in(_UNKNOWN).fill_null(True) for name in ("cause", "other")))
        for cause in _UNKNOWN:
            is_own = (pl.coalesce("other", "cause") == cause) & ~pl.col("is_same")
            loss = weighted_share(pairs, pl.when(is_own).then(pl.col("worst").clip(0)))
            yield Doubt(cause, self._count(cause), loss)

    def _unknown_rows(self) -> Iterator[Doubt]:
        before, after = (side.filter(pl.col("cause").is_in(_UNKNOWN).fill_null(True)) for side in self._rows)
        means = [weighted_share(side, pl.col("score")) for side in self.assessed]
        for cause in _UNKNOWN:
            shares = [weighted_share(side, pl.col("cause") == cause) for side in (before, after)]
            yield Doubt(cause, self._count(cause), shares[0] * (1 - means[0]) + shares[1] * means[1])

    def _one_sided(self) -> Iterator[Doubt]:
        """Rows that need no result count only as far as the candidate has the worse of them."""
        before, after = self._rows
        shares = [weighted_share(side, pl.col("cause") == "no_answer") for side in (before, after)]
        yield Doubt("no_answer", len(after.filter(cause="no_answer")), shares[1] - shares[0])
        if self.sides.paired:
            lost = (before["cause"] == "exempt") & (after["score"] == 0)
            gained = (after["cause"] == "exempt") & (before["score"] == 0)
            yield Doubt("exempt", int(lost.sum()), weighted_share(before, lost) - weighted_share(before, gained))

    def _count(self, cause: str) -> int:
        return sum(len(side.filter(cause=cause)) for side in self._rows)


def _four_times(side: pl.DataFrame) -> pl.DataFrame:
    if "cluster" not in side.columns:
        return pl.concat([side] * 4)
    return pl.concat(side.with_columns(pl.col("cluster") * 4 + copy) for copy in range(4))


def _times_to_narrow(reach: float, later: float, wanted: float) -> float:
    """`later` is the reach on four times the rows. With hardly any failures it shrinks as 1/n, and not as 1/√n."""
    if wanted <= 0:
        return math.inf
    by_rows = min(max(2 * reach - 4 * later, 0.0), reach)
    by_root = reach - by_rows
    return ((by_root + math.sqrt(by_root**2 + 4 * by_rows * wanted)) / (2 * wanted)) ** 2
