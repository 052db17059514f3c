"""Two arms' rows, paired where they answered the same items, and the difference between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalchef_pipelines import stats
from evalchef_pipelines.stats import LEVEL, Difference, Interval, Rows

RUN = "run"
"""A column that numbers the rows as they came, where an arm answered an item more than once."""

_SIDES = ("baseline", "candidate")
_LEAST_SHARED = 0.5


@dataclass(frozen=True, eq=False)
class Sides:
    """When `paired`, row i of `before` and row i of `after` are one pair."""

    before: pl.DataFrame
    after: pl.DataFrame
    paired: bool
    whole: "Sides | None" = None
    """These and the rows that were set aside, if any may have been."""

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return iter((self.before, self.after))

    @property
    def n(self) -> int:
        return len(self.before) if self.paired else len(self.before) + len(self.after)

    @property
    def is_empty(self) -> bool:
        return self.before.is_empty() or self.after.is_empty()

    @cached_property
    def binary(self) -> bool:
        return self.is_binary("score")

    def is_binary(self, column: str) -> bool:
        return all(side[column].drop_nulls().cast(pl.Float64).is_in([0.0, 1.0]).all() for side in self)

    def where(self, condition: pl.Expr) -> "Sides":
        """A pair stays only if both of its rows meet the condition."""
        keep = [side.select(condition.fill_null(False)).to_series() for side in self]
        if all(kept.all() for kept in keep):
            return self
        first, second = [keep[0] & keep[1]] * 2 if self.paired else keep
        return Sides(self.before.filter(first), self.after.filter(second), self.paired)

    def having(self, column: str) -> "Sides":
        return self.where(pl.col(column).is_not_null())

    def only(self, *columns: str) -> "Sides":
        """Those columns and what weighs them, so that cutting many slices copies no text."""
        wanted = [name for name in dict.fromkeys((*columns, "weight", "cluster")) if name in self.before.columns]
        return Sides(self.before.select(wanted), self.after.select(wanted), self.paired)

    def by(self, column: str, values: Sequence[str]) -> dict[str, "Sides"]:
        """A pair belongs to its baseline row's slice, since the candidate must not be able to move it."""
        before, after = self.before, self.after
        if self.paired:
            shared = before[column].fill_null(after[column])
            before, after = before.with_columns(shared), after.with_columns(shared)
        wanted = pl.col(column).is_in(pl.Series(values, dtype=pl.String).implode())
        first, second = (side.filter(wanted).partition_by(column, as_dict=True) for side in (before, after))
        return {key[0]: Sides(first[key], second[key], self.paired) for key in sorted(first.keys() & second.keys())}

    def filled(self, baseline: float, candidate: float) -> "Sides":
        """With these scores wherever there is none."""
        before = self.before.with_columns(pl.col("score").fill_null(baseline))
        return replace(self, before=before, after=self.after.with_columns(pl.col("score").fill_null(candidate)))

    def rows(self, column: str = "score") -> tuple[Rows, Rows]:
        first, second = (as_rows(side, column) for side in self)
        return first, replace(second, weights=first.weights, clusters=first.clusters) if self.paired else second

    def difference(self, column: str = "score", level: float = LEVEL, binary: bool | None = None) -> Difference:
        """No row may lack the column."""
        before, after = self.rows(column)
        binary = self.is_binary(column) if binary is None else binary
        if not self.paired:
            unpaired = stats.unpaired_difference if binary else stats.unpaired_score_difference
            return unpaired(before, after, level=level)
        paired = stats.paired_difference if binary else stats.paired_score_difference
        return paired(before.values, after.values, weights=before.weights, clusters=before.clusters, level=level)

    def rates(self, column: str = "score") -> tuple[Interval, Interval]:
        rate = stats.pass_rate if self.is_binary(column) else stats.mean_score
        before, after = self.rows(column)
        return rate(before), rate(after)

    def bet(self, margin: float, processes: int = 1, level: float = LEVEL) -> stats.Bet:
        """On one mean difference for each conversation or item."""
        changes = self.before.with_columns(change=self.after["score"] - self.before["score"])
        if "cluster" in changes.columns:
            changes = changes.group_by("cluster").agg(pl.col("change").mean())
        return stats.bet(changes["change"].to_numpy(), margin, processes=processes, level=level)


