"""Each criterion and check on its own: its pass rate, its grades, and how often it does not apply."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.breakdowns import tested
from evalchef_pipelines.comparison.question import CRITERION, EXEMPT, GRADE, Question, with_prefix
from evalchef_pipelines.comparison.result import Criterion, Grade, NotApplicable
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.judging.rubric import find_name
from evalchef_pipelines.model.scale import Scale


def named_margins(margins: dict[str, float], names: Sequence[str], where: str) -> dict[str, float]:
    """`protect_criteria` under the criteria's and checks' own names."""
    found: dict[str, float] = {}
    for given, margin in margins.items():
        if (name := find_name(given, names)) is None:
            known = suggest(given, names, "There are") if names else "There are none: add [judge] or [[checks]]."
            raise InputError(f'{where}: protect_criteria names "{given}", which is no criterion or check. {known}')
        found[name] = min(margin, found.get(name, margin))
    return found


def scored_by(sides: Sides, column: str, scale: Scale | None = None) -> Sides:
    """With that column as `score`, from 0 to 1, and no text. Rows that lack it stay."""
    score = (pl.col(column) if column in sides.before.columns else pl.lit(None)).cast(pl.Float64)
    before, after = (side.with_columns(score=scale.share(score) if scale else score) for side in sides)
    return Sides(before, after, sides.paired).only("score")


def compare_criteria(sides: Sides, question: Question) -> tuple[tuple[Criterion, ...], tuple[Grade, ...]]:
    """Pass rates and grades are one family of tests."""
    columns = with_prefix(sides.before.columns, CRITERION)
    passes = {name: scored_by(sides, column).having("score") for name, column in columns.items()}
    grades = {name: scored_by(sides, GRADE + name, scale).having("score") for name, scale in question.scales.items()}
    passes, grades = ({name: own for name, own in kind.items() if not own.is_empty} for kind in (passes, grades))
    found = [own.difference(level=question.level) for own in passes.values()]
    found += [own.difference(level=question.level, binary=False) for own in grades.values()]
    tests = tested(found, question.level)
    criteria = tuple(Criterion(name, **next(tests), margin=question.protect_criteria.get(name)) for name in passes)
    graded = (_grade(name, own, test, question) for (name, own), test in zip(grades.items(), tests, strict=True))
    return criteria, tuple(graded)


def _grade(name: str, own: Sides, test: dict[str, Any], question: Question) -> Grade:
    scale = question.scales[name]
    before, after = (stats.Interval(*map(scale.grade, vars(stats.mean_score(rows)).values())) for rows in own.rows())
    figures = {field: test[field] for field in ("n", "difference", "p_value", "direction")}
    counts: dict[str, Any] = {
        "baseline_counts": _counts(own.before, scale),
        "candidate_counts": _counts(own.after, scale),
    }
    decides = name == question.metric and question.is_on_grades
    return Grade(name, scale, baseline=before, candidate=after, decides=decides, **figures | counts)


def _counts(side: pl.DataFrame, scale: Scale) -> tuple[int, ...]:
    counts = dict((side["score"] * scale.span).round().cast(pl.Int64).value_counts().iter_rows())
    return tuple(counts.get(step, 0) for step in range(scale.span + 1))


def not_applicable(sides: Sides) -> Iterator[NotApplicable]:
    """As shares of the answers on which the criterion was considered."""
    for name, column in with_prefix(sides.before.columns, EXEMPT).items():
        considered = pl.col(column) | pl.col(CRITERION + name).is_not_null()
        shares = [weighted_share(side.filter(considered), pl.col(column)) for side in sides]
        if any(shares):
            yield NotApplicable(name, *shares)


def weighted_share(rows: pl.DataFrame, value: pl.Expr | pl.Series) -> float:
    """Its mean over the rows, with a null as 0."""
    weights = rows["weight"].fill_null(1.0) if "weight" in rows.columns else pl.repeat(1.0, len(rows), eager=True)
    values = rows.with_columns(value=value)["value"].cast(pl.Float64).fill_null(0.0)
    return float((values * weights).sum()) / float(weights.sum()) if len(rows) else 0.0
