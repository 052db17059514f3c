"""The user's SQL, run by DuckDB in memory over the project's tables."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import polars as pl

from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.store.frames import read_frame
from evalchef_pipelines.store.schemas.calibrations import CALIBRATIONS, calibration_rows
from evalchef_pipelines.store.schemas.decisions import DECISIONS, decision_rows
from evalchef_pipelines.store.schemas.failure_modes import FAILURE_MODES, failure_mode_rows
from evalchef_pipelines.store.schemas.judgements import CRITERIA, JUDGEMENTS
from evalchef_pipelines.store.schemas.preferences import PREFERENCES
from evalchef_pipelines.store.schemas.quality import QUALITY
from evalchef_pipelines.store.schemas.samples import EARLIER_SAMPLES, SAMPLES
from evalchef_pipelines.store.sql.labels import LABELS_VIEW
from evalchef_pipelines.store.sql.money import SPEND_VIEW
from evalchef_pipelines.store.store import Store

STORED_TABLES = {
    "samples": (SAMPLES, "One row per origin, id, arm and repeat."),
    "earlier_samples": (
        EARLIER_SAMPLES,
        "The samples of sources that `[traffic]` no longer names. No figure uses them.",
    ),
    "judgements": (JUDGEMENTS, "One row per sample, under the current pin."),
    "judgement_history": (JUDGEMENTS, "One row per sample and pin, with the columns of `judgements`."),
    "criteria": (CRITERIA, "One row per sample, pin, and criterion or check."),
    "preferences": (PREFERENCES, "One row per pair of answers and pin, from side-by-side judging."),
    "quality": (QUALITY, "One row per day, arm and pin."),
}
STATE_VIEWS = {
    "labels": (LABELS_VIEW, "One row per label and labeller. `plan` is null for a label that no plan drew."),
    "spend": (SPEND_VIEW, "One row per paid attempt."),
}
RECORD_TABLES = {
    "decisions": (DECISIONS, "One row per comparison and attempt.", decision_rows),
    "calibrations": (
        CALIBRATIONS,
        "One row per pin and week for the whole verdict, and one for each criterion, as last recorded in that week.",
        calibration_rows,
    ),
    "failure_modes": (FAILURE_MODES, "One row per failed answer that has been sorted.", failure_mode_rows),
}
"""Stored results as rows. Each has a function that makes them from the records."""
TABLE_NAMES = [*STORED_TABLES, *STATE_VIEWS, *RECORD_TABLES]
# The query can reach these tables and nothing else: no file, no extension, no network.
_SEALED: dict[str, Any] = {"autoinstall_known_extensions": False, "enable_external_access": False}


def run_query(store: Store, query: str, pin: str) -> pl.DataFrame:
    """`pin` is the one whose rows `judgements` shows."""
    readers: dict[str, Callable[[], pl.DataFrame]] = {
        **{name: partial(store.tables.read, table) for name, (table, _) in STORED_TABLES.items()},
        **{name: partial(read_frame, store.db, view) for name, (view, _) in STATE_VIEWS.items()},
        **{name: partial(rows, store) for name, (_, _, rows) in RECORD_TABLES.items()},
        "judgements": partial(store.tables.read, JUDGEMENTS, pin=pin),
    }
    words = set(re.findall(r"\w+", query.lower()))
    lists_tables = not words.isdisjoint({"show", "information_schema"})
    with duckdb.connect(config=_SEALED) as connection:
        connection.execute("SET TimeZone = ?", [store.project.config.project.timezone])
        for name, read in readers.items():
            if name in words or lists_tables:
                connection.register(name, read())
        try:
            statements = connection.extract_statements(query)
            if len(statements) != 1 or statements[0].type not in (
                duckdb.StatementType.SELECT,
                duckdb.StatementType.EXPLAIN,
            ):
                raise InputError('`sql` takes one query that only reads, such as "SELECT count(*) FROM samples".')
            return pl.DataFrame(connection.sql(query).pl())
        except duckdb.Error as error:
            if unknown := re.search(r"Table with name \"?(\S+?)\"? does not exist", str(error)):
                raise InputError(
                    f'There is no table "{unknown[1]}". {suggest(unknown[1], readers, "Tables")}'
                ) from None
            raise InputError(f'{error}\nSee a table\'s columns with `evalchef sql "DESCRIBE samples"`.') from None
