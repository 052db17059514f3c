"""One fixed half of all rows may shape a failure mode, a rubric or an example. The other half only measures them."""

import hashlib

import polars as pl


def with_halves(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `is_held_out`. A conversation stays whole, and so do the answers of every arm to one case."""
    names = rows.select(pl.coalesce("conversation", "id", "text_hash")).to_series()
    # Not polars' own hash, which may change between its versions.
    halves = [hashlib.blake2b(name.encode(), digest_size=1).digest()[0] < 128 for name in names]
    return rows.with_columns(is_held_out=pl.Series(halves, dtype=pl.Boolean))
