"""From the steps of a trace, in any tool's layout, to one sample."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any

import polars as pl

from evalchef_pipelines.model.joining import joined
from evalchef_pipelines.model.rendering import context_of, input_text, output_text, spoken_text, system_text
from evalchef_pipelines.model.transcript import Text, ToolCall, ToolResult, Transcript, Turn
from evalchef_pipelines.model.transcript_json import transcript_to_json
from evalchef_pipelines.sources.files.passages import passages_of
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.exchanges import text_flaws
from evalchef_pipelines.sources.formats.fields import Fields
from evalchef_pipelines.sources.formats.flaws import FLAWS, TURNS, flaw_of, is_cut_json
from evalchef_pipelines.sources.formats.messages import asked_in, is_json, replied_in, turns_in
from evalchef_pipelines.sources.formats.parts import result_text

SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "time": pl.Datetime("us", "UTC"),
        "arm": pl.String(),
        "input": pl.String(),
        "output": pl.String(),
        "context": pl.List(pl.String),
        "conversation": pl.String(),
        "latency_ms": pl.Float64(),
        "cost_usd": pl.Float64(),
        "system_prompt": pl.String(),
        "error": pl.String(),
        FLAWS: pl.List(pl.String),
        TURNS: pl.String(),
    }
)
_NEVER = datetime.max.replace(tzinfo=UTC)
_DOCUMENT_KEYS = ("documents", "source_documents", "context", "docs")
_NOT_A_WORD = re.compile(r"\\[nrt]|[\W_]+")
_SHORTEST_TELLING_TEXT = 20


class StepKind(Enum):
    TRACE = auto()
    """The record of the whole trace, where a tool keeps one."""
    MODEL = auto()
    RETRIEVER = auto()
    TOOL = auto()
    CHAIN = auto()
    ASIDE = auto()
    """An embedding, guardrail or evaluator: never the app's question or answer."""


@dataclass(frozen=True, slots=True)
class Step:
    trace: str
    id: str
    kind: StepKind
    parent: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    asked: Transcript = field(default_factory=Transcript)
    reply: Transcript = field(default_factory=Transcript)
    returned: Any = None
    """The output of a step around model calls, as it was logged."""
    passages: Sequence[str] = ()
    """What a retriever found or a tool returned."""
    failed: bool = False
    model: str | None = None
    requested: str | None = None
    """The name that the model was asked for by, where the tool logs that too."""
    cost: float | None = None
    conversation: str | None = None
    slices: Mapping[str, str | None] = field(default_factory=dict)
    flaws: Sequence[str] = ()

    @property
    def has_text(self) -> bool:
        return bool(self.asked or self.reply)


def texts_of(kind: StepKind, given: Any, output: Any, found: Any, *, always_wrapped: bool = False) -> dict[str, Any]:
    """The fields of a `Step` that come from its logged input and output. `found` is a retriever's documents.

    `always_wrapped` is for a tool that logs even a model's plain text inside an object.
    """
    if kind == StepKind.RETRIEVER:
        return {"passages": passages_of(found)}
    passages = list(filter(None, [_tool_output(output)])) if kind == StepKind.TOOL else []
    by_model = kind == StepKind.MODEL
    reply = replied_in(output, by_model=by_model and not always_wrapped)
    return {"asked": asked_in(given), "reply": reply, "passages": passages, "returned": None if by_model else output}


def _tool_output(output: Any) -> str | None:
    value = embedded_json(output)
    if isinstance(value, dict) and len(value) == 1 and (message := turns_in(*value.values())):
        return output_text(message)
    if isinstance(value, dict | list) and (message := turns_in(value)):
        return output_text(message)
    return result_text(value) if isinstance(value, dict | list) else output_text(replied_in(output))


def samples_of(steps: Iterable[Step]) -> pl.DataFrame:
    """One row a trace. A step that was exported twice counts once, and a trace with no model or text is left out."""
    traces = list(_traces(steps))
    served = _served_models(step for trace in traces for step in trace.values())
    rows = [row for trace in traces if (row := _sample(trace, served))]
    slices = dict.fromkeys((name for row in rows for name in row if name not in SCHEMA), pl.String())
    return pl.DataFrame(rows, schema={**SCHEMA, **slices}).sort("time", "id")


