"""The path that an agent took: its tool calls in order, each with its turn and its result."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evalchef_pipelines.model.transcript import ToolCall, ToolResult, Transcript, Turn


@dataclass(slots=True)
class ToolUse:
    number: int
    """Among the calls, from 1."""
    turn: int
    name: str
    arguments: Any
    """An empty object where the call has none. Text, where what the model wrote is not JSON."""
    result: ToolResult | None = None

    @property
    def identity(self) -> Hashable:
        """Equal for the same call with the same arguments, however their JSON was written."""
        return self.name, _frozen(self.arguments)


class ToolReply(NamedTuple):
    turn: int
    call: ToolUse | None
    """None where the log lacks the call."""
    result: ToolResult


@dataclass(frozen=True)
class ToolPath:
    calls: list[ToolUse] = field(default_factory=list)
    replies: list[ToolReply] = field(default_factory=list)


def numbered_turns(transcript: Transcript) -> Iterator[tuple[int | None, Turn]]:
    """From 1, as judges, checks and memos count them. System turns have no number, since not every log keeps them."""
    number = 0
    for turn in transcript.turns:
        number += turn.role != "system"
        yield None if turn.role == "system" else number, turn


def history_turns(transcript: Transcript) -> int | None:
    """The turns up to the user's last, if any holds a tool call. Such a call was made for an earlier answer."""
    last = max((number or 0 for number, turn in numbered_turns(transcript) if turn.role == "user"), default=0)
    earlier = (turn for number, turn in numbered_turns(transcript) if number and number < last)
    return last if any(turn.of_type(ToolCall) for turn in earlier) else None


def tool_path(transcript: Transcript, after_turn: int = 0) -> ToolPath:
    """Logs reuse ids, and some have none. So a result goes to a call of the latest turn that used its id, or else to
    the first unanswered call of the latest turn that made any.
    """
    path = ToolPath()
    by_id: dict[str, deque[ToolUse]] = defaultdict(deque)
    latest: deque[ToolUse] = deque()
    for number, turn in numbered_turns(transcript):
        if number is None or number <= after_turn:
            continue
        for part in turn.parts:
            if isinstance(part, ToolCall):
                arguments = {} if part.arguments in (None, "") else part.arguments
                use = ToolUse(len(path.calls) + 1, number, part.name, arguments)
                path.calls.append(use)
                for queue in (latest, by_id[part.id]) if part.id else (latest,):
                    if queue and queue[0].turn != number:
                        queue.clear()
                    queue.append(use)
            elif isinstance(part, ToolResult):
                answered = _next_unanswered(by_id.get(part.id or "", latest))
                if answered:
                    answered.result = part
                path.replies.append(ToolReply(number, answered, part))
    return path


def _next_unanswered(queue: deque[ToolUse]) -> ToolUse | None:
    while queue and queue[0].result is not None:
        queue.popleft()
    return queue[0] if queue else None


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(inner)) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return isinstance(value, bool), value  # or true would equal 1
