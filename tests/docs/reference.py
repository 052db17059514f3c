"""Writes the reference pages from the code: `make docs`. A test fails when they are out of date."""

import ast
import inspect
import json
import types
import typing
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from evalchef_pipelines import api
from evalchef_pipelines.cli.common import Panel
from evalchef_pipelines.cli.contract import contract
from evalchef_pipelines.config import Config
from evalchef_pipelines.decisions.page import standalone_page
from evalchef_pipelines.store.query import RECORD_TABLES, STATE_VIEWS, STORED_TABLES

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = "<!-- Written by `make docs` from the code. -->"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def _section_in(annotation):
    """The settings class inside an annotation, and how TOML heads it."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, "[{}]"
    shape = {tuple: "[[{}]]", dict: "[{}.NAME]"}.get(origin)
    found = next((section for argument in inner if (section := _section_in(argument))), None)
    return found and (found[0], shape or found[1])


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    nests = typing.get_origin(annotation) in (tuple, typing.Union, types.UnionType)
    return [choice for argument in typing.get_args(annotation) if nests for choice in _choices(argument)]


def _describe(model):
    """From the string under each key. Pydantic could do this on import, at a cost to every command."""
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        for key, text in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
            if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr) and key.target.id in model.model_fields:
                model.model_fields[key.target.id].description = inspect.cleandoc(text.value.value)


def sections(model=Config, path="", shape="{}"):
    """Each table of evalchef.toml: its dotted path, its heading, its class and its plain keys."""
    _describe(model)
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    nested = {name: found for name, field in fields.items() if (found := _section_in(field.annotation))}
    if path:
        yield path, shape.format(path), model, {name: field for name, field in fields.items() if name not in nested}
    for name, (inner, inner_shape) in nested.items():
        yield from sections(inner, f"{path}.{name}".strip("."), inner_shape)


def _default(field):
    if field.is_required():
        return "required"
    value = field.default
    return "" if value in (None, (), PydanticUndefined) else f"`{json.dumps(value, default=str)}`"


def _meaning(field):
    unnamed = [f"`{choice}`" for choice in _choices(field.annotation)]
    is_listed = all(choice in (field.description or "") for choice in unnamed)
    return (field.description or "") + ("" if is_listed else f" One of {', '.join(unnamed)}.")


def configuration():
    parts = [
        "# Configuration",
        GENERATED,
        "A project is a folder with `evalchef.toml`: the one that `--project` names, else `EVALCHEF_PROJECT`,\n"
        "else the current folder. Paths are relative to it. Its state is in `.evalchef/`, its memos in `memos/`,\n"
        "and its approvals in `approvals.json`. Only `[project]` and one of `[traffic]` or `[suite]` are required.\n"
        "`${NAME}` expands from the environment. An unknown key is an error.",
    ]
    first_seen = {}
    for _, heading, model, keys in sections():
        parts.append(f"## `{heading}`")
        if model in first_seen:
            parts.append(f"The same keys as `{first_seen[model]}`.")
            continue
        first_seen[model] = heading
        rows = [
            (f"`{name}`", _default(field), _meaning(field))
            for name, field in sorted(keys.items(), key=lambda key: not key[1].is_required())
        ]
        parts += [" ".join(model.__doc__.split()), table(("Key", "Default", "Meaning"), rows)]
    return "\n\n".join(parts) + "\n"


def commands():
    described = contract()
    parts = [
        "# Commands",
        GENERATED,
        "With `--json`, stdout is one JSON value and nothing else; on an error, one with `error` and `exit_code`.\n"
        "Progress goes to stderr. A command that works on a project takes `--project DIR`. None prompts.\n"
        "`evalchef contract` gives this page as JSON.",
        table(("Exit", "Meaning"), described["exit_codes"].items()),
    ]
    for group in Panel:
        parts.append(f"## {group}")
        for command in (command for command in described["commands"] if command["group"] == group):
            own = [one for one in command["parameters"] if one["name"] not in ("--json", "--project")]
            rows = [
                (
                    f"`{one['name']}`",
                    "required" if one["required"] else "" if one["default"] in (None, False) else f"`{one['default']}`",
                    one["help"],
                )
                for one in own
            ]
            parts += [f"### `{command['name']}`", f"{command['summary']}\nExample: {command['example']}"]
            parts += [table(("Parameter", "Default", "Meaning"), rows)] * bool(rows)
    return "\n\n".join(parts) + "\n"


def tables():
    parts = [
        "# Tables",
        GENERATED,
        "`evalchef sql` runs one DuckDB query that only reads, over these tables. It can reach no file and no network.",
        '```sh\nevalchef sql "SELECT arm, avg(passed::int) AS rate FROM judgements GROUP BY arm"\n```',
    ]
    for name, (stored, grain, *_) in (STORED_TABLES | RECORD_TABLES).items():
        rows = [
            (f"`{column}`", str(about.dtype).partition("(")[0], about.description)
            for column, about in stored.columns.items()
        ]
        parts += [f"## `{name}`", grain] + [table(("Column", "Type", "Meaning"), rows)] * (name != "judgement_history")
    for name, (view, grain) in STATE_VIEWS.items():
        parts += [
            f"## `{name}`",
            grain,
            "Columns: " + ", ".join(f"`{column.name}`" for column in view.selected_columns) + ".",
        ]
    return "\n\n".join(parts) + "\n"


def python_functions(owner):
    """The public functions of `api`, or of a class in it."""
    own = {name: found for name, found in vars(owner).items() if inspect.isfunction(found) and name[0] != "_"}
    return {name: function for name, function in own.items() if function.__module__ == api.__name__}


def _python_table(owner):
    rows = []
    for name, function in python_functions(owner).items():
        signature = inspect.signature(function)
        plain = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
        rows.append((f"`{name}{inspect.Signature(plain)}`", f"`{signature.return_annotation}`", function.__doc__))
    return table(("Call", "Returns", "Meaning"), rows)


def python():
    parts = [
        "# Python reference",
        GENERATED,
        "## `evalchef_pipelines`",
        "`compare` and `calibrate` take a frame: see [Compare two versions](comparing.md).",
        _python_table(api),
        "## An open project",
        "`folder` is its path, and `config` its settings as they stand.",
        _python_table(api.OpenProject),
    ]
    return "\n\n".join(parts) + "\n"


PAGES = {"configuration.md": configuration, "commands.md": commands, "tables.md": tables, "python-reference.md": python}
PAGES["compare.html"] = standalone_page

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write(), encoding="utf-8")