def _traces(steps: Iterable[Step]) -> Iterable[dict[str, Step]]:
    traces: dict[str, dict[str, Step]] = {}
    for step in steps:
        traces.setdefault(step.trace, {})[step.id] = step
    return traces.values()


class _Trace:
    def __init__(self, by_id: dict[str, Step]) -> None:
        self.depths = depths = _depths(by_id)
        self.cost = _cost(by_id, depths)
        self.by_id = by_id = _with_asides(by_id, depths)
        self.steps = sorted(
            by_id.values(), key=lambda step: (step.kind != StepKind.TRACE, step.start or _NEVER, depths[step.id])
        )
        self.calls = [step for step in self.steps if step.kind == StepKind.MODEL]
        self.spine = [step for step in _spine(self.steps, by_id) if step.has_text]
        calls = self.last_first(self.calls)
        named = [step for step in calls if step.model] or calls
        self.writer = next((step for step in named if step.has_text), named[0] if named else None)

    def last_first(self, some: list[Step]) -> list[Step]:
        def order(step: Step) -> tuple[bool, datetime, int]:
            return step.kind == StepKind.TRACE, step.end or step.start or _NEVER, -self.depths[step.id]

        return sorted(some, key=order, reverse=True)


def _served_models(steps: Iterable[Step]) -> dict[str | None, str]:
    """The model that answers to each name, where only one does. A call that fails logs only the name."""
    pairs = {(step.requested, step.model) for step in steps if step.requested and step.model and not step.failed}
    models = Counter(requested for requested, _ in pairs)
    return {requested: model for requested, model in pairs if models[requested] == 1}


def _sample(by_id: dict[str, Step], served: Mapping[str | None, str]) -> dict[str, Any] | None:
    trace = _Trace(by_id)
    steps, calls, spine, writer = trace.steps, trace.calls, trace.spine, trace.writer
    if not calls and not spine:
        return None
    (asker, asked), (answerer, reply) = _question(trace), _answer(trace)
    described = [step for step in steps if step.kind == StepKind.TRACE] + (spine or calls)
    starts = [step.start for step in spine or calls if step.start]
    ends = [step.end for step in spine or calls if step.end]
    flaws = [flaw for step in (steps[0], asker, answerer, writer) if step for flaw in step.flaws]
    flaws += ["dropped_attributes" for step in steps if "dropped_attributes" in step.flaws]
    # A step around the call may have kept the text that the call lost.
    made_good = {"lost_text": asker is not writer and answerer is not writer, "unlogged": bool(reply)}
    flaws = [flaw for flaw in flaws if not made_good.get(flaw)]
    # A step that failed and was made good, as by a retry, is no failure of the app.
    has_failed = any(
        step.failed for step in ([answerer] if reply and answerer else steps) if step.kind != StepKind.ASIDE
    )
    model = writer and (served.get(writer.requested, writer.model) if writer.failed else writer.model)
    return {
        **{name: value for step in reversed(described) for name, value in step.slices.items() if value is not None},
        "id": steps[0].trace,
        "time": min(starts, default=None),
        "arm": model,
        "error": "app_error" if has_failed else None,
        "input": input_text(asked),
        "output": output_text(reply),
        "context": _context(trace, asked + reply, answerer),
        "conversation": next((step.conversation for step in steps if step.conversation), None),
        "latency_ms": round((max(ends) - min(starts)).total_seconds() * 1000, 3) if starts and ends else None,
        "cost_usd": trace.cost,
        "system_prompt": system_text(writer.asked if writer else asked),
        FLAWS: list(dict.fromkeys([*flaws, *text_flaws(asked, reply, traced=True)])),
        TURNS: transcript_to_json(_transcript(trace, asked, reply)),
    }


