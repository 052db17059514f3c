"""Release 0.1.0, from this repository's history, to measure beside. It runs on today's libraries."""

import compileall
import os
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COMMIT = "be90563"
ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Release:
    name: str
    installed_in: Path | None = None

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | ({"PYTHONPATH": str(self.installed_in)} if self.installed_in else {})

    def command(self, folder: Path, *arguments: object) -> "subprocess.CompletedProcess[str]":
        command = [sys.executable, "-m", "evalchef_pipelines", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=self.environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or (arguments[0] == "gate" and "Next:" in done.stdout), done.stderr
        return done

    def cpu_seconds(self, folder: Path, *arguments: object) -> float:
        """Of one `evalchef` command, start-up included."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.command(folder, *arguments)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def checkout(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def releases(folder: Path) -> tuple[Release, Release]:
    """Today's and 0.1.0, both compiled, as an installed package is."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "installed"]
    subprocess.run([*install, checkout(COMMIT, folder / "source")], check=True, stdout=sys.stderr)
    compileall.compile_dir(ROOT / "evalchef_pipelines", quiet=1)
    return Release("today"), Release("0.1.0", folder / "installed")
