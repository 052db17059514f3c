"""A transcript as text: the columns of a sample, and the turns that a judge or a person reads.

Labels and the cache are keyed by this text, so a change here makes users pay to judge again.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalchef_pipelines.model.tool_use import numbered_turns, tool_path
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

TEXT_TYPES = ("text", "input_text", "output_text")
MEDIA_TYPES = ("image", "image_url", "input_image", "input_audio", "blob")


def input_text(asked: Transcript) -> str | None:
    """One user turn as text, or several turns as a JSON list. System turns count only where there is no other."""
    turns = ((turn.role, spoken_text(turn)) for turn in asked.turns if turn.role in ("user", "assistant"))
    spoken = [{"role": role, "content": text} for role, text in turns if text]
    while spoken and spoken[-1]["role"] == "assistant":
        spoken.pop()
    if len(spoken) > 1:
        return _json(spoken)
    return spoken[0]["content"] if spoken else system_text(asked)


def system_text(asked: Transcript) -> str | None:
    return "\n\n".join(spoken_text(turn) for turn in asked.turns if turn.role == "system") or None


def output_text(reply: Transcript) -> str | None:
    """The last turn's text, and then, as JSON, the tool calls that it leaves for the app to make."""
    if not reply or reply.turns[-1].role == "user":
        return None
    last = reply.turns[-1]
    if last.role == "tool":
        return "\n".join(context_of(Transcript((last,))))
    calls: list[Any] = []
    for part in last.parts:
        if isinstance(part, ToolCall):
            calls.append(part.logged or {"name": part.name, "arguments": part.arguments})
        elif isinstance(part, ToolResult):
            calls.clear()
    known = Turn(last.role, tuple(part for part in last.parts if not isinstance(part, UnknownPart)))
    return "\n".join(filter(None, [spoken_text(known), _json(calls) if calls else None]))


def context_of(transcript: Transcript) -> list[str]:
    """Documents and tool results, each once."""
    parts = (part for turn in transcript.turns for part in turn.parts)
    return list(dict.fromkeys(part.text for part in parts if isinstance(part, Passage | ToolResult) and part.text))


def spoken_text(turn: Turn) -> str:
    return "\n".join(filter(None, map(_spoken, turn.parts)))


def _spoken(part: Part) -> str | None:
    if isinstance(part, Attachment):
        kind = part.logged_as or part.kind
        return f"[{kind}: {part.name}]" if part.name else f"[{kind}]"
    if isinstance(part, UnknownPart):
        return f"[{part.kind}]"
    return part.text if isinstance(part, Text) else None


def chat_messages(transcript: Transcript) -> list[dict[str, Any]]:
    """In the shape of OpenAI's chat API, with all content as text, and no reasoning."""
    messages: list[dict[str, Any]] = []
    for turn in transcript.turns:
        text = "\n".join(filter(None, [*(passage.text for passage in turn.of_type(Passage)), spoken_text(turn)]))
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _json(call.arguments)}}
            for call in turn.of_type(ToolCall)
        ]
        if text or calls:
            messages.append({"role": turn.role, "content": text or None} | ({"tool_calls": calls} if calls else {}))
        messages += [{"role": "tool", "tool_call_id": one.id, "content": one.text} for one in turn.of_type(ToolResult)]
    return messages


class ShownPart(NamedTuple):
    turn: int | None
    kind: str
    """The speaker, or `passage`, `tool_call`, `tool_result` or `tool_error`."""
    text: str


def shown_parts(transcript: Transcript, longest_result: int | None = None) -> Iterator[ShownPart]:
    """A whole conversation, less its reasoning. Calls are numbered, since their ids differ from log to log."""
    path = tool_path(transcript)
    calls, replies = iter(path.calls), iter(path.replies)
    for number, turn in numbered_turns(transcript):
        for part in turn.parts:
            if isinstance(part, ToolCall) and number:
                use = next(calls)
                yield ShownPart(number, "tool_call", f"call {use.number}: {use.name} {_json(use.arguments)}")
            elif isinstance(part, ToolResult) and number:
                call = next(replies).call
                heading = f"result of call {call.number} ({call.name}):" if call else "result:"
                kind = "tool_error" if part.is_error else "tool_result"
                yield ShownPart(number, kind, f"{heading}\n{_shortened(part.text, longest_result)}")
            elif isinstance(part, Passage):
                yield ShownPart(number, "passage", part.text)
            elif text := _spoken(part):
                yield ShownPart(number, turn.role, text)


def _shortened(text: str, longest: int | None) -> str:
    """From the middle, since a result often ends with its total or its error."""
    if longest is None or len(text) <= longest:
        return text
    head, tail = text[: longest - longest // 2], text[len(text) - longest // 2 :]
    return f"{head}\n[shortened: {len(text) - longest:,} of {len(text):,} characters are left out here]\n{tail}"


def message_text(message: dict[str, Any]) -> str:
    """One chat message for a reader. Text is as it was written, and all else is JSON, so that nothing is lost."""
    lines = [f"role: {message['role']}"]
    for key, value in message.items():
        if key == "role" or value is None:
            continue
        if key in ("content", "parts"):
            lines.extend(map(_content_text, value if isinstance(value, list) else [value]))
        else:
            lines.append(f"{key}: {_content_text(value)}")
    return "\n".join(lines)


def _content_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        kind = content.get("type")
        text = content.get("text", content.get("content"))
        if kind in TEXT_TYPES and isinstance(text, str):
            return text
        if kind in MEDIA_TYPES:
            return f"[{kind}, not shown]"
    return _json(content)


def _json(value: Any) -> str:
    # JSON can spell half of an emoji, which UTF-8 cannot hold.
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
