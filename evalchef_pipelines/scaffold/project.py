"""`evalchef init`: the settings, a rubric, and Dagster's two files."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from evalchef_pipelines.config import CONFIG_FILE
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.scaffold import TEMPLATES
from evalchef_pipelines.scaffold.packs import EXAMPLE, RUBRIC, Pack, find_packs

if TYPE_CHECKING:
    from evalchef_pipelines.scaffold.survey import Survey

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
    packs = find_packs(folder)
    pack = packs.named(task) if task is not None else None
    if (folder / CONFIG_FILE).exists():
        raise InputError(f"{folder / CONFIG_FILE} exists already. Edit it, or name another folder.")
    survey = None
    if source is not None:
        from evalchef_pipelines.scaffold.survey import survey_source

        survey = survey_source(source, folder, pack, table=table, as_suite=as_suite)
    elif table is not None or as_suite:
        raise InputError("`table` and `suite` say how to read `source`. Add that.")
    pack = pack or (packs.named(survey.task) if survey else packs.default_for("answers"))
    return NewProject(folder, start_project(folder, pack, survey) + ([write_skill(folder)] if skill else []), survey)


def start_project(folder: Path, pack: Pack, survey: "Survey | None" = None) -> list[str]:
    """Gives the files written. With no survey of the user's data, the project runs on the pack's example cases."""
    files = pack.files(with_example=survey is None)
    if survey is None and _CASES not in files:
        raise InputError(f'The pack "{pack.manifest.name}" has no {EXAMPLE}/{_CASES}. Name your data with --from.')
    if survey is None and (folder / _CASES).exists():
        raise InputError(
            f"{folder / _CASES} exists already. To evaluate it, add --from {folder / _CASES}; "
            "for the example cases, name another folder."
        )
    try:
        return write_project(folder, {**files, CONFIG_FILE: _settings(folder.resolve().name, pack, survey)})
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}. Name another folder.") from None


def write_project(folder: Path, files: Mapping[str, str | bytes]) -> list[str]:
    """Adds what every project has. A file that is already there is left as it is."""
    common = {name: (TEMPLATES / name).read_text(encoding="utf-8") for name in ("dagster.yaml", "workspace.yaml")}
    new = {name: text for name, text in {**common, **files}.items() if not (folder / name).exists()}
    for name, text in new.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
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


def _settings(name: str, pack: Pack, survey: "Survey | None") -> str:
    # No autoescape: this is TOML, and the `toml` filter quotes every value.
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    own = {"pack": pack.manifest, "settings": pack.settings(with_example=survey is None), "rubric": RUBRIC}
    return templates.get_template(CONFIG_FILE).render(name=name or "project", survey=survey, **own)
