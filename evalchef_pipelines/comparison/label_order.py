"""The random order in which a comparison's rows are drawn, which favours those that an earlier plan drew.

Every row gets a place from 0 to 1. If the earlier plan drew a row with chance c, the place is under c when it did and
over c when it did not. Taken over both draws the place is uniform for every row, so the lowest places of a stratum
are a plain random sample of it, however the earlier plan was stratified.
"""

from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.calibration.project import spent_labels
from evalchef_pipelines.comparison.register import DECISION
from evalchef_pipelines.config.hashing import digest, fraction_of
from evalchef_pipelines.judging import project_rubric
from evalchef_pipelines.labels.plans import plans_of
from evalchef_pipelines.labels.storage import WEEKLY, items_with_labels
from evalchef_pipelines.store import RecordKind, Store
from evalchef_pipelines.store.schemas.pools import LABEL_POOLS

_POOLS = {"unit": pl.String, "stratum": pl.String, "plan": pl.String}


@dataclass(frozen=True)
class LabelOrder:
    """Fixed when a series is first drawn from, so that later looks go on in the same order."""

    seed: str = ""
    favoured: tuple[str, ...] = ()
    """The label ids of the earlier draw."""
    seen_failures: tuple[str, ...] = ()
    """The texts among those that the judge had passed and people had failed."""


ORDERS = RecordKind("label_order", LabelOrder)


def choose_order(store: Store, series: str, units: pl.DataFrame, side: pl.DataFrame | None) -> LabelOrder:
    """Favours the one earlier draw that saves most labels on `side`. With no `side` it favours none."""
    seed = digest([series, units["unit"].sort().to_list()])
    if side is None:
        return LabelOrder(seed)
    items = items_with_labels(store).filter(kind="verdict")
    draws = [finished_weekly_items(store, items, side)]
    if series.startswith("pairs/"):
        latest = {plan["series"]: plan for plan in plans_of(store, "pairs/")}
        is_asked = (~pl.col("withdrawn")).any().over("look") | pl.col("verdict").is_not_null().all().over("look")
        for plan in latest.values():
            drawn = items.filter(plan=plan["plan"]).filter(is_asked)
            if _left_nothing_to_mend(store, plan, drawn):
                draws.append(_unless_edited(drawn, side))
    wanted = pl.col("text_hash").is_in(units["text_hash"].implode()) & pl.col("text_hash").is_in(
        side["text_hash"].implode()
    )
    best = max(draws, key=lambda drawn: (drawn.filter(wanted)["verdict"].count(), len(drawn.filter(wanted))))
    missed = best.filter(wanted, "passed", verdict="fail")["text_hash"]
    return LabelOrder(seed, tuple(best["label_id"]), tuple(missed.unique().sort()))


def in_order(store: Store, order: LabelOrder, units: pl.DataFrame, *, paired: bool) -> pl.DataFrame:
    """`units` with their `place`. A pair is favoured for its baseline's text, and a single row for itself."""
    if not order.favoured:
        return with_places(units, order.seed)
    pools = pools_of(store, items_with_labels(store).filter(pl.col("label_id").is_in(order.favoured)))
    pools = pools.with_columns(chance=pl.col("is_drawn").mean().over("plan", "stratum"))
    if paired:  # a unit's name holds the hash of each of its texts
        texts = units.filter(side="baseline").select("unit", "text_hash")
        pools = pools.with_columns(text_hash=pl.col("unit").str.split("|")).drop("unit").explode("text_hash")
        pools = pools.join(texts, on="text_hash")
    earlier = pools.group_by("unit").agg(pl.col("is_drawn").any(), chance=1 - (1 - pl.col("chance")).product())
    return with_places(units, order.seed, earlier)


