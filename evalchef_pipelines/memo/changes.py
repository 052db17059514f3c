"""The sections of a comparison's memo that say what changed."""

from collections.abc import Callable
from functools import partial

from evalchef_pipelines import wording
from evalchef_pipelines.comparison import result
from evalchef_pipelines.comparison.result import Comparison, Direction, Interval, MarginStatus
from evalchef_pipelines.memo.document import (
    Block,
    Cell,
    Example,
    Examples,
    Figure,
    Figures,
    IntervalChart,
    IntervalRow,
    Paragraph,
    Quote,
    Section,
    TextTable,
    Tone,
)
from evalchef_pipelines.wording import Span

MOST_QUOTED_CHARACTERS = 2000
MOST_CONFUSION_CLASSES = 20
_LARGE_CHANGE = 0.15
"""A range that leaves room for this is not called "no clear change"."""

DIRECTIONS: dict[Direction, tuple[str, Tone]] = {
    "regression": ("worse", "bad"),
    "improvement": ("better", "good"),
    "inconclusive": ("no clear change", "plain"),
}
_LIMITS: dict[MarginStatus, tuple[str, Tone]] = {
    "held": ("met", "good"),
    "failed": ("exceeded", "bad"),
    "unresolved": ("too close to call", "warn"),
}


def overall(comparison: Comparison) -> Section:
    if comparison.difference is None:
        return Section("What changed", ())
    scored = "As the judge scored it" if comparison.evidence else "Overall"
    people = comparison.corrected if comparison.is_labelled else None
    by_labels = people is not None and comparison.basis == "labels"
    rows = [_total(scored, comparison.difference, decides=not (by_labels or comparison.weighed))]
    if people is not None:
        rows.append(_total("As people would score it", people, decides=by_labels))
    if comparison.weighed:
        label = "Judge and people together" if people else "Allowing for the judge's errors"
        rows.append(_total(label, comparison.weighed, decides=not by_labels))
    if comparison.mix and comparison.mix.standardised:
        rows.append(_total(f"At the same mix of {comparison.mix.column}", comparison.mix.standardised, decides=False))
    figures = [_rate(comparison, "Baseline", comparison.baseline), _rate(comparison, "Candidate", comparison.candidate)]
    labels = ["Change, by the judge" if comparison.evidence else "Change", "Change, by people"]
    for label, row in zip(labels, rows[: 2 if people else 1], strict=False):
        likely = f"points, likely {wording.between(row.interval, wording.change)}"
        figures.append(Figure(label, wording.change(row.interval.estimate), likely, row.tone))
    if comparison.risk is not None and comparison.chance_of_loss is not None:
        label = f"Risk of losing over {wording.points(comparison.margin.value)}"
        remark = f"chance of any loss: {wording.chance(comparison.chance_of_loss)}"
        figures.append(Figure(label, wording.chance(comparison.risk), remark))
    chart = IntervalChart("Measure", tuple(rows), floor=-comparison.margin.value)
    reading = (
        "The true change most likely lies somewhere on the bar. To pass, the bar must stay clear of the shaded zone: "
        f"you accept a loss of at most {wording.points(comparison.margin.value)}."
    )
    return Section(
        "What changed", (Figures(tuple(figures)), Paragraph(_size(comparison)), chart, Paragraph(reading, quiet=True))
    )


def slices(comparison: Comparison) -> Section:
    rows = [
        part_row(f"{part.column} = {part.value}{' (protected)' if part.protected else ''}", part, _score(comparison))
        for part in sorted(comparison.slices, key=worst_first)
    ]
    return breakdown(comparison, "By kind of request", IntervalChart("Slice", tuple(rows)))


def causes(comparison: Comparison) -> Section:
    blocks: list[Block] = []
    if attribution := comparison.attribution:
        groups = {"Same passages": attribution.same_context, "Different passages": attribution.changed_context}
        rows = [_total(label, interval) for label, interval in groups.items() if interval]
        blocks += [Paragraph(attribution.text), IntervalChart("Retrieved", tuple(rows))]
    kinds = [
        (kind.kind.replace("_", " ").capitalize(), f"{kind.baseline:,}", f"{kind.candidate:,}")
        for kind in comparison.failure_kinds
    ]
    blocks.append(TextTable(("Kind of failure", "Baseline answers", "Candidate answers"), tuple(kinds)))
    return Section("Where failures come from", tuple(blocks))


def metrics(comparison: Comparison) -> Section:
    write = partial(wording.decimal, places=3)
    rows = [
        (
            Cell(metric.name, "decides" if metric.decides else ""),
            estimate_cell(metric.baseline, write),
            estimate_cell(metric.candidate, write),
            estimate_cell(metric.difference, partial(wording.signed, write=write)),
            Cell(DIRECTIONS[metric.direction][0], tone=DIRECTIONS[metric.direction][1]),
        )
        for metric in comparison.metrics
    ]
    return Section("Metrics", (TextTable(("Metric", "Baseline", "Candidate", "Change", "Finding"), tuple(rows)),))


