"""Several candidates against one baseline, and against each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from operator import lt
from typing import Any

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.result import Comparison, Measure
from evalchef_pipelines.comparison.sides import arrange


@dataclass(frozen=True, kw_only=True)
class Choice(Comparison):
    """The decision on several candidates. Its figures are those of the recommended one, or else of the likeliest."""

    candidates: tuple[Comparison, ...] = ()
    """In the order in which they were named."""
    best: str | None = None
    """The one that beats each other that passed, beyond luck."""
    recommended: str | None = None
    """The cheapest that passes."""
    beaten_by: Mapping[str, str] = field(default_factory=dict)
    """For a candidate, another whose estimates of quality, cost and latency are all better."""

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "candidates": [one.to_dict() for one in self.candidates]}


def measure_of(comparison: Comparison, name: str) -> Measure | None:
    return next((measure for measure in comparison.measures if measure.name == name), None)


def stated_change(comparison: Comparison) -> stats.Interval | None:
    """With no label, the allowance for a judge's errors is only a prior, so the judge's own figure is given."""
    if not comparison.is_labelled:
        return comparison.difference
    return (comparison.corrected if comparison.basis == "labels" else comparison.weighed) or comparison.difference


def was_dropped(comparison: Comparison) -> bool:
    stop = comparison.extras.get("early_stop")
    return stop is not None and stop.data.get("outcome") == "STOP"


def best_of(rows: Mapping[str, pl.DataFrame], *, sequential: bool = False) -> str | None:
    """`rows` are each passing candidate's own. Any might have come first, so every pair is one family of tests."""
    pairs = list(combinations(rows, 2))
    gains, p_values = [], []
    for first, second in pairs:
        named = (
            rows[arm].with_columns(side=pl.lit(side)) for arm, side in ((first, "baseline"), (second, "candidate"))
        )
        sides = arrange(pl.concat(named, how="diagonal_relaxed"), keep_unmatched=False)[0].having("score")
        if sides.is_empty:
            return None
        found = sides.difference()
        gains.append(found.interval.estimate)
        if sequential and sides.paired:  # the rows ended where they looked good, which only a bet allows for
            p_values.append(float(0 in sides.bet(0.05, len(pairs)).interval))
        else:
            p_values.append(found.p_value)
    tested = zip(pairs, gains, stats.holm(p_values), strict=True)
    winners = [pair[gain > 0] for pair, gain, p_value in tested if p_value < stats.SIGNIFICANCE]
    return next((arm for arm in rows if winners.count(arm) == len(rows) - 1), None)


def beaten_by(candidates: tuple[Comparison, ...]) -> dict[str, str]:
    """Only among those for which all three are known."""
    figures = {}
    for one in candidates:
        change, cost, latency = stated_change(one), measure_of(one, "cost"), measure_of(one, "latency_p50")
        if change and cost and latency:
            figures[one.candidate.arm] = (-change.estimate, cost.candidate.estimate, latency.candidate.estimate)
    better = {
        arm: [other for other in sorted(figures, key=figures.__getitem__) if all(map(lt, figures[other], own))]
        for arm, own in figures.items()
    }
    return {arm: others[0] for arm, others in better.items() if others}
