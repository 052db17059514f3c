"""An agent's conversations, in OpenAI's shape."""

import json
from datetime import timedelta

from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.sources.formats.messages import request_in
from evalchef_pipelines.sources.transcripts import conversation_columns


def said(role, content):
    return {"role": role, "content": content}


def used(name, arguments, result="ok"):
    """A call and its result. Every call has the same id, as in some real logs."""
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    return [call, {"role": "tool", "tool_call_id": "1", "content": result}]


def chat(*calls):
    """The first call is at turn 2, the second at turn 4, and so on."""
    return [said("user", "Help."), *(message for call in calls for message in used(*call)), said("assistant", "Done.")]


def answer_of(messages):
    return Answer(**conversation_columns(request_in(messages)))


def as_calls(name, messages, began, step=timedelta(seconds=20), **more):
    """A row for each call to the model, with the history that it was sent."""
    replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    return [
        {
            "id": f"{name}-{place}",
            "conversation": name,
            "time": began + number * step,
            "arm": "a",
            "input": json.dumps(messages[:place]),
            "output": json.dumps(messages[place]),
            **more,
        }
        for number, place in enumerate(replies)
    ]


def as_spans(calls):
    """The same as OpenTelemetry spans, with a new trace each time that the user speaks."""
    spans, traces = [], 0
    for number, call in enumerate(calls):
        traces += json.loads(call["input"])[-1]["role"] == "user"
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": call["arm"],
            "gen_ai.conversation.id": call["conversation"],
            "gen_ai.input.messages": call["input"],
            "gen_ai.output.messages": f"[{call['output']}]",
        }
        nanoseconds = int(call["time"].timestamp()) * 10**9
        spans.append(
            {
                "traceId": f"{traces:032x}",
                "spanId": f"{number + 1:016x}",
                "name": "chat",
                "startTimeUnixNano": str(nanoseconds),
                "endTimeUnixNano": str(nanoseconds + 10**9),
                "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
            }
        )
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