def classes(comparison: Comparison) -> list[Section]:
    sections = []
    for found in comparison.classification:
        rates = [
            (
                each.label,
                f"{each.support:,}",
                estimate_cell(each.precision, wording.percent),
                estimate_cell(each.recall, wording.percent),
            )
            for each in found.classes
        ]
        blocks: list[Block] = [
            TextTable(("Class", "Rows", "Right when chosen (precision)", "Found (recall)"), tuple(rates))
        ]
        if len(found.labels) <= MOST_CONFUSION_CLASSES:
            counts = zip(found.labels, found.confusion, strict=True)
            rows = [(label, *(f"{count:,}" for count in row)) for label, row in counts]
            blocks.append(TextTable(("Expected ↓ Answered →", *found.labels), tuple(rows), folded="Confusion matrix"))
        else:
            blocks.append(_commonest_confusions(found))
        sections.append(Section(f"By class: the {found.side} on {found.metric}", tuple(blocks)))
    return sections


def extras(comparison: Comparison) -> list[Section]:
    return [extra_section(extra) for extra in comparison.extras.values()]


def extra_section(extra: result.ExtraSection) -> Section:
    return Section(extra.title, (*map(Paragraph, extra.lines), TextTable(extra.columns, extra.rows)))


def grown_modes(modes: result.ExtraSection | None) -> tuple[str, ...]:
    return modes.lines[:1] if modes and modes.data["grew"] else ()


def speed_and_cost(comparison: Comparison) -> Section:
    has_limits = any(measure.limit is not None for measure in comparison.measures)
    rows = []
    for measure in comparison.measures:
        write = wording.milliseconds if measure.unit == "ms" else wording.dollars
        row = [
            Cell(measure.label),
            estimate_cell(measure.baseline, write),
            estimate_cell(measure.candidate, write),
            estimate_cell(measure.difference, partial(wording.signed, write=write)),
        ]
        if measure.limit is not None:
            finding, tone = _LIMITS[measure.status or "unresolved"]
            row.append(Cell(write(measure.limit), finding, tone))
        elif has_limits:
            row.append(Cell(wording.UNKNOWN))
        rows.append(tuple(row))
    columns = ("Measure", "Baseline", "Candidate", "Change", *(["Limit"] if has_limits else []))
    return Section("Speed and cost", (TextTable(columns, tuple(rows)),))


def examples(comparison: Comparison) -> Section:
    shown = [_example(comparison, example) for example in comparison.examples]
    with_text = tuple(example for example in shown if example.given or example.answers)
    title = "Answers that got worse" if comparison.paired else "Answers that failed"
    if shown and not with_text:
        items = ", ".join(example.item for example in comparison.examples)
        return Section(title, (Paragraph(f"No text is at hand for these items: {items}."),))
    return Section(title, (Examples(with_text),))


def _score(comparison: Comparison) -> Callable[[float], str]:
    return wording.percent if comparison.binary else partial(wording.decimal, places=3)


def estimate_cell(interval: Span | None, write: Callable[[float], str]) -> Cell:
    if interval is None:
        return Cell(wording.UNKNOWN)
    return Cell(write(interval.estimate), wording.between(interval, write))


def _deciding_grade(comparison: Comparison) -> result.Grade | None:
    return next((grade for grade in comparison.grades if grade.decides), None)


def _rate(comparison: Comparison, side: str, arm: result.ArmResult) -> Figure:
    if arm.rate is not None and (grade := _deciding_grade(comparison)):
        return Figure(
            f"{side}: {arm.arm}",
            wording.decimal(grade.scale.grade(arm.rate)),
            f"mean grade on {grade.name}, by the judge",
        )
    value = wording.UNKNOWN if arm.rate is None else _score(comparison)(arm.rate)
    meaning = "of answers pass" if comparison.binary else "mean score"
    return Figure(f"{side}: {arm.arm}", value, f"{meaning}, by the judge" if comparison.evidence else meaning)


def _total(label: str, interval: Interval, decides: bool = True) -> IntervalRow:
    """A figure that did not decide stays grey, so that a judge's overruled gain is not shown as one."""
    if not decides:
        return IntervalRow(label, interval, finding="for reference")
    direction: Direction = "inconclusive"
    if interval.high < 0:
        direction = "regression"
    elif interval.low > 0:
        direction = "improvement"
    return IntervalRow(label, interval, "", *_finding(direction, interval))


def _finding(direction: Direction, change: Interval) -> tuple[str, Tone]:
    is_open = direction == "inconclusive" and max(-change.low, change.high) > _LARGE_CHANGE
    return ("too few rows to tell", "plain") if is_open else DIRECTIONS[direction]


