"""Judging by the project's checks and rubric, of stored parts and of any rows, and what it would cost."""

import math
import zlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from evalchef_pipelines.errors import BudgetError, InputError, UnavailableError
from evalchef_pipelines.judging.carrying import carry_over
from evalchef_pipelines.judging.costs import costs_kept
from evalchef_pipelines.judging.engine import Engine
from evalchef_pipelines.judging.loop import JudgingLoop, Progress
from evalchef_pipelines.judging.models import TierRequests
from evalchef_pipelines.judging.pending import max_tries, parts_with_work, pending_rows
from evalchef_pipelines.judging.pin import Pin, record_pin
from evalchef_pipelines.judging.rubric import Rubric, project_rubric, require_approval
from evalchef_pipelines.judging.saving import PartResults, Results, item_hash, shuffled
from evalchef_pipelines.judging.tally import Tally, counts_under, summarize, tally_of, tally_of_parts
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.llm import Estimate, estimate
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLE_KEY, SAMPLES, Store

# Shards take their rows by one hash and order them by another.
_SHARD_SEED = 1
_ASSUMED_SHARE_UNSURE = 0.2
_ROWS_TO_MEASURE_IT = 50


def rubric_loop(store: Store, run: str, progress: Progress | None, name: str = "") -> JudgingLoop[Engine]:
    return JudgingLoop(store, partial(Engine, store, require_approval(store.project)), run, progress, name)


def judge_parts(
    store: Store,
    parts: Iterable[str],
    *,
    run: str,
    limit: int | None = None,
    progress: Progress | None = None,
    shard: tuple[int, int] = (0, 1),
) -> Tally:
    """Brings the parts' `judgements` and `criteria` up to date under the current pin, as far as the caps allow.

    `limit` tries only that many rows. `shard=(index, count)` takes one worker's share of them. Verdicts that
    were reached are written however the run ends.
    """
    if not 0 <= shard[0] < shard[1]:
        raise ValueError(f"there is no shard {shard[0]} of {shard[1]}")
    parts = sorted(set(parts))
    loop = rubric_loop(store, run, progress)
    record_pin(store, loop.judge.pin)
    # Under a new version of the model only these go again. The others are a backfill, which is approved first.
    todo = parts_with_work(store, parts, loop.judge.pin.id)

    def task(engine: Engine) -> PartResults:
        rows = pending_rows(store, todo, engine.pin.id).filter(item_hash(_SHARD_SEED) % shard[1] == shard[0])
        rows = _in_judging_order(rows, todo).slice(0, limit)
        costing.close()  # of the try under the model's last version
        if models := engine.models:
            keep = costs_kept(store, engine.pin.id, rows, in_batches=models.batch, is_shard=shard[1] > 1)
            models.costs = costing.enter_context(keep)
        results = PartResults(store, engine.pin, todo, rows)
        if models and limit is None:
            models.cached += carry_over(store, engine, results) * models.first.calls_a_row
        return results

    with ExitStack() as costing:
        if todo:
            loop.judge_task(task)
    return tally_of_parts(store, parts, loop.judge.pin.id, [loop.spent])


def _in_judging_order(rows: pl.DataFrame, parts: Sequence[str]) -> pl.DataFrame:
    # Seeded by the parts, or an item that recurs would be first in line every day.
    return shuffled(rows, seed=zlib.crc32(" ".join(parts).encode()))


@dataclass(frozen=True)
class Judged:
    pin: Pin
    judgements: pl.DataFrame
    """The columns of the `judgements` table, one row for each sample, in the order given."""
    criteria: pl.DataFrame
    """The columns of the `criteria` table."""
    tally: Tally

    def require_complete(self) -> None:
        """For a command that cannot go on while rows are deferred."""
        if self.tally.halt:
            raise BudgetError(f"{self.tally.halt} What was paid for is cached, so the next try goes on from there.")
        if self.tally.waiting:
            raise UnavailableError(f"A row cannot be judged now. {self.tally.waiting} Try again after the batch.")