def _transcript(trace: _Trace, asked: Transcript, reply: Transcript) -> Transcript:
    """Of the model calls. `asked` and `reply` are the whole trace's, for when those logged no text."""
    calls = [call for call in trace.calls if call.has_text]
    whole = joined([call.asked + call.reply for call in calls] or [asked + reply])
    if not calls or not whole:
        return whole
    # No later request shows what came of the last calls, as when one hands the user to a person.
    tools = [step for step in trace.steps[trace.steps.index(calls[-1]) :] if step.kind == StepKind.TOOL]
    pending = zip(whole.turns[-1].of_type(ToolCall), tools, strict=False)
    results = (ToolResult("\n".join(step.passages), call.id, step.failed) for call, step in pending)
    return whole + Transcript(tuple(Turn("tool", (result,)) for result in results))


def _with_asides(trace: dict[str, Step], depths: Mapping[str, int]) -> dict[str, Step]:
    """A model that a guardrail or an evaluator calls is not the app answering."""
    marked = dict(trace)
    for name in sorted(trace, key=depths.__getitem__):
        parent = marked.get(trace[name].parent or "")
        if parent is not None and parent.kind == StepKind.ASIDE:
            marked[name] = replace(trace[name], kind=StepKind.ASIDE)
    return marked


def _depths(trace: dict[str, Step]) -> dict[str, int]:
    depths: dict[str, int] = {}
    for step in trace.values():
        path: dict[str, None] = {}
        current: str | None = step.id
        while current in trace and current not in depths and current not in path:
            path[current] = None
            current = trace[current].parent
        for depth, name in enumerate(reversed(path), start=depths.get(current or "", 0) + 1):
            depths[name] = depth
    return depths


def _ancestry(steps: Iterable[Step], trace: dict[str, Step]) -> set[str]:
    """These steps, and those around them."""
    found: set[str] = set()
    for step in steps:
        current: str | None = step.id
        while current in trace and current not in found:
            found.add(current)
            current = trace[current].parent
    return found


def _spine(steps: list[Step], trace: dict[str, Step]) -> list[Step]:
    """The model calls and the steps around them. Fetching a prompt, say, has text too, but is not the question."""
    around = _ancestry([step for step in steps if step.kind == StepKind.MODEL], trace)
    if not around:
        return [step for step in steps if step.kind in (StepKind.TRACE, StepKind.CHAIN)]
    return [
        step for step in steps if step.kind == StepKind.TRACE or (step.id in around and step.kind != StepKind.ASIDE)
    ]


def _question(trace: _Trace) -> tuple[Step | None, Transcript]:
    """That of the outermost step, unless it logged only a stand-in, or the question among its other arguments."""
    asking = [step for step in trace.spine if input_text(step.asked) is not None]
    step = next((step for step in asking if not _is_stand_in(input_text(step.asked))), next(iter(asking), None))
    if step is None:
        return None, Transcript()
    if is_json(step.asked):
        values = set(_texts_in(embedded_json(input_text(step.asked))))
        for call in trace.calls:
            said = [turn for turn in call.asked.turns if turn.role == "user"][-1:]
            if said and spoken_text(said[0]).strip() in values:
                return step, Transcript(tuple(said))
    return step, step.asked


def _answer(trace: _Trace) -> tuple[Step | None, Transcript]:
    """A wrapper may log no output of its own. But where the last call gave none, an earlier one is not the answer."""
    stand_in: Step | None = None
    for step in trace.last_first(trace.spine):
        text = output_text(step.reply)
        if text is not None and not _is_stand_in(text):
            return step, _unwrapped(step, trace)
        if text is not None:
            stand_in = stand_in or step
        if step.failed or step.kind == StepKind.MODEL:
            break
    if stand_in is None:
        return trace.writer, Transcript()
    return stand_in, _reply_of(_stand_in_of(output_text(stand_in.reply)) or "")


def _is_stand_in(text: str | None) -> bool:
    return _stand_in_of(text) is not None


def _stand_in_of(text: str | None) -> str | None:
    """A web framework's response is logged as an object, with the name of its stream among the values."""
    value = embedded_json(text)
    if isinstance(value, dict):
        return next((one for one in _texts_in(value) if flaw_of(one) == "placeholder"), None)
    return text if flaw_of(text, traced=True) or is_cut_json(text) else None


