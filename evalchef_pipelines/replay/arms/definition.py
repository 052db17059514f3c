"""All that we can see of what decides an arm's answers. When it changes, the arm is asked anew."""

import hashlib
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalchef_pipelines.config import CONFIG_FILE, Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.imports import imported_files
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.config.plugins import source_digest, source_file
from evalchef_pipelines.config.replay import Arm
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.llm.keys import endpoint_of
from evalchef_pipelines.replay.arms.tracking import tracked_version
from evalchef_pipelines.store import SAMPLES, RecordKind, Store
from evalchef_pipelines.store.used_files import used_files

_NOT_IN_THE_DEFINITION = {
    *("timeout_seconds", "retries", "concurrency", "max_cost_usd"),
    *("headers", "http", "prompt"),  # what counts of these is added by itself
}
_SCRIPTS = frozenset({".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".php", ".go", ".r", ".jar"})


@dataclass(frozen=True)
class ArmRound:
    round: int = 0
    """How often `--fresh` has named the arm."""


_ROUND = RecordKind("arm_round", ArmRound)


def arm_named(project: Project, name: str) -> Arm:
    if name not in project.config.arms:
        raise InputError(f"{CONFIG_FILE} has no [arms.{name}]. {suggest(name, project.config.arms, 'Its arms')}")
    return project.config.arms[name]


def ask_again(store: Store, arm: str) -> None:
    """Makes the next run ask `arm` anew. That run resumes like any other, and decisions are out of date until then."""
    arm_named(store.project, arm)
    with store.locks.hold(f"{_ROUND.name}/{arm}"):
        store.records.put(_ROUND, arm, ArmRound(_round(store, arm) + 1))


def _round(store: Store, name: str) -> int:
    return (store.records.get(_ROUND, name) or ArmRound()).round


def definition_of(store: Store, name: str) -> str:
    code = code_of(store, name)
    tracked = tracked_version(store, arm_named(store.project, name), code)
    return digest([code, tracked]) if tracked else code


def is_untracked(store: Store, name: str) -> bool:
    """Whether the app could change with nothing to show it. A function's calls by release 0.1.0 were not watched."""
    arm = arm_named(store.project, name)
    if arm.model or arm.version or arm.files:
        return False
    if not arm.python:
        return True
    code = code_of(store, name)
    asked = (notes for entry in store.tables.entries(SAMPLES) for notes in entry.summary.get("asked", {}).values())
    return not used_files(store, code).was_called and any(code in notes for notes in asked)


def code_of(store: Store, name: str) -> str:
    """The part of the definition that shows without asking the arm."""
    project = store.project
    arm = arm_named(project, name)
    # Defaults are left out, so that a new option does not make every project pay again.
    described: dict[str, Any] = arm.model_dump(mode="json", exclude=_NOT_IN_THE_DEFINITION, exclude_defaults=True)
    described["files"] = [_digest_of(path) for path in _files(project, name, arm)]
    if arm.python:
        described["source"] = source_digest(project, arm.python)
    if arm.http:
        address = urlsplit(arm.http)
        described["http"] = [address.netloc.rpartition("@")[2], address.path, address.query]
    if arm.model:
        described["model"] = [endpoint_of(project, arm.model), prompt_of(project, arm)]
    return digest([name, described, _round(store, name)])


def prompt_of(project: Project, arm: Arm) -> str:
    return read_text(project.path(arm.prompt)) if arm.prompt else ""


def _files(project: Project, name: str, arm: Arm) -> list[Path]:
    # Of a command, the project's own program and scripts. Another file that it names may be one that it writes.
    program, *arguments = arm.command or ("",)
    named = [project.root / word for word in arguments if Path(word).suffix.lower() in _SCRIPTS and len(word) < 255]
    if "/" in program and (project.root / program).resolve().is_relative_to(project.root):
        named.append(project.root / program)
    files = [path for path in named if path.is_file()]
    code = [source_file(project, arm.python)] if arm.python else [path for path in files if path.suffix == ".py"]
    files += [path for start in code for path in imported_files(start, project.root)]
    for pattern in arm.files:
        matched = sorted(glob(pattern, root_dir=project.root, recursive=True))  # noqa: PTH207 (it may be absolute)
        if not (found := [path for match in matched if (path := project.root / match).is_file()]):
            raise InputError(f'{CONFIG_FILE}: [arms.{name}] files: no file matches "{pattern}". Correct or remove it.')
        files += found
    return files


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
