from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.label_order import LabelOrder, with_mended_apart, with_places
from evalchef_pipelines.decisions.labelling import draw_labels, label_progress
from evalchef_pipelines.decisions.project import decide_again, decide_all
from evalchef_pipelines.labels import draw_weekly_plan, open_items, remove_label
from evalchef_pipelines.labels.assignments import SKIP, Action, Assignments, QueueEntry
from evalchef_pipelines.monitoring.retention import prune
from tests.comparison.test_project import JUDGED, alike, files
from tests.comparison.test_windows import TRAFFIC, clock, judge, logs
from tests.support.suites import BUILTIN_JUDGE, SUITE, answers, comparison_toml, fill_in, is_right, label_all, run_suite


def again(store):
    found = decide_again(store)[0]
    assert found.labels_wanted == len(open_items(store))
    return found


@pytest.mark.services
def test_only_a_whole_prefix_counts_and_what_is_settled_stays_until_a_label_changes(make_store):
    store = make_store(JUDGED, files(alike()))
    run_suite(store)
    skipped, *others = draw_labels(store, 60, "change", diagnostic=False)
    prefix, late = others[:79], others[79:]
    label_all(store, reversed(prefix))
    found = again(store)
    assert (found.decision, found.trust.labels, found.labels_wanted, len(late)) == ("BLIND", 0, 1, 40)

    label_all(store, [skipped])
    settled = again(store)
    assert (settled.decision, settled.trust.labels, settled.labels_wanted) == ("PASS", 80, 0)
    label_all(store, late, lambda output: not output.endswith("."))
    assert (again(store).risk, draw_labels(store, None, "change", diagnostic=False)) == (settled.risk, [])

    remove_label(store, skipped.label_id, "test")
    assert (again(store).decision, open_items(store)) == ("BLIND", [skipped])
    label_all(store, [skipped], lambda output: not is_right(output))
    assert again(store).labels_digest != settled.labels_digest


@pytest.mark.services
def test_nothing_is_asked_that_max_labels_cannot_settle_and_the_queue_grows_when_it_can(make_store):
    store = make_store(JUDGED + "max_labels = 120\n", files(alike()))
    run_suite(store)
    first = open_items(store)
    lost = [item.output for item in first if item.output.endswith(".") and is_right(item.output)][:5]
    label_all(store, first, lambda output: is_right(output) and output not in lost)
    found = again(store)
    assert (len(first), found.decision, found.labels_wanted) == (80, "BLIND", 0)
    assert "max_labels = 120" in found.next_step
    store = make_store(JUDGED, root=store.project.root)
    assert run_suite(store)["change"].labels_wanted == len(open_items(store)) == 40


@pytest.mark.services
def test_a_second_change_costs_half_unless_it_may_be_a_mend(make_store):
    rows = answers(400, **dict.fromkeys(("old", "new", "newer"), lambda i: i % 10))
    for truth, least, most in ((is_right, 40, 40), (lambda output: not output.endswith("."), 70, 80)):
        store = make_store(JUDGED, files(rows))
        run_suite(store)
        label_all(store, open_items(store), truth)
        run_suite(store)
        store = make_store(JUDGED + comparison_toml("second", candidate="newer"), root=store.project.root)
        assert least <= run_suite(store)["second"].labels_wanted <= most


@pytest.mark.services
def test_weekly_labels_are_the_baselines_in_an_unpaired_comparison(make_store):
    rows = logs(["old", "old", "new", "new"], lambda _, i: i % 10)
    store = make_store(TRAFFIC + comparison_toml(on="traffic", window_days=2), rows, clock=clock)
    judge(store, [0, 1], decide=False)
    label_all(store, draw_weekly_plan(store, 80))
    assert judge(store, [2, 3]).labels_wanted == len(open_items(store)) == 40
    label_all(store, open_items(store))
    found = decide_all(store).comparisons[0]
    assert (found.trust.labels, found.baseline.corrected_rate.estimate) == (120, pytest.approx(0.9))


def test_a_queue_is_closed_when_its_comparison_is_removed(make_store):
    store = make_store(JUDGED, files(alike(100)))
    assert run_suite(store)["change"].labels_wanted == len(open_items(store)) > 0
    store = make_store(SUITE + BUILTIN_JUDGE, root=store.project.root)
    decide_all(store)
    assert not open_items(store)


def test_a_queue_stays_on_show_however_old_until_a_metric_decides_instead(make_store):
    store = make_store(JUDGED, files(alike(100)))
    wanted, later = run_suite(store)["change"].labels_wanted, store.now() + timedelta(days=400)
    assert len(open_items(make_store(JUDGED, root=store.project.root, clock=lambda: later))) == wanted > 0
    store = make_store(JUDGED + 'metric = "accuracy"\n[[metrics]]\ntype = "accuracy"\n', root=store.project.root)
    assert (decide_all(store).comparisons[0].basis, open_items(store), label_progress(store)[0].waiting) == (
        "scores",
        [],
        0,
    )


def test_new_labels_leave_a_decision_whose_text_was_erased_and_nobody_is_asked_for_it(make_store):
    toml = TRAFFIC + "[monitoring]\nkeep_text_days = 5\n" + comparison_toml(on="traffic", window_days=2)
    store = make_store(toml, logs(["old", "old", "new", "new"], lambda _, i: i % 10), clock=clock)
    decided = judge(store, [0, 1, 2, 3])
    assert decided.labels_wanted > 0
    store = make_store(toml, root=store.project.root, clock=lambda: clock() + timedelta(days=30))
    prune(store)
    assert (decide_again(store), label_progress(store)) == ([], [])
    assert decide_all(store).comparisons == [decided]


