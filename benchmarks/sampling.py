"""Sampling one day from a large table, against the bare SQL that picks the same rows.

Each table holds 28 days of synthetic traffic in two arms. Each row comes from a process of its own. It samples five
days and notes its peak memory; then it reads ten more days both ways in turn, and gives the median CPU time of each.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import duckdb

SIZES = (1_000_000, 10_000_000)
START = date(2026, 11, 1)
SOURCES = {"DuckDB": 'url = "duckdb:///../logs.duckdb"\ntable = "answers"', "Parquet": 'path = "../logs.parquet"'}
PROJECT = """
[project]
name = "benchmark"
start = 2026-11-01

[traffic]
{source}

[traffic.columns]
arm = "model"
slices = ["topic"]
"""
TRAFFIC = """
CREATE TABLE answers AS SELECT
    'request-' || i AS id,
    TIMESTAMPTZ '2026-11-01 00:00:00+00' + to_microseconds(i * (28 * 86400000000 // {rows})) AS time,
    'model-' || i % 2 AS model,
    'topic-' || i % 7 AS topic,
    'Where is my order ' || hash(i) || '? It has been a week.' AS input,
    'Order ' || hash(i) || ' left our warehouse, and its tracking number is ' || hash(i + 1) || '.' AS output
FROM range({rows}) AS numbers(i)
"""
BARE = """
SELECT * FROM {table} WHERE time >= '{day} 00:00:00+00' AND time < '{next} 00:00:00+00'
QUALIFY row_number() OVER (PARTITION BY model ORDER BY substring(md5('0:' || id), 1, 8)) <= 200
"""


def bare_ids(folder: Path, source: str, day: date) -> set[str]:
    in_file = source == "DuckDB"
    table = "answers" if in_file else f"'{folder}/logs.parquet'"
    with duckdb.connect(folder / "logs.duckdb" if in_file else ":memory:", read_only=in_file) as database:
        rows = database.execute(BARE.format(table=table, day=day, next=day + timedelta(days=1))).fetchall()
    return {row[0] for row in rows}


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    before = time.process_time()
    work(*arguments)
    return time.process_time() - before


def measure(folder: Path, source: str) -> dict[str, float]:
    from evalchef_pipelines.config import load_project
    from evalchef_pipelines.sources import sample_day
    from evalchef_pipelines.store import SAMPLES, open_store, traffic_part

    (folder / source).mkdir()
    (folder / source / "evalchef.toml").write_text(PROJECT.format(source=SOURCES[source]))
    store = open_store(load_project(folder / source))
    days = [START + timedelta(days=offset) for offset in range(15)]
    for day in days[:5]:
        sample_day(store, day)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    assert set(store.tables.read(SAMPLES, [traffic_part(START)])["id"]) == bare_ids(folder, source, START)
    pairs = [(cpu_seconds(bare_ids, folder, source, day), cpu_seconds(sample_day, store, day)) for day in days[5:]]
    bare, ours = map(statistics.median, zip(*pairs, strict=True))
    return {"bare": bare, "ours": ours, "megabytes": megabytes}


def generate(folder: Path, rows: int) -> None:
    with duckdb.connect(folder / "logs.duckdb") as database:
        database.execute(TRAFFIC.format(rows=rows))
        database.execute(f"COPY answers TO '{folder}/logs.parquet'")


def in_a_process(*arguments: object, module: str = "benchmarks.sampling") -> dict[str, float]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout or "{}"))


def main() -> None:
    found = {}
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # A child inherits its parent's peak memory, so the parent stays small.
            in_a_process("generate", folder, rows)
            found |= {(source, rows): in_a_process("measure", folder, source) for source in SOURCES}
    print("| Work | Ours | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for source in SOURCES:
        small, large = (found[source, rows] for rows in SIZES)
        ours = f"{large['ours']:.2f} CPU s, {large['megabytes']:.0f} MB ({small['megabytes']:.0f} at {SIZES[0]:,} rows)"
        beside = f"bare SQL {large['bare']:.2f} | {large['ours'] / large['bare']:.2f}×"
        print(f"| Sample a day from {SIZES[1]:,} rows, {source} | {ours} | {beside} | ≤ 2×; the same memory |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["generate", folder, rows]:
            generate(Path(folder), int(rows))
        case ["measure", folder, source]:
            print(json.dumps(measure(Path(folder), source)))
        case _:
            main()
