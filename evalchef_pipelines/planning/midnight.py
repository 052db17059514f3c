"""A new day's work is the daily schedule's. The sensors, which tick far more often, would always get to it first."""

from dataclasses import dataclass
from datetime import date, timedelta

from evalchef_pipelines.sources.schedule import day_bounds
from evalchef_pipelines.store import RecordKind, Store

_PATIENCE = timedelta(minutes=5)


@dataclass(frozen=True)
class DailyTick:
    day: date


_KIND, _NAME = RecordKind("state", DailyTick), "daily"


def note_daily_tick(store: Store) -> None:
    store.records.put(_KIND, _NAME, DailyTick(store.today()))


def awaits_daily_tick(store: Store) -> bool:
    """Not for long: the schedule may have been turned off."""
    today = store.today()
    is_early = store.now() - day_bounds(today, store.project.zone)[0] < _PATIENCE
    return is_early and store.records.get(_KIND, _NAME) != DailyTick(today)
