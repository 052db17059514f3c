"""The cheap scorers. Each is linear: a row passes when its weights add up to more than 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special
from sklearn.feature_extraction import DictVectorizer
from sklearn.model_selection import GroupKFold

from evalchef_pipelines.judging.first_tier import Rung, features
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.stats import wilson

FOLDS = 5
MOST_FAILS_MISSED = 0.1
"""Where nearly every row passes, a tier could keep any bound and still let every failure through."""

Floats = NDArray[np.float64]
Verdicts = NDArray[np.bool_]

_MOST_FEATURES = 30_000
_INVERSE_RIDGE = 10.0
_INTERCEPT_SCALE = 10.0  # so that the ridge hardly pulls on it


@dataclass(frozen=True)
class FeatureMatrix:
    """Rows as numbers."""

    rung: str
    matrix: Any
    names: Sequence[str] = ()


@dataclass(frozen=True)
class LinearModel:
    weights: Floats
    intercept: float


def feature_matrix(rung: Rung, answers: Sequence[Answer]) -> FeatureMatrix:
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(features(rung, answer) for answer in answers)
    matrix = sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    # What only one row has can teach nothing, and may be somebody's name or number.
    uses = np.bincount(matrix.indices, minlength=matrix.shape[1])
    kept = np.sort(np.argsort(-uses, kind="stable")[: min(_MOST_FEATURES, (uses > 1).sum())])
    return FeatureMatrix(rung, matrix[:, kept], [vectorizer.feature_names_[index] for index in kept])


def fit(rung: str, matrix: Any, passed: Verdicts) -> LinearModel:
    if rung == "majority" or passed.all() or not passed.any() or not matrix.shape[1]:
        return LinearModel(np.zeros(matrix.shape[1]), float(passed.mean() - 0.5))
    if rung == "keyword":
        return _best_keyword(matrix, passed)
    return _logistic(matrix, passed)


def _logistic(matrix: Any, passed: Verdicts) -> LinearModel:
    """With a ridge. scikit-learn's versions for our Pythons share no way to set its strength."""
    constant = sparse.csr_matrix(np.full((len(passed), 1), _INTERCEPT_SCALE))  # hstack needs one sparse block
    columns = sparse.hstack([matrix, constant], format="csr")

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = columns @ weights
        misfit = np.logaddexp(0, scores).sum() - scores[passed].sum()
        slope = columns.T @ (special.expit(scores) - passed)
        return misfit + (weights**2).sum() / (2 * _INVERSE_RIDGE), slope + weights / _INVERSE_RIDGE

    best = optimize.minimize(loss, np.zeros(columns.shape[1]), jac=True, method="L-BFGS-B", tol=1e-7).x
    return LinearModel(best[:-1], float(best[-1] * _INTERCEPT_SCALE))


def _best_keyword(matrix: Any, passed: Verdicts) -> LinearModel:
    """The one word, or pair of words, whose presence or absence gives the most verdicts."""
    right_if_it_passes = matrix.T @ np.where(passed, 1.0, -1.0) + (~passed).sum()
    best = int(np.abs(right_if_it_passes - len(passed) / 2).argmax())
    sign = 1.0 if right_if_it_passes[best] > len(passed) / 2 else -1.0
    weights = np.zeros(matrix.shape[1])
    weights[best] = 2 * sign
    return LinearModel(weights, -sign)


def folds(groups: NDArray[np.intp]) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The rows to learn from and to score. Every rung gets the same, and a conversation is never split."""
    return list(GroupKFold(FOLDS, shuffle=True, random_state=0).split(groups, groups=groups))


def held_out_scores(rung: str, matrix: Any, passed: Verdicts, groups: NDArray[np.intp]) -> Floats:
    """Each row's score from a fit that saw nothing of its conversation. That includes the choice of keyword."""
    scores = np.zeros(len(passed))
    for train, test in folds(groups):
        model = fit(rung, matrix[train], passed[train])
        scores[test] = matrix[test] @ model.weights + model.intercept
    return scores


def threshold_for(scores: Floats, passed: Verdicts, bound: float, held_per_row: float) -> float | None:
    """The lowest score at which the held-out rows should clear both limits, even with half as many errors again."""
    order = np.argsort(-scores, kind="stable")
    ranked, wrong = scores[order], np.cumsum(~passed[order]) * 1.5
    for last in np.flatnonzero((np.diff(ranked, append=-np.inf) < 0) & (ranked > 0))[::-1]:
        right, rows = max(last + 1 - wrong[last], 0) * held_per_row, (last + 1) * held_per_row
        if wrong[last] <= MOST_FAILS_MISSED * (~passed).sum() and wilson(right, rows).low >= bound:
            below = ranked[last + 1] if last + 1 < len(ranked) else 0.0
            return float(ranked[last] + max(below, 0.0)) / 2
    return None
