"""A transcript as the JSON that a sample stores. A conversation's labels are keyed by it, so it must not change."""

import json
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from evalchef_pipelines.model.transcript import (
    Attachment,
    Part,
    Passage,
    Text,
    ToolCall,
    ToolResult,
    Transcript,
    Turn,
    UnknownPart,
)

_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "tool_call": ToolCall,
    "tool_result": ToolResult,
    "passage": Passage,
    "attachment": Attachment,
    "unknown": UnknownPart,
}


def transcript_to_json(transcript: Transcript) -> str:
    """A list of `{"role", "parts"}`, each part with its `type`. Reasoning and providers' spellings are left out."""
    turns = [{"role": turn.role, "parts": list(filter(None, map(_written, turn.parts)))} for turn in transcript.turns]
    # JSON can spell half of an emoji, which UTF-8 cannot hold.
    return json.dumps(turns, ensure_ascii=False, default=str).encode(errors="replace").decode()


def transcript_from_json(text: str) -> Transcript:
    return Transcript(
        tuple(
            Turn(turn["role"], tuple(_PARTS[part.pop("type")](**part) for part in turn["parts"]))
            for turn in json.loads(text)
        )
    )


def with_content(transcript: Transcript, change: Callable[[Any], Any]) -> Transcript:
    """With `change` applied to each text, each call's arguments and each attachment's name."""

    def changed(part: Part) -> Part:
        if isinstance(part, ToolCall):
            return ToolCall(part.name, change(part.arguments), part.id)
        if isinstance(part, Attachment):
            return replace(part, name=change(part.name))
        return part if isinstance(part, UnknownPart) else replace(part, text=change(part.text))

    return Transcript(tuple(Turn(turn.role, tuple(map(changed, turn.parts))) for turn in transcript.turns))


def _written(part: Part) -> dict[str, Any] | None:
    kind = next((name for name, kind in _PARTS.items() if isinstance(part, kind)), None)
    values = {field.name: getattr(part, field.name) for field in fields(part) if field.compare}
    return {"type": kind, **values} if kind else None
