"""Erases the text of old traffic and keeps its figures. A pruned day is never read or judged again."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

import polars as pl

from evalchef_pipelines.labels import erase_label_text
from evalchef_pipelines.labels.screens import erase_drafts
from evalchef_pipelines.llm import prune_cache
from evalchef_pipelines.monitoring.drift import all_alarms, failing_rows_path
from evalchef_pipelines.store import (
    CRITERIA,
    EARLIER_SAMPLES,
    JUDGEMENTS,
    SAMPLES,
    RecordKind,
    Store,
    day_of,
    traffic_part,
)
from evalchef_pipelines.store.schemas.preferences import PREFERENCES

_SAMPLE_TEXT = ("input", "output", "context", "reference", "fields", "transcript")
_TEXT = {
    CRITERIA: ("reason",),
    JUDGEMENTS: ("reason",),
    PREFERENCES: ("reason",),
    EARLIER_SAMPLES: _SAMPLE_TEXT,
    SAMPLES: _SAMPLE_TEXT,  # last, since its summary says that a part is done
}


@dataclass(frozen=True)
class Pruned:
    through: date


_PRUNED = RecordKind("state", Pruned)


def pruned_through(store: Store) -> date | None:
    pruned = store.records.get(_PRUNED, "pruned")
    return pruned.through if pruned else None


def with_text(store: Store, days: Iterable[date]) -> list[date]:
    """`days` without those whose text is gone, which a judge would take for empty answers."""
    days, through = list(days), pruned_through(store)
    old = [traffic_part(day) for day in days if through and day <= through]
    pruned = {day_of(entry.part) for entry in store.tables.entries(SAMPLES, old)} if old else set()
    return [day for day in days if day not in pruned]


def prune(store: Store) -> dict[str, int]:
    keep = store.project.config.monitoring.keep_text_days
    if keep is None:
        return {}
    through = store.today() - timedelta(days=keep + 1)
    # Recorded first, so that a crash part-way cannot leave a half-erased day open to judging.
    store.records.put(_PRUNED, "pruned", Pruned(max(through, pruned_through(store) or through)))
    old = [entry for entry in store.tables.entries(SAMPLES, prefix="traffic/") if entry.part <= traffic_part(through)]
    due = [entry for entry in old if not entry.summary.get("pruned")]
    for sampled in due:
        _erase(store, sampled.part)
    _prune_replays(store, through)
    for alarm in all_alarms(store):
        if alarm.day <= through:
            failing_rows_path(store, alarm).unlink(missing_ok=True)
    replies = prune_cache(store, datetime.combine(through + timedelta(days=1), time(), store.project.zone))
    return {"days_pruned": len(due), "replies_forgotten": replies}


def _prune_replays(store: Store, through: date) -> None:
    """A replay holds copies of traffic. One that is still configured drops the pruned days at its own next run."""
    kept = {f"replay/{spec.name}" for spec in store.project.config.comparisons if spec.on == "replay"}
    for sampled in store.tables.entries(SAMPLES, prefix="replay/"):
        days = store.tables.read_entry(SAMPLES, sampled, ["day"])["day"]
        is_old = (days.is_null() | (days <= through)).any()
        if is_old and sampled.part not in kept and not sampled.summary.get("pruned"):
            _erase(store, sampled.part)


def _erase(store: Store, part: str) -> None:
    erase_label_text(store, [part])
    erase_drafts(store, part)
    for table, columns in _TEXT.items():
        for entry in store.tables.entries(table, [part]):
            rows = store.tables.read_entry(table, entry).with_columns(pl.lit(None).alias(name) for name in columns)
            summary = {**entry.summary, "pruned": True}
            store.tables.write(table, part, rows, pin=entry.pin, source=entry.source, summary=summary)
