"""What an app's own users said of it, as a number from 0 to 1."""

from collections.abc import Sequence
from typing import Any

from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.report import ExpectationResult
from evalchef_pipelines.sources.values import as_name
from evalchef_pipelines.wording import shorten

_GOOD = "up thumbsup thumbup 👍 like liked good positive helpful yes true upvote +"
_BAD = "down thumbsdown thumbdown 👎 dislike disliked bad negative unhelpful nothelpful no false downvote"
_WORDS = dict.fromkeys(_GOOD.split(), 1.0) | dict.fromkeys(_BAD.split(), 0.0)
_NONE = ("none", "null", "nan", "n/a", "na")
_THUMBS = {1.0: 1.0, 0.0: 0.0, -1.0: 0.0}


def read_feedback(rows: Sequence[Row], scale: tuple[float, float] | None) -> list[ExpectationResult]:
    """Puts the numbers in the rows. If a value is off the scale, none is kept: one star is not a thumb up."""
    said = [_word(row.get("feedback")) for row in rows]
    values = {word: _score(word, scale) for word in said if word}
    unread = sorted(word for word, score in values.items() if score is None)
    if scale is None and {-1.0, 0.0} <= set(map(_number, values)):
        unread = ["-1", "0"]  # either may be the thumb down
    for row, word in zip(rows, said, strict=True):
        row["feedback"] = values[word] if word and not unread else None
    if not unread:
        return []
    expected = f"on feedback_scale = [{scale[0]:g}, {scale[1]:g}]" if scale else "thumbs up and down"
    detail = (
        f"The feedback is not read, since it has values that are not {expected}: {shorten(', '.join(unread))}. "
        "Set feedback_scale = [worst, best], or have a query turn the values into 1, 0 and null."
    )
    return [ExpectationResult("feedback_readable", False, False, detail)]


def _word(cell: Any) -> str | None:
    word = (as_name(cell) or "").casefold()
    return None if word in _NONE else word or None


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def _score(word: str, scale: tuple[float, float] | None) -> float | None:
    number = _number(word)
    if number is None:
        return _WORDS.get("".join(letter for letter in word if letter.isalpha() or letter in "👍👎+"))
    if scale is None:
        return _THUMBS.get(number)
    share = (number - scale[0]) / (scale[1] - scale[0])
    return abs(share) if 0 <= share <= 1 else None
