"""How steps show their results and their faults in Dagster."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypeVar

import dagster as dg

from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import EvalChefError, ExitCode, os_errors_explained
from evalchef_pipelines.judging import Spent, Tally, current_pin
from evalchef_pipelines.memo import MemoPaths
from evalchef_pipelines.memo.markdown import first_screen
from evalchef_pipelines.monitoring.quality import DayQuality
from evalchef_pipelines.sources import SampleReport
from evalchef_pipelines.store import JUDGEMENTS, Store, Table

R = TypeVar("R")

WITHIN_BUDGET = "within_budget"
_HALTED = "halted_this_run"
_MOST_LINES = 10

CHECKS = {
    "failures_sorted": "The model under [failures] gave usable replies, and met no cap.",
    "contract": "The stored rows meet the table's pandera schema.",
    "source_is_usable": "Ids and times are usable, and blocking expectations hold. Rows that fail are not judged.",
    "source_expectations": "What the source sent: nulls, empty text, volume, and your own Great Expectations.",
    "can_be_made": "Each comparison names arms, slices and metrics that exist.",
    "none_failed": "No comparison that counts in the gate has failed.",
    "judge_is_sound": "The judge is neither untrusted nor expired.",
    "no_open_alarm": "No arm's pass rate has fallen under its floor.",
    "not_silent": "Recent days have traffic and verdicts.",
    "has_verdicts": "The rows that were sampled have verdicts.",
    WITHIN_BUDGET: "No spend cap has left work undone.",
    "could_be_written": "Every export could be written.",
    "could_be_asked": "Every arm and judge could be asked. A comparison that lacks answers is decided without them.",
    "nothing_amiss": "No input went unanswered, and no logged answers had to stand in for an arm.",
    "resembles_traffic": "The suite covers traffic as well as a random sample of its size, and has no blind spot.",
}
SOURCE_CHECKS = ("contract", "source_is_usable", "source_expectations")
VERDICT_CHECKS = ("contract", "has_verdicts", WITHIN_BUDGET)


@dataclass(frozen=True)
class AssetEntry:
    """A result with a page of its own in Dagster's catalog. It needs no definition, so one can appear at any time."""

    path: tuple[str, ...]
    description: str
    metadata: Mapping[str, Any]
    version: str


@dataclass(frozen=True)
class StepResult:
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Dagster copies this to each day of a range, so what belongs to one day goes in `days`."""
    check_results: Sequence[dg.AssetCheckResult] = ()
    days: Mapping[date, Mapping[str, Any]] = field(default_factory=dict)
    unfinished_days: Set[date] = frozenset()
    entries: Sequence[AssetEntry] = ()


def explained(work: Callable[[], R]) -> R:
    """Shows a fault that the user can mend as its message alone, and keeps its exit code for `evalchef run`."""
    try:
        with os_errors_explained():
            return work()
    except EvalChefError as error:
        failure = _failure(str(error), error.exit_code)
    # Outside the handler, so that Dagster does not log the chain of causes, which may quote a credential.
    raise failure


def _failure(message: str, code: ExitCode) -> dg.Failure:
    return dg.Failure(scrub(message), metadata={"exit_code": int(code)}, allow_retries=False)


def column_schema(table: Table) -> dict[str, Any]:
    columns = [dg.TableColumn(name, str(column.dtype), column.description) for name, column in table.columns.items()]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def check_result(name: str, faults: Sequence[str], *, warns: bool = False, **metadata: Any) -> dg.AssetCheckResult:
    more = [f"And {len(faults) - _MOST_LINES} more."] if len(faults) > _MOST_LINES else []
    return dg.AssetCheckResult(
        check_name=name,
        passed=not faults,
        severity=dg.AssetCheckSeverity.WARN if warns else dg.AssetCheckSeverity.ERROR,
        description=scrub("\n".join([*faults[:_MOST_LINES], *more])) or None,
        metadata=metadata,
    )


def contract_check(store: Store, table: Table, parts: Sequence[str], pin: str | None = None) -> dg.AssetCheckResult:
    """Writing checks the contract too. This reads the rows back, so it also finds a file that was damaged since."""
    faults = {part: table.fault_in(store.tables.read(table, [part], pin=pin)) for part in parts}
    return check_result("contract", [f"{part}: {fault}" for part, fault in faults.items() if fault], parts=len(parts))


def source_checks(reports: Sequence[SampleReport]) -> list[dg.AssetCheckResult]:
    """Fails the step when no rows at all could be stored."""
    faults = [report.fault for report in reports if report.fault]
    if faults and len(faults) == len(reports):
        raise _failure(faults[-1], ExitCode.BAD_INPUT)
    warnings = [f"{report.part}: {warning}" for report in reports for warning in report.warnings]
    return [
        check_result("source_is_usable", faults, exit_code=int(ExitCode.BAD_INPUT) if faults else 0),
        check_result("source_expectations", warnings, warns=True, evaluated=sum(len(one.findings) for one in reports)),
    ]


def budget_check(halt: str | None, *, is_this_runs: bool = True) -> dg.AssetCheckResult:
    """It also fails for a halt that an earlier run met, until that work is done."""
    return check_result(
        WITHIN_BUDGET, [halt] if halt else [], is_a_finding=True, **{_HALTED: bool(halt) and is_this_runs}
    )


def halt_in(checks: Iterable[dg.AssetCheckResult | dg.AssetCheckEvaluation]) -> str | None:
    """The cap that stopped one of the run's own calls."""
    halted = dg.MetadataValue.bool(True)
    return next((check.description for check in checks if check.metadata.get(_HALTED) == halted), None)


def verdict_checks(store: Store, tally: Tally, written: Sequence[str]) -> list[dg.AssetCheckResult]:
    missing = tally.unscored + tally.deferred
    causes = ", ".join(f"{cause}: {rows:,}" for cause, rows in tally.causes.items())
    fault = f"{missing:,} of {missing + tally.scored:,} rows have no verdict ({causes}). {tally.halt or ''}".strip()
    faults = [fault] if missing and current_pin(store).kind != "none" else []
    has_verdicts = check_result("has_verdicts", faults, warns=tally.scored > 0)
    return [contract_check(store, JUDGEMENTS, written, tally.pin), has_verdicts]


def spending(spent: Spent) -> dict[str, Any]:
    return {"run_calls": spent.calls, "run_usd": spent.usd, "halted_by": spent.halt}


def pass_rates(day: Sequence[DayQuality]) -> dict[str, Any]:
    """Each arm's, as a number that the UI can plot, and its interval."""
    rates: dict[str, Any] = {}
    for one in day:
        if one.rate is not None:
            rates[f"pass_rate: {one.arm}"] = round(one.rate, 4)
            rates[f"95% interval: {one.arm}"] = f"{one.low:.1%} to {one.high:.1%}, from {one.scored:,} rows as scored"
    return rates


def short_memo(paths: MemoPaths) -> dg.MetadataValue[Any]:
    return dg.MetadataValue.md(first_screen(paths.markdown.read_text("utf-8")))


def inline(memos: Mapping[str, MemoPaths]) -> dict[str, Any]:
    """Each memo's opening, which the UI renders, and the path of the whole."""
    texts = {name: short_memo(paths) for name, paths in memos.items() if paths.markdown.exists()}
    return texts | {f"{name}: file": dg.MetadataValue.path(paths.html) for name, paths in memos.items()}
