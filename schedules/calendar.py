from collections.abc import Callable

import dagster as dg

from evalchef_pipelines.planning.due import current_hold, weekly_work
from evalchef_pipelines.planning.midnight import note_daily_tick
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.run_requests import TickResult, evaluate, request, request_what_is_due
from evalchef_pipelines.planning.work import JOB, Cause
from evalchef_pipelines.store import Store


def daily(context: dg.ScheduleEvaluationContext, store: Store, place: Placement) -> TickResult:
    """Samples and judges the day that has just ended, looks again for late rows, and updates the decisions."""
    result = request_what_is_due(context, store, place, Cause.CATCH_UP)
    note_daily_tick(store)
    return result


def weekly(context: dg.ScheduleEvaluationContext, store: Store, place: Placement) -> TickResult:
    """Recalibrates the judge, draws the week's rows to label, and writes the weekly memo."""
    return request(store, place, weekly_work(store, current_hold(store)))


def schedules_for(place: Placement, timezone: str) -> list[dg.ScheduleDefinition]:
    def define(
        function: Callable[[dg.ScheduleEvaluationContext, Store, Placement], TickResult], cron: str
    ) -> dg.ScheduleDefinition:
        return dg.schedule(
            cron,
            name=place.name(function.__name__),
            description=function.__doc__,
            job_name=place.name(JOB),
            execution_timezone=timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            tags=place.tags,
        )(lambda context: evaluate(function, context, place))

    return [define(daily, "0 0 * * *"), define(weekly, "0 6 * * 1")]
