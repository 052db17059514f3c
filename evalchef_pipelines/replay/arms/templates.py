"""`{{name}}` in a prompt file or a request. Values are put in once, and never read as a template themselves."""

import json
import re
from collections.abc import Iterator
from typing import Any

from evalchef_pipelines.replay.arms.replies import ArmInput, ArmTurn
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.values import as_text

BUILT_IN = ("input", "messages", "context", "conversation")

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


def names_in(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from _PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for inner in template.values() if isinstance(template, dict) else template:
            yield from names_in(inner)


def messages_of(text: str) -> list[dict[str, Any]]:
    """An input is text, or a conversation as a JSON list of messages."""
    turns = embedded_json(text)
    if isinstance(turns, list) and turns and all(isinstance(turn, dict) and "role" in turn for turn in turns):
        return turns
    return [{"role": "user", "content": text}]


def values_of(case: ArmInput) -> dict[str, Any]:
    columns = json.loads(case.fields or "{}") | json.loads(case.slices or "{}")
    turn = case.step or ArmTurn(messages_of(case.input), columns.get("conversation"))
    return {**columns, "input": case.input, "context": list(case.context or ()), **turn._asdict()}


def fill_text(template: str, values: dict[str, Any]) -> str:
    def text_of(match: re.Match[str]) -> str:
        value = values.get(match[1])
        return "\n\n".join(values["context"]) if match[1] == "context" else as_text(value) or ""

    return _PLACEHOLDER.sub(text_of, template)


def fill_json(template: Any, values: dict[str, Any]) -> Any:
    """Text that is one placeholder and nothing else becomes the value itself, such as a list."""
    if isinstance(template, dict):
        return {key: fill_json(inner, values) for key, inner in template.items()}
    if isinstance(template, list):
        return [fill_json(inner, values) for inner in template]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return values.get(whole[1]) if whole else fill_text(template, values)
