"""Opens what `init --from` names, and gives some of its rows and the settings that would read it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

import polars as pl
from sqlglot import exp

from evalchef_pipelines.config import Config, Project
from evalchef_pipelines.config.secrets import VARIABLE, Secret
from evalchef_pipelines.config.sources import AnswerSource, Source
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.sources.connections import connect
from evalchef_pipelines.sources.expressions import column
from evalchef_pipelines.sources.files.content import first_bytes
from evalchef_pipelines.sources.formats import detect_format, read_spend_logs
from evalchef_pipelines.sources.loading import load_files, text_frame
from evalchef_pipelines.sources.paths import find_files
from evalchef_pipelines.sources.relation import Relation, open_relation
from evalchef_pipelines.sources.values import as_text

_ROWS_LOOKED_AT = 5_000
_DATABASE_FILES = {"sqlite": re.compile(rb"SQLite format 3\0"), "duckdb": re.compile(rb"(?s).{8}DUCK..\0\0")}
_SPEND_LOG_NAMES = {"request_id", "startTime", "spend"}
_PASSWORD = re.compile(r"(?P<before>^[^/]+://[^:/]*:)(?P<value>[^@]+)(?=@)")
_SECRET_OPTION = re.compile(
    r"(?P<before>[?&](?P<name>\w*(?:password|passwd|pwd|token|secret|key|credentials_base64))=)(?P<value>[^&]+)", re.I
)


@dataclass(frozen=True)
class SourcePreview:
    frame: pl.DataFrame
    settings: dict[str, str]
    """For `[traffic]` or `[suite]`, with paths from the project's folder and no secrets."""
    extremes: Callable[[str], pl.Series] | None = None
    """A column's least and greatest value in the source, when `frame` is only its first rows."""
    variables: list[str] = field(default_factory=list)
    """Those that stand in `settings` for secrets."""
    dialect: str | None = None
    """Of a database."""


def look_at(given: str, table: str | None, folder: Path) -> SourcePreview:
    """`given` is a URL, or a path from the current folder."""
    here = Project(Path.cwd(), Config.model_construct())
    if given.startswith(("http://", "https://")):
        raise InputError(
            "--from takes a file, a pattern or a database URL. For a Langfuse server, run `evalchef init` alone and "
            'add [traffic] with url, format = "langfuse", public_key and secret_key. For a file, download it first.'
        )
    try:
        if "://" in given:
            return _database(here, given, table, folder)
        first = find_files(here, given)[0]
        if engine := next((name for name, mark in _DATABASE_FILES.items() if mark.match(first_bytes(first))), None):
            return _database(here, f"{engine}:///{os.path.relpath(first)}", table, folder)
        if table is not None:
            raise InputError(f"--table is for a database, and {first} is not one. Leave it out.")
        return _files(here, given, first, folder)
    except InputError as error:
        # There is no such file yet.
        raise InputError(str(error).removeprefix("evalchef.toml: ")) from None


def _files(here: Project, pattern: str, first: Path, folder: Path) -> SourcePreview:
    settings = {"path": _from_project(pattern, folder)}
    name = detect_format(here.path(pattern) if here.path(pattern).is_dir() else first)
    if name is None and all(file.suffix == ".parquet" for file in find_files(here, pattern)):
        return _first_rows(here, Source(path=pattern), settings)
    frame = load_files(here, AnswerSource.model_validate({"path": pattern, "format": name}))
    return SourcePreview(frame, {**settings, "format": name} if name else settings)


def _database(here: Project, url: str, table: str | None, folder: Path) -> SourcePreview:
    if unset := [name for name in VARIABLE.findall(url) if name not in os.environ]:
        raise InputError(f"--from uses ${{{unset[0]}}}, which is not set. Export it and try again.")
    secret = Secret(VARIABLE.sub(lambda match: os.environ[match[1]], url))
    if table is None:
        with connect(here, Source(url=secret, table="")) as connection:
            tables = sorted(connection.tables())
        if len(tables) != 1:
            raise InputError(f"Name the table with --table. {suggest('', tables, 'The source has')}")
        table = tables[0]
    written, variables = _without_secrets(url, folder)
    look = _first_rows(here, Source(url=secret, table=table), {"url": written, "table": table})
    look = replace(look, variables=variables)
    return _as_spend_logs(look) if set(look.frame.columns) >= _SPEND_LOG_NAMES else look


def _as_spend_logs(look: SourcePreview) -> SourcePreview:
    extremes = look.extremes
    times = None if extremes is None else lambda _: extremes("startTime")
    return SourcePreview(read_spend_logs(look.frame), {**look.settings, "format": "litellm"}, times, look.variables)


def _first_rows(here: Project, source: Source, settings: dict[str, str]) -> SourcePreview:
    def extremes(name: str) -> pl.Series:
        with open_relation(here, source) as relation:
            # Of a partitioned table, only the last weeks are scanned, if they have any rows.
            for part in list(relation.partitioned_by(name).widening())[-2:]:
                [ends] = part.rows(part.select(exp.Min(this=column(name)), exp.Max(this=column(name))))
                if ends[0] is not None:
                    break
        return pl.Series(values=[as_text(end) for end in ends], dtype=pl.String)

    with open_relation(here, source) as relation:
        by_a_time = reduce(Relation.partitioned_by, relation.columns, relation)
        frame = text_frame(relation.columns, by_a_time.first_records(_ROWS_LOOKED_AT))
    is_whole = frame.height < _ROWS_LOOKED_AT and by_a_time.partition is None
    return SourcePreview(frame, settings, None if is_whole else extremes, dialect=relation.dialect)


def _from_project(path: str, folder: Path) -> str:
    return path if Path(path).expanduser().is_absolute() else Path(os.path.relpath(path, folder)).as_posix()


def _without_secrets(url: str, folder: Path) -> tuple[str, list[str]]:
    if file := re.fullmatch(r"((?:duckdb|sqlite):///)(.+)", url):
        return (url if VARIABLE.search(url) else file[1] + _from_project(file[2], folder)), []
    variables = []

    def hide(match: re.Match[str]) -> str:
        if VARIABLE.fullmatch(match["value"]):
            return match[0]
        variables.append(f"EVALCHEF_SOURCE_{match.groupdict().get('name', 'password').upper()}")
        return f"{match['before']}${{{variables[-1]}}}"

    return _PASSWORD.sub(hide, _SECRET_OPTION.sub(hide, url)), variables
