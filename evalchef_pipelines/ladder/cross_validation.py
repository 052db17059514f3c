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
from evalchef_pipelines.judging.encoders import Encoder, embedded
from evalchef_pipelines.judging.first_tier import LexicalRung, Rung
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.ladder.fine_tuning import held_out_tuned_scores
from evalchef_pipelines.ladder.rows import answers_of
from evalchef_pipelines.ladder.rungs import FeatureMatrix, Verdicts, feature_matrix, fit, held_out_scores, threshold_for
from evalchef_pipelines.stats import Interval, Rows, pass_rate
from evalchef_pipelines.stats.interval import bounded
from evalchef_pipelines.stats.rows import as_codes
from evalchef_pipelines.wording import bracketed

MATCHING_KAPPA = 0.8
FEWEST_GROUPS = 30
FEWEST_OF_A_VERDICT = 5

_DRAWS = 4_000
_ROWS_TIMED = 200


@dataclass(frozen=True)
class Embedder:
    model: str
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
    calls_saved: float = 0.0
    """The share that it could take as a first tier, within the bound and less the audit. `adopt` tests that."""
    kappa_with_people: Interval | None = None


@dataclass(frozen=True)
class Ladder:
    rows: int
    groups: int
    pass_rate: float
    rungs: tuple[RungResult, ...]
    """The simplest first."""
    judge_kappa_with_people: Interval | None = None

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


def require_terms(bound: float, audit: float) -> None:
    if not (0.5 <= bound < 1 and 0.01 <= audit < 1):
        raise InputError("--bound is from 0.5 to under 1, such as 0.98; --audit is from 0.01 to under 1, such as 0.1.")


def cross_validate(
    rows: pl.DataFrame,
    embedder: Embedder | None = None,
    encoder: Encoder | None = None,
    *,
    bound: float = 0.98,
    audit: float = 0.1,
) -> Ladder:
    """`rows` has `input`, `output`, `context`, `reference`, the judge's `passed`, `group`, and perhaps `human`."""
    require_terms(bound, audit)
    require_enough(rows)
    answers, passed, groups = answers_of(rows), rows["passed"].to_numpy(), as_codes(rows["group"].to_numpy())
    steps = []
    for rung in ("majority", *get_args(LexicalRung), *["embeddings"] * bool(embedder), *["fine_tuned"] * bool(encoder)):
        began, rule = time.process_time(), None
        if rung == "fine_tuned" and encoder:
            encoder.scores(timed := answers[:_ROWS_TIMED])
            seconds = (time.process_time() - began) / len(timed)
            scores = held_out_tuned_scores(encoder, answers, passed, groups)
        else:
            features = features_of(rung, answers, embedder)
            seconds = (time.process_time() - began) / len(rows)
            with threadpool_limits(1):
                scores = held_out_scores(rung, features.matrix, passed, groups)
            rule = _rule(features, passed) if rung == "keyword" else None
        kappa = kappa_of(passed, scores > 0, groups)
        threshold = None if rung == "majority" else threshold_for(scores, passed, bound, 1.0)
        steps.append(
            RungResult(
                rung,
                pass_rate(Rows((scores > 0) == passed, clusters=groups)),
                kappa,
                kappa.low >= MATCHING_KAPPA,
                1000 * seconds,
                1000 * embedder.usd() / len(rows) if rung == "embeddings" and embedder else 0.0,
                rule,
                0.0 if threshold is None else float((scores >= threshold).mean()) * (1 - audit),
                _kappa_with_people(rows, scores > 0),
            )
        )
    return Ladder(
        len(rows), int(groups.max()) + 1, float(passed.mean()), tuple(steps), _kappa_with_people(rows, passed)
    )


def features_of(rung: str, answers: Sequence[Answer], embedder: Embedder | None) -> FeatureMatrix:
    if rung == "majority":
        return FeatureMatrix(rung, np.zeros((len(answers), 0)))
    if rung == "embeddings" and embedder:
        matrix = embedded(answers, embedder.embed)
        return FeatureMatrix(rung, matrix, [str(column) for column in range(matrix.shape[1])])
    return feature_matrix(cast(Rung, rung), answers)


def _kappa_with_people(rows: pl.DataFrame, predicted: Verdicts) -> Interval | None:
    if "human" not in rows.columns:
        return None
    labelled = rows.with_columns(predicted=predicted).drop_nulls("human")
    if labelled["human"].n_unique() < 2:
        raise InputError("--human needs a column with people's passes and fails. It has one kind or none.")
    human, predicted, groups = (labelled[name].to_numpy() for name in ("human", "predicted", "group"))
    return kappa_of(human, predicted, as_codes(groups))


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
