"""The sections of a comparison's memo on single criteria."""

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.result import Comparison, Grade
from evalchef_pipelines.memo.changes import DIRECTIONS, breakdown, part_row, worst_first
from evalchef_pipelines.memo.document import Block, Cell, IntervalChart, IntervalRow, Paragraph, Section, TextTable

_MOST_GRADES_COUNTED = 11


def criteria(comparison: Comparison) -> Section:
    # A lone criterion that equals the total would only repeat the chart above it.
    only_the_total = [(part.difference, part.margin) for part in comparison.criteria] == [(comparison.difference, None)]
    parts = [] if only_the_total else sorted(comparison.criteria, key=worst_first)
    rows = [part_row(f"{part.name} (protected)" if part.margin else part.name, part, wording.percent) for part in parts]
    section = breakdown(comparison, "By criterion", IntervalChart("Criterion", tuple(rows)))
    margins = [
        Paragraph(f"{part.name} is protected: a loss of {wording.points(part.margin)} on it must be ruled out.", True)
        for part in parts
        if part.margin
    ]
    return Section(section.title, (*section.blocks, *margins, *_not_applicable(comparison)))


def _not_applicable(comparison: Comparison) -> list[Block]:
    rows = [(one.name, *map(wording.percent, (one.baseline, one.candidate))) for one in comparison.not_applicable]
    said = "An answer to which a criterion does not apply is left out of that criterion's rate."
    columns = ("Does not apply", "Baseline answers", "Candidate answers")
    return [TextTable(columns, tuple(rows)), Paragraph(said, quiet=True)] if rows else []


def grades(comparison: Comparison) -> Section:
    rows = [
        IntervalRow(
            f"{grade.name} ({grade.scale.low} to {grade.scale.high})",
            grade.difference,
            f"{wording.decimal(grade.baseline.estimate)} → {wording.decimal(grade.candidate.estimate)}",
            *DIRECTIONS[grade.direction],
        )
        for grade in comparison.grades
    ]
    said = "These are the judge's mean grades. A point is a hundredth of the way from the worst grade to the best."
    tables = [_spread(grade) for grade in comparison.grades if len(grade.scale.grades) <= _MOST_GRADES_COUNTED]
    blocks: list[Block] = [IntervalChart("Mean grade", tuple(rows)), Paragraph(said, quiet=True), *tables]
    return Section("Grades", tuple(blocks) if rows else ())


def _spread(grade: Grade) -> TextTable:
    counts = zip(grade.scale.grades, grade.baseline_counts, grade.candidate_counts, strict=True)
    rows: list[tuple[Cell | str, ...]] = [
        (Cell(f"{value}", "passes" if value >= grade.scale.pass_at else "fails"), f"{before:,}", f"{after:,}")
        for value, before, after in reversed([*counts])
    ]
    means = (grade.baseline, grade.candidate)
    rows.append(
        ("Mean", *(Cell(wording.decimal(one.estimate), wording.between(one, wording.decimal)) for one in means))
    )
    return TextTable((grade.name, "Baseline answers", "Candidate answers"), tuple(rows))
