"""Where exports go: a database, or Parquet files. Each notes which version of each part it holds."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import duckdb
import polars as pl
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect

from evalchef_pipelines.config.exports import ExportTarget
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import InputError, UnavailableError
from evalchef_pipelines.sources.connections import open_duckdb, writing_engine
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.blobs import Blobs

_PARTS, _PROJECTS = "export_parts", "projects"
_PARTS_SCHEMA = pl.Schema(dict.fromkeys(("name", "export_part", "version"), pl.String()))
_ROWS_AT_ONCE = 2_000


class Destination(Protocol):
    def projects(self) -> dict[str, str]:
        """The name of each project that has exported here, by the id of its store."""

    def add_project(self, store_id: str, name: str) -> None: ...

    def prepare(self, name: str, empty: pl.DataFrame) -> dict[str, str]:
        """Makes the table if it is missing, and gives the version of each part in it."""

    def replace(self, name: str, part: str, version: str | None, rows: pl.DataFrame) -> None:
        """With no `version`, the part goes."""


@contextmanager
def open_destination(store: Store, target: ExportTarget) -> Iterator[Destination]:
    if target.url is None:
        yield ParquetFolder(Blobs(store.project, target.path), target.prefix, store.id[:12])
        return
    try:
        url = sa.make_url(target.url.reveal())
    except (sa.exc.ArgumentError, ValueError):
        raise InputError('An export\'s url must be a database URL, such as "duckdb:///bi.duckdb".') from None
    where = scrub(url.set(query={}).render_as_string())
    try:
        if url.get_backend_name() == "duckdb":
            with open_duckdb(store.project.path(url.database or ""), to_write=True) as database:
                yield ExportDatabase(_DuckDb(database), target.prefix, where)
        else:
            with writing_engine(store.project, url).connect() as connection:
                yield ExportDatabase(_SqlAlchemy(connection), target.prefix, where)
    except (duckdb.Error, sa.exc.SQLAlchemyError) as error:
        said = scrub(str(getattr(error, "orig", None) or error)).strip().partition("\n")[0]
        raise UnavailableError(f"Cannot export to {where}: {said} The next export goes on from there.") from None


class ParquetFolder:
    """A folder for each table, and in it a file for each part."""

    def __init__(self, blobs: Blobs, prefix: str, project: str) -> None:
        self._blobs, self._prefix, self._notes = blobs, prefix, f"{prefix}{_PARTS}/{project}.json"
        self._projects = f"{prefix}{_PARTS}/{_PROJECTS}.json"
        self._versions: dict[str, dict[str, str]] = (
            json.loads(blobs.read(self._notes)) if blobs.exists(self._notes) else {}
        )

    def projects(self) -> dict[str, str]:
        return dict(json.loads(self._blobs.read(self._projects))) if self._blobs.exists(self._projects) else {}

    def add_project(self, store_id: str, name: str) -> None:
        self._blobs.write(self._projects, json.dumps({**self.projects(), store_id: name}).encode())

    def prepare(self, name: str, empty: pl.DataFrame) -> dict[str, str]:
        if not self._blobs.exists(self._path(name, "columns")):  # so that an empty table can be read too
            self._write(name, "columns", empty)
        there = self._versions.setdefault(name, {})
        return {part: version if self._blobs.exists(self._path(name, part)) else "" for part, version in there.items()}

    def replace(self, name: str, part: str, version: str | None, rows: pl.DataFrame) -> None:
        self._note(name, part, "")  # whatever a crash leaves is then written again, or removed
        if version is None:
            self._blobs.remove(self._path(name, part))
        else:
            self._write(name, part, rows)
        self._note(name, part, version)

    def _path(self, name: str, part: str) -> str:
        return f"{self._prefix}{name}/{part.replace('/', '-')}.parquet"

    def _write(self, name: str, part: str, rows: pl.DataFrame) -> None:
        rows.write_parquet(content := io.BytesIO())
        self._blobs.write(self._path(name, part), content.getvalue())

    def _note(self, name: str, part: str, version: str | None) -> None:
        parts = {**self._versions[name], part: version}
        self._versions[name] = {key: value for key, value in parts.items() if value is not None}
        self._blobs.write(self._notes, json.dumps(self._versions).encode())


class SqlDriver(Protocol):
    def columns(self, table: sa.Table) -> list[str]:
        """Empty if there is no such table."""

    def run(self, statement: Any) -> Sequence[Sequence[Any]]: ...

    def insert(self, table: sa.Table, rows: pl.DataFrame) -> None: ...

    def transaction(self) -> AbstractContextManager[object]: ...


class ExportDatabase:
    """A part's rows and its version change in one transaction. A table is ours only if the table of parts lists it."""

    def __init__(self, driver: SqlDriver, prefix: str, where: str) -> None:
        self._driver, self._where = driver, where
        schema, _, self._prefix = prefix.rpartition(".")
        self._metadata = sa.MetaData(schema=schema or None)
        self._parts = self._table(_PARTS, _PARTS_SCHEMA)
        with driver.transaction():
            if not (columns := driver.columns(self._parts)):
                driver.run(sa.schema.CreateTable(self._parts))
            elif set(columns) != set(_PARTS_SCHEMA):
                raise self._not_ours(self._parts)

    def projects(self) -> dict[str, str]:
        with self._driver.transaction():
            return {row[1]: row[2] for row in self._driver.run(sa.select(self._parts).filter_by(name=_PROJECTS))}

    def add_project(self, store_id: str, name: str) -> None:
        with self._driver.transaction():
            self._driver.run(self._parts.delete().filter_by(name=_PROJECTS, export_part=store_id))
            self._driver.run(self._parts.insert().values(name=_PROJECTS, export_part=store_id, version=name))

    def prepare(self, name: str, empty: pl.DataFrame) -> dict[str, str]:
        driver, table, is_own = self._driver, self._table(name, empty.schema), self._parts.c.name == name
        with driver.transaction():
            known = {row[1]: row[2] for row in driver.run(sa.select(self._parts).where(is_own))}
            if (columns := driver.columns(table)) and not (known and "export_part" in columns):
                raise self._not_ours(table)
            if columns and set(columns) >= set(empty.columns):
                return known
            if columns:  # an earlier release made it, with fewer columns
                driver.run(sa.schema.DropTable(table))
            driver.run(self._parts.delete().where(is_own))
            driver.run(self._parts.insert().values(name=name, export_part="-", version="made"))
            driver.run(sa.schema.CreateTable(table))
        return {}

    def replace(self, name: str, part: str, version: str | None, rows: pl.DataFrame) -> None:
        driver, table = self._driver, self._table(name, rows.schema)
        with driver.transaction():
            driver.run(table.delete().filter_by(export_part=part))
            driver.run(self._parts.delete().filter_by(name=name, export_part=part))
            if version is not None:
                driver.insert(table, rows)
                driver.run(self._parts.insert().values(name=name, export_part=part, version=version))

    def _table(self, name: str, schema: pl.Schema) -> sa.Table:
        columns = (sa.Column(column, _sql_type(kind)) for column, kind in schema.items())
        return sa.Table(self._prefix + name, self._metadata, *columns, keep_existing=True)

    def _not_ours(self, table: sa.Table) -> InputError:
        return InputError(
            f'{self._where} has a table "{table.fullname}" that EvalChef did not make. It was left alone. '
            "Set another prefix under [[exports]]."
        )


