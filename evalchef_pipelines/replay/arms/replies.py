"""What an arm is asked, what it gives back, and whose fault it is when it gives nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from evalchef_pipelines.judging.verdict import TOO_LARGE, storable
from evalchef_pipelines.llm import WorkFailed
from evalchef_pipelines.llm.faults import Fault, FaultKind
from evalchef_pipelines.llm.money import MOST_USD_A_CALL
from evalchef_pipelines.model.rendering import chat_messages, context_of, output_text
from evalchef_pipelines.model.transcript import ToolCall, Transcript, Turn
from evalchef_pipelines.model.transcript_json import transcript_to_json
from evalchef_pipelines.sources.files.passages import passages_of
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.exchanges import answer_text, reply_in, transcript_in
from evalchef_pipelines.sources.formats.flaws import unknown_parts
from evalchef_pipelines.sources.formats.messages import response_in
from evalchef_pipelines.sources.formats.parts import split_thought, tool_call
from evalchef_pipelines.sources.values import as_amount, as_text

MOST_ANSWER_BYTES = 5_000_000
TIMEOUT, APP_ERROR = "timeout", "app_error"

_ENVELOPE = frozenset({"output", "context", "cost_usd", "transcript"})
_LONGEST_REASON = 300
# An app that calls a provider passes its errors on, as the last line of a traceback.
_RATE_LIMITED = re.compile(r"rate.?limit|too many requests|\b(?:http|status|code|error)\W{1,3}429\b", re.IGNORECASE)
_OUTAGE = re.compile(
    r"Connect(?:ion)?(?:Refused|Reset)?Error|connection (?:refused|reset)|service.?unavailable|bad gateway|overloaded"
    r"|\b(?:http|status|code|error)\W{1,3}(?:502|503|504|529)\b",
    re.IGNORECASE,
)


class ArmTurn(NamedTuple):
    messages: list[dict[str, Any]]
    """The conversation so far."""
    conversation: str | None = None
    """The same for each turn of one play, so that an app can keep its own state. None where it is to keep none."""


class ArmInput(NamedTuple):
    """All that an arm may see. The reference is no part of it."""

    input: str
    context: Sequence[str] | None = None
    slices: str | None = None
    fields: str | None = None
    repeat: int = 0
    transcript: str | None = None
    """A logged conversation, to be replayed on its own history."""
    step: ArmTurn | None = None
    """Set where `input` is one step of a conversation."""


@dataclass(frozen=True)
class ArmReply:
    output: str | None = None
    context: Sequence[str] | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    """None for an answer from the cache."""
    error: str | None = None
    transcript: str | None = None
    """All that was said, as a sample stores it. None for a plain answer."""


def answer_of(value: Any) -> ArmReply:
    """From what a function returned: text, an object with `output`, or any other value, which is the answer as JSON."""
    if isinstance(value, dict) and (messages := _messages_of(value)) is not None:
        output = value.get("output")
        value = {**value, "output": _with_last_word(messages, output) if messages else output}
    # OpenAI's and Bedrock's responses have an `output` too.
    if not (isinstance(value, dict) and "output" in value) or (
        _ENVELOPE & value.keys() == {"output"} and response_in(value)
    ):
        value = {"output": value}
    passages = [storable(passage) for passage in passages_of(value.get("context"))]
    context = None if value.get("context") is None else passages
    return ArmReply(storable(as_text(value["output"]) or ""), context, _cost(value.get("cost_usd")))


def _messages_of(value: dict[str, Any]) -> Any:
    """What the arm says that it did on the way to its answer. Dropping that would let any check of tool calls pass."""
    transcript, calls = value.get("transcript"), value.get("tool_calls")
    if (transcript or transcript == []) and _ENVELOPE.issuperset(value):
        return transcript
    if "output" not in value:
        return None
    if transcript and response_in(transcript):
        return transcript
    if calls and isinstance(calls, list):
        named = [{"name": call} if isinstance(call, str) else call for call in calls]
        # A call with no result would count as part of the answer.
        results = [{"role": "tool", "tool_call_id": tool_call(call).id, "content": ""} for call in named]
        return [{"role": "assistant", "tool_calls": named}, *results]
    return None


def _with_last_word(messages: Any, output: Any) -> Any:
    if not (said := response_in(messages)):
        raise WorkFailed(APP_ERROR, 'its "transcript" is no list of messages')
    is_said = not output or output_text(said) == as_text(output)
    return messages if is_said else [*chat_messages(said), {"role": "assistant", "content": as_text(output)}]


def _cost(reported: Any) -> float | None:
    usd = as_amount(reported)
    return usd if usd is not None and usd <= MOST_USD_A_CALL else None


def answer_in(text: str) -> ArmReply:
    """From what a command printed. JSON with other keys than ours is the app's own answer, and stays as it is."""
    value = embedded_json(text)
    is_ours = isinstance(value, dict) and value.keys() & {"output", "transcript"} and _ENVELOPE.issuperset(value)
    return answer_of(value if is_ours else text)


def read_messages(reply: ArmReply, asked: str | None = None) -> ArmReply:
    """Where the output is a provider's response or has reasoning in it: its answer, with tool results as context."""
    transcript = reply_in(reply.output)
    # An answer that is only a part of an unknown type stays as its JSON, so as not to fail as empty.
    if reply.transcript or not transcript or "unrecognised" in unknown_parts(Transcript(), transcript):
        return reply
    context = list(dict.fromkeys([*(reply.context or ()), *context_of(transcript)])) or reply.context
    whole = transcript_in(asked, reply.output)
    stored = transcript_to_json(whole) if any(whole.of_type(ToolCall)) else None
    return replace(reply, output=answer_text(reply.output, transcript) or "", context=context, transcript=stored)


def model_answer(text: str, tool_calls: Sequence[Any] = ()) -> str:
    """Calls are written without their ids, which differ each time, so that answers can be compared."""
    calls = (ToolCall(call.name, call.arguments) for call in map(tool_call, tool_calls))
    return storable(output_text(Transcript((Turn("assistant", (*split_thought(text), *calls)),))) or "")


def failure(said: str) -> Exception:
    """What to raise for an app's own last words. Rate limits and outages are not the app's fault."""
    said = " ".join(said.split())
    if _RATE_LIMITED.search(said):
        return Fault(FaultKind.RATE_LIMITED, said)
    if _OUTAGE.search(said):
        return Fault(FaultKind.UNAVAILABLE, said, billed=True)
    return WorkFailed(APP_ERROR, said[:_LONGEST_REASON])


def too_slow(seconds: float) -> WorkFailed:
    return WorkFailed(TIMEOUT, f"no answer within timeout_seconds = {seconds:g}")


def too_long() -> WorkFailed:
    return WorkFailed(TOO_LARGE, f"the answer is over the limit of {MOST_ANSWER_BYTES:,} bytes")
