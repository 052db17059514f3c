"""Each arm's pass rate on each day, and the figures of the criteria that are watched."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.judging import ArmCounts, arm_counts, stored_pin
from evalchef_pipelines.judging.saving import withdraw_failed_passes
from evalchef_pipelines.monitoring.criteria import (
    FEEDBACK,
    PASS_RATE,
    DriftSeries,
    day_figures,
    values_by_arm,
    watched_series,
)
from evalchef_pipelines.sources.earlier import parts_set_aside
from evalchef_pipelines.stats import Rows, wilson
from evalchef_pipelines.stats.rows import as_verdicts, summarise_arm
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, QUALITY, SAMPLE_KEY, SAMPLES, Entry, Store


@dataclass(frozen=True)
class DayQuality:
    day: date
    arm: str
    pin: str
    scored: int
    unscored: int
    deferred: int
    rate: float | None = None
    low: float | None = None
    high: float | None = None
    effective_rows: float = 0.0


def update_quality(store: Store) -> list[str]:
    """Measures the days whose verdicts changed, under any pin. Gives their parts."""
    withdraw_failed_passes(store)
    # Until such a day is judged again, its verdicts are those of the earlier source.
    redrawn = {entry.part: entry.digest for entry in store.tables.entries(SAMPLES, parts_set_aside(store))}
    judged = store.tables.entries(JUDGEMENTS, prefix="traffic/")
    judged = [entry for entry in judged if redrawn.get(entry.part, entry.source) == entry.source]
    measured = {(entry.part, entry.pin): entry.source for entry in store.tables.entries(QUALITY)}
    watched = {pin: criterion_series(store, pin) for pin in {entry.pin for entry in judged}}
    stale = [entry for entry in judged if measured.get((entry.part, entry.pin)) != _basis(entry, watched[entry.pin])]
    for entry in stale:
        rows = [vars(row) for row in _measure(store, entry)]
        # The index holds the rows too, so that a year's trend is one query.
        frame = pl.DataFrame(rows, schema=QUALITY.schema)
        summary, basis = {"rows": rows}, _basis(entry, watched[entry.pin])
        summary |= _measure_criteria(store, entry, watched[entry.pin])
        store.tables.write(QUALITY, entry.part, frame, pin=entry.pin, source=basis, summary=summary)
    return sorted({entry.part for entry in stale})


def criterion_series(store: Store, pin_id: str) -> list[DriftSeries]:
    pin = stored_pin(store, pin_id)
    return watched_series(store.project.config, pin.names, pin.scales) if pin else []


def _basis(judged: Entry, watched: list[DriftSeries]) -> str:
    return ",".join([judged.digest, judged.source, *[digest([*map(_key, watched)])] * bool(watched)])


def _key(series: DriftSeries) -> str:
    """Under which an index entry's summary holds its days."""
    return "rows" if series == PASS_RATE else f"{series.kind}:{series.criterion}"


def quality_of(store: Store, judged: Entry) -> list[DayQuality]:
    """Of one day's verdicts as they stand, whether or not `update_quality` has seen them."""
    measured = store.tables.entries(QUALITY, [judged.part], pin=judged.pin)
    is_current = any(entry.source.startswith(_basis(judged, [])) for entry in measured)
    return daily_quality(store, [judged.part], judged.pin) if is_current else _measure(store, judged)


def _measure(store: Store, judged: Entry) -> list[DayQuality]:
    verdicts = store.tables.read(JUDGEMENTS, [judged.part], pin=judged.pin, columns=[*SAMPLE_KEY, "passed"])
    samples = store.tables.read(SAMPLES, [judged.part], columns=[*SAMPLE_KEY, "weight", "conversation"])
    scored = verdicts.drop_nulls("passed").join(samples, on=SAMPLE_KEY)
    day = date.fromisoformat(judged.part.removeprefix("traffic/"))
    return [
        DayQuality(day, arm, judged.pin, counts.scored, counts.unscored, counts.deferred, *_rate(scored, arm, counts))
        for arm, counts in arm_counts([judged.summary]).items()
    ]


def _measure_criteria(store: Store, judged: Entry, watched: list[DriftSeries]) -> dict[str, list[dict[str, Any]]]:
    if not watched:
        return {}
    marks = store.tables.read(CRITERIA, [judged.part], pin=judged.pin, columns=[*SAMPLE_KEY, "name", "passed", "value"])
    samples = store.tables.read(SAMPLES, [judged.part], columns=[*SAMPLE_KEY, "weight", "conversation", "feedback"])
    marks, day = marks.join(samples, on=SAMPLE_KEY), date.fromisoformat(judged.part.removeprefix("traffic/"))
    found: dict[str, list[dict[str, Any]]] = {}
    for series in watched:
        for arm, own in values_by_arm(series, samples if series == FEEDBACK else marks):
            figures = day_figures(_rows(own, "value"), is_graded=series.scale is not None)
            found.setdefault(_key(series), []).append(vars(DayQuality(day, arm, judged.pin, len(own), 0, 0, *figures)))
    return found


def _rows(own: pl.DataFrame, column: str) -> Rows:
    clusters = own.select(pl.coalesce("conversation", pl.lit("\0") + pl.col("id"))).to_series()
    return Rows(own[column].to_numpy(), own["weight"].to_numpy(), clusters.to_numpy())


def _rate(scored: pl.DataFrame, arm: str, counts: ArmCounts) -> tuple[float | None, float | None, float | None, float]:
    own, rate = scored.filter(arm=arm), counts.pass_rate
    if rate is None or own.is_empty():
        return None, None, None, 0.0
    size = effective_rows(own)
    if counts.unpaid_weight:
        size *= counts.by_model / counts.scored  # the rate then rests on the rows that the model saw
    interval = wilson(rate * size, size)
    return interval.estimate, interval.low, interval.high, size


def effective_rows(scored: pl.DataFrame) -> float:
    rows = _rows(scored, "passed")
    return summarise_arm(as_verdicts(rows.values), rows).effective_n


def daily_quality(
    store: Store, parts: Iterable[str] | None = None, pin: str | None = None, series: DriftSeries = PASS_RATE
) -> list[DayQuality]:
    """In order of day."""
    entries = store.tables.entries(QUALITY, parts, pin=pin)
    rows = (row for entry in entries for row in entry.summary.get(_key(series), ()))
    return [DayQuality(**{**row, "day": date.fromisoformat(row["day"])}) for row in rows]


def rated_days_by_arm(store: Store, pin: str, series: DriftSeries = PASS_RATE) -> dict[str, list[DayQuality]]:
    days = defaultdict(list)
    for row in daily_quality(store, pin=pin, series=series):
        if row.rate is not None:
            days[row.arm].append(row)
    return dict(days)
