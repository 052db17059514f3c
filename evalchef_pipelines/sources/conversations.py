"""The rows of one conversation, in any layout, into one row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

from evalchef_pipelines.model.joining import joined
from evalchef_pipelines.model.transcript import Text, ToolResult, Transcript, Turn
from evalchef_pipelines.model.transcript_json import transcript_from_json
from evalchef_pipelines.sources.cleaning import MOST_CHARACTERS
from evalchef_pipelines.sources.completion import error_of, typed
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.exchanges import answer_text, transcript_in, transcripts_in
from evalchef_pipelines.sources.formats.flaws import (
    FLAWS,
    OTHER_CALL,
    SPANS_ARMS,
    TURNS,
    flaw_of,
    is_cut,
    is_cut_json,
    unknown_parts,
)
from evalchef_pipelines.sources.formats.messages import request_in
from evalchef_pipelines.sources.mapping import UNKNOWN_ARM, Row, arm_named_by
from evalchef_pipelines.sources.transcripts import conversation_columns
from evalchef_pipelines.sources.values import as_name, as_text

MOST_ROWS = 2_000
MOST_LOGGED_CHARACTERS = 10 * MOST_CHARACTERS
"""Each call repeats the history, so a conversation's rows hold far more text than its transcript."""
TOO_LARGE = "too_large"

_NO_TIME = datetime.min.replace(tzinfo=UTC)
_TEXTS = ("messages", "input", "output", TURNS)


def group_conversations(rows: Iterable[Row]) -> list[list[Row]]:
    """For a suite, where each arm and repeat has its own copy of a conversation."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for number, row in enumerate(rows):
        name = as_name(row.get("conversation"))
        groups[(name, as_name(row.get("arm")), as_name(row.get("repeat"))) if name else number].append(row)
    return list(groups.values())


def assemble(mapped: Sequence[Row], zone: tzinfo = UTC) -> Row:
    """As `read_row`, for a conversation's rows. `ended` is the time of the last, and `arms` are all that answered."""
    rows = [typed(row, zone) for row in mapped[: MOST_ROWS + 1]]
    sizes = [len(as_text(row.get(name)) or "") for row in rows for name in _TEXTS]
    if len(rows) > MOST_ROWS or sum(sizes) > MOST_LOGGED_CHARACTERS or max(sizes) > MOST_CHARACTERS:
        return _whole(rows, Transcript(), [TOO_LARGE])
    once: Iterable[Row] = rows
    if rows[0]["time"]:  # a log may hold a row twice
        once = {(row["id"], row["time"], *(as_text(row.get(name)) for name in _TEXTS)): row for row in rows}.values()
    rows = [row for row in once if OTHER_CALL not in _flaws(row)] or rows
    if all(row["time"] for row in rows):
        rows.sort(key=_order)
    read = transcripts_in(map(_cells, rows))
    transcript = joined(_own_layout(row) or call for row, call in zip(rows, read, strict=True))
    flaws = [flaw for row in rows if not error_of(row.get("error")) for flaw in _flaws(row)]
    texts = {part.text for turn in transcript.turns if turn.role != "system" for part in turn.of_type(Text)}
    flaws += filter(None, map(flaw_of, sorted(texts)))
    flaws += ["truncated"] * any(is_cut(text) or is_cut_json(text) for text in texts)
    return _whole(rows, transcript, [*flaws, *unknown_parts(transcript, Transcript())])


def too_large(arm: str) -> Row:
    """For a conversation whose rows were not fetched."""
    return _whole([typed({"arm": arm})], Transcript(), [TOO_LARGE])


def _flaws(row: Row) -> list[str]:
    return list(embedded_json(row.get(FLAWS)) or ())


def _order(row: Row) -> tuple[datetime, int, int, str]:
    """Calls within one tick of the clock go by the history that they carry, and then by id, with 9 before 10."""
    history = len(row["input"]) if (row["input"] or "").startswith(("[", "{")) else 0
    return row["time"], history, len(row["id"] or ""), row["id"] or ""


def _cells(row: Row) -> tuple[str | None, str | None]:
    if row.get(TURNS):
        return None, None
    given = as_text(row.get("messages")) if row.get("speaker") else row["input"] or as_text(row.get("messages"))
    return given, None if error_of(row.get("error")) else row["output"]


def _own_layout(row: Row) -> Transcript | None:
    """A trace, one message beside its speaker, or a case that lists the user's turns."""
    if row.get(TURNS):
        return transcript_from_json(row[TURNS])
    given, answer = _cells(row)
    if speaker := as_name(row.get("speaker")):
        text = as_text(row.get("messages")) or ""
        if speaker.casefold() in ("tool", "function"):
            return Transcript((Turn("tool", (ToolResult(text),)),))
        said = request_in([{"role": speaker, "content": text}])
        return transcript_in(None, text) if said and said.turns[0].role == "assistant" else said
    if answer is None and isinstance(listed := embedded_json(given), list) and all(isinstance(t, str) for t in listed):
        return Transcript(tuple(Turn("user", (Text(text),)) for text in listed))
    return None


def _whole(rows: Sequence[Row], transcript: Transcript, flaws: list[str]) -> Row:
    """What describes a conversation comes from its first row that says, and its outcome from the last."""

    def first(name: str, among: Iterable[Row] = rows) -> Any:
        return next((row[name] for row in among if row.get(name) not in (None, "")), None)

    def total(name: str) -> float | None:
        amounts = [row[name] for row in rows if row[name] is not None]
        return sum(amounts) if amounts else None

    arms = _arms(rows)
    times = [row["time"] for row in rows if row["time"]]
    error, said = error_of(rows[-1].get("error")), conversation_columns(transcript)
    return {
        **{name: first(name) for name in ("id", "item", "conversation", "repeat")},
        **said,
        **arms,
        "input": said["input"] or ("" if error else said["output"] and "(The assistant spoke first.)"),
        "output": None if error else said["output"],
        "error": error,
        "time": min(times, default=None),
        "ended": max(times, default=_NO_TIME),
        "context": list(dict.fromkeys(passage for row in rows for passage in row["context"] or ())) or None,
        "reference": answer_text(first("reference", reversed(rows))),
        "feedback": first("feedback", reversed(rows)),
        "latency_ms": total("latency_ms"),
        "cost_usd": total("cost_usd"),
        "slices": _merged(reversed(rows), "slices"),
        "fields": _merged(rows, "fields"),
        FLAWS: list(dict.fromkeys([*flaws, *[SPANS_ARMS] * (len(arms["arms"]) > 1)])),
    }


def _merged(rows: Iterable[Row], bundle: str) -> Row:
    """The last value of each name that is not empty."""
    merged: Row = {}
    for row in rows:
        merged |= {name: value for name, value in row[bundle].items() if value is not None or name not in merged}
    return merged


def _arms(rows: Sequence[Row]) -> Row:
    """A user's turn, or a call that failed, often names no arm, or only a part of one."""
    answered = [row for row in rows if not error_of(row.get("error"))]
    rows = answered if any(row["arm"] != UNKNOWN_ARM for row in answered) else rows
    if "arm_parts" not in rows[0]:
        arms = list(dict.fromkeys(row["arm"] for row in rows if row["arm"] != UNKNOWN_ARM)) or [UNKNOWN_ARM]
        return {"arm": arms[0], "arms": arms}
    parts = _merged(reversed(rows), "arm_parts")
    named = (arm_named_by(row["arm_parts"][name] or part for name, part in parts.items()) for row in rows)
    arms = list(dict.fromkeys(name or UNKNOWN_ARM for name in named))
    return {"arm": arms[0], "arms": arms, "arm_parts": parts}
