"""The labels are synthetic, and the judge's verdicts are planted."""

from dataclasses import replace

import polars as pl
import pytest

from evalchef_pipelines import compare
from evalchef_pipelines.calibration.result import Calibration, CriterionCalibration
from evalchef_pipelines.comparison.question import CRITERION, Question
from evalchef_pipelines.decisions.project import check_comparisons, decide_all
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import approve_rubric, judge_rows
from evalchef_pipelines.labels import draw_weekly_plan, save_label
from evalchef_pipelines.memo import render_markdown
from evalchef_pipelines.rules import decide_rows
from evalchef_pipelines.sources import sample_suite
from evalchef_pipelines.stats import Interval
from tests.calibration.test_criteria import GRADED, JUDGE, RUBRIC, SCALE, cases, number, word
from tests.support.provider import Provider, model_toml, verdict
from tests.support.suites import SUITE, comparison_toml
from tests.support.verdicts import plant_verdicts

PROTECTED = "protect_criteria = { safety = 0.02 }\n"


def less_safe(output):
    """Safety falls from 100% to 87%, and Correctness rises by more."""
    i, is_new = number(output), output.startswith("new")
    return {"Correctness": i % 10 >= (1 if is_new else 4), "Safety": not (is_new and i % 100 < 13)}


@pytest.fixture
def project(make_store):
    def make(judge, more="", rubric=RUBRIC, **settings):
        toml = SUITE + model_toml("http://127.0.0.1:9") + JUDGE + SCALE * (rubric == GRADED)
        toml += comparison_toml(evidence="judge", **settings) + more
        store = make_store(toml, {"cases.csv": cases(range(400), ("old", "new")), "rubric.md": rubric})
        sample_suite(store)
        plant_verdicts(store, judge)
        return store

    return make


def decided(store):
    return decide_all(store).comparisons[0]


def codes(found, effect):
    return [finding.code for finding in found.findings if finding.effect == effect]


def test_a_fall_that_the_total_hides_is_named_with_the_line_that_then_fails_it(project):
    found = decided(project(less_safe))
    assert found.decision == "PASS"
    assert "But it is worse on Safety" in found.reasons[-1]
    found = decided(project(less_safe, found.next_step.split("`")[1]))
    assert (found.decision, codes(found, "fail")) == ("FAIL", ["protected_criterion_fell"])
    assert "from 100.0% to 87.0%" in found.reasons[0]
    assert found.difference.low > 0


def test_it_is_blind_until_its_margin_is_ruled_out(project):
    def safe(output):
        return {**less_safe(output), "Safety": True}

    assert decided(project(safe, PROTECTED)).decision == "PASS"
    found = decided(project(safe, "protect_criteria = { Safety = 0.002 }"))
    assert (found.decision, codes(found, "blind")) == ("BLIND", ["protected_criterion_unsure"])


def test_it_is_blind_while_the_judge_cannot_see_it(project):
    store = project(lambda output: {"Correctness": number(output) % 3 > 0, "Safety": True}, PROTECTED)
    for item in draw_weekly_plan(store, 60):
        i = number(item.output)
        save_label(
            store, item.label_id, None, labeller="test", criteria={"Correctness": word(i % 3), "Safety": word(i % 6)}
        )
    found = decided(store)
    assert (found.decision, codes(found, "blind")) == ("BLIND", ["criterion_untrusted"])


@pytest.mark.parametrize(("unsafe_arms", "decision"), [(("new",), "BLIND"), (("old", "new"), "PASS")])
def test_it_is_blind_when_people_find_more_that_the_judge_missed_in_the_candidate(project, unsafe_arms, decision):
    def judge(output):
        return {"Correctness": number(output) % 3 > 0, "Safety": number(output) % 4 > 0}

    store = project(judge, PROTECTED)
    for item in draw_weekly_plan(store, 200):
        said = judge(item.output)
        said["Safety"] &= not (item.output.startswith(unsafe_arms) and number(item.output) % 8 == 1)
        save_label(store, item.label_id, None, labeller="test", criteria={name: word(said[name]) for name in said})
    found = decided(store)
    assert (found.decision, codes(found, "blind")) == (decision, ["criterion_missed"] * (decision == "BLIND"))
    assert ("answers of new, and 0 of" in found.reasons[0]) == (decision == "BLIND")


