"""Which of the source's columns holds each part of a sample."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import AnswerSource, ColumnSettings, Suite, Traffic
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.sources.files import name_key
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.flaws import FLAWS, TURNS
from evalchef_pipelines.sources.values import as_name

Row = dict[str, Any]

ROLES = tuple(name for name in ColumnSettings.model_fields if name != "slices")
# A column of one of these names that holds an object is spread into the sample's own.
BUNDLES = ("slices", "fields")
ONLY_ARM = "default"
"""The arm of every row of a source that names none."""
UNKNOWN_ARM = "unknown"
"""The arm of a row whose arm is empty, or an empty part of its name."""
ARM_JOIN = "/"

# Columns of these names are common, and usually mean something else.
_ONLY_WHEN_NAMED = ("speaker", "feedback")
_STEP = re.compile(r"\.([^.\[\]]+)|\[(-?\d+)\]|\[\"([^\"]+)\"\]")


@dataclass(frozen=True)
class Place:
    """A column, or a path into the JSON that it holds."""

    column: str
    path: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        return self.column + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)

    def value(self, record: Row) -> Any:
        value = record[self.column]
        for step in self.path:
            value = embedded_json(value)
            if isinstance(step, str) and isinstance(value, dict):
                value = value.get(step)
            elif isinstance(step, int) and isinstance(value, list | tuple) and -len(value) <= step < len(value):
                value = value[step]
            else:
                return None
        return value


@dataclass(frozen=True)
class ColumnMap:
    roles: Mapping[str, Place]
    slices: Mapping[str, Place]
    fields: Mapping[str, Place]
    bundles: Mapping[str, Place]
    stratum: Place | None
    demanded: Mapping[str, Place]
    """The places that must hold a value in some row, by the setting that names each."""
    also: tuple[str, ...] = ()
    """Other columns to fetch."""
    arm_parts: tuple[Place, ...] = ()
    """Where several columns name the arm. The first is also in `roles`."""

    @property
    def arm_places(self) -> tuple[Place, ...]:
        return self.arm_parts or tuple(filter(None, [self.roles.get("arm")]))

    def columns(self) -> list[str]:
        groups = (self.roles, self.slices, self.fields, self.bundles)
        places = [*(place for group in groups for place in group.values()), *self.arm_parts]
        return list(dict.fromkeys([*(place.column for place in places), *self.also]))

    def apply(self, record: Row) -> Row:
        """A source's row under our names, with its values as they came."""
        row = {role: place.value(record) for role, place in self.roles.items()}
        row[FLAWS], row[TURNS] = record.get(FLAWS), record.get(TURNS)
        if self.arm_parts:
            row["arm_parts"] = {str(place): as_name(place.value(record)) for place in self.arm_parts}
            row["arm"] = arm_named_by(row["arm_parts"].values())
        for kind, places in zip(BUNDLES, (self.slices, self.fields), strict=True):
            bundle = embedded_json(self.bundles[kind].value(record)) if kind in self.bundles else None
            named = {name: place.value(record) for name, place in places.items()}
            row[kind] = {**bundle, **named} if isinstance(bundle, dict) else named
        return row


def arm_named_by(parts: Iterable[str | None]) -> str | None:
    parts = list(parts)
    return ARM_JOIN.join(part or UNKNOWN_ARM for part in parts) if any(parts) else None


def section_of(source: AnswerSource) -> str:
    return "traffic" if isinstance(source, Traffic) else "suite"


def find_place(name: str, columns: Sequence[str]) -> Place | None:
    """The column called `name`, whatever its case and spacing; else the longest one that `name` is a path into."""
    cuts = [len(name), *(index for index in range(len(name) - 1, 0, -1) if name[index] in ".[")]
    for cut in cuts:
        head, tail = name[:cut], name[cut:]
        alike = [head] if head in columns else [column for column in columns if name_key(column) == name_key(head)]
        if len(alike) == 1 and not _STEP.sub("", tail):
            steps = [int(index) if index else key or quoted for key, index, quoted in _STEP.findall(tail)]
            return Place(alike[0], tuple(steps))
    return None


def named_fields(project: Project) -> list[str]:
    """The columns that checks read."""
    return sorted({name for check in project.config.checks for name in check.columns()})


