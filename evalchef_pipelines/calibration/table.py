"""The calibration of any table that has a judge's verdicts and some labels, with no project."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from evalchef_pipelines.calibration.agreement import SLICE, measure, status_from, unvarying_labellers
from evalchef_pipelines.calibration.result import Calibration
from evalchef_pipelines.calibration.table_grades import table_grades
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.stats import verdict_strata


def as_columns(frame: Any) -> Columns:
    """A Polars or pandas frame, or `Columns` that already know their file."""
    if isinstance(frame, Columns):
        return frame
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return Columns(frame.lazy().collect())
    if not hasattr(frame, "iloc"):
        raise InputError(f"Give a Polars or pandas frame, not a {type(frame).__name__}.")
    if not frame.columns.is_unique:
        raise InputError("Two of the frame's columns have the same name. Rename one.")
    # Columns of objects may mix numbers, words, booleans and lists, which Arrow refuses.
    mixed = {name: frame[name].map(_as_text, na_action="ignore") for name in frame if frame[name].dtype == "object"}
    plain = pl.from_pandas(frame.drop(columns=list(mixed)).rename(columns=str))
    texts = [pl.Series(str(name), cells.astype("string")) for name, cells in mixed.items()]
    return Columns(pl.DataFrame([*plain.get_columns(), *texts]))


def _as_text(cell: Any) -> str:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return json.dumps(cell, default=str) if isinstance(cell, list | tuple | dict) else str(cell)


def as_names(names: object) -> list[str]:
    """One value or several, as text, each once."""
    listed = names if isinstance(names, list | tuple | set) else [] if names is None else [names]
    return list(dict.fromkeys(map(str, listed)))


def calibrate(
    frame: Any,
    *,
    score: str = "score",
    human: str = "human",
    slice: str | Sequence[str] | None = None,
    threshold: float | None = None,
    human_threshold: float | None = None,
    min_kappa: float = 0.4,
    scale: tuple[float, float] | None = None,
) -> Calibration:
    """How well the verdicts in `score` agree with the labels in `human`, which is empty where nobody labelled.

    The labelled rows are taken to be random within each verdict. A threshold is the lowest grade that passes.
    Two columns of grades on one `scale` (default: from the lowest grade to the highest) need no threshold.
    """
    table = as_columns(frame)
    table.require(score, "Name the judge's column with --score.")
    table.require(human, "Name the column of people's labels with --human.")
    grades = table_grades(table, score, human, scale) if scale or threshold == human_threshold else {}
    if grades and threshold is None and human_threshold is None:
        if as_names(slice):
            raise InputError("Errors by slice need verdicts. Give --threshold and --human-threshold, or no --slice.")
        kappa, size = grades["weighted_kappa"], table.scores(score).count()
        return Calibration(size, grades["grades"], status_from(kappa, min_kappa), min_kappa, kappa, **grades)
    rows = pl.DataFrame(
        {
            "passed": table.verdicts(score, threshold=threshold, hint="Give the lowest that passes as --threshold."),
            "human": table.verdicts(
                human, threshold=human_threshold, hint="Give the lowest that passes as --human-threshold."
            ),
            "labeller": table.ids("labeller") if table.find("labeller") else None,
            **{f"{SLICE}{name}": table.ids(name) for name in as_names(slice)},
        }
    )
    judged = rows.drop_nulls("passed")
    labelled = judged.drop_nulls("human")
    if labelled.is_empty():
        raise InputError(f'No row of {table.source} has both "{score}" and "{human}". Label some judged rows.')
    strata = verdict_strata(judged["passed"].to_numpy(), judged["human"].cast(pl.Float64).to_numpy())
    unvarying = unvarying_labellers(labelled)
    warnings = tuple(person.describe() for person in unvarying)
    if left_out := len(rows) - len(judged):
        warnings += (f"{left_out:,} rows have no verdict from the judge, and are left out.",)
    found = replace(measure(strata, labelled, min_kappa), **grades)
    if all(stratum.labelled or not stratum.size for stratum in strata):
        return replace(found, unvarying=unvarying, warnings=warnings)
    warnings += ("Every label is on rows with the same verdict. Label some that the judge decided the other way.",)
    figures = {
        name: getattr(found, name) for name in ("rows", "labels", "min_kappa", "judge_rate", "counts", "weaknesses")
    }
    return Calibration(**figures, unvarying=unvarying, warnings=warnings)
