"""Daily quality as a chart, with what happened along the way."""

from datetime import date, timedelta

from evalchef_pipelines.comparison.windows import days_in
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.memo.document import GradeChart, Section, TrendChart, TrendMark, TrendPoint
from evalchef_pipelines.monitoring.criteria import PASS_RATE, DriftSeries
from evalchef_pipelines.monitoring.drift import all_alarms
from evalchef_pipelines.monitoring.quality import criterion_series, daily_quality
from evalchef_pipelines.monitoring.swaps import recorded_swaps
from evalchef_pipelines.stats import Interval
from evalchef_pipelines.store import QUALITY, Store, day_of, traffic_part

TREND_DAYS = 56
_SUBJECTS = {
    "pass_rate": "Pass rate, as scored",
    "criterion": "Pass rate on {criterion}, as scored",
    "grade": "Mean grade on {criterion}, from {scale.low} to {scale.high}",
    "feedback": "Users' own feedback, as a share of the best",
}


def trend_chart(
    store: Store, *, last: date | None = None, floor: float | None = None, series: DriftSeries = PASS_RATE
) -> TrendChart:
    """The eight weeks up to `last`. Default: the last day that was measured."""
    measured = [day_of(entry.part) for entry in store.tables.entries(QUALITY)]
    last = last or max(filter(None, measured), default=store.today())
    days = days_in((last - timedelta(days=TREND_DAYS - 1), last))
    # An earlier pin may have had another scale.
    pin, unit = (current_pin(store).id, series.scale.grade) if series.scale else (None, float)
    points = [
        TrendPoint(day.day, day.arm, day.pin, Interval(*map(unit, (day.rate, day.low, day.high))))
        for day in daily_quality(store, map(traffic_part, days), pin, series)
        if day.rate is not None and day.low is not None and day.high is not None
    ]
    marks = [TrendMark(swap.day, f"Swap to {swap.candidate}") for swap in recorded_swaps(store).values()]
    marks += [TrendMark(alarm.day, "Drift alarm") for alarm in all_alarms(store) if alarm.series == series]
    shown = tuple(mark for mark in marks if mark.day in days)
    floor = floor or (store.project.config.monitoring.floor if series == PASS_RATE else None)
    subject = _SUBJECTS[series.kind].format_map(vars(series))
    return (GradeChart if series.scale else TrendChart)(subject, tuple(points), shown, floor and unit(floor))


def criterion_trends(store: Store) -> list[Section]:
    """A chart for each criterion that is watched."""
    charts = [trend_chart(store, series=series) for series in criterion_series(store, current_pin(store).id)]
    return [Section(chart.subject, (chart,)) for chart in charts]
