"""Latency and cost, and the limits set on them."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.conduct import is_of_conversations
from evalchef_pipelines.comparison.question import Question
from evalchef_pipelines.comparison.result import MarginStatus, Measure
from evalchef_pipelines.comparison.sides import Sides

Name = Literal["latency_p50", "latency_p95", "cost"]

LABELS: dict[Name, str] = {
    "latency_p50": "Typical latency (p50)",
    "latency_p95": "Slow latency (p95)",
    "cost": "Cost of an answer",
}
_OF_CONVERSATIONS: dict[Name, str] = {
    "latency_p50": "Typical waiting in a conversation (p50)",
    "latency_p95": "Long waiting in a conversation (p95)",
    "cost": "Cost of a conversation",
}
_MOSTLY = 0.9
_METHODS: dict[Name, tuple[str, Callable[..., stats.Shift]]] = {
    "latency_p50": ("latency_ms", partial(stats.quantile_shift, quantile=0.5)),
    "latency_p95": ("latency_ms", partial(stats.quantile_shift, quantile=0.95)),
    "cost": ("cost_usd", stats.mean_shift),
}


def measure(sides: Sides, question: Question) -> tuple[tuple[Measure, ...], dict[Name, stats.Interval | None]]:
    """The measures that both arms have enough rows for, and the candidate's own figure for each limit."""
    measures = []
    limited: dict[Name, stats.Interval | None] = {name: None for name in _METHODS if name in question.limits}
    for name, (column, shift_of) in _METHODS.items():
        if column not in sides.after.columns or not sides.after[column].count():
            continue
        if name in limited:
            alone = sides.only(column).after.drop_nulls(column)
            limited[name] = shift_of(*Sides(alone, alone, False).rows(column), level=question.level).candidate_interval
        both = sides.only(column).having(column)
        if both.is_empty:
            continue
        shift = shift_of(*both.rows(column), paired=both.paired)
        if shift.baseline_interval and shift.candidate_interval and shift.difference:
            limit = question.limits.get(name)
            status = None if limit is None else limit_status(limited[name], limit)
            figures = (shift.baseline_interval, shift.candidate_interval, shift.difference)
            label = (_OF_CONVERSATIONS if is_of_conversations(sides) else LABELS)[name]
            measures.append(Measure(name, label, "usd" if name == "cost" else "ms", *figures, limit, status))
    return tuple(measures), limited


def partly_recorded(sides: Sides, question: Question) -> dict[str, int]:
    """The columns with a limit that well under all of the candidate's answers record, and how many do."""
    columns = dict.fromkeys(column for name, (column, _) in _METHODS.items() if name in question.limits)
    counts = {column: sides.after[column].count() for column in columns if column in sides.after.columns}
    return {column: count for column, count in counts.items() if 0 < count < _MOSTLY * len(sides.after)}


def limit_status(figure: stats.Interval | None, limit: float) -> MarginStatus:
    if figure and figure.high <= limit:
        return "held"
    return "failed" if figure and figure.low > limit else "unresolved"
