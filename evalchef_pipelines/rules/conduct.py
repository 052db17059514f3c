"""Which part of the app changed, which tools it uses more or less, and what users said."""

from collections.abc import Iterator

from evalchef_pipelines.comparison.evidence import Evidence
from evalchef_pipelines.model.finding import Finding, Remedy

_MOST_TOOLS_NAMED = 3


def tool_use(evidence: Evidence) -> Iterator[Finding]:
    conduct = evidence.figures.conduct
    if conduct and conduct.tools:
        for tool in [tool for tool in conduct.tools if tool.moved != "unclear"][:_MOST_TOOLS_NAMED]:
            facts = {"tool": tool.name, "before": tool.baseline.estimate, "after": tool.candidate.estimate}
            yield Finding("tool_use_moved", "note", {**facts, "change": tool.difference, "kind": conduct.unit})
    elif evidence.question.rests_on_path:
        yield Finding("no_tool_calls", "blind", {"kind": "deciding"}, (Remedy("map_tool_calls"),))
    elif evidence.question.path_checks:
        yield Finding("no_tool_calls", "note")


def what_changed(evidence: Evidence) -> Iterator[Finding]:
    match evidence.figures.changed_parts:
        case [part]:
            yield Finding(
                "part_changed", "note", {"column": part.column, "before": part.baseline, "after": part.candidate}
            )
        case [_, *_] as parts:
            changes = [f"{part.column} ({part.baseline} → {part.candidate})" for part in parts]
            yield Finding("parts_changed", "note", {"changes": changes, "count": len(parts)})


def users_feedback(evidence: Evidence) -> Iterator[Finding]:
    feedback = evidence.figures.feedback
    if feedback and feedback.direction == "regression":
        rates = [arm.response_rate.estimate for arm in (feedback.baseline, feedback.candidate)]
        yield Finding("feedback_fell", "note", {"change": feedback.difference, "response_rates": rates})
