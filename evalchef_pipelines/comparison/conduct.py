"""How two arms' agents went about their work: their turns, tool calls and tool errors, and each tool's use."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.question import Question
from evalchef_pipelines.comparison.result import Conduct, CountChange
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.config.judging import Check
from evalchef_pipelines.judging.path_rules import failed_replies
from evalchef_pipelines.judging.patterns import RuleError, Searcher
from evalchef_pipelines.model.tool_use import numbered_turns, tool_path
from evalchef_pipelines.model.transcript_json import transcript_from_json

MOST_TOOLS = 200

_TOOL = "tool:"
_TOTALS = ("turns", "tool_calls", "tool_errors")


def measure_conduct(sides: Sides, question: Question) -> Conduct | None:
    """None for plain answers. Rows with no verdict count too: a long conversation is likelier to lack one."""
    if "history_turns" not in sides.before.columns or not any(side["transcript"].count() for side in sides):
        return None
    # A request that failed, or whose text has expired, did not make zero calls: how many it made is unknown.
    known = sides.where(pl.col("transcript").is_not_null() | pl.col("output").is_not_null())
    if known.is_empty:
        return None
    errors = next((check for check in question.path_checks if check.type == "no_tool_error"), None)
    counted = [_count_rows(side, errors) for side in known]
    totals = Counter(name for side in counted for row in side for name in row if name.startswith(_TOOL))
    tools = sorted(totals, key=lambda name: (-totals[name], name))[:MOST_TOOLS]
    is_whole = is_of_conversations(known)
    names = _TOTALS if is_whole else _TOTALS[1:]
    by_tool = _changes(known, counted, tools, question.level)
    by_tool.sort(key=lambda tool: (tool.moved == "unclear", -abs(tool.difference.estimate), tool.name))
    counts = _changes(known, counted, names, question.level)
    return Conduct("conversation" if is_whole else "answer", tuple(counts), tuple(by_tool), len(totals) - len(tools))


def is_of_conversations(sides: Sides) -> bool:
    return "is_conversation" in sides.before.columns and all(side["is_conversation"].any() for side in sides)


def _count_rows(rows: pl.DataFrame, errors: Check | None) -> list[Mapping[str, int]]:
    """A tool error is what the project's `no_tool_error` check takes for one."""
    searcher = Searcher(errors.name or errors.type if errors else "no_tool_error")
    pattern, ignore_case = (errors.pattern, bool(errors.ignore_case)) if errors else (None, False)
    counted: list[Mapping[str, int]] = []
    for stored, history in rows.select("transcript", "history_turns").iter_rows():
        transcript = transcript_from_json(stored or "[]")
        path = tool_path(transcript, history or 0)
        counts = Counter(_TOOL + use.name for use in path.calls)
        counts["turns"] = sum(number is not None for number, _ in numbered_turns(transcript))
        counts["tool_calls"] = len(path.calls)
        try:
            counts["tool_errors"] = len(failed_replies(path, searcher, pattern, ignore_case))
        except RuleError:  # the pattern is too slow on this row, which its check has reported
            counts["tool_errors"] = sum(reply.result.is_error for reply in path.replies)
        counted.append(counts)
    return counted


def _changes(
    sides: Sides, counted: Sequence[Sequence[Mapping[str, int]]], names: Sequence[str], level: float
) -> list[CountChange]:
    """Counts are taken as scores between 0 and the highest that was seen.

    Those intervals allow for a rare extreme that the sample missed, so a tool that few rows call is not named by luck.
    """
    light, found = sides.only("score"), []
    for name in names:
        counts = [pl.Series("count", [row.get(name, 0) for row in side], pl.Float64) for side in counted]
        top = max(1.0, *(max(side) for side in counts))
        before, after = (side.with_columns(own / top) for side, own in zip(light, counts, strict=True))
        shares = Sides(before, after, sides.paired)
        difference = shares.difference("count", level, binary=False)
        intervals = (*map(stats.mean_score, shares.rows("count")), difference.interval)
        scaled = [stats.Interval(one.estimate * top, one.low * top, one.high * top) for one in intervals]
        found.append((name.removeprefix(_TOOL), scaled, difference.p_value))
    adjusted = stats.holm([p_value for *_, p_value in found])
    return [
        CountChange(name, baseline, candidate, change, p_value, _moved(change, p_value, level))
        for (name, (baseline, candidate, change), _), p_value in zip(found, adjusted, strict=True)
    ]


def _moved(change: stats.Interval, p_value: float, level: float) -> Literal["more", "fewer", "unclear"]:
    if p_value >= 1 - level or 0 in change:
        return "unclear"
    return "more" if change.estimate > 0 else "fewer"
