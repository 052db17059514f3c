"""One awkward table, and several ways of sampling it, for every engine to agree on."""

import json
import uuid
from datetime import timedelta
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from evalchef_pipelines.config import load_project
from evalchef_pipelines.sources.reader import TrafficReader
from tests.sources.logs import DAY, MIDNIGHT, toml

# New York's clocks go back on DAY, so it has 25 hours, or 600 rows.
ZONE = "America/New_York"
START, STEP = MIDNIGHT + timedelta(hours=4), timedelta(seconds=150)
IN_THE_DAY = range(600)
ARMS = ("model-a", "Model-A", "modèle 日本")
TOPICS = ("o'clock", "back\\slash", "100%", ":name")


def row(n):
    time = START + n * STEP
    return {
        "id": f"réq-😀-{n}",
        "number": 10**12 + n,
        "uid": str(uuid.UUID(int=2**100 + n * 7919)),
        "time": time,
        "naive": time.replace(tzinfo=None),
        "millis": round(time.timestamp() * 1000),
        "iso": time.astimezone(ZoneInfo("Asia/Tokyo")).isoformat(),
        "date": str(time.astimezone(ZoneInfo(ZONE)).date()),
        "arm": ARMS[n % 3],
        "pair": f"q{n // 3}",
        "topic": TOPICS[n // 3 % 4] if n < 90 else None if n < 96 else "billing",
        "request": json.dumps({"meta": {"model": ARMS[n % 3]}, "messages": [{"content": f"question {n} ü"}]}),
        "input": f"question {n} ü",
        "output": f"answer {n}",
    }


ROWS = [row(n) for n in range(-20, 620)]
SETTINGS = {
    "plain": "",
    "naive times": '[traffic.columns]\ntime = "naive"',
    "epoch times": '[traffic.columns]\ntime = "millis"',
    "text times": '[traffic.columns]\ntime = "iso"',
    "text dates": '[traffic.columns]\ntime = "date"',
    "paths": '[traffic.columns]\narm = "request.meta.model"\ninput = "request.messages[-1].content"',
    "integer ids": '[traffic.columns]\nid = "number"',
    "uuid ids": '[traffic.columns]\nid = "uid"',
    "where": "where = \"output LIKE '%7'\"",
    "strata of pairs": 'stratify = "topic"\nmin_per_slice = 4\n[traffic.columns]\nitem = "pair"',
    "several columns": '[traffic.columns]\narm = ["arm", "request.meta.model"]',
    "conversations": 'unit = "conversation"\n[traffic.columns]\nconversation = "pair"\narm = "topic"',
    "strata of conversations": 'unit = "conversation"\nstratify = "topic"\n[traffic.columns]\nconversation = "pair"',
    "a common item": '[traffic.columns]\nitem = "topic"',
}
_TYPES = {"number": "BIGINT", "millis": "BIGINT"}


def create_table(url, **types):
    """`types` are the engine's own for the columns that are not text."""
    types = _TYPES | types
    columns = ", ".join(f"{name} {types.get(name, 'VARCHAR(200)')}" for name in ROWS[0])
    # MariaDB and SQLite take a time with no offset, in the session's zone.
    is_naive = url.startswith(("mysql", "sqlite"))
    rows = [{**row, "time": str(row["naive" if is_naive else "time"]), "naive": str(row["naive"])} for row in ROWS]
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        if url.startswith("mysql"):
            connection.exec_driver_sql("ALTER DATABASE test CHARACTER SET utf8mb4")
            connection.exec_driver_sql("SET time_zone = '+00:00'")
        connection.exec_driver_sql(f"CREATE TABLE answers ({columns})")
        connection.execute(sa.table("answers", *map(sa.column, ROWS[0])).insert().values(rows))


def samples(root, source):
    """For each of the SETTINGS, the sampled rows, in JSON's types."""
    found = {}
    for name, settings in SETTINGS.items():
        place = source.replace('table = "answers"', 'query = "SELECT * FROM answers"') if name == "where" else source
        text = toml(f"per_day = 15\nseed = 7\n{settings}", place, f'timezone = "{ZONE}"')
        (root / "evalchef.toml").write_text(text, encoding="utf-8")
        project = load_project(root)
        reader = TrafficReader(project, project.config.traffic)
        read = reader.read(DAY, {})
        is_read_whole = "conversations" in name
        assert is_read_whole or reader.is_unchanged(DAY, read.thresholds, read.by_item, read.checksums), name
        rows = read.rows
        found[name] = sorted([r["id"], r["arm"], r["weight"], r["time"].isoformat(), r["input"]] for r in rows)
    return found
