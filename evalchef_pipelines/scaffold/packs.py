"""A pack is a kind of task: a folder with a manifest, and the settings and files that `init` copies from it."""

import os
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from evalchef_pipelines.config import Config, Project
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.scaffold import TEMPLATES
from evalchef_pipelines.serialising import JsonModel

MANIFEST, SETTINGS, EXAMPLE, RUBRIC = "pack.toml", "settings.toml", "example", "rubrics/quality.md"
BUILT_IN = TEMPLATES / "packs"
SEARCH_PATH, ENTRY_POINTS = "EVALCHEF_PACKS", "evalchef.packs"

_TABLES = ("checks", "metrics", "criteria", "tune")
"""All that a pack may set. The caps, the models and where data goes are the user's alone."""


class PackManifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    name: str = Field(pattern=r"^\w[\w.-]*$")
    version: str = Field(pattern=r"^[\w.+-]+$")
    description: str = ""
    columns: tuple[Literal["input", "output", "reference", "context", "conversation"], ...] = ("input", "output")
    judged: bool = False
    unit: Literal["answer", "conversation"] = "answer"
    outputs_are_classes: bool = False
    default_for: Literal["answers", "tool_calls"] | None = None


@dataclass(frozen=True)
class Pack:
    manifest: PackManifest
    folder: Path

    def to_dict(self) -> dict[str, Any]:
        return {**self.manifest.model_dump(mode="json"), "folder": str(self.folder)}

    def settings(self, *, with_example: bool) -> str:
        paths = [
            path
            for path in (self.folder / SETTINGS, *[self.folder / EXAMPLE / SETTINGS] * with_example)
            if path.exists()
        ]
        for path in paths:
            if others := sorted(_toml(path).keys() - _TABLES):
                raise InputError(f"{path} sets [{others[0]}]. A pack may set only: {', '.join(_TABLES)}.")
            _require_usable(path)
        return "\n\n".join(read_text(path).strip() for path in paths)

    def files(self, *, with_example: bool) -> dict[str, bytes]:
        """By their paths in a project."""
        found = {}
        for path in sorted(filter(Path.is_file, self.folder.rglob("*"))):
            parts = path.relative_to(self.folder).parts
            name = "/".join(parts[parts[0] == EXAMPLE :])
            is_plumbing = name in (MANIFEST, SETTINGS) or any(part.startswith((".", "__pycache__")) for part in parts)
            is_plumbing |= name == "__init__.py"  # an installed pack is a package
            if not is_plumbing and (with_example or parts[0] != EXAMPLE):
                found[name] = path.read_bytes()
        return found


@dataclass(frozen=True)
class Packs(JsonModel):
    packs: list[Pack]
    """One for each name: the first that was found."""
    faults: list[str]
    broken: dict[str, str] = field(default_factory=dict)
    """By its folder's name, the fault of a pack that would have come first."""

    def named(self, name: str) -> Pack:
        """Or the one in the folder `name`."""
        known = {pack.manifest.name: pack for pack in self.packs}
        if name in self.broken:
            raise InputError(self.broken[name])
        if name in known:
            return known[name]
        if Path(name, MANIFEST).expanduser().is_file():
            return read_pack(Path(name).expanduser())
        raise InputError("\n".join([f'There is no pack "{name}". {suggest(name, known, "Packs")}', *self.faults]))

    def default_for(self, logs: str) -> Pack:
        return next((pack for pack in self.packs if pack.manifest.default_for == logs), self.packs[0])


def find_packs(project: Path) -> Packs:
    """In the project's `packs/`, on the search path, by entry point, and then our own."""
    found: dict[str, Pack] = {}
    faults: list[str] = []
    broken: dict[str, str] = {}
    listed = [Path(folder).expanduser() for folder in os.environ.get(SEARCH_PATH, "").split(os.pathsep) if folder]
    for place in (project / "packs", *listed, *_installed(faults), BUILT_IN):
        for manifest in sorted([*place.glob(MANIFEST), *place.glob(f"*/{MANIFEST}")]):
            try:
                pack = read_pack(manifest.parent)
                found.setdefault(pack.manifest.name, pack)
            except InputError as error:  # one broken pack must not hide the others
                faults.append(str(error))
                if manifest.parent.name not in found:
                    broken.setdefault(manifest.parent.name, str(error))
    return Packs(list(found.values()), faults, broken)


def _installed(faults: list[str]) -> Iterator[Path]:
    """An entry point names a package. It is found, and not imported."""
    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        top, *inner = point.module.split(".")
        spec = find_spec(top)
        if not (spec and spec.submodule_search_locations):
            faults.append(
                f'The entry point "{point.name}" of {ENTRY_POINTS} names {point.module}, which is no package.'
            )
            continue
        yield from (Path(folder, *inner) for folder in spec.submodule_search_locations)


def read_pack(folder: Path) -> Pack:
    try:
        manifest = PackManifest.model_validate(_toml(folder / MANIFEST))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{folder / MANIFEST}: {first['loc'][0]}: {first['msg']}. Correct that.") from None
    if manifest.judged and not (folder / RUBRIC).is_file():
        raise InputError(f"{folder} has judged = true, and no {RUBRIC}. Add it.")
    return Pack(manifest, folder.resolve())


def _require_usable(path: Path) -> None:
    if tomllib.loads(f"[before]\n{read_text(path)}")["before"]:  # it is added to the end of evalchef.toml
        raise InputError(f"{path} has keys above its first heading. Write them as tables, such as [[checks]].")
    for name, table in _toml(path).items():
        kind: Any = Config.model_fields[name].annotation
        try:
            TypeAdapter(kind).validate_python(table)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path}: {'.'.join(map(str, (name, *first['loc'])))}: {first['msg']}.") from None


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that.") from None


def check_packs(project: Project) -> list[str]:
    """For `doctor`. A project has its own copy of all that it took, so no pack can change or stop it."""
    found, (name, _, version) = find_packs(project.root), (project.config.project.pack or "").partition("@")
    notes = [f"At hand: {', '.join(f'{one.manifest.name}@{one.manifest.version}' for one in found.packs)}."]
    pack = next((one for one in found.packs if one.manifest.name == name), None)
    if pack and pack.manifest.version != version:
        rubric = f" `evalchef rubric diff {pack.folder / RUBRIC}` tries its rubric." * pack.manifest.judged
        notes.append(f"This project began from {name}@{version}, and has taken nothing from the new version.{rubric}")
    elif name:
        notes.append(f"This project began from {name}@{version}.")
    return [*notes, *(f"Warning: {fault}" for fault in found.faults)]
