"""`evalchef init`: the settings, a rubric, and Dagster's two files."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from evalchef_pipelines.config import CONFIG_FILE
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.scaffold import TEMPLATES

if TYPE_CHECKING:
    from evalchef_pipelines.scaffold.survey import Survey

_TASKS = TEMPLATES / "tasks"
_CASES = "cases.csv"
_SKILL = ".agents/skills/evalchef/SKILL.md"
_IGNORED = "# EvalChef's state: samples, verdicts, labels and the ledger. Back it up; do not commit it.\n.evalchef/\n"


@dataclass(frozen=True)
class NewProject:
    folder: Path
    files: list[str]
    survey: "Survey | None" = None
    """How the user's data was read."""

    @property
    def is_judged(self) -> bool:
        return "judge" in tomllib.loads((self.folder / CONFIG_FILE).read_text(encoding="utf-8"))


def init_project(
    folder: Path, task: str | None, source: str | None, *, table: str | None, as_suite: bool, skill: bool
) -> NewProject:
    """With `skill`, a project that exists already gains just that file."""
    if skill and source is None and (folder / CONFIG_FILE).exists():
        return NewProject(folder, [write_skill(folder)])
    if task is not None and task not in task_names():
        raise InputError(f'There is no task "{task}". {suggest(task, task_names(), "Tasks")}')
    if (folder / CONFIG_FILE).exists():
        raise InputError(f"{folder / CONFIG_FILE} exists already. Edit it, or name another folder.")
    survey = None
    if source is not None:
        from evalchef_pipelines.scaffold.survey import survey_source

        survey = survey_source(source, folder, task, table=table, as_suite=as_suite)
    elif table is not None or as_suite:
        raise InputError("`table` and `suite` say how to read `source`. Add that.")
    task = survey.task if survey else task or "rag"
    return NewProject(folder, start_project(folder, task, survey) + ([write_skill(folder)] if skill else []), survey)


def task_names() -> list[str]:
    return sorted(path.parent.name for path in _TASKS.glob("*/task.toml"))


def start_project(folder: Path, task: str, survey: "Survey | None" = None) -> list[str]:
    """Gives the files written. With no survey of the user's data, the project runs on a few example cases."""
    if survey is None and (folder / _CASES).exists():
        raise InputError(
            f"{folder / _CASES} exists already. To evaluate it, add --from {folder / _CASES}; "
            "for the example cases, name another folder."
        )
    own = {
        path.relative_to(_TASKS / task).as_posix(): path for path in (_TASKS / task).rglob("*") if _is_template(path)
    }
    del own["task.toml"]
    wanted = {name: path for name, path in own.items() if survey is None or name.startswith("rubrics/")}
    files = {name: path.read_text(encoding="utf-8") for name, path in wanted.items()}
    try:
        return write_project(folder, {**files, CONFIG_FILE: _settings(folder.resolve().name, task, survey)})
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}. Name another folder.") from None


def write_project(folder: Path, files: Mapping[str, str]) -> list[str]:
    """Adds what every project has. A file that is already there is left as it is."""
    common = {name: (TEMPLATES / name).read_text(encoding="utf-8") for name in ("dagster.yaml", "workspace.yaml")}
    new = {name: text for name, text in {**common, **files}.items() if not (folder / name).exists()}
    for name, text in new.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    ignore_file = folder / ".gitignore"
    before = ignore_file.read_bytes() if ignore_file.exists() else b""
    if b".evalchef" not in before:
        ignore_file.write_bytes(before + (b"\n" if before else b"") + _IGNORED.encode())
    return sorted(new)


def write_skill(folder: Path) -> str:
    """Replaces an earlier one, since it describes this version's commands."""
    (folder / _SKILL).parent.mkdir(parents=True, exist_ok=True)
    (folder / _SKILL).write_bytes((TEMPLATES / "SKILL.md").read_bytes())
    return _SKILL


def _is_template(path: Path) -> bool:
    # An installer compiles any Python file among them.
    return path.is_file() and path.suffix != ".pyc"


def _settings(name: str, task: str, survey: "Survey | None") -> str:
    # No autoescape: this is TOML, and the `toml` filter quotes every value.
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    return templates.get_template(CONFIG_FILE).render(name=name or "project", task=task, survey=survey)
