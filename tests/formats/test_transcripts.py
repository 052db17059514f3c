"""One conversation, in each provider's shape and each kind of log, is one transcript."""

import json
import random
from dataclasses import replace

import pytest

from evalchef_pipelines.model.rendering import context_of, input_text, output_text
from evalchef_pipelines.model.transcript import Attachment, Reasoning, Text, ToolCall, ToolResult, Transcript, Turn
from evalchef_pipelines.model.transcript_json import transcript_to_json
from evalchef_pipelines.replay.arms.replies import answer_of, read_messages
from evalchef_pipelines.sources.completion import read_row, samples_frame
from evalchef_pipelines.sources.formats.langfuse import langfuse_steps
from evalchef_pipelines.sources.formats.langsmith import langsmith_steps
from evalchef_pipelines.sources.formats.litellm_logs import litellm_steps
from evalchef_pipelines.sources.formats.otel import otel_steps
from evalchef_pipelines.sources.formats.traces import samples_of

WORDS = ["beans", "größe", "🌱", '"quoted"', "a\nb", "{", "[1]", "role", "5", "<b>", "\\", "user:"]
PNG = "iVBORw0KGgo" + "A" * 200
TIME = "2026-11-02T10:00:00Z"


def conversation(seed):
    chance = random.Random(seed)

    def say():
        return " ".join(["So", *chance.choices(WORDS, k=chance.randint(1, 5))])

    def maybe(*parts):
        return parts if chance.random() < 0.5 else ()

    turns = list(maybe(Turn("system", (Text(say()),))))
    for _ in range(chance.randint(1, 3)):
        turns.append(Turn("user", (Text(say()), *maybe(Attachment("image")))))
        for _ in range(chance.randint(0, 2)):
            ids = [f"c{len(turns)}-{number}" for number in range(chance.randint(1, 2))]
            calls = [ToolCall(chance.choice(["stock", "price"]), {"q": say(), "n": 2}, name) for name in ids]
            turns.append(Turn("assistant", (*maybe(Reasoning(say())), *maybe(Text(say())), *calls)))
            turns.append(Turn("tool", tuple(ToolResult(say(), name) for name in ids)))
        turns.append(Turn("assistant", (*maybe(Reasoning(say())), Text(say()))))
    return Transcript(tuple(turns))


def spelled(turn, **spellings):
    return [spellings[type(part).__name__](part) for part in turn.parts]


def system_apart(turns):
    return (turns[0].parts[0].text, turns[1:]) if turns[0].role == "system" else (None, turns)


def openai_chat(turns):
    messages = []
    for turn in turns:
        if turn.role == "tool":
            messages += [{"role": "tool", "tool_call_id": one.id, "content": one.text} for one in turn.parts]
            continue
        content = next((part.text for part in turn.of_type(Text)), None)
        if turn.of_type(Attachment):
            image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
            content = [{"type": "text", "text": content}, image]
        calls = [
            {"id": one.id, "type": "function", "function": {"name": one.name, "arguments": json.dumps(one.arguments)}}
            for one in turn.of_type(ToolCall)
        ]
        thought = next((part.text for part in turn.of_type(Reasoning)), None)
        messages.append({"role": turn.role, "content": content, "tool_calls": calls or None, "reasoning": thought})
    return {"messages": messages[:-1]}, {"choices": [{"message": messages[-1], "finish_reason": "stop"}]}