def _sql_type(kind: pl.DataType) -> Any:
    if kind.is_numeric():
        return sa.BigInteger() if kind.is_integer() else sa.Double()
    types = {"Boolean": sa.Boolean(), "Date": sa.Date(), "Datetime": sa.DateTime(timezone=True)}
    return types.get(type(kind).__name__, sa.Text())


class _SqlAlchemy:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def columns(self, table: sa.Table) -> list[str]:
        found = sa.inspect(self._connection)
        exists = found.has_table(table.name, table.schema)
        return [column["name"] for column in found.get_columns(table.name, table.schema)] if exists else []

    def run(self, statement: Any) -> Sequence[Sequence[Any]]:
        result = self._connection.execute(statement)
        return result.all() if result.returns_rows else []

    def insert(self, table: sa.Table, rows: pl.DataFrame) -> None:
        storable = rows.with_columns(pl.col(pl.String).str.replace_all("\0", "\ufffd"))  # Postgres refuses a NUL
        for some in storable.iter_slices(_ROWS_AT_ONCE):
            self._connection.execute(table.insert(), some.to_dicts())

    def transaction(self) -> AbstractContextManager[object]:
        return self._connection.begin()


class _DuckDb:
    """It has no SQLAlchemy driver here, and reads Postgres's SQL."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database, self._dialect = database, PGDialect(paramstyle="qmark")  # type: ignore[no-untyped-call]

    def columns(self, table: sa.Table) -> list[str]:
        query = "SELECT column_name FROM information_schema.columns WHERE lower(table_name) = ? AND table_schema = ?"
        return [row[0] for row in self._database.execute(query, [table.name, table.schema or "main"]).fetchall()]

    def run(self, statement: Any) -> Sequence[Sequence[Any]]:
        compiled = statement.compile(dialect=self._dialect)
        values = [compiled.params[name] for name in getattr(compiled, "positiontup", None) or ()]
        return self._database.execute(str(compiled), values).fetchall()

    def insert(self, table: sa.Table, rows: pl.DataFrame) -> None:
        self._database.register("evalchef_new_rows", rows.to_arrow())
        name = self._dialect.identifier_preparer.format_table(table)
        self._database.execute(f"INSERT INTO {name} BY NAME FROM evalchef_new_rows")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One that is left open is rolled back when the file is closed."""
        self._database.begin()
        yield
        self._database.commit()
