import numpy as np
import pytest

from evalchef_pipelines import stats
from evalchef_pipelines.comparison import plan_comparison_labels
from evalchef_pipelines.config.replay import ReplayOptions
from evalchef_pipelines.decisions.reliability import project_reliability
from evalchef_pipelines.labels import save_label
from evalchef_pipelines.replay import rows_for
from evalchef_pipelines.replay.outcomes import Outcome, Repeat, Runs, count, ending, sameness
from tests.replay.projects import ARM, CHECK, OLD_ARM, SUITE, bot, calls, cases, comparison, decided, right, run

REPEATS = "repeats = 3"
NORMALIZED = sameness(ReplayOptions())


def test_each_case_gets_its_outcome_and_only_a_regression_that_fresh_runs_confirm_is_named(make_store):
    new = '{0: "no", 1: "no" if repeat < 3 else "yes", 3: "no", 4: "no" if repeat else "yes"}.get(n, "yes")'
    files = bot(
        f'{{"output": {new}, "context": ["kept", "new"]}}',
        old='{"output": "no" if n in (2, 3) else "yes", "context": ["kept", "old"]}',
    )
    store = make_store(SUITE + CHECK + ARM + OLD_ARM + comparison(REPEATS), cases(8) | files)
    found = run(store).found
    counts = {name: n for name, n in found.extras["repeats"].data["counts"].items() if n}
    assert counts == {
        "stable regression": 2,
        "stable improvement": 1,
        "wrong in both": 1,
        "unstable": 1,
        "right in both": 3,
    }
    assert found.extras["repeats"].data["stable"]["stable regression"]["by_chance"] == pytest.approx(3 / 20)
    [named] = found.extras["changed_cases"].rows
    assert (named[0], named[-1]) == ("c0", 'Lost: "old" Gained: "new"')
    assert (len(calls(store)), found.n) == (8 * 3 + 2 * 3, 8 * 3)
    # The fresh runs, which c1 passes, are in no figure.
    assert [one.estimate for one in found.reliability.candidate.pass_k] == pytest.approx([13 / 24, 0.5, 0.5])
    assert project_reliability(store).arms[0].pass_k == found.reliability.candidate.pass_k


@pytest.mark.parametrize(
    ("limit", "decision"), [("", "PASS"), ("max_stable_regressions = 0", "FAIL"), ("max_unstable = 0", "FAIL")]
)
@pytest.mark.services
def test_count_limits_fail_what_the_margin_would_accept(make_store, limit, decision):
    toml = SUITE + CHECK + ARM + OLD_ARM + comparison(REPEATS, "margin = 0.4", limit)
    files = cases(30) | bot('"no" if n == 0 or (n == 1 and repeat) else "yes"')
    assert run(make_store(toml, files)).found.decision == decision


@pytest.mark.services
def test_a_count_that_chance_could_explain_is_blind(make_store):
    toml = SUITE + CHECK + ARM + comparison(REPEATS, "margin = 0.4", "max_stable_regressions = 0")
    found = run(make_store(toml, cases(30, old=right) | bot('"yes" if n else "no"'))).found
    assert found.decision == "BLIND"
    assert "25% of the time" in found.reasons[0]


@pytest.mark.parametrize(("prefers", "decision"), [("new", "PASS"), ("same", "PASS"), ("yes", "FAIL")])
@pytest.mark.services
def test_with_no_judge_a_person_marks_just_the_stable_changes(make_store, prefers, decision):
    files = cases(40) | bot('"new" if n < 12 else f"any {repeat}" if n == 12 else "YES!"')
    store = make_store(SUITE + ARM + OLD_ARM + comparison(REPEATS, "margin = 0.2"), files)
    found = run(store).found
    assert (found.decision, found.reasons[0][:25]) == ("BLIND", "12 of the answers changed")

    spec = store.project.config.comparisons[0]
    items = plan_comparison_labels(store, spec, rows_for(store, spec))
    assert sorted(int(item.input) for item in items) == list(range(12))
    for item in items:
        save_label(store, item.label_id, {item.output: "a", item.output_b: "b"}.get(prefers, "same"), labeller="test")
    found = decided(store)
    assert (found.decision, found.basis, found.lost) == (decision, "labels", 12 if prefers == "yes" else 0)


@pytest.mark.services
def test_text_that_never_repeats_cannot_pass(make_store):
    files = cases(30) | bot('f"answer {repeat}"')
    found = run(make_store(SUITE + ARM + OLD_ARM + comparison(REPEATS, "margin = 0.4"), files)).found
    assert (found.decision, found.extras["repeats"].data["counts"]["unstable"]) == ("BLIND", 30)


def test_similar_text_must_agree_on_numbers_and_negations():
    same, said = sameness(ReplayOptions(same_text="similar")), "A refund reaches your card within 5 working days."
    assert same(said, f"{said} Thanks.")
    assert not same(said, said.replace("5", "6"))
    assert not same(said, said.replace("reaches", "never reaches"))
    assert not sameness(ReplayOptions(same_text="exact"))("Yes", "yes")


def runs(before, after):
    return Runs(*([Repeat("", bool(passed)) for passed in side] for side in (before, after)))


def test_the_chance_count_is_that_of_the_statistics():
    before, after = np.random.default_rng(0).random((2, 300, 3)) < 0.6
    endings = [ending(runs(*pair), Runs((), ()), NORMALIZED) for pair in zip(before, after, strict=True)]
    ours, theirs = count(endings, Outcome.REGRESSION), stats.compare_repeats(before, after)
    assert (ours.found, ours.by_chance, ours.p_value) == pytest.approx(
        (len(theirs.regressed), theirs.by_chance, theirs.p_value)
    )


def test_a_limit_of_zero_fails_at_most_one_unchanged_flaky_app_in_twenty():
    dice, alarms, named = np.random.default_rng(1), 0, 0
    for _ in range(400):
        draws = dice.random((12, 4, 2)) < 0.5
        endings = [ending(runs(*case[:2]), runs(*case[2:]), NORMALIZED) for case in draws]
        found = count(endings, Outcome.REGRESSION, confirming_runs=2)
        alarms += found.standing > 0 and found.standing_p_value <= 0.05
        named += found.found > 0
    assert alarms / 400 <= 0.05 < 0.4 < named / 400
