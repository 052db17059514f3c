"""Samples days of traffic into the store. A day's sample only grows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import polars as pl

from evalchef_pipelines.config.sources import Traffic
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.cleaning import clean, is_structural, text_readable
from evalchef_pipelines.sources.completion import UNKNOWN_ARM, samples_frame
from evalchef_pipelines.sources.conversations import TOO_LARGE
from evalchef_pipelines.sources.day_read import DayRead, Timeless
from evalchef_pipelines.sources.earlier import StoredDays
from evalchef_pipelines.sources.expectations import expect
from evalchef_pipelines.sources.feedback import read_feedback
from evalchef_pipelines.sources.formats import TRACE_FORMATS
from evalchef_pipelines.sources.formats.flaws import FLAWS, SPANS_ARMS, reason_to_leave_out
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.misread import READER_VERSION, is_by_older_reader, is_misread
from evalchef_pipelines.sources.open_conversations import resumed_days, without_open
from evalchef_pipelines.sources.reader import TrafficReader
from evalchef_pipelines.sources.reads import note_read
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.sources.report import ExpectationResult, SampleReport, last_report
from evalchef_pipelines.sources.schedule import lookback_end, was_read_early
from evalchef_pipelines.sources.storing import check_and_store, stored_entry
from evalchef_pipelines.sources.unusable import count_unusable
from evalchef_pipelines.store import SAMPLES, Entry, Store, traffic_part

_NEARBY_DAYS = 7
_ROW_KEY = ["id", "arm"]
_TEXT_COLUMNS = ("input", "output", "context", "reference", "text_hash", "transcript")


def sample_day(store: Store, day: date) -> SampleReport:
    return sample_days(store, [day])[0]


def sample_days(store: Store, days: Iterable[date], *, correct: bool = True) -> list[SampleReport]:
    """As `sample_day` for each, but files are loaded once. A day with a fault does not stop the others.

    Without `correct`, rows that an earlier release misread keep their stored text, so that none is judged again.
    """
    days = list(days)
    sampler = _Sampler(store, {traffic_part(day) for day in days if correct})
    return [sampler.sample(day) for day in days]


class _Sampler:
    def __init__(self, store: Store, to_correct: set[str]) -> None:
        traffic = store.project.config.traffic
        if traffic is None:
            raise InputError("evalchef.toml has no [traffic], so there are no days to sample. Add it.")
        self._store = store
        self._traffic = traffic
        self._to_correct = to_correct
        self._reader = TrafficReader(store.project, traffic)
        self._redactor = Redactor(store.project, traffic)
        self._keys_by_file: dict[str, set[tuple[Any, ...]]] = {}
        self._days = StoredDays(store, traffic, self._redactor)
        self._days.tidy()

    def sample(self, day: date) -> SampleReport:
        with self._store.locks.hold(f"sample/{traffic_part(day)}"):
            if unchanged := self._unchanged(day):
                return unchanged
            report = self._sample(day)
        for earlier in resumed_days(self._store, self._traffic, self._reader, day, self._redactor.identifier):
            self.sample(earlier)
        return report

    def _unchanged(self, day: date) -> SampleReport | None:
        """The last read's report, if this one would find the same. A day's last read, and one asked for, are whole."""
        store, part, read_at = self._store, traffic_part(day), self._store.now()
        entry, last = stored_entry(store, part), last_report(store, part)
        if part in self._to_correct or entry is None or last is None or last.fault:
            return None
        if was_read_early(store, entry) or self._days.kept_aside(part):
            return None
        then = entry.summary
        is_settled = read_at >= lookback_end(store.project, self._traffic, day)
        is_sound = then.get("checksums") and then["settled"] == is_settled
        if (
            not is_sound
            or then["versions"] != self._days.notes["versions"]
            or not store.tables.blobs.exists(entry.path)
        ):
            return None
        if not self._reader.is_unchanged(day, then["thresholds"], then["by_item"], then["checksums"]):
            return None
        store.tables.annotate(entry, summary={**then, "read_at": read_at.isoformat()})
        note_read(store, part)
        return replace(last, changed=False)

    def _sample(self, day: date) -> SampleReport:
        store, traffic, part = self._store, self._traffic, traffic_part(day)
        read_at = store.now()
        present, kept = stored_entry(store, part), self._days.kept_aside(part)
        entry = kept or (present if present and self._days.is_ours(present) else None)
        before = entry.summary if entry and self._days.is_drawn_alike(entry) else {}
        before = {} if entry and not entry.rows and was_read_early(store, entry) else before
        quotas = [traffic.per_day, traffic.min_per_slice]
        grow = any(now > then for now, then in zip(quotas, before.get("quotas", quotas), strict=True))
        read = self._reader.read(day, before.get("thresholds", {}), grow=grow, by_item=before.get("by_item"))
        was_deleted = not read.counts and not read.filtered_out
        read = without_open(read, traffic, read_at)
        remarks = read_feedback(read.rows, traffic.feedback_scale)

        rows, dropped = self._usable(day, read)
        if read.were_a_day_early:
            entry = None if entry and is_by_older_reader(entry) else entry  # its rows are the next day's
            previous = stored_entry(store, traffic_part(day - timedelta(days=1)))
            if previous and is_by_older_reader(previous) and "id_of_another_day" in dropped:
                dropped["stored_a_day_early"] = dropped.pop("id_of_another_day")
        frame = samples_frame(({**row, "day": day} for row in rows), "traffic")
        source_rows: Counter[str] = Counter()
        for group, count in read.counts.items():
            source_rows[group.arm] += count
        # What a source has since deleted cannot be drawn again, so it is kept even under new settings.
        reader = READER_VERSION
        if entry is not None and (before or was_deleted) and store.tables.blobs.exists(entry.path):
            stored = self._days.rows_of(entry)
            if is_by_older_reader(entry) and part not in self._to_correct:
                frame, reader = self._as_first_read(frame, stored, entry)
            else:
                stored = self._without_left_out(stored, frame, read, was_misread=is_by_older_reader(entry))
            frame, gone = _merge(frame, stored)
            for arm, weight in gone.group_by("arm").agg(pl.col("weight").sum()).iter_rows():
                source_rows[arm] += round(weight)

        sampled = Counter(frame["arm"])
        arms = {arm: {"source_rows": source_rows[arm], "sampled": sampled[arm]} for arm in sorted(source_rows)}
        findings = (
            self._ids_usable(read, dropped),
            times_usable(traffic, read.timeless),
            self._volume(day, source_rows.total() + read.without_id.total() + read.still_open),
            self._sample_size(read),
            *text_readable(read.rows),
            *remarks,
        )
        summary = {
            "read_at": read_at.isoformat(),
            "settled": read_at >= lookback_end(store.project, traffic, day) and not read.still_open,
            "reader": reader,
            **self._days.notes,
            "quotas": quotas,
            "unusable": count_unusable(read.rows, self._redactor, no_id=read.without_id, no_time=_timeless_share(read)),
            "thresholds": read.thresholds,
            "by_item": read.by_item,
            "checksums": read.checksums,
        }
        report = SampleReport(part, arms, dict(sorted(dropped.items())), findings)
        self._days.set_aside(present)
        report = check_and_store(store, traffic, frame, report, lambda: expect(traffic, read.rows), summary)
        if kept and report.fault is None:
            store.tables.drop(kept)
        return report

    def _as_first_read(self, fresh: pl.DataFrame, stored: pl.DataFrame, entry: Entry) -> tuple[pl.DataFrame, int]:
        """The rows with the text that they were judged on, and the version of the reader that the day then has."""
        kept = stored.drop_nulls("output")
        if self._traffic.format not in TRACE_FORMATS:
            kept = kept.filter(pl.Series(map(is_misread, kept.iter_rows(named=True)), dtype=pl.Boolean))
        kept = kept.select(*_ROW_KEY, *_TEXT_COLUMNS)
        version = READER_VERSION if kept.is_empty() else entry.summary.get("reader", 1)
        return fresh.update(kept, on=_ROW_KEY, include_nulls=True), version

    def _without_left_out(
        self, stored: pl.DataFrame, fresh: pl.DataFrame, read: DayRead, *, was_misread: bool
    ) -> pl.DataFrame:
        """A stored row that the source still has, but that is no sample of this day, has not been deleted: it goes."""
        known = {row["id"] for row in read.rows if reason_to_leave_out(row[FLAWS])}
        known |= self._reader.loaded_ids() if was_misread else set()
        ids = pl.Series([self._redactor.identifier(name) for name in known], dtype=pl.String)
        is_left_out = pl.col("id").is_in(ids.implode())
        if was_misread:
            return stored.filter(~is_left_out)
        # A conversation that has gone on to another arm, or past the limits, is no longer what was stored of it.
        has_no_answer = pl.col("output").is_null() | pl.col("id").is_in(self._outgrown(read).implode())
        is_waiting = has_no_answer & ~pl.col("id").is_in(fresh["id"].implode())
        return stored.filter(~(is_left_out & is_waiting))

    def _outgrown(self, read: DayRead) -> pl.Series:
        names = (row["id"] for row in read.rows if not {SPANS_ARMS, TOO_LARGE}.isdisjoint(row[FLAWS]))
        return pl.Series(map(self._redactor.identifier, names), dtype=pl.String)

    def _usable(self, day: date, read: DayRead) -> tuple[list[Row], Counter[str]]:
        """Cleaned and redacted."""
        # Engines return rows in any order, and the same one of two duplicates must win each time.
        kept, dropped = clean(sorted(read.rows, key=lambda row: (str(row["time"]), repr(row))))
        taken = self._keys_of_nearby_days(day)
        rows = [row for row in map(self._redactor.row, kept) if (row["id"], row["arm"]) not in taken]
        dropped.update(
            id_of_another_day=len(kept) - len(rows), no_id=read.without_id.total(), no_time=read.timeless.rows
        )
        dropped.update(not_traffic=read.not_traffic, still_open=read.still_open)
        return rows, +dropped

    def _keys_of_nearby_days(self, day: date) -> set[tuple[Any, ...]]:
        """A sample's key does not include its day, so a retry across midnight must not be stored twice."""
        offsets = [offset for offset in range(-_NEARBY_DAYS, _NEARBY_DAYS + 1) if offset]
        parts = [traffic_part(day + timedelta(days=offset)) for offset in offsets]
        known, tables = self._keys_by_file, self._store.tables
        self._keys_by_file = {}
        for entry in tables.entries(SAMPLES, parts):
            if entry.part in self._to_correct and is_by_older_reader(entry) and self._traffic.timezone != "UTC":
                continue  # its times may have been taken for UTC, and so its rows may be this day's
            if entry.path in known:
                self._keys_by_file[entry.path] = known[entry.path]
            elif self._days.is_drawn_alike(entry) and tables.blobs.exists(entry.path):
                self._keys_by_file[entry.path] = set(tables.read(SAMPLES, [entry.part], columns=_ROW_KEY).iter_rows())
        return set().union(*self._keys_by_file.values())

    def _ids_usable(self, read: DayRead, dropped: Counter[str]) -> ExpectationResult:
        name, most = self._traffic.columns.id or "id", self._traffic.max_unusable
        total = sum(read.counts.values()) + read.without_id.total()
        clashing = dropped["clashing_id"] + dropped["id_of_another_day"]
        missing = f'{read.without_id.total():,} of {total:,} rows have no id in "{name}"'
        shared = f"{clashing:,} of the {len(read.rows):,} rows read share an id with a different row"
        if is_structural(read.without_id.total(), total, most):
            fix = "Name a column that every row has under [traffic.columns] id, or leave these rows out with where."
            return ExpectationResult("ids_usable", False, True, f"{missing}. {fix}")
        if is_structural(clashing, len(read.rows), most):
            fix = f'"{name}" does not identify a row. Name a column that does under [traffic.columns] id.'
            return ExpectationResult("ids_usable", False, True, f"{shared}, so {fix}")
        return ExpectationResult("ids_usable", True, True, f"{missing}, and {shared}.")

    def _volume(self, day: date, rows: int) -> ExpectationResult:
        enough = rows >= self._traffic.min_rows
        shortfall = "" if enough else f", fewer than min_rows = {self._traffic.min_rows}"
        detail = f"The source has {rows:,} rows on {day}{shortfall}." if rows else f"There is no traffic on {day}."
        return ExpectationResult("volume", enough, False, detail)

    def _sample_size(self, read: DayRead) -> ExpectationResult:
        lifted = len(read.counts) * self._traffic.min_per_slice if self._traffic.stratify else 0
        planned = len({group.arm for group in read.counts}) * self._traffic.per_day + lifted
        detail = f"{len(read.rows):,} rows were drawn, where the settings plan for {planned:,}."
        if len(read.rows) <= 3 * planned:
            return ExpectationResult("sample_size", True, False, detail)
        cause = "Most of the day landed after its first read, many rows share an item, or per_day was lowered."
        return ExpectationResult("sample_size", False, False, f"{detail} {cause}")


