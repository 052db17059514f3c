"""The week's rows to label: for the whole verdict, or for one criterion."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import APPLIES, arm_counts, current_pin
from evalchef_pipelines.labels.marks import criterion_named
from evalchef_pipelines.labels.plans import UNJUDGED, draw, plans_of, read_series, single_units
from evalchef_pipelines.labels.storage import (
    CRITERION,
    DIAGNOSTIC,
    WEEKLY,
    Item,
    criterion_of,
    items_with_labels,
    open_items,
)
from evalchef_pipelines.stats import LEAST_PER_VERDICT
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLE_KEY, SAMPLES, Store, day_of, origin_of
from evalchef_pipelines.store.schemas.pools import LABEL_POOLS

FAILS_IT, FAILS_ANOTHER = "fails it", "fails another"
"""With `pass`, the strata of a criterion's plan. An answer that is bad in one way is likelier to be so in another."""

_POOL_DAYS = 7
# Under a week, so that a schedule that fires a little early still gets a new plan.
_PLAN_LIFE = timedelta(days=6, hours=12)


def judged_samples(store: Store, parts: Sequence[str], pin: str) -> pl.DataFrame:
    """Samples with their `part` and their verdict under `pin`, which is null when the text has changed since."""
    verdict = ["status", "passed", "reason", "failure_kind", "confidence", "decided_by", "cause"]
    key = [*SAMPLE_KEY, "text_hash"]
    return pl.concat(
        store.tables.read(SAMPLES, [part])
        .join(store.tables.read(JUDGEMENTS, [part], pin=pin, columns=[*key, *verdict]), on=key, how="left")
        .sort(SAMPLE_KEY)
        .with_columns(part=pl.lit(part))
        for part in parts or [""]
    )


def draw_weekly_plan(store: Store, n: int | None = None) -> list[Item]:
    """`n` rows to label. With no `n`, the rest of a plan that was begun this week comes first.

    Before any row has a verdict the draw is a plain random one, and its labels serve whichever judge comes later.
    """
    latest = _current_series(store)
    is_begun = latest and items_with_labels(store, [latest])["verdict"].count()
    if n is None and latest and is_begun and (waiting := open_items(store, [latest])):
        return waiting
    pool = _pool(store)
    if pool.is_empty():
        pool = _unjudged_units(store, _last_days([entry.part for entry in store.tables.entries(SAMPLES) if entry.rows]))
    if pool.is_empty():
        raise InputError("No answer has been read yet, so there is nothing to draw from. Run `evalchef run` first.")
    series = f"{WEEKLY}{_week_and_pool(store, pool)}"
    wanted = n or store.project.config.calibration.labels_per_week
    draw(store, series, pool, max(0, wanted - len(open_items(store, [series]))))
    return open_items(store, [series])[:wanted]


def keep_weekly_plan(store: Store) -> list[Item]:
    """For the schedule: one plan a week, however many labels came."""
    if latest := _current_series(store):
        return open_items(store, [latest])
    return [] if _pool(store).is_empty() else draw_weekly_plan(store)


def draw_criterion_plan(store: Store, criterion: str, n: int | None = None) -> list[Item]:
    """Rows to measure one criterion on. With no `n`, the rest of this week's plan for it comes first."""
    name = criterion_named(criterion, current_pin(store))
    latest = _current_series(store, name)
    if n is None and latest and (waiting := open_items(store, [latest])):
        return waiting
    pool = _by_criterion(store, _pool(store), name)
    if pool.is_empty():
        raise InputError(f'No row has the judge\'s verdict on "{name}" to draw by. Run `evalchef run` first.')
    return _draw_for(store, name, pool, n or store.project.config.calibration.labels_per_week)


