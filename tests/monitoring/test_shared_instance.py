"""The sensors on an instance that also has other people's runs. `tests/daemon` does the same with a real daemon."""

import time

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.test_utils import create_run_for_test

from evalchef_pipelines.definitions import placed
from evalchef_pipelines.planning.own_runs import OwnRuns, project_tag
from evalchef_pipelines.planning.run_requests import request_what_is_due
from evalchef_pipelines.sensors import alerts, run_control

Status = dg.DagsterRunStatus
PAID = {dg.AssetKey("judgements")}


@pytest.fixture
def world(make_world, inbox):
    return make_world(real_time=True, alerts=inbox.toml())


@pytest.fixture
def tick():
    with dg.instance_for_test({"run_coordinator": {"module": "dagster", "class": "QueuedRunCoordinator"}}) as instance:
        here = RegisteredCodeLocationOrigin("ours")
        yield dg.SensorEvaluationContext(None, instance=instance, repository_name="repo", code_location_origin=here)


def add_run(tick, status, location, job="pipeline", assets=(), tags=None):
    origin = location and RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "repo"), job)
    selection = set(map(dg.AssetKey, assets)) or None
    settings = {"status": status, "remote_job_origin": origin, "asset_selection": selection, "tags": tags}
    return create_run_for_test(tick.instance, job, **settings).run_id


def add_foreign_runs(tick, status):
    another_project = {"evalchef/project": "0123456789ab-01234567", "evalchef/cause": "run"}
    return [
        add_run(tick, status, "theirs"),
        add_run(tick, status, "theirs", "__ASSET_JOB", ["judgements"]),
        add_run(tick, status, "ours", "__ASSET_JOB", ["judgements", "orders"]),
        add_run(tick, status, "ours", "nightly"),
        add_run(tick, status, "ours", tags=another_project),
        *([] if status is Status.QUEUED else [add_run(tick, status, None, tags=one) for one in ({}, another_project)]),
    ]


def statuses(tick, runs):
    return {tick.instance.get_run_by_id(run).status for run in runs}


def test_a_halt_cancels_only_our_runs_and_backfills(world, tick):
    foreign = add_foreign_runs(tick, Status.QUEUED)
    own = [add_run(tick, Status.QUEUED, "ours"), add_run(tick, Status.QUEUED, "ours", "__ASSET_JOB", ["judgements"])]
    for name in ("ours", "theirs", "unstarted"):
        backfill = PartitionBackfill(name, BulkActionStatus.REQUESTED, False, {}, 0.0, asset_selection=list(PAID))
        tick.instance.add_backfill(backfill._replace(serialized_asset_backfill_data="{}"))
        if name != "unstarted":
            add_run(tick, Status.SUCCESS, name, "__ASSET_JOB", ["judgements"], {"dagster/backfill": name})
    ours = OwnRuns(tick, world.store, placed(world.store.project))

    assert run_control.cancel_paid_backfills(ours, PAID, "The cap.") == 1
    run_control.cancel_paid_runs(ours, PAID, "The cap.", None)

    assert tick.instance.get_backfill("ours").status is BulkActionStatus.CANCELING
    assert "The cap." in tick.instance.get_backfill("ours").error.message
    assert (statuses(tick, foreign), statuses(tick, own)) == ({Status.QUEUED}, {Status.CANCELED})


def test_only_our_runs_are_waited_for_failed_when_dead_and_alerted_on(world, tick, monkeypatch):
    foreign = add_foreign_runs(tick, Status.STARTED)
    add_foreign_runs(tick, Status.FAILURE)
    place = placed(world.store.project)
    alerts(tick, world.store, place)
    assert world.events("run_failed") == []
    assert "under way" not in request_what_is_due(tick, world.store, place).skip_message

    own = add_run(tick, Status.STARTED, None, tags=project_tag(world.store))
    assert request_what_is_due(tick, world.store, place).skip_message == f"Run {own[:8]} is under way."
    later = time.time() + 60
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        run_control.fail_dead_runs(OwnRuns(tick, world.store, place))
    assert (statuses(tick, foreign), statuses(tick, [own])) == ({Status.STARTED}, {Status.FAILURE})
    alerts(tick, world.store, place)
    assert [event.subject for event in world.events("run_failed")] == [own]
