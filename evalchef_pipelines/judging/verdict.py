"""An answer to be judged, and its verdict."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Status = Literal["scored", "unscored", "deferred"]
Decider = Literal["check", "builtin", "model", "strong_model", "first_tier"]

TOO_LARGE = "too_large"
"""The `error` of an answer that was given, and dropped for its size. It is missing, and has not failed."""
NO_ANSWER_KINDS = ("empty", "timeout", "app_error")
"""The kinds of failure of a row that had no answer to check or judge."""
NOT_PAID_YET = ("cap", "batch", "queued")
"""Causes that the next run takes up."""
WORTH_ANOTHER_TRY = ("unreadable", "unavailable")
"""Causes that the next run takes up, until the row has had `max_tries`."""
TOO_DEAR = "too_dear"
"""The cause that is taken up when the lowest cap has changed."""
AWAITING_ANSWER = "empty"
"""The cause that ends when the row's day leaves the lookback."""

_LONGEST_QUOTE = 80


class Answer(NamedTuple):
    """The columns of a sample that a verdict can depend on."""

    input: str | None
    output: str | None
    context: Sequence[str] | None = None
    reference: str | None = None
    fields: str | None = None
    error: str | None = None
    transcript: str | None = None
    is_conversation: bool | None = None
    history_turns: int | None = None

    def columns(self) -> dict[str, Any]:
        """The extra source columns that were sampled with the row."""
        columns: dict[str, Any] = json.loads(self.fields or "{}")
        return columns


class Score(NamedTuple):
    """The result of one criterion or check. `passed` is None when it could not be assessed, or does not apply."""

    name: str
    passed: bool | None
    reason: str
    kind: str | None = None
    value: float | None = None
    """The grade, for a criterion with a scale."""
    applies: bool = True
    turn: int | None = None
    """Where in a transcript it failed."""


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    reason: str
    passed: bool | None = None
    score: float | None = None
    failure_kind: str | None = None
    confidence: float | None = None
    decided_by: Decider | None = None
    scores: tuple[Score, ...] = ()
    cause: str | None = None
    """Why a row is not scored. It decides whether a later run tries the row again."""


def from_scores(scores: Sequence[Score], decided_by: Decider, confidence: float | None = None) -> Verdict:
    """A row passes when every assessed score does. With none assessed, it is unscored."""
    failed = [score for score in scores if score.passed is False]
    unassessed = [score for score in scores if score.passed is None and score.applies]
    assessed = sum(score.passed is not None for score in scores)
    if not assessed:
        reason = explain(scores) or "No check applies to this row."
        return Verdict("unscored", reason, scores=tuple(scores), cause="unassessable")

    if failed:
        reason = explain(failed)
    elif unassessed:
        reason = f"Passed what could be assessed. Not assessed: {', '.join(score.name for score in unassessed)}."
    else:
        reason = "Passed."
    return Verdict(
        "scored",
        reason,
        passed=not failed,
        score=1 - len(failed) / assessed,
        failure_kind=next((score.kind for score in failed if score.kind), None),
        confidence=confidence,
        decided_by=decided_by,
        scores=tuple(scores),
    )


def explain(scores: Sequence[Score]) -> str:
    return " | ".join(
        f"{score.name}{f' (turn {score.turn})' if score.turn else ''}: {score.reason}" for score in scores
    )


def quote(text: str) -> str:
    """A short, one-line quotation for a reason."""
    short = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"
    return json.dumps(storable(short), ensure_ascii=False)


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which Parquet cannot hold."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode("utf-8")
