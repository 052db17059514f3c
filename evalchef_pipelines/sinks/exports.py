"""Keeps the result tables up to date somewhere else. Each is cut into parts, and only changed parts are written."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.config.exports import FILE_ENDINGS, NOT_A_FOLDER, ExportTarget
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.errors import EvalChefError, InputError
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.sinks.destinations import Destination, open_destination
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, QUALITY, Store
from evalchef_pipelines.store.frames import read_frame
from evalchef_pipelines.store.query import RECORD_TABLES
from evalchef_pipelines.store.schemas.table import Table
from evalchef_pipelines.store.sql.money import PENDING_SPEND, SETTLED_SPEND, spend

_SPEND_ROWS_A_PART = 20_000
_TEXT = "reason"


@dataclass(frozen=True)
class ExportedPart:
    version: str
    read: Callable[[], pl.DataFrame]


@dataclass(frozen=True)
class Exported(JsonModel):
    rows: dict[str, int] = field(default_factory=dict)
    """For each table, those written this time."""

    def lines(self) -> list[str]:
        written = ", ".join(f"{rows:,} of {name}" for name, rows in self.rows.items() if rows)
        return [f"Rows written: {written}." if written else "Everything was up to date."]


def targets_of(store: Store, to: str | None) -> Sequence[ExportTarget]:
    if to is not None:
        is_database = "://" in to and not to.startswith(("s3://", "gs://", "az://"))
        if not is_database and to.lower().endswith(FILE_ENDINGS):
            raise InputError(f"{to}: {NOT_A_FOLDER}")
        return [ExportTarget.model_validate({"url": Secret(to)} if is_database else {"path": to})]
    if not store.project.config.exports:
        raise InputError("evalchef.toml has no [[exports]]. Add one, or name a database or a folder with --to.")
    return store.project.config.exports


def export_results(store: Store, targets: Sequence[ExportTarget]) -> Exported:
    """One that fails does not hold up the others. Its fault is raised at the end."""
    rows, faults = defaultdict[str, int](int), []
    with store.locks.hold("exports"):
        for target in targets:
            try:
                with open_destination(store, target) as destination:
                    _claim_name(store, destination)
                    for name, empty, parts in _tables(store):
                        rows[name] += _export(store, target, destination, name, empty, parts)
            except EvalChefError as error:
                faults.append(error)
    if faults:
        raise faults[0]
    return Exported(dict(rows))


def _claim_name(store: Store, destination: Destination) -> None:
    """Two stores under one name would double its rows, and replacing the other's could lose their only copy."""
    name, projects = store.project.config.project.name, destination.projects()
    if projects.get(store.id) == name:
        return
    if name in projects.values():
        raise InputError(
            f'The export already holds a project named "{name}", from another copy of its state. Nothing was written. '
            "Set another prefix under [[exports]] or another name under [project], or remove the exported tables."
        )
    destination.add_project(store.id, name)


def _export(
    store: Store,
    target: ExportTarget,
    destination: Destination,
    name: str,
    empty: pl.DataFrame,
    parts: dict[str, ExportedPart],
) -> int:
    project = store.project.config.project.name

    def shaped(rows: pl.DataFrame, part: str) -> pl.DataFrame:
        if _TEXT in rows.columns and not target.include_text:
            rows = rows.with_columns(pl.lit(None, pl.String).alias(_TEXT))
        return rows.with_columns(project=pl.lit(project), export_part=pl.lit(f"{store.id[:12]}/{part}"))

    known, written = destination.prepare(name, shaped(empty, "")), 0
    own = {key.partition("/")[2]: version for key, version in known.items() if key.startswith(f"{store.id[:12]}/")}
    for part in sorted(own.keys() - parts.keys()):
        destination.replace(name, f"{store.id[:12]}/{part}", None, shaped(empty, part))
    for part, one in parts.items():
        if own.get(part) != (version := digest([one.version, project, target.include_text, empty.columns])):
            rows = shaped(one.read(), part)
            destination.replace(name, f"{store.id[:12]}/{part}", version, rows)
            written += len(rows)
    return written


def _tables(store: Store) -> Iterator[tuple[str, pl.DataFrame, dict[str, ExportedPart]]]:
    """As `sql` has them. A version is taken before its rows, so a change in between is written again next time."""
    yield "judgements", JUDGEMENTS.empty(), _stored_parts(store, JUDGEMENTS, current_pin(store).id)
    for table in (CRITERIA, QUALITY):
        yield table.name, table.empty(), _stored_parts(store, table, None)
    for name in ("decisions", "calibrations"):
        table, _, rows_of = RECORD_TABLES[name]
        yield name, table.empty(), {"all": _whole(rows_of(store))}
    yield "spend", read_frame(store.db, SETTLED_SPEND.limit(0)), _spend_parts(store)


def _stored_parts(store: Store, table: Table, pin: str | None) -> dict[str, ExportedPart]:
    """Under one pin, a part takes the place of its earlier self at once, so no reader sees a row twice."""
    digests = defaultdict(list)
    for entry in store.tables.entries(table, pin=pin):
        digests[entry.part, entry.pin].append(entry.digest)
    return {
        digest([part, pin is None and own])[:16]: ExportedPart(
            digest(found), partial(store.tables.read, table, [part], pin=own)
        )
        for (part, own), found in digests.items()
    }


def _whole(rows: pl.DataFrame) -> ExportedPart:
    return ExportedPart(digest(rows.write_json()), lambda: rows)


def _spend_parts(store: Store) -> dict[str, ExportedPart]:
    block = (spend.c.id // sa.literal_column(str(_SPEND_ROWS_A_PART), sa.Integer)).label("block")
    with store.db.read() as connection:
        found = connection.execute(sa.select(block, sa.func.count(), sa.func.sum(spend.c.nanos)).group_by(block)).all()
    parts = {"pending": _whole(read_frame(store.db, PENDING_SPEND))}
    for number, rows, nanos in found:
        within = spend.c.id.between(number * _SPEND_ROWS_A_PART, (number + 1) * _SPEND_ROWS_A_PART - 1)
        parts[str(number)] = ExportedPart(f"{rows}/{nanos}", partial(read_frame, store.db, SETTLED_SPEND.where(within)))
    return parts
