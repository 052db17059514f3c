"""Shared state as a Polars frame."""

from typing import Any

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.store.database import Database


def read_frame(db: Database, query: "sa.Select[*tuple[Any, ...]]") -> pl.DataFrame:
    types = {column.name: getattr(column.type, "impl", column.type).python_type for column in query.selected_columns}
    with db.read() as connection:
        rows = [tuple(row) for row in connection.execute(query)]
    frame = pl.DataFrame(rows, schema=types, orient="row")
    return frame.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC"))
