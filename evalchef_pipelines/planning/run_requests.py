"""Turns work into Dagster's terms, for the schedules and the sensors alike."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import dagster as dg

from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import EvalChefError, os_errors_explained
from evalchef_pipelines.planning.due import Idle, claim_work
from evalchef_pipelines.planning.materializations import note_upstream
from evalchef_pipelines.planning.own_runs import UNFINISHED, OwnRuns, Tick, project_tag
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.work import JOB, Cause, Work
from evalchef_pipelines.store import Store, open_store

TickT = TypeVar("TickT", bound=Tick)
TickResult = dg.RunRequest | dg.SkipReason

# What a run prints in the daemon's terminal. Its whole log is in the UI.
_FAULTS_ONLY = {"loggers": {"console": {"config": {"log_level": "WARNING"}}}}


def evaluate(function: Callable[[TickT, Store, Placement], TickResult], tick: TickT, place: Placement) -> TickResult:
    """Opens the project anew. A fault that the user can mend is the tick's whole message."""
    try:
        with os_errors_explained(), closing(open_store(place.load())) as store:
            return function(tick, store, place)
    except EvalChefError as error:
        return dg.SkipReason(scrub(str(error)))


def request(store: Store, place: Placement, work: Work) -> dg.RunRequest:
    priority = -1 if work.cause is Cause.JUDGE_SWAP else 0 if place.is_embedded else 1
    return dg.RunRequest(
        asset_selection=place.selection(work),
        tags=work.tags() | {"dagster/priority": str(priority)} | project_tag(store),
        run_config=None if place.is_embedded else _FAULTS_ONLY,
    )


def request_what_is_due(tick: Tick, store: Store, place: Placement, *causes: Cause) -> TickResult:
    if under_way := OwnRuns(tick, store, place).matching(dg.RunsFilter(job_name=place.name(JOB), statuses=UNFINISHED)):
        return dg.SkipReason(f"Run {under_way[0].run_id[:8]} is under way.")
    note_upstream(tick, store, place)
    work = claim_work(store, *causes)
    return dg.SkipReason(work.reason) if isinstance(work, Idle) else request(store, place, work)
