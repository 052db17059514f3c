"""The columns of a row as the turns that a person reads."""

from evalchef_pipelines.model.rendering import shown_parts
from evalchef_pipelines.model.transcript import Part, Text, Turn
from evalchef_pipelines.model.transcript_json import transcript_from_json
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.exchanges import _are_calls, messages_to_show
from evalchef_pipelines.sources.formats.messages import turns_in
from evalchef_pipelines.sources.formats.parts import tool_call, without_encoded_media


def request_turns(text: str | None) -> tuple[Turn, ...]:
    """It is cut up as for the judge, so that people and the judge read the same."""
    turns = turns_in(messages_to_show(text or "") or [])
    return turns.turns or (Turn("user", (Text(without_encoded_media(text or "")),)),)


def conversation_turns(stored: str) -> tuple[Turn, ...]:
    return transcript_from_json(stored).turns


def answer_turn(text: str | None) -> Turn:
    """An answer is stored as its text, and then a line of JSON with the tool calls that it makes."""
    text = without_encoded_media(text or "")
    said, _, last = ("", "", text) if _are_calls(text) else text.rpartition("\n")
    if not _are_calls(last):
        return Turn("assistant", (Text(text),))
    parts: list[Part] = [Text(said)] if said.strip() else []
    return Turn("assistant", (*parts, *map(tool_call, embedded_json(last))))


def as_text(stored: str | None) -> str | None:
    """A whole conversation, for one cell of a sheet."""
    parts = shown_parts(transcript_from_json(stored)) if stored else ()
    return "\n\n".join(f"[{f'{turn}. ' * bool(turn)}{kind}] {text}" for turn, kind, text in parts) or None
