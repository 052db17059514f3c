"""The daily figures of what is watched beside the pass rate: protected and graded criteria, and users' feedback."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from evalchef_pipelines.config.project import Config
from evalchef_pipelines.judging import find_name
from evalchef_pipelines.model.scale import Scale
from evalchef_pipelines.stats import LEVEL, Rows, mean_score, wilson
from evalchef_pipelines.stats.interval import critical_value
from evalchef_pipelines.stats.rows import summarise_arm

SeriesKind = Literal["pass_rate", "criterion", "grade", "feedback"]


@dataclass(frozen=True)
class DriftSeries:
    """What is followed from day to day. A grade is followed as a share of its scale."""

    kind: SeriesKind = "pass_rate"
    criterion: str | None = None
    scale: Scale | None = None


PASS_RATE, FEEDBACK = DriftSeries(), DriftSeries("feedback")


def protected_names(config: Config) -> list[str]:
    """As they are spelled in any `protect_criteria`."""
    return sorted({*config.monitoring.protect_criteria}.union(*(spec.protect_criteria for spec in config.comparisons)))


def watched_series(config: Config, names: Sequence[str], scales: Mapping[str, Scale]) -> list[DriftSeries]:
    """`names` and `scales` are those of a pin."""
    protected = {find_name(given, names) for given in protected_names(config)}
    rates = [DriftSeries("criterion", name) for name in names if name in protected]
    feedback = [FEEDBACK] * bool(config.traffic and config.traffic.columns.feedback)
    return [*rates, *(DriftSeries("grade", name, scale) for name, scale in scales.items()), *feedback]


def values_by_arm(series: DriftSeries, marks: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """`marks` are rows of `criteria`, or for feedback of `samples`. Those with a result get it as `value`, 0 to 1."""
    value = series.scale.share(pl.col("value")) if series.scale else pl.col("passed").cast(pl.Float64)
    if series == FEEDBACK:
        own = marks.with_columns(value="feedback").drop_nulls("value")
    else:
        own = marks.filter(name=series.criterion).with_columns(value=value).drop_nulls("value")
    for (arm,), rows in sorted(own.partition_by("arm", as_dict=True).items(), key=lambda entry: entry[0]):
        yield arm, rows


def day_figures(rows: Rows, *, is_graded: bool) -> tuple[float, float, float, float]:
    """A day's mean, its two limits, and how many independent verdicts it is worth.

    Grades vary less than passes and fails do, so they are worth as many verdicts as would give the same interval.
    """
    summary = summarise_arm(np.asarray(rows.values, dtype=np.float64), rows)
    mean, worth = min(summary.mean, 1.0), summary.effective_n
    interval = mean_score(rows) if is_graded else wilson(mean * worth, worth)
    if is_graded:
        error = max(mean - interval.low, interval.high - mean) / critical_value(LEVEL)
        worth = max(worth, mean * (1 - mean) / error**2)
    return interval.estimate, interval.low, interval.high, worth