def largest_fall(comparison: Comparison) -> list[str]:
    """Where to look first, when a loss is shown or likely and no reason names a slice."""
    fallen = [part for part in comparison.slices if part.difference.estimate < 0]
    is_named = any(f"{part.column} = {part.value}" in reason for part in fallen for reason in comparison.reasons)
    if is_named or not fallen or not (comparison.direction == "regression" or comparison.suspected_loss):
        return []
    part, write = min(fallen, key=lambda part: part.difference.high), _score(comparison)
    return [
        f"As scored, the fall is clearest where {part.column} = {part.value}: from {write(part.baseline_rate)} to "
        f"{write(part.candidate_rate)}. The rest may have fallen too."
    ]


def _size(comparison: Comparison) -> str:
    if not comparison.paired:
        return (
            f"This compares {wording.count(comparison.baseline.n, 'baseline answer')} with "
            f"{wording.count(comparison.candidate.n, 'candidate answer')}, given to different requests."
        )
    size = f"Both answered the same {wording.count(comparison.n, 'request')}."
    requests = comparison.baseline.distinct_requests or (comparison.clusters if comparison.reliability else None)
    if requests and requests < comparison.n:
        size = f"Both answered the same {wording.count(requests, 'request')}, which made {comparison.n:,} pairs."
    if comparison.lost is None or comparison.gained is None:
        return size
    scorer = "By the judge, the" if comparison.evidence else "The"
    return f"{size} {scorer} candidate did worse on {comparison.lost:,} and better on {comparison.gained:,}."


def worst_first(part: result.Criterion | result.Slice) -> tuple[bool, bool, bool, float]:
    protected = part.protected if isinstance(part, result.Slice) else part.margin is not None
    return part.direction != "regression", not protected, part.direction != "improvement", part.difference.estimate


def part_row(label: str, part: result.Criterion | result.Slice, write: Callable[[float], str]) -> IntervalRow:
    rates = f"{write(part.baseline_rate)} → {write(part.candidate_rate)}"
    return IntervalRow(label, part.difference, rates, *_finding(part.direction, part.difference))


def breakdown(comparison: Comparison, title: str, chart: IntervalChart) -> Section:
    if not chart.rows:
        return Section(title, ())
    caution = "Among many rows some move by luck, so one is called worse or better only when luck is unlikely."
    if comparison.evidence or comparison.grades:
        caution = f"These are the judge's scores, not corrected by people's labels. {caution}"
    return Section(title, (chart, Paragraph(caution, quiet=True)))


def _commonest_confusions(found: result.Classification) -> TextTable:
    mistakes = [
        (count, expected, answered)
        for expected, row in zip(found.labels, found.confusion, strict=True)
        for answered, count in zip(found.labels, row, strict=True)
        if count and answered != expected
    ]
    commonest = sorted(mistakes, key=lambda mistake: -mistake[0])[:MOST_CONFUSION_CLASSES]
    rows = [(expected, answered, f"{count:,}") for count, expected, answered in commonest]
    return TextTable(("Expected", "Answered", "Rows"), tuple(rows), folded="The commonest mistakes")


def _example(comparison: Comparison, example: result.ChangedAnswer) -> Example:
    given = {"Request": example.input, "Expected": example.reference}
    sides = [
        ("Baseline", example.baseline_output, example.baseline_score, example.baseline_reason),
        ("Candidate", example.candidate_output, example.candidate_score, example.candidate_reason),
    ]
    has_answers = any(output is not None or reason for _, output, _, reason in sides)
    answers = []
    for side, output, score, reason in sides[0 if comparison.paired else 1 :] if has_answers else []:
        finding, tone = _mark(comparison, score)
        answers.append(Quote(side, _cut(output or ""), finding, tone, _cut(reason or "")))
    kind = f" · {example.failure_kind.replace('_', ' ').capitalize()}" if example.failure_kind else ""
    quotes = tuple(Quote(label, _cut(text)) for label, text in given.items() if text)
    return Example(f"Item {example.item}{kind}", quotes, tuple(answers))


def _mark(comparison: Comparison, score: float | None) -> tuple[str, Tone]:
    if score is None:
        return "", "plain"
    if grade := _deciding_grade(comparison):
        return f"grade {grade.scale.grade(score):.0f}", "plain"
    if not comparison.binary:
        return f"score {wording.decimal(score)}", "plain"
    return ("passed", "good") if score else ("failed", "bad")


def _cut(text: str) -> str:
    """From the middle, since an answer often ends with its conclusion."""
    left_out, half = len(text) - MOST_QUOTED_CHARACTERS, MOST_QUOTED_CHARACTERS // 2
    if left_out <= 0:
        return text
    return f"{text[:half]} … ({wording.count(left_out, 'more character')}) … {text[-half:]}"
