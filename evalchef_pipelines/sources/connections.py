"""Read-only connections, held no longer than one read, whose faults become messages."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import polars as pl
import sqlalchemy as sa
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.secrets import Secret, scrub
from evalchef_pipelines.config.sources import Source
from evalchef_pipelines.errors import InputError, UnavailableError, suggest
from evalchef_pipelines.sources.faults import drivers_words, query_fault
from evalchef_pipelines.sources.redaction import without_personal_data
from evalchef_pipelines.sources.values import as_instant

if TYPE_CHECKING:
    from evalchef_pipelines.sources.bigquery import BigQuery

LOCK_WAIT_SECONDS = 20.0
FRAME_TABLE = "file_rows"
_MEMORY = ":memory:"
_BATCH = 2000
_CONNECT_SECONDS = 15
_BYTES_OPTION = "maximum_bytes_billed"
_KEY_PAIR_OPTIONS = ("private_key_file", "private_key_file_pwd")
_PEM_KEY = re.compile(r"\s*-+BEGIN PRIVATE KEY-+([^-]+)-+END PRIVATE KEY-+\s*")


@dataclass(frozen=True)
class Connection:
    dialect: str
    """sqlglot's name for it."""
    execute: Callable[[str], tuple[list[str], Iterator[Sequence[Any]]]]
    """Gives the column names, and the rows as they arrive."""
    tables: Callable[[], list[str]]
    has_md5: bool = True
    bigquery: "BigQuery | None" = None


@dataclass(frozen=True)
class _Engine:
    dialect: str
    extra: str = ""
    driver: str = ""
    """The one that the extra installs, for a URL that names none."""
    setup: tuple[str, ...] = ()


_POSTGRES = _Engine(
    "postgres",
    "postgres",
    "postgresql+psycopg2",
    ("SET TRANSACTION READ ONLY", "SET LOCAL TIME ZONE 'UTC'", "SET LOCAL standard_conforming_strings = on"),
)
_MYSQL = _Engine(
    "mysql",
    "mysql",
    "mysql+pymysql",
    (
        "SET NAMES utf8mb4",
        "SET time_zone = '+00:00', sql_mode = REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', '')",
        "START TRANSACTION READ ONLY",
    ),
)
_ENGINES = {
    "duckdb": _Engine("duckdb"),
    "sqlite": _Engine("sqlite"),
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "snowflake": _Engine("snowflake", "snowflake", setup=("ALTER SESSION SET TIMEZONE = 'UTC'",)),
    "bigquery": _Engine("bigquery", "bigquery"),
    "databricks": _Engine("databricks", "databricks", setup=("SET TIME ZONE 'UTC'",)),
}


@contextmanager
def connect(project: Project, source: Source) -> Iterator[Connection]:
    assert source.url is not None
    try:
        url = sa.make_url(source.url.reveal())
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(
            'evalchef.toml: url is not a database URL. Write it like "postgresql://user:password@host/database" '
            'or "duckdb:///logs.duckdb". For a CSV, JSON or Parquet file, set path instead.'
        ) from None
    name = url.get_backend_name()
    if name not in _ENGINES:
        raise InputError(f'evalchef.toml: url names the engine "{name}". {suggest(name, _ENGINES, "We read")}')
    if "@" in (url.host or ""):
        raise InputError("evalchef.toml: the password in url has an @ in it. Write that as %40.")
    given = source.connect_args
    arguments = {key: value.reveal() if isinstance(value, Secret) else value for key, value in given.items()}
    if name == "duckdb" and arguments:
        raise InputError("evalchef.toml: DuckDB needs no login, and takes no connect_args. Remove them.")
    if name == "bigquery":
        opened = _connect_bigquery(url, arguments, source.max_bytes_billed)
    elif name == "duckdb":
        opened = connect_duckdb(project, None if url.database == _MEMORY else _database_file(project, url))
    else:
        opened = _connect_sqlalchemy(project, url, _ENGINES[name], arguments)
    with opened as connection:
        yield connection


