"""Stratified random draws of rows to label, and the strata that their labels must be weighted by.

A *unit* is what is drawn: one row, or the two rows of a pair. A *series* is the plans of one question. Each unit
stays in the stratum of the first plan whose pool held it, whatever the judge says of it later.

A plan is retired when a unit that it had labelled leaves the rows. People fix the answers that they saw fail, so
the labels that remain would overstate the quality of the answers that nobody saw.
"""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.judging import current_pin, stored_pin
from evalchef_pipelines.labels.storage import Kind, items_with_labels, new_label_id
from evalchef_pipelines.stats import LEAST_PER_VERDICT, allocate_labels
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.damage import LOST
from evalchef_pipelines.store.schemas.pools import LABEL_POOLS
from evalchef_pipelines.store.sql.labels import label_items, label_plans

UNJUDGED = "unjudged"
"""The one stratum of a plan that was drawn before there was a judge."""

_COPIED = ("part", "id", "arm", "weight", "passed", "text_hash", "conversation", "slices", "fields")


def single_units(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows as units of one row, in strata by the judge's verdict."""
    return rows.with_columns(
        unit=pl.concat_str("part", "id", "arm", "repeat", "text_hash", separator="|"),
        stratum=pl.col("passed").replace_strict(
            {True: "pass", False: "fail"}, default=UNJUDGED, return_dtype=pl.String
        ),
    )


def read_series(store: Store, series: str, units: pl.DataFrame) -> pl.DataFrame:
    """`units` with `plan` and `drawn_in` (null when no pool held the unit), `look` (null unless drawn) and `human`.

    `human` is 1 or 0. A preference gives 1 to the preferred row of a pair, and to both when they are the same.
    """
    items = items_with_labels(store, [series])
    units = _with_plans(store, series, units, _retired_plans(items, units))
    items = items.join(units, on=["plan", "unit"], how="semi")
    units = units.join(items.select("unit", "look").unique("unit"), on="unit", how="left", maintain_order="left")
    if (items["kind"] == "preference").any():
        units = units.join(items.select("unit", "verdict"), on="unit", how="left", maintain_order="left")
        is_a = pl.col("text_hash") == pl.col("text_hash").min().over("unit")
        human = (pl.col("verdict") == "same") | ((pl.col("verdict") == "a") == is_a)
    else:
        verdicts = items.select("unit", "text_hash", "verdict")
        units = units.join(verdicts, on=["unit", "text_hash"], how="left", maintain_order="left")
        human = pl.col("verdict") == "pass"
    return units.with_columns(human=human.cast(pl.Float64)).drop("verdict")


def draw(
    store: Store,
    series: str,
    units: pl.DataFrame,
    total: int,
    *,
    kind: Kind = "verdict",
    minimum: int = LEAST_PER_VERDICT,
) -> None:
    """Draws `total` more units, or all that are left, and asks for them.

    `units` are samples with `part`, `passed`, `unit` and `stratum`.
    """
    draw_looks(store, series, units, {1: total}, kind=kind, minimum=minimum)
    ask_through(store, series, units, 1)


def draw_looks(
    store: Store, series: str, units: pl.DataFrame, totals: Mapping[int, int], *, kind: Kind, minimum: int
) -> None:
    """Draws so many more units for each look. Units that have a `place` are taken in its order within a stratum."""
    with store.locks.hold("label_plans"):
        state = read_series(store, series, units)
        unplaced = state.filter(pl.col("plan").is_null())
        now, new_plan = store.now(), _plan_name(series, unplaced)
        while new_plan in {plan["plan"] for plan in plans_of(store, series)} and len(unplaced):
            new_plan += "b"  # the same units once made a plan whose pool was lost
        state = state.with_columns(pl.col("plan").fill_null(new_plan), pl.col("drawn_in").fill_null(pl.col("stratum")))
        groups = state.unique("unit").sort("unit").partition_by("plan", "drawn_in", as_dict=True)
        strata = [groups[key] for key in sorted(groups)]
        already = [stratum["look"].count() for stratum in strata]
        rng = np.random.default_rng(int(digest([series, new_plan, already])[:16], 16))
        left = [stratum.filter(pl.col("look").is_null()) for stratum in strata]
        chosen: dict[str, int] = {}
        for look, total in totals.items():
            counts = allocate_labels([len(stratum) for stratum in strata], total, minimum=minimum, already=already)
            for index, count in enumerate(counts):
                rest = left[index].filter(~pl.col("unit").is_in(list(chosen)))
                if "place" in rest.columns:
                    taken = rest.sort("place", "unit")["unit"].head(count)
                else:
                    taken = rest["unit"].gather(rng.choice(len(rest), count, replace=False))
                chosen |= dict.fromkeys(taken, look)
                already[index] += count
        drawn = state.filter(pl.col("unit").is_in(list(chosen)))
        if drawn.is_empty():
            return
        by_unit = drawn.group_by("unit")
        items = [item for (unit,), rows in by_unit for item in _items(rows.to_dicts(), kind, chosen[unit], now)]
        plan = None
        if new_plan in drawn["plan"]:
            store.tables.write(LABEL_POOLS, new_plan, unplaced.unique("unit"))
            plan = _plan(store, new_plan, series, unplaced, now)
        with store.db.write() as connection:
            if plan:
                connection.execute(label_plans.insert().values(plan))
            connection.execute(label_items.insert(), items)


def plans_of(store: Store, prefix: str = "") -> list[sa.RowMapping]:
    """Those whose series begins with `prefix`, oldest first."""
    query = sa.select(label_plans).where(label_plans.c.series.startswith(prefix, autoescape=True))
    with store.db.read() as connection:
        return list(connection.execute(query.order_by(label_plans.c.drawn_at, label_plans.c.plan)).mappings())


def criteria_by_plan(store: Store) -> dict[str, tuple[str, ...]]:
    """The criteria that the rubric had when each plan was drawn."""
    plans = plans_of(store)
    pins = {id_: stored_pin(store, id_) for id_ in {plan["pin"] for plan in plans}}
    return {plan["plan"]: pin.criteria if (pin := pins[plan["pin"]]) else () for plan in plans}


def item_row(row: dict[str, Any], label_id: str, now: datetime) -> dict[str, Any]:
    """A sample as a row of `label_items` that no plan drew."""
    return {
        **dict.fromkeys(("plan", "stratum")),
        **{name: row.get(name) for name in ("output_b", "transcript_b")},
        "transcript": _whole_conversation(row),
        **{name: row.get(name) for name in (*_COPIED, "input", "reference", "output")},
        "label_id": label_id,
        "kind": "verdict",
        "look": 1,
        "withdrawn": False,
        "unit": row.get("unit", label_id),
        "drawn_at": now,
        "context": json.dumps(row["context"]) if row["context"] else None,
    }


def _whole_conversation(row: dict[str, Any]) -> str | None:
    return row.get("transcript") if row.get("is_conversation") else None


def _items(rows: list[dict[str, Any]], kind: Kind, look: int, now: datetime) -> list[dict[str, Any]]:
    if kind == "preference":
        # Hashes give an order that is random, and the same wherever these two texts meet again.
        first, second = sorted(rows, key=lambda row: row["text_hash"])
        passages = list(dict.fromkeys([*(first["context"] or []), *(second["context"] or [])]))
        both = digest([first["text_hash"], second["text_hash"]])
        other = {"output_b": second["output"], "transcript_b": _whole_conversation(second)}
        rows = [{**first, **other, "context": passages, "text_hash": both, "arm": None}]
    return [
        item_row(row, new_label_id(row["plan"], row["unit"], row["text_hash"]), now)
        | {"plan": row["plan"], "stratum": row["drawn_in"], "kind": kind, "look": look}
        for row in rows
    ]


def _retired_plans(items: pl.DataFrame, units: pl.DataFrame) -> set[str]:
    return set(items.drop_nulls("verdict").join(units, on="unit", how="anti")["plan"])


def _with_plans(store: Store, series: str, units: pl.DataFrame, retired: set[str]) -> pl.DataFrame:
    pools = pl.DataFrame(schema=dict.fromkeys(("unit", "plan", "drawn_in"), pl.String))
    for plan in plans_of(store, series):
        if plan["series"] == series and plan["plan"] not in retired:
            pool = store.tables.read(LABEL_POOLS, [plan["plan"]])
            if pool.is_empty():
                pool = _rebuilt_pool(store, plan, units.join(pools, on="unit", how="anti"))
            pools = pl.concat([pools, pool.select("unit", plan=pl.lit(plan["plan"]), drawn_in="stratum")])
    return units.join(pools.unique("unit", keep="first"), on="unit", how="left", maintain_order="left")


def _rebuilt_pool(store: Store, plan: sa.RowMapping, unplaced: pl.DataFrame) -> pl.DataFrame:
    """For a plan whose file was lost. Short of the very same pool it is empty, and the plan's units are drawn anew."""
    if plan["last_day"]:
        unplaced = unplaced.filter(pl.col("day").is_between(plan["first_day"], plan["last_day"]))
    for lost in store.records.all(LOST).values():
        is_its_file = (lost.entry.table_name, lost.entry.part) == (LABEL_POOLS.name, plan["plan"])
        if is_its_file and store.tables.put_back(LABEL_POOLS, lost.entry, unplaced.unique("unit")):
            store.tables.list_again(lost.entry)
    return store.tables.read(LABEL_POOLS, [plan["plan"]])


def ask_through(store: Store, series: str, units: pl.DataFrame, look: int) -> None:
    """Withdraws the items past `look`, and those whose answer has been replaced. A file of them can still come back."""
    items = items_with_labels(store, [series])
    is_present = pl.col("unit").is_in(units["unit"].implode()) & ~pl.col("plan").is_in(
        [*_retired_plans(items, units), ""]
    )
    is_asked = is_present & (pl.col("look") <= look)
    for withdrawn, rows in ((True, items.filter(~is_asked)), (False, items.filter(is_asked))):
        if label_ids := rows.filter(withdrawn=not withdrawn)["label_id"].to_list():
            with store.db.write() as connection:
                named = label_items.c.label_id.in_(label_ids)
                connection.execute(label_items.update().where(named).values(withdrawn=withdrawn))


def _plan_name(series: str, pool: pl.DataFrame) -> str:
    return f"{series.partition('/')[0]}-{digest([series, pool['unit'].sort().to_list()])[:10]}"


def _plan(store: Store, name: str, series: str, pool: pl.DataFrame, now: datetime) -> dict[str, Any]:
    sizes = pool.group_by("stratum").agg(rows=pl.len(), weight=pl.col("weight").sum()).sort("stratum")
    return {
        "plan": name,
        "series": series,
        "pin": current_pin(store).id,
        "strata": {row.pop("stratum"): row for row in sizes.to_dicts()},
        "first_day": pool["day"].min(),
        "last_day": pool["day"].max(),
        "drawn_at": now,
    }
