"""A year of unattended work for two apps, on an injected clock.

Synthetic traffic goes through the sensors' planner, the assets' functions, the ledger and litellm to a loopback judge
that is wrong on 4% of answers. Only Dagster's run machinery is left out; tests/daemon covers that. A shop's answers
and an agent's conversations share one Postgres and one budget pool, with `evidence = "calibrated"`. A simulated
person labels, rightly, whatever is asked for, on weekdays. The year has daemon, source and provider outages, late
rows, two clock changes, a change of judge, and swaps of each app, of which the harmful ones are rolled back.
It exits 1 if a promise is broken. `python -m benchmarks.year 40` stops after 40 days.
"""

import json
import random
import re
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import date
from pathlib import Path

from evalchef_pipelines.judging import arm_counts
from evalchef_pipelines.labels import open_items, save_label
from evalchef_pipelines.planning.due import claim_work
from evalchef_pipelines.planning.work import Cause
from evalchef_pipelines.sinks.alerts import send_alerts
from evalchef_pipelines.store import JUDGEMENTS, RecordKind
from tests.monitoring.world import CALL_USD, Inbox, World, judged_by
from tests.support.agents import chat
from tests.support.provider import Call, Provider, Reply, verdict
from tests.support.servers import postgres_server

ROWS, LATE_ROWS, RATE, LOOPING_SHARE, JUDGE_ERRS_ONE_IN = 30, 3, 0.9, 0.25, 25
CAP_USD, POOL_USD = 150 * CALL_USD, 220 * CALL_USD
SWAPS = {
    "shop": {0: "a", 60: "b", 150: "harmful", 160: "b", 230: "harmful-slightly", 244: "b", 280: "c"},
    "agent": {0: "a", 40: "b", 120: "c", 215: "harmful-looping", 225: "c", 310: "d"},
}
RATES = {"harmful": 0.65, "harmful-slightly": 0.8}
WINDOW_DAYS, JUDGE_SWAP_DAY = 7, 200
DAEMON_DOWN = {20, 21, 22, *range(100, 109), 202, 305}
SOURCE_DOWN, PROVIDER_DOWN = {35, 240, 241}, {12, 61, 330, 331}
AGENT_CHECKS = '[[checks]]\ntype = "no_loop"\n'


