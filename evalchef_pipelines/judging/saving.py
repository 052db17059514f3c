"""Collects a run's verdicts as they arrive, and merges them into its parts' files."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from evalchef_pipelines.judging.first_tier import adopted_tier, audit_of
from evalchef_pipelines.judging.pending import BASIS, max_tries, read_samples, source_of
from evalchef_pipelines.judging.pin import Pin, current_pin, record_pin
from evalchef_pipelines.judging.tally import summarize
from evalchef_pipelines.judging.verdict import TOO_DEAR, WORTH_ANOTHER_TRY, Verdict
from evalchef_pipelines.llm import lowest_cap
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLE_KEY, SAMPLES, Store

VERDICT_COLUMNS = ("status", "passed", "score", "reason", "failure_kind", "confidence", "decided_by", "cause")
SCORE_COLUMNS = ("name", "passed", "reason", "failure_kind", "value", "applies", "turn")
"""In the order of the fields of `Score`."""

_ROW = {"row": pl.UInt32()}
_VERDICTS = pl.Schema(_ROW | {name: JUDGEMENTS.schema[name] for name in VERDICT_COLUMNS})
_SCORES = pl.Schema(_ROW | {name: CRITERIA.schema[name] for name in SCORE_COLUMNS})
_ROWS_A_FRAME = 2_000
_KEPT = ("row", "part", "tries", *BASIS)

WHOLE_NUMBERS = "whole_numbers"
"""In the summary of a part that holds no verdict of release 0.1.0, whose checks misread some numbers."""
QUEUED = {"status": "deferred", "reason": "Not judged yet.", "cause": "queued"}


class Results:
    """A `JudgingTask` whose verdicts stay in memory."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows
        self._unpacked: list[tuple[int, Verdict]] = []
        self._frames = [(pl.DataFrame(schema=_VERDICTS), pl.DataFrame(schema=_SCORES))]

    def add(self, row: int, verdict: Verdict) -> None:
        self._unpacked.append((row, verdict))
        if len(self._unpacked) >= _ROWS_A_FRAME:
            self._pack()

    def save(self, *, uses_a_try: bool) -> None:
        pass

    def take_frames(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The verdicts and their scores, each with the number of its `row`. It keeps no copy."""
        self._pack()
        verdicts, scores = zip(*self._frames, strict=True)
        del self._frames[1:]
        return pl.concat(verdicts), pl.concat(scores)

    def _pack(self) -> None:
        # Taken first: a cancellation in here may lose rows, which are cached, but cannot repeat any.
        unpacked, self._unpacked = self._unpacked, []
        verdicts = [
            (row, v.status, v.passed, v.score, v.reason, v.failure_kind, v.confidence, v.decided_by, v.cause)
            for row, v in unpacked
        ]
        scores = [(row, *one) for row, v in unpacked for one in v.scores]
        self._frames.append((_frame(verdicts, _VERDICTS), score_frame(scores)))


def score_frame(scores: list[Any]) -> pl.DataFrame:
    """Each is a row's number, and then a `Score`."""
    return _frame(scores, _SCORES)


def _frame(rows: list[Any], schema: pl.Schema) -> pl.DataFrame:
    # By column is several times faster than by row.
    return pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=False)) or None, schema=schema)