def openai_responses(turns):
    def items(turn):
        if turn.role == "user":
            content = spelled(
                turn,
                Text=lambda part: {"type": "input_text", "text": part.text},
                Attachment=lambda _: {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
            )
            return [{"role": "user", "content": content}]
        return spelled(
            turn,
            Text=lambda p: {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": p.text}],
            },
            Reasoning=lambda p: {
                "type": "reasoning",
                "id": "rs",
                "summary": [{"type": "summary_text", "text": p.text}],
            },
            ToolCall=lambda p: (
                {"type": "function_call", "id": "fc", "call_id": p.id, "name": p.name}
                | {"arguments": json.dumps(p.arguments)}
            ),
            ToolResult=lambda p: {"type": "function_call_output", "call_id": p.id, "output": p.text},
        )

    system, turns = system_apart(turns)
    asked = [item for turn in turns[:-1] for item in items(turn)]
    return {"instructions": system, "input": asked}, {"object": "response", "output": items(turns[-1])}


def with_blocks(turns, content="content", assistant="assistant", tool="user", **spellings):
    roles = {"assistant": assistant, "tool": tool}
    return [{"role": roles.get(turn.role, turn.role), content: spelled(turn, **spellings)} for turn in turns]


def anthropic(turns):
    system, turns = system_apart(turns)
    *asked, reply = with_blocks(
        turns,
        Text=lambda p: {"type": "text", "text": p.text},
        Reasoning=lambda p: {"type": "thinking", "thinking": p.text, "signature": "c2ln"},
        Attachment=lambda _: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        ToolCall=lambda p: {"type": "tool_use", "id": p.id, "name": p.name, "input": p.arguments},
        ToolResult=lambda p: {
            "type": "tool_result",
            "tool_use_id": p.id,
            "content": [{"type": "text", "text": p.text}],
        },
    )
    return {"system": system, "messages": asked}, {"type": "message", **reply, "stop_reason": "end_turn"}


def gemini(turns):
    system, turns = system_apart(turns)
    *asked, reply = with_blocks(
        turns,
        "parts",
        "model",
        Text=lambda p: {"text": p.text, "function_call": None, "thought": None},
        Reasoning=lambda p: {"text": p.text, "thought": True},
        Attachment=lambda _: {"inline_data": {"mime_type": "image/png", "data": PNG}},
        ToolCall=lambda p: {"functionCall": {"id": p.id, "name": p.name, "args": p.arguments}, "thoughtSignature": "s"},
        ToolResult=lambda p: {"functionResponse": {"id": p.id, "name": "f", "response": {"result": p.text}}},
    )
    instruction = {"systemInstruction": {"parts": [{"text": system}]}} if system else {}
    return {**instruction, "contents": asked}, {"candidates": [{"content": reply, "finishReason": "STOP"}]}


def bedrock(turns):
    system, turns = system_apart(turns)
    *asked, reply = with_blocks(
        turns,
        Text=lambda p: {"text": p.text},
        Reasoning=lambda p: {"reasoningContent": {"reasoningText": {"text": p.text, "signature": "c2ln"}}},
        Attachment=lambda _: {"image": {"format": "png", "source": {"bytes": PNG}}},
        ToolCall=lambda p: {"toolUse": {"toolUseId": p.id, "name": p.name, "input": p.arguments}},
        ToolResult=lambda p: {"toolResult": {"toolUseId": p.id, "content": [{"text": p.text}]}},
    )
    instruction = {"system": [{"text": system}, {"cachePoint": {"type": "default"}}]} if system else {}
    return {**instruction, "messages": asked}, {"output": {"message": reply}, "stopReason": "end_turn"}


def langchain(turns):
    def serialised(message):
        name = {"user": "Human", "assistant": "AI"}.get(message["role"], message["role"].title())
        calls = [
            {"name": call["function"]["name"], "args": json.loads(call["function"]["arguments"]), "id": call["id"]}
            | {"type": "tool_call"}
            for call in message.get("tool_calls") or ()
        ]
        kwargs = {"content": message["content"] or "", "tool_calls": calls, "tool_call_id": message.get("tool_call_id")}
        kwargs["additional_kwargs"] = {"reasoning_content": message.get("reasoning")}
        return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", f"{name}Message"], "kwargs": kwargs}

    request, response = openai_chat(turns)
    reply = {"text": "", "message": serialised(response["choices"][0]["message"])}
    return {"messages": [list(map(serialised, request["messages"]))]}, {"generations": [[reply]]}


def opentelemetry(turns):
    *asked, reply = with_blocks(
        turns,
        "parts",
        tool="tool",
        Text=lambda p: {"type": "text", "content": p.text},
        Reasoning=lambda p: {"type": "reasoning", "content": p.text},
        Attachment=lambda _: {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PNG},
        ToolCall=lambda p: {"type": "tool_call", "id": p.id, "name": p.name, "arguments": p.arguments},
        ToolResult=lambda p: {"type": "tool_call_response", "id": p.id, "response": p.text},
    )
    return {"messages": asked}, [reply | {"finish_reason": "stop"}]


def span(**attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    spans = [{"traceId": "ab", "spanId": "01", "startTimeUnixNano": "1793613600000000000", "attributes": pairs}]
    return otel_steps([{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}])


def flattened(prefix, value):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, inner in items for key, leaf in flattened(f"{prefix}.{name}", inner).items()}
    return {} if value is None else {prefix: value}


LOGS = {
    "langfuse": lambda asked, reply: langfuse_steps(
        [{"id": "g", "traceId": "ab", "type": "GENERATION", "startTime": TIME, "input": asked, "output": reply}]
    ),
    "langfuse export": lambda asked, reply: langfuse_steps(
        [
            {"id": "g", "trace_id": "ab", "type": "GENERATION", "start_time": TIME}
            | {"input": json.dumps(asked), "output": json.dumps(reply)}
        ]
    ),
    "langsmith": lambda asked, reply: langsmith_steps(
        [
            {
                "id": "ab",
                "run_type": "llm",
                "inputs": asked,
                "outputs": reply if isinstance(reply, dict) else {"output": reply},
            }
        ]
    ),
    "litellm": lambda asked, reply: litellm_steps(
        [{"request_id": "ab", "startTime": TIME, "messages": {}, "proxy_server_request": asked, "response": reply}]
    ),
    "otel": lambda asked, reply: span(
        **{"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(asked)},
        **{"gen_ai.output.messages": json.dumps(reply)},
    ),
    "openinference": lambda asked, reply: span(
        **{"openinference.span.kind": "LLM", "input.value": json.dumps(asked), "output.value": json.dumps(reply)}
    ),
}
PROVIDERS = [openai_chat, openai_responses, anthropic, gemini, bedrock, langchain, opentelemetry]
SEEDS = range(20)


def is_stored_as(steps, said):
    return samples_of(steps)["_trace_turns"].to_list() == [transcript_to_json(said)]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_conversation_reads_back_whole_from_every_kind_of_log(provider):
    for seed in SEEDS:
        said = conversation(seed)
        for name, log in LOGS.items():
            steps = list(log(*provider(said.turns)))
            assert is_stored_as(steps, said), (seed, name)
        [row] = samples_of(steps).to_dicts()
        assert (row["output"], row["context"], row["_flaws"]) == (output_text(said), context_of(said), [])
        assert PNG not in row["input"]


def test_a_conversation_reads_back_from_flattened_attributes():
    for seed in SEEDS:
        said = conversation(seed)
        request, response = openai_chat(said.turns)
        attributes = flattened("gen_ai.prompt", request["messages"])
        attributes |= flattened("gen_ai.completion", [response["choices"][0]["message"]])
        assert is_stored_as(span(**attributes, **{"gen_ai.request.model": "m"}), said), seed


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_tables_cells_and_an_arms_reply_give_the_same_answer(provider):
    for seed in SEEDS:
        said = conversation(seed)
        request, response = provider(said.turns)
        row = read_row({"input": request, "output": json.dumps(response)})
        assert (row["output"], row["context"] or [], row["_flaws"]) == (output_text(said), context_of(said), [])
        if not any(said.of_type(Attachment)):
            assert row["input"] == input_text(replace(said, turns=said.turns[:-1]))
        assert read_messages(answer_of(response)).output == output_text(said)


def damaged(value, chance):
    """With some values swapped for others of any type, or left out."""
    if chance.random() < 0.06:
        return chance.choice(
            [None, True, 7, "", "text", "\ud83d", [], [[]], [None], {}, {"type": []}, [value], {"a": value}]
        )
    if isinstance(value, dict):
        return {key: damaged(inner, chance) for key, inner in value.items() if chance.random() > 0.05}
    return [damaged(inner, chance) for inner in value] if isinstance(value, list) else value


@pytest.mark.parametrize("provider", PROVIDERS)
def test_no_damage_to_a_message_crashes_a_reader(provider):
    for seed in range(40):
        request, response = (damaged(side, random.Random(seed)) for side in provider(conversation(seed).turns))
        assert len(samples_of(LOGS["langfuse"](request, response))) == 1
        for cells in {"input": request, "output": response}, {"messages": request}:
            assert len(samples_frame([read_row(cells)], "suite")) == 1