def map_columns(project: Project, source: AnswerSource, columns: Sequence[str], label: str) -> ColumnMap:
    """`label` names the source in messages, as in `table "answers"`."""
    section = section_of(source)
    demanded: dict[str, Place] = {}

    def need(name: str, setting: str, place: Place | None) -> Place:
        if place is None:
            hint = suggest(name, columns, "Its columns")
            raise InputError(f"evalchef.toml: {setting}, but {label} has no such column. {hint}")
        demanded[setting] = place
        return place

    roles = {}
    required: tuple[str, ...] = ("id", "time", "input", "output") if isinstance(source, Traffic) else ("input",)
    is_whole = source.columns.messages is not None or not (source.columns.input or find_place("input", columns))
    if is_whole and find_place(source.columns.messages or "messages", columns):
        required = (*required[:-2], "messages") if isinstance(source, Traffic) else ("messages",)
    # A column of messages is not also what its name suggests, as one called `conversation` or `input` might be.
    whole, asked = (
        find_place(name, columns) if name else None for name in (source.columns.messages, source.columns.input)
    )
    if source.unit == "conversation" and find_place(source.columns.conversation or "conversation", columns) not in (
        None,
        whole,
    ):
        required = tuple(role for role in required if role != "id")
    arm_parts: tuple[Place, ...] = ()
    for role in ROLES:
        if isinstance(name := getattr(source.columns, role), tuple):
            arm_parts = tuple(
                need(one, f'[{section}.columns] arm has "{one}"', find_place(one, columns)) for one in name
            )
            roles[role] = arm_parts[0]
        elif name is not None:
            roles[role] = need(name, f'[{section}.columns] {role} = "{name}"', find_place(name, columns))
        elif (
            role in _ONLY_WHEN_NAMED
            or (role == "messages" and role not in required)
            or (role == "error" and not _means_failure(source, roles))
        ):
            continue
        elif (place := find_place(role, columns)) and place != whole and (place != asked or role != "conversation"):
            roles[role] = need(role, f'[{section}.columns] {role} = "{place}"', place) if role in required else place
        elif role in required:
            raise InputError(
                f'evalchef.toml: {label} has no column "{role}". Name the one that holds it under [{section}.columns], '
                f'as in {role} = "your_column". {suggest(role, columns, "Its columns")}'
            )

    for role in ("error", "feedback"):  # the app may never have failed, nor a user have spoken
        demanded.pop(f'[{section}.columns] {role} = "{getattr(source.columns, role)}"', None)
    bundles = {kind: place for kind in BUNDLES if (place := find_place(kind, columns))}

    def locate(name: str) -> Place | None:
        return find_place(name, columns) or roles.get(name)

    def listed(name: str, kind: str, setting: str) -> Place:
        bundled = Place(bundles[kind].column, (name,)) if kind in bundles else None
        return need(name, f'{setting} "{name}"', locate(name) or bundled)

    slices = {name: listed(name, "slices", f"[{section}.columns] slices has") for name in source.columns.slices}
    fields = {name: listed(name, "fields", f"[{section}] fields has") for name in source.fields}
    stratum = None
    if isinstance(source, Traffic) and source.stratify is not None:
        stratum = slices[source.stratify] = listed(source.stratify, "slices", "[traffic] stratify =")
    has_one_source = project.config.traffic is None or project.config.suite is None
    for name in named_fields(project):
        if place := locate(name):
            fields[name] = place
        elif has_one_source and "fields" not in bundles:  # with two, the check may be meant for the other
            need(name, f'[[checks]] reads the column "{name}"', None)
    if isinstance(source, Suite):
        groups = ({role: place for role, place in roles.items() if role != "error"}, slices, fields, bundles)
        taken = {place.column for group in groups for place in group.values() if not place.path} | {FLAWS, TURNS}
        fields = {**{column: Place(column) for column in columns if column not in taken}, **fields}
    ours = tuple(name for name in (FLAWS, TURNS) if name in columns)
    return ColumnMap(roles, slices, fields, bundles, stratum, demanded, ours, arm_parts)


def _means_failure(source: AnswerSource, roles: Mapping[str, Place]) -> bool:
    """A column that is only called `error` does, unless it has another use, or there are no answers beside it."""
    named = (getattr(source.columns, role) or () for role in ROLES)
    others = [*source.fields, *source.columns.slices]
    others += [name for names in named for name in ([names] if isinstance(names, str) else names)]
    return bool(roles.keys() & {"output", "messages"}) and "error" not in map(name_key, others)


def never_held(setting: str, label: str) -> InputError:
    return InputError(
        f"evalchef.toml: {setting}, but that has never held a value in {label}. "
        "Name the column that does, or remove the setting."
    )
