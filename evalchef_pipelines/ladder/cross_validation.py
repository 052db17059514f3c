"""Cross-validates each rung against the judge."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging.first_tier import Rung
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.ladder.rows import answers_of
from evalchef_pipelines.ladder.rungs import FeatureMatrix, Verdicts, feature_matrix, fit, held_out_scores
from evalchef_pipelines.model.inputs import question_of
from evalchef_pipelines.stats import Interval, Rows, pass_rate
from evalchef_pipelines.stats.interval import bounded
from evalchef_pipelines.stats.rows import as_codes
from evalchef_pipelines.wording import bracketed

MATCHING_KAPPA = 0.8
FEWEST_GROUPS = 30
FEWEST_OF_A_VERDICT = 5

_DRAWS = 4_000


@dataclass(frozen=True)
class Embedder:
    embed: Callable[[Sequence[str]], Any]
    usd: Callable[[], float]
    """What it has cost so far."""


@dataclass(frozen=True)
class RungResult:
    rung: str
    agreement: Interval
    kappa: Interval
    matches: bool
    """The whole of kappa's interval is at `MATCHING_KAPPA` or above."""
    cpu_seconds_per_1000: float
    usd_per_1000: float = 0.0
    rule: str | None = None


@dataclass(frozen=True)
class Ladder:
    rows: int
    groups: int
    pass_rate: float
    rungs: tuple[RungResult, ...]
    """The simplest first."""

    @property
    def match(self) -> RungResult | None:
        return next((step for step in self.rungs if step.matches), None)

    def finding(self) -> str:
        if self.match is None:
            best = max(self.rungs, key=lambda step: step.kappa.estimate)
            kappa = bracketed(best.kappa, ".2f")
            return (
                f"No rung is shown to match the judge. The nearest is {best.rung}, at kappa {kappa}; "
                f"a match needs the whole interval at {MATCHING_KAPPA} or above."
            )
        kappa = f"at kappa {bracketed(self.match.kappa, '.2f')}"
        if self.match.rung == "keyword":
            return (
                f"A keyword reproduces the judge, {kappa}: {self.match.rule}. "
                "Either a free check can do this job, or the judge is not reading what the rubric asks."
            )
        if self.match.rung == "length":
            return f"The answer's length alone reproduces the judge, {kappa}. Check that the rubric means it to."
        return f"The simplest rung that matches the judge is {self.match.rung}, {kappa}."

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "match": self.match.rung if self.match else None, "finding": self.finding()}


def require_enough(rows: pl.DataFrame) -> None:
    groups, passes = rows["group"].n_unique(), int(rows["passed"].sum())
    if groups < FEWEST_GROUPS or min(passes, len(rows) - passes) < FEWEST_OF_A_VERDICT:
        raise InputError(
            f"The ladder needs {FEWEST_GROUPS} conversations, with {FEWEST_OF_A_VERDICT} passes and as many fails. "
            f"There are {groups:,}, with {passes:,} passes and {len(rows) - passes:,} fails. Judge more rows first."
        )


def cross_validate(rows: pl.DataFrame, embedder: Embedder | None = None) -> Ladder:
    """`rows` has `input`, `output`, `context`, `reference`, the judge's `passed`, and `group`."""
    require_enough(rows)
    answers, passed, groups = answers_of(rows), rows["passed"].to_numpy(), as_codes(rows["group"].to_numpy())
    steps = []
    for rung in ("majority", *get_args(Rung), *["embeddings"] * bool(embedder)):
        began, usd = time.process_time(), 0.0
        if rung == "majority":
            features = FeatureMatrix(rung, np.zeros((len(rows), 0)))
        elif rung == "embeddings" and embedder:
            features, usd = _embedded(answers, embedder), embedder.usd()
        else:
            features = feature_matrix(cast(Rung, rung), answers)
        seconds = time.process_time() - began
        with threadpool_limits(1):
            predicted = held_out_scores(rung, features.matrix, passed, groups) > 0
        kappa = kappa_of(passed, predicted, groups)
        agreement = pass_rate(Rows(predicted == passed, clusters=groups))
        costs = (1000 * seconds / len(rows), 1000 * usd / len(rows))
        rule = _rule(features, passed) if rung == "keyword" else None
        steps.append(RungResult(rung, agreement, kappa, kappa.low >= MATCHING_KAPPA, *costs, rule))
    return Ladder(len(rows), int(groups.max()) + 1, float(passed.mean()), tuple(steps))


def _embedded(answers: Sequence[Answer], embedder: Embedder) -> FeatureMatrix:
    """The answer's vector, and how near it lies to what it should agree with."""
    outputs = embedder.embed([question_of(answer.output) for answer in answers])
    others = embedder.embed([question_of(answer.reference or answer.input) for answer in answers])
    return FeatureMatrix("embeddings", np.column_stack([outputs, (outputs * others).sum(axis=1)]))


def _rule(features: FeatureMatrix, passed: Verdicts) -> str | None:
    model = fit(features.rung, features.matrix, passed)
    if not model.weights.any():
        return None
    place, _, term = features.names[int(np.abs(model.weights).argmax())].partition(" ")
    verdict = "passes" if model.intercept < 0 else "fails"
    return f"a row {verdict} when its {place} has {json.dumps(term, ensure_ascii=False)}"


def kappa_of(passed: Verdicts, predicted: Verdicts, groups: NDArray[np.intp]) -> Interval:
    """A Bayesian bootstrap of conversations. Half a conversation in each cell keeps perfect agreement uncertain."""
    cells = np.zeros((groups.max() + 1, 4))
    np.add.at(cells, (groups, 2 * passed + predicted), 1)
    kinds, counts = np.unique(cells, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    prior = rng.gamma(0.5, len(passed) / len(cells), (_DRAWS, 4))
    draws = _kappa(rng.gamma(counts, size=(_DRAWS, len(counts))) @ kinds + prior)
    return bounded(float(_kappa(cells.sum(axis=0))), *np.quantile(draws, [0.025, 0.975]))


def _kappa(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    both_fail, false_pass, false_fail, both_pass = np.moveaxis(cells, -1, 0)
    apart = (both_pass + false_pass) * (both_fail + false_pass) + (both_pass + false_fail) * (both_fail + false_fail)
    return np.asarray(2 * (both_pass * both_fail - false_pass * false_fail) / apart)
