"""Launches whatever the store shows to be due, one run at a time."""

import dagster as dg

from evalchef_pipelines.planning.midnight import awaits_daily_tick
from evalchef_pipelines.planning.own_runs import OwnRuns
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.run_requests import TickResult, request_what_is_due
from evalchef_pipelines.planning.work import Cause
from evalchef_pipelines.store import Store

from .run_control import fail_dead_runs


def catch_up(context: dg.SensorEvaluationContext, store: Store, place: Placement) -> TickResult:
    """Takes up missed days, late rows, deferred rows, failed runs, new labels and edited settings."""
    fail_dead_runs(OwnRuns(context, store, place))
    if awaits_daily_tick(store):
        return dg.SkipReason(f"A day has just ended. Its work is left to the schedule {place.name('daily')}.")
    return request_what_is_due(context, store, place, Cause.CATCH_UP, Cause.WEEKLY, Cause.REFRESH)


def model_swap(context: dg.SensorEvaluationContext, store: Store, place: Placement) -> TickResult:
    """When a new arm takes traffic, compares it with the arm that it replaced and writes a memo."""
    return request_what_is_due(context, store, place, Cause.MODEL_SWAP)


def judge_swap(context: dg.SensorEvaluationContext, store: Store, place: Placement) -> TickResult:
    """When the judge's pin changes, prices a backfill of recent days and launches it, newest first."""
    return request_what_is_due(context, store, place, Cause.JUDGE_SWAP)
