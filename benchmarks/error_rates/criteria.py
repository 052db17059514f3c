"""Grades, and several candidates."""

from itertools import product

import numpy as np
import polars as pl

from benchmarks.error_rates.figure import Figure, Run
from evalchef_pipelines import compare
from evalchef_pipelines.stats.grades import grade_agreement, strata_by_grade

_ROWS = 5_000
_SPREADS = {"even": (0.2, 0.2, 0.2, 0.2, 0.2), "high": (0.02, 0.03, 0.1, 0.3, 0.55)}


def _weighted_kappa(judge: np.ndarray, human: np.ndarray) -> float:
    by_chance = judge.var() + human.var() + (judge.mean() - human.mean()) ** 2
    return float(1 - np.mean((judge - human) ** 2) / by_chance)


def grade_coverage(run: Run) -> list[Figure]:
    """Grades from 1 to 5. Labels are drawn evenly from the judge's grades, so their weights differ widely."""
    trials, cells = run.pick(60, 600), []
    full = product(_SPREADS, (0.4, 1.0), (0.0, 0.5), (40, 100))
    for spread, noise, offset, labels in run.pick([("high", 1.0, 0.5, 40)], list(full)):
        covered = []
        for _ in range(trials):
            human = run.rng.choice(np.arange(1.0, 6), _ROWS, p=_SPREADS[spread])
            judge = np.clip(np.round(human + offset + noise * run.rng.standard_normal(_ROWS)), 1, 5)
            drawn = np.concatenate([np.flatnonzero(judge == grade)[: labels // 5] for grade in range(1, 6)])
            given = np.full(_ROWS, np.nan)
            given[drawn] = human[drawn]
            found = grade_agreement(strata_by_grade(judge, given), (1, 5))
            truths = (_weighted_kappa(judge, human), (judge - human).mean(), human.mean())
            figures = (found.kappa, found.offset, found.mean)
            covered.append([truth in figure for truth, figure in zip(truths, figures, strict=True)])
        cells.append(np.mean(covered, axis=0).tolist())
    names = ("weighted kappa", "the judge's offset", "the corrected mean grade")
    return [
        Figure(f"Coverage of {name}", list(values), at_least=0.93, trials=trials)
        for name, values in zip(names, zip(*cells, strict=True), strict=True)
    ]


def five_candidates(run: Run) -> list[Figure]:
    """Each loses exactly the margin, on checks. Then five that are as good as the baseline, and as each other."""
    trials, arms, passes, named = run.pick(15, 500), list("bcdef"), [], []
    for items, gains in run.pick([(300, 0.05)], list(product((300, 1_500), (0.01, 0.1)))):
        for loss, found in ((0.05, passes), (0.0, named)):
            wrong = 0
            for _ in range(trials):
                baseline = run.rng.random(items) < 0.7
                flips = run.rng.random((len(arms), items)) < np.where(baseline, (gains + loss) / 0.7, gains / 0.3)
                scores = np.concatenate([baseline, *(baseline ^ flips)])
                rows = {"item": np.tile(np.arange(items), 6), "arm": np.repeat(["a", *arms], items), "score": scores}
                choice = compare(pl.DataFrame(rows), baseline="a", candidate=arms, margin=0.05 if loss else 0.3)
                wrong += choice.decision == "PASS" if loss else choice.best is not None
            found.append(wrong / trials)
    return [
        Figure("Any of five candidates at the margin passes", passes, at_most=0.05, trials=trials),
        Figure("One of five equal candidates is named the best", named, at_most=0.05, trials=trials),
    ]
