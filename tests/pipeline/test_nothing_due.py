"""A run does only what is due, and misses nothing that is."""

import resource
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.planning.work import spans_of
from evalchef_pipelines.runner.scope import work_for_run
from tests.monitoring.world import World, judge_by_reading, judged_by
from tests.support.provider import Provider
from tests.support.suites import EXACT_MATCH, SUITE, answers, as_csv, comparison_toml

TODAY = datetime.now(UTC).date()
pytestmark = pytest.mark.services


def test_a_second_run_starts_no_dagster_run_until_something_changes(tmp_path):
    with closing(World(tmp_path / "shop", start=TODAY - timedelta(days=2), real_time=True)) as world:
        world.log([0, 1], rows=10)
        project, history = evalchef.open(world.root), world.root / ".evalchef/dagster"

        def run():
            found = project.run().to_dict()
            return found["was_due"], found["scored"]

        assert run() == (True, 20)
        files = sorted(history.rglob("*"))
        assert (run(), sorted(history.rglob("*"))) == ((False, 20), files)
        world.log(1, rows=1)
        assert (run(), run()) == ((True, 21), (False, 21))
        next(world.root.glob("memos/**/*.html")).unlink()
        assert run() == (True, 21)
        world.edit(judge='[[checks]]\ntype = "not_empty"\n')
        assert (run(), run()) == ((True, 21), (False, 21))
        assert project.run(first=world.day(0)).to_dict()["was_due"]


def test_a_run_that_a_cap_stopped_is_not_taken_for_finished_and_doctor_prices_the_savings(tmp_path):
    with Provider(judge_by_reading) as provider:
        settings = {"judge": judged_by(provider), "budget": "[budget]\nrun_usd = 0.012"}
        with closing(World(tmp_path / "shop", start=TODAY - timedelta(days=1), real_time=True, **settings)) as world:
            world.log_exactly(0, "a", 20, wrong=5)
            project, runs = evalchef.open(world.root), []
            while not runs or runs[-1]["was_due"]:
                runs.append(project.run(check=False).to_dict())
            assert (runs[0]["halted"], runs[-1]["scored"], runs[-1]["usd"]) == (True, 20, 0)
            batches, tier, checks = next(one.notes for one in project.doctor().checks if one.name == "savings")
            assert "would save 50% of the judge's bill, $0.01 in" in batches
            assert ("at most 75%" in tier, "at most 25%" in checks) == (True, True)


def test_an_earlier_start_leaves_the_finished_days_between_alone(tmp_path):
    with closing(World(tmp_path / "shop", start=TODAY - timedelta(days=24), real_time=True)) as world:
        world.log(range(-1, 24), rows=2)
        project = evalchef.open(world.root)
        project.run()
        world.start -= timedelta(days=1)
        world.edit()
        oldest, newest = spans_of(work_for_run(world.store, None, None).days)
        assert (oldest, len(newest) < 5) == ((world.start,), True)
        assert (project.run().tally.scored, project.status().pending.days_to_sample) == (50, 0)


def test_under_a_memory_limit_the_memo_is_written_without_its_chart(make_project):
    root = make_project(
        SUITE + EXACT_MATCH + comparison_toml(),
        {"cases.csv": as_csv(answers(60, old=lambda i: 1, new=lambda i: i % 2))},
    ).root
    done = subprocess.run(
        [sys.executable, "-m", "evalchef_pipelines", "run", "--project", root],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (16 * 2**30,) * 2),
        capture_output=True,
        text=True,
        check=False,
    )
    page = (root / "memos/change.html").read_text()
    assert (done.returncode, "FAIL" in done.stdout, "FAIL" in page) == (0, True, True)
    assert ("could not be drawn" in page) != ('class="chart ' in page)
