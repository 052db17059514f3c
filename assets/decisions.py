"""From verdicts to decisions and their memos."""

from typing import Any

import dagster as dg

from evalchef_pipelines.decisions.active import active_comparisons
from evalchef_pipelines.decisions.candidates import as_written
from evalchef_pipelines.decisions.project import decide_all, write_memos
from evalchef_pipelines.errors import ExitCode
from evalchef_pipelines.memo import Memo, list_memos
from evalchef_pipelines.memo.escaping import markdown_text, one_line
from evalchef_pipelines.memo.register import file_stem
from evalchef_pipelines.monitoring.pairing import pair_swaps, stop_waiting
from evalchef_pipelines.monitoring.swaps import record_swaps, recorded_swaps
from evalchef_pipelines.planning.work import Group, Launch, Spends
from evalchef_pipelines.replay import Replay
from evalchef_pipelines.sinks.prometheus import export_metrics
from evalchef_pipelines.sinks.weekly_memo import refresh_weekly_memo
from evalchef_pipelines.store import Store

from .reporting import WITHIN_BUDGET, AssetEntry, StepResult, budget_check, check_result, inline, short_memo, spending
from .steps import step


@step(Group.SWAPS, {"python"}, deps=["samples"])
def swaps(store: Store) -> StepResult:
    """One row per arm that came to take a share of traffic. Each opens a comparison with the arm that it replaced."""
    new = record_swaps(store)
    return StepResult(metadata={"dagster/row_count": len(recorded_swaps(store)), "new": list(new)})


@step(
    Group.DECISIONS,
    {"python", "litellm"},
    deps=["swaps", "judgements"],
    spends=Spends.OTHER,
    checks=["nothing_amiss", WITHIN_BUDGET],
)
def swap_replays(store: Store, launch: Launch) -> StepResult:
    """One pair per replayed input of a swap: one arm's logged answer, and the other's fresh one, both judged."""
    replay = Replay(store, launch.charged_to, launch.limit, launch.progress, launch.notify)
    report = pair_swaps(replay, active_comparisons(store))
    check = check_result("nothing_amiss", list(dict.fromkeys(report.warnings)), warns=True)
    return StepResult(metadata=spending(report.spent), check_results=[check, budget_check(report.spent.halt)])


@step(
    Group.DECISIONS,
    {"scipy", "polars"},
    deps=[
        *("judgements", "suite_judgements", "replays", "preferences"),
        *("coverage", "calibration", "swaps", "swap_replays"),
    ],
    checks=["can_be_made", "none_failed"],
)
def comparisons(store: Store, launch: Launch) -> StepResult:
    """One decision per comparison: PASS, FAIL, or BLIND when the evidence cannot tell."""
    stop_waiting(store, active_comparisons(store))
    decided, live = decide_all(store, launch.charged_to), {spec.name: spec for spec in active_comparisons(store)}
    shown = [found for found in decided.comparisons if found.name in live]
    shown = as_written(store, [live[found.name] for found in shown], shown)
    metadata: dict[str, Any] = {found.name: f"{found.decision}. {found.reasons[0]}" for found in shown}
    metadata |= {f"{found.name}: difference": found.difference.estimate for found in shown if found.difference}
    failed = [f"{found.name} is FAIL." for found in shown if found.decision == "FAIL"]
    return StepResult(
        metadata=metadata,
        check_results=[
            check_result("can_be_made", decided.faults, exit_code=int(ExitCode.BAD_INPUT) if decided.faults else 0),
            check_result("none_failed", failed, warns=True, is_a_finding=True),
        ],
    )


@step(Group.DECISIONS, {"html", "markdown"}, deps=["comparisons", "triage", "judge_change"])
def memos(store: Store) -> StepResult:
    """One memo per comparison, as HTML and Markdown in memos/. Each has its own entry under `comparison`."""
    written, live = write_memos(store), {spec.written_name for spec in active_comparisons(store)}
    refresh_weekly_memo(store)
    export_metrics(store)
    current = [memo for memo in list_memos(store) if written.get(memo.name) == memo.paths(store)]
    return StepResult(
        metadata=inline({name: paths for name, paths in written.items() if name in live}),
        entries=[_entry(store, memo, counts=memo.name in live) for memo in current],
    )


def _entry(store: Store, memo: Memo, *, counts: bool) -> AssetEntry:
    paths = memo.paths(store)
    metadata = {
        "decision": memo.verdict,
        "headline": memo.title,
        "memo": short_memo(paths),
        "file": dg.MetadataValue.path(paths.html),
        "counts_in_gate": counts,
    }
    description = markdown_text(one_line(f"{memo.verdict}: {memo.title}"))
    return AssetEntry(("comparison", file_stem(memo.name)), description, metadata, f"{memo.snapshot[:32]}-{counts:d}")
