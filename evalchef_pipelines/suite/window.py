"""The recent traffic that a suite is held against."""

from collections.abc import Callable
from datetime import date, timedelta

import polars as pl

from evalchef_pipelines import sources
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.store import SAMPLES, Entry, Store, traffic_part

FEWEST_ROWS = 20


def sample_if_empty(store: Store, notify: Callable[[str], None]) -> None:
    """Sampling is free, so a project that has never run need not pay a judge first."""
    if store.project.config.traffic and not store.tables.entries(SAMPLES, prefix="traffic/"):
        notify("No traffic has been sampled yet. Sampling it now, which is free.")
        reports = sources.sample_days(store, sources.days_to_sample(store))
    elif not store.project.config.traffic and not store.tables.entries(SAMPLES):
        reports = [sources.sample_suite(store)]
    else:
        return
    if fault := next((report.fault for report in reports if report.fault), None):
        notify(fault)


def window_entries(store: Store) -> list[Entry]:
    entries = store.tables.entries(SAMPLES, prefix="traffic/")
    entries = [entry for entry in entries if entry.rows and not entry.summary.get("pruned")]
    if not entries:
        return []
    last = date.fromisoformat(entries[-1].part.partition("/")[2])
    before = traffic_part(last - timedelta(days=min(store.project.config.coverage.window_days, last.toordinal() - 1)))
    return [entry for entry in entries if entry.part > before]


def window_digest(store: Store) -> str:
    """Changes with the window's rows, and with the settings that a measurement depends on. It reads only the index."""
    settings = store.project.config.coverage
    files = [entry.digest for entry in window_entries(store)]
    return digest([files, settings.space, settings.minilm_path, settings.max_rows, settings.clusters])


def recent_traffic(store: Store) -> pl.DataFrame:
    """The window's `day`, `id`, `arm`, `input`, `weight` and `conversation`, in a fixed random order."""
    config = store.project.config
    if config.traffic is None or config.suite is None:
        absent = "[traffic]" if config.traffic is None else "[suite]"
        raise InputError(f"Coverage holds a suite against traffic, and evalchef.toml has no {absent}. Add one.")
    parts = [entry.part for entry in window_entries(store)]
    rows = store.tables.read(SAMPLES, parts, columns=["day", "id", "arm", "input", "weight", "conversation"])
    if len(rows) < FEWEST_ROWS:
        raise InputError(
            f"Coverage needs {FEWEST_ROWS} sampled rows of traffic, and the last {config.coverage.window_days} days "
            f"have {len(rows)}. Run `evalchef run`, or raise [coverage] window_days."
        )
    # By hash, so that tomorrow's window keeps today's rows, and a paid embedding is not bought for nothing.
    return rows.sort(pl.col("id").hash(0), "day", "arm").head(config.coverage.max_rows)
