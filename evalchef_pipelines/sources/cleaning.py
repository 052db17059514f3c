"""Leaves out the rows that cannot be samples, and says when there are so many that the source is at fault."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from evalchef_pipelines.sources.formats.flaws import FLAWS, describe_flaws, reason_to_leave_out
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.report import ExpectationResult
from evalchef_pipelines.sources.values import is_blank

MOST_CHARACTERS = 5_000_000
_FEWEST_FOR_A_FAULT = 3


def clean(rows: Iterable[Row]) -> tuple[list[Row], Counter[str]]:
    kept, dropped = sort_out(rows)
    return kept, Counter(reason for reason, _ in dropped)


def sort_out(rows: Iterable[Row]) -> tuple[list[Row], list[tuple[str, Row]]]:
    """The rows to keep, and the others with the reason.

    One row is kept for each id, arm and repeat: the first, unless it lacks an output that a later one has.
    """
    kept: dict[tuple[Any, ...], Row] = {}
    dropped: list[tuple[str, Row]] = []
    for row in rows:
        key = (row["id"], row["arm"], row.get("repeat"))
        if reason := reason_to_leave_out(row.get(FLAWS) or ()):
            dropped.append((reason, row))
        elif is_blank(row["input"]) and not row.get("error"):
            dropped.append(("empty_input", row))
        elif row["id"] is None:
            dropped.append(("no_id", row))
        elif _characters(row) > MOST_CHARACTERS:
            dropped.append(("too_large", row))
        elif (first := kept.setdefault(key, row)) is not row:
            clash = _clash(first, row)
            dropped.append(("clashing_id" if clash else "duplicate", row))
            if not clash and is_blank(first["output"]) and not is_blank(row["output"]):
                kept[key] = row
    return list(kept.values()), dropped


def text_readable(rows: Iterable[Row]) -> list[ExpectationResult]:
    """A warning, if any row's text is not all that was said."""
    remarks = describe_flaws(row[FLAWS] for row in rows)
    return [ExpectationResult("text_readable", False, False, " ".join(remarks))] if remarks else []


def is_structural(unusable: int, total: int, most_share: float) -> bool:
    """A stray row or two does not stop a quiet day, unless the day has no other."""
    return unusable > most_share * total and unusable >= min(_FEWEST_FOR_A_FAULT, total)


def _clash(one: Row, other: Row) -> bool:
    both_answered = not is_blank(one["output"]) and not is_blank(other["output"])
    both_asked = not is_blank(one["input"]) and not is_blank(other["input"])
    return bool((both_asked and one["input"] != other["input"]) or (both_answered and one["output"] != other["output"]))


def _characters(row: Row) -> int:
    texts = [row["input"], row["output"], row["reference"], *(row["context"] or ())]
    texts = [row["transcript"]] if row.get("is_conversation") else texts
    return sum(len(text) for text in texts if text)
