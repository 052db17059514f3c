"""Production traffic, one partition a day. A day shows how it stands, whichever run read it or paid for it."""

from datetime import date
from typing import Any

from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.judging.costs import cost_of_part
from evalchef_pipelines.judging.tally import tally_of
from evalchef_pipelines.judging.verdict import NOT_PAID_YET
from evalchef_pipelines.monitoring.quality import quality_of
from evalchef_pipelines.planning.days import judge_days, read_days
from evalchef_pipelines.planning.due import standing_halt
from evalchef_pipelines.planning.work import Group, Launch, Spends
from evalchef_pipelines.sources.report import last_report
from evalchef_pipelines.store import JUDGEMENTS, SAMPLES, Entry, Store, traffic_part
from evalchef_pipelines.wording import count

from .reporting import (
    SOURCE_CHECKS,
    VERDICT_CHECKS,
    StepResult,
    budget_check,
    contract_check,
    pass_rates,
    source_checks,
    verdict_checks,
)
from .steps import step


@step(Group.TRAFFIC, {"duckdb", "greatexpectations"}, table=SAMPLES, checks=SOURCE_CHECKS)
def samples(store: Store, launch: Launch) -> StepResult:
    """One row per sampled answer: a seeded sample of each arm's day, read from your logs."""
    reports = read_days(store, launch.days, launch)
    changed = [report.part for report in reports if report.changed]
    days = {}
    for day in launch.days:
        if last := last_report(store, traffic_part(day)):
            read = {**last.as_metadata(), "changed": last.part in changed, "dagster/partition_row_count": last.rows}
            days[day] = {"fault": scrub(last.fault)} if last.fault else read
    return StepResult(days=days, check_results=[*source_checks(reports), contract_check(store, SAMPLES, changed)])


@step(
    Group.TRAFFIC, {"litellm", "polars"}, deps=["samples"], table=JUDGEMENTS, spends=Spends.JUDGE, checks=VERDICT_CHECKS
)
def judgements(store: Store, launch: Launch) -> StepResult:
    """One row per sample and judge pin: free checks first, then the judge, as far as the caps allow."""
    began, parts = store.now(), {traffic_part(day): day for day in launch.days}
    tally = judge_days(store, launch.days, launch)
    halt = tally.halt or standing_halt(store)
    entries = store.tables.entries(JUDGEMENTS, parts, pin=tally.pin)
    sampled = {entry.part: entry.digest for entry in store.tables.entries(SAMPLES, parts)}
    days: dict[date, dict[str, Any]] = {day: {"unfinished": "Its rows have not been judged."} for day in launch.days}
    for entry in entries:
        if entry.source == sampled.get(entry.part):
            days[parts[entry.part]] = _judged_day(store, entry, halt)
    written = [entry.part for entry in entries if entry.written_at >= began]
    return StepResult(
        check_results=[*verdict_checks(store, tally, written), budget_check(halt, is_this_runs=tally.halted)],
        days=days,
        unfinished_days={day for day, metadata in days.items() if "unfinished" in metadata},
    )


def _judged_day(store: Store, entry: Entry, halt: str | None) -> dict[str, Any]:
    tally, usd = tally_of(str(entry.pin), [entry.summary]), cost_of_part(store, entry.part)
    cost = {} if usd is None else {"usd": usd}
    metadata = {**pass_rates(quality_of(store, entry)), **cost, **tally.row_counts(), "pin": entry.pin}
    if waiting := sum(tally.causes.get(cause, 0) for cause in NOT_PAID_YET):
        why = "They are in a batch." if "batch" in tally.causes else halt or ""
        return {"unfinished": f"No verdict yet for {count(waiting, 'row')}. {why}".strip(), **metadata}
    return metadata
