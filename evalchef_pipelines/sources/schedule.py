"""Which days need reading, from the index alone."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import Traffic
from evalchef_pipelines.model.versions import changed
from evalchef_pipelines.sources.reads import failed_reads
from evalchef_pipelines.sources.versions import read_under, traffic_versions
from evalchef_pipelines.store import SAMPLES, Entry, Store, day_of, traffic_part

_CLOCKS_DIFFER_BY = timedelta(hours=1)


def day_bounds(day: date, zone: tzinfo) -> tuple[datetime, datetime]:
    start = datetime.combine(day, time(), zone)
    return start.astimezone(UTC), (start + timedelta(days=1)).astimezone(UTC)


def lookback_end(project: Project, traffic: Traffic, day: date) -> datetime:
    """A read from this moment on is the day's last."""
    return day_bounds(day + timedelta(days=traffic.lookback_days), project.zone)[1]


def was_read_early(store: Store, entry: Entry) -> bool:
    """By a clock that has since been put back. The day may not have been over, or its late rows not in."""
    read_at = entry.summary.get("read_at")
    is_ahead = read_at is not None and datetime.fromisoformat(read_at) > store.now() + _CLOCKS_DIFFER_BY
    return is_ahead or bool(entry.summary.get("read_early"))


def days_to_sample(store: Store) -> list[date]:
    """From `start` to yesterday: days that are not stored as they should be, and days that may have late rows.

    The last are those read before their lookback closed, and not within `[monitoring] reread_minutes`.
    """
    project, traffic, start = store.project, store.project.config.traffic, store.project.config.project.start
    if traffic is None or start is None:
        return []
    versions, now, failed = traffic_versions(project, traffic), store.now(), failed_reads(store)
    rest = timedelta(minutes=project.config.monitoring.reread_minutes)
    entries = {day_of(entry.part): entry for entry in store.tables.entries(SAMPLES, prefix="traffic/")}

    def is_due(day: date) -> bool:
        if day not in entries or changed(read_under(store, entries[day], versions), versions):
            return True
        if traffic_part(day) in failed or was_read_early(store, entries[day]):
            return True
        read_at = datetime.fromisoformat(entries[day].summary["read_at"])
        if read_at >= lookback_end(project, traffic, day):  # and so unsettled only if a conversation was still open
            return not entries[day].summary["settled"] and now - read_at >= timedelta(minutes=traffic.idle_minutes)
        return now - read_at >= rest

    days = (start + timedelta(days=offset) for offset in range((store.today() - start).days))
    return [day for day in days if is_due(day)]
