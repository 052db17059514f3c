"""The sections of a comparison's memo on how an agent went about its work, and on what its users said."""

from functools import partial

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.result import Comparison, CountChange
from evalchef_pipelines.memo.changes import estimate_cell
from evalchef_pipelines.memo.document import Block, Cell, Paragraph, Section, TextTable

_TITLE = "What the agent did"
_COUNTS = {"turns": "Turns", "tool_calls": "Tool calls", "tool_errors": "Tool errors"}
_HEADINGS = {
    "conversation": ("In a conversation", "Calls in a conversation"),
    "answer": ("For an answer", "Calls for an answer"),
}
_FINDINGS = {"more": Cell("more", tone="warn"), "fewer": Cell("fewer", tone="warn"), "unclear": Cell("no clear change")}
_COLUMNS = ("Baseline", "Candidate", "Change", "Finding")
_FEEDBACK = "What users said"
_SELF_CHOSEN = (
    "Users choose whether to respond, so they need not speak for all. Their feedback is no part of the decision."
)
_MOST_TOOLS_UNFOLDED = 6
_CAUTION = "These are averages. Among many tools some move by luck, so a change is named only when luck is unlikely."


def conduct(comparison: Comparison) -> Section:
    if (found := comparison.conduct) is None:
        return Section(_TITLE, ())
    of_counts, of_tools = ((heading, *_COLUMNS) for heading in _HEADINGS[found.unit])
    tools = tuple(_row(Cell(tool.name, code=True), tool) for tool in found.tools)
    shown = len(tools) if len(tools) <= _MOST_TOOLS_UNFOLDED else sum(tool.moved != "unclear" for tool in found.tools)
    blocks: list[Block] = [
        TextTable(of_counts, tuple(_row(Cell(_COUNTS[count.name]), count) for count in found.counts)),
        TextTable(of_tools, tools[:shown]),
        TextTable(of_tools, tools[shown:], folded="Tools with no clear change"),
        Paragraph(_CAUTION, quiet=True),
    ]
    if found.untested_tools:
        blocks.append(Paragraph(f"Only the {len(tools):,} commonest tools are compared.", quiet=True))
    return Section(_TITLE, tuple(blocks))


def feedback(comparison: Comparison) -> Section:
    if (found := comparison.feedback) is None:
        return Section(_FEEDBACK, ())
    arms = (found.baseline, found.candidate)
    rows = (
        (
            Cell("Feedback, as a share of the best"),
            *(estimate_cell(arm.score, wording.percent) for arm in arms),
            estimate_cell(found.difference, wording.change),
        ),
        (
            Cell("Response rate"),
            *(estimate_cell(arm.response_rate, wording.percent) for arm in arms),
            estimate_cell(found.response_difference, wording.change),
        ),
        (Cell("Responses in the sample"), *(Cell(f"{arm.responses:,}") for arm in arms), Cell("")),
    )
    table = TextTable(("Measure", "Baseline", "Candidate", "Change, in points"), rows)
    return Section(_FEEDBACK, (table, Paragraph(_SELF_CHOSEN, quiet=True)))


def _row(label: Cell, count: CountChange) -> tuple[Cell, ...]:
    arms = (estimate_cell(arm, wording.decimal) for arm in (count.baseline, count.candidate))
    change = estimate_cell(count.difference, partial(wording.signed, write=wording.decimal))
    return (label, *arms, change, _FINDINGS[count.moved])
