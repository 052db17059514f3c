"""What `init --from` proposes beyond one column for each part: conversations, arms of several columns and feedback."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from evalchef_pipelines.model.transcript import ToolCall
from evalchef_pipelines.sources.feedback import read_feedback
from evalchef_pipelines.sources.files import Columns, name_key
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.flaws import FLAWS, TURNS
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.transcripts import transcript_of

_ROWS_READ = 200
_MOST_VALUES = 20
_DEEPEST = 3
_LEAST_FILLED = 0.3
_PART = re.compile(
    r"(system)?(prompt|retriever|index|agent|pipeline|config)(version|variant|revision|rev|hash)|retriever"
)
_FEEDBACK = re.compile(r"(user|customer)?(feedback|thumbs?|thumbsup|rating|stars|csat|vote|liked)")
_EXPECTED = re.compile(r"expected|reference|gold|actions", re.I)
_SCALES = (None, (1.0, 5.0), (0.0, 10.0))
_SPEAKERS = ("user", "assistant")


def uses_tools(rows: Sequence[Row]) -> bool:
    """`rows` are as `read_row` gives them."""
    return any(any(transcript_of(row).of_type(ToolCall)) for row in rows)


def arm_parts(frame: pl.DataFrame, arm: str) -> list[str]:
    """The model, and what else the team changes. A client's version differs from user to user, so it is no part."""
    if "model" not in name_key(arm) and arm != "arm":
        return [arm]
    table = Columns(frame, strict=False)
    named = (name for name in frame.columns if name != arm and _PART.fullmatch(name_key(name.rpartition(".")[2])))
    values = {name: table.text(name).drop_nulls() for name in named}
    is_filled = {name: len(cells) >= _LEAST_FILLED * frame.height for name, cells in values.items()}
    return [arm, *(name for name, cells in values.items() if is_filled[name] and cells.n_unique() <= _MOST_VALUES)]


def feedback_column(frame: pl.DataFrame) -> tuple[str, tuple[float, float] | None] | None:
    """With its scale, unless it is thumbs."""
    for name in (name for name in frame.columns if _FEEDBACK.fullmatch(name_key(name))):
        values = Columns(frame, strict=False).text(name).drop_nulls().unique()
        for scale in _SCALES if 0 < len(values) <= _MOST_VALUES else ():
            if not read_feedback([{"feedback": value} for value in values], scale):
                return name, scale
    return None


def speaker_column(frame: pl.DataFrame) -> str | None:
    """Of a table with a row for each message."""
    named = (name for name in frame.columns if name_key(name) in ("role", "speaker", "sender", "author"))
    table = Columns(frame, strict=False)
    return next((name for name in named if set(_SPEAKERS) <= set(table.text(name).str.to_lowercase())), None)


def expected_calls(frame: pl.DataFrame) -> str | None:
    """The column, or the path into one, that lists the calls which the agent should have made."""
    for record in frame.head(_ROWS_READ).drop(FLAWS, TURNS, strict=False).iter_rows(named=True):
        if path := next((path for path in _lists_of_calls(record, ()) if _EXPECTED.search(path)), None):
            return path
    return None


def _lists_of_calls(value: Any, path: tuple[str, ...]) -> Iterator[str]:
    value = embedded_json(value)
    if isinstance(value, list) and value and all(isinstance(call, dict) and "name" in call for call in value):
        yield ".".join(path)
    elif isinstance(value, dict) and len(path) < _DEEPEST:
        for key, inner in value.items():
            yield from _lists_of_calls(inner, (*path, key))
