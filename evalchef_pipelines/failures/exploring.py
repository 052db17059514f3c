"""Finds stored answers by day, arm, slice, criterion, mode, text and disagreement, newest first."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.failures.rows import notes_and_verdicts
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.labels.screens import texts_waiting
from evalchef_pipelines.labels.seen import label_seen, note_seen
from evalchef_pipelines.labels.weekly import judged_samples
from evalchef_pipelines.model.inputs import question_of
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLES, Entry, Store, day_of, origin_of
from evalchef_pipelines.store.schemas.failure_modes import SORTED_FAILURES, FailureMode, mode_list

PAGE = 20
UNEXPLAINED = "none"

# One request reads no further than this, and the page offers to go on from there.
_MOST_ROWS = 250_000
_MOST_PARTS = 60
_KEY = ["id", "arm", "repeat"]


@dataclass(frozen=True)
class RowFilter:
    """Each is as it was typed, and empty for any."""

    origin: str = ""
    first: str = ""
    last: str = ""
    arm: str = ""
    slice: str = ""
    """`COLUMN=VALUE`, or a value of any column."""
    verdict: str = ""
    """`pass`, `fail`, or `disagree` where people's differs from the judge's."""
    criterion: str = ""
    mode: str = ""
    text: str = ""


@dataclass(frozen=True)
class FoundRows:
    rows: list[dict[str, Any]]
    after: str
    """Where the next page begins. Empty at the end."""
    searched: int
    hidden: int
    """Matches that wait for a blind label."""


class Explorer:
    def __init__(self, store: Store, person: str) -> None:
        self._store, self._person, self.pin, self._modes = store, person, current_pin(store), mode_list(store)
        self._people, self._entries = notes_and_verdicts(store), store.tables.entries(SAMPLES)

    @property
    def arms(self) -> list[str]:
        return sorted({arm for entry in self._entries for arm in entry.summary.get("arms", ())})

    @property
    def modes(self) -> list[FailureMode]:
        return self._modes.live

    def find(self, wanted: RowFilter, after: str = "") -> FoundRows:
        offset, _, start = after.partition(" ")
        found: list[dict[str, Any]] = []
        skip, searched, hidden = int(offset) if offset.isdecimal() else 0, 0, 0
        waiting, after = list(texts_waiting(self._store)), ""
        for number, entry in enumerate(self._parts(wanted, start)):
            if len(found) == PAGE or searched >= _MOST_ROWS or number == _MOST_PARTS:
                after = f"0 {entry.part}"
                break
            rows, searched = self._matches(entry, wanted), searched + entry.rows
            is_waiting = pl.col("text_hash").is_in(waiting)
            hidden, rows = hidden + len(rows.filter(is_waiting)), rows.filter(~is_waiting).slice(skip)
            if len(taken := rows.head(PAGE - len(found))):
                whole = judged_samples(self._store, [entry.part], self.pin.id).join(taken, on=_KEY, how="semi")
                found += self._described(whole, entry.part)
            if len(rows) > len(taken):
                after = f"{skip + len(taken)} {entry.part}"
                break
            skip = 0
        note_seen(self._store, self._person, [row["text_hash"] for row in found])
        return FoundRows(found, after, searched, hidden)

    def read(self, part: str, text_hash: str) -> dict[str, Any]:
        """One row, with its `criteria`."""
        row = self._row(part, text_hash)
        note_seen(self._store, self._person, [text_hash])
        scores = self._store.tables.read(CRITERIA, [part], pin=self.pin.id).join(row, on=_KEY, how="semi")
        return self._described(row, part)[0] | {"criteria": scores.to_dicts()}

    def label(self, part: str, text_hash: str, verdict: str, note: str) -> None:
        if verdict not in ("pass", "fail"):
            raise InputError("Choose pass or fail.")
        label_seen(self._store, self._row(part, text_hash), verdict, labeller=self._person, note=note)

    def _row(self, part: str, text_hash: str) -> pl.DataFrame:
        row = judged_samples(self._store, [part], self.pin.id).filter(text_hash=text_hash).drop_nulls("input").head(1)
        if row.is_empty():
            raise InputError("That answer is no longer stored. Search again.")
        if text_hash in texts_waiting(self._store):
            raise InputError("That answer waits for a blind label, so its verdict is not shown yet.")
        return row

    def _parts(self, wanted: RowFilter, start: str) -> Iterator[Entry]:
        for entry in reversed(self._entries):
            day = str(day_of(entry.part) or "")
            is_in_days = (not wanted.first or day >= wanted.first) and (not wanted.last or "" < day <= wanted.last)
            has_arm = not wanted.arm or wanted.arm in entry.summary.get("arms", [wanted.arm])
            is_wanted = is_in_days and has_arm and wanted.origin in ("", origin_of(entry.part))
            if is_wanted and not entry.summary.get("pruned") and (not start or entry.part <= start):
                yield entry

    def _matches(self, entry: Entry, wanted: RowFilter) -> pl.DataFrame:
        """Only the columns that the filters need are read."""
        tables, part, texts = self._store.tables, [entry.part], ["input", "output"] * bool(wanted.text)
        rows = tables.read(SAMPLES, part, columns=[*_KEY, "text_hash", *texts, *["slices"] * bool(wanted.slice)])
        rows = rows.filter(arm=wanted.arm) if wanted.arm else rows
        if wanted.slice:
            column, _, value = map(str.strip, wanted.slice.rpartition("="))
            has = [text for text in rows["slices"].drop_nulls().unique() if _has(json.loads(text), column, value)]
            rows = rows.filter(pl.col("slices").is_in(has))
        if wanted.verdict or wanted.text:
            columns = [*_KEY, "passed", *["reason"] * bool(wanted.text)]
            rows = rows.join(tables.read(JUDGEMENTS, part, pin=self.pin.id, columns=columns), on=_KEY, how="left")
        if wanted.text:
            pattern = f"(?i){pl.escape_regex(wanted.text)}"
            rows = rows.filter(pl.any_horizontal(pl.col("id", "reason", *texts).str.contains(pattern)))
        if wanted.verdict == "disagree":
            rows = rows.join(self._people, on="text_hash").filter(pl.col("by_people") != pl.col("passed"))
        elif wanted.verdict:
            rows = rows.filter(passed=wanted.verdict == "pass")
        if wanted.criterion:
            scores = tables.read(CRITERIA, part, pin=self.pin.id, columns=[*_KEY, "name", "passed"])
            rows = rows.join(scores.filter(name=wanted.criterion, passed=False), on=_KEY, how="semi")
        if wanted.mode:
            rows = rows.join(self._sorted(entry.part).filter(mode=wanted.mode), on=_KEY, how="semi")
        return rows.select(*_KEY, "text_hash").sort(_KEY)

    def _sorted(self, part: str) -> pl.DataFrame:
        stored = self._store.records.get(SORTED_FAILURES, part)
        if stored is None or stored.pin != self.pin.id:
            return SAMPLES.empty().select(_KEY).with_columns(mode=pl.lit(""))
        mode = pl.col("sorted_as").replace_strict(self._modes.shown_as(), default=UNEXPLAINED, return_dtype=pl.String)
        return stored.frame().drop_nulls().select(*_KEY, mode=mode)

    def _described(self, rows: pl.DataFrame, part: str) -> list[dict[str, Any]]:
        rows = rows.join(self._sorted(part), on=_KEY, how="left").join(self._people, on="text_hash", how="left")
        names = {mode.id: mode.name for mode in self.modes}
        return [
            row
            | {"mode": names.get(row["mode"]), "question": question_of(row["input"])}
            | {"slices": json.loads(row["slices"] or "{}")}
            for row in rows.sort(_KEY).iter_rows(named=True)
        ]


def _has(slices: dict[str, Any], column: str, value: str) -> bool:
    return any(str(own).casefold() == value.casefold() for name, own in slices.items() if column in ("", name))
