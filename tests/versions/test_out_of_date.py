"""The gate, the planner and Dagster agree on what is out of date."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.loader import LoadingContextForTest

from evalchef_pipelines import assets
from evalchef_pipelines.calibration import Calibration
from evalchef_pipelines.config.sources import Source
from evalchef_pipelines.decisions import inputs
from evalchef_pipelines.decisions.gate import read_gate
from evalchef_pipelines.decisions.project import decide_all
from evalchef_pipelines.definitions import build_definitions, built_in_settings
from evalchef_pipelines.judging import judge_parts, parts_to_judge
from evalchef_pipelines.planning.work import JOB, Cause, Group, Launch, Work
from evalchef_pipelines.replay import Replay
from evalchef_pipelines.sources import days_to_sample, sample_days
from evalchef_pipelines.sources.versions import address_version
from tests.monitoring.world import World, causes
from tests.support import suites

PROJECT = f"""
[project]
name = "test"
start = 2026-03-02
[traffic]
url = "sqlite:///logs.db"
table = "logs"
columns.output = "answer"
{suites.EXACT_MATCH}{suites.comparison_toml(on="traffic", window_days=1)}
"""
EDITS = {
    "table": ('table = "logs"', 'table = "worse"'),
    "where": ('table = "logs"', 'table = "logs"\nwhere = "arm = \'old\'"'),
    "output": ('"answer"', '"draft"'),
    "url": ("logs.db", "worse.db"),
}


def at(day):
    return lambda: datetime(2026, 3, day, 12, tzinfo=UTC)


def read_and_decide(store):
    sample_days(store, days_to_sample(store))
    judge_parts(store, parts_to_judge(store), run="test")
    decide_all(store)
    return read_gate(store).decision


def reason(store):
    return read_gate(store).comparisons[0].reasons[0]


@pytest.fixture
def passed(make_store):
    store = make_store(PROJECT, clock=at(3))
    rows = [(f"{arm}{n}", arm, f"Q{n}", "yes" if arm == "old" else "no") for arm in ("old", "new") for n in range(150)]
    with closing(sqlite3.connect(store.project.path("logs.db"))) as logs, logs:
        logs.execute("CREATE TABLE logs (id, arm, input, draft, time TEXT, answer, reference)")
        logs.executemany("INSERT INTO logs VALUES (?, ?, ?, ?, '2026-03-02 12:00:00', 'yes', 'yes')", rows)
        logs.execute("CREATE TABLE worse AS SELECT id, arm, input, time, draft AS answer, reference FROM logs")
        logs.execute("CREATE TABLE empty AS SELECT * FROM logs WHERE 0")
    shutil.copy(store.project.path("logs.db"), store.project.path("worse.db"))
    with closing(sqlite3.connect(store.project.path("worse.db"))) as logs, logs:
        logs.execute("UPDATE logs SET answer = draft")
    assert read_and_decide(store) == "PASS"
    return store


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_source_is_blind_until_it_is_read_again(passed, make_store, cli, edit):
    store = make_store(PROJECT.replace(*EDITS[edit]), root=passed.project.root, clock=at(3))
    assert cli("gate", "--project", store.project.root).code == 3
    decide_all(store)
    assert reason(store).endswith("Changed since: address." if edit == "url" else "Changed since: source.")
    if edit == "where":
        assert (read_and_decide(store), "earlier source" in reason(store)) == ("BLIND", True)
    else:
        assert read_and_decide(store) == "FAIL"


def test_rows_kept_from_an_earlier_source_pass_only_under_that_source(passed, make_store):
    store = make_store(PROJECT.replace('"logs"', '"empty"'), root=passed.project.root, clock=at(3))
    assert read_and_decide(store) == "BLIND"
    assert read_and_decide(replace(store, now=at(4))) == "BLIND"
    assert read_and_decide(replace(passed, now=at(4))) == "PASS"


def test_only_a_change_to_the_rows_of_its_window_puts_a_decision_out_of_date(passed):
    def log_and_read(name, day):
        with closing(sqlite3.connect(passed.project.path("logs.db"))) as logs, logs:
            logs.execute("INSERT INTO logs VALUES (?, 'new', 'Q', '', ?, 'no', 'yes')", (name, f"{day} 13:00:00"))
        sample_days(later, [datetime.fromisoformat(f"2026-03-0{number}").date() for number in (2, 3)])
        judge_parts(later, parts_to_judge(later), run="test")

    later = replace(passed, now=at(4))
    log_and_read("next", "2026-03-03")
    assert read_gate(later).decision == "PASS"
    log_and_read("late", "2026-03-02")
    assert reason(later).endswith("Changed since: rows.")


def test_the_gate_needs_neither_the_source_nor_its_address(passed, make_store):
    passed.project.path("logs.db").unlink()
    store = make_store(PROJECT.replace("sqlite:///logs.db", "${UNSET_URL}"), root=passed.project.root, clock=at(3))
    assert (read_gate(store).decision, days_to_sample(store)) == ("PASS", [])


@pytest.mark.parametrize(
    ("url", "is_same"),
    [
        ("postgresql+psycopg2://other:n3w%2Fone@db/logs?sslmode=require&password=x", True),
        ("postgresql://me:${UNSET_PASSWORD}@db/logs", True),
        ("postgresql://me:old@db/staging", False),
        ("postgresql://me:old@replica/logs", False),
        ("postgresql://me:old@db/logs?options=-csearch_path%3Dtest", False),
    ],
)
def test_a_new_login_is_the_same_source(url, is_same):
    old, new = (address_version("address", Source(url=one, table="t")) for one in ("postgresql://me:old@db/logs", url))
    assert (old == new) == is_same


def test_a_judge_found_untrusted_puts_its_decisions_out_of_date(make_store, monkeypatch):
    files = {"rubric.md": suites.RUBRIC, "cases.csv": suites.as_csv(suites.answers(9, old=bool, new=bool))}
    store = make_store(suites.SUITE + suites.BUILTIN_JUDGE + suites.comparison_toml(), files)
    suites.run_suite(store)
    monkeypatch.setattr(inputs, "calibrate_project", lambda store: Calibration(status="untrusted"))
    assert reason(store).endswith("Changed since: calibration.")


@pytest.fixture
def world(tmp_path):
    with closing(World(tmp_path / "world", compare=suites.comparison_toml("change", "a", "b", "traffic"))) as world:
        world.log(0, "a", rows=10)
        world.log(0, "b", rows=10)
        yield world


@pytest.mark.parametrize("steps", [("labels", "memos"), ("labels", "calibration", "comparisons", "memos")])
def test_materialising_some_steps_leaves_the_others_due(world, steps):
    world.settle(1)
    world.edit(monitoring="[monitoring]\nfloor = 0.9")
    for step in steps:
        getattr(assets, step).run(world.store, Launch(Cause.ASKED, "test"))
    assert causes(world.settle()) == [Cause.REFRESH]
    assert world.settle() == []


def test_a_crashed_replay_is_tried_again(world, monkeypatch):
    (world.root / "bot.py").write_text("def answer(text):\n    return text\n")
    replay = suites.comparison_toml("change", "a", "c", "replay")
    world.edit(compare=f'{replay}[arms.c]\npython = "bot:answer"\nconcurrency = 1\n')

    def crash(self):
        raise dg.Failure("Killed.")

    with monkeypatch.context() as patch:
        patch.setattr(Replay, "answers", crash)
        for _ in range(2):
            world.settle()
            world.wait(minutes=1)
    world.wait(minutes=5)
    assert any(Group.SUITE in work.groups for work in world.settle())
    assert read_gate(world.store).comparisons[0].n == 10


@pytest.mark.parametrize(
    ("edit", "reloads"),
    [
        ('[cluster]\nbroker_url = "${UNSET_BROKER}"', True),
        ('[coverage]\nspace = "openai/embedder"', True),
        ("[tune]", True),
        ("[budget]\ndaily_usd = 1", False),
    ],
)
def test_up_reloads_for_what_is_built_into_the_definitions(make_project, edit, reloads):
    toml = PROJECT.replace("[traffic]", 'state_url = "a"\ntables_url = "b"\n[suite]\npath = "cases.csv"\n[traffic]')
    before, after = (built_in_settings(make_project(text).config) for text in (toml, toml + edit))
    assert (before != after) == reloads


@pytest.mark.services
def test_dagster_shows_unsynced_only_when_an_input_has_changed(world):
    instance = dg.DagsterInstance.ephemeral()

    def unsynced_after(*assets):
        resources = {"store": world.store, "launch": Launch(Cause.ASKED, "test", days=(world.day(0),))}
        given = {name: dg.ResourceDefinition.hardcoded_resource(value) for name, value in resources.items()}
        definitions = build_definitions(world.store.project, given)
        definitions.resolve_job_def(JOB).execute_in_process(
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            asset_selection=[dg.AssetKey(name) for name in assets] or None,
            tags=Work(Cause.ASKED, frozenset(), (world.day(0),)).tags(),
        )
        graph = definitions.resolve_asset_graph()
        resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
        days = {key: str(world.day(0)) if graph.get(key).is_partitioned else None for key in graph.get_all_asset_keys()}
        return {key.path[0] for key, day in days.items() if resolver.get_status(key, day) is not StaleStatus.FRESH}

    assert unsynced_after() == set()
    world.wait(hours=1)
    assert unsynced_after("samples", "labels", "calibration", "comparisons") == set()
    world.edit(compare=suites.comparison_toml("change", "a", "b", "traffic", margin=0.2))
    assert unsynced_after("comparisons") == {"memos"}
    world.log(0, "b", rows=1)
    assert unsynced_after("samples") == {"judgements", "memos"}
