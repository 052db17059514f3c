"""The ledger, the cache and claims. Money is in `nanos`, whole billionths of a dollar."""

from typing import Any

import sqlalchemy as sa

from evalchef_pipelines.store.sql.core import UtcTime, metadata

NANOS_PER_USD = 10**9
LEDGER_LOCK = sa.select(sa.func.pg_advisory_xact_lock(0x6C6564676572))  # "ledger"; SQLite has one writer anyway

# One row a finished attempt that was, or may have been, billed.
spend = sa.Table(
    "spend",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("called_at", UtcTime, nullable=False),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("purpose", sa.Text, nullable=False),
    sa.Column("nanos", sa.BigInteger, nullable=False),
    sa.Column("basis", sa.Text, nullable=False),
    sa.Column("input_tokens", sa.BigInteger),
    sa.Column("output_tokens", sa.BigInteger),
)

# One row an attempt under way. It is both the reservation and the claim on the request's key.
holds = sa.Table(
    "holds",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False, index=True),
    sa.Column("in_batch", sa.Boolean, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("called_at", UtcTime, nullable=False),
    sa.Column("day", sa.Text, nullable=False),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("purpose", sa.Text, nullable=False),
    sa.Column("nanos", sa.BigInteger, nullable=False),
)

# The sums of the two tables above for each day, month and run, so that a cap is checked in constant time.
spend_totals = sa.Table(
    "spend_totals",
    metadata,
    sa.Column("scope", sa.Text, primary_key=True),
    sa.Column("spent", sa.BigInteger, nullable=False),
    sa.Column("in_flight", sa.BigInteger, nullable=False),
    sa.Column("in_batches", sa.BigInteger, nullable=False),
    sa.Column("refused", sa.BigInteger, nullable=False),
)

replies = sa.Table(
    "replies",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    # Bytes, because a reply may hold NUL, which Postgres text cannot, and an embedding is no text at all.
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Column("ending", sa.Text, nullable=False),
    sa.Column("version", sa.Text),
    sa.Column("nanos", sa.BigInteger, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("generation", sa.Integer, nullable=False),
    sa.Column("stored_at", UtcTime, nullable=False),
)

model_versions = sa.Table(
    "model_versions",
    metadata,
    sa.Column("endpoint", sa.Text, primary_key=True),
    sa.Column("version", sa.Text, primary_key=True),
    sa.Column("generation", sa.Integer, nullable=False),
)


def _shown(table: sa.Table, *more: sa.ColumnElement[Any]) -> Any:
    usd = sa.cast(table.c.nanos, sa.Double) / float(NANOS_PER_USD)
    return sa.select(table.c.called_at, table.c.model, table.c.purpose, usd.label("usd"), table.c.run, *more)


_UNKNOWN = sa.cast(sa.null(), sa.BigInteger)

SETTLED_SPEND = _shown(spend, spend.c.basis, spend.c.input_tokens, spend.c.output_tokens)
PENDING_SPEND = _shown(
    holds, sa.literal("pending").label("basis"), _UNKNOWN.label("input_tokens"), _UNKNOWN.label("output_tokens")
)
# The `spend` table of `evalchef sql`. `basis` is `usage` (as reported), `reservation` (no usage came back,
# so the worst case stands), `pending` (under way) or `carried` (known only as a total, after a ledger was lost),
# so its sum is what counts against the caps.
SPEND_VIEW = sa.select(sa.union_all(SETTLED_SPEND, PENDING_SPEND).subquery("attempts"))
