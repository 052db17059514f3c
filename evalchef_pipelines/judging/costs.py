"""What was paid to judge each part, over all runs and pins. The ledger knows only the day and the run that paid."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from evalchef_pipelines.judging.tally import arm_counts
from evalchef_pipelines.llm import Answered, Outcome
from evalchef_pipelines.store import JUDGEMENTS, SAMPLE_KEY, RecordKind, Store

_ROWS = {"row": pl.UInt32(), "paid": pl.Float64(), "reused": pl.Float64()}


@dataclass(frozen=True)
class PartCost:
    usd: float | None = 0.0
    """None for a part that was judged before costs were kept."""
    is_open: bool = False
    """Judging has begun and not ended. If it is found so, a process was killed with paid replies in the cache."""


_COST = RecordKind("part_cost", PartCost)


class RowCosts:
    """Each outcome's row, what it cost now, and what it cost earlier if it came from the cache."""

    def __init__(self) -> None:
        self._rows, self._paid, self._reused = array("I"), array("d"), array("d")

    def add(self, row: int, outcome: Outcome) -> None:
        reused = outcome.original_usd if isinstance(outcome, Answered) and outcome.cached else 0.0
        if outcome.usd or reused:
            self._paid.append(outcome.usd)
            self._reused.append(reused)
            self._rows.append(row)

    def by_row(self) -> pl.DataFrame:
        size = len(self._rows)  # a cancellation may have cut `add` short
        columns = [list(self._rows), list(self._paid[:size]), list(self._reused[:size])]
        return pl.DataFrame(dict(zip(_ROWS, columns, strict=True)), schema=_ROWS).group_by("row").sum()


def cost_of_part(store: Store, part: str) -> float | None:
    if cost := store.records.get(_COST, part):
        return cost.usd
    judged = arm_counts(entry.summary for entry in store.tables.entries(JUDGEMENTS, [part]))
    return None if any(arm.by_model for arm in judged.values()) else 0.0


@contextmanager
def costs_kept(store: Store, pin: str, rows: pl.DataFrame, *, in_batches: bool, is_shard: bool) -> Iterator[RowCosts]:
    """Around the judging of some `pending_rows`, and the saving of their verdicts.

    A reply from the cache is free, unless it was paid for on behalf of this row: by a batch, or by a killed process.
    """
    rows, costs, killed = rows.select("row", "part", "text_hash", *SAMPLE_KEY), RowCosts(), []
    parts = rows["part"].unique().to_list()
    for part in parts:
        # Shards overlap in time, so an open part says nothing to them.
        if _add(store, part, 0.0, is_open=not is_shard).is_open and not is_shard:
            killed.append(part)
    awaited = _in_a_batch(store, pin, parts if in_batches else [])
    try:
        yield costs
    finally:
        rows = rows.join(costs.by_row(), on="row")
        arrived = awaited.join(_in_a_batch(store, pin, parts if in_batches else []), on=SAMPLE_KEY, how="anti")
        earlier = pl.concat([rows.filter(pl.col("part").is_in(killed)), rows.join(arrived, on=SAMPLE_KEY, how="semi")])
        # Rows of one text share their replies.
        earlier = earlier.join(rows.filter(pl.col("paid") > 0), on="text_hash", how="anti").unique("text_hash")
        owed = pl.concat([rows.select("part", usd="paid"), earlier.select("part", usd="reused")])
        totals = dict(owed.group_by("part").sum().rows())
        for part in parts:
            _add(store, part, totals.get(part, 0.0), is_open=False)


def _in_a_batch(store: Store, pin: str, parts: list[str]) -> pl.DataFrame:
    judged = store.tables.read(JUDGEMENTS, parts, pin=pin, columns=[*SAMPLE_KEY, "cause"])
    return judged.filter(cause="batch")


def _add(store: Store, part: str, usd: float, *, is_open: bool) -> PartCost:
    """Gives the record as it was."""
    with store.locks.hold(f"cost/{part}"):
        old = store.records.get(_COST, part) or PartCost(cost_of_part(store, part))
        store.records.put(_COST, part, PartCost(None if old.usd is None else round(old.usd + usd, 9), is_open))
    return old
