"""pass^k: the chance that k runs of one item all pass (Yao, Shinn, Razavi and Narasimhan, arXiv:2406.12045)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.stats.interval import LEVEL, Interval, bounded, critical_value
from evalchef_pipelines.stats.rows import Floats, Rows, as_numbers, require_length, summarise_arm

_PULL = 8


def chance_all_pass(passes: ArrayLike, runs: ArrayLike, k: int) -> Floats:
    """For each item, C(passes, k) / C(runs, k). It is unbiased, which the pass rate to the power k is not."""
    passed, total = as_numbers(passes, "passes"), as_numbers(runs, "runs")
    require_length(len(total), passed)
    if passed.min() < 0 or (passed > total).any():
        raise InputError("An item's passes must lie between 0 and its number of runs. Check the counts.")
    if not 1 <= k <= total.min():
        raise InputError(f"k must lie between 1 and the fewest runs of any item, {total.min():g}; got {k}.")
    drawn = np.arange(k)
    return np.asarray((np.maximum(passed[:, None] - drawn, 0) / (total[:, None] - drawn)).prod(axis=1))


def pass_k(
    passes: ArrayLike,
    runs: ArrayLike,
    k: int,
    *,
    weights: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    level: float = LEVEL,
) -> Interval:
    """From each item's passes and runs. The interval is for other items like these, and not only for other runs.

    It is Clopper and Pearson's, on the number of verdicts that would vary as much as the items' chances do. Wilson's
    covers too little near 0, where pass^k often lies.
    """
    chances = chance_all_pass(passes, runs, k)
    found = summarise_arm(chances, Rows(chances, weights, clusters))
    n, if_binary = found.effective_n, found.mean * (1 - found.mean)
    # A few items may by chance be alike, so their variance is pulled toward the largest possible.
    share = (n * found.variance / if_binary + _PULL) / (n + _PULL) if if_binary > 0 else 1.0
    worth = n / min(share, 1.0) * (critical_value(level) / critical_value(level, found.design.df)) ** 2
    passed, failed, tail = found.mean * worth, (1 - found.mean) * worth, (1 - level) / 2
    low = special.betaincinv(passed, failed + 1, tail) if passed > 0 else 0.0
    high = special.betaincinv(passed + 1, failed, 1 - tail) if failed > 0 else 1.0
    return bounded(found.mean, low, high, floor=0.0)
