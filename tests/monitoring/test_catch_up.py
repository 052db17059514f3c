"""Missed days, late rows, failed runs and silence."""

from datetime import date

import pytest

from evalchef_pipelines.calibration import stored_calibration
from evalchef_pipelines.labels import open_items, save_label
from evalchef_pipelines.planning.retries import MOST_TRIES
from evalchef_pipelines.planning.work import Cause, Group
from evalchef_pipelines.sinks.alerts import send_alerts
from evalchef_pipelines.sources import sample_days
from tests.monitoring.world import causes, judged_by
from tests.support.provider import Reply

pytestmark = pytest.mark.services  # too slow for `make test`


def test_missed_days_and_an_empty_day_are_one_run_and_then_nothing_is_due(make_world):
    world = make_world()
    world.log([0, 1, 3])
    world.settle(1)
    [work] = world.settle(4)
    assert work.days == tuple(map(world.day, range(4)))
    assert world.scored_by_day() == {0: 30, 1: 30, 3: 30}
    assert (world.settle(), world.idle, world.faults) == ([], "Everything is up to date.", [])


def test_a_late_row_and_a_late_output_are_picked_up_and_only_they_are_paid_for(make_world, provider):
    world = make_world(judge=judged_by(provider))
    world.log(0, rows=5)
    world.log(0, rows=1, output=None)
    world.settle(1)
    assert (world.scored_by_day(), len(provider.calls)) == ({0: 5}, 5)

    [quiet] = world.settle(1, hour=1)
    assert quiet.groups == {Group.TRAFFIC}

    world.rows[-1]["output"] = "good answer, late"
    world.log(0, rows=1)
    assert causes(world.settle(1, hour=2)) == [Cause.CATCH_UP, Cause.REFRESH]
    assert (world.scored_by_day(), len(provider.calls)) == ({0: 7}, 7)

    save_label(world.store, open_items(world.store)[0].label_id, "pass", labeller="test")
    assert causes(world.settle()) == [Cause.REFRESH]
    assert (stored_calibration(world.store).labels, len(provider.calls)) == (1, 7)


@pytest.mark.parametrize("start", [date(2026, 3, 7), date(2026, 10, 31)])
def test_a_clock_change_loses_no_row_and_counts_none_twice(make_world, start):
    world = make_world(start=start, zone="America/New_York")
    world.log(range(3), rows=50)
    world.settle(3)
    assert world.scored_by_day() == {0: 50, 1: 50, 2: 50}


def test_a_failing_run_is_tried_a_few_times_alerts_once_and_heals_the_next_day(make_world, inbox):
    world = make_world(alerts=inbox.toml())
    world.log([0, 1])
    (world.root / "logs.parquet").unlink()
    for _ in range(40):
        world.settle()
        world.wait(minutes=20)
    assert causes(world.runs).count(Cause.CATCH_UP) == MOST_TRIES
    assert "got nowhere" in world.idle
    assert len(inbox.of("run_failed")) == 1

    world.write_log()
    world.settle(2)
    assert world.scored_by_day() == {0: 30, 1: 30}


def test_labels_are_taken_in_while_a_failed_run_waits_for_its_next_try(make_world, provider):
    world = make_world(judge=judged_by(provider))
    world.log(0, rows=5)
    world.settle(1)
    (world.root / "logs.parquet").unlink()
    for hour in range(1, 5):
        world.settle(1, hour)
    save_label(world.store, open_items(world.store)[0].label_id, "pass", labeller="test")
    assert causes(world.settle(1, hour=5)) == [Cause.REFRESH]
    assert "tried again" in world.idle


def test_a_day_that_cannot_be_read_is_not_retried_for_ever_and_holds_up_no_backfill(make_world, provider):
    world = make_world(judge=judged_by(provider))
    world.log(0, rows=20, id=None)
    world.log(1, rows=4)
    world.settle(2)
    world.edit(judge=judged_by(provider, "openai/better"))
    for _ in range(21):
        world.settle()
        world.wait(minutes=20)
    assert world.scored_by_day() == {1: 4}
    assert world.runs.index(next(work for work in world.runs if work.cause is Cause.JUDGE_SWAP)) < 8
    retries = [work for work in world.runs if work.days == (world.day(0),)]
    assert 1 < len(retries) <= MOST_TRIES + 2  # the edit and the backfill each start the count again


def test_traffic_without_verdicts_fails_a_check_and_alerts(make_world, provider, inbox):
    provider.script = lambda call: Reply("No such model.", 404)
    world = make_world(judge=judged_by(provider), alerts=inbox.toml())
    world.log([0, 1], rows=3)
    world.go_to(2)
    sample_days(world.store, [world.day(0), world.day(1)])
    assert send_alerts(world.store).sent == 0  # a run that has only just read them
    for _ in range(3):
        world.settle()
        world.wait(minutes=1)
    assert world.checks["not_silent"] is False
    assert [post["summary"] for post in inbox.of("silence")] == ["The last 2 days have traffic but no verdicts."]


def test_two_days_without_a_run_or_without_traffic_each_alert_once(make_world, inbox):
    world = make_world(alerts=inbox.toml())
    world.log(0)
    world.settle(1)
    for day, hour in ((2, 12), (3, 1), (3, 2)):
        world.go_to(day, hour)
        send_alerts(world.store)
    assert [post["summary"] for post in inbox.posts] == [f"No run has finished since {world.day(1)} 00:05."]

    world.settle()
    assert world.checks["not_silent"] is False
    assert len(inbox.posts) == 2
    assert f"no traffic since {world.day(0)}" in inbox.posts[1]["summary"]