def with_places(units: pl.DataFrame, seed: str, earlier: pl.DataFrame | None = None) -> pl.DataFrame:
    """`earlier` has the `chance` that an earlier draw gave each `unit`, and whether it `is_drawn`."""
    place = pl.Series([fraction_of(f"{seed}/{name}") for name in units["unit"]], dtype=pl.Float64)
    if earlier is None:
        return units.with_columns(place=place)
    chance = pl.col("chance").fill_null(0.0)
    favoured = pl.when("is_drawn").then(chance * place).otherwise(chance + (1 - chance) * place)
    joined = units.join(earlier, on="unit", how="left", maintain_order="left")
    return joined.with_columns(place=favoured).drop("is_drawn", "chance")


def with_mended_apart(rows: pl.DataFrame, order: LabelOrder) -> pl.DataFrame:
    """If the candidate mends most of the failures that only people had seen, those pairs stand for no others."""
    counted = rows.drop_nulls("human")
    seen = counted.filter(pl.col("text_hash").is_in(list(order.seen_failures)), side="baseline", human=0)
    mended = counted.filter(side="candidate", human=1).join(seen, on="unit", how="semi")["unit"]
    if len(mended) < 2 or 2 * len(mended) <= len(seen):
        return rows
    is_mended = pl.col("unit").is_in(mended.implode())
    return rows.with_columns(drawn_in=pl.when(is_mended).then(pl.lit("mended")).otherwise("drawn_in"))


def finished_weekly_items(store: Store, items: pl.DataFrame, side: pl.DataFrame) -> pl.DataFrame:
    """The items of the weekly draws on the days of `side` that are labelled to the end.

    Labels that shaped the rubric are left out, since the judge would look better on them than on other rows.
    """
    spent = pl.Series(list(spent_labels(store, project_rubric(store.project))), dtype=pl.String)
    days = side["day"].drop_nulls()
    plans = [
        plan["plan"]
        for plan in plans_of(store, WEEKLY)
        if not plan["first_day"] or days.is_between(plan["first_day"], plan["last_day"]).any()
    ]
    unfinished = pl.col("drawn_at").filter(pl.col("verdict").is_null()).min().over("plan")
    weekly = items.filter(pl.col("plan").is_in(plans))
    finished = _unless_edited(weekly.filter(unfinished.is_null() | (pl.col("drawn_at") < unfinished)), side)
    return finished.filter(~pl.col("text_hash").is_in(spent.implode()))


def pools_of(store: Store, items: pl.DataFrame) -> pl.DataFrame:
    """Each `unit` that the plans of `items` could have drawn, with its `plan`, `stratum` and `is_drawn`."""
    pools = [
        store.tables.read(LABEL_POOLS, [plan]).select("unit", "stratum", plan=pl.lit(plan))
        for plan in items["plan"].unique().sort()
    ]
    drawn = items.select("plan", "unit", is_drawn=True).unique()
    joined = pl.concat([pl.DataFrame(schema=_POOLS), *pools]).join(drawn, on=["plan", "unit"], how="left")
    return joined.with_columns(pl.col("is_drawn").fill_null(False))


def _unless_edited(items: pl.DataFrame, side: pl.DataFrame) -> pl.DataFrame:
    """Leaves out a plan that drew an answer of this side which has since changed: the rest are no fair sample."""
    own = items.join(side, on=["part", "arm", "id"], how="semi")
    return items.join(own.join(side, on="text_hash", how="anti"), on="plan", how="anti")


def _left_nothing_to_mend(store: Store, plan: sa.RowMapping, drawn: pl.DataFrame) -> bool:
    """After anything but a PASS, the next candidate may have been written to mend the very items that people saw."""
    if not drawn.filter(pl.col("labelled_at") >= plan["drawn_at"])["verdict"].count():
        return True
    attempts = store.history.events(DECISION, plan["series"].partition("/")[2])
    audited = [event for event in attempts if event.at >= plan["drawn_at"] and event.detail["labels"]]
    return bool(audited) and audited[-1].detail["decision"] == "PASS"
