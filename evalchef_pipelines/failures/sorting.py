"""Sorts failures into the known modes, and proposes more when too many fit none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import BudgetError, UnavailableError
from evalchef_pipelines.failures.asking import sort_into
from evalchef_pipelines.failures.clusters import nearest, words_of
from evalchef_pipelines.failures.proposing import share_left, with_proposals
from evalchef_pipelines.failures.rows import answers_of, left_unlabelled
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.llm import Gateway
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.schemas.failure_modes import (
    MODE_LIST,
    MODE_LIST_NAME,
    SORTED_FAILURES,
    FailureMode,
    ModeList,
    SortedFailures,
    mode_list,
)

LOCK = "failure_modes"

_KEY = ("part", "id", "arm", "repeat")


@dataclass(frozen=True)
class Sorting:
    rows: pl.DataFrame
    """`answers_of`, with `mode`: a live mode's id, "" for none, and null for a failure that is not sorted yet."""
    modes: ModeList
    proposed: tuple[FailureMode, ...] = ()
    fault: BudgetError | UnavailableError | None = None
    usd: float = 0.0
    unlabelled: int = 0


def sort_failures(store: Store, parts: Sequence[str], *, run: str) -> Sorting:
    """A model's calls are charged to `run`. What they reached before a fault is kept."""
    rows, model = answers_of(store, parts), store.project.config.failures.model
    against, gateway = rows.filter("is_against").sort("text_hash", *_KEY), Gateway(store, run=run)
    fault: BudgetError | UnavailableError | None = None
    with store.locks.hold(LOCK):
        before = known = mode_list(store)
        against = _as_stored(store, against, known)
        try:
            against = _sorted(store, against, known, gateway)
            known = with_proposals(against, known, gateway, model)
            if known != before:
                store.records.put(MODE_LIST, MODE_LIST_NAME, known)
            if known.modes != before.modes:
                against = _as_stored(store, against, known)
                against = _sorted(store, against, known, gateway)
                known = replace(known, unexplained=share_left(against))
                store.records.put(MODE_LIST, MODE_LIST_NAME, known)
        except (BudgetError, UnavailableError) as error:
            fault = error
    earlier = {mode.id for mode in before.modes}
    for mode in (proposed := tuple(mode for mode in known.modes if mode.id not in earlier)):
        store.history.add("failure_mode", mode.id, change="proposed")
    fault = fault or (BudgetError(gateway.halt) if gateway.halt else None)
    return Sorting(_with_modes(rows, against, known), known, proposed, fault, gateway.usd, left_unlabelled(store))


def stored_sorting(store: Store, parts: Sequence[str]) -> Sorting:
    """With no call and no new mode."""
    rows, known = answers_of(store, parts), mode_list(store)
    against = _as_stored(store, rows.filter("is_against").sort("text_hash", *_KEY), known)
    return Sorting(_with_modes(rows, against, known), known, unlabelled=left_unlabelled(store))


def _with_modes(rows: pl.DataFrame, against: pl.DataFrame, known: ModeList) -> pl.DataFrame:
    shown = pl.col("sorted_as").replace_strict(known.shown_as(), default="", return_dtype=pl.String)
    modes = against.select(*_KEY, mode=pl.when(pl.col("sorted_as").is_not_null()).then(shown))
    return rows.join(modes, on=_KEY, how="left", maintain_order="left")


def _version(store: Store, rows: pl.DataFrame, known: ModeList) -> str:
    tests = [(mode.id, mode.terms or mode.check or mode.description) for mode in known.modes]
    return digest([tests, store.project.config.failures.model, rows.select(*_KEY, "said", "check").rows()])


def _as_stored(store: Store, against: pl.DataFrame, known: ModeList) -> pl.DataFrame:
    """With `sorted_as`, which is null in a part that has changed since it was sorted."""
    frames = [against.clear().with_columns(sorted_as=pl.lit(None, pl.String))]
    for (part,), own in against.group_by("part", maintain_order=True):
        stored = store.records.get(SORTED_FAILURES, part)
        modes = stored.modes if stored and stored.version == _version(store, own, known) else [None] * len(own)
        frames.append(own.with_columns(sorted_as=pl.Series(modes, dtype=pl.String)))
    return pl.concat(frames).sort("text_hash", *_KEY)


def _sorted(store: Store, against: pl.DataFrame, known: ModeList, gateway: Gateway) -> pl.DataFrame:
    """In the order of their hashes, so that those which a cap leaves open are a random share."""
    open_rows, model = against.filter(pl.col("sorted_as").is_null()), store.project.config.failures.model
    if open_rows.is_empty():
        return against
    checks = {mode.check: mode.id for mode in known.modes if mode.check}
    clusters = {mode.id: mode.terms for mode in known.modes if mode.terms}
    named = [mode for mode in known.modes if not (mode.check or mode.terms)] if model else []
    is_judged = open_rows["check"].is_null().to_list()
    words = words_of(open_rows) if clusters else [{}] * len(open_rows)
    found: list[str | None] = [
        checks.get(check, "") if check else nearest(own, clusters)
        for check, own in zip(open_rows["check"], words, strict=True)
    ]
    # A later generation is offered only what the earlier ones left, so their calls stay in the cache.
    for generation in sorted({mode.generation for mode in named}):
        left = {row: said for row, said in enumerate(open_rows["said"]) if is_judged[row] and said and found[row] == ""}
        own = [mode for mode in named if mode.generation == generation]
        answers = sort_into(gateway, str(model), left.values(), own)
        for row, said in left.items():
            found[row] = answers.get(said)
    done = open_rows.with_columns(sorted_as=pl.Series(found, dtype=pl.String))
    against, pin = pl.concat([against.drop_nulls("sorted_as"), done]).sort("text_hash", *_KEY), current_pin(store).id
    for part in done["part"].unique():
        rows = against.filter(part=part)
        columns = (rows[name].to_list() for name in ("id", "arm", "repeat", "sorted_as"))
        store.records.put(SORTED_FAILURES, part, SortedFailures(_version(store, rows, known), pin, *columns))
    return against
