"""The review page's Explore on 1,000,000 stored rows: 200 days of 5,000, with synthetic reasons.

    EVALCHEF_TEST_DATA=/path/to/data python -m benchmarks.explore

Each figure is the slowest of three requests to the page, beside reading the two tables whole.
"""

import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
from starlette.testclient import TestClient

import evalchef_pipelines as evalchef
from benchmarks.error_rates import modes
from evalchef_pipelines.config import load_project
from evalchef_pipelines.review.access import Access
from evalchef_pipelines.review.app import build_app
from evalchef_pipelines.store import JUDGEMENTS, SAMPLES, open_store

DAYS, ROWS = 200, 5_000
SEARCHES = {
    "failures": {"verdict": "fail"},
    "one mode": {"mode": "m5"},
    "disagreements, of which there are none": {"verdict": "disagree"},
    "text that is nowhere": {"text": "zebra crossing"},
}


def slowest(work: Callable[[], object]) -> float:
    took = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        took.append(time.perf_counter() - began)
    return max(took)


def main() -> None:
    data, dice = os.environ.get("EVALCHEF_TEST_DATA"), random.Random(0)
    asked = modes.requests(Path(data) if data else None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "evalchef.toml").write_text(modes.PROJECT)
        store = open_store(load_project(Path(folder)))
        for day in range(DAYS):
            rows = modes.traffic(asked, day, ROWS, modes.RATES, dice)
            answers = pl.Series([" ".join(text for text, _ in dice.sample(asked, 4)) for _ in range(ROWS)])
            modes.store_day(store, rows.with_columns(output=answers))
        project = evalchef.open(folder)
        project.failures()
        client = TestClient(build_app(project, Access()), "http://localhost")
        client.get("/explore").raise_for_status()
        whole = slowest(lambda: [store.tables.read(table) for table in (SAMPLES, JUDGEMENTS)])
        print("| Work | Ours | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
        for name, query in SEARCHES.items():
            took = slowest(lambda query=query: client.get("/explore", params=query).raise_for_status())
            beside = f"Reading them all: {whole:.1f} s | {took / whole:.2f}×"
            print(f"| A page of Explore on {DAYS * ROWS:,} rows: {name} | {took:.2f} s | {beside} | < 1 s |")


if __name__ == "__main__":
    main()