class App:
    def __init__(self, name: str, folder: Path, state_url: str, provider: Provider, inbox: Inbox) -> None:
        self.name, self.provider, self.inbox, self.is_agent = name, provider, inbox, name == "agent"
        self.world = World(
            folder / name,
            name=name,
            project=f'state_url = "{state_url}"',
            start=date(2026, 1, 1),
            zone="America/New_York",
            seed=int(self.is_agent),
            traffic='unit = "conversation"' * self.is_agent,
            judge=judged_by(provider),
            checks=AGENT_CHECKS * self.is_agent,
            budget=f'[budget]\ndaily_usd = {CAP_USD}\npool = "company"\npool_daily_usd = {POOL_USD}',
            monitoring='[monitoring]\nevidence = "calibrated"',
            alerts=inbox.toml(),
        )
        self.dice = random.Random(2)
        self.logged: Counter[int] = Counter()
        self.billed: dict[int, float] = {}
        self.reported: dict[str, int] = {}
        self.labels: Counter[str] = Counter()
        self.looping: set[str] = set()
        self.ticks: dict[int, tuple[float, float]] = {}
        self.day_seconds: dict[int, float] = {}
        self.harmful = {arm: day for day, arm in SWAPS[name].items() if "harmful" in arm}

    def log(self, day: int, rows: int) -> None:
        arm = SWAPS[self.name][max(first for first in SWAPS[self.name] if first <= day)]
        self.world.log(day, arm, rows, RATES.get(arm, RATE))
        self.logged[day] += rows
        for row in self.world.rows[-rows:] if self.is_agent else ():
            loops = arm == "harmful-looping" and self.dice.random() < LOOPING_SHARE
            row["input"] = json.dumps(chat(*[("get_order", {"order": row["id"]})] * (5 if loops else 1))[:-1])
            self.looping |= {row["output"]} if loops else set()
        self.world.write_log()

    def label(self) -> None:
        while items := open_items(self.world.store):
            for item in items:
                is_right = "wrong" not in str(item.output) and item.output not in self.looping
                save_label(self.world.store, item.label_id, "pass" if is_right else "fail", labeller="synthetic")
                self.labels["weekly" if item.plan.startswith("week") else "decisions"] += 1
            self.world.settle()

    def live(self, day: int) -> None:
        world, began, billed = self.world, time.process_time(), self.provider.usd
        self.log(day - 1, ROWS)
        if day % 5 == 0:
            self.log(day - 2, LATE_ROWS)
        if day == JUDGE_SWAP_DAY:
            world.edit(judge=judged_by(self.provider, "openai/better"))
        if day in SOURCE_DOWN:
            (world.root / "logs.parquet").unlink()
        self.provider.script = refuse if day in PROVIDER_DOWN else judge
        world.go_to(day)
        if day in DAEMON_DOWN:
            send_alerts(world.store)  # from cron
        else:
            world.settle()
            if world.day(day).weekday() < 5:
                self.label()
        self.billed[day], self.day_seconds[day] = self.provider.usd - billed, time.process_time() - began
        for arm, first in self.harmful.items():
            if any(f"{world.day(first)}-{arm}" in json.dumps(post) for post in self.inbox.of("fail")):
                self.reported.setdefault(arm, day - first)

    def tick(self) -> None:
        claim_work(self.world.store, *Cause)
        send_alerts(self.world.store)

    def tick_after_a_change(self) -> None:
        for name in ("quiet", "alerted"):
            self.world.store.records.delete(RecordKind("state", dict), name)
        self.tick()

    def findings(self, days: int) -> Iterator[tuple[str, object, bool]]:
        """What was measured, its value, and whether the promise held."""
        world, bill = self.world, self.provider.bill()
        scored: Counter[str] = Counter()
        for entry in world.store.tables.entries(JUDGEMENTS):
            scored[entry.part] = max(scored[entry.part], sum(a.scored for a in arm_counts([entry.summary]).values()))
        short = [day for day, rows in self.logged.items() if scored[f"traffic/{world.day(day)}"] != rows]
        over = [day for day, usd in self.billed.items() if usd > CAP_USD + 1e-9]
        findings = self.inbox.of("fail") + self.inbox.of("drift")
        false_alarms = [post["title"] for post in findings if "harmful" not in post["title"]]
        decided: dict[str, list[str]] = {}
        for event in world.events("decision"):
            decided.setdefault(event.subject, []).append(event.detail["decision"])
        missed = [name for name, words in decided.items() if re.search(r"\d-harmful", name) and "PASS" in words]
        kinds = Counter(post["kind"] for post in self.inbox.posts)
        took = {arm: self.reported.get(arm) for arm, first in self.harmful.items() if days > first + WINDOW_DAYS}
        yield "Runs; failed runs", f"{len(world.runs)}; {len(world.faults)}", True
        yield "Rows logged; calls billed", f"{self.logged.total():,}; {bill['calls']:,}", True
        yield "Days over the cap, by the provider's bill", len(over), not over
        yield "Days with a row that has no verdict", short or 0, not short
        yield "Calls paid twice, the weekly recheck aside", self._paid_twice(), not self._paid_twice()
        yield "Labels asked", dict(self.labels), True
        yield "Swaps, as last decided", {name: words[-1] for name, words in decided.items()}, True
        yield "False alarms (FAIL or drift on a sound arm)", false_alarms or 0, True
        yield "Missed losses (a PASS for a harmful arm)", missed or 0, not missed
        yield "Days of a harmful arm before its FAIL alert", took, all(took[arm] for arm in took if "slight" not in arm)
        yield "Alerts by kind", ", ".join(f"{kind} {count}" for kind, count in sorted(kinds.items())), True
        for index, name in enumerate(("Idle tick", "Tick after a change")):
            early, late = (self.ticks[day][index] * 1000 for day in (30, days))
            yield f"{name}, CPU ms: day 30; day {days}", f"{early:.0f}; {late:.0f}", True
        weeks = (sum(self.day_seconds[end - back] for back in range(7)) / 7 for end in (30, days))
        yield f"A day's work, CPU s: day 30; day {days}", "; ".join(f"{week:.2f}" for week in weeks), True

    def _paid_twice(self) -> int:
        with self.world.store.db.read() as connection:
            rechecked = connection.exec_driver_sql("SELECT count(*) FROM spend WHERE purpose = 'recheck'").scalar_one()
        return int(self.provider.bill()["paid_twice"] - rechecked)


def judge(call: Call) -> Reply:
    answer = re.findall(r"(?:good|wrong) answer \d+", call.prompt)
    is_right = "wrong answer" not in call.prompt
    errs = zlib.crc32(answer[-1].encode()) % JUDGE_ERRS_ONE_IN == 0
    return Reply(verdict(Correctness=is_right != errs), input_tokens=400, output_tokens=300)


def refuse(call: Call) -> Reply:
    return Reply("The quota is used up.", 429, "insufficient_quota")


def cpu_seconds(work: Callable[[], None]) -> float:
    """The median of 21."""
    times = []
    for _ in range(21):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return sorted(times)[10]


def main(days: int = 365) -> int:
    with ExitStack() as stack:
        folder, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(postgres_server())
        apps = [
            App(name, folder, f"{url}/postgres", *map(stack.enter_context, (Provider(record=False), Inbox())))
            for name in SWAPS
        ]
        for day in range(1, days + 1):
            for app in apps:
                app.live(day)
                if day in (30, days):
                    app.ticks[day] = (cpu_seconds(app.tick), cpu_seconds(app.tick_after_a_change))
                if day % 10 == 0:
                    print(f"Day {day}, {app.name}: {app.day_seconds[day]:.1f} CPU s. {app.world.idle}", file=sys.stderr)
        findings = [list(app.findings(days)) for app in apps]
        for app in apps:
            app.world.close()
    pooled = [sum(app.billed[day] for app in apps) for day in range(1, days + 1)]
    print("| Measure | Shop | Agent |\n| --- | --- | --- |")
    for row in zip(*findings, strict=True):
        print(f"| {row[0][0]} | {' | '.join(str(value) + ' (BROKEN)' * (not held) for _, value, held in row)} |")
    print(f"The most billed to the pool on a day was ${max(pooled):.3f}, of ${POOL_USD:.3f}.")
    return int(max(pooled) > POOL_USD + 1e-9 or not all(held for own in findings for *_, held in own))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
