"""pass^k, from rows in which an arm answered an item more than once."""

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.question import Question
from evalchef_pipelines.comparison.result import ArmReliability, Interval, PassK, Reliability
from evalchef_pipelines.comparison.sides import RUN, Sides

MOST_K = 20


def arm_reliability(arm: str, rows: pl.DataFrame, on: str | None = None) -> ArmReliability | None:
    """`rows` are one arm's, with `item` and a `score` of 0, 1 or null. None when no item has two verdicts."""
    return _summary(arm, _items(rows, on == "traffic"), on)


def compare_reliability(sides: Sides, question: Question) -> Reliability | None:
    if RUN not in sides.before.columns or not sides.binary or question.preferred_by:
        return None
    # Pairing may have used an answer several times, or stood an empty row in for one.
    is_own = pl.col(RUN).is_not_null() & pl.col(RUN).is_first_distinct()
    items = [_items(side.filter(is_own), question.on == "traffic") for side in sides]
    baseline, candidate = map(_summary, (question.baseline, question.candidate), items)
    if not (baseline and candidate):
        return Reliability(baseline, candidate) if baseline or candidate else None
    most = min(len(baseline.pass_k), len(candidate.pass_k))
    changes = (_difference(items[0], items[1], k, sides.paired) for k in range(1, most + 1))
    return Reliability(baseline, candidate, tuple(change for change in changes if change))


def _items(rows: pl.DataFrame, is_traffic: bool) -> pl.DataFrame:
    """A row for each item that was run more than once. `runs` counts those with a verdict, and `tried` all."""
    known = [name for name in ("item", "score", "weight", "conversation", "repeat") if name in rows.columns]
    defaults = {"weight": pl.lit(1.0), "conversation": pl.lit(None, pl.String), "repeat": pl.lit(0)}
    rows = rows.select(known).with_columns(**{name: value for name, value in defaults.items() if name not in known})
    conversation, score = pl.col("conversation"), pl.col("score")
    # Where an item is a task that conversations attempt, a conversation's turns are one run, and all must pass.
    is_attempt = conversation.is_not_null() & (pl.lit(is_traffic) | (conversation.n_unique().over("item") > 1))
    runs = (
        rows.drop_nulls("item")
        .with_columns(row=pl.when(~is_attempt).then(pl.int_range(pl.len())))
        .group_by("item", "conversation", "repeat", "row", maintain_order=True)
        .agg(pl.col("weight").mean(), passed=(score == 1).all(ignore_nulls=False))
    )
    items = runs.group_by("item").agg(
        pl.col("weight").mean(),
        passes=pl.col("passed").sum(),
        runs=pl.col("passed").count(),
        tried=pl.len(),
        cluster=pl.coalesce("c" + conversation.min(), "i" + pl.col("item").first()),
    )
    return items.filter(pl.col("tried") > 1).sort("item")


def _summary(arm: str, items: pl.DataFrame, on: str | None = None) -> ArmReliability | None:
    """k goes as far as half of the repeated items do, since a figure from the few that were run most says little."""
    runs = items["runs"].filter(items["runs"] > 1).sort()
    if runs.is_empty():
        return None
    figures = []
    for k in range(1, min(runs[len(runs) // 2], MOST_K) + 1):
        own = items.filter(pl.col("runs") >= k)
        passes, total, weights, clusters = (own[name].to_numpy() for name in ("passes", "runs", "weight", "cluster"))
        figures.append(_figure(k, len(own), stats.pass_k(passes, total, k, weights=weights, clusters=clusters)))
    return ArmReliability(arm, tuple(figures), int((items["tried"] - items["runs"]).sum()), on)


def _difference(before: pl.DataFrame, after: pl.DataFrame, k: int, paired: bool) -> PassK | None:
    before, after = (items.filter(pl.col("runs") >= k) for items in (before, after))
    if paired:  # both are in order of item
        before, after = (
            own.join(other, on="item", how="semi", maintain_order="left")
            for own, other in ((before, after), (after, before))
        )
    if before.is_empty():
        return None
    first, second = (
        stats.Rows(stats.chance_all_pass(own["passes"], own["runs"], k), own["weight"], own["cluster"])
        for own in (before, after)
    )
    if not paired:
        return _figure(k, len(before) + len(after), stats.unpaired_score_difference(first, second).interval)
    found = stats.paired_score_difference(first.values, second.values, weights=first.weights, clusters=first.clusters)
    return _figure(k, len(before), found.interval)


def _figure(k: int, items: int, interval: Interval) -> PassK:
    return PassK(interval.estimate, interval.low, interval.high, k, items)
