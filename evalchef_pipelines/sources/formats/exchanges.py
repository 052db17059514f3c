"""Messages in the cells of a plain table, or in an arm's reply. Text, and an app's own JSON, stay as they are."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from evalchef_pipelines.model.rendering import chat_messages, context_of, input_text, output_text, system_text
from evalchef_pipelines.model.transcript import Text, ToolCall, Transcript, Turn
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.flaws import flaw_of, is_cut, is_cut_json, unknown_parts
from evalchef_pipelines.sources.formats.messages import plain_chat, request_in, response_in
from evalchef_pipelines.sources.formats.parts import split_thought, tool_call
from evalchef_pipelines.sources.formats.streams import events_in


@dataclass(frozen=True)
class Exchange:
    input: str | None
    output: str | None
    context: list[str] = field(default_factory=list)
    """The documents and tool results among the messages."""
    system_prompt: str | None = None
    """Where it was taken out of the input."""
    flaws: list[str] = field(default_factory=list)
    transcript: Transcript = field(default_factory=Transcript)
    """Up to the end of the answer. Empty where the cells are plain text."""


def exchange_of(asked: Transcript, reply: Transcript) -> Exchange:
    whole, flaws = asked + reply, text_flaws(asked, reply)
    return Exchange(input_text(asked), output_text(reply), context_of(whole), system_text(asked), flaws, whole)


def transcript_in(given: str | None, answer: str | None) -> Transcript:
    """A request's cell and a reply's, each text or messages."""
    asked = request_in(given) if _may_be_json(given) else Transcript()
    return _joined(asked or _text(given), reply_in(answer), answer)


def transcripts_in(cells: Iterable[tuple[str | None, str | None]]) -> Iterator[Transcript]:
    """As `transcript_in` for each call of a conversation. The history that a request repeats is read only once."""
    last: tuple[Any, list[Any]] = (None, [])
    asked = Transcript()
    for given, answer in cells:
        value = embedded_json(given) if _may_be_json(given) else None
        rest, listed = (
            ({**value, "messages": None}, value.get("messages")) if isinstance(value, dict) else (None, value)
        )
        listed, shared = listed if isinstance(listed, list) else [], len(last[1])
        new = request_in(listed[shared:]) if asked and shared and (rest, listed[:shared]) == last else None
        asked, last = asked + new if new else request_in(given) if value else Transcript(), (rest, listed)
        yield _joined(asked or _text(given), reply_in(answer), answer)


def _joined(asked: Transcript, reply: Transcript, answer: str | None) -> Transcript:
    """A graph's state repeats what was asked, and some logs put the reply among the request's messages too."""
    reply = reply or _calls_in(answer) or Transcript((Turn("assistant", (Text(answer),)),) if answer else ())
    spoken = tuple(turn for turn in asked.turns if turn.role != "system")
    if spoken and tuple(turn for turn in reply.turns if turn.role != "system")[: len(spoken)] == spoken:
        return reply if reply.turns[0].role == "system" else Transcript(asked.turns[: -len(spoken)]) + reply
    return asked if reply and asked.turns[-len(reply.turns) :] == reply.turns else asked + reply


def _calls_in(answer: str | None) -> Transcript:
    """A bare list of tool calls, or one on the line after the text, as `output_text` writes it."""
    if not answer or not answer.rstrip().endswith("]"):
        return Transcript()
    text, _, calls = ("", "", answer) if _are_calls(answer) else answer.rpartition("\n")
    if not _are_calls(calls):
        return Transcript()
    return Transcript((Turn("assistant", (*[Text(text)] * bool(text), *map(tool_call, embedded_json(calls)))),))


def read_conversation(value: str) -> Exchange:
    """A whole conversation, as its last answer and what came before."""
    before, last = request_in(value).split()
    return exchange_of(before, last) if last else read_cells(value, None)


def read_cells(given: str | None, answer: str | None) -> Exchange:
    """The input of a case with no answer yet is kept whole, since an arm is to be asked exactly that."""
    asked, reply = request_in(given) if _may_be_json(given) else Transcript(), reply_in(answer)
    output = answer_text(answer, reply)
    flaws = text_flaws(asked or _text(given), reply or _text(answer))
    for name, text, read in (("input", given, asked), ("output", answer, reply)):
        if not read and _may_be_json(text):
            is_json = isinstance(embedded_json(text), dict | list) and any(mark in str(text) for mark in '{"')
            flaws += [f"json_{name}"] * (is_json and not _are_calls(text))
    if answer is None:
        return Exchange(given, None, flaws=flaws)
    whole = _joined(asked or _text(given), reply, answer) if asked or reply or _calls_in(answer) else Transcript()
    # A last turn of the assistant's that is not this answer is part of what was asked, as when a chat is summarised.
    if not asked or plain_chat(given) or (asked.turns[-1].role == "assistant" and output_text(asked) != output):
        return Exchange(given, output, context_of(asked + reply), flaws=flaws, transcript=whole)
    return Exchange(input_text(asked), output, context_of(asked + reply), system_text(asked), flaws, whole)


def reply_in(text: str | None) -> Transcript:
    """Empty where the text is itself the answer."""
    if not text:
        return Transcript()
    if (_may_be_json(text) or events_in(text)) and (reply := response_in(text)):
        return reply
    parts = split_thought(text)
    return Transcript(() if parts == [Text(text)] else (Turn("assistant", tuple(parts)),))


def answer_text(text: str | None, reply: Transcript | None = None) -> str | None:
    reply = reply_in(text) if reply is None else reply
    # A bare list of tool calls is already as it would be written.
    return text if not reply or _are_calls(text) else output_text(reply)


def messages_to_show(text: str) -> list[dict[str, Any]] | None:
    """An input as chat messages, or None if it is not a conversation."""
    return (plain_chat(text) or chat_messages(request_in(text)) or None) if _may_be_json(text) else None


def text_flaws(asked: Transcript, reply: Transcript, *, traced: bool = False) -> list[str]:
    """Of a row's last question, its answer, and the rest of what the judge is to see."""
    question = next((turn for turn in reversed(asked.turns) if turn.role == "user"), Turn("user"))
    answer = [part.text for turn in reply.turns[-1:] for part in turn.of_type(Text)]
    texts = [*answer, *(part.text for part in question.of_type(Text))]
    flaws = [flaw_of(text, traced=traced) for text in texts]
    if any(map(is_cut, answer)) or (traced and any(map(is_cut_json, texts))):
        flaws.append("truncated")
    shown = (part.text for turn in asked.turns if turn.role != "system" for part in turn.of_type(Text))
    if any(map(is_cut, (*shown, *context_of(asked)))):
        flaws.append("cut_input")
    return [*dict.fromkeys(filter(None, flaws)), *unknown_parts(asked, reply)]


def _text(text: str | None) -> Transcript:
    return Transcript((Turn("user", (Text(text),)),) if text else ())


def _may_be_json(text: str | None) -> bool:
    return text is not None and text.lstrip().startswith(("[", "{"))


def _are_calls(text: str | None) -> bool:
    items = embedded_json(text)
    if not isinstance(items, list) or not items or not all(isinstance(item, dict) for item in items):
        return False
    if all(
        item.keys() & {"function", "toolName"} or ("name" in item and item.keys() & {"arguments", "args"})
        for item in items
    ):
        return True
    calls = list(response_in(items).of_type(ToolCall))
    return [call.logged for call in calls] == items
