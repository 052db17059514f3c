"""`make demo` in a new clone with empty caches, beside release 0.1.0. It is wall time, and needs a package index."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.earlier import COMMIT, checkout


def seconds(commit: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: f"{folder}/{name}" for name in ("PIP_CACHE_DIR", "UV_CACHE_DIR")}
        clone, began = checkout(commit, Path(folder, "clone")), time.monotonic()
        subprocess.run(["make", "demo"], cwd=clone, env=os.environ | caches, check=True, stdout=sys.stderr)
        return time.monotonic() - began


if __name__ == "__main__":
    ours, earlier = seconds("HEAD"), seconds(COMMIT)
    print("| Work | Ours | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    print(f"| `make demo` on a new machine | {ours:.0f} s | 0.1.0 {earlier:.0f} s | {ours / earlier:.2f}× | ≤ 1/2 |")
