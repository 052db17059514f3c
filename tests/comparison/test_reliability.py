import json
from itertools import combinations

import polars as pl
import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines import stats
from evalchef_pipelines.comparison import Comparison
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.memo import render_markdown

PUBLISHED = [0.420, 0.273, 0.220, 0.200]


def runs(**arms):
    """Each arm's verdicts, as a string for each item. `?` is a run with no verdict."""
    rows = [
        {"arm": arm, "item": str(item), "score": None if mark == "?" else int(mark)}
        for arm, items in arms.items()
        for item, marks in enumerate(items)
        for mark in marks
    ]
    return pl.DataFrame(rows)


def estimates(figures):
    return [round(figure.estimate, 3) for figure in figures]


def test_an_items_chance_is_the_share_of_its_sets_of_k_runs_that_all_pass():
    for passes in range(6):
        marks = [True] * passes + [False] * (5 - passes)
        for k in range(1, 6):
            sets = [all(chosen) for chosen in combinations(marks, k)]
            assert stats.chance_all_pass([passes], [5], k)[0] == pytest.approx(sum(sets) / len(sets))
    with pytest.raises(InputError, match="fewest runs"):
        stats.pass_k([1, 2], [2, 3], 3)


def test_a_flaky_arm_with_the_same_pass_rate_has_a_lower_pass_k_in_the_json_the_lines_and_the_memo():
    table = runs(old=["1111"] * 60 + ["0000"] * 20, new=["1110"] * 80)
    found = evalchef.compare(table, baseline="old", candidate="new")
    assert estimates(found.reliability.baseline.pass_k) == [0.75] * 4
    assert estimates(found.reliability.candidate.pass_k) == [0.75, 0.5, 0.25, 0]
    assert 0 in found.reliability.difference[0]
    assert found.reliability.difference[3].high < -0.6
    stored = json.loads(json.dumps(found.to_dict()))
    assert stored["reliability"]["candidate"]["pass_k"][1].keys() == {"k", "estimate", "low", "high", "items"}
    assert Comparison.from_dict(stored).reliability == found.reliability
    assert "new: pass^1 75.0%, pass^4 0.0%" in "\n".join(found.lines())
    assert "How reliably it passes" in render_markdown(found)


def test_an_answer_that_pairing_uses_twice_is_one_run_and_a_missing_verdict_is_counted():
    found = evalchef.compare(runs(old=["1"] * 4, new=["111", "110", "11?", "000"]), baseline="old", candidate="new")
    assert found.reliability.baseline is None
    candidate = found.reliability.candidate
    assert [(figure.k, figure.items) for figure in candidate.pass_k] == [(1, 4), (2, 4), (3, 3)]
    assert (estimates(candidate.pass_k), candidate.unscored) == ([0.667, 0.583, 0.333], 1)


def test_there_is_no_pass_k_without_repeats_or_for_graded_scores():
    once = runs(old=["1", "0"], new=["1", "1"])
    graded = runs(old=["11", "01"], new=["11", "11"]).with_columns(pl.col("score") / 2)
    assert [evalchef.compare(rows, baseline="old", candidate="new").reliability for rows in (once, graded)] == [
        None
    ] * 2
    with pytest.raises(InputError, match="a row for each run"):
        evalchef.reliability_file(once)


def test_the_turns_of_one_attempt_at_a_task_are_one_run():
    table = runs(app=["111101"]).with_columns(conversation=pl.Series(list("aaabbb")))
    assert estimates(evalchef.reliability_file(table).arms[0].pass_k) == [0.5, 0]


@pytest.mark.services
def test_the_rewards_of_tau_bench_give_the_published_figures(public_data, tmp_path):
    file = public_data / "tau_bench/gpt-4o-airline.json"
    assert estimates(evalchef.reliability_file(file, item="task_id", score="reward").arms[0].pass_k) == PUBLISHED
    evalchef.init(tmp_path, source=file)
    project = evalchef.open(tmp_path)
    assert any("pass^4" in line for line in project.run().lines())
    assert len(project.status().to_dict()["reliability"][0]["pass_k"]) == 4
    assert estimates(project.reliability("reward").arms[0].pass_k) == PUBLISHED
    with pytest.raises(InputError, match="reward"):
        project.reliability("rewrd")