@contextmanager
def connect_duckdb(
    project: Project, file: Path | None = None, frame: pl.DataFrame | None = None
) -> Iterator[Connection]:
    """To a database file, else to memory, where `frame` is the table `FRAME_TABLE`."""
    database = open_duckdb(file)

    def execute(sql: str) -> tuple[list[str], Iterator[Sequence[Any]]]:
        with _duckdb_faults():
            database.execute(sql)
        return [column[0] for column in database.description], stream()

    def stream() -> Iterator[Sequence[Any]]:
        with _duckdb_faults():
            while batch := database.fetchmany(_BATCH):
                yield from batch

    def tables() -> list[str]:
        listed = database.execute("SELECT table_schema, table_name FROM information_schema.tables").fetchall()
        return [name if schema == "main" else f"{schema}.{name}" for schema, name in listed]

    with database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        database.execute("SET file_search_path = ?", [str(project.root)])
        if frame is not None:
            database.register(FRAME_TABLE, frame.to_arrow())
        yield Connection("duckdb", execute, tables)


def open_duckdb(file: Path | None, *, to_write: bool = False) -> duckdb.DuckDBPyConnection:
    retrying = Retrying(
        retry=retry_if_exception(_is_held),
        wait=wait_exponential(multiplier=0.05, max=2),
        stop=stop_after_delay(LOCK_WAIT_SECONDS),
        reraise=True,
    )
    try:
        database = retrying(duckdb.connect, file or _MEMORY, read_only=file is not None and not to_write)
    except duckdb.Error as error:
        if to_write:
            raise
        if _is_held(error):
            raise UnavailableError(
                f"{file} is held by a program that writes to it, and still was after {LOCK_WAIT_SECONDS:g} seconds. "
                "DuckDB allows no reader meanwhile. Have the writer close the file between writes, "
                'or export to Parquet and set path = "logs/*.parquet".'
            ) from None
        raise InputError(f"{file} cannot be opened as a DuckDB database: {drivers_words(error)}") from None
    database.execute("SET autoinstall_known_extensions = false")
    return database


def _is_held(error: BaseException) -> bool:
    # The second is a writer in this very process.
    return "Could not set lock" in str(error) or isinstance(error, duckdb.ConnectionException)


@contextmanager
def _duckdb_faults() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise InputError(f"The source refused our query: {without_personal_data(drivers_words(error))}") from None


@contextmanager
def _connect_sqlalchemy(
    project: Project, url: sa.URL, kind: _Engine, arguments: dict[str, Any]
) -> Iterator[Connection]:
    engine = _create_engine(project, url, kind, arguments)
    try:
        database = engine.connect().execution_options(no_parameters=True)
        for statement in kind.setup:
            database.exec_driver_sql(statement)
    except Exception as error:  # each driver, and each library that signs in for one, has errors of its own
        address = url.set(query={}).render_as_string()
        raise UnavailableError(
            f"Cannot connect to {scrub(address)}: {drivers_words(error)} "
            "Check that it is up, and the url in evalchef.toml."
        ) from None

    def execute(sql: str) -> tuple[list[str], Iterator[Sequence[Any]]]:
        with _sqlalchemy_faults(database):
            result = database.exec_driver_sql(sql, execution_options={"yield_per": _BATCH})
        # Snowflake's names come back in lower case when they are stored in upper.
        spell = engine.dialect.denormalize_name if engine.dialect.requires_name_normalize else str
        return [str(spell(name)) for name in list(result.keys())], stream(result)

    def stream(result: sa.CursorResult[Any]) -> Iterator[Sequence[Any]]:
        with _sqlalchemy_faults(database), result:
            yield from result

    def tables() -> list[str]:
        with _sqlalchemy_faults(database):
            inspector = sa.inspect(database)
            return inspector.get_table_names() + inspector.get_view_names()

    @contextmanager
    def _sqlalchemy_faults(database: sa.Connection) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            if not error.connection_invalidated:
                database.rollback()  # Postgres answers nothing more in a transaction that had an error
                for statement in kind.setup:
                    database.exec_driver_sql(statement)
            raise query_fault(error, is_passing=error.connection_invalidated) from None

    with database:
        if kind.dialect == "sqlite":
            _add_functions(database.connection.driver_connection)
        yield Connection(kind.dialect, execute, tables, has_md5=kind.dialect != "mysql" or _has_md5(database))


def _create_engine(project: Project, url: sa.URL, kind: _Engine, arguments: dict[str, Any]) -> sa.Engine:
    if kind.dialect == "sqlite":
        address = _database_file(project, url).as_uri()
        url = sa.URL.create("sqlite", database=address, query={"mode": "ro", "uri": "true"})
        arguments = {"timeout": LOCK_WAIT_SECONDS, **arguments}
    if kind.dialect == "snowflake":
        arguments = _with_key_pair(project, url, arguments)
        url = url.difference_update_query(_KEY_PAIR_OPTIONS)
    if kind.driver and "+" not in url.drivername:
        url = url.set(drivername=kind.driver)
    if url.drivername == kind.driver and "connect_timeout" not in url.query:
        arguments = {"connect_timeout": _CONNECT_SECONDS, **arguments}
    with _driver_faults(url, kind):
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=arguments)


