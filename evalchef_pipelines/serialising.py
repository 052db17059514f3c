"""Frozen models as JSON values, for the store and for `--json`."""

import json
from dataclasses import fields, is_dataclass
from datetime import date
from html import escape
from typing import Any


class NotebookView:
    """A result that a notebook shows in the words that the command line prints."""

    def _repr_html_(self) -> str | None:
        lines = getattr(self, "lines", None)
        return '<pre style="white-space:pre-wrap">' + escape("\n".join(lines())) + "</pre>" if lines else None


class JsonModel(NotebookView):
    """A dataclass whose JSON is its fields."""

    def to_dict(self) -> dict[str, Any]:
        return json_fields(self)


def json_value(value: object) -> Any:
    """A dataclass gives its fields, or its `to_dict()` if it has one. Dates and times are ISO 8601."""
    return json.loads(json.dumps(value, default=_plain))


def json_fields(model: Any) -> dict[str, Any]:
    """The fields of a dataclass alone, for a `to_dict` that adds to them."""
    return {field.name: json_value(getattr(model, field.name)) for field in fields(model)}


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value.isoformat() if isinstance(value, date) else str(value)