def judge_rows(
    store: Store,
    samples: pl.DataFrame,
    *,
    run: str,
    rubric: Rubric | None = None,
    fresh: bool = False,
    purpose: str = "judge",
    progress: Progress | None = None,
    resume_as: str = "",
) -> Judged:
    """Verdicts for any rows, through the cache and the caps. It stores no table.

    `samples` needs `input` and `output`; any other sample column is used if it is there. A `rubric` stands in
    for the project's and needs no approval. `fresh` asks again for what is cached. An empty answer fails.
    It uses the batch API only with `resume_as`, the name of work that the planner takes up again.
    """
    if rubric and store.project.config.judge is None:
        raise InputError("A rubric needs a judge to apply it. Add [judge] with a model to evalchef.toml.")
    rubric, rows = rubric or require_approval(store.project), _loose_rows(samples)
    make_engine = partial(Engine, store, rubric, purpose=purpose, direct=not resume_as, fresh=fresh)
    loop = JudgingLoop(store, make_engine, run, progress, resume_as)
    verdicts, scores = loop.judge_task(lambda _: Results(shuffled(rows, seed=0))).take_frames()
    pin = loop.judge.pin
    keys = rows.select("row", *SAMPLE_KEY, "day", pin=pl.lit(pin.id))
    judgements = keys.hstack(rows.select("text_hash", "weight", "tries")).join(verdicts, on="row").sort("row")
    criteria = CRITERIA.complete(keys.join(scores, on="row", maintain_order="left_right"))
    tally = tally_of(pin.id, [summarize(judgements, criteria, max_tries(store))], [loop.spent])
    return Judged(pin, JUDGEMENTS.complete(judgements), criteria, tally)


def _loose_rows(samples: pl.DataFrame) -> pl.DataFrame:
    """Rows that belong to no part, as the engine takes them."""
    rows = SAMPLES.complete(samples).with_row_index("row")
    return rows.with_columns(pl.col("weight").fill_null(1), tries=pl.lit(0, pl.Int32), may_answer=False)


def estimate_parts(store: Store, parts: Iterable[str], *, limit: int | None = None) -> Estimate:
    """The calls and dollars of `judge_parts` with the same arguments. It needs no approval."""
    engine = Engine(store, project_rubric(store.project))
    todo = parts_with_work(store, parts, engine.pin.id)
    if not todo or engine.models is None:
        return Estimate()
    rows = _in_judging_order(pending_rows(store, todo, engine.pin.id), todo).slice(0, limit)
    return _estimate(store, engine, rows)


def estimate_rows(
    store: Store, samples: pl.DataFrame, *, rubric: Rubric | None = None, fresh: bool = False, direct: bool = True
) -> Estimate:
    """The same for `judge_rows`."""
    engine = Engine(store, rubric or project_rubric(store.project), direct=direct, fresh=fresh)
    return _estimate(store, engine, _loose_rows(samples))


def _estimate(store: Store, engine: Engine, rows: pl.DataFrame) -> Estimate:
    if (models := engine.models) is None:
        return Estimate()

    def of_tier(tier: TierRequests[Answer]) -> Estimate:
        to_ask = (row for current in engine.rounds(rows) for row in current.to_ask.items())
        return estimate(store, tier.requests(to_ask), fresh=models.fresh, batch=models.batch)

    first = of_tier(models.first)
    first = replace(first, further_calls=first.new_calls - math.ceil(first.new_calls / models.first.calls_a_row))
    if models.strong is None:
        return first
    # The worst case is that every row goes to the strong model.
    every_row = of_tier(models.strong)
    seen = counts_under(store, engine.pin.id)
    share = seen.escalated / seen.by_model if seen.by_model >= _ROWS_TO_MEASURE_IT else _ASSUMED_SHARE_UNSURE
    rows_in_all = every_row.new_calls + every_row.cached_calls
    # A strong reply is in the cache because its row was unsure, so those count towards the share.
    new_calls = max(round(share * rows_in_all) - every_row.cached_calls, 0)
    note = f"The expected figures assume that {share:.0%} of rows go on to {models.strong.model}."
    return first + replace(
        every_row,
        new_calls=new_calls,
        further_calls=new_calls,
        expected_usd=every_row.expected_usd * new_calls / max(every_row.new_calls, 1),
        warnings=(*every_row.warnings, note),
    )