def writing_engine(project: Project, url: sa.URL) -> sa.Engine:
    """For exports, which any engine that SQLAlchemy has a driver for can take."""
    name = url.get_backend_name()
    if name == "sqlite":
        return sa.create_engine(url.set(database=str(project.path(url.database or ""))), poolclass=sa.NullPool)
    return _create_engine(project, url, _ENGINES.get(name, _Engine(name)), {})


def _with_key_pair(project: Project, url: sa.URL, arguments: dict[str, Any]) -> dict[str, Any]:
    """Snowflake's driver refuses a key file in the URL, which is all that `init` is given, and a key as PEM text."""
    found = {name: Secret(str(url.query[name])).reveal() for name in _KEY_PAIR_OPTIONS if name in url.query} | arguments
    if "private_key_file" in found:
        found["private_key_file"] = str(project.path(str(found["private_key_file"])))
    if pem := _PEM_KEY.fullmatch(str(found.get("private_key"))):
        found["private_key"] = Secret("".join(pem[1].split())).reveal()
    return found


@contextmanager
def _connect_bigquery(url: sa.URL, arguments: dict[str, Any], max_bytes: int | None) -> Iterator[Connection]:
    """Its dialect reads the URL and finds the credentials. Then we use the client, which alone can price a query."""
    in_url = str(url.query.get(_BYTES_OPTION, 0))
    if not in_url.isdecimal():
        raise InputError(f"evalchef.toml: {_BYTES_OPTION} in url must be a whole number of bytes.")
    with _driver_faults(url, _ENGINES["bigquery"]):
        dialect: Any = url.get_dialect()(**arguments)
        client = dialect.create_connect_args(url.difference_update_query([_BYTES_OPTION]))[1]["client"]
    from evalchef_pipelines.sources.bigquery import BigQuery

    with closing(client):
        dataset = dialect.dataset_id and f"{dialect.project_id}.{dialect.dataset_id}"
        service = BigQuery(client, dataset, max_bytes or int(in_url))
        yield Connection("bigquery", service.execute, service.tables, bigquery=service)


@contextmanager
def _driver_faults(url: sa.URL, kind: _Engine) -> Iterator[None]:
    try:
        yield
    except (ImportError, sa.exc.NoSuchModuleError):
        other = f" It brings {kind.driver}://, so start the url with that." if url.drivername != kind.driver else ""
        raise InputError(
            f"The driver for {url.drivername}:// is not installed. "
            f'Run: pip install "evalchef-pipelines[{kind.extra}]".{other if kind.driver else ""}'
        ) from None
    except Exception as error:  # BigQuery looks for its credentials here
        raise UnavailableError(f"Cannot connect to {kind.dialect}: {drivers_words(error)}") from None


def _has_md5(database: sa.Connection) -> bool:
    """From 9.6, MySQL has it only where a component is installed."""
    try:
        database.exec_driver_sql("SELECT MD5('')")
    except sa.exc.DBAPIError:
        return False
    return True


def _add_functions(sqlite: Any) -> None:
    """SQLite has no hash, and rounds times to the millisecond."""

    def md5(text: str | None) -> str | None:
        return None if text is None else hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()

    def utc_text(value: object) -> str | None:
        instant = as_instant(value, UTC)
        return None if instant is None else instant.isoformat(" ", "seconds")

    def str_to_time(value: object, layout: str) -> str | None:
        try:
            return datetime.strptime(str(value).strip(), layout).isoformat(" ")  # noqa: DTZ007
        except ValueError:
            return None

    sqlite.create_function("md5", 1, md5, deterministic=True)
    sqlite.create_function("utc_text", 1, utc_text, deterministic=True)
    sqlite.create_function("str_to_time", 2, str_to_time, deterministic=True)


def _database_file(project: Project, url: sa.URL) -> Path:
    file = project.path(url.database or "")
    if not file.is_file():
        engine = url.get_backend_name()
        raise InputError(
            f"evalchef.toml: url names the database {file}, which is not a file. "
            f"{engine}:///logs.db is in the project's folder, and {engine}:////data/logs.db is an absolute path."
        )
    return file
