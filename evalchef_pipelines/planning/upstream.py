"""The days for which the user's own assets have written the source. Only unattended runs wait for them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime

from evalchef_pipelines.store import SAMPLES, RecordKind, Store, day_of


@dataclass(frozen=True)
class LandedDay:
    event: int
    """Dagster's id of the latest materialisation that bears on the day."""
    noticed_at: datetime | None
    """None if it was there when we first looked."""


@dataclass(frozen=True)
class Upstream:
    assets: list[str] = field(default_factory=list)
    """Empty for a project that has no `deps`."""
    state: str = ""
    """Changes whenever `days` may have."""
    days: dict[str, LandedDay] = field(default_factory=dict)


_KIND, _NAME = RecordKind("state", Upstream), "upstream"


def stored_upstream(store: Store) -> Upstream:
    return store.records.get(_KIND, _NAME) or Upstream()


def save_upstream(store: Store, upstream: Upstream) -> None:
    store.records.put(_KIND, _NAME, upstream)


def days_awaited(store: Store, days: Iterable[date]) -> set[date]:
    """Those of `days` that have neither landed nor been read."""
    upstream = stored_upstream(store)
    if not upstream.assets:
        return set()
    stored = {day_of(entry.part) for entry in store.tables.entries(SAMPLES, prefix="traffic/")}
    return {day for day in days if day not in stored and str(day) not in upstream.days}


def days_rewritten(store: Store) -> set[date]:
    """Those that have landed again since they were read."""
    noticed = {day: one.noticed_at for day, one in stored_upstream(store).days.items() if one.noticed_at}
    entries = store.tables.entries(SAMPLES, prefix="traffic/") if noticed else []
    read = {str(day_of(entry.part)): datetime.fromisoformat(entry.summary["read_at"]) for entry in entries}
    return {date.fromisoformat(day) for day, moment in noticed.items() if day in read and read[day] < moment}