def keep_criterion_plan(store: Store, name: str) -> list[Item]:
    """For the schedule: one plan a week, half the size of the weekly one.

    While the judge fails no row on the criterion there is none, since it would draw just as the weekly plan does.
    """
    if latest := _current_series(store, name):
        return open_items(store, [latest])
    pool = _by_criterion(store, _pool(store), name)
    if FAILS_IT not in pool["stratum"]:
        return []
    return _draw_for(store, name, pool, max(store.project.config.calibration.labels_per_week // 2, LEAST_PER_VERDICT))


def _draw_for(store: Store, name: str, pool: pl.DataFrame, wanted: int) -> list[Item]:
    series = f"{CRITERION}{_week_and_pool(store, pool)}/{name}"
    more = max(0, wanted - len(open_items(store, [series])))
    # However rare the judge's failures are, they get a quarter of the labels.
    least = max(LEAST_PER_VERDICT, (more + len(items_with_labels(store, [series]))) // 4)
    draw(store, series, pool, more, minimum=least)
    return open_items(store, [series])[:wanted]


def draw_diagnostic_plan(store: Store, n: int | None = None) -> list[Item]:
    """The rows that the judge was least sure of. They help to debug a rubric, and count in no estimate."""
    pool = _pool(store).drop_nulls("confidence")
    if pool.is_empty():
        raise InputError("No verdict comes with a confidence, so none is the least sure. That needs a model judge.")
    pool = pool.sort("confidence", "unit").head(n or store.project.config.calibration.labels_per_week)
    series = f"{DIAGNOSTIC}{digest(pool['unit'].to_list())[:8]}"
    draw(store, series, pool, len(pool))
    return open_items(store, [series])


def rebuild_weekly_pools(store: Store) -> None:
    """Reading a series over the rows that it drew from writes its lost pool again."""
    kept, pin = {entry.part for entry in store.tables.entries(LABEL_POOLS)}, current_pin(store).id
    for plan in (*plans_of(store, WEEKLY), *plans_of(store, DIAGNOSTIC), *plans_of(store, CRITERION)):
        if plan["plan"] in kept:
            continue
        was_judged = UNJUDGED not in plan["strata"]
        entries = store.tables.entries(JUDGEMENTS, pin=pin) if was_judged else store.tables.entries(SAMPLES)
        stored = [entry.part for entry in entries]
        days = [part for part in stored if (day := day_of(part)) and plan["first_day"] and day >= plan["first_day"]]
        parts = days[:_POOL_DAYS] or [part for part in stored if not day_of(part)]
        pool = _units(store, parts, pin) if was_judged else _unjudged_units(store, parts)
        if plan["series"].startswith(DIAGNOSTIC):  # it drew the whole of its pool
            pool = pool.join(items_with_labels(store, [plan["series"]]), on="unit", how="semi")
        if name := criterion_of(plan["series"]):
            pool = _by_criterion(store, pool, name)
        read_series(store, plan["series"], pool)


def _week_and_pool(store: Store, pool: pl.DataFrame) -> str:
    # Rows that are judged after a draw make a new series, with strata of its own.
    unjudged = [UNJUDGED] * (UNJUDGED in pool["stratum"])
    return f"{store.today():%G-W%V}/{digest([current_pin(store).id, pool['unit'].to_list(), *unjudged])[:8]}"


def _current_series(store: Store, criterion: str | None = None) -> str | None:
    plans = plans_of(store, CRITERION if criterion else WEEKLY)
    own = [plan for plan in plans if criterion_of(plan["series"]) == criterion]
    recent = [plan for plan in own if store.now() - plan["drawn_at"] < _PLAN_LIFE]
    return recent[-1]["series"] if recent else None


def _pool(store: Store) -> pl.DataFrame:
    """The last seven days with judged rows; with no traffic, the suite."""
    pin = current_pin(store).id
    entries = store.tables.entries(JUDGEMENTS, pin=pin)
    parts = [entry.part for entry in entries if any(arm.scored for arm in arm_counts([entry.summary]).values())]
    return _units(store, _last_days(parts), pin)


def _last_days(parts: Sequence[str]) -> Sequence[str]:
    return [part for part in parts if origin_of(part) == "traffic"][-_POOL_DAYS:] or parts


def _units(store: Store, parts: Sequence[str], pin: str) -> pl.DataFrame:
    return single_units(judged_samples(store, parts, pin).drop_nulls(["passed", "input"]))


def _unjudged_units(store: Store, parts: Sequence[str]) -> pl.DataFrame:
    rows = judged_samples(store, parts, current_pin(store).id).drop_nulls("input")
    is_answered = (pl.col("output").is_not_null() | pl.col("error").is_not_null()).any().over("part", "arm")
    return single_units(rows.filter(is_answered).with_columns(passed=pl.lit(None, pl.Boolean)))


def _by_criterion(store: Store, pool: pl.DataFrame, name: str) -> pl.DataFrame:
    """The units on which the judge had a say on this criterion, in strata by what it said."""
    key, pin = [*SAMPLE_KEY, "day"], current_pin(store).id
    columns = [*key, "name", "passed", "applies"]
    said = store.tables.read(CRITERIA, pool["part"].unique().to_list() or [""], pin=pin, columns=columns)
    said = said.filter(pl.col("passed").is_not_null() | ~APPLIES, name=name).select(*key, met="passed")
    stratum = pl.when(~pl.col("met")).then(pl.lit(FAILS_IT)).when(~pl.col("passed")).then(pl.lit(FAILS_ANOTHER))
    joined = pool.join(said.unique(key), on=key, nulls_equal=True, maintain_order="left")
    return joined.with_columns(stratum=stratum.otherwise("stratum")).drop("met")
