import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from evalchef_pipelines.api import packs
from evalchef_pipelines.config import load_project
from evalchef_pipelines.judging import check_judging
from evalchef_pipelines.scaffold import source_preview
from evalchef_pipelines.sources import check_sources
from evalchef_pipelines.sources.reader import TrafficReader
from evalchef_pipelines.sources.suite import read_suite
from evalchef_pipelines.store import open_store
from tests.sources.engines import create_table
from tests.sources.logs import write_duckdb

TASKS = ["agent", "classification", "extraction", "rag", "retrieval", "summary"]
TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
MAPPED = {"id": "request_id", "time": "created_at", "arm": "model", "input": "question", "output": "answer"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def logs(days):
    """Four rows a day up to yesterday, with a change of model halfway."""
    return pl.DataFrame(
        {
            "request_id": f"r{n}",
            "created_at": TODAY - timedelta(days=days) + timedelta(hours=6 * n),
            "model": "zeta" if n < 2 * days else "alpha",
            "question": f"Where is order {n}?",
            "answer": f"Order {n} is on its way.",
            "topic": f"t{n % 2}",
        }
        for n in range(4 * days)
    )


def first_day_of(root):
    project = load_project(root)
    return TrafficReader(project, project.config.traffic).read(project.config.project.start, {}).rows


def config_for(cli, table, name="logs.csv"):
    {"csv": table.write_csv, "jsonl": table.write_ndjson}[name.partition(".")[2]](name)
    assert cli("init", "--from", name).code == 0
    return load_project(Path.cwd()).config


@pytest.mark.parametrize("odd", ["r1", None])
def test_one_retried_or_blank_id_does_not_make_logs_a_suite(cli, odd):
    table = logs(20)
    assert config_for(cli, table.with_columns(table["request_id"].scatter(0, odd))).traffic.columns.id == "request_id"


def test_the_control_is_the_baseline_and_arms_before_the_start_are_not_compared(cli):
    model = ["retired"] * 40 + ["treatment", "control"] * 100
    [comparison] = config_for(cli, logs(60).with_columns(model=pl.Series(model))).comparisons
    assert (comparison.baseline, comparison.candidate) == ("control", "treatment")


def test_the_model_is_found_inside_a_logged_request(cli):
    table = logs(4).with_columns(request=pl.struct("model", prompt="question")).drop("model", "question")
    config = config_for(cli, table, "logs.jsonl")
    assert (config.traffic.columns.arm, config.comparisons[0].candidate) == ("request.model", "alpha")
    assert {row["arm"] for row in first_day_of(Path.cwd())} == {"zeta"}


@pytest.mark.parametrize("task", TASKS)
def test_every_task_starts_a_project_that_can_be_scored(cli, tmp_path, task):
    assert [pack.manifest.name for pack in packs().packs] == TASKS
    written = cli("init", "new", "--task", task, "--json").json["files"]
    assert all((tmp_path / "new" / name).is_file() for name in written)
    store = open_store(load_project(tmp_path / "new"))
    config, [comparison] = store.project.config, store.project.config.comparisons
    check_judging(store)
    store.close()
    assert config.judge or config.checks or config.metrics
    assert {row["arm"] for row in read_suite(store.project).rows} == {comparison.baseline, comparison.candidate}


def test_nothing_of_the_users_is_overwritten(cli, tmp_path):
    (tmp_path / "cases.csv").write_text("input\nmine\n")
    (tmp_path / "dagster.yaml").write_text("mine")
    (tmp_path / ".gitignore").write_text("mine")
    assert "add --from" in cli("init").err
    assert cli("init", "--from", "cases.csv").code == 0
    assert "exists already" in cli("init").err
    assert [(tmp_path / name).read_text() for name in ("cases.csv", "dagster.yaml")] == ["input\nmine\n", "mine"]
    assert {"mine", ".evalchef/"} < set((tmp_path / ".gitignore").read_text().splitlines())


def in_sqlite(frame, root):
    with closing(sqlite3.connect(root / "app.db")) as database, database:
        database.execute(f"CREATE TABLE answers ({', '.join(frame.columns)})")
        rows = frame.with_columns(pl.col("created_at").dt.epoch("ms")).rows()
        database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)", rows)


def in_daily_files(frame, root):
    (root / "days").mkdir()
    for number, day in enumerate(frame.iter_slices(4)):
        day.write_parquet(root / f"days/{number:02}.parquet")


SAVED = {
    "logs.duckdb": lambda frame, root: write_duckdb(root, frame.to_dicts()),
    "duckdb:///logs.duckdb": lambda frame, root: write_duckdb(root, frame.to_dicts()),
    "app.db": in_sqlite,
    "logs.csv": lambda frame, root: frame.reverse().write_csv(root / "logs.csv", separator=";"),
    "days/*.parquet": in_daily_files,
}