def _unwrapped(step: Step, trace: _Trace) -> Transcript:
    """A framework returns its whole state, with a model's text inside. An app's own JSON stays whole."""
    returned = embedded_json(step.returned)
    if trace.writer and _spells(returned, output_text(trace.writer.reply)):
        return trace.writer.reply
    if not isinstance(returned, dict | list):
        return step.reply
    written = [(call, (output_text(call.reply) or "").strip()) for call in trace.last_first(trace.calls)]
    if same := next((call for call, text in written if embedded_json(text) == returned), None):
        return step.reply if is_json(step.reply) else same.reply
    if not is_json(step.reply):
        return step.reply
    values = set(_texts_in(returned))
    inside = {text: call for call, text in reversed(written) if text in values}
    # A grader or a router writes a word or two, and may well be called last.
    prose = [call for call, text in written if text in inside and len(text.split()) > 2]
    is_state = not values.isdisjoint(_texts_in(embedded_json(input_text(step.asked))))
    if inside and is_state:
        return (prose or [call for call, text in written if text in inside])[0].reply
    return prose[0].reply if prose and len(inside) == 1 else step.reply


def _spells(returned: Any, text: str | None) -> bool:
    """As the pieces that a generator yielded, or as LlamaIndex prints a message."""
    if isinstance(returned, list) and len(returned) > 1 and all(isinstance(piece, str) for piece in returned):
        return "".join(returned) == text
    return bool(returned == f"assistant: {text}")


def _reply_of(text: str) -> Transcript:
    return Transcript((Turn("assistant", (Text(text),)),))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.strip():
        yield value.strip()
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(inner)


def _context(trace: _Trace, exchange: Transcript, answerer: Step | None) -> list[str]:
    """What the retrievers found and the tools returned, though several steps may each have logged it."""
    retrievers = [step for step in trace.steps if step.kind == StepKind.RETRIEVER and step.passages]
    found = [passage for step in retrievers for passage in step.passages]
    if not found and answerer is not None:
        found = passages_of(Fields(answerer.returned).items(*_DOCUMENT_KEYS))
    around = _ancestry(retrievers, trace.by_id)
    tools = [step for step in trace.steps if step.kind == StepKind.TOOL and step.id not in around]
    logged = list(dict.fromkeys([*found, *(passage for step in tools for passage in step.passages)]))
    sent = context_of((trace.writer.asked + trace.writer.reply if trace.writer else Transcript()) + exchange)
    # The model is sent a tool's result in another layout than its step logs, so only the words are compared.
    known = {_NOT_A_WORD.sub("", passage) for passage in logged}
    telling = [words for words in known if len(words) >= _SHORTEST_TELLING_TEXT]

    def is_new(words: str) -> bool:
        return words not in known and not any(one in words or words in one for one in telling)

    passages = logged + [passage for passage in sent if is_new(_NOT_A_WORD.sub("", passage))]
    return [passage for passage in dict.fromkeys(passages) if not flaw_of(passage)]


def _cost(trace: dict[str, Step], depths: Mapping[str, int]) -> float | None:
    """The sum over the calls. One that two layers logged, the one inside the other, counts once."""
    if all(step.cost is None for step in trace.values() if step.kind == StepKind.MODEL):
        return max((step.cost for step in trace.values() if step.cost is not None), default=None)
    # By step: the calls below it that may be that same call, and those which a tool made, which are others.
    below = {name: [0.0, 0.0] for name in trace}
    total = 0.0
    for name in sorted(trace, key=depths.__getitem__, reverse=True):
        step, (same, others) = trace[name], below.pop(name)
        if step.kind == StepKind.MODEL:
            same = max(same, step.cost or 0.0)
        elif step.kind != StepKind.CHAIN:
            same, others = 0.0, same + others
        if (parent := below.get(step.parent or "")) is None:
            total += same + others
        else:
            parent[0] += same
            parent[1] += others
    return round(total, 12)