def _timeless_share(read: DayRead) -> dict[str, float]:
    """Rows with no time are taken to fall on each day in proportion to its traffic."""
    return {UNKNOWN_ARM: sum(read.counts.values()) * read.timeless.rows / max(read.timeless.of - read.timeless.rows, 1)}


def times_usable(traffic: Traffic, timeless: Timeless) -> ExpectationResult:
    name = traffic.columns.time or "time"
    detail = f'{timeless.rows:,} rows of the source have no usable time in "{name}", and belong to no day.'
    if not is_structural(timeless.rows, timeless.of, traffic.max_unusable):
        return ExpectationResult("times_usable", True, True, detail)
    return ExpectationResult(
        "times_usable",
        False,
        True,
        f"{detail} It has {timeless.of:,} in all. Under [traffic.columns] time, name a column of timestamps, "
        "Unix times or text such as 2026-11-01T09:30:00Z, or leave these rows out with where.",
    )


def _merge(fresh: pl.DataFrame, stored: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The day's rows, and those of them that are no longer in the source.

    A row takes the source's latest text, unless the source has since erased its answer.
    """
    unanswered = fresh.filter(pl.col("output").is_null(), pl.col("error").is_null()).select(*_ROW_KEY, "weight")
    erased = stored.filter(pl.col("output").is_not_null()).drop("weight").join(unanswered, on=_ROW_KEY)
    # A row that was logged before its arm was known has not gone: it now belongs to that arm.
    is_superseded = pl.col("output").is_null() | pl.col("id").is_in(fresh["id"].implode())
    has_moved = (pl.col("arm") == UNKNOWN_ARM) & is_superseded
    gone = stored.filter(~has_moved).join(fresh, on=_ROW_KEY, how="anti")
    return pl.concat([fresh.join(erased, on=_ROW_KEY, how="anti"), erased.select(fresh.columns), gone]), gone
