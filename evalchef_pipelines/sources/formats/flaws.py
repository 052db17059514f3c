"""Logged text that is not what was said. Scoring it would grade the logger, so its row is left out or remarked on."""

import re
from collections import Counter
from collections.abc import Iterable

import polars as pl

from evalchef_pipelines.model.transcript import Text, ToolCall, Transcript, UnknownPart

FLAWS = "_flaws"
"""The column in which a reader lists a row's flaws."""
TURNS = "_trace_turns"
"""The column in which a reader of traces gives a row's whole transcript."""
SPANS_ARMS = "spans_arms"

NO_ERROR = (
    *("", '""', "-", "{}", "[]", "none", "null", "nil", "undefined", "nan", "n/a", "na", "<na>", r"\n"),
    *("0", "0.0", "0.00", "\0", "false", "f", "no", "n", "no error", "no_error", "ok", "success", "succeeded"),
)
"""What exports write in a column of errors where there was none, in lower case."""
OTHER_CALL = "other_call"
"""A logged call that asks for no answer, such as an embedding."""

LEFT_OUT = {
    "evaluation": "the tool's own judge or health check made them",
    "redacted": "the logger hid their text. Turn off its redaction, and use redact in evalchef.toml",
    "placeholder": "an object's name, such as <generator>, was logged in place of text. Log a stream's text at its end",
    "truncated": "the logger cut their text short. Raise its limit on length",
    "lost_text": "the span dropped the attributes that held the text. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "unlogged": "the call succeeded, but the logger kept no output. Turn on its capture of outputs",
    "unrecognised": "the answer is only a part of an unknown type",
    "failed_call": "the call failed, so there is no answer",
    SPANS_ARMS: "more than one arm answered in them. If that is by design, name the app's version as arm",
    "too_large": "they are conversations over the limit of size",
}
_REMARKS = {
    "dropped_attributes": "come from spans that dropped attributes, so text may be missing. "
    "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "cut_input": "have an input or context that the logger cut short. Raise its limit on length",
    "json_input": "have an input that is JSON in no message shape that we know. It is judged as it is; "
    "if the question is inside it, map input to a path such as input.question",
    "json_output": "have an output that is JSON in no message shape that we know. It is judged as it is; "
    "if the answer is inside it, map output to a path such as output.answer",
}
_OFTEN_MEANT = ("json_input", "json_output")
_UNKNOWN_PART = "part "
_MOST_KINDS_NAMED = 5
_LONGEST_PLACEHOLDER = 300

# Marks that no app would give as its answer, so they count in any source.
_REDACTED = re.compile(
    r'(?:\{"\w+": ?")?(?:redacted[- ]by[- ]\w+|__REDACTED__|<fully masked due to failed mask function>)(?:"\})?', re.I
)
_OBJECT = re.compile(r"<[\w.<> ]+ (?:object )?(?:[\w.<>]+ )?at 0x[0-9a-fA-F]+>|<(?:async_)?generator>")
_CUT_WHOLE = re.compile(r"\[?<truncated due to size exceeding limit>\]?")
_CUT = re.compile(r"\(litellm_truncated skipped \d+ chars|\.\.\. ?\(truncated \d+ chars\)")
# Marks that an app could give, so they count only in a tracing tool's export.
_MASKED = re.compile(
    r"[\[<{(*_]+ ?(?:(?:content|text|pii|data|message|input|output|prompt|response|sensitive)[ _]){0,2}"
    r"(?:redacted|masked|filtered|hidden|omitted|elided|scrubbed|removed|not[ _](?:captured|recorded|logged))"
    r"(?![a-z])(?:[^\]>}]*[\]>}])?[\]>})*_]*(?<![a-z])"
    r'|(?-i:REDACTED|MASKED)|[*█]{3,}|\{"_*(?:redacted|masked)_*": ?true\}',
    re.I,
)
_OBJECT_NAME = re.compile(
    r"<[\w.]*(?:generator|stream|coroutine|iterator|response|future|promise)\w*(?: [^<>]*)?>|\[object \w+\]"
    r"|[<\[](?:(?:not |non-?|un)serializable|failed to serialize)[^<>]*[>\]]|<class '[\w.]+'>|<Task pending .*>"
    r"|(?:Object )?\[(?:Async)?(?:Generator|ReadableStream|Circular)\](?: \{\})?|(?:ReadableStream|Promise) \{[^{}]*\}",
    re.I,
)
_PRINTED_OBJECT = re.compile(
    r"(?:ChatCompletion\w*|ModelResponse|Message|Response|AIMessage\w*|RunResult|AgentRunResult)\((?:id|content|output)="
    r"|(?:Streaming\w*Response|AgentChatResponse|StreamedRunResult|CrewOutput)\(\w+=|RunResult\w*:\n- \w+ agent: "
    r"|content=['\"].*['\"] additional_kwargs=\{",
    re.S,
)
_MESSAGES_START = re.compile(
    r'\s*(?:\[\s*\{\s*"(?:role|parts)"|\{\s*"(?:messages|contents|choices|candidates)"\s*:\s*\[)'
)


