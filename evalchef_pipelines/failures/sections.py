"""Failure modes in memos."""

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.result import ExtraSection
from evalchef_pipelines.failures.rates import Failures, ModeRate
from evalchef_pipelines.memo.document import Cell, Link, Paragraph, Section, TextTable

MOST_SHOWN = 5
_TITLE = "How answers fail"


def ranked_section(found: Failures, explore: Link) -> Section:
    rows = tuple(
        (
            Cell(mode.name, _said(mode)),
            Cell(wording.percent(mode.rate.estimate), wording.between(mode.rate, wording.percent)),
            Cell(mode.trend.describe(), tone="bad" if mode in found.grown else "plain")
            if mode.trend
            else wording.UNKNOWN,
        )
        for mode in found.modes[:MOST_SHOWN]
    )
    table = TextTable(("Failure mode", "Of all answers", found.between), rows)
    return Section(_TITLE, (table, Paragraph(found.method(), quiet=True), explore) if rows else ())


def growth_section(found: Failures) -> ExtraSection | None:
    """Its first line names the modes that grew, if any did."""
    rows = tuple(
        (
            mode.name,
            *(wording.bracketed(rate, ".1%") for rate in (mode.trend.before, mode.trend.after)),
            "no clear change" if mode.trend.direction == "unclear" else mode.trend.direction,
            _said(mode),
        )
        for mode in found.modes[:MOST_SHOWN]
        if mode.trend
    )
    if not rows:
        return None
    grown = [
        f"“{mode.name}”, from {wording.percent(trend.before.estimate)} to {wording.percent(trend.after.estimate)}"
        for mode in found.grown[:2]
        if (trend := mode.trend)
    ]
    lead = (
        f"Failures that grew, as a share of answers: {'; '.join(grown)}."
        if grown
        else "No one failure mode grew beyond luck."
    )
    columns = ("Failure mode", "Before", "After", "Finding", "For example")
    return ExtraSection(_TITLE, (lead, found.method()), columns, rows, {"grew": [mode.id for mode in found.grown]})


def _said(mode: ModeRate) -> str:
    return next((f"“{wording.cut(one['note'] or one['reason'] or '', 160)}”" for one in mode.examples), "")
