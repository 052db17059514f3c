"""Runs the pipeline once, and sums up what it did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalchef_pipelines.comparison.result import ArmReliability
from evalchef_pipelines.decisions.gate import Gate, read_gate
from evalchef_pipelines.decisions.reliability import reliability_if_intact
from evalchef_pipelines.errors import ExitCode, InputError, error_for, suggest
from evalchef_pipelines.judging import Progress, Tally, current_pin, require_approval
from evalchef_pipelines.judging.rechecking import withdraw_misjudged
from evalchef_pipelines.llm import SpendStatus, spend_status
from evalchef_pipelines.memo import list_memos
from evalchef_pipelines.monitoring.backfill import Backfill, waiting_backfill
from evalchef_pipelines.planning.status import project_tally
from evalchef_pipelines.planning.work import Cause, Group, Work
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.runner.finished import Finished
from evalchef_pipelines.runner.idle import note_run, repeat_of_last_run
from evalchef_pipelines.serialising import NotebookView, json_value
from evalchef_pipelines.sinks.alerts import record_failure, send_alerts
from evalchef_pipelines.store import Store, traffic_part
from evalchef_pipelines.store.spend_note import gap_warnings
from evalchef_pipelines.wording import dollars

_MOST_WARNINGS = 5


@dataclass(frozen=True)
class RunSummary(NotebookView):
    finished: Finished
    tally: Tally
    spend: SpendStatus
    halt: str | None
    """The cap that left work undone."""
    backfill: Backfill | None
    gate: Gate
    memos: dict[str, str]
    alert_faults: list[str]
    reliability: tuple[ArmReliability, ...] = ()

    @property
    def exit_code(self) -> ExitCode:
        if self.finished.faults:
            return self.finished.faults[0].exit_code
        return ExitCode.BUDGET if self.halt else ExitCode.APPROVAL_MISSING if self.backfill else ExitCode.OK

    def raise_if_unfinished(self) -> None:
        self.finished.raise_fault()
        if self.exit_code:
            raise error_for(self.exit_code, self.problems()[-1])

    def problems(self) -> list[str]:
        """The gravest last."""
        raised = self.finished.warnings
        shown = [f"Warning: {warning}" for warning in [*raised[:_MOST_WARNINGS], *self.spend.news, *self.alert_faults]]
        more = [f"The UI has {len(raised) - _MOST_WARNINGS} more warnings."] * (len(raised) > _MOST_WARNINGS)
        waits = [f"{self.backfill.describe()} Start it with `evalchef backfill approve`."] if self.backfill else []
        return [*shown, *more, *waits, *filter(None, [self.halt]), *(fault.message for fault in self.finished.faults)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.finished.run_id,
            "was_due": self.finished.was_due,
            "ok": not self.exit_code,
            "pin": self.tally.pin,
            **self.tally.row_counts(),
            "usd": self.spend.run_spent_usd,
            "halted": self.halt is not None,
            "decision": self.gate.decision,
            "decisions": {case.name: case.decision for case in self.gate.cases},
            "reliability": json_value(self.reliability),
            "memos": self.memos,
            "errors": [fault.message for fault in self.finished.faults],
            "warnings": [*self.finished.warnings, *self.spend.warnings],
        }

    def lines(self) -> list[str]:
        if self.finished.faults:
            return ["The run did not finish. Next: mend the fault above, then `evalchef run`. Nothing is paid twice."]
        tally = self.tally
        counts = f"{tally.scored:,} rows are scored, {tally.unscored:,} unscored and {tally.deferred:,} deferred."
        counts = counts if tally.scored or tally.unscored or tally.deferred else "No row needed a judge or a check."
        idle = "" if self.finished.was_due else "Nothing was due. "
        lines = [f"{idle}{counts} This run cost {dollars(self.spend.run_spent_usd)}."]
        lines += [f"{arm.describe()}." for arm in self.reliability if not self.gate.comparisons]
        for case in self.gate.cases:
            lines += [*case.lines(), *([f"{'':<7}Memo: {self.memos[case.name]}"] if case.name in self.memos else [])]
        step = "`evalchef status`. A comparison opens at a model swap, or add one as [[comparisons]]."
        if self.halt:
            is_overbilled = any(cause in self.halt for cause in self.spend.warnings)
            remedy = "mend the over-billing" if is_overbilled else "raise the cap"
            step = f"{remedy} or wait, then `evalchef run`. It pays only for the rest."
        elif self.gate.cases:
            step = "`evalchef memo --open` shows the evidence, and `evalchef gate` is the exit code for CI."
        return [*lines, f"Next: {step}"]


def only_groups(work: Work, names: Sequence[str]) -> Work:
    if unknown := [name for name in names or [""] if name not in list(Group)]:
        raise InputError(f'There is no asset group "{unknown[0]}". {suggest(unknown[0], Group, "Groups")}')
    groups = frozenset(map(Group, names))
    return replace(work, groups=groups, days=work.days if Group.TRAFFIC in groups else ())


def run_and_summarize(store: Store, work: Work, progress: Progress | None, notify: Callable[[str], None]) -> RunSummary:
    require_approval(store.project)
    if work.groups == frozenset(Group):
        withdraw_misjudged(store, map(traffic_part, work.days if work.cause is Cause.ASKED else ()))
    with remembering():
        if finished := repeat_of_last_run(store, work):
            return _summary(store, finished)
    from evalchef_pipelines.runner.once import runner_for

    with runner_for(store) as runner:
        finished = runner.run(work, progress, notify)
    summary = _summary(store, finished)
    note_run(store, work, finished)
    return summary


@remembering()
def _summary(store: Store, finished: Finished) -> RunSummary:
    finished = replace(finished, warnings=[*gap_warnings(store), *finished.warnings])
    if finished.faults:
        record_failure(store, finished.run_id, finished.faults[0].message)
    pin, spend = current_pin(store).id, spend_status(store, finished.charged_to)
    memos = {memo.name: str(memo.paths(store).html) for memo in list_memos(store) if memo.is_current}
    return RunSummary(
        finished,
        project_tally(store, pin),
        spend,
        finished.halt,
        waiting_backfill(store),
        read_gate(store),
        memos,
        send_alerts(store).faults,
        reliability_if_intact(store),
    )
