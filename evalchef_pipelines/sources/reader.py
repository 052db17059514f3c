"""Draws a day's rows from `[traffic]`. What holds for every day is found out once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property, partial
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from sqlglot import exp

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import Traffic
from evalchef_pipelines.errors import InputError, ScanLimitError
from evalchef_pipelines.sources import checksums
from evalchef_pipelines.sources.amounts import with_amounts
from evalchef_pipelines.sources.checksums import Checksums
from evalchef_pipelines.sources.completion import read_row
from evalchef_pipelines.sources.conversation_query import SIZE, ConversationQuery, query_of_day
from evalchef_pipelines.sources.conversations import MOST_ROWS, assemble, too_large
from evalchef_pipelines.sources.day_read import DayRead, Timeless
from evalchef_pipelines.sources.expressions import (
    BIGQUERY_TIME_KINDS,
    TimeColumn,
    TimeKind,
    is_null,
    time_kind,
    value_at,
)
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.sources.files.reading import read_head
from evalchef_pipelines.sources.formats import read_langfuse_api
from evalchef_pipelines.sources.formats.flaws import not_traffic
from evalchef_pipelines.sources.loading import is_spend_log_table, load_files, parse_columns
from evalchef_pipelines.sources.mapping import ColumnMap, Place, Row, map_columns, never_held
from evalchef_pipelines.sources.paths import find_files
from evalchef_pipelines.sources.query import DayQuery
from evalchef_pipelines.sources.relation import Relation, label_of, open_relation
from evalchef_pipelines.sources.schedule import day_bounds
from evalchef_pipelines.sources.spend_logs import decode_spend_logs, map_spend_logs
from evalchef_pipelines.sources.thresholds import Candidate, Draw, Fetch, SamplingGroup, draw
from evalchef_pipelines.sources.values import as_name, is_bare_date, is_sql_time, to_json

MOST_ARMS = 100
MOST_GROUPS = 2_000
_TIME_EXAMPLES = 100
_COMMON_ITEM_SHARE, _COMMON_ITEM_ROWS = 0.01, 10


class TrafficReader:
    def __init__(self, project: Project, traffic: Traffic) -> None:
        self._project = project
        self._traffic = traffic
        self._loaded: pl.DataFrame | None = None
        self._not_traffic = pl.DataFrame()
        self._time: TimeColumn | None = None
        self._timeless: Timeless | None = None
        self._proven: set[Place] = set()

    def read(self, day: date, fixed: Mapping[str, int], *, grow: bool = False, by_item: bool | None = None) -> DayRead:
        """`fixed` and `grow` are as for `thresholds.draw`, and `by_item` is from the read that fixed them."""
        files = self._file_checksums
        with self.open(day) as (relation, columns):
            time = self.time_column(relation, columns, day)
            if time is None:
                return DayRead(
                    [], {}, Counter(), Timeless(), dict(fixed), by_item, not_traffic=self._not_traffic_on(day)
                )
            timeless = self.count_timeless(relation, time, day)
            query = self._day_query(relation, columns, time, day)
            surveyed = query.survey(2 * self._traffic.per_day + 50) if isinstance(query, ConversationQuery) else None
            counts, without_id = self._count(query, day, surveyed and surveyed[0])
            if by_item is None and counts:
                by_item = query.by_item and not self._has_a_common_item(query, counts)
            query = replace(query, by_item=bool(by_item))
            unfiltered = replace(query.relation, condition=None)
            filtered_out = not counts and bool(self._traffic.where) and _has_a_row(unfiltered, query.window)
            if isinstance(query, ConversationQuery):
                fetch = surveyed[1] if surveyed else partial(query.fetch, content=[SIZE], digested=())
                drawn = self._draw(counts, fetch, fixed, grow=grow)
                rows, others = self._conversations(query, drawn, time, day), self._not_traffic_on(day)
                return DayRead(
                    rows, counts, without_id, timeless, drawn.thresholds, by_item, filtered_out, others, files
                )
            digested = [] if files or self._traffic.is_service else columns.columns()
            drawn = self._draw(
                counts, lambda limits: query.fetch(limits, columns.columns(), digested), fixed, grow=grow
            )
            records = [candidate.record for candidate, _ in drawn.rows]
            self.refuse_empty_columns(relation, columns, records, day)
        # BigQuery bills for a column's every cell, so there we watch only what may still be filled in.
        watched = sorted(checksums.unfilled_columns(columns, records)) if relation.facts else digested
        sums = files or (checksums.of_draw(drawn, counts, without_id.total(), columns, watched) if digested else {})
        rows = [
            # The engine's own text for the id and the arm is what was hashed and counted.
            self._sample([{**row, "arm": candidate.group.arm}], time) | _drawn_as(candidate, weight)
            for row, (candidate, weight) in zip(self.mapped(columns, records), drawn.rows, strict=True)
        ]
        others = self._not_traffic_on(day)
        are_dates = {is_bare_date(time.place.value(record)) for record in records} == {True}
        is_early = day_bounds(day, time.naive_zone) < day_bounds(day, self._project.zone)
        early = are_dates and is_early and time.kind is TimeKind.ISO_TEXT
        return DayRead(rows, counts, without_id, timeless, drawn.thresholds, by_item, filtered_out, others, sums, early)

    def active_on(self, day: date, limit: int) -> set[str]:
        """The conversations that have a row on `day`, wherever they began, and a hash under `limit`."""
        with self.open(day) as (relation, columns):
            time = self.time_column(relation, columns, day)
            query = time and self._day_query(relation, columns, time, day)
            if not isinstance(query, ConversationQuery):
                return set()
            return {name.strip() for name in replace(query, so_far=query.window).names_under(limit)}

    def is_unchanged(self, day: date, fixed: Mapping[str, int], by_item: bool | None, last: Checksums) -> bool:
        """Whether a read would find what the one that gave `last` did. It fetches no text, and scans only the day."""
        if self._file_checksums:
            return self._file_checksums == last
        watched = [name for name in last if name != checksums.KEYS]
        with self.open(day) as (relation, columns):
            time = self.time_column(relation, columns, day)
            if time is None or not set(watched) <= set(columns.columns()):
                return False
            query = replace(self._day_query(relation, columns, time, day), by_item=bool(by_item))
            counts, without_id = self._count(query, day)
            drawn = self._draw(counts, lambda limits: query.fetch(limits, (), watched), fixed)
        return checksums.of_draw(drawn, counts, without_id.total(), columns, watched) == last

    def loaded_ids(self) -> set[str]:
        """Of every trace that has been loaded, whatever its day, and whether or not it is traffic."""
        frames = (self._loaded, self._not_traffic) if self._traffic.format else ()
        return {name for frame in frames if frame is not None and "id" in frame.columns for name in frame["id"]}

    @contextmanager
    def open(self, day: date) -> Iterator[tuple[Relation, ColumnMap]]:
        """An API is asked for `day` alone; any other source holds every day."""
        project, traffic = self._project, self._traffic
        frame = self._from_service(day) if traffic.is_service else self._from_files()
        with open_relation(project, traffic, frame) as relation:
            if is_spend_log_table(traffic):
                columns = map_spend_logs(project, traffic, relation)
            else:
                columns = map_columns(project, traffic, relation.columns, relation.label)
            yield relation.partitioned_by(columns.roles["time"].column), columns

    def mapped(self, columns: ColumnMap, records: list[Row]) -> list[Row]:
        rows = with_amounts([columns.apply(record) for record in records], columns, label_of(self._traffic))
        return decode_spend_logs(rows, records) if is_spend_log_table(self._traffic) else rows

    def declared_time(self, relation: Relation, columns: ColumnMap) -> TimeColumn | None:
        """From BigQuery's schema, which spares a query."""
        place = columns.roles["time"]
        kind = (
            BIGQUERY_TIME_KINDS.get(relation.facts.types[place.column]) if relation.facts and not place.path else None
        )
        return kind and TimeColumn(place, kind, relation.dialect, ZoneInfo(self._traffic.timezone))

    def time_column(self, relation: Relation, columns: ColumnMap, day: date) -> TimeColumn | None:
        """None while the source has no rows."""
        self._time = self._time or self.declared_time(relation, columns)
        if self._time is not None:
            return self._time
        place = columns.roles["time"]
        value = value_at(place, relation.dialect)
        probes = (
            part.select(value).where(is_null(value).not_()).limit(_TIME_EXAMPLES) for part in relation.widening(day)
        )
        examples = next(filter(None, ([row[0] for row in relation.rows(probe)] for probe in probes)), None)
        if examples is None:
            self.refuse_empty_columns(relation, columns, [], day)
            return None
        self._time = TimeColumn(place, time_kind(examples), relation.dialect, ZoneInfo(self._traffic.timezone))
        return self._time

    def count_timeless(self, relation: Relation, time: TimeColumn, day: date) -> Timeless:
        """In the whole source, once. Where another column partitions it, in the partitions around `day`."""
        partition = relation.partition
        is_by_day = partition is not None and Place(partition.name) != time.place
        if self._timeless is None or is_by_day:
            relation = next(relation.widening(day)) if is_by_day else relation
            count = exp.Count(this=exp.Star())
            # A table that is partitioned by its time keeps these rows in a partition of their own.
            among = relation if is_by_day else replace(relation, scanned=None)
            [(timeless,)] = relation.rows(among.select(count).where(time.unusable()))
            known = relation.facts.rows if relation.facts and not is_by_day and relation.condition is None else None
            total = (known or next(relation.rows(relation.select(count)))[0]) if timeless else 0
            self._timeless = Timeless(timeless, total)
        return self._timeless

    def refuse_empty_columns(self, relation: Relation, columns: ColumnMap, records: list[Row], day: date) -> None:
        """The source is searched only for a column in which `records` show no value."""
        # One day of an API cannot show what a column has ever held, and a quiet day is not worth BigQuery's bill.
        if self._traffic.is_service or (relation.facts and not records):
            return
        for setting, place in columns.demanded.items():
            seen = place in self._proven or any(place.value(record) is not None for record in records)
            if seen or _holds_a_value(relation, place, day):
                self._proven.add(place)
            elif records or _has_a_row(relation, exp.true()):
                raise never_held(setting, relation.label)

    def _day_query(self, relation: Relation, columns: ColumnMap, time: TimeColumn, day: date) -> DayQuery:
        return query_of_day(self._traffic, relation, columns, time, day, self._project.zone).located(day)

    def _sample(self, rows: list[Row], time: TimeColumn) -> Row:
        """From an answer's one row, or a conversation's."""
        zone = self._project.zone if is_bare_date(rows[0]["time"]) else time.naive_zone
        return assemble(rows, zone) if self._traffic.unit == "conversation" else read_row(rows[0], zone)

    def _conversations(self, query: ConversationQuery, drawn: Draw, time: TimeColumn, day: date) -> list[Row]:
        chosen = {candidate.id: (candidate, weight) for candidate, weight in drawn.rows}
        found = {name: too_large(one.group.arm) for name, (one, _) in chosen.items() if one.record[SIZE] > MOST_ROWS}
        fetched = query.rows_of(sorted(chosen.keys() - found.keys()))
        records = [record for rows in fetched.values() for record in rows or ()]
        self.refuse_empty_columns(query.relation, query.columns, records, day)
        mapped = iter(self.mapped(query.columns, records))
        for name, rows in fetched.items():
            found[name] = (
                self._sample([next(mapped) for _ in rows], time) if rows else too_large(chosen[name][0].group.arm)
            )
        return [row | _drawn_as(*chosen[name]) | {"conversation": as_name(name)} for name, row in found.items()]

    def _draw(
        self, counts: Mapping[SamplingGroup, int], fetch: Fetch, fixed: Mapping[str, int], *, grow: bool = False
    ) -> Draw:
        per_stratum = self._traffic.min_per_slice if self._traffic.stratify else None
        return draw(counts, fetch, per_arm=self._traffic.per_day, per_stratum=per_stratum, fixed=fixed, grow=grow)

    @cached_property
    def _file_checksums(self) -> Checksums:
        """Taken before the files are read. Empty for other sources, and with a `where`, which may read more."""
        path = None if self._traffic.where else self._traffic.path
        return checksums.of_files(find_files(self._project, path)) if path else {}

    def _count(
        self, query: DayQuery, day: date, found: list[Sequence[Any]] | None = None
    ) -> tuple[dict[SamplingGroup, int], Counter[str]]:
        found = list(query.relation.rows(query.counts(MOST_GROUPS + 1))) if found is None else found
        if len({row[0] for row in found}) > MOST_ARMS:
            arm = to_json(self._traffic.columns.arm or "arm")
            raise InputError(
                f"evalchef.toml: [traffic.columns] arm = {arm} has over {MOST_ARMS} values "
                f"on {day}, which is the limit. Name the column that holds the model or the app's version."
            )
        if len(found) > MOST_GROUPS:
            raise InputError(
                f'evalchef.toml: [traffic] stratify = "{self._traffic.stratify}" makes over {MOST_GROUPS:,} groups '
                f"of arm and value on {day}, which is the limit. Choose a column with fewer values."
            )
        counts = {SamplingGroup(arm, stratum): with_id for arm, stratum, _, with_id in found if with_id}
        return counts, sum((Counter({arm: rows - with_id}) for arm, _, rows, with_id in found), Counter())

    def _has_a_common_item(self, query: DayQuery, counts: Mapping[SamplingGroup, int]) -> bool:
        """Taken whole or not at all, such an item would swamp the sample, or be missing from it every day."""
        rows: Counter[str] = Counter()
        for group, count in counts.items():
            rows[group.arm] += count
        return any(
            rows[arm] > self._traffic.per_day and size >= max(_COMMON_ITEM_ROWS, _COMMON_ITEM_SHARE * rows[arm])
            for arm, size in list(query.relation.rows(query.commonest_items()))
        )

    def _from_files(self) -> pl.DataFrame | None:
        """None for a database, and for Parquet files, which DuckDB queries in place."""
        project, traffic = self._project, self._traffic
        if traffic.path is None or self._loaded is not None:
            return self._loaded
        if traffic.format is None and self._is_queried_in_place():
            return None
        frame = self._only_traffic(load_files(project, traffic))
        self._loaded = parse_columns(frame, traffic, map_columns(project, traffic, frame.columns, label_of(traffic)))
        return self._loaded

    def _from_service(self, day: date) -> pl.DataFrame:
        reach = timedelta(days=self._traffic.conversation_days * (self._traffic.unit == "conversation"))
        start, end = day_bounds(day - reach, self._project.zone)[0], day_bounds(day + reach, self._project.zone)[1]
        return self._only_traffic(read_langfuse_api(*self._traffic.service_access(), start, end))

    def _is_queried_in_place(self) -> bool:
        """Parquet files are, unless their times are text such as 11/13/2026, by which SQL cannot select a day."""
        files = find_files(self._project, str(self._traffic.path))
        if not all(file.suffix == ".parquet" for file in files):
            return False
        head = Columns(read_head(files[0]))
        name = head.find(self._traffic.columns.time or "time")
        return name is None or is_sql_time(head.text(name).drop_nulls().to_list())

    def _only_traffic(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Before rows are counted, since a judge's model would otherwise look like a new arm."""
        is_other = not_traffic(frame)
        self._not_traffic = frame.filter(is_other)
        return frame.filter(~is_other)

    def _not_traffic_on(self, day: date) -> int:
        if self._not_traffic.is_empty():
            return 0
        return int(self._not_traffic["time"].is_between(*day_bounds(day, self._project.zone), closed="left").sum())


def _drawn_as(candidate: Candidate, weight: float) -> Row:
    return {"id": as_name(candidate.id), "weight": weight, "repeat": 0}


def _holds_a_value(relation: Relation, place: Place, day: date) -> bool:
    # Not every engine can count from the end of a list, but a list with a last entry has a first.
    backwards = [index for index, step in enumerate(place.path) if isinstance(step, int) and step < 0]
    reachable = replace(place, path=(*place.path[: backwards[0]], 0)) if backwards else place
    is_filled = is_null(value_at(reachable, relation.dialect, scalar=False)).not_()
    try:
        return any(_has_a_row(part, is_filled) for part in relation.widening(day))
    except ScanLimitError:
        return True  # too dear to disprove


def _has_a_row(relation: Relation, condition: exp.Expr) -> bool:
    return bool(list(relation.rows(relation.select(exp.Literal.number(1)).where(condition).limit(1))))
