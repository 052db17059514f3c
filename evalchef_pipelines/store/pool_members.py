"""Which of the projects in a Postgres belong to a budget pool. What each has spent is in its own ledger."""

from datetime import timedelta
from typing import TYPE_CHECKING

import sqlalchemy as sa

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.model.records import RecordKind
from evalchef_pipelines.store.spaces import create_schema
from evalchef_pipelines.store.sql.core import UtcTime

if TYPE_CHECKING:
    from evalchef_pipelines.store.store import Store

# In no project's schema, and so in no backup and no migration.
members = sa.Table(
    "members",
    sa.MetaData(schema="evalchef_pools"),
    sa.Column("home", sa.Text, primary_key=True),  # the schema of its ledger
    sa.Column("space", sa.Text, nullable=False),
    sa.Column("pool", sa.Text, nullable=False),
    sa.Column("daily_usd", sa.Double),
    sa.Column("monthly_usd", sa.Double),
    sa.Column("seen_at", UtcTime, nullable=False),
)
IS_OWN = members.c.home == sa.func.current_schema()

_JOINED = RecordKind("pool", str)
_SEEN_EVERY = timedelta(hours=12)


def keep_membership(store: "Store") -> None:
    """Whenever a project is opened, so that one which has not spent yet is known to the others."""
    budget, db = store.project.config.budget, store.db
    if budget.pool and not db.is_postgres:
        raise InputError("[budget] pool needs a Postgres state_url under [project]. `evalchef move` gives one.")
    if not db.is_postgres or not (budget.pool or store.records.get(_JOINED, "joined")):
        return
    if not sa.inspect(db.engine).has_table(members.name, members.schema):
        create_schema(db, str(members.schema), members)
    if budget.pool is None:
        with db.write() as connection:
            connection.execute(members.delete().where(IS_OWN))
        store.records.delete(_JOINED, "joined")
        return
    terms = {"pool": budget.pool, "daily_usd": budget.pool_daily_usd, "monthly_usd": budget.pool_monthly_usd}
    recent = members.c.seen_at > store.now() - _SEEN_EVERY
    with db.read() as connection:
        if connection.scalar(sa.select(members.c.home).where(IS_OWN, recent).filter_by(**terms)):
            return
    try:
        store.records.put(_JOINED, "joined", budget.pool)
        db.upsert(members, {"home": sa.func.current_schema(), "space": db.space, "seen_at": store.now(), **terms})
    except sa.exc.ProgrammingError:
        return  # `gate` may have the right only to read
