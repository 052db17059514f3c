"""One transcript from the calls or turns of a conversation, without the history that each of them repeats."""

from collections.abc import Iterable, Sequence

from evalchef_pipelines.model.rendering import spoken_text
from evalchef_pipelines.model.transcript import Reasoning, Text, ToolCall, Transcript, Turn


def joined(calls: Iterable[Transcript]) -> Transcript:
    """Each of `calls` is a request and its reply, in the order in which they were made.

    An app may send all of the history, its last turns, its text without the tool calls, or none of it.
    """
    said: list[Turn] = []
    instructions: set[str] = set()
    replies: set[str] = set()
    last_asked: Sequence[Turn] = ()
    last_reply: Turn | None = None
    last: tuple[Turn, ...] = ()
    turns: list[Turn] = []
    for call in calls:
        # Most calls begin with the whole of the one before, and that part need not be looked at again.
        seen = len(last) if call.turns[: len(last)] == last else 0
        said += _new_instructions(call.turns[seen:], instructions)
        new = (plain for turn in call.turns[seen:] if turn.role != "system" and (plain := _plain(turn)).parts)
        turns, last = [*(turns if seen else ()), *new], call.turns
        reply = turns[-1] if turns and turns[-1].role == "assistant" else None
        asked = turns[:-1] if reply else turns
        known = _continued(asked, last_asked, last_reply) or _recalled(asked, last_asked, last_reply, replies)
        said += turns[known:]
        replies.update(repr(turn) for turn in turns[max(known - 1, 0) :] if turn.role == "assistant")
        last_asked, last_reply = asked, reply
    return Transcript(tuple(said))


def _new_instructions(call: Iterable[Turn], known: set[str]) -> list[Turn]:
    """A system prompt that has changed, as one with the time in it does, adds only its new lines."""
    turns = []
    for turn in (turn for turn in call if turn.role == "system"):
        lines = spoken_text(turn).split("\n")
        if new := "\n".join(line for line in lines if line not in known).strip():
            turns.append(Turn("system", (Text(new),)) if known else turn)
            known.update(lines)
    return turns


def _plain(turn: Turn) -> Turn:
    """As it comes back in a later request."""
    parts = [part for part in turn.parts if not isinstance(part, Reasoning) and (type(part) is not Text or part.text)]
    return turn if len(parts) == len(turn.parts) else Turn(turn.role, tuple(parts))


def _continued(asked: Sequence[Turn], last_asked: Sequence[Turn], last_reply: Turn | None) -> int:
    """How many turns are history, if the request begins with the one before it. Else 0."""
    shared = len(last_asked)
    if not shared or list(asked[:shared]) != list(last_asked):
        return 0
    following = asked[shared:]
    if last_reply is None:
        return shared if following or asked[-1].role == "user" or shared > 1 else 0
    if following and _is_reply(following, last_reply):
        return shared + 1
    # Where a row is one turn, a user may well say "yes" twice running.
    return shared if shared > 1 or (following and following[0].role == "user") else 0


def _is_reply(turns: Sequence[Turn], reply: Turn) -> bool:
    """Whether the first is `reply` as the app kept it: it may have tidied the text, or given the calls other ids."""
    kept, made = ([(call.name, call.arguments) for call in turn.of_type(ToolCall)] for turn in (turns[0], reply))
    return turns[0].role == "assistant" and kept == made


def _recalled(asked: Sequence[Turn], last_asked: Sequence[Turn], last_reply: Turn | None, replies: set[str]) -> int:
    """The same for any request: its history reaches at least to the last reply in it that is known."""
    places = (place for place in reversed(range(len(asked))) if asked[place].role == "assistant")
    known = next((place + 1 for place in places if repr(asked[place]) in replies), 0)
    if not known or (last_reply is not None and asked[known - 1] == last_reply):
        return known
    spoken = [place for place, turn in enumerate(last_asked) if turn.role == "assistant"]
    return known + _continued(asked[known:], last_asked[spoken[-1] + 1 if spoken else 0 :], last_reply)
