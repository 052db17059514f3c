"""Ends runs and backfills. Dagster does not mark these calls public. They are tested on a real daemon."""

import time
from collections.abc import Collection, Set

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill

from evalchef_pipelines.planning.halts import HALTED_TAG, cancel_backfill
from evalchef_pipelines.planning.own_runs import ASSET_JOB, UNFINISHED, OwnRuns
from evalchef_pipelines.planning.work import JOB, run_lock

_Status = dg.DagsterRunStatus
# How long a run may show no sign of life while none of its processes holds its lock.
_PATIENCE_SECONDS = {_Status.NOT_STARTED: 300, _Status.STARTING: 300, _Status.STARTED: 30, _Status.CANCELING: 30}


def cancel_paid_backfills(ours: OwnRuns, paid: Set[dg.AssetKey], reason: str) -> int:
    instance = ours.tick.instance

    def is_ours(backfill: PartitionBackfill) -> bool:
        # A backfill names assets and no code location, so only its runs show whose it is.
        runs = instance.get_runs(dg.RunsFilter.for_backfill(backfill.backfill_id))
        return set(backfill.asset_selection or ()) <= ours.place.keys and bool(runs) and all(map(ours.includes, runs))

    backfills = instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    costly = [backfill for backfill in backfills if _selects(backfill.asset_selection, paid) and is_ours(backfill)]
    for backfill in costly:
        cancel_backfill(instance, backfill, reason)
    return len(costly)


def cancel_paid_runs(ours: OwnRuns, paid: Set[dg.AssetKey], reason: str, grace: float | None) -> int:
    """Queued ones at once; running ones when a paid step has gone on for `grace` seconds, unless that is None."""
    instance, cancelled = ours.tick.instance, 0
    for run in ours.matching(dg.RunsFilter(statuses=UNFINISHED)):
        # A run with no origin is `evalchef run` in someone's terminal. It stops by itself.
        is_pipeline = run.remote_job_origin and run.job_name in (ours.place.name(JOB), ASSET_JOB)
        if not is_pipeline or not _selects(run.asset_selection, paid):
            continue
        if run.status is _Status.QUEUED or (grace is not None and _is_stuck(instance, run, paid, grace)):
            instance.report_engine_event(f"Cancelled at the spend cap. {reason}", run)
            instance.add_run_tags(run.run_id, {HALTED_TAG: reason})
            cancelled += instance.run_coordinator.cancel_run(run.run_id)
    return cancelled


def _selects(selection: Collection[dg.AssetKey] | None, paid: Set[dg.AssetKey]) -> bool:
    return bool(paid) and (selection is None or not paid.isdisjoint(selection))


def _is_stuck(instance: dg.DagsterInstance, run: dg.DagsterRun, paid: Set[dg.AssetKey], grace: float) -> bool:
    steps = {key.to_python_identifier() for key in paid}
    return run.status is _Status.STARTED and any(
        step.step_key in steps and step.end_time is None and time.time() - (step.start_time or time.time()) > grace
        for step in instance.get_run_step_stats(run.run_id)
    )


def fail_dead_runs(ours: OwnRuns) -> None:
    """A run whose process was killed would otherwise stay "started" for ever, and nothing else would launch."""
    instance, store = ours.tick.instance, ours.store
    for run in ours.matching(dg.RunsFilter(statuses=UNFINISHED)):
        # The user's executor may take minutes to start a step, with none of our processes alive meanwhile.
        if run.status not in _PATIENCE_SECONDS or (ours.place.is_embedded and run.job_name == ASSET_JOB):
            continue
        with store.locks.try_hold(run_lock(run.run_id)) as nobody_holds_it:
            if nobody_holds_it and _seconds_quiet(instance, run) > _PATIENCE_SECONDS[run.status]:
                instance.report_run_failed(run, "The run's process is gone. Its work will be taken up again.")


def _seconds_quiet(instance: dg.DagsterInstance, run: dg.DagsterRun) -> float:
    record = instance.get_run_record_by_id(run.run_id)
    events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    moments = [event.timestamp for event in events] + ([record.update_timestamp.timestamp()] if record else [])
    return time.time() - max(moments, default=0)
