import json
import random
from collections import Counter

import polars as pl
import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.memo import render_markdown
from tests.replay.projects import RUBRIC, SUITE, cases
from tests.support.provider import Provider, verdict


def scored(n=400, **arms):
    """Each arm is its pass rate, cost and latency. An item that one arm passes, every better arm passes too."""
    rows = [
        {"item": i, "arm": arm, "score": i < rate * n, "cost_usd": usd * (1 + i % 3 / 10), "latency_ms": ms + i % 50}
        for arm, (rate, usd, ms) in arms.items()
        for i in range(n)
    ]
    return pl.DataFrame(rows)


def test_the_cheapest_that_passes_is_recommended_and_a_best_is_named_only_beyond_luck():
    rows = scored(a=(0.8, 9, 900), b=(0.8, 2, 500), c=(0.9, 5, 400), d=(0.6, 1, 100), e=(0.81, 6, 450))
    found = evalchef.compare(rows, baseline="a", candidate=list("bcde"))
    assert [one.decision for one in found.candidates] == ["PASS", "PASS", "FAIL", "PASS"]
    assert (found.decision, found.recommended, found.best, found.beaten_by) == ("PASS", "b", "c", {"e": "c"})
    assert found.candidates[0].confidence == 1 - 0.05 / 4
    assert "beaten by c" in render_markdown(found)
    close = evalchef.compare(rows, baseline="a", candidate=["e", "b"])
    assert close.best is None
    assert "cannot be told apart. Cheapest first: b, e" in close.reasons[1]


def test_it_fails_only_when_every_candidate_does(cli, tmp_path):
    scored(a=(0.8, 1, 1), b=(0.6, 1, 1), c=(0.5, 1, 1)).write_csv(tmp_path / "all.csv")
    arguments = ("compare", tmp_path / "all.csv", "--baseline", "a", "--candidate", "b", "--candidate")
    found = cli(*arguments, "c", "--json")
    assert (found.code, found.json["best"], len(found.json["candidates"])) == (1, None, 2)
    assert "each candidate once" in cli(*arguments, "b").err


def test_with_no_label_the_table_gives_the_judges_own_change():
    rows = scored(a=(0.8, 1, 1), b=(0.9, 1, 1), c=(0.8, 1, 1))
    memo = render_markdown(evalchef.compare(rows, baseline="a", candidate=["b", "c"], evidence="audited"))
    [row] = (line for line in memo.splitlines() if line.startswith("| b | BLIND"))
    assert "| +10.0" in row


def test_with_a_judge_the_candidates_share_max_risk():
    rows = scored(a=(0.8, 1, 1), b=(0.8, 1, 1), c=(0.8, 1, 1)).with_columns(human="score")
    alone, among = (evalchef.compare(rows, baseline="a", candidate=arms, human="human") for arms in ("b", ["b", "c"]))
    allowed = [one.findings[0].facts["risk_allowed"] for one in (alone, among.candidates[0])]
    assert allowed[1] == pytest.approx(allowed[0] / 2)


@pytest.mark.parametrize("lines", ["", 'candidate = "b"\ncandidates = ["c"]', 'candidates = ["a", "b"]'])
def test_a_comparison_names_its_candidates_in_one_way(make_project, lines):
    with pytest.raises(InputError, match="candidate"):
        make_project(f'{SUITE}[[comparisons]]\nname = "x"\non = "suite"\nbaseline = "a"\n{lines}')


@pytest.mark.services
def test_nine_systems_in_one_command_have_the_files_own_rates(cli, public_data):
    file = public_data / "nq301/systems.csv"
    rows = pl.read_csv(file).filter(~pl.col("system").is_in(["EMDR2", "DPR"])).drop_nulls("human")
    others = [name for name in rows["system"].unique().sort() if name != "FiD"]
    named = [word for name in others for word in ("--candidate", name)]
    columns = ("--arm", "system", "--item", "item_id", "--score", "human")
    found = cli("compare", file, "--baseline", "FiD", *named, *columns, "--json").json["candidates"]
    assert len(found) == 9
    for one in found:
        pairs = rows.filter(system="FiD").join(rows.filter(system=one["candidate"]["arm"]), on="item_id")
        rates = pairs.select(pl.col("human", "human_right").mean()).row(0)
        assert (one["baseline"]["rate"], one["candidate"]["rate"]) == pytest.approx(rates)


BOT = """
import random

def answer(arm, loss):
    def ask(text):
        with open("calls", "a") as log:
            print(arm, text, file=log)
        hard, dice = random.Random(text).random() < 0.1, random.Random(arm + text).random()
        is_right = dice < 0.2 if hard else dice > 0.02 + loss / 0.9
        return {"output": f"{arm}: {'right' if is_right else 'wrong'}", "cost_usd": {"b": 2e-4}.get(arm, 1e-4)}
    return ask

a, b, c, d = answer("a", 0), answer("b", 0), answer("c", 0), answer("d", 0.2)
"""


@pytest.mark.services
def test_a_hopeless_candidate_is_dropped_and_the_baseline_is_asked_and_labelled_once(make_project, cli):
    arms = "".join(
        f'[arms.{arm}]\npython = "bot:{arm}"\nmax_cost_usd = 0.001\nignore_files = ["calls"]\n' for arm in "abcd"
    )
    pick = (
        '[[comparisons]]\nname = "pick"\non = "suite"\nbaseline = "a"\ncandidates = ["b", "c", "d"]\nearly_stop = true'
    )
    with Provider(lambda call: verdict(Correctness="right" in call.prompt)) as provider:
        settings = f'{SUITE}[judge]\nmodel = "openai/judge"\n{provider.toml()}\n{arms}{pick}'
        root = make_project(settings, {**cases(1_000), **RUBRIC, "bot.py": BOT}).root
        project = evalchef.open(root)
        project.approve_rubric("test")
        assert list(project.run().memos.keys() & {"pick", "pick.b"}) == ["pick"]
    asked = Counter((root / "calls").read_text().splitlines())
    counts = Counter(call[0] for call in asked)
    assert (set(asked.values()), counts["a"]) == ({1}, max(counts["b"], counts["c"]))
    assert counts["d"] <= 150
    first = project.plan_labels(comparison="pick")
    assert len(first) == project.gate("pick").comparisons[0].labels_wanted <= 120
    assert {item.output[0] for item in first} == set("abc")

    while (items := project.plan_labels(comparison="pick")) and project.gate("pick").decision == "BLIND":
        given = [{"label_id": item.label_id, "verdict": "right" in item.output} for item in items]
        project.import_labels(pl.DataFrame(random.Random(0).sample(given, len(given))), labeller="synthetic")
    gate = cli("gate", "pick", "--project", root, "--json")
    assert (gate.code, gate.json["recommended"], project.label_progress()[0].waiting) == (0, "c", 0)
    assert "dropped after" in (root / "memos/pick.md").read_text()
    latest = project.sql("SELECT name, decision FROM decisions WHERE is_latest ORDER BY name").rows()
    assert latest == [(one["name"], one["decision"]) for one in gate.json["candidates"]]
    assert project.verify().ok, json.dumps(gate.json["reasons"])
