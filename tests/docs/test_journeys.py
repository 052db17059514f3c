"""Follows the manual's pages to the letter, with a scripted provider in place of the real one."""

import os
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy as sa

from evalchef_pipelines.sources.files import write_sheet
from tests.support.provider import API_KEY, Provider, Reply, verdict
from tests.support.suites import BUILTIN_JUDGE, RUBRIC, SUITE, answers, as_csv, fill_in, is_right, run_suite

DOCS = Path(__file__).parents[2] / "docs"
PASSWORD = "made-up-password-4242"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = []

    def run(block):
        outcomes = [cli(*shlex.split(os.path.expandvars(line))[1:]) for line in block.splitlines()]
        said.extend(outcome.out + outcome.err for outcome in outcomes)
        return [outcome.code for outcome in outcomes]

    run.said = said
    return run


def truthfully(row):
    return "pass" if is_right(row["output"]) else "fail"


def write_logs(url):
    """Two weeks, with a swap in the middle to a model that is eight points worse."""
    start = datetime.now(UTC) - timedelta(days=15)
    rows = answers(700, **{"model-a": lambda i: i % 25, "model-b": lambda i: i % 25 > 2})
    log = [
        {
            "request_id": f"r{number}",
            "created_at": start + timedelta(days=number // 100),
            "model": row["arm"],
            "question": row["input"],
            "answer": row["output"],
        }
        for number, row in enumerate(rows)
    ]
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        columns = "request_id text, created_at timestamptz, model text, question text, answer text"
        connection.exec_driver_sql(f"CREATE TABLE answers ({columns})")
        connection.execute(sa.table("answers", *map(sa.column, log[0])).insert(), log)
    return log


@pytest.mark.services
def test_logs_in_postgres_and_a_spreadsheet_lead_to_a_memo_that_holds_no_secret(
    follow, postgres_url, tmp_path, monkeypatch
):
    graded = [
        {"Request ID": row["request_id"], "Verdict": truthfully({"output": row["answer"]})}
        for row in write_logs(postgres_url)[::23]
    ]
    write_sheet(pl.DataFrame(graded[:60]), tmp_path / "graded.xlsx")
    monkeypatch.setenv("LOGS_URL", postgres_url.replace("+psycopg2", "").replace("@", f":{PASSWORD}@"))
    monkeypatch.setenv("JUDGE_KEY", API_KEY)
    point, first, draft, check, run, draw, decide = blocks("getting-started.md", "sh")

    assert follow(point) == [0]
    monkeypatch.setenv(re.search(r"Export it as (\w+)", follow.said[0])[1], PASSWORD)
    assert follow(first) == [0]
    sheet = pl.read_excel(tmp_path / "first.xlsx", infer_schema_length=0)
    is_good = pl.col("output").map_elements(lambda text: bool(is_right(text)), pl.Boolean)
    marks = {"verdict": is_good.cast(pl.String), "note": pl.when(~is_good).then(pl.lit("The code is missing"))}
    write_sheet(sheet.with_columns(**marks), tmp_path / "first.xlsx")
    assert follow(draft) == [0, 0]
    (tmp_path / "rubrics/quality.md").write_text(RUBRIC)

    def judge(call):
        return verdict(Correctness=bool(re.search(r"The code is \d{4}", call.prompt)))

    with Provider(judge) as provider:
        settings = tmp_path / "evalchef.toml"
        model = provider.toml("openai/gpt-6-luna", api_key="${JUDGE_KEY}")
        settings.write_text(settings.read_text().replace('"builtin"', '"openai/gpt-6-luna"') + model)
        assert (follow(check), provider.calls) == ([0, 0, 0], [])

        provider.script = lambda call: Reply(f"Incorrect API key provided: {API_KEY}", status=401)
        assert follow("evalchef run") == [7]
        provider.script = judge
        assert follow(run) == [0, 0, 0, 0]
        assert follow("evalchef label import graded.xlsx") == [0]
        assert follow("evalchef gate") == [3]
        assert follow(draw) == [0]
        assert 20 < fill_in(tmp_path / "labels.xlsx", truthfully) <= 80  # some are labelled already
        assert follow(decide) == [0, 1]

    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    tables = [pl.read_parquet(path).write_ndjson().encode() for path in tmp_path.rglob("*.parquet")]
    assert any(b"Incorrect API key" in content for content in written), "Dagster's events were not searched"
    for content in [*written, *tables, *map(str.encode, follow.said)]:
        assert API_KEY.encode() not in content
        assert PASSWORD.encode() not in content


def test_the_page_on_comparing(follow, tmp_path, capsys):
    rows = pl.DataFrame(answers(300, old=lambda i: i % 10, new=lambda i: i % 3)).with_columns(
        score=pl.col("output").str.contains(r"\d{4}"), topic=pl.col("topic").replace("odd", "billing")
    )
    rows.with_columns(label=pl.when(pl.col("item") < "q0060").then("score")).write_csv(tmp_path / "results.csv")
    assert follow(blocks("comparing.md", "sh")[0]) == [1, 1, 0]
    exec(blocks("comparing.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("FAIL {'estimate': -0.23")


def test_the_pages_on_labels_tables_and_agents(follow, make_store, tmp_path):
    files = {
        "cases.csv": as_csv(answers(100, bot=lambda i: i % 4)),
        "rubric.md": RUBRIC,
        "revised.md": RUBRIC + "Be kind.",
    }
    run_suite(make_store(SUITE + BUILTIN_JUDGE, files, root=tmp_path))
    draw, *rest = blocks("labels.md", "sh")
    assert (follow(draw), fill_in(tmp_path / "labels.xlsx", truthfully)) == ([0], 40)
    assert (
        follow(
            "".join(
                [*rest, "evalchef rubric diff revised.md\n", *blocks("tables.md", "sh"), *blocks("automation.md", "sh")]
            )
        )
        == [0] * 6
    )
    assert "name: evalchef" in (tmp_path / ".agents/skills/evalchef/SKILL.md").read_text()
