import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.decisions.project import decide_all
from evalchef_pipelines.demo import agent_traffic
from evalchef_pipelines.demo.tour import run_agent_demo
from evalchef_pipelines.judging import judge_parts
from evalchef_pipelines.model.transcript import ToolCall
from evalchef_pipelines.sources import sample_suite
from evalchef_pipelines.sources.transcripts import transcript_of
from evalchef_pipelines.store import SAMPLES
from tests.sources.logs import DAY, MIDNIGHT, answers, toml, write_duckdb
from tests.support.suites import comparison_toml

pytestmark = pytest.mark.services


def test_tau_bench_gives_its_published_figures(cli, public_data, tmp_path):
    assert cli("init", tmp_path, "--from", public_data / "tau_bench/gpt-4o-airline.json").code == 0
    with evalchef.open(tmp_path) as project:
        project.run()
        rows = project.table("samples").to_dicts()
        assert (len(rows), sum(len(list(transcript_of(row).of_type(ToolCall))) for row in rows)) == (200, 1_164)
        assert project.table("criteria").filter(name="tool_calls")["passed"].sum() == 76
        [arm] = project.reliability(score="reward").arms
        assert [round(one.estimate, 3) for one in arm.pass_k] == [0.420, 0.273, 0.220, 0.200]


def test_a_prompt_that_loops_opens_its_own_comparison_and_fails_with_no_label(tmp_path):
    shown = run_agent_demo(tmp_path / "demo", lambda line: None)
    found = shown.comparison
    assert (found.decision, found.basis, found.candidate.arm) == ("FAIL", "checks", "model-a/v2")
    assert [(part.column, part.candidate) for part in found.changed_parts] == [("prompt_version", "v2")]
    assert [tool.name for tool in found.conduct.tools if tool.moved == "more"] == [agent_traffic.LOOPING_TOOL]
    assert f"calls {agent_traffic.LOOPING_TOOL}" in Path(shown.memo).read_text()

    # Its conversations are labelled, held against a suite, mined and replayed as answers are.
    (shown.folder / "cases.jsonl").write_text(json.dumps({"item": "1", "input": ["Where is my kettle?", "It is 4."]}))
    (shown.folder / "app.py").write_text("def answer(text):\n    return 'No.'\n")
    with (shown.folder / "evalchef.toml").open("a") as settings:
        settings.write(
            '[suite]\npath = "cases.jsonl"\nunit = "conversation"\n'
            '[arms.idle]\npython = "app:answer"\nmax_cost_usd = 0\n'
            '[[comparisons]]\nname = "idle"\non = "replay"\nbaseline = "model-a/v1"\ncandidate = "idle"\nmax_cases = 40'
        )
    with evalchef.open(shown.folder) as project:
        project.run()
        replayed = project.gate("idle").comparisons[0]
        assert (replayed.decision, replayed.n, replayed.candidate.rate) == ("FAIL", 40, 0)
        assert all(len(json.loads(case.input)) == 2 for case in project.mine_cases(3, anywhere=True).proposed)


def test_init_proposes_conversations_and_an_arm_of_two_columns(cli, tmp_path):
    agent_traffic.generate(DAY).with_columns(thumbs=pl.lit("up")).write_parquet(tmp_path / "calls.parquet")
    assert cli("init", tmp_path / "new", "--from", tmp_path / "calls.parquet").code == 0
    config = evalchef.open(tmp_path / "new").config
    columns = config.traffic.columns
    assert (config.traffic.unit, columns.arm, columns.feedback) == (
        "conversation",
        ("model", "prompt_version"),
        "thumbs",
    )
    assert (config.comparisons[0].candidate, config.checks[-1].column) == ("model-a/v2", "expected_calls")


def test_feedback_is_compared_and_watched_but_decides_nothing_and_is_no_label(make_project):
    def thumb(n):
        return None if n % 2 else n % 10 < (8 if n < 2_400 else 2)

    rows = answers(4_000, time=lambda n: MIDNIGHT + timedelta(days=n // 200), thumb=thumb)
    rows = [
        {**row, "model": "m" if n < 2_400 else "n", "prompt": "v1" if n < 2_400 else "v2"} for n, row in enumerate(rows)
    ]
    settings = '[traffic.columns]\nfeedback = "thumb"\narm = {arm}\n[[checks]]\ntype = "not_empty"'
    swapped, steady = (make_project(toml(settings.format(arm=arm))) for arm in ('["model", "prompt"]', '"arm"'))
    for project in (swapped, steady):
        write_duckdb(project.root, rows)
    last = DAY + timedelta(days=19)
    [found] = evalchef.open(swapped.root).run(last=last).gate.comparisons
    assert found.decision == "PASS"
    assert {"parts_changed", "feedback_fell"} <= {finding.code for finding in found.findings}
    said = found.feedback
    assert [said.baseline.score.estimate, said.candidate.score.estimate] == pytest.approx([0.8, 0.2])
    assert (said.candidate.response_rate.estimate, said.candidate.responses) == (0.5, 700)
    with evalchef.open(steady.root) as project:
        project.run(last=last)
        assert [alarm.series.kind for alarm in project.gate().alarms] == ["feedback"]
        assert project.table("labels").is_empty()


NOT_EMPTY, NO_LOOP = (f'[[checks]]\ntype = "{kind}"\n' for kind in ("not_empty", "no_loop"))


@pytest.mark.parametrize(
    ("more", "protected", "decision"),
    [
        ("", "", "BLIND"),
        (NOT_EMPTY, "", "PASS"),
        (NOT_EMPTY + NO_LOOP, "protect_criteria = { no_loop_2 = 0.05 }", "BLIND"),
    ],
)
def test_checks_of_tool_calls_that_saw_no_call_pass_nothing_alone(make_store, more, protected, decision):
    cases = "item,arm,input,output\n" + "".join(
        f"{n},{arm},Why {n}?,{arm} {n}\n" for n in range(200) for arm in ("old", "new")
    )
    settings = '[project]\nname = "test"\n[suite]\npath = "cases.csv"\n[[checks]]\ntype = "no_loop"\n' + more
    store = make_store(settings + comparison_toml() + protected, {"cases.csv": cases})
    sample_suite(store)
    judge_parts(store, [entry.part for entry in store.tables.entries(SAMPLES)], run="test")
    [found] = decide_all(store).comparisons
    assert (found.decision, "no_tool_calls" in [finding.code for finding in found.findings]) == (decision, True)
