"""Sampling one day's conversations from a large table of calls, against the bare SQL that picks the same ones.

Each table holds 28 days of synthetic conversations of ten calls, each call with its history. The method is that of
`sampling.py`.
"""

import json
import resource
import statistics
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import duckdb

from benchmarks.sampling import SIZES, START, cpu_seconds, in_a_process

PROJECT = """
[project]
name = "benchmark"
start = 2026-11-01

[traffic]
url = "duckdb:///logs.duckdb"
table = "calls"
unit = "conversation"

[traffic.columns]
arm = "model"
"""
CALLS = """
CREATE TABLE calls AS SELECT
    'call-' || i AS id,
    'conversation-' || hash(i // 10) AS conversation,
    TIMESTAMPTZ '2026-11-01 00:00:00+00' + to_microseconds(i * (28 * 86400000000 // {rows})) AS time,
    'model-' || i // 10 % 2 AS model,
    '[' || repeat('{{"role":"user","content":"And?"}},{{"role":"assistant","content":"Done."}},', i % 10)
        || '{{"role":"user","content":"And?"}}]' AS input,
    'Done.' AS output
FROM range({rows}) AS numbers(i)
"""
BARE = """
WITH chosen AS (
    SELECT conversation, max(model) AS arm FROM calls
    WHERE time >= '{before} 00:00:00+00' AND time < '{next} 00:00:00+00'
    GROUP BY conversation HAVING min(time) >= '{day} 00:00:00+00'
    QUALIFY row_number() OVER (PARTITION BY arm ORDER BY substring(md5('0:' || conversation), 1, 8)) <= 200
)
SELECT * FROM calls SEMI JOIN chosen USING (conversation)
WHERE time >= '{day} 00:00:00+00' AND time < '{after} 00:00:00+00'
"""


def bare_ids(folder: Path, day: date) -> set[str]:
    days = {name: day + timedelta(days=n) for name, n in {"day": 0, "before": -7, "next": 1, "after": 8}.items()}
    with duckdb.connect(folder / "logs.duckdb", read_only=True) as database:
        return {row[1] for row in database.execute(BARE.format(**days)).fetchall()}


def measure(folder: Path) -> dict[str, float]:
    from evalchef_pipelines.config import load_project
    from evalchef_pipelines.sources import sample_day
    from evalchef_pipelines.store import SAMPLES, open_store, traffic_part

    (folder / "evalchef.toml").write_text(PROJECT)
    store = open_store(load_project(folder))
    days = [START + timedelta(days=offset) for offset in range(7, 17)]
    for day in days[:3]:
        sample_day(store, day)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    assert set(store.tables.read(SAMPLES, [traffic_part(days[0])])["id"]) == bare_ids(folder, days[0])
    pairs = [(cpu_seconds(bare_ids, folder, day), cpu_seconds(sample_day, store, day)) for day in days[3:]]
    bare, ours = map(statistics.median, zip(*pairs, strict=True))
    with duckdb.connect(folder / "logs.duckdb") as database:
        database.execute(
            "UPDATE calls SET conversation = 'endless' WHERE time::date = '2026-11-20' AND model = 'model-0'"
        )
    started = time.process_time()
    assert sample_day(store, date(2026, 11, 20)).dropped["too_large"] == 1
    return {"bare": bare, "ours": ours, "megabytes": megabytes, "refusal": time.process_time() - started}


def main() -> None:
    found = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            in_a_process("generate", folder, rows, module="benchmarks.conversations")
            found.append(in_a_process("measure", folder, module="benchmarks.conversations"))
    small, large = found
    ours = f"{large['ours']:.2f} CPU s, {large['megabytes']:.0f} MB ({small['megabytes']:.0f} at {SIZES[0]:,} rows)"
    beside = f"bare SQL {large['bare']:.2f} | {large['ours'] / large['bare']:.2f}×"
    refusal = (
        f"{large['refusal']:.2f} CPU s | a usual day {large['ours']:.2f} | {large['refusal'] / large['ours']:.2f}×"
    )
    print("| Work | Ours | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    print(f"| Sample a day's conversations from {SIZES[1]:,} rows | {ours} | {beside} | ≤ 3×; the same memory |")
    print(f"| The same, where half of the day's rows are one conversation | {refusal} | No slower |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["generate", folder, rows]:
            with duckdb.connect(Path(folder) / "logs.duckdb") as logs:
                logs.execute(CALLS.format(rows=rows))
        case ["measure", folder]:
            print(json.dumps(measure(Path(folder))))
        case _:
            main()
