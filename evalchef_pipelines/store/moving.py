"""Copies a store to Postgres and object storage. The original is only read."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.errors import InputError, UnavailableError
from evalchef_pipelines.store.blobs import Blobs
from evalchef_pipelines.store.identity import OWNER_BLOB
from evalchef_pipelines.store.migrations import migrate
from evalchef_pipelines.store.spaces import in_its_space
from evalchef_pipelines.store.sql import labels, money
from evalchef_pipelines.store.sql.core import files, metadata
from evalchef_pipelines.store.store import Store, connect_store

_SCHEMAS = (labels, money)  # importing them puts their tables in `metadata`
_ROWS_AT_ONCE = 2_000
_FILES_AT_ONCE = 8
_UNCHANGED = "The original is unchanged."


@dataclass(frozen=True)
class Moved:
    rows: dict[str, int]
    """For each table of the state."""
    files: int
    bytes: int


def move_store(source: Store, state_url: Secret, tables_url: str, progress: Callable[[int, int, str], None]) -> Moved:
    """The rows arrive in one transaction, after the files, so a move that fails can simply be made again."""
    if not state_url.reveal().startswith("postgres"):
        raise InputError("--state-url must be a Postgres URL, as in postgresql://user:password@host/db.")
    if source.locks.any_is_held():  # what a run paid for after the copy would be missing from the new ledger
        raise InputError("A run is under way in this project. Let it end and stop `evalchef up`, then move.")
    with closing(connect_store(in_its_space(_relocated(source.project, state_url, tables_url)))) as target:
        if target.db.engine.url == source.db.engine.url:
            raise InputError("[project] already names that shared storage. Name another --state-url.")
        migrate(target.db, target.locks)
        blobs = source.tables.blobs
        if target.tables.blobs.is_local and Path(target.tables.blobs.root).is_relative_to(blobs.root):
            raise InputError("--tables-url is where the tables already lie. Name a bucket, as in s3://bucket/folder.")
        # The write lock keeps the original still for as long as it is being copied.
        with source.db.write() as old, target.db.write() as new:
            expected, found = _contents(old), _contents(new)
            is_empty = not any(rows for rows, _ in found.values())
            if not is_empty and found != expected:
                raise InputError(f"The database at --state-url holds other state. Name an empty one. {_UNCHANGED}")
            digests = dict(old.execute(sa.select(files.c.path, files.c.digest)).all())
            sizes = _copy_files(blobs, target.tables.blobs, digests, progress)
            if is_empty:
                copy_rows(old, new)
                found = _contents(new)
            if differing := [name for name in expected if found[name] != expected[name]]:
                raise UnavailableError(f"The copy of {', '.join(differing)} differs, and was undone. {_UNCHANGED}")
    return Moved({name: rows for name, (rows, _) in expected.items()}, len(sizes), sum(sizes))


def _relocated(project: Project, state_url: Secret, tables_url: str) -> Project:
    settings = project.config.project.model_copy(update={"state_url": state_url, "tables_url": tables_url})
    return replace(project, config=project.config.model_copy(update={"project": settings}))


def _copy_files(
    source: Blobs, target: Blobs, digests: dict[str, str], progress: Callable[[int, int, str], None]
) -> list[int]:
    paths = source.paths()
    if lost := sorted(digests.keys() - paths):
        raise InputError(f"{source.root}/{lost[0]} is missing. Run `evalchef repair`, then move.")
    is_claimed = target.exists(OWNER_BLOB) and target.read(OWNER_BLOB) != source.read(OWNER_BLOB)
    if foreign := sorted(target.paths() - paths) or [OWNER_BLOB] * is_claimed:
        raise InputError(f"--tables-url holds other files, such as {foreign[0]}. Name an empty folder in the bucket.")

    def copy(path: str) -> int:
        content = source.read(path)
        if path in digests and hashlib.sha256(content).hexdigest() != digests[path]:
            raise InputError(f"{source.root}/{path} is damaged. Run `evalchef repair`, then move.")
        target.write(path, content)
        if target.read(path) != content:
            raise UnavailableError(f"{path} came back changed from --tables-url. {_UNCHANGED}")
        return len(content)

    sizes = []
    with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
        for size in threads.map(copy, sorted(paths)):
            sizes.append(size)
            progress(len(sizes), len(paths), "files")
    return sizes


def _batches(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[sa.Row[Any]]]:
    return connection.execute(sa.select(table).execution_options(yield_per=_ROWS_AT_ONCE)).partitions()


def copy_rows(old: sa.Connection, new: sa.Connection, tables: Sequence[sa.Table] | None = None) -> None:
    """Of every table, unless `tables` names some."""
    for table in tables or metadata.sorted_tables:
        for batch in _batches(old, table):
            try:
                new.execute(table.insert(), [row._asdict() for row in batch])
            except (sa.exc.DataError, ValueError) as error:  # a NUL in text, for one
                cause = getattr(error, "orig", error)
                raise InputError(f'Postgres refuses a row of "{table.name}": {cause} {_UNCHANGED}') from None
        if new.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
            # Or the next row would be given an id that a copied one has.
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            new.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))


def _contents(connection: sa.Connection) -> dict[str, tuple[int, int]]:
    """Each table's count of rows and the sum of their hashes, which does not depend on how a database sorts."""
    contents = {}
    for table in metadata.sorted_tables:
        rows = total = 0
        for batch in _batches(connection, table):
            rows += len(batch)
            total += sum(int.from_bytes(hashlib.sha256(repr(tuple(row)).encode()).digest()) for row in batch)
        contents[table.name] = rows, total
    return contents