@pytest.mark.parametrize("source", SAVED)
def test_logs_become_traffic_from_four_weeks_before_their_last_day(cli, tmp_path, monkeypatch, source):
    monkeypatch.setattr(source_preview, "_ROWS_LOOKED_AT", 100)
    SAVED[source](logs(40), tmp_path)
    found = cli("init", "evals", "--from", source, "--json").json
    assert found["columns"] == MAPPED | {"slices": ["topic"]}
    assert found["arms"] == ["zeta", "alpha"]
    assert [example["input"] for example in found["examples"]] == [f"Where is order {n}?" for n in range(3)]
    assert date.fromisoformat(found["start"]) == TODAY.date() - timedelta(days=29)
    assert sorted(row["id"] for row in first_day_of(tmp_path / "evals")) == ["r44", "r45", "r46", "r47"]


def test_three_mapped_rows_are_shown_and_logs_can_be_a_suite(cli, tmp_path):
    logs(2).write_csv("logs.csv")
    shown = cli("init", "--from", "logs.csv", "--suite").out
    assert [line.split(None, 2) for line in shown.splitlines() if line.startswith("output")] == [
        ["output", "answer", f"Order {n} is on its way."] for n in range(3)
    ]
    assert [row["item"] for row in read_suite(load_project(tmp_path)).rows] == [f"r{n}" for n in range(8)]


def test_a_classifiers_label_is_its_reference(cli):
    pl.DataFrame({"text": ["Hi", "Bye"], "label": ["a", "b"], "predicted_label": ["a", "a"]}).write_csv("test.csv")
    found = cli("init", "--task", "classification", "--from", "test.csv", "--json").json
    assert found["columns"] == {"input": "text", "output": "predicted_label", "reference": "label"}


def test_a_table_with_no_likely_input_is_one_edit_from_working(cli, tmp_path):
    (tmp_path / "fragen.csv").write_text("Frage\nWann?\nWo?\n")
    assert "name it as input. There are: Frage" in cli("init", "--from", "fragen.csv").out
    settings = tmp_path / "evalchef.toml"
    settings.write_text(
        settings.read_text().replace('# input = "the column that holds what was asked', 'input = "Frage')
    )
    assert len(read_suite(load_project(tmp_path)).rows) == 2


def test_litellms_table_is_known_by_its_columns(cli, tmp_path):
    request = json.dumps({"messages": [{"role": "user", "content": "Fee?"}]})
    response = json.dumps({"choices": [{"message": {"role": "assistant", "content": "Two"}}]})
    row = {"request_id": "r1", "startTime": TODAY - timedelta(days=1), "model": "m", "spend": 0.5}
    write_duckdb(tmp_path, [row | {"proxy_server_request": request, "response": response}])
    assert cli("init", "--from", "logs.duckdb", "--json").json["source"]["format"] == "litellm"
    assert [(row["input"], row["output"], row["cost_usd"]) for row in first_day_of(tmp_path)] == [("Fee?", "Two", 0.5)]


ASKED, RIGHT = "What is the monthly fee?", "It is two euros a month."
TRACE = {"trace_id": "t", "ts": 1793534400, "turns": [{"role": "user", "content": ASKED}]}
PROMPT = {"id": "1", "category": "fees", "prompt": ASKED, "criticality": "high", "expected_output_type": "free_text"}
REPLIES = {"baseline": {"output": "Two"}, "candidate": {"output": "Three"}}
ANSWERED = {**TRACE, "turns": [*TRACE["turns"], {"role": "assistant", "content": "Two"}]}
PEERS = {
    "fees.v1.jsonl": ({"example_id": "1", "question": ASKED, "answer": "Two", "expected": RIGHT}, ["Two"], RIGHT),
    "suite.json": ({"name": "s", "cases": [{"case_id": "1", "trace": ANSWERED, "expected": 1}]}, ["Two"], None),
    "corpus.json": ([PROMPT], [None], None),
    "replay.json": ({"format_version": 1, "records": [PROMPT | REPLIES]}, ["Two", "Three"], None),
    "examples.jsonl": ({"input": ASKED, "expected_output": RIGHT}, [None], RIGHT),
    "questions.csv": (f"case_id,question,expected\n1,{ASKED},{RIGHT}\n", [None], RIGHT),
    "results.csv": (f"case_id,question,baseline_answer,updated_answer\n1,{ASKED},Two,Three\n", ["Two", "Three"], None),
    "mine.csv": (f"case_id,question,answer\n1,{ASKED},Two\n", ["Two"], None),
}


