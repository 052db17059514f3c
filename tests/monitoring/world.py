"""A project with synthetic traffic, on a clock that the test moves.

`settle()` does what the daemon does: it claims work until none is due, then sends alerts. It calls the assets'
functions in the order of the graph, since a Dagster run costs seconds. `through_dagster=True` makes real runs.
"""

import json
import random
import textwrap
import threading
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zoneinfo import ZoneInfo

import polars as pl

from evalchef_pipelines.config import load_project
from evalchef_pipelines.judging import approve_rubric, current_pin
from evalchef_pipelines.planning.due import Idle, claim_work
from evalchef_pipelines.planning.work import Cause
from evalchef_pipelines.sinks.alerts import record_failure, send_alerts
from evalchef_pipelines.store import JUDGEMENTS, open_store
from tests.support.provider import Reply, verdict

START = date(2026, 3, 2)
RUBRIC = "# Quality\n\n### Correctness\n\nThe answer is right.\n"
EXACT_MATCH = '[[checks]]\ntype = "exact_match"\n'
TOPICS = ("billing", "shipping", "returns")
CALL_USD = 0.001
_COLUMNS = {"time": pl.Datetime("us", "UTC")} | dict.fromkeys(
    ("id", "arm", "input", "output", "reference", "topic"), pl.String
)


def judge_by_reading(call):
    """A judge that is always right, at `CALL_USD` a call."""
    return Reply(verdict(Correctness="wrong answer" not in call.prompt), input_tokens=400, output_tokens=300)


def judged_by(provider, model="openai/judge"):
    return f'{provider.toml(model, retries=0)}\n[judge]\nmodel = "{model}"\n'


class Inbox:
    """A webhook on loopback. While `status` is not 200 it keeps nothing."""

    def __init__(self):
        self.posts, self.status, self.refused = [], 200, 0
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if inbox.status == 200:
                    inbox.posts.append(body)
                else:
                    inbox.refused += 1
                self.send_response(inbox.status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook-0123456789"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def toml(self, kind="webhook", more=""):
        return f'[[alerts]]\ntype = "{kind}"\nurl = "{self.url}"\n{more}\n'

    def of(self, kind):
        return [post for post in self.posts if post["kind"] == kind]


class World:
    """Days are numbered from `start`. With `real_time`, the clock is the machine's."""

    def __init__(self, root, *, start=START, zone="UTC", real_time=False, through_dagster=False, seed=0, **sections):
        self._name, self._project = sections.pop("name", "shop"), sections.pop("project", "")
        self.root, self.start, self.zone = root, start, ZoneInfo(zone)
        self.rows, self.runs, self.faults, self.checks = [], [], [], {}
        self.store = self.idle = self._now = None
        self._real_time, self._through_dagster = real_time, through_dagster
        self._random = random.Random(seed)
        self._sections = {"traffic": "", "judge": EXACT_MATCH}
        (root / "rubrics").mkdir(parents=True)
        (root / "rubrics/quality.md").write_text(RUBRIC, encoding="utf-8")
        self.go_to(1)
        self.edit(**sections)
        if self.store.project.config.judge:
            approve_rubric(self.store, "test")

    def close(self):
        self.store.close()

    def day(self, number):
        return self.start + timedelta(days=number)

    def now(self):
        self._now += timedelta(microseconds=1)  # no two writes share a moment, as on a real clock
        return self._now

    def go_to(self, day, hour=0):
        self._now = datetime.combine(self.day(day), time(hour, 5), self.zone).astimezone(UTC)

    def wait(self, **span):
        self._now += timedelta(**span)

    def edit(self, **sections):
        """Replaces the named pieces of evalchef.toml. `traffic` goes on from the [traffic] table."""
        self._sections |= sections
        head = f"""
            [project]
            name = "{self._name}"
            start = {self.start}
            timezone = "{self.zone}"
            {self._project}

            [traffic]
            path = "logs.parquet"
            columns.slices = ["topic"]
        """
        staged = self.root / "staged.toml"
        staged.write_text("\n".join([textwrap.dedent(head), *self._sections.values()]), encoding="utf-8")
        staged.replace(self.root / "evalchef.toml")
        if self.store:
            self.store.close()
        self.store = open_store(load_project(self.root), None if self._real_time else self.now)

    def log(self, days, arm="a", rows=30, rate=1.0, **columns):
        """Adds rows, spread over each whole day. `rate` is the chance of a right answer, or a function of the topic."""
        for day in [days] if isinstance(days, int) else days:
            first, end = (datetime.combine(self.day(day + n), time(), self.zone).astimezone(UTC) for n in (0, 1))
            for index in range(rows):
                number, topic = len(self.rows), TOPICS[index % len(TOPICS)]
                is_right = self._random.random() < (rate(topic) if callable(rate) else rate)
                row = {"id": f"r{number}", "time": first + (end - first) * index / rows, "arm": arm, "topic": topic}
                row |= {"input": f"private question {number}", "reference": f"good answer {number}"}
                self.rows.append(row | {"output": f"{'good' if is_right else 'wrong'} answer {number}"} | columns)
        self.write_log()

    def log_exactly(self, days, arm, rows, wrong):
        """As `log`, with that many wrong answers a day."""
        for day in [days] if isinstance(days, int) else days:
            self.log(day, arm, rows - wrong, rate=1.0)
            self.log(day, arm, wrong, rate=0.0)

    def write_log(self):
        pl.DataFrame(self.rows, schema=_COLUMNS).write_parquet(self.root / "staged.parquet")
        (self.root / "staged.parquet").replace(self.root / "logs.parquet")

    def settle(self, day=None, hour=0):
        """Gives the runs that it made. `idle` then has the reason that the sensors would show."""
        if day is not None:
            self.go_to(day, hour)
        before = len(self.runs)
        while not isinstance(work := claim_work(self.store, *Cause), Idle):
            assert len(self.runs) - before < 10, f"the work never ends: {self.runs[before:]}"
            self.run(work)
        self.idle = work.reason
        send_alerts(self.store)
        return self.runs[before:]

    def run(self, work):
        self.runs.append(work)
        run_id = str(uuid.uuid4())
        for fault in (self._run_job(work) if self._through_dagster else self._call_assets(work, run_id))[:1]:
            self.faults.append(fault)
            record_failure(self.store, run_id, fault)

    def _run_job(self, work):
        from evalchef_pipelines.runner.once import Runner

        with closing(Runner(self.store)) as runner:
            return [fault.message for fault in runner.run(work).faults]

    def _call_assets(self, work, run_id):
        from tests.support.steps import run_steps

        checks, fault = run_steps(self.store, work, run_id)
        self.checks |= {check.check_name: check.passed for check in checks}
        return [fault] if fault else []

    def judgements(self):
        return self.store.tables.read(JUDGEMENTS, pin=current_pin(self.store).id)

    def scored_by_day(self):
        counts = self.judgements().group_by("day").agg((pl.col("status") == "scored").sum()).sort("day")
        return {(day - self.start).days: scored for day, scored in counts.iter_rows()}

    def events(self, kind):
        return self.store.history.events(kind)


def causes(runs):
    return [work.cause for work in runs]
