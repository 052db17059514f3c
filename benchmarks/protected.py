"""Early stopping with a protected 5% of 1,000 synthetic cases: what a break there costs, and the error rates.

Each comparison shuffles one table by its own seed. A case costs one call, so the cases taken are the calls.
"""

import random
import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import polars as pl

from benchmarks.earlier import Release, releases
from evalchef_pipelines.config import load_project
from evalchef_pipelines.replay import Replay
from evalchef_pipelines.sources import sample_suite
from evalchef_pipelines.store import open_store

CASES, SEEDS, TRIALS = 1_000, 10, 200
SETTINGS = '[project]\nname = "protected"\n[suite]\n'
SETTINGS += 'path = "cases.csv"\ncolumns.slices = ["topic"]\n[[checks]]\ntype = "exact_match"\n'
COMPARISON = """
[[comparisons]]
name = "seed-{seed}"
on = "suite"
baseline = "old"
candidate = "new"
early_stop = true
seed = {seed}
protect = {{ topic = "critical" }}
"""
Change = Callable[[int, bool], int]
"""From a case's number and whether it is protected: -1 if the candidate loses it, 1 if it gains it, else 0."""


def write_project(folder: Path, change: Change, seeds: int) -> Path:
    folder.mkdir()
    rows = []
    for number in range(CASES):
        topic = "rest" if number % 20 else "critical"
        moved = change(number, topic == "critical")
        for arm, is_right in (("old", moved <= 0), ("new", moved >= 0)):
            rows.append((number, arm, f"Question {number}", "yes" if is_right else "no", "yes", topic))
    pl.DataFrame(rows, ["item", "arm", "input", "output", "reference", "topic"], orient="row").write_csv(
        folder / "cases.csv"
    )
    (folder / "evalchef.toml").write_text(SETTINGS + "".join(COMPARISON.format(seed=seed) for seed in range(seeds)))
    return folder


def cases_to_stop(release: Release, project: Path) -> float:
    stops = re.findall(r"^STOP +seed-\d+: ([\d,]+) of", release.command(project, "run").stderr, re.MULTILINE)
    assert len(stops) == SEEDS
    return statistics.mean(int(cases.replace(",", "")) for cases in stops)


def endings(project: Path) -> Counter[str]:
    lines: list[str] = []
    with closing(open_store(load_project(project))) as store:
        sample_suite(store)
        Replay(store, "benchmark", None, None, lines.append).answers()
    return Counter(line.split()[0] for line in lines if line.startswith(("STOP", "PROCEED")))


def main() -> None:
    breaks: dict[str, Change] = {
        "all": lambda _, is_protected: -is_protected,
        "half": lambda number, is_protected: -(is_protected and number % 40 == 0),
    }
    gained = random.Random(0).sample(range(CASES), 50)
    lost = [(number + 20) % CASES for number in gained]  # each in the same slice as its gain
    level: Change = lambda number, _: (number in gained) - (number in lost)  # noqa: E731
    with tempfile.TemporaryDirectory() as scratch:
        both = releases(Path(scratch))
        for name, change in breaks.items():
            ours, earlier = (
                cases_to_stop(one, write_project(Path(scratch, name + one.name), change, SEEDS)) for one in both
            )
            print(f"{name} of the protected cases break: {ours:.0f} calls; 0.1.0 {earlier:.0f}; {ours / earlier:.2f}×")
        stops = endings(write_project(Path(scratch, "level"), level, TRIALS))["STOP"]
        print(f"No loss: STOP in {stops} of {TRIALS}")
        at_margin = write_project(Path(scratch, "margin"), lambda number, _: -(number % 20 == 1), TRIALS)
        print(f"A loss equal to the margin: PROCEED in {endings(at_margin)['PROCEED']} of {TRIALS}")


if __name__ == "__main__":
    main()
