"""One criterion's figures, from labelled rows and the strata that drew them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import polars as pl

from evalchef_pipelines.calibration.agreement import grade_figures, label_counts, status_from
from evalchef_pipelines.calibration.result import CriterionCalibration, Status
from evalchef_pipelines.labels.marks import DOES_NOT_APPLY
from evalchef_pipelines.model.scale import Scale
from evalchef_pipelines.stats import Interval, Stratum, confusion_rates, corrected_rate, count_stratum
from evalchef_pipelines.stats.grades import GradeStratum, grade_agreement

# People who grade only the answers that struck them would give a mean of those alone.
_LEAST_SHARE_GRADED = 0.9
_SAID = pl.col("said")
# `status`, the planner and each comparison all calibrate on the same labels.
_confusion = lru_cache(maxsize=512)(confusion_rates)


@dataclass(frozen=True)
class DrawnStratum:
    """One stratum of one plan, and its labelled rows.

    Each row has `text_hash`, `weight`, the judge's `passed`, `applies` and `value`, and what people `said` (pass,
    fail, n/a, or null when their label leaves it open) with their `grade`.
    """

    plan: str
    size: int
    weight: float
    rows: pl.DataFrame
    verdict: bool | None = None
    """The judge's verdict on every row of it, where the draw makes that certain."""
    is_of_traffic: bool = True
    """A comparison's rows are not, so they count in a rate or a mean only when there are no others."""

    def narrowed(self, kept: pl.DataFrame) -> "DrawnStratum":
        """To the part of it that these rows stand for."""
        share = float(kept["weight"].sum()) / float(self.rows["weight"].sum())
        return replace(self, size=max(len(kept), round(self.size * share)), weight=self.weight * share, rows=kept)


def measure_criterion(
    name: str, scale: Scale | None, strata: Sequence[DrawnStratum], min_kappa: float
) -> CriterionCalibration:
    """A label that leaves the criterion open is read for and against the judge, and a status must hold both ways."""
    found = CriterionCalibration(name, min_kappa=min_kappa, scale=(scale.low, scale.high) if scale else None)
    compared = _with_reuse([one.narrowed(kept) for one in strata if len(kept := _compared(one.rows))])
    if not compared:
        return found
    rows = pl.concat(one.rows for one in compared).unique("text_hash")
    known, agreeing, differing = rows.drop_nulls("human"), pl.col("passed"), ~pl.col("passed")
    readings = [agreeing] if len(known) == len(rows) else [agreeing, differing]
    tables = [_confusion(tuple(_counted(one, reading) for one in compared)) for reading in readings]
    statuses = {status_from(table.kappa, min_kappa) for table in tables}
    for_rate = [one for one in compared if one.is_of_traffic] or compared
    rates = [corrected_rate([_counted(one, pl.lit(passes)) for one in for_rate]) for passes in (True, False)]
    found = replace(
        found,
        status=statuses.pop() if len(statuses) == 1 else "unproven",
        labels=len(known),
        unmarked=len(rows) - len(known),
        counts=label_counts(known),
        corrected_rate=_spanning(rates),
        kappa=_spanning([table.kappa for table in tables]),
        tpr=_spanning([table.tpr for table in tables]),
        tnr=_spanning([table.tnr for table in tables]),
    )
    return _with_grades(found, strata, scale) if scale else found


def _compared(rows: pl.DataFrame) -> pl.DataFrame:
    """With `human`. A row that one side says it does not apply to counts only if the other fails it."""
    is_missed = ~pl.col("applies") & (_SAID == "fail").fill_null(True)
    is_judged = pl.col("passed").is_not_null() & (_SAID.ne_missing(DOES_NOT_APPLY) | ~pl.col("passed"))
    return rows.filter(is_missed | is_judged).with_columns(pl.col("passed").fill_null(True), human=_SAID != "fail")


def _with_reuse(strata: Sequence[DrawnStratum]) -> list[DrawnStratum]:
    """Adds `plans` to the rows: a label serves in every plan that drew its text, but it is still only one label."""
    plans: dict[str, set[str]] = {}
    for one in strata:
        for text in one.rows["text_hash"]:
            plans.setdefault(text, set()).add(one.plan)
    counts = [pl.Series([len(plans[text]) for text in one.rows["text_hash"]]) for one in strata]
    return [replace(one, rows=one.rows.with_columns(plans=own)) for one, own in zip(strata, counts, strict=True)]


def _reuse(one: DrawnStratum) -> float:
    return float(one.rows["plans"].sum()) / len(one.rows)


def _counted(one: DrawnStratum, if_open: pl.Expr) -> Stratum:
    judge, human, weights = one.rows.select("passed", pl.col("human").fill_null(if_open), "weight")
    verdict = one.verdict if (judge == bool(one.verdict)).all() else None
    stratum = count_stratum(one.size, judge.to_numpy(), human.to_numpy(), verdict=verdict, weights=weights.to_numpy())
    return replace(stratum, weight=one.weight, label_effect=stratum.label_effect * _reuse(one))


def _spanning(readings: Sequence[Interval | None]) -> Interval | None:
    known = [one for one in readings if one]
    if len(known) < len(readings):
        return None
    middle = sum(one.estimate for one in known) / len(known)
    return Interval(middle, min(one.low for one in known), max(one.high for one in known))


def _with_grades(found: CriterionCalibration, strata: Sequence[DrawnStratum], scale: Scale) -> CriterionCalibration:
    """Weighted kappa gives the status, but a judge that is untrusted on what passes stays so."""
    graded: list[DrawnStratum] = []
    for plan in dict.fromkeys(one.plan for one in strata):
        gradable = [(one, _gradable(one.rows)) for one in strata if one.plan == plan]
        own = [one.narrowed(rows) for one, rows in gradable if len(rows)]
        counts = [one.rows["grade"].count() for one in own]
        if all(counts) and sum(counts) >= _LEAST_SHARE_GRADED * sum(len(one.rows) for one in own):
            graded += [replace(one, rows=one.rows.drop_nulls("grade")) for one in own]
    if not graded:
        return found
    graded, ends = _with_reuse(graded), (scale.low, scale.high)
    figures = grade_figures([_grade_stratum(one) for one in graded], ends)
    if 0 < len(of_traffic := [_grade_stratum(one) for one in graded if one.is_of_traffic]) < len(graded):
        figures["corrected_mean"] = grade_agreement(of_traffic, ends).mean
    kappa = figures["weighted_kappa"]
    status: Status = "untrusted" if found.status == "untrusted" else status_from(kappa, found.min_kappa)
    grades = pl.concat(one.rows["text_hash"] for one in graded).n_unique()
    return replace(found, status=status, grades=grades, **figures)


def _gradable(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("value").is_not_null(), _SAID.ne_missing(DOES_NOT_APPLY))


def _grade_stratum(one: DrawnStratum) -> GradeStratum:
    judge, human, weights = (one.rows[name].to_numpy() for name in ("value", "grade", "weight"))
    return GradeStratum(one.size, judge, human, one.weight, weights, _reuse(one))
