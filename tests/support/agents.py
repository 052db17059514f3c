"""An agent's conversations, in OpenAI's shape."""

import json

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