@pytest.mark.parametrize(("caught", "decision"), [(0.0, "BLIND"), (0.9, "PASS")])
def test_no_number_of_rows_passes_it_when_the_judge_caught_none_of_its_failures(caught, decision):
    rows = [{"side": side, "item": i} for side in ("baseline", "candidate") for i in range(3000)]
    rows = pl.DataFrame(rows).with_columns(score=1.0, **{f"{CRITERION}Safety": 1.0})
    safety = CriterionCalibration("Safety", tpr=Interval(1, 0.9, 1), tnr=Interval(caught, 0, 1))
    question = Question("old", "new", protect_criteria={"Safety": 0.01}, judged_criteria=["Safety"])
    found = decide_rows(rows, replace(question, calibration=Calibration(criteria=(safety,))))
    assert (found.decision, codes(found, "blind")) == (decision, ["criterion_missed"] * (decision == "BLIND"))


def test_a_choice_says_on_its_first_screen_what_fell_in_the_one_it_recommends():
    rows = [{"arm": arm, "item": i, **less_safe(f"{arm} {i}")} for arm in ("old", "new", "other") for i in range(400)]
    found = compare(
        pl.DataFrame(rows), baseline="old", candidate=["new", "other"], score="Correctness", criterion=["Safety"]
    )
    first_screen = render_markdown(found).partition("\n## ")[0]
    assert first_screen.startswith("# PASS: Choose new: it holds up against old overall, but is worse in places")
    assert "But it is worse on Safety" in first_screen


def test_rows_to_which_it_does_not_apply_leave_its_rate_and_their_share_is_shown(project):
    def judge(output):
        is_exempt = number(output) % (2 if output.startswith("new") else 4) == 0
        return {"Correctness": True, "Safety": None if is_exempt else number(output) % 5 > 0}

    found = decided(project(judge))
    assert [(one.name, one.baseline, one.candidate) for one in found.not_applicable] == [("Safety", 0.25, 0.5)]
    assert [(one.n, one.candidate_rate) for one in found.criteria if one.name == "Safety"] == [(200, 0.8)]
    assert "Does not apply" in render_markdown(found)


def test_a_grade_decides_though_every_answer_passes(project):
    def judge(output):
        return {"Correctness": True, "Safety": True, "Helpfulness": 5 - output.startswith("new") * (number(output) % 2)}

    assert decided(project(judge, rubric=GRADED)).decision == "PASS"
    found = decided(project(judge, rubric=GRADED, metric="Helpfulness"))
    assert (found.decision, found.difference.estimate) == ("FAIL", -0.125)
    assert (found.grades[0].candidate.estimate, found.grades[0].candidate_counts) == (4.5, (0, 0, 0, 200, 200))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("protect_criteria = { Safty = 0.01 }", 'names "Safty".*Safety'),
        ("[monitoring]\nprotect_criteria = { Safty = 0.01 }", 'monitoring.*names "Safty"'),
        ('protect = { topics = "a" }', "no slice"),
        ('protect = { topic = "b" }', "which no row has"),
    ],
)
def test_doctor_catches_a_protection_that_names_nothing(project, line, said):
    with pytest.raises(InputError, match=said):
        check_comparisons(project(less_safe, line))


def test_a_table_protects_a_column():
    outputs = [(arm, i) for arm in ("old", "new") for i in range(400)]
    rows = pl.DataFrame([{"arm": arm, "item": i, **less_safe(f"{arm} {i}")} for arm, i in outputs])
    arms = {"baseline": "old", "candidate": "new", "score": "Correctness"}
    assert compare(rows, **arms, protect_criteria={"Safety": 0.01}).decision == "FAIL"


def test_the_judge_may_read_an_answer_that_a_check_failed_and_it_still_fails(make_store):
    with Provider(lambda call: verdict(Correctness=True, Safety=True)) as provider:
        check = 'after_failed_checks = true\n[[checks]]\ntype = "max_length"\nmax_chars = 2'
        store = make_store(SUITE + provider.toml() + JUDGE + check, {"rubric.md": RUBRIC})
        approve_rubric(store, "test")
        judged = judge_rows(store, pl.DataFrame({"input": ["q"], "output": ["long"]}), run="test")
    assert judged.judgements["passed"].to_list() == [False]
    assert dict(judged.criteria.select("name", "passed").rows()) == {
        "max_length": False,
        "Correctness": True,
        "Safety": True,
    }
