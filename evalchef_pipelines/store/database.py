"""Connections to the shared state, alike on SQLite and Postgres."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import InputError, StorageError, UnavailableError, damaged_state, storage_error

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

_SQLITE_WAIT_SECONDS = 120
_SPACE = "evalchef_space"
_CHECKPOINT_WAIT_MS = 2_000
# The server notices a machine that vanished within half a minute, and frees its locks.
_POSTGRES_OPTIONS = "-c tcp_keepalives_idle=10 -c tcp_keepalives_interval=5 -c tcp_keepalives_count=3"
_to_json = partial(json.dumps, default=str)


class Database:
    def __init__(self, engine: sa.Engine, space: str = "") -> None:
        self.engine = engine
        self.space = space
        self.is_postgres = engine.dialect.name == "postgresql"
        self.path = None if self.is_postgres else Path(str(engine.url.database))
        self.has_written = False

        @sa.event.listens_for(engine, "handle_error")
        def explain(context: sa.engine.ExceptionContext) -> Exception | None:
            where = str(self.path or "the database at [project] state_url")
            return storage_error(str(context.original_exception), where)

    def close(self) -> None:
        """SQLite empties its log only when the last connection of all ends, and a daemon always has one."""
        if self.path and self.has_written:
            with suppress(StorageError, sa.exc.DBAPIError), self.engine.connect() as connection:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_WAIT_MS}")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        self.engine.dispose()

    def check(self) -> None:
        """Reads all of SQLite's file, and raises if it is damaged."""
        if self.path:
            with self.read() as connection:
                if connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
                    raise damaged_state(str(self.path))

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction. On SQLite it holds the write lock from the start, so never nest two."""
        self.has_written = True
        with self.engine.begin() as connection:
            if not self.is_postgres:
                # A plain BEGIN fails at once, not after a wait, when a reader turns into a writer.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def insert(self, table: sa.Table) -> "sqlite.Insert | postgresql.Insert":
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        if self.is_postgres:
            from sqlalchemy.dialects import postgresql

            return postgresql.insert(table)
        return sqlite.insert(table)

    def upsert(self, table: sa.Table, row: dict[str, Any]) -> None:
        statement = self.insert(table).values(row).on_conflict_do_update(index_elements=table.primary_key, set_=row)
        with self.write() as connection:
            connection.execute(statement)


def state_address(project: Project) -> sa.URL:
    state_url = project.config.project.state_url
    try:
        url = sa.make_url(state_url.reveal() if state_url else "sqlite:///.evalchef/state.db")
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("[project] state_url is no URL. Write postgresql+psycopg2://user:password@host/db.") from None
    if url.get_backend_name() == "sqlite" and url.database:
        return url.set(database=str(project.path(url.database)))
    if url.get_backend_name() in ("postgresql", "postgres"):
        url = url.set(drivername="postgresql+psycopg2")
        options = f"{url.query.get('options', '')} -c search_path={project.space}"
        return url.update_query_dict({"options": options, _SPACE: project.space}) if project.space else url
    raise InputError("[project] state_url must be a Postgres URL. Leave it out to keep state in SQLite.")


def sqlite_at(path: Path) -> Database:
    return connect(sa.URL.create("sqlite", database=str(path)))


def connect(url: sa.URL) -> Database:
    space, url = str(url.query.get(_SPACE, "")), url.difference_update_query([_SPACE])
    db = Database(_sqlite_engine(url) if url.get_backend_name() == "sqlite" else _postgres_engine(url), space)
    try:
        db.engine.connect().close()
    except sa.exc.DBAPIError as error:
        raise UnavailableError(
            f"Cannot open the project's state at {url.render_as_string()}: {scrub(str(error.orig)).strip()}\n"
            "Check [project] state_url, and that its server is up."
        ) from None
    return db


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url,
        connect_args={"timeout": _SQLITE_WAIT_SECONDS, "isolation_level": None},
        json_serializer=_to_json,
        hide_parameters=True,
        max_overflow=-1,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")  # a reservation must survive a power cut

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    options = f"{url.query.get('options', '')} {_POSTGRES_OPTIONS}"
    try:
        return sa.create_engine(
            url,
            connect_args={"options": options, "connect_timeout": 10},
            json_serializer=_to_json,
            hide_parameters=True,
            max_overflow=-1,
            pool_size=2,
            pool_pre_ping=True,
        )
    except ImportError:
        raise InputError('[project] state_url needs the Postgres driver. Install the "postgres" extra.') from None
