"""Sensors look at the store, not at a cursor, so a missed tick loses nothing."""

import os
from collections.abc import Callable

import dagster as dg

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.run_requests import TickResult, evaluate
from evalchef_pipelines.planning.work import JOB
from evalchef_pipelines.store import Store

from .alerts import alerts
from .batches import batches
from .reconcile import catch_up, judge_swap, model_swap
from .spend_cap import spend_cap

INTERVAL_VARIABLE = "EVALCHEF_SENSOR_SECONDS"
# Ticks are most of what an idle daemon costs. A swap is noticed within a minute of being read.
_SECONDS = {"model_swap": 45, "batches": 120}
_USUAL_SECONDS = 60


def _seconds_between_ticks(sensor: str) -> int:
    chosen = os.environ.get(INTERVAL_VARIABLE) or str(_SECONDS.get(sensor, _USUAL_SECONDS))
    if not chosen.isdecimal() or not int(chosen):
        raise InputError(f'{INTERVAL_VARIABLE} is "{chosen}". Set it to a whole number of seconds, or unset it.')
    return int(chosen)


def sensors_for(place: Placement) -> list[dg.SensorDefinition]:
    def define(
        function: Callable[[dg.SensorEvaluationContext, Store, Placement], TickResult], job: str | None = None
    ) -> dg.SensorDefinition:
        return dg.sensor(
            job,
            name=place.name(function.__name__),
            description=function.__doc__,
            minimum_interval_seconds=_seconds_between_ticks(function.__name__),
            default_status=dg.DefaultSensorStatus.RUNNING,
            tags=place.tags,
        )(lambda context: evaluate(function, context, place))

    launchers = [define(function, place.name(JOB)) for function in (catch_up, model_swap, judge_swap)]
    return [*launchers, define(spend_cap), define(batches), define(alerts)]
