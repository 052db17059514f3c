"""Findings: how they resolve, how they are worded, and a rule of the user's own."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evalchef_pipelines import Finding
from evalchef_pipelines.comparison import Comparison, find_comparison, load_rows, plan_comparison_labels
from evalchef_pipelines.comparison.experiments import propose_design
from evalchef_pipelines.decisions.gate import read_gate
from evalchef_pipelines.decisions.project import check_comparisons, decide_all, write_memos
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.memo import catalogue, render_markdown
from evalchef_pipelines.model.finding import resolve
from tests.comparison.test_table import decide, pairs
from tests.support.suites import (
    BUILTIN_JUDGE,
    EXACT_MATCH,
    RUBRIC,
    SUITE,
    answers,
    as_csv,
    comparison_toml,
    label_all,
    run_suite,
)

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
OWN = comparison_toml(rules=["house:no_apologies"])


def codes(found):
    return [(finding.code, finding.effect) for finding in found.findings]


def with_rule(make_store, source, apologies=0):
    rows = [{**row, "output": row["reference"]} for row in answers(100, old=bool, new=bool)]
    for row in rows[100 : 100 + apologies]:
        row["output"] = f"Sorry. {row['output']}"
    toml = SUITE + EXACT_MATCH + OWN + "margin = 0.2\n"
    return make_store(toml, {"cases.csv": as_csv(rows), "house.py": source})


@pytest.mark.parametrize(
    ("effects", "decision"),
    [("", "BLIND"), ("note", "BLIND"), ("pass note", "PASS"), ("pass blind", "BLIND"), ("pass blind fail", "FAIL")],
)
def test_a_failure_outranks_a_doubt_and_a_pass_needs_a_finding_that_passes(effects, decision):
    assert resolve(Finding("any", effect) for effect in effects.split()) == decision


def test_a_loss_that_the_missing_rows_could_undo_is_blind_by_its_own_finding():
    frame = pairs(lost=20, both_pass=120, both_fail=60)
    assert codes(decide(frame)) == [("difference", "fail")]
    found = decide(frame.head(340))
    assert (found.decision, codes(found)[:2]) == (
        "BLIND",
        [("missing_rows", "blind"), ("loss_on_scored_rows", "blind")],
    )


def test_a_decision_stored_without_findings_loads_and_renders():
    found = decide(pairs(lost=20, both_pass=180))
    stored = found.to_dict()
    assert Comparison.from_dict(stored) == found
    del stored["findings"]
    assert render_markdown(Comparison.from_dict(stored)) == render_markdown(found)


def test_the_manuals_own_rule_reaches_the_gate_the_memo_and_junit(make_store, cli, tmp_path):
    [source] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    store = with_rule(make_store, source, apologies=2)
    run_suite(store)
    gate = cli("gate", "--project", store.project.root, "--json", "--junit", tmp_path / "report.xml")
    [found] = gate.json["comparisons"]
    assert gate.code == 1
    assert [(one["code"], one["effect"]) for one in found["findings"]][:1] == [("difference", "pass")]
    assert {"code": "apologises", "effect": "fail", "facts": {"answers": 2}}.items() <= found["findings"][-1].items()
    assert "2 answers apologise." in write_memos(store)["change"].markdown.read_text(encoding="utf-8")
    assert "2 answers apologise." in ElementTree.parse(tmp_path / "report.xml").find(".//failure").text

    store.project.path("house.py").write_text(source.replace('"fail"', '"note"'))
    assert codes(read_gate(store).comparisons[0]) == [("out_of_date", "blind")]
    found = run_suite(store)["change"]
    assert (found.decision, found.warnings[-1]) == ("PASS", "2 answers apologise.")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('yield Finding("too_long", "blind", {"words": 90})', "Too long: words = 90."),
        ("yield 1 / 0", 'The rule "house:no_apologies" failed: ZeroDivisionError'),
        ('yield Finding("typo", "FAIL")', "effect is pass, fail, blind or note"),
        ('yield Finding("difference", "pass")', "codes that no built-in rule uses"),
    ],
)
def test_a_rule_with_no_text_is_still_said_and_a_broken_one_is_no_pass(make_store, body, reason):
    store = with_rule(make_store, "def no_apologies(evidence): ...\n")
    assert run_suite(store)["change"].decision == "PASS"
    source = f"from evalchef_pipelines import Finding\ndef no_apologies(evidence):\n    {body}\n"
    store.project.path("house.py").write_text(source)
    [found] = decide_all(store).comparisons
    assert (found.decision, reason in found.reasons[0]) == ("BLIND", True)


def test_doctor_finds_a_rule_that_is_not_there(make_store):
    with pytest.raises(InputError, match='has no function "no_apologies"'):
        check_comparisons(with_rule(make_store, "def no_apology(evidence): ...\n"))


@pytest.mark.services
def test_a_pass_turned_blind_keeps_none_of_its_small_print(make_store):
    toml = SUITE + BUILTIN_JUDGE + comparison_toml()
    rule = 'from evalchef_pipelines import Finding\ndef doubt(evidence):\n    yield Finding("doubt", "blind")\n'
    rows = answers(400, old=lambda i: i % 10, new=lambda i: i % 10)
    store = make_store(toml, {"cases.csv": as_csv(rows), "rubric.md": RUBRIC, "house.py": rule})
    run_suite(store)
    spec = find_comparison(store, "change")
    label_all(store, plan_comparison_labels(store, spec, load_rows(store, spec)))
    passed = run_suite(store)["change"]
    assert (passed.decision, passed.hidden_loss > 0, bool(passed.hidden_loss_remedy)) == ("PASS", True, True)

    def check(found, code):
        assert (code, "blind") in codes(found)
        assert (found.decision, found.hidden_loss, found.hidden_loss_remedy) == ("BLIND", None, None)
        assert "rests on the judge" not in render_markdown(found) + " ".join(found.lines())

    routes = {
        "protected_slice_empty": 'protect = { topic = "none" }',
        "limit_unmeasured": "max_cost_usd = 1",
        "doubt": 'rules = ["house:doubt"]',
        "coverage_unknown": "[coverage]\nmin_coverage = 0.5",
        "low_power": "[coverage]\nmin_power = 0.8\npower_effect = 0.001",
    }
    for code, setting in routes.items():
        store = make_store(toml + setting, root=store.project.root)
        check(read_gate(store).comparisons[0], "out_of_date")
        check(run_suite(store)["change"], code)
    store = make_store(toml, root=store.project.root)
    propose_design(store, spec, rows=10, effect=None, discordance=0.1)
    check(run_suite(store)["change"], "design_unapproved")


def test_every_code_that_a_rule_gives_has_a_sentence_and_a_place_in_the_manual():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "evalchef_pipelines").rglob("*.py"))
    assert set(re.findall(r'\bFinding\(\s*"(\w+)"', source)) <= catalogue.CODES
    assert set(re.findall(r'\bRemedy\(\s*"(\w+)"', source)) <= {key.partition(".")[0] for key in catalogue.REMEDIES}
    listed = re.findall(r"`(\w+)`", " ".join(line.split("|")[1] for line in MANUAL.splitlines() if line[:1] == "|"))
    assert sorted(listed) == sorted(catalogue.CODES)
