"""Looks at each source as a run would, and stores nothing."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import AnswerSource, Traffic
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.completion import read_row
from evalchef_pipelines.sources.conversations import assemble, group_conversations
from evalchef_pipelines.sources.day_read import Timeless
from evalchef_pipelines.sources.expectations import expect
from evalchef_pipelines.sources.expressions import TimeKind
from evalchef_pipelines.sources.feedback import read_feedback
from evalchef_pipelines.sources.formats.flaws import FLAWS, describe_flaws
from evalchef_pipelines.sources.mapping import Row, section_of
from evalchef_pipelines.sources.reader import TrafficReader
from evalchef_pipelines.sources.redaction import Redactor, kinds_found
from evalchef_pipelines.sources.suite import read_suite
from evalchef_pipelines.sources.traffic import times_usable
from evalchef_pipelines.sources.values import to_json
from evalchef_pipelines.wording import data_size

_ROWS_LOOKED_AT = 200


def check_sources(project: Project) -> list[str]:
    """Notes on what was found. A fault that would stop a run is raised."""
    notes = []
    if project.config.traffic is not None:
        notes += _check_traffic(project, project.config.traffic)
    if project.config.suite is not None:
        notes += _check_suite(project)
    return notes


def _check_traffic(project: Project, traffic: Traffic) -> list[str]:
    reader = TrafficReader(project, traffic)
    yesterday = datetime.now(UTC).astimezone(project.zone).date() - timedelta(days=1)
    with reader.open(yesterday) as (relation, columns):
        records = relation.first_records(_ROWS_LOOKED_AT, columns.columns())
        reader.refuse_empty_columns(relation, columns, records, yesterday)
        time = reader.time_column(relation, columns, yesterday) if records else None
        timeless = reader.count_timeless(relation, time, yesterday) if time else Timeless()
    if time is None:
        return [f"[traffic] {relation.label} can be read, and has no rows yet."]
    if not (finding := times_usable(traffic, timeless)).passed:
        raise InputError(finding.detail)
    places = {**columns.roles, **({"arm": " and ".join(map(str, columns.arm_parts))} if columns.arm_parts else {})}
    mapping = ", ".join(f"{role} = {place}" for role, place in places.items())
    notes = [f"[traffic] {relation.label} can be read, with {mapping}."]
    if "arm" not in columns.roles:
        notes.append("[traffic] has no arm column, so all rows are one arm. Map arm to compare models or versions.")
    if time.kind is TimeKind.NAIVE:
        notes.append(f'[traffic] "{time.place}" has no time zone, and is read as timezone = "{traffic.timezone}".')
    if service := relation.connection.bigquery:
        has_days = relation.partition is not None and relation.partition.is_dated
        scanned = "only its own partitions" if has_days else "the whole table, which is not partitioned by day"
        notes.append(f"[traffic] A day's read scans {scanned}. No query may scan over {data_size(service.max_bytes)}.")
    if timeless.rows:
        notes.append(f"[traffic] {finding.detail}")
    mapped = reader.mapped(columns, records)
    rows = list(map(assemble, group_conversations(mapped)) if traffic.unit == "conversation" else map(read_row, mapped))
    notes += [f"[traffic] {remark.detail}" for remark in read_feedback(rows, traffic.feedback_scale)]
    if traffic.unit == "conversation" and not columns.roles.keys() & {"conversation", "messages"}:
        notes.append("[traffic] has no conversation column, so each row is a conversation. Map it, if there is one.")
    notes += [f"[traffic] {note}" for note in describe_flaws((row[FLAWS] for row in rows), thorough=True)]
    if traffic.expectations:
        expect(traffic, rows)
    return notes + _personal_data(traffic, list(map(Redactor(project, traffic).row, rows)))


def _check_suite(project: Project) -> list[str]:
    read = read_suite(project)
    if not read.ids_usable.passed:
        raise InputError(read.ids_usable.detail)
    if read.suite.expectations:
        expect(read.suite, read.sent[:_ROWS_LOOKED_AT])
    arms = ", ".join(sorted({row["arm"] for row in read.rows}))
    answers = f"the recorded answers of {arms}" if read.answered else "no recorded answers"
    notes = [f"[suite] has {len(read.cases()):,} cases, and {answers}."]
    notes += [finding.detail for finding in (*read.look_alike_arms(), *read.remarks)]
    notes += [f"[suite] {note}" for note in describe_flaws((row[FLAWS] for row in read.sent), thorough=True)]
    if read.dropped:
        reasons = ", ".join(f"{count:,} as {reason}" for reason, count in sorted(read.dropped.items()))
        notes.append(f"[suite] leaves out rows: {reasons}.")
    return notes + _personal_data(read.suite, read.rows[:_ROWS_LOOKED_AT])


def _personal_data(source: AnswerSource, redacted: Sequence[Row]) -> list[str]:
    texts = [text for row in redacted for text in (row["input"], row["output"], *(row["context"] or ())) if text]
    found = [kind for kind in kinds_found("\n".join(texts)) if kind not in source.redact]
    if not found:
        return []
    return [
        f"[{section_of(source)}] seems to hold personal data ({', '.join(found)}), which would be stored and sent to "
        f"the judge. To replace it, set redact = {to_json([*source.redact, *found])}."
    ]