@pytest.mark.parametrize("name", PEERS)
def test_another_tools_file_is_a_suite_with_no_edit(cli, tmp_path, name):
    content, outputs, reference = PEERS[name]
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    cli("init", "--from", name)
    rows = read_suite(load_project(tmp_path)).rows
    assert [(row["input"], row["output"], row["reference"]) for row in rows] == [(ASKED, o, reference) for o in outputs]


def test_the_rules_in_a_driftcut_file_become_checks(cli, tmp_path):
    record = PROMPT | REPLIES | {"required_substrings": "Two"}
    (tmp_path / "replay.json").write_text(json.dumps({"format_version": 1, "records": [record]}))
    cli("init", "--from", "replay.json")
    project = load_project(tmp_path)
    assert [(check.type, check.column) for check in project.config.checks] == [
        ("output_type", "expected_output_type"),
        ("required_text", "required_substrings"),
    ]
    assert read_suite(project).rows[0]["fields"]["required_substrings"] == ["Two"]


@pytest.mark.parametrize(
    ("name", "task", "note"),
    [
        ("banking77/queries.csv", "classification", "13,083 cases, and no recorded answers"),
        ("llmbar/pairs.parquet", "rag", "419 cases"),
        ("llmdrift/prime.parquet", "rag", "1,000 cases, and the recorded answers of gpt-3.5-turbo-0301, "),
        ("nq301/answers.csv", "rag", "1,490 cases"),
        ("nq301/systems.csv", "rag", "301 cases"),
    ],
)
def test_a_public_table_is_read_whole_with_no_edit(cli, tmp_path, public_data, name, task, note):
    cli("init", "--task", task, "--from", public_data / name)
    assert note in check_sources(load_project(tmp_path))[0]


def test_each_public_trace_is_traffic_with_no_edit(cli, tmp_path, public_data):
    paths = list(public_data.glob("traces/*.json"))
    assert len(paths) == 5
    for path in paths:
        [shown] = cli("init", path.stem, "--task", "rag", "--from", path, "--json").json["examples"]
        [row] = first_day_of(tmp_path / path.stem)
        assert all(row[name] == shown[name] for name in ("id", "arm", "input", "output"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--task", "sumary"], 'Did you mean "summary"?'),
        (["--from", "case.csv"], 'Did you mean "cases.csv"?'),
        (["--from", "cases.csv"], "has no rows"),
        (["--from", "cases.csv", "--table", "t"], "--table is for a database"),
        (["--table", "t"], "Add that"),
        (["--from", "two.db"], "Name the table with --table. The source has: a, b."),
        (["--from", "two.db", "--table", "c"], "no such table"),
        (["--from", "sqlite:///${UNSET_FOR_THIS_TEST}"], "which is not set"),
        (["--from", "http://127.0.0.1/logs.csv"], "download it first"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(cli, tmp_path, arguments, said):
    (tmp_path / "cases.csv").write_text("input,output\n")
    with closing(sqlite3.connect("two.db")) as database:
        database.executescript("CREATE TABLE a (x); CREATE TABLE b (x)")
    outcome = cli("init", "new", *arguments)
    assert (outcome.code, said in outcome.err, (tmp_path / "new").exists()) == (2, True, False), outcome.err


@pytest.mark.services
@pytest.mark.parametrize("form", ["{user}:s3cr#t/word@{rest}", "{user}@{rest}?password=s3cr%23tword"])
def test_a_servers_password_is_neither_written_nor_shown(cli, tmp_path, monkeypatch, postgres_url, form):
    create_table(postgres_url, time="TIMESTAMPTZ", naive="TIMESTAMP")
    user, rest = postgres_url.split("@")
    outcome = cli("init", "--from", form.format(user=user, rest=rest))
    assert "s3cr" not in outcome.out + (tmp_path / "evalchef.toml").read_text()
    assert "Export it as EVALCHEF_SOURCE_PASSWORD" in outcome.out
    monkeypatch.setenv("EVALCHEF_SOURCE_PASSWORD", "anything")
    assert first_day_of(tmp_path)


@pytest.mark.services
@pytest.mark.parametrize("task", TASKS)
def test_the_steps_that_init_names_lead_to_a_decision(cli, task):
    if "rubric approve" in cli("init", "--task", task).out:
        assert cli("rubric", "approve").code == 0
    assert cli("doctor").code == 0
    assert cli("run").code == 0
    decided = cli("gate", "change", "--json").json
    assert decided["candidate"]["rate"] < decided["baseline"]["rate"]
