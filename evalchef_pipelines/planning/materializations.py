"""Finds, in Dagster's record of the user's assets, the days that they have been materialised for."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

import dagster as dg

from evalchef_pipelines.comparison.windows import days_in
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.planning.own_runs import Tick
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.upstream import LandedDay, Upstream, save_upstream, stored_upstream
from evalchef_pipelines.sources.schedule import day_bounds, lookback_end
from evalchef_pipelines.store import Store

# An asset of another code location shows only its partitions' keys. These are Dagster's defaults, which are in UTC.
_USUAL_PARTITIONS = {
    re.compile(r"\d{4}-\d\d-\d\d"): dg.DailyPartitionsDefinition("2020-01-01"),
    re.compile(r"\d{4}-\d\d-\d\d-\d\d:00"): dg.HourlyPartitionsDefinition("2020-01-01-00:00"),
}


def note_upstream(tick: Tick, store: Store, place: Placement) -> None:
    """While nothing upstream is materialised, this costs one query of Dagster for each of `deps`."""
    settings = store.project.config.project
    deps = place.deps if store.project.config.traffic else ()
    if not (deps and settings.start):
        if stored_upstream(store).assets:
            save_upstream(store, Upstream())
        return
    with store.locks.hold("upstream"):
        old, names = stored_upstream(store), [key.to_user_string() for key in deps]
        latest = [tick.instance.fetch_materializations(key, limit=1).records for key in deps]
        ids = [record.storage_id for records in latest for record in records]
        state = digest([names, ids, settings.start, settings.timezone, store.today()])
        if state == old.state:
            return
        is_first_look, landed = old.assets != names, {}
        if all(latest):
            lookups = [_event_by_day(tick, store, key, one, old) for key, [one] in zip(deps, latest, strict=True)]
            for day in days_in((settings.start, store.today() - timedelta(days=1))):
                events = [event for lookup in lookups if (event := lookup(day)) is not None]
                if len(events) == len(deps):
                    known, now = old.days.get(str(day)), None if is_first_look else store.now()
                    landed[str(day)] = known if known and known.event == max(events) else LandedDay(max(events), now)
        save_upstream(store, Upstream(names, state, landed))


def _event_by_day(
    tick: Tick, store: Store, key: dg.AssetKey, latest: dg.EventLogRecord, old: Upstream
) -> Callable[[date], int | None]:
    """Gives the id of the asset's latest materialisation for a day, or None while the day is not whole."""
    project, partitions = store.project, _time_partitions(tick, key, latest.partition_key)
    if partitions:
        events = tick.instance.get_latest_storage_id_by_partition(key, dg.DagsterEventType.ASSET_MATERIALIZATION)

        def of_partitions(day: date) -> int | None:
            needed = _keys_over(partitions, *day_bounds(day, project.zone))
            return max(map(events.__getitem__, needed), default=0) if events.keys() >= needed else None

        return of_partitions

    made_at = datetime.fromtimestamp(latest.timestamp, UTC)

    def of_whole_table(day: date) -> int | None:
        assert project.config.traffic is not None
        # Each materialisation rewrites every day, so only those that may still gain late rows are read again.
        if str(day) in old.days and made_at > lookback_end(project, project.config.traffic, day):
            return old.days[str(day)].event
        return latest.storage_id if made_at >= day_bounds(day, project.zone)[1] else None

    return of_whole_table


def _time_partitions(tick: Tick, key: dg.AssetKey, partition: str | None) -> dg.TimeWindowPartitionsDefinition | None:
    assets = tick.repository_def.asset_graph if tick.repository_def else None
    declared = assets.get(key).partitions_def if assets and assets.has(key) else None
    usual: Iterable[object] = (one for shape, one in _USUAL_PARTITIONS.items() if shape.fullmatch(partition or ""))
    found = declared or next(iter(usual), None)
    return found if isinstance(found, dg.TimeWindowPartitionsDefinition) else None


@lru_cache(maxsize=8_192)  # every day is looked at again whenever an hour lands
def _keys_over(partitions: dg.TimeWindowPartitionsDefinition, start: datetime, end: datetime) -> frozenset[str]:
    """Of all partitions that overlap the span, those that have not ended yet included."""
    moment, last = max(start, partitions.start).timestamp(), min(end, partitions.end or end).timestamp()
    keys = set()
    while moment < last:
        keys.add(key := partitions.get_partition_key_for_timestamp(moment))
        # At least a minute on, since a first window may begin after the definition's start.
        moment = max(partitions.time_window_for_partition_key(key).end.timestamp(), moment + 60)
    return frozenset(keys)
