"""A conversation with an arm, one step at a time. A play yields what to ask next, and is sent the reply."""

import json
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from evalchef_pipelines.model.rendering import chat_messages
from evalchef_pipelines.model.tool_use import ToolUse, tool_path
from evalchef_pipelines.model.transcript import Text, ToolCall, ToolResult, Transcript, Turn
from evalchef_pipelines.model.transcript_json import transcript_from_json
from evalchef_pipelines.replay.arms.replies import ArmInput, ArmReply, ArmTurn
from evalchef_pipelines.sources.formats.exchanges import transcript_in
from evalchef_pipelines.sources.transcripts import conversation_columns, user_turns

MOST_STEPS = 25
"""Of calls to the arm for one of the user's turns."""
NOT_RECORDED = "(The log holds no result for this call, so it was not made.)"

Play = Generator[ArmInput, ArmReply, ArmReply]


def scripted(case: ArmInput, conversation: str | None = None) -> Play:
    """The user's turns in order. With `conversation`, the arm keeps its own state, and its input is each turn alone."""
    said, replies = Transcript(), []
    for text in user_turns(case.input):
        said += Transcript((Turn("user", (Text(text),)),))
        step = _step(case, said, conversation)
        replies.append(reply := (yield step._replace(input=text) if conversation else step))
        if reply.error:
            break
        said += _new_turns(reply, said)
        said += Transcript(() if conversation else _results(said, []))
    return _whole(said, replies)


def logged(case: ArmInput) -> Play:
    """Each of the user's turns on the history that was logged before it. A tool's result comes from the log."""
    log = transcript_from_json(case.transcript or "[]")
    said, replies = Transcript(), []
    for before, asked, recorded in _exchanges(log):
        so_far, said = before + asked, said + asked
        for _ in range(MOST_STEPS):
            replies.append(reply := (yield _step(case, so_far)))
            if reply.error:
                return _whole(said, replies)
            new = _new_turns(reply, so_far)
            results = Transcript(_results(new, recorded))
            so_far, said = so_far + new + results, said + new + results
            if not results:
                break
    # The user's last words, such as their thanks, are in both arms' transcripts and need no answer.
    return _whole(said + Transcript(log.turns[_last_answered(log) + 1 :]), replies)


def foreseen_steps(case: ArmInput) -> Iterator[ArmInput]:
    """For an estimate: as many as the log took, or one for each turn of a script."""
    if case.transcript:
        turns = transcript_from_json(case.transcript).turns
        ends = (place for place, turn in enumerate(turns) if turn.role == "assistant" and place)
        return (_step(case, Transcript(turns[:end])) for end in ends)
    turns = tuple(Turn("user", (Text(text),)) for text in user_turns(case.input))
    return (_step(case, Transcript(turns[: end + 1])) for end in range(len(turns)))


def _step(case: ArmInput, history: Transcript, conversation: str | None = None) -> ArmInput:
    """The log's system prompt is the other arm's, so it is never sent."""
    messages = chat_messages(Transcript(tuple(turn for turn in history.turns if turn.role != "system")))
    turn = ArmTurn(messages, conversation)
    return case._replace(input=json.dumps(messages, ensure_ascii=False), transcript=None, step=turn)


def _last_answered(log: Transcript) -> int:
    return max((place for place, turn in enumerate(log.turns) if turn.role in ("assistant", "tool")), default=-1)


def _exchanges(log: Transcript) -> Iterator[tuple[Transcript, Transcript, list[ToolUse]]]:
    """For each time that the user was answered: what came before, what they said, and the calls to look results up in.

    This exchange's calls come first, since the same call may give another result later.
    """
    turns, calls = log.turns[: _last_answered(log) + 1], tool_path(log).calls
    taken = 0
    for place, turn in enumerate(turns[:-1]):
        if turn.role == "user" and turns[place + 1].role != "user":
            first = max((at + 1 for at in range(place) if turns[at].role in ("assistant", "tool")), default=0)
            earlier = sum(1 for _ in Transcript(turns[:place]).of_type(ToolCall))
            first = first if taken else 0  # a greeting is kept, as is the system prompt that the judge reads
            yield (
                Transcript(turns[:first]),
                Transcript(turns[first : place + 1]),
                [*calls[earlier:], *calls[:earlier][::-1]],
            )
            taken += 1


def _new_turns(reply: ArmReply, history: Transcript) -> Transcript:
    """An arm may give back the whole conversation."""
    said = transcript_from_json(reply.transcript) if reply.transcript else transcript_in(None, reply.output)
    turns = _since_asked(said)
    if any(turn.role == "user" for turn in said.turns):
        turns = turns[len(_since_asked(history)) :]
    return Transcript(tuple(map(_with_ids, turns)) or (Turn("assistant", (Text(""),)),))


def _since_asked(said: Transcript) -> list[Turn]:
    last = max((place for place, turn in enumerate(said.turns) if turn.role == "user"), default=-1)
    return [turn for turn in said.turns[last + 1 :] if turn.role != "system"]


def _with_ids(turn: Turn) -> Turn:
    """A provider refuses a history whose calls have none."""
    parts = (
        replace(part, id=f"call_{place}") if isinstance(part, ToolCall) and not part.id else part
        for place, part in enumerate(turn.parts)
    )
    return Turn(turn.role, tuple(parts))


def _results(said: Transcript, recorded: Sequence[ToolUse]) -> tuple[Turn, ...]:
    """For the calls that the arm's last turn leaves to be made."""
    last = Transcript(said.turns[-1:])
    if not last or last.turns[0].role != "assistant":
        return ()
    results = []
    for call, use in zip(last.of_type(ToolCall), tool_path(last).calls, strict=True):
        if use.result is None:
            found = next((one.result for one in recorded if one.identity == use.identity and one.result), None)
            results.append(Turn("tool", (replace(found or ToolResult(NOT_RECORDED), id=call.id),)))
    return tuple(results)


def _whole(said: Transcript, replies: Sequence[ArmReply]) -> ArmReply:
    columns, error = conversation_columns(said), replies[-1].error if replies else None
    costs, latencies = [reply.cost_usd for reply in replies], [reply.latency_ms for reply in replies]
    passages = [passage for reply in replies for passage in reply.context or ()]
    return ArmReply(
        None if error else columns["output"] or "",
        list(dict.fromkeys(passages)) or None,
        None if not replies or None in costs else sum(filter(None, costs)),
        None if not replies or None in latencies else sum(filter(None, latencies)),
        error,
        columns["transcript"],
    )
