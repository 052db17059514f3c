"""Between a row of the samples table and its `Transcript`."""

import json
from collections.abc import Mapping
from typing import Any

from evalchef_pipelines.model.rendering import spoken_text
from evalchef_pipelines.model.transcript import Transcript
from evalchef_pipelines.model.transcript_json import transcript_from_json, transcript_to_json
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.exchanges import transcript_in


def transcript_of(row: Mapping[str, Any]) -> Transcript:
    """Of any sample. One that stores no `transcript` is its `input` and its `output`."""
    stored = row.get("transcript")
    return transcript_from_json(stored) if stored else transcript_in(row.get("input"), row.get("output"))


def conversation_columns(transcript: Transcript) -> dict[str, Any]:
    """The columns of a sample that is a whole conversation. Its `input` is the user's turns, as a suite's case is."""
    asked, answered = (
        [text for turn in transcript.turns if turn.role == role and (text := spoken_text(turn))]
        for role in ("user", "assistant")
    )
    turns = json.dumps([{"role": "user", "content": text} for text in asked], ensure_ascii=False)
    has_acted = any(turn.role == "assistant" for turn in transcript.turns)
    return {
        "input": turns if len(asked) > 1 else next(iter(asked), None),
        "output": answered[-1] if answered else "" if has_acted else None,
        "transcript": transcript_to_json(transcript),
        "is_conversation": True,
    }


def user_turns(text: str) -> list[str]:
    """Of a case: one text, a JSON list of texts, or a JSON list of messages."""
    listed = embedded_json(text)
    if isinstance(listed, list) and listed and all(isinstance(turn, str) for turn in listed):
        return listed
    return [spoken_text(turn) for turn in transcript_in(text, None).turns if turn.role == "user"] or [text]
