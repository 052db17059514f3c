"""Turns Vega-Lite into SVG in a process of its own.

The renderer's JavaScript engine reserves many gigabytes of address space, and aborts its whole process where it
cannot. A memo must outlive that.
"""

import atexit
import json
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from evalchef_pipelines.processes import Process, TooMuchOutput, TooSlow

_SECONDS = 60
_MOST_BYTES = 50_000_000
_MOST_CRASHES_IN_A_ROW = 2
# No base URL is allowed, so that drawing can never fetch anything.
_PROGRAM = """
import json, resource, sys, vl_convert
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for line in sys.stdin:
    print(json.dumps(vl_convert.vegalite_to_svg(line, allowed_base_urls=[])), flush=True)
"""


class NotDrawn(Exception):
    """The renderer failed, or would not start."""


class _Renderer:
    def __init__(self) -> None:
        self._process: Process | None = None
        self._crashes = 0
        self._one_at_a_time = threading.Lock()

    def svg(self, spec: dict[str, Any]) -> str:
        with self._one_at_a_time:
            if self._crashes < _MOST_CRASHES_IN_A_ROW:
                process, self._process, is_whole = self._process, None, False
                try:
                    with suppress(OSError, TooSlow, TooMuchOutput, ValueError):
                        process = process or Process([sys.executable, "-P", "-c", _PROGRAM], Path("/"), os.environ)
                        line = process.exchange(f"{json.dumps(spec)}\n".encode(), _SECONDS, _MOST_BYTES, one_line=True)
                        drawn, is_whole = str(json.loads(line)), True
                        self._process, self._crashes = process, 0
                        return drawn
                finally:
                    if process and not is_whole:  # also when interrupted, or its reply would go to the next chart
                        process.close()
                self._crashes += 1
        raise NotDrawn

    def close(self) -> None:
        if self._process:
            self._process.close()


@cache
def _renderer_of(_process_id: int) -> _Renderer:
    """Starting one takes most of a second, so it is kept. A forked process must not share its parent's."""
    renderer = _Renderer()
    atexit.register(renderer.close)
    return renderer


def svg_of(spec: dict[str, Any]) -> str:
    return _renderer_of(os.getpid()).svg(spec)