def flaw_of(text: str | None, *, traced: bool = False) -> str | None:
    """Why a whole question or answer is only a stand-in for one, as a key of `LEFT_OUT`."""
    if not text:
        return None
    if traced and _PRINTED_OBJECT.match(text):
        return "placeholder"
    if len(text) > _LONGEST_PLACEHOLDER:
        return None
    text = text.strip()
    if _REDACTED.fullmatch(text) or (traced and _MASKED.fullmatch(text)):
        return "redacted"
    if _OBJECT.fullmatch(text) or (traced and _OBJECT_NAME.fullmatch(text)):
        return "placeholder"
    is_cut_whole = _CUT_WHOLE.fullmatch(text) or (traced and text.lower() in ("[truncated]", "<truncated>"))
    return "truncated" if is_cut_whole else None


def is_cut(text: str | None) -> bool:
    return text is not None and "truncated" in text and _CUT.search(text) is not None


def is_cut_json(text: str | None) -> bool:
    """Whether text that is not valid JSON starts as messages do: a limit on length has cut it."""
    return text is not None and _MESSAGES_START.match(text) is not None and not text.rstrip().endswith(("}", "]"))


def unknown_parts(asked: Transcript, reply: Transcript) -> list[str]:
    flaws = [_UNKNOWN_PART + part.kind for part in (asked + reply).of_type(UnknownPart)]
    last = reply.turns[-1] if reply else None
    if last and last.of_type(UnknownPart) and not any(isinstance(part, Text | ToolCall) for part in last.parts):
        flaws.append("unrecognised")
    return list(dict.fromkeys(flaws))


def not_traffic(frame: pl.DataFrame) -> pl.Series:
    """The rows that no user of the app caused. An experiment's are fine in a suite, so they are not `LEFT_OUT`."""
    if frame.schema.get(FLAWS) != pl.List(pl.String):
        return pl.repeat(False, frame.height, eager=True)
    return (frame[FLAWS].list.contains("evaluation") | frame[FLAWS].list.contains("experiment")).fill_null(False)


def reason_to_leave_out(flaws: Iterable[str]) -> str | None:
    return next((flaw for flaw in flaws if flaw in LEFT_OUT), None)


def describe_flaws(flaws_by_row: Iterable[Iterable[str]], *, thorough: bool = False) -> list[str]:
    """A sentence for each kind. JSON is often what the app means to give, so only a `thorough` account names it."""
    counts: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    total = 0
    for flaws in map(list, flaws_by_row):
        total += 1
        reason = reason_to_leave_out(flaws)
        unknown = [flaw.removeprefix(_UNKNOWN_PART) for flaw in flaws if flaw.startswith(_UNKNOWN_PART)]
        counts.update([reason] if reason else {*flaws, *[_UNKNOWN_PART] * bool(unknown)})
        kinds.update(unknown)
    named = ", ".join(f'"{kind}"' for kind, _ in kinds.most_common(_MOST_KINDS_NAMED))
    sentences = {
        **{flaw: f"are left out, since {why}" for flaw, why in LEFT_OUT.items()},
        **{flaw: remark for flaw, remark in _REMARKS.items() if thorough or flaw not in _OFTEN_MEANT},
        _UNKNOWN_PART: f"hold a part of a type that we do not recognise ({named}). The judge does not see it",
    }
    sentences["unrecognised"] += f" ({named})"
    return [f"{counts[flaw]:,} of {total:,} rows {text}." for flaw, text in sentences.items() if counts[flaw]]
