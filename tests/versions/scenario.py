"""A synthetic project that a test edits and drives through the command line, on a clock that it moves."""

import contextlib
import io
import itertools
import sqlite3
import uuid
from datetime import UTC, date, datetime, time, timedelta
from unittest.mock import patch

from evalchef_pipelines.cli import main
from evalchef_pipelines.errors import ExitCode, InputError
from evalchef_pipelines.runner.finished import Finished, StepFault
from evalchef_pipelines.runner.once import Runner
from evalchef_pipelines.store import open_store
from tests.conftest import Outcome
from tests.support.steps import run_steps

START = date(2026, 3, 2)
HEAD = f'[project]\nname = "test"\nstart = {START}\n'
TRAFFIC = '[traffic]\nurl = "sqlite:///logs.db"\ntable = "logs"\n'
# Most of a small run's cost, and no part of a decision: expectations and coverage that only warn, and charts.
_SLOW = {
    "sources.traffic.expect": lambda *_: [],
    "sources.suite.expect": lambda *_, **__: [],
    **dict.fromkeys(
        ("suite.gating.try_coverage", "assets.suite.try_coverage"), lambda *_, **__: InputError("Not here.")
    ),
    **dict.fromkeys(("memo.charts.interval_svg", "memo.charts.trend_svg"), lambda *_: ""),
}


class Scenario:
    """Days are numbered from `START`."""

    def __init__(self, root, today=1, ticks=0):
        self.root, self.today, self.through_dagster = root, today, False
        self.dies_after = None
        self._ticks = ticks
        root.mkdir(parents=True, exist_ok=True)

    def now(self):
        self._ticks += 1  # no two writes share a moment, as on a real clock
        return datetime.combine(START, time(12), UTC) + timedelta(days=self.today, microseconds=self._ticks)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text, encoding="utf-8")

    def edit(self, old, new, name="evalchef.toml"):
        text = (self.root / name).read_text("utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def log(self, days, arm, rate=1.0, rows=60, file="logs.db", tag=""):
        """Exactly `rate` of each day's answers are right."""
        made = []
        for day, n in itertools.product(days, range(rows)):
            name, moment = f"{tag}{arm}-{day}-{n}", f"{START + timedelta(days=day)} 09:00:00"
            said = 1000 + n if n < rate * rows else 1
            made.append((name, moment, arm, f"Code of {name}?", f"The code is {1000 + n}", f"The code is {said}"))
        with contextlib.closing(sqlite3.connect(self.root / file)) as logs, logs:
            logs.execute("CREATE TABLE IF NOT EXISTS logs (id TEXT, time TEXT, arm, input, reference, output)")
            logs.executemany("INSERT OR IGNORE INTO logs VALUES (?, ?, ?, ?, ?, ?)", made)

    def cli(self, *words):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.ExitStack() as stack:
            stack.enter_context(patch("evalchef_pipelines.store.open_store", self._open))
            if not self.through_dagster:
                stack.enter_context(patch.multiple(Runner, __init__=_hold, close=lambda _: None, run=self._runner()))
                for name, stand_in in _SLOW.items():
                    stack.enter_context(patch(f"evalchef_pipelines.{name}", stand_in))
            stack.enter_context(contextlib.redirect_stdout(out))
            stack.enter_context(contextlib.redirect_stderr(err))
            code = main([*map(str, words), "--project", str(self.root)])
        if code == 130:
            raise KeyboardInterrupt
        assert code != ExitCode.BUG, err.getvalue()
        return Outcome(code, out.getvalue(), err.getvalue())

    def run(self, *words, ok=True):
        done = self.cli("run", *words)
        assert (done.code == 0) == ok, done.err
        return done

    def gate(self, *name):
        """The exit code, and the codes of the findings that are no notes."""
        done = self.cli("gate", *name, "--json")
        cases = [done.json] if name else done.json["comparisons"]
        return done.code, [one["code"] for case in cases for one in case["findings"] if one["effect"] == "blind"]

    def decisions(self):
        return {one["name"]: one["decision"] for one in self.cli("gate", "--json").json["comparisons"]}

    def count(self, rows):
        return self.cli("sql", f"SELECT count(*) AS counted FROM {rows}", "--json").json[0]["counted"]

    def _open(self, project, *_, **keywords):
        return open_store(project, self.now, **keywords)

    def _runner(self):
        def run(runner, work, *_):
            run_id = str(uuid.uuid4())
            checks, fault = run_steps(runner.store, work, run_id, self.dies_after)
            failed = [one.description for one in checks if not one.passed and "exit_code" in one.metadata]
            faults = [StepFault(text, ExitCode.BAD_INPUT) for text in filter(None, [fault, *failed])]
            return Finished(run_id, run_id, faults, [])

        return run


def _hold(runner, store):
    runner.store = store
