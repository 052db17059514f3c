"""Records a release: `python -m tests.compatibility.release`. Its two files then never change.

`VERSION.zip` is a small synthetic project as that release stored it. `VERSION.json` has the names of its interface,
and what that project held.
"""

import contextlib
import inspect
import io
import json
import shutil
import tempfile
from datetime import UTC, date, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

import dagster as dg
import polars as pl

import evalchef_pipelines
from evalchef_pipelines import api
from evalchef_pipelines.cli import main
from evalchef_pipelines.cli.contract import contract
from evalchef_pipelines.config import load_project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.definitions import build_definitions
from evalchef_pipelines.judging import approve_rubric, current_pin
from evalchef_pipelines.labels import open_items
from evalchef_pipelines.review.access import Access
from evalchef_pipelines.review.app import build_app
from evalchef_pipelines.runner.once import Runner
from evalchef_pipelines.runner.scope import work_for_run
from evalchef_pipelines.store import open_store
from evalchef_pipelines.store.query import STATE_VIEWS, STORED_TABLES, run_query
from tests.docs.reference import python_functions, sections
from tests.support.provider import Provider, verdict
from tests.support.suites import RUBRIC, answers, as_csv, comparison_toml, label_all

HERE = Path(__file__).parent
PORT = 18431  # the judge's address is part of the pin
START = date(2026, 11, 1)
SETTINGS = f"""
[project]
name = "released"
start = {START}

[traffic]
path = "logs.csv"
columns = {{ slices = ["topic"] }}

[suite]
path = "cases.csv"
columns = {{ slices = ["topic"] }}

[judge]
model = "openai/judge"
rubric = "rubric.md"

[monitoring]
window_days = 1

[arms.fresh]
python = "bot:answer"

[tune]
task = "Give the parcel's code."
model = "openai/judge"
"""
READS = (
    "gate",
    "gate change",
    "status",
    "calibrate",
    "history",
    "verify",
    "memo change",
    "doctor",
    "failures",
    "packs list",
    "suite coverage",
    "tune split",
)
OWN_KEYS = ("decisions", "memos", "fingerprint", "detail", "causes", "extras")
"""Objects whose keys are data."""


def clock():
    return datetime(2026, 11, 3, 12, tzinfo=UTC)


def judge():
    return Provider(lambda call: verdict(Correctness=call.prompt.count("The code is 10") == 2), port=PORT)


def run(folder):
    with contextlib.closing(open_store(load_project(folder), clock)) as store:
        Runner(store, dg.DagsterInstance.ephemeral()).run(work_for_run(store, None, None)).raise_fault()


def printed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([*map(str, words), "--json"])
    return json.loads(output.getvalue())


def fields_of(value, path):
    if isinstance(value, list):
        return {field for inner in value for field in fields_of(inner, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith(OWN_KEYS):
        return {path}
    return {path, *(field for key, inner in value.items() for field in fields_of(inner, f"{path}.{key}"))}


def interface(folder):
    """Every name that a program may rely on."""
    described, project = contract(), load_project(folder)
    names = {f"exit {code}" for code in described["exit_codes"]}
    for command in described["commands"]:
        flags = [flag for one in command["parameters"] for flag in (one["name"], *one["aliases"]) if flag[0] == "-"]
        names |= {f"command {command['name']} {flag}" for flag in flags}
    names |= {f"setting {path}.{key}" for path, *_, keys in sections() for key in keys}
    names |= {f"column {name}.{column}" for name, (table, _) in STORED_TABLES.items() for column in table.columns}
    names |= {f"column {name}.{one.name}" for name, (view, _) in STATE_VIEWS.items() for one in view.selected_columns}
    definitions = build_definitions(project)
    names |= {f"asset {spec.key.to_user_string()}" for spec in definitions.resolve_all_asset_specs()}
    names |= {f"dagster {one.name}" for one in (*definitions.jobs, *definitions.schedules, *definitions.sensors)}
    added = [*python_functions(api).values(), *python_functions(api.OpenProject).values()]
    for function in (evalchef_pipelines.compare, evalchef_pipelines.calibrate, *added):
        names |= {f"python {function.__qualname__}({keyword})" for keyword in inspect.signature(function).parameters}
    names |= {f"route {route.path}" for route in build_app(evalchef_pipelines.open(folder), Access()).routes}
    for words in READS:
        names |= fields_of(printed(*words.split(), "--project", folder), f"json {words}: ")
    return sorted(names | fields_of(printed("power"), "json power: "))


def contents(folder, like=None):
    """A digest of each table's rows, over the columns that `like` has, and each decision."""
    with contextlib.closing(open_store(load_project(folder), clock)) as store:
        pin, tables = current_pin(store).id, {}
        for name in like["tables"] if like else [*STORED_TABLES, *STATE_VIEWS]:
            rows = run_query(store, f"SELECT * FROM {name}", pin)
            columns = like["tables"][name]["columns"] if like else rows.columns
            cells = sorted(json.dumps(row, default=str) for row in rows.select(columns).rows())
            tables[name] = {"columns": columns, "rows": len(rows), "digest": digest(cells)}
    comparisons = printed("gate", "--project", folder)["comparisons"]
    decisions = {one["name"]: [one["decision"], round(one["difference"]["estimate"], 9)] for one in comparisons}
    return {"pin": pin, "tables": tables, "decisions": decisions}


def build(folder, provider):
    cases = answers(60, old=lambda i: i % 10, new=lambda i: i % 2)
    noon = datetime.combine(START, datetime.min.time(), UTC) + timedelta(hours=12)
    logs = pl.DataFrame(cases).select(
        pl.exclude("item"), id=pl.int_range(pl.len()), time=noon + pl.duration(days=(pl.col("arm") == "new").cast(int))
    )
    files = {
        "evalchef.toml": SETTINGS + provider.toml() + comparison_toml() + comparison_toml("asked", candidate="fresh"),
        "cases.csv": as_csv(cases),
        "logs.csv": logs.write_csv(),
        "rubric.md": RUBRIC,
        "bot.py": 'def answer(text):\n    return f"The code is {1000 + int(text.split()[-1][:-1])}"\n',
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    with contextlib.closing(open_store(load_project(folder), clock)) as store:
        approve_rubric(store, "release")
        run(folder)
        label_all(store, open_items(store), labeller="synthetic")
    run(folder)


if __name__ == "__main__":
    release = version("evalchef-pipelines")
    with tempfile.TemporaryDirectory() as scratch, judge() as provider:
        build(Path(scratch), provider)
        for made in (".evalchef/locks", "__pycache__"):
            shutil.rmtree(Path(scratch, made), ignore_errors=True)
        # The store notes its owner's folder. The length stays, so that SQLite's pages do.
        elsewhere = "/srv/app".ljust(len(scratch), "_").encode()
        for path in filter(Path.is_file, Path(scratch).rglob("*")):
            path.write_bytes(path.read_bytes().replace(scratch.encode(), elsewhere))
        shutil.make_archive(str(HERE / release), "zip", scratch)
        record = {**contents(Path(scratch)), "interface": interface(Path(scratch))}
    (HERE / f"{release}.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
