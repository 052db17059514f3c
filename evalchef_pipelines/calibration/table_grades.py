"""Two columns of grades in any table: the judge's, and people's on some of the rows."""

from typing import Any

import numpy as np

from evalchef_pipelines.calibration.agreement import grade_figures
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.sources.files.values import plain
from evalchef_pipelines.stats.grades import strata_by_grade

# One column that reaches twice as high as the other is probably on another scale.
_OTHER_SCALE = 2


def table_grades(table: Columns, score: str, human: str, scale: tuple[float, float] | None) -> dict[str, Any]:
    """The fields of `GradeFigures`. With no `scale`, they are empty unless both columns plainly hold such grades."""
    lenient = Columns(table.frame, table.source, strict=scale is not None)
    columns = {name: lenient.scores(name) for name in (score, human)}
    is_judged = columns[score].is_not_null()
    judge, people = (columns[name].filter(is_judged).to_numpy() for name in (score, human))
    if np.isnan(people).all():
        return {}
    if scale is None:
        tops = sorted(float(np.nanmax(np.abs(grades))) for grades in (judge, people))
        if any(set(grades.drop_nulls()) <= {0, 1} for grades in columns.values()) or tops[1] >= _OTHER_SCALE * tops[0]:
            return {}
        scale = (float(np.nanmin([judge, people])), float(np.nanmax([judge, people])))
        if scale[0] == scale[1]:
            return {}
    elif not scale[0] < scale[1]:
        raise InputError("--scale is the lowest grade and then the highest, such as --scale 1 5.")
    for name, grades in columns.items():
        is_word = plain(table.text(name)).str.contains("^[a-z]").fill_null(False)
        is_unread = plain(table.text(name)).is_not_null() & grades.is_null()
        if len(faulty := (is_word | is_unread | ~grades.is_between(*scale)).arg_true()):
            if lenient.strict or is_unread.any():
                raise table.error_at(faulty[0], name, f"is no grade from {scale[0]:g} to {scale[1]:g}.")
            return {}
    return {**grade_figures(strata_by_grade(judge, people), scale), "grades": int(np.isfinite(people).sum())}
