"""The pass rate of each kind of request, over some days of traffic."""

import json
from collections.abc import Iterable
from datetime import date

import polars as pl

from evalchef_pipelines import wording
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.memo.document import IntervalChart, IntervalRow, Section
from evalchef_pipelines.monitoring.quality import effective_rows
from evalchef_pipelines.stats import wilson
from evalchef_pipelines.store import JUDGEMENTS, SAMPLE_KEY, SAMPLES, Store, traffic_part

_LEAST_ROWS = 10
_MOST_SLICES = 10


def slice_rates(store: Store, days: Iterable[date], arm: str | None = None) -> list[IntervalRow]:
    """As scored. Those that are most surely low come first. A column with one value says nothing, and is left out."""
    parts, key = [*map(traffic_part, days)], [*SAMPLE_KEY, "day"]
    verdicts = store.tables.read(JUDGEMENTS, parts, pin=current_pin(store).id, columns=[*key, "passed"])
    samples = store.tables.read(SAMPLES, parts, columns=[*key, "weight", "conversation", "slices"])
    rows = verdicts.drop_nulls("passed").join(samples.drop_nulls("slices"), on=key)
    rows = rows.filter(arm=arm) if arm else rows
    pairs = [(text, *pair) for text in rows["slices"].unique() for pair in json.loads(text).items() if pair[1]]
    named = pl.DataFrame(pairs, dict.fromkeys(("slices", "column", "value"), pl.String), orient="row", strict=False)
    rows = rows.join(named, on="slices").filter(pl.col("value").n_unique().over("column") > 1)
    found = []
    for (column, value), own in rows.filter(pl.len().over("column", "value") >= _LEAST_ROWS).group_by(
        "column", "value"
    ):
        rate, size = float(own.filter("passed")["weight"].sum()) / float(own["weight"].sum()), effective_rows(own)
        found.append(IntervalRow(f"{column} = {value}", wilson(min(rate, 1) * size, size), f"{len(own):,} answers"))
    return sorted(found, key=lambda row: (row.interval.high, row.label))[:_MOST_SLICES]


def weakest_slice(rates: list[IntervalRow]) -> list[str]:
    if not rates or rates[0].interval.estimate == 1:
        return []
    rate = rates[0].interval
    likely = wording.between(rate, wording.percent)
    return [f"Look first where {rates[0].label}: as scored, {wording.percent(rate.estimate)} pass (likely {likely})."]


def slices_section(title: str, rates: list[IntervalRow]) -> Section:
    return Section(title, (IntervalChart("Slice", tuple(rates), scale="rate"),))
