"""For a drift alarm: when it began, what moved, what else happened then, and rows to reproduce it with."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from evalchef_pipelines import wording
from evalchef_pipelines.comparison import Comparison, Loaded, load_rows
from evalchef_pipelines.comparison.project import question_of
from evalchef_pipelines.comparison.question import CRITERION, GRADE
from evalchef_pipelines.comparison.result import ChangedAnswer
from evalchef_pipelines.comparison.windows import days_in
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.failures.project import growth_between
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.memo import MemoPaths, changes, criteria, write_document
from evalchef_pipelines.memo.document import Document, Link, Notice, Section, TextTable
from evalchef_pipelines.memo.sentences import FALLEN_CRITERIA
from evalchef_pipelines.monitoring.drift import DriftAlarm, failing_rows_path, open_alarms
from evalchef_pipelines.monitoring.swaps import recorded_swaps
from evalchef_pipelines.monitoring.topics import slice_rates, slices_section, weakest_slice
from evalchef_pipelines.monitoring.trend import trend_chart
from evalchef_pipelines.rules import decide_rows
from evalchef_pipelines.sources.files import write_sheet
from evalchef_pipelines.store import RecordKind, Store

_DAYS_BEFORE = 14
_DAYS_NEAR = 3
_MOST_ROWS = 200
_EXAMPLES = 5
_TITLES = {
    "pass_rate": "The quality of {arm}",
    **dict.fromkeys(("criterion", "grade"), "On {criterion}, {arm}"),
    "feedback": "Users' feedback on {arm}",
}
_COLUMNS = ("id", "day", "arm", "input", "context", "reference", "output", "reason", "failure_kind", "slices")


@dataclass(frozen=True)
class Triage:
    first_day: date
    moved: list[str]
    """The criteria and slices that fell."""
    swaps: list[str]
    rows: str
    """The path of the sheet of failing rows."""


_KIND = RecordKind("triage", Triage)


def triage_alarms(store: Store) -> dict[str, MemoPaths]:
    """Once for each open alarm. Gives those that are new."""
    due = [alarm for alarm in open_alarms(store) if alarm.pin == current_pin(store).id]
    return {alarm.name: _triage(store, alarm) for alarm in due if store.records.get(_KIND, alarm.name) is None}


def _triage(store: Store, alarm: DriftAlarm) -> MemoPaths:
    before = (alarm.first_day - timedelta(days=_DAYS_BEFORE), alarm.first_day - timedelta(days=1))
    days = {"baseline_days": before, "candidate_days": (alarm.first_day, alarm.day)}
    spec = ComparisonSpec.model_validate({"name": alarm.name, "baseline": alarm.arm, "candidate": alarm.arm, **days})
    loaded = load_rows(store, spec)
    found = decide_rows(loaded.rows, replace(question_of(store, spec, loaded), evidence="judge"))
    rows = _write_failing_rows(store, alarm, loaded)
    moved = _what_moved(found)
    swaps = [swap for swap in recorded_swaps(store).values() if abs((swap.day - alarm.first_day).days) <= _DAYS_NEAR]
    events = [f"{swap.candidate} began to replace {swap.baseline} on {wording.day(swap.day)}." for swap in swaps]
    has_before = bool(loaded.rows.filter(side="baseline")["score"].count())
    since = slice_rates(store, days_in((alarm.first_day, alarm.day)), alarm.arm)
    if not has_before:
        where = [
            "There are no earlier days to compare with, so it may always have been this low.",
            *weakest_slice(since),
        ]
    elif moved:
        where = [f"Against the days before, it fell on {', '.join(moved)}."]
    else:
        where = ["Against the days before, no one slice or criterion stands out.", *changes.largest_fall(found)]
    no_swap = ["No model swap was seen near that day, so look at the prompt, the retriever and the provider."]
    examples = changes.examples(found if found.examples else replace(found, examples=_failing_answers(loaded)))
    explore = Link.to_explore(store.project.config.monitoring.label_link(), arm=alarm.arm, verdict="fail")
    examples = replace(examples, blocks=(*examples.blocks, explore)) if examples.shown else examples
    modes = growth_between(store, loaded.rows, run=f"triage/{alarm.name}")
    title = _TITLES[alarm.series.kind] + (" has dropped" if has_before else " is under its floor")
    document = Document(
        title=title.format(arm=alarm.arm, criterion=alarm.series.criterion),
        about=("Drift alarm", store.project.config.project.name, alarm.name),
        verdict="FAIL",
        tone="bad",
        reasons=(alarm.describe(), *where, *changes.grown_modes(modes), *(events or no_swap * has_before)),
        next_step="Read the answers that failed, and show them to whoever looks after the app.",
        link=Link.to(examples, "See the answers"),
        notices=(
            Notice(
                "To reproduce it",
                f"The rows are in {rows}. When it is dealt with, `evalchef ack {alarm.name}`.",
                "plain",
            ),
        ),
        sections=(
            Section("Day by day", (trend_chart(store, last=alarm.day, floor=alarm.floor, series=alarm.series),)),
            criteria.criteria(found),
            criteria.grades(found),
            changes.slices(found) if has_before else slices_section("By kind of request", since),
            changes.extra_section(modes) if modes else _kinds_of_failure(found),
            examples,
        ),
    )
    paths = write_document(store, alarm.name, document, loaded.files)
    store.records.put(_KIND, alarm.name, Triage(alarm.first_day, moved, events, rows))
    return paths


def _failing_answers(loaded: Loaded) -> tuple[ChangedAnswer, ...]:
    rows = loaded.rows.filter(pl.col("score") < 1, side="candidate").sort("text_hash").head(_EXAMPLES)
    return tuple(
        ChangedAnswer(
            row["id"],
            row["input"],
            row["reference"],
            candidate_output=row["output"],
            candidate_score=row["score"],
            candidate_reason=row["reason"],
        )
        for row in rows.iter_rows(named=True)
    )


def _what_moved(found: Comparison) -> list[str]:
    names = [finding.facts["criterion"] for finding in found.findings if finding.code in FALLEN_CRITERIA]
    return names + [f"{part.column} = {part.value}" for part in found.slices if part.direction == "regression"]


def _kinds_of_failure(found: Comparison) -> Section:
    """As shares, since there are more days before the drop than after it."""
    before, since = found.baseline.n, found.candidate.n
    rows = [
        (
            kind.kind.replace("_", " ").capitalize(),
            *map(wording.percent, (kind.baseline / before, kind.candidate / since)),
        )
        for kind in found.failure_kinds
        if before and since
    ]
    header = ("Kind of failure", f"Of {before:,} answers before", f"Of {since:,} since")
    return Section("Where failures come from", (TextTable(header, tuple(rows)),))


def _write_failing_rows(store: Store, alarm: DriftAlarm, loaded: Loaded) -> str:
    path = failing_rows_path(store, alarm)
    rows, name = loaded.rows.filter(side="candidate"), alarm.series.criterion
    if scale := alarm.series.scale:
        failing = rows.filter(scale.share(pl.col(f"{GRADE}{name}")) < alarm.floor).sort(f"{GRADE}{name}", "text_hash")
    elif alarm.series.kind == "feedback":
        failing = rows.filter(pl.col("feedback") < alarm.floor).sort("feedback", "text_hash")
    else:
        failing = rows.filter(pl.col(f"{CRITERION}{name}" if name else "score").cast(pl.Float64) < 1).sort("text_hash")
    write_sheet(failing.head(_MOST_ROWS).select(_COLUMNS), path)
    return path.relative_to(store.project.root).as_posix()