@pytest.mark.services
def test_an_open_window_keeps_half_of_max_labels_for_its_later_days(make_store):
    toml = TRAFFIC + comparison_toml(on="traffic", window_days=4) + "max_labels = 120\n"
    rows = logs(["old", "old", "new", "new"], lambda day, i: i % 10 if day < 2 else i % 4)
    store = make_store(toml, rows, clock=clock)
    found, given = judge(store, [0, 1, 2, 3]), 0
    while items := open_items(store):
        label_all(store, items)
        given, found = given + len(items), again(store)
    assert (found.provisional, found.suspected_loss, given) == (True, True, 60)


def test_a_skipped_row_comes_back_at_the_end_of_its_round_and_then_at_the_very_end(make_store):
    assignments, shown = Assignments(make_store(), "labels", "first", ""), []
    waiting = [QueueEntry(key, key, round_) for key, round_ in {"a": 1, "b": 1, "c": 2}.items()]
    for answer in (SKIP, "pass", SKIP, "pass", "pass"):
        shown.append(key := assignments.assign(waiting)[0].key)
        assignments.record([Action(key, key, answer)])
        waiting = [other for other in waiting if other.key != key or answer == SKIP]
    assert shown == ["a", "b", "a", "c", "a"]


def audited(rng, loss, *, favours, mends=False, n=400):
    """People's estimate and the decision at 40 pairs, after an earlier plan that drew hard items six times as often.

    The judge sees no difference. The losses are among the hard items, and the gains among the others.
    """
    is_hard = np.arange(n) < 80
    before = np.where(is_hard, 1.0, rng.random(n) > 0.1)
    gained = (before == 0) & (rng.random(n) < 0.25)
    lost = is_hard & (rng.random(n) < (0.02 + loss) * n / 80)
    chance = np.where(is_hard, 24 / 80, 16 / 320)
    is_drawn = np.isin(np.arange(n), [*rng.choice(80, 24, replace=False), *80 + rng.choice(320, 16, replace=False)])
    after = before + (gained | (mends & is_drawn & (before == 0))) - lost

    units = pl.DataFrame({"unit": np.arange(n).astype(str)})
    earlier = units.with_columns(chance=chance, is_drawn=is_drawn) if favours else None
    taken = with_places(units, str(rng.random()), earlier)["place"].rank("ordinal").to_numpy() <= 40
    sides = {"baseline": before, "candidate": after}
    humans = [np.where(taken, human, np.nan) for human in sides.values()]
    rows = pl.concat(
        units.with_columns(side=pl.lit(side), text_hash="unit", human=human, drawn_in=pl.lit("same")).fill_nan(None)
        for side, human in zip(sides, humans, strict=True)
    )
    seen = tuple(units["unit"].filter(is_drawn & (before == 0))) if favours else ()
    strata = with_mended_apart(rows, LabelOrder(seen_failures=seen))["drawn_in"].head(n).rank("dense").to_numpy()
    audit = stats.audit_pairs(np.ones(n), np.ones(n), *humans, drawn_in=strata)
    policy, judged = stats.RiskPolicy(until_decided=True, max_labels=0), stats.PointEstimate(0.0, 1e-4)
    ruling = stats.weigh_risk(judged, stats.Interval(0, -0.02, 0.02), audit, stats.JudgeStanding(0.6, 100), policy)
    error = audit.estimate().value - (after - before).mean()
    return error, ruling.decision == "PASS", ruling.decision == "FAIL", (taken & is_drawn).sum()


@pytest.mark.services
@pytest.mark.parametrize("loss", [0.0, 0.1])
def test_favouring_earlier_labels_keeps_the_estimate_and_the_error_rates(loss):
    rng = np.random.default_rng(15)
    plain, favoured = (np.mean([audited(rng, loss, favours=on) for _ in range(500)], axis=0) for on in (False, True))
    print(f"loss {loss}: bias, passes, fails, reused: plain {plain.round(4)}, favoured {favoured.round(4)}")
    assert abs(favoured[0]) < 0.008
    assert favoured[1:3] == pytest.approx(plain[1:3], abs=0.07)
    assert favoured[1 if loss else 2] <= plain[1 if loss else 2] + 0.025
    assert favoured[3] > 5 * plain[3]


def test_mended_failures_that_people_had_seen_stand_for_no_others():
    rng = np.random.default_rng(15)
    assert np.mean([audited(rng, 0.05, favours=True, mends=True)[0] for _ in range(60)]) < 0.015


@pytest.mark.services
def test_with_165_labels_a_reworded_prompt_costs_a_calibrated_gate_half(make_store, cli, tmp_path):
    old = answers(400, old=lambda i: i % 5)
    store = make_store(SUITE + BUILTIN_JUDGE, files(old))
    run_suite(store)
    label_all(store, draw_weekly_plan(store, 165))
    polite = [{**row, "arm": "new", "output": f"Thanks! {row['output']}"} for row in old]
    store = make_store(JUDGED + 'evidence = "calibrated"\n', files(old + polite), root=store.project.root)
    found, sheet, given = run_suite(store)["change"], tmp_path / "labels.csv", 0
    project = ("--project", store.project.root, "--json")
    decision = found.decision
    while cli("label", "plan", "--comparison", "change", "--out", sheet, *project).json["rows"]:
        given += fill_in(sheet, lambda row: "pass" if is_right(row["output"]) else "fail")
        decision = cli("label", "import", sheet, *project).json["decisions"]["change"]
    assert (decision, given) == ("PASS", 40)
