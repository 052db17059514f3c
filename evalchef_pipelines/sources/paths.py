"""The files that a source's `path` names."""

import glob
from pathlib import Path

from evalchef_pipelines.config import Project
from evalchef_pipelines.errors import InputError, suggest


def find_files(project: Project, pattern: str) -> list[Path]:
    named = project.path(pattern)
    if named.is_file():
        return [named]
    if "://" in pattern:
        raise InputError(f'evalchef.toml: path = "{pattern}" is not on this machine. Mount or copy the files here.')
    wanted = f"{glob.escape(str(named))}/**" if named.is_dir() else str(Path(pattern).expanduser())
    matches = [project.root / name for name in glob.glob(wanted, root_dir=project.root, recursive=True)]  # noqa: PTH207
    # Spark leaves _SUCCESS beside its files, and Excel ~$name beside an open one.
    files = sorted(path for path in matches if path.is_file() and not path.name.startswith(("_", "~$")))
    if not files:
        beside = sorted(path.name for path in named.parent.glob("[!.]*"))
        hint = suggest(named.name, beside, f"In {named.parent}")
        raise InputError(f'evalchef.toml: path = "{pattern}" matches no file. {hint}')
    return files
