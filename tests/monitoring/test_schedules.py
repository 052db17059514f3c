from datetime import UTC, datetime, timedelta

import dagster as dg

from evalchef_pipelines.definitions import build_definitions


def tick(world, name):
    repository = build_definitions(world.store.project).get_repository_def()
    with (
        dg.DagsterInstance.local_temp(str(world.root)) as instance,
        dg.build_schedule_context(instance, repository_def=repository) as context,
    ):
        return repository.get_schedule_def(name).evaluate_tick(context)


def test_the_schedules_ask_for_what_is_due(make_world):
    world = make_world(start=datetime.now(UTC).date() - timedelta(days=2), real_time=True)
    [daily] = tick(world, "daily").run_requests
    assert daily.tags["dagster/asset_partition_range_start"] == str(world.day(0))
    assert {dg.AssetKey("judgements"), dg.AssetKey("memos")} <= set(daily.asset_selection)

    [weekly] = tick(world, "weekly").run_requests
    assert dg.AssetKey("weekly_memo") in weekly.asset_selection
    assert dg.AssetKey("samples") not in weekly.asset_selection
