"""Where a project stands: spend, pending work, the judge and the decisions."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from evalchef_pipelines.calibration import Calibration, calibrate_project
from evalchef_pipelines.calibration.result import REVOKED
from evalchef_pipelines.comparison import Comparison
from evalchef_pipelines.comparison.result import ArmReliability
from evalchef_pipelines.decisions.gate import Gate, read_gate
from evalchef_pipelines.decisions.reliability import reliability_if_intact
from evalchef_pipelines.judging import Pin, Tally, current_pin
from evalchef_pipelines.judging.tally import tally_of
from evalchef_pipelines.labels.screens import answers_waiting
from evalchef_pipelines.llm import SpendStatus, open_batches, spend_status
from evalchef_pipelines.monitoring.backfill import Backfill, backlog, waiting_backfill
from evalchef_pipelines.monitoring.quality import DayQuality, rated_days_by_arm
from evalchef_pipelines.planning import watermarks
from evalchef_pipelines.planning.due import current_hold, stalled_runs
from evalchef_pipelines.planning.first_steps import STEPS, Stage, stage_of
from evalchef_pipelines.planning.retirement import coming_retirements
from evalchef_pipelines.planning.silence import silences
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.replay import parts_judged_whole
from evalchef_pipelines.serialising import NotebookView, json_value
from evalchef_pipelines.sources import days_to_sample
from evalchef_pipelines.store import JUDGEMENTS, Store, day_of
from evalchef_pipelines.store.damage import file_warnings
from evalchef_pipelines.store.spend_note import gap_warnings
from evalchef_pipelines.wording import dollars


@dataclass(frozen=True)
class Pending:
    days_to_sample: int
    days_to_judge: int
    deferred_rows: int
    unscored_rows: int
    causes: dict[str, int]
    batches: int
    labels: int
    """Answers that wait for a person."""
    backfill: Backfill | None
    """One that waits for approval."""

    def lines(self) -> list[str]:
        counts = {
            "days to read": self.days_to_sample,
            "days to judge": self.days_to_judge,
            "deferred rows": self.deferred_rows,
            "unscored rows": self.unscored_rows,
            "open batches": self.batches,
            "answers to label": self.labels,
        }
        listed = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return [f"Pending   {listed or 'nothing'}"] + ([f"{'':<10}{self.backfill.describe()}"] if self.backfill else [])


@dataclass(frozen=True)
class Status(NotebookView):
    project: str
    pin: Pin
    spend: SpendStatus
    hold: str | None
    """Why paid work waits: a cap, or a missing approval."""
    pending: Pending
    calibration: Calibration
    gate: Gate
    last_run: datetime | None
    quality: list[DayQuality]
    """Each arm's latest day."""
    warnings: list[str]
    reliability: tuple[ArmReliability, ...] = ()
    """pass^k of each arm that has answered an item more than once."""
    stage: Stage | None = None
    """What stands between the project and a trusted judge."""

    @property
    def suspected(self) -> list[Comparison]:
        """The comparisons that are BLIND, and in which a loss is likely."""
        return [found for found in self.gate.comparisons if found.suspected_loss]

    def to_dict(self) -> dict[str, Any]:
        backfill = self.pending.backfill
        return {
            "project": self.project,
            "spend": self.spend.to_dict(),
            "halted": self.spend.halted,
            "reason": self.hold,
            "pin": self.pin.id,
            "judge": self.pin.model,
            "pending": {**vars(self.pending), "backfill": backfill and backfill.to_dict()},
            "calibration": self.calibration.to_dict(),
            "decision": self.gate.decision,
            "decisions": {case.name: case.decision for case in self.gate.cases},
            "suspected": [found.name for found in self.suspected],
            "last_run": self.last_run and self.last_run.isoformat(),
            "quality": [vars(day) for day in self.quality],
            "reliability": json_value(self.reliability),
            "warnings": self.warnings,
            "next_step": self.next_step,
        }

    def lines(self) -> list[str]:
        spend = self.spend
        lines = [
            *(f"Suspected {found.name}. {found.reasons[0]}" for found in self.suspected),
            f"Project   {self.project}; last run: {f'{self.last_run:%Y-%m-%d %H:%M %Z}' if self.last_run else 'never'}",
            f"Spend     {dollars(spend.today_usd)} of {dollars(spend.daily_cap_usd)} today, "
            f"{dollars(spend.month_usd)} of {dollars(spend.monthly_cap_usd)} this month",
            *([f"Halted    {self.hold}"] if self.hold else []),
            f"Judge     {self.pin.model or self.pin.kind}, pin {self.pin.id}",
            *([f"{'':<10}{self.calibration.describe()}"] if self.pin.model else []),
            *[f"{'':<10}{REVOKED}"] * self.calibration.revoked,
            *self.pending.lines(),
        ]
        for day in self.quality:
            lines.append(
                f"Quality   {day.arm} on {day.day}: {day.rate:.1%} as scored ({day.low:.1%} to {day.high:.1%})"
            )
        lines += [f"Repeats   {arm.describe()}" for arm in self.reliability]
        lines += [f"{case.decision:<10}{case.name}" for case in self.gate.cases]
        return [*lines, *(f"Warning   {warning}" for warning in self.warnings), f"Next: {self.next_step}"]

    @property
    def next_step(self) -> str:
        pending = self.pending
        if self.stage in ("label_first", "draft", "approve") or (self.stage and self.pin.kind == "none"):
            return STEPS[self.stage]
        if self.hold:
            return "clear the halt above, then `evalchef run`."
        if pending.labels and (waiting := [found.name for found in self.suspected if found.labels_wanted]):
            return f"label with `evalchef review`, to settle {waiting[0]}."
        if pending.backfill:
            return "`evalchef backfill approve`."
        if self.last_run is None or pending.days_to_sample or pending.days_to_judge or pending.deferred_rows:
            return "`evalchef run`."
        if pending.labels and self.stage != "align":
            return "label with `evalchef review`."
        return STEPS[self.stage] if self.stage else "`evalchef gate` gives the reasons."


