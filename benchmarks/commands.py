"""What the everyday commands cost, beside release 0.1.0.

    python -m benchmarks.commands [demo] [new_day] [up] [start]

Each release has its own demo, and its own project of synthetic traffic under two free checks. A figure is the CPU time
of the whole process: the median of five turns, taken in alternation, or of three for `run`. `up` is left for a minute
to settle and then watched for two, with all of its child processes.
"""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import psutil

from benchmarks.earlier import Release, releases
from tests.support.servers import free_port

TODAY = datetime.now(UTC).date()
PROJECT = """
[project]
name = "benchmark"
start = {start}
[traffic]
url = "duckdb:///logs.duckdb"
table = "answers"
[[checks]]
type = "not_empty"
[[checks]]
type = "contains"
expected = "left"
"""
TRAFFIC = """
CREATE TABLE answers AS SELECT 'request-' || i AS id,
    TIMESTAMPTZ '{first} 00:00:00+00' + to_seconds(i * 86) AS time, 'model' AS arm,
    'Where is my order ' || hash(i) || '?' AS input,
    'Order ' || hash(i) || CASE WHEN hash(i) % 10 = 0 THEN ' is lost.' ELSE ' left our warehouse.' END AS output
FROM range({days} * 86400 // 86) AS numbers(i)
"""
_SETTLE, _WATCH = 60, 120


def medians(both: Sequence[Release], turns: int, measure: Callable[[Release, int], float]) -> list[float]:
    taken = [[measure(release, turn) for release in both] for turn in range(turns)]
    return [statistics.median(own) for own in zip(*taken, strict=True)]


def row(work: str, seconds: Sequence[float], target: str, remarks: Sequence[str] = ("", "")) -> str:
    ours, earlier = (f"{own:.1f} CPU s{remark}" for own, remark in zip(seconds, remarks, strict=True))
    return f"| {work} | {ours} | 0.1.0 {earlier} | {seconds[0] / seconds[1]:.2f}× | {target} |"


def stored_bytes(project: Path) -> int:
    return sum(path.stat().st_size for path in (project / ".evalchef").rglob("*") if path.is_file())


def idle_share(release: Release, project: Path) -> tuple[float, float]:
    """Of one core, and megabytes."""
    command = [sys.executable, "-m", "evalchef_pipelines", "up", "--port", str(free_port()), "--review-port", "0"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=project, env=release.environment, stdout=quiet, stderr=quiet) as server:

        def processes() -> list[psutil.Process]:
            return [top := psutil.Process(server.pid), *top.children(recursive=True)]

        def used() -> float:
            return sum(sum(process.cpu_times()[:4]) for process in processes())

        try:
            time.sleep(_SETTLE)
            before = used()
            time.sleep(_WATCH)
            return (used() - before) / _WATCH, sum(process.memory_full_info().pss for process in processes()) / 1e6
        finally:
            server.send_signal(signal.SIGINT)


def demo(both: Sequence[Release], folder: Path) -> Iterator[str]:
    for release in both:
        release.cpu_seconds(folder, "demo", release.name)
        release.cpu_seconds(folder / release.name, "run")

    def command(name: str, turns: int) -> list[float]:
        return medians(both, turns, lambda release, _: release.cpu_seconds(folder / release.name, name))

    for name in ("gate", "status"):
        yield row(f"`{name}` on the demo", command(name, 5), "≤ 1/2")
    before, seconds = [stored_bytes(folder / release.name) for release in both], command("run", 3)
    grown = [(stored_bytes(folder / release.name) - size) / 3e6 for release, size in zip(both, before, strict=True)]
    yield row("`run` with nothing due", seconds, "≤ 1/3; no growth", [f", {size:+.2f} MB" for size in grown])


def up(both: Sequence[Release], folder: Path) -> Iterator[str]:
    for release in both:
        if not (folder / release.name).exists():
            release.cpu_seconds(folder, "demo", release.name)
    shares = [idle_share(release, folder / release.name) for release in both]
    ours, earlier = (f"{share:.1%} of a core, {megabytes:,.0f} MB" for share, megabytes in shares)
    yield f"| `up`, idle on the demo | {ours} | 0.1.0 {earlier} | {shares[0][0] / shares[1][0]:.2f}× | ≤ 1/3 |"


def write_project(project: Path, days: int) -> None:
    """The logs have a day more than `start` takes in."""
    if not project.exists():
        project.mkdir()
        with duckdb.connect(project / "logs.duckdb") as database:
            database.execute(TRAFFIC.format(first=TODAY - timedelta(days=days + 1), days=days + 1))
    (project / "evalchef.toml").write_text(PROJECT.format(start=TODAY - timedelta(days=days)))


def new_day(both: Sequence[Release], folder: Path) -> Iterator[str]:
    def run(release: Release, turn: int) -> float:
        return release.cpu_seconds(folder / f"day-{release.name}", "run", "--to", TODAY - timedelta(days=3 - turn))

    for release in both:
        write_project(folder / f"day-{release.name}", 30)
        run(release, -1)
    yield row("`run` for one new day, with checks", medians(both, 3, run), "≤ 2/3")


def start(both: Sequence[Release], folder: Path) -> Iterator[str]:
    def moved_back(release: Release, days: int) -> float:
        project = folder / f"start-{release.name}-{days}"
        write_project(project, days)
        release.cpu_seconds(project, "run")
        write_project(project, days + 1)
        return release.cpu_seconds(project, "run")

    short, long = ([moved_back(release, days) for release in both] for days in (30, 300))
    ours, earlier = (f"{late:.1f} CPU s, against {early:.1f}" for early, late in zip(short, long, strict=True))
    ratio = f"{long[0] / short[0]:.2f}× that at 30"
    yield f"| `start` moved back a day at 300 days, against 30 | {ours} | 0.1.0 {earlier} | {ratio} | The same |"


def main() -> None:
    parts = {part.__name__: part for part in (demo, new_day, up, start)}
    print("| Work | Ours | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        both = releases(Path(folder))
        for name in sys.argv[1:] or parts:
            for line in parts[name](both, Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
