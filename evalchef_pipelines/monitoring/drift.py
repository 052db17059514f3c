"""Watches each arm's daily figures for a lasting drop. An alarm stays open until a person acknowledges it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.memo.sentences import sentence
from evalchef_pipelines.model.finding import Finding, Remedy
from evalchef_pipelines.monitoring.acks import acknowledged
from evalchef_pipelines.monitoring.criteria import PASS_RATE, DriftSeries
from evalchef_pipelines.monitoring.names import arm_word, name_for
from evalchef_pipelines.monitoring.quality import DayQuality, criterion_series, rated_days_by_arm, update_quality
from evalchef_pipelines.monitoring.swaps import arrivals
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.stats import LEAST_REFERENCE_DAYS, REFERENCE_DAYS, Floor, Interval, learn_floor, watch
from evalchef_pipelines.store import RecordKind, Store


@dataclass(frozen=True)
class DriftAlarm(JsonModel):
    name: str
    arm: str
    pin: str
    day: date
    """When the evidence became enough."""
    first_day: date
    """When the drop most likely began."""
    floor: float
    rate: Interval
    """From `first_day` to `day`."""
    series: DriftSeries = PASS_RATE

    @property
    def finding(self) -> Finding:
        facts = {"arm": self.arm, "rate": self.rate, "floor": self.floor, "first_day": self.first_day}
        if self.series != PASS_RATE:
            facts |= {"kind": self.series.kind, "criterion": self.series.criterion}
        if scale := self.series.scale:
            grade = Interval(*map(scale.grade, (self.rate.estimate, self.rate.low, self.rate.high)))
            facts |= {"grade": grade, "floor_grade": scale.grade(self.floor)}
        return Finding("drift_alarm", "fail", facts, (Remedy("acknowledge"),))

    def describe(self) -> str:
        return sentence(self.finding)


_KIND = RecordKind("drift_alarm", DriftAlarm)


def all_alarms(store: Store) -> list[DriftAlarm]:
    """Oldest first."""
    return list(store.records.all(_KIND).values())


def open_alarms(store: Store) -> list[DriftAlarm]:
    """Those that nobody has acknowledged, on arms that still serve."""
    unacknowledged = [alarm for alarm in all_alarms(store) if alarm.name not in acknowledged(store)]
    serving = arrivals(store).in_traffic if unacknowledged else frozenset()
    return [alarm for alarm in unacknowledged if alarm.arm in serving]


def still_learning(store: Store) -> dict[str, int]:
    """Arms in traffic that have no floor yet, with the days that they have been rated on."""
    if store.project.config.monitoring.floor is not None:
        return {}
    rated, serving = rated_days_by_arm(store, current_pin(store).id), arrivals(store).in_traffic
    return {arm: len(days) for arm, days in rated.items() if arm in serving and len(days) <= LEAST_REFERENCE_DAYS}


def watch_drift(store: Store) -> dict[str, int]:
    """Records any new alarm. Gives the days that each watched arm has been rated on."""
    update_quality(store)
    pin, declared = current_pin(store).id, store.project.config.monitoring.floor
    serving, acked = arrivals(store).in_traffic, acknowledged(store)
    watched = {
        (arm, series): days
        for series in (PASS_RATE, *criterion_series(store, pin))
        for arm, days in rated_days_by_arm(store, pin, series).items()
        if arm in serving
    }
    latest = {(alarm.arm, alarm.series.kind, alarm.series.criterion): alarm for alarm in all_alarms(store)}
    for (arm, series), days in watched.items():
        last = latest.get((arm, series.kind, series.criterion))
        if last and last.name not in acked:
            continue
        since = [day for day in days if last is None or day.day >= acked[last.name]]
        interim = last.rate.low if last and last.pin == pin else None
        alarm = first_alarm(since, declared if series == PASS_RATE else None, interim, len(watched))
        if alarm and series != PASS_RATE:
            words = [series.kind] * (series.kind != "criterion") + [*map(arm_word, filter(None, [series.criterion]))]
            alarm = replace(alarm, name="-".join([alarm.name, *words]), series=series)
        if alarm and store.records.put_new(_KIND, alarm.name, alarm):
            store.history.add("drift", alarm.name, **alarm.to_dict())
    return {arm: len(days) for (arm, series), days in watched.items() if series == PASS_RATE}


def first_alarm(
    days: Sequence[DayQuality], declared: float | None, interim: float | None, series: int
) -> DriftAlarm | None:
    """`interim` is the floor while a new one is learned, after an acknowledged alarm."""
    alarms = []
    for floor, watched in _stages(days, declared, interim):
        for found in watch(*_counts(watched), floor, series=series).alarms[:1]:
            at, began = watched[found.day], watched[found.first_day]
            name = name_for("drift", at.day, at.arm)
            alarms.append(DriftAlarm(name, at.arm, at.pin, at.day, began.day, found.floor, found.rate))
    return min(alarms, key=lambda alarm: alarm.day, default=None)


def _stages(
    days: Sequence[DayQuality], declared: float | None, interim: float | None
) -> Iterator[tuple[Floor, Sequence[DayQuality]]]:
    """Each floor, and the days that are held to it."""
    if declared is not None:
        yield Floor(declared), days
        return
    if interim is not None:
        yield Floor(interim), days[:LEAST_REFERENCE_DAYS]
    # The first floor stays on for a week after the second starts, or a drop in the second's last reference
    # days would be learned as normal.
    for reference, until in ((LEAST_REFERENCE_DAYS, REFERENCE_DAYS + 7), (REFERENCE_DAYS, None)):
        if len(days) > reference and (floor := learn_floor(*_counts(days[:reference]))):
            yield floor, days[reference:until]


def _counts(days: Sequence[DayQuality]) -> tuple[list[float], list[float]]:
    return [(day.rate or 0) * day.effective_rows for day in days], [day.effective_rows for day in days]


def failing_rows_path(store: Store, alarm: DriftAlarm) -> Path:
    return store.project.memos_dir / "reports" / f"{alarm.name}-rows.csv"
