"""`init --from`: looks at a table or a file, and proposes how to read it."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.model.transcript import ToolCall
from evalchef_pipelines.scaffold.agent_logs import (
    arm_parts,
    expected_calls,
    feedback_column,
    speaker_column,
    uses_tools,
)
from evalchef_pipelines.scaffold.packs import Pack, PackManifest, find_packs
from evalchef_pipelines.scaffold.source_preview import SourcePreview, look_at
from evalchef_pipelines.scaffold.time_query import PARSED_TIME, time_query
from evalchef_pipelines.sources.completion import read_row
from evalchef_pipelines.sources.conversations import assemble, group_conversations
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.sources.formats import RESULT_FORMATS
from evalchef_pipelines.sources.formats.flaws import FLAWS, TURNS, describe_flaws, not_traffic
from evalchef_pipelines.sources.mapping import Row, arm_named_by, find_place
from evalchef_pipelines.sources.propose import propose_columns, same_in_every_arm
from evalchef_pipelines.sources.transcripts import transcript_of
from evalchef_pipelines.sources.values import as_plain, as_text, is_sql_time
from evalchef_pipelines.wording import count

_ROWS_SHOWN = 3
_ROWS_READ = 1_000
_ROWS_ASSEMBLED = 5_000
_RESULT_COLUMNS = ("item", "arm", "repeat", "input", "output", "context", "reference", "conversation")
_MOST_DAYS_AT_FIRST = 28
_MOST_NAMES_LISTED = 30
_BASELINES = ("baseline", "control", "old", "before", "current")
_NEEDS = {"reference": "the right answer", "context": "the passages", "conversation": "the conversation's id"}
_DRIFTCUT_RULES = {
    "expected_output_type": "output_type",
    "required_substrings": "required_text",
    "forbidden_substrings": "forbidden_text",
    "json_required_keys": "json_keys",
    "max_output_chars": "max_length",
}

Mapped = dict[str, str | list[str]]


@dataclass(frozen=True)
class Survey:
    section: str
    """`traffic` or `suite`."""
    source: dict[str, Any]
    columns: Mapped
    start: date | None
    arms: list[str]
    """The two to compare, the earlier first, when the rows show exactly two or are a suite."""
    checks: dict[str, str]
    """Each column that holds a rule for its row, with the type of check that applies it."""
    examples: list[dict[str, Any]]
    """A few rows under our names."""
    notes: list[str]
    task: str

    def shown(self) -> list[list[tuple[str, str, str]]]:
        """For each example: our name, the source's column, and the value."""
        return [
            [
                (name, _plainly(self.columns.get(name) or self.columns.get("messages")), _plainly(value))
                for name, value in example.items()
            ]
            for example in self.examples
        ]


def _plainly(value: Any) -> str:
    return ", ".join(map(_plainly, value)) if isinstance(value, list) else as_text(value) or ""


