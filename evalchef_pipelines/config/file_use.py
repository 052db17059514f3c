"""The project's files that the user's code has imported or opened, and their versions."""

import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.project import Project

_OURS = Path(__file__).parents[1]
_MOST_BYTES_HASHED = 64_000_000
_SETTLED_SECONDS = 2


@dataclass
class FileUse:
    """Paths are from the project's folder, so that they hold on another machine."""

    read: dict[str, str] = field(default_factory=dict)
    """Each file or listed folder, with its version when it was first seen."""
    written: set[str] = field(default_factory=set)
    """Logs and caches. They are no input, even if they are read too."""

    def add(self, project: Project, opened: Iterable[Sequence[str]], ignored: Sequence[str] = ()) -> None:
        """`opened` is from `OpenedFiles.take`."""
        for use, whole in opened:
            name = os.path.relpath(whole, project.root)
            if not _is_tracked(project, Path(whole), use) or any(fnmatch(name, pattern) for pattern in ignored):
                continue
            if use == "written":
                self.written.add(name)
            elif name not in self.read:
                self.read[name] = file_version(project, name)

    def is_current(self, project: Project) -> bool:
        read = self.read.items()
        return all(name in self.written or file_version(project, name) == version for name, version in read)


def _is_tracked(project: Project, path: Path, use: str) -> bool:
    """Any module that is no library, and any file of the project's repository that is not hidden, as `.env` is."""
    if path.is_relative_to(_OURS) or path.is_relative_to(project.memos_dir) or path == project.root:
        return False
    if use == "imported":
        return True
    top = next((folder for folder in (project.root, *project.root.parents) if (folder / ".git").exists()), project.root)
    inside = project.root if path.is_relative_to(project.root) else top
    return inside in path.parents and not any(map(_is_hidden, path.relative_to(inside).parts))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def file_version(project: Project, name: str) -> str:
    path = Path(os.path.normpath(project.root / name))
    try:
        if path.is_dir():
            return digest(sorted(one.name for one in path.iterdir() if not _is_hidden(one.name)))
        if not path.is_file():
            return "missing"
        found = path.stat()
        if found.st_size > _MOST_BYTES_HASHED:
            return digest([found.st_size, found.st_mtime_ns])
        # Two edits within one tick of the disk's clock would look like one.
        is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
        return (_hash if is_settled else _hash.__wrapped__)(path, found.st_size, found.st_ctime_ns)
    except OSError:
        return "unreadable"


@lru_cache(maxsize=16_384)  # the sensors ask at every tick
def _hash(path: Path, size: int, changed_at: int) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
