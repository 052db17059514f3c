import json
from contextlib import closing

import pytest

from evalchef_pipelines.llm import spend_status
from evalchef_pipelines.model.rendering import shown_parts
from evalchef_pipelines.model.transcript import ToolCall
from evalchef_pipelines.model.transcript_json import transcript_from_json
from evalchef_pipelines.replay.arms import ArmClient, ArmInput
from evalchef_pipelines.replay.arms.plays import MOST_STEPS, NOT_RECORDED
from tests.support.agents import answer_of, chat, said, used
from tests.support.provider import Provider

SUITE = '[project]\nname = "test"\n[suite]\npath = "cases.csv"\nunit = "{unit}"\n[arms.app]\n{arm}\n'
APP = """
heard = []

def remembers(text):
    heard.append(text)
    return {"output": "+".join(heard), "cost_usd": 0.1}

def acts(text):
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "get", "arguments": "{}"}}]}
    return {"transcript": [call, {"role": "tool", "tool_call_id": "1", "content": "ok"}], "output": "Done."}

def lists_calls(text):
    return {"output": "Done.", "tool_calls": [{"name": "get", "arguments": {}}, "erase"], "model": "m"}

def says_nothing(text):
    return {"transcript": [], "cost_usd": 0.1}

def asks_for_tools(text, messages):
    last = messages[-1]
    if last["role"] == "tool" and "loop" not in text:
        return f"Saw {last['content']} after {len(messages)} messages."
    arguments = {"id": 9 if last["content"] == "Other?" else 1}
    return {"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "get", "arguments": arguments}}]}

def refused_later(text):
    if text == "b":
        raise RuntimeError("429 rate limit")
    return "fine"
"""


@pytest.fixture
def play(make_store):
    def ask(arm, *cases, unit="conversation"):
        ask.store = store = make_store(SUITE.format(unit=unit, arm=arm), {"app.py": APP})
        replies = {}
        with closing(ArmClient(store, "app", store.project.config.suite, run="test")) as client:
            client.ask(cases, replies.__setitem__)
        return [reply for _, reply in sorted(replies.items())]

    return ask


def texts(reply):
    return [part.text for part in shown_parts(transcript_from_json(reply.transcript))]


def script(*turns):
    return ArmInput(json.dumps(turns))


def test_calls_beside_an_output_are_kept_and_an_empty_transcript_is_an_empty_answer(play):
    [reply] = play('python = "app:lists_calls"', ArmInput("Help."), unit="answer")
    assert (reply.output, reply.context) == ("Done.", None)
    assert [call.name for call in transcript_from_json(reply.transcript).of_type(ToolCall)] == ["get", "erase"]
    [reply] = play('python = "app:says_nothing"', ArmInput("Help."), unit="answer")
    assert reply.output == ""


def test_an_arm_may_return_a_transcript(play):
    [reply] = play('python = "app:acts"', ArmInput("Help."), unit="answer")
    assert (reply.output, texts(reply)) == (
        "Done.",
        ["Help.", "call 1: get {}", "result of call 1 (get):\nok", "Done."],
    )


def test_a_script_is_played_in_order_and_no_state_leaks_into_the_next(play):
    first, second = play('python = "app:remembers"\nconcurrency = 1', script("a", "b"), script("c", "d"))
    assert (texts(first), texts(second)) == (["a", "a", "b", "a+b"], ["c", "c", "d", "c+d"])
    assert first.cost_usd == pytest.approx(0.2)


def test_every_turn_of_a_script_is_reserved_before_the_first_is_asked(play):
    arm = 'python = "app:remembers"\nmax_cost_usd = 0.1\n[budget]\ndaily_usd = 0.25'
    assert play(arm, script("a", "b", "c")) == []
    assert [reply.output for reply in play(arm, script("a", "b"))] == ["a+b"]


def test_the_turns_before_a_refusal_are_charged(play):
    play('python = "app:refused_later"\nmax_cost_usd = 0.1\n[budget]\ndaily_usd = 0.25', script("a", "b"))
    assert spend_status(play.store).today_usd == pytest.approx(0.2)


def test_a_model_is_sent_its_own_earlier_replies(play):
    with Provider(lambda call: f"heard {len(call.body['messages'])}") as provider:
        [reply] = play(f'model = "openai/app"\n{provider.toml("openai/app")}', script("a", "b"))
    assert texts(reply) == ["a", "heard 1", "b", "heard 3"]


def test_a_logged_conversation_is_replayed_on_its_own_history_with_recorded_results(play):
    log = [*chat(("get", {"id": 1}, "first")), said("user", "Again?"), *used("get", {"id": 1}, "second")]
    log += [said("assistant", "Yes."), said("user", "Other?"), said("assistant", "No."), said("user", "Thanks!")]
    cases = [answer_of(messages) for messages in (log, [said("user", "loop"), said("assistant", "No.")])]
    whole, looping = play(
        'python = "app:asks_for_tools"', *(ArmInput(one.input, transcript=one.transcript) for one in cases)
    )
    assert [text for text in texts(whole) if not text.startswith(("call", "result"))] == [
        *("Help.", "Saw first after 3 messages.", "Again?", "Saw second after 7 messages."),
        *("Other?", f"Saw {NOT_RECORDED} after 11 messages.", "Thanks!"),
    ]
    assert sum(text.startswith("call") for text in texts(looping)) == MOST_STEPS