def as_rows(side: pl.DataFrame, column: str) -> Rows:
    weights, clusters = (side[name].to_numpy() if name in side.columns else None for name in ("weight", "cluster"))
    if weights is not None and len(weights) and np.ptp(weights) == 0:
        weights = None
    return Rows(side[column].cast(pl.Float64).to_numpy(), weights, clusters)


def arrange(rows: pl.DataFrame, *, keep_unmatched: bool) -> tuple[Sides, int]:
    """Pairs the rows if most of the smaller arm's items are in the other arm too. Also counts rows with no partner.

    With `keep_unmatched`, such a row's partner is a row with no score: an answer that is missing is evidence that is
    missing, and may be missing because it was bad.
    """
    items = [rows["item"].filter(rows["side"] == side).drop_nulls() for side in _SIDES if "item" in rows.columns]
    repeated = any(own.n_unique() < len(own) for own in items)
    rows = _with_clusters(rows.with_columns(pl.int_range(pl.len()).alias(RUN)) if repeated else rows, repeated)
    before, after = (rows.filter(side=side) for side in _SIDES)
    if "item" not in rows.columns or before.is_empty() or after.is_empty():
        return Sides(before, after, paired=False), 0
    links = _links(before["item"], after["item"], repeated)
    matched = links.drop_nulls()
    if max(_shared(before["item"], matched["left"]), _shared(after["item"], matched["right"])) < _LEAST_SHARED:
        return Sides(before, after, paired=False), 0
    unmatched = len(links) - len(matched)
    links = (links if keep_unmatched else matched).sort("left", "right", nulls_last=True)
    first, second = before.select(pl.all().gather(links["left"])), after.select(pl.all().gather(links["right"]))
    if unmatched and keep_unmatched:
        borrowed = [name for name in ("item", "weight", "cluster") if name in rows.columns]
        first = first.with_columns(first[name].fill_null(second[name]) for name in borrowed)
    return Sides(first, second, paired=True), unmatched


def _shared(items: pl.Series, matched: pl.Series) -> float:
    """Of the rows or of the items, whichever is less: a few common items must not stand in for all the rare ones."""
    rows = matched.unique()
    if len(rows) == len(items):
        return 1.0
    distinct = items.drop_nulls().n_unique() + items.null_count()
    return min(len(rows) / len(items), items.gather(rows).n_unique() / distinct)


def _links(left: pl.Series, right: pl.Series, repeated: bool) -> pl.DataFrame:
    """Row numbers, side by side. When one arm answered an item more often, the other's answers are used in turn."""
    first, second = (items.to_frame("item").with_row_index(name) for items, name in ((left, "left"), (right, "right")))
    if not repeated:
        return first.join(second, on="item", how="full").select("left", "right")
    lists = first.group_by("item").agg("left").join(second.group_by("item").agg("right"), on="item")
    sizes = [pl.col(name).list.len() for name in ("left", "right")]
    turns = lists.select("item", turn=pl.int_ranges(pl.max_horizontal(sizes)), left_size=sizes[0], right_size=sizes[1])
    links = turns.explode("turn")
    for side, name in ((first, "left"), (second, "right")):
        numbered = side.with_columns(place=pl.int_range(pl.len()).over("item"))
        links = links.with_columns(place=pl.col("turn") % pl.col(f"{name}_size")).join(numbered, on=["item", "place"])
    lonely = [side.join(lists, on="item", how="anti").drop("item") for side in (first, second)]
    return pl.concat([links.select("left", "right"), *lonely], how="diagonal")


def _with_clusters(rows: pl.DataFrame, repeated: bool) -> pl.DataFrame:
    """Rows of one conversation, or answers of one arm to one item, are not independent."""
    names = ["conversation"] * ("conversation" in rows.columns and rows["conversation"].count() > 0)
    names += ["item"] * repeated
    if not names:
        return rows
    alone = pl.int_range(pl.len()) + pl.len() + 1
    codes = [
        rows.select(pl.col(name).rank("dense").cast(pl.Int64).fill_null(alone)).to_series().to_numpy() for name in names
    ]
    return rows.with_columns(cluster=codes[0] if len(codes) == 1 else _linked(*codes))


def _linked(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """One group for all the rows that a chain of shared values joins."""
    from scipy.sparse import coo_array, csgraph

    size = 2 * len(first) + 1
    graph = coo_array((np.ones(len(first)), (first, second + size)), shape=(2 * size, 2 * size))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1][first])
