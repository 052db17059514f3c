"""pass^k, on items whose own chances of passing follow a beta distribution."""

from itertools import product

import numpy as np

from benchmarks.error_rates.figure import Figure, Run
from evalchef_pipelines import stats


def pass_k_coverage(run: Run) -> list[Figure]:
    """`spread` is a + b of the beta: at 0.5 most items always pass or always fail, and at 20 all are alike."""
    trials = run.pick(100, 2000)
    full = product((20, 50, 200), (2, 4, 8), (0.4, 0.7, 0.95), (0.5, 3.0, 20.0))
    levels, changes = [], []
    for items, runs, rate, spread in run.pick([(50, 4, 0.4, 0.5), (20, 4, 0.95, 3.0)], list(full)):
        a, b, total = rate * spread, (1 - rate) * spread, np.full(items, runs)
        truths = np.cumprod((a + np.arange(runs)) / (a + b + np.arange(runs)))
        covered = []
        for _ in range(trials):
            chances = run.rng.beta(a, b, items)
            before, after = run.rng.binomial(runs, chances), run.rng.binomial(runs, 0.9 * chances)
            change = stats.paired_score_difference(
                *(stats.chance_all_pass(own, total, runs) for own in (before, after))
            )
            found = [truths[k - 1] in stats.pass_k(before, total, k) for k in (1, 2, runs)]
            covered.append([*found, truths[-1] * (0.9**runs - 1) in change.interval])
        *own, of_change = np.mean(covered, axis=0).tolist()
        levels += own
        changes.append(of_change)
    return [
        Figure("Coverage of pass^k", levels, at_least=0.94, trials=trials),
        Figure("Coverage of a paired change in pass^k", changes, at_least=0.94, trials=trials),
    ]
