"""A calibration's figures, from labelled rows and the strata that drew them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import polars as pl

from evalchef_pipelines.calibration.result import Calibration, Status, UnvaryingLabeller, Weakness
from evalchef_pipelines.stats import (
    SIGNIFICANCE,
    Interval,
    Stratum,
    confusion_rates,
    corrected_rate,
    holm,
    trust,
    wilson,
)
from evalchef_pipelines.stats.grades import GradeStratum, grade_agreement
from evalchef_pipelines.stats.rates import excess_p

Error = Literal["miss", "false_alarm"]
SLICE = "slice:"
"""Begins the name of each column that is a slice."""
# A good judge and an honest labeller can differ on a few rows, all the same way.
_LEAST_LABELS_TO_VARY, _LEAST_OTHER_VERDICTS = 20, 5


def measure(strata: Sequence[Stratum], labelled: pl.DataFrame, min_kappa: float) -> Calibration:
    """`labelled` has `passed` and `human`, and may have slices, `failed` (the judge's criteria) and `criterion`."""
    found = confusion_rates(strata)
    judge, human = labelled["passed"], labelled["human"]
    counts = label_counts(labelled)
    return Calibration(
        rows=sum(stratum.size for stratum in strata),
        labels=len(labelled),
        status=status_from(found.kappa, min_kappa),
        min_kappa=min_kappa,
        **{name: getattr(found, name) for name in ("kappa", "tpr", "tnr", "ppv", "npv", "mcc", "accuracy")},
        corrected_rate=corrected_rate(strata),
        judge_rate=found.tp + found.fp,
        confusion={name: getattr(found, name) for name in counts},
        counts=counts,
        weaknesses=_weaknesses(labelled.with_columns(wrong=judge != human)),
    )


def status_from(kappa: Interval | None, min_kappa: float) -> Status:
    return trust(kappa, min_kappa).value


def label_counts(labelled: pl.DataFrame) -> dict[str, int]:
    judge, human = labelled["passed"], labelled["human"]
    cells = {"tp": judge & human, "fp": judge & ~human, "fn": ~judge & human, "tn": ~judge & ~human}
    return {name: int(rows.sum()) for name, rows in cells.items()}


def grade_figures(strata: Sequence[GradeStratum], scale: tuple[float, float]) -> dict[str, Any]:
    """As the fields of `GradeFigures`."""
    found = grade_agreement(strata, scale)
    return {"scale": scale, "weighted_kappa": found.kappa, "offset": found.offset, "corrected_mean": found.mean}


def unvarying_labellers(given: pl.DataFrame) -> tuple[UnvaryingLabeller, ...]:
    """`given` has `labeller`, `human` and the judge's `passed`."""
    people = (
        given.drop_nulls(["passed", "human"])
        .group_by("labeller")
        .agg(pl.col("human").first(), labels=pl.len(), passes=pl.col("human").sum(), judge=pl.col("passed").sum())
        .with_columns(differs=(pl.col("passes").cast(pl.Int64) - pl.col("judge")).abs())
        .filter(
            (pl.col("passes") == 0) | (pl.col("passes") == pl.col("labels")),
            pl.col("labels") >= _LEAST_LABELS_TO_VARY,
            pl.col("differs").is_between(_LEAST_OTHER_VERDICTS, pl.col("labels") - 1),
        )
    )
    rows = people.sort("labeller").select("labeller", "human", "labels", "differs").iter_rows()
    return tuple(UnvaryingLabeller(name, "pass" if human else "fail", *counts) for name, human, *counts in rows)


def _weaknesses(labelled: pl.DataFrame) -> tuple[Weakness, ...]:
    tested = []
    for error, column, among, members in _groups(labelled):
        errors, labels = int(among["wrong"].sum()), len(among)
        counts = members.drop_nulls("value").group_by("value").agg(pl.col("wrong").sum(), pl.len()).sort("value")
        for value, wrong, size in counts.iter_rows():
            tested.append(
                (error, column, str(value), wrong, size, excess_p(wrong, size, errors - wrong, labels - size))
            )
    adjusted = holm([test[-1] for test in tested])
    found = [
        Weakness(error, column, value, wrong, size, wilson(wrong, size), p_value, p_value < SIGNIFICANCE)
        for (error, column, value, wrong, size, _), p_value in zip(tested, adjusted, strict=True)
        if wrong
    ]
    return tuple(sorted(found, key=lambda weakness: (weakness.p_value, -weakness.errors)))


def _groups(labelled: pl.DataFrame) -> Iterator[tuple[Error, str, pl.DataFrame, pl.DataFrame]]:
    """Each way to group the rows on which an error could be made. Within one verdict, labels are a random sample."""
    passes, fails = labelled.filter("passed"), labelled.filter(~pl.col("passed"))
    for name in labelled.columns:
        if name.startswith(SLICE):
            yield "miss", name.removeprefix(SLICE), passes, passes.select("wrong", value=pl.col(name))
            yield "false_alarm", name.removeprefix(SLICE), fails, fails.select("wrong", value=pl.col(name))
    if "failed" in labelled.columns:
        yield "false_alarm", "criterion", fails, fails.select("wrong", value="failed").explode("value")
    if "criterion" in labelled.columns:
        named = labelled.filter(~pl.col("human")).drop_nulls("criterion")
        yield "miss", "criterion", named, named.select("wrong", value="criterion")
