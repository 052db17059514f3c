"""Reads a fixed test set: its cases, and the answers that it has recorded."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import polars as pl

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.sources import Suite
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.remembering import remembered
from evalchef_pipelines.sources.amounts import with_amounts
from evalchef_pipelines.sources.cleaning import clean, is_structural, text_readable
from evalchef_pipelines.sources.completion import CASE_COLUMNS, read_row, samples_frame
from evalchef_pipelines.sources.conversations import assemble, group_conversations
from evalchef_pipelines.sources.expectations import expect
from evalchef_pipelines.sources.feedback import read_feedback
from evalchef_pipelines.sources.files import name_key
from evalchef_pipelines.sources.formats.flaws import LEFT_OUT
from evalchef_pipelines.sources.loading import parse_columns, read_query
from evalchef_pipelines.sources.mapping import ColumnMap, Row, map_columns, never_held
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.sources.relation import label_of
from evalchef_pipelines.sources.report import ExpectationResult, SampleReport
from evalchef_pipelines.sources.storing import check_and_store
from evalchef_pipelines.sources.unusable import count_unusable
from evalchef_pipelines.sources.values import as_name, to_json
from evalchef_pipelines.sources.versions import suite_versions
from evalchef_pipelines.store import RECORDED_SUITE, Store


@dataclass(frozen=True)
class SuiteRead:
    suite: Suite
    sent: list[Row]
    """Every row, typed."""
    rows: list[Row]
    """Cleaned and redacted."""
    dropped: Counter[str]
    answered: bool
    ids_usable: ExpectationResult
    remarks: list[ExpectationResult]

    def cases(self) -> list[Row]:
        first: dict[str, Row] = {}
        for row in self.rows:
            if not first.setdefault(row["item"], row)["input"]:  # an error that was logged without it
                first[row["item"]] = row
        return list(first.values())

    def look_alike_arms(self) -> list[ExpectationResult]:
        """A slip in typing an arm would quietly take its row out of every comparison."""
        spellings = defaultdict(list)
        for arm in sorted({row["arm"] for row in self.rows}):
            spellings[name_key(arm).rstrip(".")].append(f'"{arm}"')
        fix = "are read as different arms. If they are one, spell them alike."
        alike = [" and ".join(arms) for arms in spellings.values() if len(arms) > 1]
        return (
            [ExpectationResult("arms_distinct", False, False, f"In the suite, {'; '.join(alike)} {fix}")]
            if alike
            else []
        )


def sample_suite(store: Store) -> SampleReport:
    """Stores the recorded answers as the part `suite/recorded`, which is empty for a suite of cases alone."""
    with store.locks.hold(f"sample/{RECORDED_SUITE}"):
        # Before the rows: a file that is edited in between is then out of date, and not wrongly current.
        suite = store.project.config.suite
        versions = suite and suite_versions(store.project, suite)
        read = read_suite(store.project)
        frame = samples_frame(read.rows if read.answered else [], "suite")
        sent, sampled = Counter(row["arm"] for row in read.sent), Counter(frame["arm"])
        arms = {arm: {"source_rows": sent[arm], "sampled": sampled[arm]} for arm in sorted(sampled)}
        cases = read.cases()
        volume = ExpectationResult(
            "volume", True, False, f"The suite has {len(cases):,} cases and {len(frame):,} answers."
        )
        findings = (read.ids_usable, volume, *read.look_alike_arms(), *text_readable(read.sent), *read.remarks)
        report = SampleReport(RECORDED_SUITE, arms, dict(sorted(read.dropped.items())), findings)
        summary = {
            "read_at": store.now().isoformat(),
            "settled": True,
            "versions": versions,
            "items": len(cases),
            "unusable": count_unusable(
                (row for row in read.sent if row["input"] or row["output"]), Redactor(store.project, read.suite)
            ),
            "cases": digest(sorted(to_json([case[name] for name in CASE_COLUMNS]) for case in cases)),
        }
        return check_and_store(
            store, read.suite, frame, report, lambda: expect(read.suite, read.sent, answered=read.answered), summary
        )


def read_cases(project: Project) -> pl.DataFrame:
    """One row per item, in the suite's order, with `CASE_COLUMNS` as the samples table has them. Text is redacted."""
    versions = project.config.suite and tuple(suite_versions(project, project.config.suite).values())
    return remembered(("cases", project.root, versions), lambda: _cases(project))


