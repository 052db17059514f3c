"""Traffic's quality over time."""

from evalchef_pipelines.failures.rows import window_parts
from evalchef_pipelines.failures.sorting import sort_failures
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.memo import list_memos
from evalchef_pipelines.monitoring.drift import open_alarms, watch_drift
from evalchef_pipelines.monitoring.judge_change import report_judge_change
from evalchef_pipelines.monitoring.quality import rated_days_by_arm, update_quality
from evalchef_pipelines.monitoring.retention import prune
from evalchef_pipelines.monitoring.silence import gaps_in_traffic
from evalchef_pipelines.monitoring.triage import triage_alarms
from evalchef_pipelines.planning.work import Group, Launch
from evalchef_pipelines.sinks.weekly_memo import write_weekly_memo
from evalchef_pipelines.store import QUALITY, Store

from .reporting import StepResult, check_result, contract_check, inline, pass_rates
from .steps import step


@step(Group.DECISIONS, {"polars"}, deps=["judgements"], table=QUALITY, checks=["contract", "not_silent"])
def quality(store: Store) -> StepResult:
    """One row per day, arm and pin: the pass rate as scored, with its interval."""
    parts, pin = update_quality(store), current_pin(store).id
    rated = [days[-1] for days in rated_days_by_arm(store, pin).values()]
    last = max((one.day for one in rated), default=None)
    latest = {"day": str(last), **pass_rates([one for one in rated if one.day == last])} if last else {}
    checks = [
        contract_check(store, QUALITY, parts, pin),
        check_result("not_silent", [*gaps_in_traffic(store).values()]),
    ]
    return StepResult(metadata={**latest, "days_measured": len(parts)}, check_results=checks)


@step(Group.DECISIONS, {"numpy"}, deps=["quality"], checks=["no_open_alarm"])
def drift(store: Store) -> StepResult:
    """One alarm per lasting drop in an arm's pass rate. It fails the gate until `evalchef ack`."""
    watched, alarms = watch_drift(store), [alarm.describe() for alarm in open_alarms(store)]
    return StepResult(
        metadata={"days_watched": watched, "open_alarms": len(alarms)},
        check_results=[check_result("no_open_alarm", alarms, is_a_finding=True)],
    )


@step(Group.DECISIONS, {"html", "csv"}, deps=["drift", "swaps"])
def triage(store: Store) -> StepResult:
    """One report per drift alarm: when it began, what moved, and failing rows to reproduce it."""
    written, still_open = triage_alarms(store), {alarm.name for alarm in open_alarms(store)}
    reports = {
        memo.name: memo.paths(store) for memo in list_memos(store) if memo.is_current and memo.name in still_open
    }
    return StepResult(metadata={"written": len(written), **inline(reports)})


@step(Group.DECISIONS, {"html"}, deps=["judgements", "calibration"])
def judge_change(store: Store) -> StepResult:
    """One report per new pin: the old judge against the new one, on the same rows."""
    paths = report_judge_change(store)
    return StepResult(metadata={"pin": current_pin(store).id, **inline({"report": paths} if paths else {})})


@step(Group.WEEKLY, {"scipy"}, deps=["labels", "memos", "triage"], checks=["failures_sorted"])
def failure_modes(store: Store, launch: Launch) -> StepResult:
    """One row per recent failure, with its mode. New modes are proposed when more failures fit none."""
    found = sort_failures(store, [] if launch.limit else window_parts(store), run=launch.charged_to)
    counts = {"modes": len(found.modes.live), "proposed": len(found.proposed), "sorted": found.rows["mode"].count()}
    faults = [str(found.fault)] if found.fault else []
    return StepResult(metadata=counts, check_results=[check_result("failures_sorted", faults, warns=True)])


@step(Group.WEEKLY, {"html"}, deps=["memos", "label_plan", "judge_recheck", "coverage", "failure_modes"])
def weekly_memo(store: Store) -> StepResult:
    """One per week: the trend, the judge's calibration, the spend and the labels wanted."""
    paths = write_weekly_memo(store)
    return StepResult(metadata=inline({"memo": paths}))


@step(Group.WEEKLY, {"parquet"}, deps=["weekly_memo"])
def retention(store: Store) -> StepResult:
    """Erases the text of traffic older than `keep_text_days`, and keeps its figures."""
    return StepResult(metadata=prune(store))