def shuffled(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """A seeded random order with the rows of one item together, so that any first part of it is a fair sample."""
    return rows.sort(item_hash(seed), "row")


def item_hash(seed: int) -> pl.Expr:
    return pl.coalesce("item", "id", pl.col("row").cast(pl.String)).hash(seed)


class PartResults(Results):
    """A `JudgingTask` for some of the `pending_rows` of `parts`."""

    def __init__(self, store: Store, pin: Pin, parts: Sequence[str], rows: pl.DataFrame) -> None:
        super().__init__(rows)
        self._store = store
        self._pin = pin.id
        self._parts = parts
        self._settled: list[pl.DataFrame] = []
        record_pin(store, pin)

    def settle(self, verdicts: pl.DataFrame, scores: pl.DataFrame) -> None:
        """Takes verdicts that need no judging, and their rows out of those to judge."""
        is_settled = pl.col("row").is_in(verdicts["row"].implode())
        self._frames.append((verdicts, scores))
        self._settled.append(self.rows.select(_KEPT).filter(is_settled))
        self.rows = self.rows.filter(~is_settled)

    def save(self, *, uses_a_try: bool) -> None:
        self.rows = pl.concat([self.rows.select(_KEPT), *self._settled])  # frees the texts, since saving needs the room
        verdicts, scores = self._by_part(uses_a_try)
        for part in self._parts:
            save_part(self._store, part, self._pin, verdicts.pop(part), scores.pop(part))

    def _by_part(self, uses_a_try: bool) -> tuple[dict[str, pl.DataFrame], dict[str, pl.DataFrame]]:
        def split(frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
            found = frame.partition_by("part", as_dict=True, include_key=False)
            return {part: found.get((part,), frame.clear().drop("part")) for part in self._parts}

        verdicts, scores = self.take_frames()
        used_a_try = pl.col("cause").is_in(WORTH_ANOTHER_TRY).fill_null(False) & uses_a_try
        verdicts = verdicts.join(self.rows, on="row").with_columns(pl.col("tries") + used_a_try.cast(pl.Int32))
        return split(verdicts), split(scores.join(self.rows.select("row", "part"), on="row"))


def withdraw_failed_passes(store: Store) -> list[str]:
    """While the first tier fails its audit, the rows that it passed wait for the judge. Gives their parts."""
    pin, adopted = current_pin(store), adopted_tier(store.project)
    if not (pin.first_tier and adopted and audit_of(store, adopted.tier, pin.id).failed):
        return []
    parts = [
        entry.part
        for entry in store.tables.entries(JUDGEMENTS, pin=pin.id, prefix="traffic/")
        if "first_tier" in store.tables.read(JUDGEMENTS, [entry.part], pin=pin.id, columns=["decided_by"])["decided_by"]
    ]
    for part in parts:
        withdraw_verdicts(store, part, pin.id, pl.col("decided_by") == "first_tier")
    return parts


def withdraw_verdicts(store: Store, part: str, pin: str, is_doubted: pl.Expr) -> None:
    """The rows wait to be judged again, under the same pin."""
    with store.locks.hold(f"judging/{pin}/{part}"):
        [entry] = store.tables.entries(JUDGEMENTS, [part], pin=pin)
        judged = store.tables.read_entry(JUDGEMENTS, entry)
        criteria = store.tables.read(CRITERIA, [part], pin=pin)
        criteria = criteria.join(judged.filter(is_doubted), on=SAMPLE_KEY, how="anti")
        judged = judged.with_columns(
            pl.when(is_doubted).then(pl.lit(QUEUED.get(name))).otherwise(name).alias(name) for name in VERDICT_COLUMNS
        )
        weights = store.tables.read(SAMPLES, [part], columns=[*SAMPLE_KEY, "weight"])
        summary = summarize(judged.join(weights, on=SAMPLE_KEY), criteria, max_tries(store))
        store.tables.write(CRITERIA, part, criteria, pin=pin, source=entry.source)
        store.tables.write(JUDGEMENTS, part, judged, pin=pin, source=entry.source, summary=entry.summary | summary)


def save_part(store: Store, part: str, pin: str, verdicts: pl.DataFrame, scores: pl.DataFrame) -> None:
    """Leaves exactly one row for each of the part's samples as they now stand, whoever else is judging them.

    `verdicts` has the `BASIS`, `tries` and a `row` number, by which `scores` belong to it. The lock covers the
    merge and not the calls: the gateway's claims already keep two runs from paying for one row, and a lock
    for each day of a long backfill would take a Postgres connection each. Each step is a function, so that its
    copies end with it.
    """
    with store.locks.hold(f"judging/{pin}/{part}"):
        # The index first: if the samples change in between, the part is out of date, and not wrongly current.
        source = source_of(store.tables.entries(SAMPLES, [part]))
        judgements = _merged_judgements(store, part, pin, verdicts)
        criteria = _merged_criteria(store, part, pin, judgements, scores)
        del verdicts, scores  # writing is the run's peak of memory

        # Judgements go last, since their index entry is what says that the part is done.
        store.tables.write(CRITERIA, part, criteria, pin=pin, source=source)
        summary = summarize(judgements, criteria, max_tries(store))
        if all(entry.summary.get(WHOLE_NUMBERS) for entry in store.tables.entries(JUDGEMENTS, [part], pin=pin)):
            summary[WHOLE_NUMBERS] = True
        if TOO_DEAR in summary["causes"]:
            summary["lowest_cap"] = lowest_cap(store.project)
        store.tables.write(JUDGEMENTS, part, judgements, pin=pin, source=source, summary=summary)


def _merged_judgements(store: Store, part: str, pin: str, verdicts: pl.DataFrame) -> pl.DataFrame:
    """`row` is null unless the verdict is this run's, and `is_kept` is true for those of earlier runs."""
    samples = read_samples(store, part, ["day", "weight"]).drop("fields", "error", "transcript", strict=False)
    kept_columns = [*BASIS, *VERDICT_COLUMNS, "tries"]
    old = store.tables.read(JUDGEMENTS, [part], pin=pin, columns=kept_columns)

    # The first verdict on a text is kept. A row without one gets its latest status.
    was_scored = pl.col("status") == "scored"
    candidates = [old.filter(was_scored), verdicts.select(*kept_columns, "row"), old.filter(~was_scored)]
    best = pl.concat(candidates, how="diagonal").unique(BASIS, keep="first", maintain_order=True)
    unjudged = pl.col("status").is_null()
    return samples.join(best, on=BASIS, how="left", nulls_equal=True, maintain_order="left").with_columns(
        *(pl.when(unjudged).then(pl.lit(value)).otherwise(name).alias(name) for name, value in QUEUED.items()),
        pl.col("tries").fill_null(0),
        pin=pl.lit(pin),
        is_kept=~unjudged & pl.col("row").is_null(),
    )


def _merged_criteria(store: Store, part: str, pin: str, judgements: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    old = store.tables.read(CRITERIA, [part], pin=pin).join(judgements.filter("is_kept"), on=SAMPLE_KEY, how="semi")
    new = judgements.select(*SAMPLE_KEY, "day", "pin", "row").join(scores, on="row")
    return pl.concat([old, new.select(old.columns)])
