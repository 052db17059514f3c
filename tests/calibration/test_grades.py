"""Two columns of grades in a table."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import cohen_kappa_score

from evalchef_pipelines import calibrate
from evalchef_pipelines.errors import InputError


def grades(seed, n=120, top=5):
    rng = np.random.default_rng(seed)
    human = rng.integers(1, top + 1, n)
    return np.clip(human + rng.integers(-1, 3, n), 1, top), human


@pytest.mark.parametrize(("seed", "top"), [(0, 3), (1, 5), (2, 10), (3, 100)])
def test_weighted_kappa_is_scikit_learns(seed, top):
    judge, human = grades(seed, top=top)
    found = calibrate(pl.DataFrame({"score": judge, "human": human}))
    expected = cohen_kappa_score(judge, human, weights="quadratic", labels=range(1, top + 1))
    assert found.weighted_kappa.estimate == pytest.approx(expected, abs=1e-12)
    assert found.offset.estimate == pytest.approx(np.mean(judge - human))


def test_labels_are_weighted_by_how_often_the_judge_gave_each_grade():
    table = pl.DataFrame({"score": [2] * 10 + [5] * 90, "human": [1] * 10 + [4] * 10 + [None] * 80})
    assert calibrate(table).corrected_mean.estimate == pytest.approx(3.7)


def test_a_file_of_grades_needs_no_threshold_and_keeps_its_figures_with_one(cli, tmp_path):
    judge, human = grades(1)
    pl.DataFrame({"score": judge, "human": human}).write_csv(path := tmp_path / "grades.csv")
    alone = cli("calibrate", path, "--json").json
    both = cli("calibrate", path, "--threshold", 4, "--human-threshold", 4, "--json").json
    assert (alone["status"], alone["tpr"], alone["weighted_kappa"]) == ("trusted", None, both["weighted_kappa"])
    assert both["kappa"]["estimate"] == pytest.approx(cohen_kappa_score(judge >= 4, human >= 4))
    assert "offset" in cli("calibrate", path).out
    assert "is no grade from 1 to 4" in cli("calibrate", path, "--scale", 1, 4).err


@pytest.mark.parametrize("score", [[0.1, 0.9, 0.5, 0.7], [10, 90, 50, 70]])
def test_columns_on_two_scales_still_need_thresholds(score):
    with pytest.raises(InputError, match="--threshold"):
        calibrate(pl.DataFrame({"score": score, "human": [1, 5, 3, 4]}))
