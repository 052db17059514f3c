"""Named locks that end with the process that holds them, so nothing waits on a timeout after a crash."""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa

from evalchef_pipelines.store.database import Database


class Locks:
    """File locks beside SQLite, advisory locks in Postgres. They also exclude other threads, and do not nest."""

    def __init__(self, db: Database, space: str | None = None) -> None:
        """`space` is another project's in the same Postgres. The upper half of a key says whose lock it is."""
        self._db = db
        self._upper = int.from_bytes(hashlib.sha256((db.space if space is None else space).encode()).digest()[:4]) >> 1

    def hold(self, name: str) -> AbstractContextManager[bool]:
        """Waits for the lock."""
        return self._take(name, wait=True, shared=False)

    def try_hold(self, name: str) -> AbstractContextManager[bool]:
        """Gives False at once when someone else holds the lock."""
        return self._take(name, wait=False, shared=False)

    def share(self, name: str) -> AbstractContextManager[bool]:
        """Holds the lock along with any others who share it. `try_hold` fails for as long as one does."""
        return self._take(name, wait=True, shared=True)

    def is_held(self, name: str) -> bool:
        # Shared, so that two processes that look at once do not take each other for the holder.
        with self._take(name, wait=False, shared=True) as taken:
            return not taken

    def any_is_held(self) -> bool:
        """Whether any process is at work in this store."""
        if self._db.path is None:
            here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
            with self._db.read() as connection:
                query = sa.text(
                    f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND {here} AND classid = :upper"
                )
                return bool(connection.scalar(query, {"upper": self._upper}))
        for path in (self._db.path.parent / "locks").glob("[0-9a-f]" * 16):
            with self._file_lock(int(path.name, 16), wait=False, shared=False) as taken:
                if not taken:
                    return True
        return False

    def _take(self, name: str, *, wait: bool, shared: bool) -> AbstractContextManager[bool]:
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        if self._db.is_postgres:
            return self._advisory_lock(self._upper << 32 | key % 2**32, wait, shared)
        return self._file_lock(key, wait, shared)

    @contextmanager
    def _file_lock(self, key: int, wait: bool, shared: bool) -> Iterator[bool]:
        assert self._db.path is not None
        folder = self._db.path.parent / "locks"
        folder.mkdir(exist_ok=True)
        with (folder / f"{key % 2**64:016x}").open("a") as file:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
                taken = True
            except BlockingIOError:
                taken = False
            yield taken

    @contextmanager
    def _advisory_lock(self, key: int, wait: bool, shared: bool) -> Iterator[bool]:
        suffix = "_shared" if shared else ""
        lock = getattr(sa.func, f"pg_{'' if wait else 'try_'}advisory_lock{suffix}")
        with self._db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            taken = connection.scalar(sa.select(lock(key))) is not False
            try:
                yield taken
            finally:
                if taken:
                    connection.execute(sa.select(getattr(sa.func, f"pg_advisory_unlock{suffix}")(key)))
