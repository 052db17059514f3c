"""Replies by the key of their request. The ledger writes them, in the transaction that pays for them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from evalchef_pipelines.store import Store
from evalchef_pipelines.store.sql.money import replies

KEYS_A_QUERY = 500

_T = TypeVar("_T")


class Reply(NamedTuple):
    """A tuple, because a cached rerun makes one a row."""

    key: str
    body: bytes
    ending: str = "stop"
    """`stop`, or `length` when the output limit cut it. A batch's line that failed has its fault's kind."""
    version: str | None = None
    nanos: int = 0
    attempt: int = 1
    generation: int = 0

    @property
    def text(self) -> str:
        return self.body.decode(errors="surrogatepass")


_LOOK_UP = sa.select(*(replies.c[name] for name in Reply._fields)).where(
    replies.c.key.in_(sa.bindparam("keys", expanding=True))
)


def body_of(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def chunked(items: Iterable[_T], size: int = KEYS_A_QUERY) -> Iterator[list[_T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def look_up(connection: sa.Connection, keys: Sequence[str]) -> dict[str, Reply]:
    found = {}
    for chunk in chunked(keys):
        for row in connection.execute(_LOOK_UP, {"keys": chunk}).all():
            found[row[0]] = Reply._make(row)
    return found


@cache
def upsert(is_postgres: bool, table: sa.Table) -> sa.Insert:
    """Built once: building it costs more than running it."""
    from sqlalchemy.dialects import postgresql, sqlite

    insert = (postgresql if is_postgres else sqlite).insert(table)
    replaced = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    statement: sa.Insert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=replaced)
    return statement


def put(store: Store, connection: sa.Connection, new: Iterable[Reply], now: datetime) -> None:
    # By key, since Postgres refuses a statement that touches one row twice.
    rows = {reply.key: {**reply._asdict(), "stored_at": now} for reply in new}
    connection.execute(upsert(store.db.is_postgres, replies), list(rows.values()))


def discard(store: Store, reply: Reply) -> None:
    """Forgets a reply, but not one that another process has put in its place."""
    with store.db.write() as connection:
        connection.execute(replies.delete().filter_by(key=reply.key, body=reply.body))


def discard_all_like(store: Store, reply: Reply) -> None:
    """An error that ended a whole batch is reported once, and not once a line."""
    with store.db.write() as connection:
        connection.execute(replies.delete().filter_by(ending=reply.ending))


def prune_cache(store: Store, before: datetime) -> int:
    """Forgets the replies stored before a time, and gives their number. The ledger keeps its figures."""
    with store.db.write() as connection:
        return connection.execute(replies.delete().where(replies.c.stored_at < before)).rowcount
