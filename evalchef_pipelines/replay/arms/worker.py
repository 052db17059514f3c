"""Runs a Python arm in a process of its own, which can be killed. One JSON line in, one out.

It is started by its path and uses only the standard library, so that it is up in a moment.
"""

import importlib.util
import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def load(target: str, path: str) -> Callable[..., Any]:
    name, _, function = target.partition(":")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From source: cached bytecode misses an edit made within the same second.
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    found: Callable[..., Any] = getattr(module, function)
    return found


def plain(value: Any) -> Any:
    """Such as a pydantic model, or a framework's document."""
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else getattr(value, "__dict__", str(value))


def describe(error: BaseException) -> str:
    status = getattr(error, "status_code", None)
    return f"{type(error).__name__}: {f'HTTP {status}: ' if status else ''}{error}"


def serve(target: str, path: str, *search_path: str) -> None:
    # The app may print and read as it likes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:] = search_path
    opened = runpy.run_path(str(Path(__file__).parents[2] / "config/opened.py"))["OpenedFiles"]()
    sys.addaudithook(opened.hook)
    try:
        function = load(target, path)
        wanted = list(inspect.signature(function).parameters)[1:]
    except Exception as error:
        print(json.dumps({"error": describe(error)}), file=replies)
        return
    print(json.dumps({"opened": opened.take(), "takes": wanted}), file=replies)

    loop = None
    for line in requests:
        given = json.loads(line)
        try:
            value = function(given.pop("input"), **{name: given[name] for name in wanted if name in given})
            if inspect.isawaitable(value):
                loop = loop or importlib.import_module("asyncio").new_event_loop()
                value = loop.run_until_complete(value)
            if inspect.isgenerator(value):
                value = "".join(map(str, value))
            reply = f'"value": {json.dumps(value, default=plain)}'
        except Exception as error:
            reply = f'"error": {json.dumps(describe(error))}'
        print(f'{{{reply}, "opened": {json.dumps(opened.take())}}}', file=replies)


if __name__ == "__main__":
    serve(*sys.argv[1:])