def _cases(project: Project) -> pl.DataFrame:
    read = read_suite(project)
    if not read.ids_usable.passed:
        raise InputError(read.ids_usable.detail)
    return samples_frame(read.cases(), "suite").select(CASE_COLUMNS)


def read_suite(project: Project) -> SuiteRead:
    suite = project.config.suite
    if suite is None:
        raise InputError('evalchef.toml has no [suite]. Add one, with a line such as path = "cases.csv".')
    frame, label = read_query(project, suite), label_of(suite)
    if frame.is_empty():
        raise InputError(f"The suite {label} has no rows. Add cases to it, or check [suite] in evalchef.toml.")
    columns = map_columns(project, suite, frame.columns, label)
    records = parse_columns(frame, suite, columns).to_dicts()
    for setting, place in columns.demanded.items():
        if all(place.value(record) is None for record in records):
            raise never_held(setting, label)
    zone = ZoneInfo(suite.timezone)
    mapped = with_amounts(list(map(columns.apply, records)), columns, label)
    if suite.unit == "conversation":
        sent = [assemble(rows, zone) for rows in group_conversations(mapped)]
    else:
        sent = [read_row(row, zone) for row in mapped]
    remarks = read_feedback(sent, suite.feedback_scale)
    _identify(sent, columns, suite.unit)
    kept, dropped = clean(sent)
    rows = list(map(Redactor(project, suite).row, kept))
    answered = any(row["output"] is not None for row in rows)
    return SuiteRead(suite, sent, rows, dropped, answered, _ids_usable(suite, len(sent), dropped, len(rows)), remarks)


def _identify(rows: list[Row], columns: ColumnMap, unit: str) -> None:
    """Gives each row its item as its id, and numbers the repeats of an arm and item from 0."""
    names = ("item", "conversation", "id") if unit == "conversation" else ("item", "id")
    role = next((role for role in names if role in columns.roles), None)
    labels: dict[tuple[str, str], set[str]] = defaultdict(set)
    for row in rows:
        # With no column for it, a case is known by what it asks, so that reordering the file changes nothing.
        row["id"] = row["item"] = row[role] if role else digest([row["input"], row["reference"]])[:16]
        row["repeat"] = as_name(row.get("repeat")) or ""
        labels[row["id"], row["arm"]].add(row["repeat"])
    numbers = {
        (*key, label): number
        for key, found in labels.items()
        for number, label in enumerate(sorted(found, key=lambda label: (len(label), label)))
    }
    for row in rows:
        row["repeat"] = numbers[row["id"], row["arm"], row["repeat"]]


def _ids_usable(suite: Suite, total: int, dropped: Counter[str], kept: int) -> ExpectationResult:
    detail = (
        f"Of the {total:,} rows of {label_of(suite)}, {dropped['no_id']:,} have no item, "
        f"and {dropped['clashing_id']:,} share their item and arm with a different row."
    )
    if is_structural(dropped["no_id"] + dropped["clashing_id"], total, suite.max_unusable):
        fix = (
            "Under [suite.columns], name the column that identifies a case as item, "
            "and the one that tells its answers apart as arm or repeat."
        )
        return ExpectationResult("ids_usable", False, True, f"{detail} {fix}")
    if not kept and dropped.keys().isdisjoint(LEFT_OUT):  # which `text_readable` explains
        return ExpectationResult(
            "ids_usable", False, True, f"No row of {label_of(suite)} has both an item and an input."
        )
    return ExpectationResult("ids_usable", True, True, detail)
