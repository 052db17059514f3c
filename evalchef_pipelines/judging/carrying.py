"""Carries a model's verdicts over to a pin that differs only in its free checks.

The cache would give the same verdicts. This spares looking up and parsing each reply again.
"""

from collections.abc import Sequence

import polars as pl

from evalchef_pipelines.judging.engine import Engine
from evalchef_pipelines.judging.pin import Pin, stored_pin
from evalchef_pipelines.judging.saving import VERDICT_COLUMNS, WHOLE_NUMBERS, PartResults, score_frame
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLE_KEY, Store

_ROWS_AT_ONCE = 10_000


def carry_over(store: Store, engine: Engine, task: PartResults) -> int:
    """Settles the rows that pass every check of both pins, and gives their number. The others stay in the task."""
    if engine.models is None or engine.pin.first_tier:
        return 0
    before = len(task.rows)
    for part, earlier in _earlier_pins(store, engine.pin, task.rows["part"].unique().to_list()).items():
        scores = store.tables.read(CRITERIA, [part], pin=earlier.id)
        is_criterion = pl.col("name").is_in(earlier.criteria)
        judged = store.tables.read(
            JUDGEMENTS, [part], pin=earlier.id, columns=[*SAMPLE_KEY, "text_hash", *VERDICT_COLUMNS]
        )
        judged = judged.filter(pl.col("decided_by").is_in(["model", "strong_model"]), status="scored")
        judged = judged.join(scores.filter(~is_criterion, pl.col("passed").ne_missing(True)), on=SAMPLE_KEY, how="anti")
        judged = judged.join(scores.filter(is_criterion), on=SAMPLE_KEY, how="semi")  # its file may have been lost
        rows = task.rows.filter(part=part).join(judged, on=[*SAMPLE_KEY, "text_hash"])

        passing: list[int] = []
        frames = []
        for chunk in rows.iter_slices(_ROWS_AT_ONCE):
            checked = engine.passing_checks(chunk)
            passing += checked
            frames.append(score_frame([(row, *score) for row, own in checked.items() for score in own]))
        if not passing:
            continue
        rows = rows.filter(pl.col("row").is_in(passing))
        kept = rows.select("row", *SAMPLE_KEY).join(scores.filter(is_criterion), on=SAMPLE_KEY)
        scores = pl.concat([*frames, kept.select(frames[0].columns)])
        shares = scores.group_by("row").agg(score=1 - (~pl.col("passed")).sum() / pl.col("passed").count())
        task.settle(rows.drop("score").join(shares, on="row").select("row", *VERDICT_COLUMNS), scores)
    return before - len(task.rows)


def _earlier_pins(store: Store, pin: Pin, parts: Sequence[str]) -> dict[str, Pin]:
    """For each part, the latest pin with the same judge. Release 0.1.0 misread some replies, so its parts are left."""
    entries = sorted(store.tables.entries(JUDGEMENTS, parts), key=lambda entry: entry.written_at)
    others = {name: stored_pin(store, name) for name in {entry.pin for entry in entries} - {pin.id}}
    judge = stored_pin(store, pin.id)  # as stored, since JSON turns a tuple into a list
    return {
        entry.part: other
        for entry in entries
        if judge and (other := others.get(entry.pin)) and entry.summary.get(WHOLE_NUMBERS)
        if (other.rubric, other.judge) == (judge.rubric, judge.judge)
    }
