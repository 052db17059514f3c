"""Sources that are read whole: files that no engine can query in place, suites, and tables of labels."""

from collections.abc import Sequence
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import AnswerSource, Source
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.amounts import MOST_UNREAD
from evalchef_pipelines.sources.files import Columns, name_key, read_table
from evalchef_pipelines.sources.files.values import plain
from evalchef_pipelines.sources.formats import read_format, read_spend_logs
from evalchef_pipelines.sources.mapping import ColumnMap, Row, section_of
from evalchef_pipelines.sources.paths import find_files
from evalchef_pipelines.sources.relation import label_of, open_relation
from evalchef_pipelines.sources.values import as_text

_NO_CLOCK = r"^[^:]*(?: 00:00:00)?$"  # a workbook gives its dates a midnight


def load_files(project: Project, source: Source) -> pl.DataFrame:
    """All the rows at `path`, before `where`."""
    assert source.path is not None
    if isinstance(source, AnswerSource) and source.format is not None:
        return read_format(source.format, exports_at(project, source.path), ZoneInfo(source.timezone))
    return _joined(find_files(project, source.path))


def exports_at(project: Project, path: str) -> list[Path]:
    """A folder is passed on whole, since its reader knows which of the files in it hold data."""
    files = find_files(project, path)
    return [project.path(path)] if project.path(path).is_dir() else files


def read_query(project: Project, source: Source) -> pl.DataFrame:
    """A whole table, query or set of files. From a database every cell is text, as `read_table` gives it."""
    loaded = None if source.path is None else load_files(project, source)
    if loaded is not None and source.where is None:
        return loaded
    with open_relation(project, source, loaded) as relation:
        frame = text_frame(relation.columns, list(relation.records()))
    return read_spend_logs(frame, relation.label) if is_spend_log_table(source) else frame


def text_frame(columns: Sequence[str], records: Sequence[Row]) -> pl.DataFrame:
    cells = {name: [as_text(record[name]) for record in records] for name in columns}
    return pl.DataFrame(cells, schema=dict.fromkeys(columns, pl.String))


def is_spend_log_table(source: Source) -> bool:
    if not isinstance(source, AnswerSource) or source.format is None or source.path is not None or source.is_service:
        return False
    if source.format != "litellm":
        raise InputError(
            f'evalchef.toml: [{section_of(source)}] format = "{source.format}" reads files, so it needs path. '
            "For a table, remove format and map its columns."
        )
    return True


def parse_columns(frame: pl.DataFrame, source: AnswerSource, columns: ColumnMap) -> pl.DataFrame:
    """Reads the ids, times and numbers of a file however they are spelled. An odd unreadable cell becomes null."""
    strict, lenient = Columns(frame, label_of(source)), Columns(frame, label_of(source), strict=False)
    parsed: dict[str, pl.Series] = {}
    for role, place in columns.roles.items():
        if place.path:
            continue
        if role in ("id", "item", "arm") or (role, source.unit) == ("conversation", "conversation"):
            parsed.setdefault(place.column, strict.ids(place.column))
        elif role in ("latency_ms", "cost_usd"):
            numbers = parsed[place.column] = lenient.numbers(place.column)
            # Cells in another unit are the slow or dear ones, so losing many would flatter the arm.
            if plain(strict.text(place.column)).count() - numbers.count() > max(1, MOST_UNREAD * len(numbers)):
                strict.numbers(place.column)
        elif role == "time":
            try:
                parsed[place.column] = _times_or_dates(lenient, place.column, source)
            except InputError:
                if section_of(source) == "traffic":  # nothing in a suite turns on which of 01/02 is the month
                    raise
    parsed |= {place.column: strict.ids(place.column) for place in columns.arm_parts if not place.path}
    # A column that also serves as text, or that holds nothing readable, stays as it came.
    texts = {
        columns.roles[role].column for role in ("messages", "input", "output", "reference") if role in columns.roles
    }
    return frame.with_columns(cells for name, cells in parsed.items() if name not in texts and cells.count())


def _times_or_dates(table: Columns, name: str, source: AnswerSource) -> pl.Series:
    """A date names the project's day, whatever the zone of the source's times."""
    times = table.times(name, source.timezone)
    if section_of(source) == "traffic" and table.text(name).str.contains(_NO_CLOCK).all():
        local = times.dt.convert_time_zone(source.timezone)
        if (local == local.dt.truncate("1d")).all():
            return local.dt.date()
    return times


def _joined(files: Sequence[Path]) -> pl.DataFrame:
    """Headers that differ only in case or spacing from one file to the next are one column."""
    spelling: dict[str, str] = {}
    frames = []
    for file in files:
        if len(files) > 1 and not file.stat().st_size:  # a log that was rotated on a quiet day
            continue
        frame = read_table(file)
        others = {name: spelling.get(name_key(name), name) for name in frame.columns}
        frames.append(frame.rename({name: other for name, other in others.items() if other not in frame.columns}))
        spelling = {name_key(name): name for name in frame.columns} | spelling
    if not frames:
        raise InputError(f"{files[0]} and the files beside it are empty. Check the path.")
    try:
        return pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{files[0]} and the files beside it give one column different types: {error}. Narrow the path."
        ) from None
