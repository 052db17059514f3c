"""The app's own Python files that a file imports, found by reading them. Nothing is run."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from evalchef_pipelines.remembering import remembered


def imported_files(start: Path, root: Path) -> list[Path]:
    """Directly or not: modules in the project's folder `root`, beside `start`, or in `start`'s own package."""
    return remembered(("imports", start, root), lambda: _followed(start, root))


def _followed(start: Path, root: Path) -> list[Path]:
    top = start
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    found, waiting = {start: None}, [start]
    while waiting:
        file = waiting.pop()
        for level, names in _imports(file.read_bytes()):
            # The neighbours of an installed package are libraries, and no part of the app.
            is_ours = top.is_relative_to(root) or names[:1] == (top.name,)
            folders = file.parents[level - 1 : level] if level else [root, *[top.parent] * is_ours]
            new = [path for folder in folders for path in _modules(folder, names) if path not in found]
            found |= dict.fromkeys(new)
            waiting += new
    return list(found)[1:]


def _modules(folder: Path, names: tuple[str, ...]) -> Iterator[Path]:
    """Importing a.b runs a too."""
    packages = [folder.joinpath(*names[:depth]) for depth in range(len(names) + 1)]
    yield from filter(Path.is_file, (package / "__init__.py" for package in packages))
    yield from filter(Path.is_file, (package / f"{name}.py" for package, name in zip(packages, names, strict=False)))


@lru_cache(maxsize=4096)  # the sensors ask at every tick
def _imports(source: bytes) -> tuple[tuple[int, tuple[str, ...]], ...]:
    """Each as its number of leading dots, and the parts of its name."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return ()  # running it will say what is wrong
    found = []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [(0, tuple(alias.name.split("."))) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            found += [(node.level, (*package, alias.name)) for alias in node.names]
    return tuple(found)
