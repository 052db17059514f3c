"""Conversations that go on: those that are not yet idle, and those that resume after their day was last read."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime, timedelta

from evalchef_pipelines.config.sources import Traffic
from evalchef_pipelines.sources.day_read import DayRead
from evalchef_pipelines.sources.formats.flaws import FLAWS, SPANS_ARMS
from evalchef_pipelines.sources.reader import TrafficReader
from evalchef_pipelines.sources.schedule import day_bounds
from evalchef_pipelines.sources.thresholds import EVERYTHING, SamplingGroup
from evalchef_pipelines.store import SAMPLES, Store, day_of, traffic_part


def without_open(read: DayRead, traffic: Traffic, now: datetime) -> DayRead:
    """It is counted anew from its rows, since only a whole conversation shows its arm, or that it has two."""
    if traffic.unit != "conversation":
        return read
    idle = [row for row in read.rows if row["ended"] <= now - timedelta(minutes=traffic.idle_minutes)]
    weights: dict[SamplingGroup, float] = defaultdict(float)
    for row in idle:
        group = SamplingGroup(row["arm"], row["slices"].get(traffic.stratify) or "")
        weights[group] += row["weight"] * (SPANS_ARMS not in row[FLAWS])
    counts = {group: round(weight) for group, weight in weights.items() if weight}
    still_open = len(read.rows) - len(idle)
    return replace(
        read, rows=idle, counts=counts, still_open=still_open, checksums={} if still_open else read.checksums
    )


def resumed_days(
    store: Store, traffic: Traffic, reader: TrafficReader, day: date, stored_id: Callable[[str], str | None]
) -> list[date]:
    """The days that no run would read again, though one of their sampled conversations went on during `day`."""
    if traffic.unit != "conversation":
        return []
    start, end = store.project.config.project.start or date.min, day_bounds(day, store.project.zone)[1]
    earlier = (day - timedelta(days=offset) for offset in range(1, traffic.conversation_days + 1))
    closed = [
        entry
        for entry in store.tables.entries(SAMPLES, [traffic_part(one) for one in earlier if one >= start])
        if entry.rows and entry.summary["settled"] and not entry.summary.get("pruned")
        if datetime.fromisoformat(entry.summary["read_at"]) < end
    ]
    if not closed:
        return []
    limit = max(max(entry.summary.get("thresholds", {}).values(), default=EVERYTHING) for entry in closed)
    active = set(map(stored_id, reader.active_on(day, limit)))
    resumed = (
        entry for entry in closed if not active.isdisjoint(store.tables.read_entry(SAMPLES, entry, ["id"])["id"])
    )
    return [one for entry in resumed if (one := day_of(entry.part))]