def survey_source(
    given: str, folder: Path, pack: Pack | None, *, table: str | None = None, as_suite: bool = False
) -> Survey:
    """`given` is a URL, or a path from the current folder. What is written is relative to the project's `folder`."""
    look = look_at(given, table, folder)
    frame = look.frame
    if frame.is_empty():
        raise InputError("The source has no rows, so there is nothing to tell its columns by. Add some first.")
    notes = [f"A secret in the URL was not written down. Export it as {name}." for name in look.variables]
    others = not_traffic(frame)
    as_suite = as_suite or others.all() or ("format" in look.settings and "item" in frame.columns)
    if others.any() and not as_suite:
        frame = frame.filter(~others)
        notes.append(f"{others.sum():,} traces are left out, since the tool's own judges or experiments made them.")
    columns = propose_columns(frame, as_suite=as_suite, of_classes=bool(pack and pack.manifest.outputs_are_classes))
    if look.settings.get("format") in RESULT_FORMATS:  # whose readers leave nothing to guess
        columns = {name: name for name in (*_RESULT_COLUMNS, "latency_ms", "cost_usd") if name in frame.columns}
    more: dict[str, Any] = {}
    if "conversation" in columns and (speaker := speaker_column(frame)) and (text := _text_column(frame, columns)):
        columns = {name: place for name, place in columns.items() if name not in ("input", "output")}
        columns |= {"messages": text, "speaker": speaker}
    has_tools = uses_tools([read_row(row) for row in _mapped(frame.head(_ROWS_READ), columns)])
    is_whole = bool(columns.keys() & {"messages", "conversation"})
    task = (pack or find_packs(folder).default_for("tool_calls" if has_tools and is_whole else "answers")).manifest
    if task.unit == "conversation" or "speaker" in columns:
        more["unit"] = "conversation"
    elif "conversation" in columns and "time" in columns:
        notes.append('Each answer is judged by itself. To judge whole conversations, set unit = "conversation".')
    if isinstance(arm := columns.get("arm"), str) and len(parts := arm_parts(frame, arm)) > 1:
        columns["arm"] = parts
    if feedback := feedback_column(frame):
        columns["feedback"] = feedback[0]
        more |= {"feedback_scale": list(feedback[1])} if feedback[1] else {}
    columns = _without_taken_slices(columns)
    start, evaluated, written = None, frame, dict(columns)
    if "time" in columns:
        name = str(columns["time"])
        times = Columns(frame, given, strict=False).times(name)
        cells = Columns(frame).text(name)
        if not is_sql_time(cells.drop_nulls().head(_ROWS_READ).to_list()):
            # The least and the greatest of such text are not the first day and the last.
            look = replace(look, extremes=None)
            if "table" in look.settings and look.dialect:
                query = time_query(look.settings["table"], look.dialect, cells, times)
                look, written["time"] = (
                    replace(look, settings={"url": look.settings["url"], "query": query}),
                    PARSED_TIME,
                )
                notes.append(f'The times in "{name}" are text, so a query converts them. It scans the whole table.')
        frame = frame.sort(times, nulls_last=True)
        start, remarks = _first_day(look, str(columns["time"]), times)
        evaluated = frame.filter(times.sort(nulls_last=True).dt.date() >= start)
        notes += remarks
    arms = _arms(evaluated, columns)
    # In traffic, a swap opens its own comparison, so only arms that cannot be mistaken are named.
    compared = arms[:2] if len(arms) == 2 or (len(arms) > 2 and start is None) else []
    if compared:
        among = f", of {len(arms)} arms" if len(arms) > 2 else ""
        notes.append(f'The baseline is "{compared[0]}" and the candidate "{compared[1]}"{among}: see [[comparisons]].')
    notes += _gaps(frame, columns, task, look.settings.get("format")) + _doubts(frame, columns)
    examples = _examples(frame, columns)
    notes += _conversations(frame, columns) if "unit" in more else []
    rules = _DRIFTCUT_RULES if look.settings.get("format") == "driftcut" else {}
    checks = {name: kind for name, kind in rules.items() if Columns(frame).find(name)}
    if task.unit == "conversation" and (expected := expected_calls(frame)):
        checks[expected] = "tool_calls"
    settings = look.settings | more
    return Survey(
        "traffic" if start else "suite", settings, written, start, compared, checks, examples, notes, task.name
    )


def _text_column(frame: pl.DataFrame, columns: Mapped) -> str | None:
    named = (name for name in frame.columns if name.casefold() in ("content", "text", "message", "body"))
    return next(named, None) or str(columns.get("input", "")) or None


def _without_taken_slices(columns: Mapped) -> Mapped:
    taken = {name for role, place in columns.items() if role != "slices" for name in _names(place)}
    slices = [name for name in columns.get("slices", ()) if name not in taken]
    return {role: place for role, place in columns.items() if role != "slices"} | ({"slices": slices} if slices else {})


def _names(place: str | list[str]) -> list[str]:
    return [place] if isinstance(place, str) else place


def _conversations(frame: pl.DataFrame, columns: Mapped) -> list[str]:
    rows = [assemble(rows) for rows in group_conversations(_mapped(frame.head(_ROWS_ASSEMBLED), columns))]
    calls = sum(1 for row in rows for _ in transcript_of(row).of_type(ToolCall))
    looked_at = count(min(frame.height, _ROWS_ASSEMBLED), "row")
    return [f"The {looked_at} looked at hold {count(len(rows), 'conversation')}, with {count(calls, 'tool call')}."]