def project_tally(store: Store, pin: str) -> Tally:
    """Every row under `pin` that has or awaits a verdict. None awaits after an early stop, or with no judge."""
    entries, whole = store.tables.entries(JUDGEMENTS, pin=pin), set(parts_judged_whole(store))
    tally = tally_of(pin, [entry.summary for entry in entries])
    partly = [entry.summary for entry in entries if day_of(entry.part) is None and entry.part not in whole]
    untaken = tally_of(pin, partly).causes.get("queued", 0)
    unjudged = tally.causes.get("no_judge", 0)
    causes = Counter(tally.causes) - Counter(queued=untaken, no_judge=unjudged)
    return replace(tally, deferred=tally.deferred - untaken, unscored=tally.unscored - unjudged, causes=dict(causes))


def pending_work(store: Store) -> Pending:
    due = backlog(store)
    tally = project_tally(store, due.pin)
    return Pending(
        days_to_sample=len(days_to_sample(store)) if store.project.config.traffic else 0,
        days_to_judge=len(due.fresh) + len(due.backfill),
        deferred_rows=tally.deferred,
        unscored_rows=tally.unscored,
        causes=tally.causes,
        batches=len(open_batches(store)),
        labels=answers_waiting(store),
        backfill=waiting_backfill(store),
    )


@remembering()
def project_status(store: Store) -> Status:
    pin, last_run, spend = current_pin(store), watermarks.last_run(store), spend_status(store)
    latest = [days[-1] for days in rated_days_by_arm(store, pin.id).values()]
    newest = max((day.day for day in latest), default=None)
    return Status(
        project=store.project.config.project.name,
        pin=pin,
        spend=spend,
        hold=current_hold(store).reason,
        pending=pending_work(store),
        calibration=(calibration := calibrate_project(store)),
        stage=stage_of(store, pin, calibration),
        gate=read_gate(store),
        last_run=last_run and last_run.astimezone(store.project.zone),
        quality=[day for day in latest if day.day == newest],
        warnings=[
            *gap_warnings(store),
            *file_warnings(store),
            *silences(store).values(),
            *dict.fromkeys(stalled_runs(store).values()),
            *spend.news,
            *(retirement.sentence() for retirement in coming_retirements(store)),
        ],
        reliability=reliability_if_intact(store),
    )
