"""The fixed test set: its recorded and fresh answers, their verdicts, and how much of traffic it covers."""

from evalchef_pipelines.judging import parts_to_judge
from evalchef_pipelines.memo.sentences import sentence
from evalchef_pipelines.planning.days import judge_in_turn
from evalchef_pipelines.planning.work import Group, Launch, Spends
from evalchef_pipelines.replay import Replay, Replayed, parts_judged_whole, prefer_recorded
from evalchef_pipelines.sources import sample_suite
from evalchef_pipelines.store import JUDGEMENTS, SAMPLES, Store
from evalchef_pipelines.store.schemas.preferences import PREFERENCES
from evalchef_pipelines.suite.gating import coverage_notes, try_coverage
from evalchef_pipelines.suite.result import Coverage

from .reporting import (
    SOURCE_CHECKS,
    VERDICT_CHECKS,
    WITHIN_BUDGET,
    StepResult,
    budget_check,
    check_result,
    contract_check,
    source_checks,
    spending,
    verdict_checks,
)
from .steps import step

_REPLAY_CHECKS = ("could_be_asked", "nothing_amiss", WITHIN_BUDGET)


@step(Group.SUITE, {"polars", "greatexpectations"}, table=SAMPLES, checks=SOURCE_CHECKS)
def suite_samples(store: Store) -> StepResult:
    """One row per recorded answer to a case of the suite."""
    report = sample_suite(store)
    prefer_recorded(store)
    checks = [*source_checks([report]), contract_check(store, SAMPLES, [report.part] if report.changed else [])]
    return StepResult(metadata={**report.as_metadata(), "dagster/row_count": report.rows}, check_results=checks)


@step(
    Group.SUITE,
    {"litellm", "polars"},
    deps=["suite_samples", "replays"],
    table=JUDGEMENTS,
    spends=Spends.JUDGE,
    checks=VERDICT_CHECKS,
)
def suite_judgements(store: Store, launch: Launch) -> StepResult:
    """One row per answer to the suite, or to replayed traffic, and judge pin."""
    parts = parts_judged_whole(store)
    due = parts_to_judge(store, parts)
    tally = judge_in_turn(store, parts, [due], launch)
    checks = [*verdict_checks(store, tally, due), budget_check(tally.halt)]
    return StepResult(metadata={"pin": tally.pin, **tally.row_counts(), **spending(tally)}, check_results=checks)


def _replay(store: Store, launch: Launch) -> Replay:
    return Replay(store, launch.charged_to, launch.limit, launch.progress, launch.notify)


def _result(report: Replayed) -> StepResult:
    """A fault fails a check and not the step, so that the other comparisons are still decided."""
    faults = list(dict.fromkeys(str(fault) for fault in report.faults))
    exit_code = min((int(fault.exit_code) for fault in report.faults), default=0)
    return StepResult(
        metadata=spending(report.spent),
        check_results=[
            check_result("could_be_asked", faults, exit_code=exit_code),
            check_result("nothing_amiss", list(dict.fromkeys(report.warnings)), warns=True),
            budget_check(report.spent.halt),
        ],
    )


@step(
    Group.SUITE,
    {"python", "litellm"},
    deps=["suite_samples", "samples"],
    table=SAMPLES,
    spends=Spends.OTHER,
    checks=_REPLAY_CHECKS,
)
def replays(store: Store, launch: Launch) -> StepResult:
    """One row per fresh answer of an arm to a case. With `early_stop` or `repeats`, they are judged as they come."""
    return _result(_replay(store, launch).answers())


@step(Group.SUITE, {"litellm"}, deps=["replays"], table=PREFERENCES, spends=Spends.OTHER, checks=_REPLAY_CHECKS)
def preferences(store: Store, launch: Launch) -> StepResult:
    """One row per pair of answers and pin: which is better, by a judge that saw them in both orders."""
    return _result(_replay(store, launch).preferences())


@step(Group.WEEKLY, {"scikitlearn"}, deps=["samples", "suite_samples"], checks=["resembles_traffic"])
def coverage(store: Store, launch: Launch) -> StepResult:
    """One measurement of how much recent traffic the suite covers, with its blind spots."""
    found = try_coverage(store, run=launch.charged_to)
    check = check_result("resembles_traffic", [sentence(note) for note in coverage_notes(found)], warns=True)
    if not isinstance(found, Coverage):
        return StepResult(check_results=[check])
    figures = {"coverage": found.coverage.estimate, "control": found.control.estimate}
    counts = {"blind_spots": len(found.blind_spots), "cases": found.cases, "rows": found.rows}
    return StepResult(metadata=figures | counts, check_results=[check])