def _first_day(look: SourcePreview, name: str, times: pl.Series) -> tuple[date, list[str]]:
    """Recent enough that the first run is quick and cheap."""
    if look.extremes is not None:
        times = pl.concat([times, Columns(look.extremes(name).to_frame(name), strict=False).times(name)])
    today = datetime.now(UTC).date()
    days: list[date] = times.drop_nulls().dt.date().unique().sort().to_list() or [today]
    first, last = days[0], min(days[-1], today)
    start = max(first, last - timedelta(days=_MOST_DAYS_AT_FIRST))
    if start >= today:
        return start, [f"The rows begin on {start}. A day is evaluated once it is over; --suite reads them now."]
    if today - last > timedelta(days=_MOST_DAYS_AT_FIRST):
        return start, [f"The rows end on {last}. `evalchef run --to {last}` skips the empty days since."]
    earlier = f"There are rows as early as {first}. For more than four weeks, set an earlier start."
    return start, [earlier] * (start > first)


def _arms(frame: pl.DataFrame, columns: Mapped) -> list[str]:
    parts = []
    for place in filter(None, (find_place(name, frame.columns) for name in _names(columns.get("arm", [])))):
        cells = frame.select(place.column)
        if place.path:
            names = [as_text(place.value(row)) for row in cells.iter_rows(named=True)]
            cells = pl.DataFrame({place.column: names}, schema={place.column: pl.String})
        parts.append(Columns(cells).ids(place.column))
    arms = dict.fromkeys(arm_named_by(named) for named in dict.fromkeys(zip(*parts, strict=True)) if all(named))
    return sorted(filter(None, arms), key=lambda arm: arm.casefold() not in _BASELINES)


def _gaps(frame: pl.DataFrame, columns: Mapped, task: PackManifest, tool: str | None) -> list[str]:
    if "input" not in columns and tool == "openai-batch":
        return ["A batch's results do not hold what was asked. Put its requests in one folder with them, as path."]
    if not columns.keys() & {"input", "messages"}:
        return [
            f"No column looks like what was asked, so name it as input. "
            f"There are: {', '.join(frame.columns[:_MOST_NAMES_LISTED])}.",
            "A table of scores alone needs no project: see `evalchef compare` and `evalchef calibrate`.",
        ]
    gaps = []
    if not columns.keys() & {"output", "messages"}:
        gaps.append("No column looks like an answer. Name it as output, or add [arms] to get answers from your app.")
    lacking = (name for name in task.columns if name in _NEEDS and name not in columns)
    return gaps + [
        f"No column looks like {_NEEDS[name]}, which {task.name} needs. Name it as {name}." for name in lacking
    ]


def _doubts(frame: pl.DataFrame, columns: Mapped) -> list[str]:
    rows = [read_row(row) for row in _mapped(frame.head(_ROWS_READ), columns)]
    doubts = describe_flaws((row[FLAWS] for row in rows), thorough=True)
    if not isinstance(columns.get("arm"), str) or "output" not in columns:
        return doubts
    names = {"case": "item" if "item" in columns else "input", "arm": "arm", "output": "output"}
    whole = _mapped(frame, {role: columns[role] for role in names.values() if role in columns})
    cells = {name: [as_text(row.get(role)) for row in whole] for name, role in names.items()}
    if same_in_every_arm(pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String)), *names):
        doubts.append(
            f'Warning: "{columns["output"]}", taken for the output, is the same in both arms on every case, so they '
            "cannot differ. If it is the expected answer, name it as reference, and your app's answer as output."
        )
    return doubts


def _mapped(frame: pl.DataFrame, columns: Mapped) -> list[Row]:
    named = {name: place for name, place in columns.items() if isinstance(place, str)} | {FLAWS: FLAWS, TURNS: TURNS}
    places = {name: place for name, path in named.items() if (place := find_place(path, frame.columns))}
    records = frame.select(list({place.column for place in places.values()})).iter_rows(named=True)
    return [{name: place.value(record) for name, place in places.items()} for record in records]


def _examples(frame: pl.DataFrame, columns: Mapped) -> list[dict[str, Any]]:
    """Text is shown as it will be judged."""
    head = frame.head(_ROWS_SHOWN)
    shown = []
    for row in _mapped(head, columns):
        read = read_row(row)
        texts = {name: read[name] for name in ("input", "output") if name in row or "messages" in row}
        shown.append(
            {name: as_plain(value) for name, value in row.items() if name not in (FLAWS, TURNS, "messages")} | texts
        )
    if slices := columns.get("slices"):
        for example, record in zip(shown, head.to_dicts(), strict=False):
            places = filter(None, (find_place(name, frame.columns) for name in slices))
            example["slices"] = [as_plain(place.value(record)) for place in places]
    return shown
