"""Through the command line and Dagster, as a user runs it."""

import json
import re
from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl
import pytest

from tests.support.provider import Provider, Reply, verdict
from tests.support.suites import EXACT_MATCH, RUBRIC, SUITE, answers, as_csv, comparison_toml, fill_in

pytestmark = pytest.mark.services  # too slow for `make test`

JUDGE = '\n[judge]\nmodel = "openai/judge"\nrubric = "rubric.md"\n'
START = datetime.now(UTC).date() - timedelta(days=3)


def traffic_project(make_project, rows, more, columns=""):
    toml = f"""
[project]
name = "test"
start = {START}

[traffic]
url = "duckdb:///logs.duckdb"
table = "answers"
per_day = 1000
{columns}
{more}"""
    project = make_project(toml, {"rubric.md": RUBRIC})
    noon = datetime.combine(START, datetime.min.time(), UTC) + timedelta(hours=12)
    rows = rows.with_columns(time=noon + pl.duration(days=pl.int_range(pl.len()) % 3))
    with duckdb.connect(project.path("logs.duckdb")) as connection:
        connection.from_arrow(rows.to_arrow()).create("answers")
    return ("--project", project.root)


def small_log():
    return pl.DataFrame(answers(90, bot=lambda i: i % 3)).rename({"item": "id"})


def test_recorded_gpt4_verdicts_calibrate_to_the_published_agreement(make_project, cli, public_data, tmp_path):
    rows = pl.read_csv(public_data / "nq301/answers.csv").drop_nulls("judge_gpt4")
    rows = rows.with_columns(input=pl.format("{} [#{}]", "input", "answer_id"))
    recorded = {row["answer_id"]: row for row in rows.to_dicts()}

    def row_of(text):
        return recorded[int(re.search(r"\[#(\d+)\]", text)[1])]

    with Provider(lambda call: verdict(Correctness=row_of(call.prompt)["judge_gpt4"] == 1)) as provider:
        log = rows.select("input", "reference", "output", id="answer_id")
        project = traffic_project(make_project, log, JUDGE + provider.toml())
        assert cli("rubric", "approve", *project).code == 0
        assert cli("run", *project, "--json").json["scored"] == len(provider.calls) == 1487
        cli("label", "plan", "--n", 2000, "--out", tmp_path / "labels.csv", *project)
        assert fill_in(tmp_path / "labels.csv", lambda row: str(row_of(row["input"])["human"])) == 1487
        assert cli("label", "import", tmp_path / "labels.csv", *project).code == 0
        found = cli("calibrate", *project, "--json").json
        assert [round(found[name]["estimate"], 3) for name in ("kappa", "tpr", "tnr")] == [0.695, 0.832, 0.867]
        assert (cli("run", *project).code, len(provider.calls)) == (0, 1487)


def test_a_real_model_swap_as_a_suite_fails_the_gate(make_project, cli, public_data):
    toml = f"""
[project]
name = "primes"

[suite]
path = {json.dumps(str(public_data / "llmdrift/prime.parquet"))}
columns = {{ item = "item_id", arm = "system", output = "parsed" }}
"""
    root = make_project(toml + EXACT_MATCH + comparison_toml(baseline="gpt-4-0314", candidate="gpt-4-0613")).root
    assert cli("run", "--project", root).code == 0
    gate = cli("gate", "change", "--project", root, "--json", "--junit", root / "report.xml")
    figures = [gate.json["baseline"]["rate"], gate.json["candidate"]["rate"], *gate.json["difference"].values()]
    assert (gate.code, [round(100 * figure, 1) for figure in figures]) == (1, [84.0, 51.1, -32.9, -37.3, -28.3])
    assert "<failure" in (root / "report.xml").read_text()
    assert "gpt-4-0613 is worse" in cli("memo", "--project", root).out
    assert cli("verify", "--project", root).code == 0


def test_a_run_stops_at_the_cap_and_the_next_pays_only_for_the_rest(make_project, cli):
    # Each call costs 200 tokens at $2 a million, so the 90 rows cost $0.036.
    with Provider(lambda call: Reply(verdict(Correctness=True), output_tokens=200), input_price=0) as provider:
        more = JUDGE + "max_output_tokens = 200\n" + provider.toml() + "[budget]\ndaily_usd = 0.012\n"
        project = traffic_project(make_project, small_log(), more)
        assert (cli("run", *project).code, len(provider.calls)) == (6, 0)
        cli("rubric", "approve", *project)
        assert cli("run", "--dry-run", *project, "--json").json["new_calls"] == 90

        capped = cli("run", *project, "--json")
        assert (capped.code, capped.json["deferred"]) == (4, 60)
        assert provider.usd <= 0.012
        status = cli("status", *project, "--json").json
        assert (status["halted"], status["spend"]["today_usd"]) == (True, pytest.approx(provider.usd))

        settings = project[1] / "evalchef.toml"
        settings.write_text(settings.read_text().replace("0.012", "1"))
        assert (cli("run", *project).code, len(provider.calls)) == (0, 90)
        counts = cli(
            "sql", "SELECT count(*) AS n FROM judgements JOIN samples USING (id) WHERE passed", *project, "--json"
        )
        assert counts.json == [{"n": 90}]


@pytest.mark.parametrize(
    ("columns", "more", "said"),
    [
        ('columns = { output = "outptu" }', "", 'Did you mean "output"'),
        ("per_dya = 5", "", 'Did you mean "per_day"'),
        ("", comparison_toml(on="traffic", baseline="bot", candidate="bott"), 'Did you mean "bot"'),
    ],
)
def test_a_wrong_column_key_or_arm_names_the_fix(make_project, cli, columns, more, said):
    project = traffic_project(lambda toml, files: lenient(make_project, toml), small_log(), EXACT_MATCH + more, columns)
    for command in ("run", "doctor"):
        outcome = cli(command, *project)
        assert (outcome.code, said in outcome.err + outcome.out, "Traceback" in outcome.err) == (2, True, False)


def lenient(make_project, toml):
    """A project whose settings are written without being loaded."""
    project = make_project()
    project.path("evalchef.toml").write_text(toml)
    return project


def test_a_wrong_table_names_the_fix(make_project, cli):
    project = traffic_project(make_project, small_log(), EXACT_MATCH)
    settings = project[1] / "evalchef.toml"
    settings.write_text(settings.read_text().replace('"answers"', '"answer"'))
    outcome = cli("run", *project)
    assert (outcome.code, 'Did you mean "answers"' in outcome.err) == (2, True)


def test_a_judge_that_is_gone_gives_exit_7_and_no_decision(make_project, cli):
    with Provider(lambda call: Reply("no such model", status=404)) as provider:
        files = {"cases.csv": as_csv(answers(30, old=lambda i: 1, new=lambda i: 1)), "rubric.md": RUBRIC}
        project = ("--project", make_project(SUITE + JUDGE + provider.toml() + comparison_toml(), files).root)
        cli("rubric", "approve", *project)
        assert (cli("run", *project).code, cli("gate", *project).code) == (7, 3)


def test_the_demo_finds_its_planted_regression(cli, tmp_path):
    found = cli("demo", tmp_path / "demo", "--json").json
    assert found["decision"] == "FAIL"
    assert all(found[name]["low"] < found["planted"] < found[name]["high"] for name in ("difference", "corrected"))
    assert "synthetic" in (tmp_path / "demo/memos/model-swap.md").read_text()
    assert cli("gate", "model-swap", "--project", tmp_path / "demo").code == 1
