"""Sensors look at the store, not at a cursor, so a missed tick loses nothing."""

from collections.abc import Callable

import dagster as dg

from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.run_requests import TickResult, evaluate
from evalchef_pipelines.planning.work import JOB
from evalchef_pipelines.store import Store

from .alerts import alerts
from .batches import batches
from .reconcile import catch_up, judge_swap, model_swap
from .spend_cap import spend_cap


def sensors_for(place: Placement) -> list[dg.SensorDefinition]:
    def define(
        function: Callable[[dg.SensorEvaluationContext, Store, Placement], TickResult],
        seconds: int,
        job: str | None = None,
    ) -> dg.SensorDefinition:
        return dg.sensor(
            job,
            name=place.name(function.__name__),
            description=function.__doc__,
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus.RUNNING,
            tags=place.tags,
        )(lambda context: evaluate(function, context, place))

    launchers = [define(function, 15, place.name(JOB)) for function in (catch_up, model_swap, judge_swap)]
    return [*launchers, define(spend_cap, 10), define(batches, 60), define(alerts, 15)]
