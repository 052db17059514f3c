"""How well a judge's grades agree with people's: quadratic weighted kappa (Cohen, 1968), its offset, and their mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.stats.interval import LEVEL, Interval, bounded
from evalchef_pipelines.stats.rows import Floats, as_weights, require_length, weight_effect

_DRAWS = 4000
_PRIOR_LABELS = 2.0
_FEWEST_LABELS = 3.0
_MOST_CELLS = 1000
_MOST_STRATA = 11


@dataclass(frozen=True)
class GradeStratum:
    """`size` graded rows, and both grades of those that were labelled.

    With sampling weights, `weight` is the stratum's total and `weights` are the labelled rows' own. `label_effect`
    is a further design effect, as when the same label serves in two strata.
    """

    size: int
    judge: ArrayLike
    human: ArrayLike
    weight: float | None = None
    weights: ArrayLike | None = None
    label_effect: float = 1.0


@dataclass(frozen=True)
class GradeAgreement:
    kappa: Interval | None
    """None when the judge and people gave one and the same grade throughout."""
    offset: Interval
    """The judge's grade minus people's, on average."""
    mean: Interval
    """The mean grade that people would give all the rows."""


def grade_agreement(
    strata: Sequence[GradeStratum], scale: tuple[float, float], *, level: float = LEVEL, seed: int = 0
) -> GradeAgreement:
    """Estimates with each stratum weighted by its size, and intervals from a Bayesian bootstrap within the strata.

    A bootstrap of the labels alone is sure that a disagreement which it did not see never happens. So a second one
    also holds two labels' worth of the lowest and the highest grade, shared among the strata by their weight. Each
    interval spans both, and is widened as Student's t would widen it for so few labels.
    """
    low, high = scale
    if not strata or any(np.size(stratum.judge) == 0 for stratum in strata):
        raise InputError("Every stratum needs a graded label. Label some rows of each.")
    masses = np.array([stratum.size if stratum.weight is None else stratum.weight for stratum in strata], dtype=float)
    shares, rng = masses / masses.sum(), np.random.default_rng(seed)
    drawn_shares = rng.dirichlet(shares * sum(stratum.size for stratum in strata) + 0.5, _DRAWS)
    seen, drawn = np.zeros(4), np.zeros((2, _DRAWS, 4))
    spread = 0.0
    for stratum, share, drawn_share in zip(strata, shares, drawn_shares.T, strict=True):
        pairs, counts = _cells(stratum, low, high)
        seen += share * counts @ _moments(pairs) / counts.sum()
        unseen, prior = _unseen(pairs, counts)
        posterior = np.concatenate([counts, _PRIOR_LABELS * share * prior])
        drawn[0] += drawn_share[:, None] * _drawn_moments(_moments(pairs), counts, rng)
        drawn[1] += drawn_share[:, None] * _drawn_moments(_moments(np.vstack([pairs, unseen])), posterior, rng)
        spread += share**2 / counts.sum()
    labels, tail = max(1 / spread, _FEWEST_LABELS), (1 + level) / 2
    widening = special.stdtrit(labels - 1, tail) / special.ndtri(tail) * np.sqrt((labels + 1) / (labels - 1))

    def interval(estimate: Floats, draws: Floats, floor: float, ceiling: float) -> Interval:
        lows, highs = estimate + widening * (np.nanquantile(draws, [1 - tail, tail], axis=0) - estimate)
        return bounded(float(estimate), np.nanmin(lows), np.nanmax(highs), floor, ceiling)

    (kappa, offset, mean), (kappas, offsets, means) = _figures(seen), _figures(drawn.T)
    span = high - low
    return GradeAgreement(
        kappa=interval(kappa, kappas, -1, 1) if np.isfinite(kappa) else None,
        offset=interval(span * offset, span * offsets, -span, span),
        mean=interval(low + span * mean, low + span * means, low, high),
    )


def strata_by_grade(judge: ArrayLike, human: ArrayLike) -> list[GradeStratum]:
    """The strata of a table whose labelled rows are random within each of the judge's grades. `human` is NaN elsewhere.

    Finer grades than 0 to 10 are taken in five bands. A grade or band with no label joins the nearest that has one.
    """
    grades, labels = np.asarray(judge, dtype=float), np.asarray(human, dtype=float)
    require_length(len(grades), labels)
    is_fine = len(np.unique(grades)) > _MOST_STRATA
    bands = np.round(4 * (grades - grades.min()) / np.ptp(grades)) if is_fine else grades
    is_labelled = ~np.isnan(labels)
    labelled = np.unique(bands[is_labelled])
    nearest = np.searchsorted((labelled[1:] + labelled[:-1]) / 2, bands)
    members = (nearest == index for index in range(len(labelled)))
    return [GradeStratum(int(own.sum()), grades[own & is_labelled], labels[own & is_labelled]) for own in members]


def _cells(stratum: GradeStratum, low: float, high: float) -> tuple[Floats, Floats]:
    """The distinct pairs of grades, scaled to 0..1, and how many labels each is worth."""
    judge, human = (np.asarray(grades, dtype=float) for grades in (stratum.judge, stratum.human))
    require_length(len(judge), human)
    rows = np.column_stack([judge, human])
    if not (low < high and ((rows >= low) & (rows <= high)).all()):
        raise InputError(f"Every grade must lie on the scale, from {low:g} to {high:g}.")
    weights = as_weights(stratum.weights, len(judge))
    pairs, cell = np.unique((rows - low) / (high - low), axis=0, return_inverse=True)
    return pairs, np.bincount(cell.ravel(), weights) / (weight_effect(weights) * stratum.label_effect)


def _unseen(pairs: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The judge's mean grade here beside each end of the scale, with shares that sum to 1."""
    judge = counts @ pairs[:, 0] / counts.sum()
    return np.array([[judge, 0.0], [judge, 1.0]]), np.full(2, 0.5)


def _moments(pairs: Floats) -> Floats:
    judge, human = pairs.T
    return np.column_stack([judge, human, judge**2 + human**2, (judge - human) ** 2])


def _drawn_moments(moments: Floats, posterior: Floats, rng: np.random.Generator) -> Floats:
    if len(posterior) <= _MOST_CELLS:
        return np.asarray(rng.dirichlet(posterior, _DRAWS) @ moments)
    # With so many distinct pairs the draws are normal, and this takes no time or memory for each pair.
    covariance = np.cov(moments.T, aweights=posterior, ddof=0) / (posterior.sum() + 1)
    return rng.multivariate_normal(np.average(moments, axis=0, weights=posterior), covariance, _DRAWS)


def _figures(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Kappa is 1 less the mean squared gap over what it would be if the two grades were independent."""
    judge, human, squares, gap = moments
    by_chance = squares - 2 * judge * human
    return 1 - gap / np.where(by_chance > 1e-12, by_chance, np.nan), judge - human, human
