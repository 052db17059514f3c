"""Keeps the days of an earlier source apart from those of the present one, and brings them back with it."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.sources import Traffic
from evalchef_pipelines.model.versions import UNKNOWN
from evalchef_pipelines.sources.completion import samples_frame, typed
from evalchef_pipelines.sources.redaction import Redactor, redaction_rules
from evalchef_pipelines.sources.schedule import was_read_early
from evalchef_pipelines.sources.versions import address_version, note_versions, traffic_versions
from evalchef_pipelines.store import EARLIER_SAMPLES, QUALITY, SAMPLES, Entry, Store, traffic_part

_PLACE = {"path", "table", "query", "where", "format"}
_NAME_LENGTH = 12


@dataclass(frozen=True)
class SourceIdentity:
    """The digests by which a stored day is known to be from a source."""

    selection: str
    """With another, the rows stored so far are not a sample of the same thing."""
    origin: str
    """With another, or at another address, they are not even answers from the same source."""
    address: str | None

    @staticmethod
    def of(project: Project, traffic: Traffic) -> "SourceIdentity":
        chosen, columns = traffic.model_dump(include=_PLACE | {"seed", "stratify", "timezone"}), traffic.columns
        keys = columns.model_dump(include={"id", "time", "arm", "item"})
        unit = [traffic.unit, columns.conversation] * (traffic.unit != "answer")
        texts = (columns.input or columns.messages, columns.output)
        return SourceIdentity(
            selection=digest([chosen, keys, project.config.project.timezone, *unit]),
            origin=digest([traffic.model_dump(include=_PLACE), *texts, *unit]),
            address=address_version("address", traffic).get("address"),
        )

    def gave(self, entry: Entry) -> bool:
        """Release 0.1.0 noted neither origin nor address. There, another selection counts as another source."""
        summary = entry.summary
        is_there = "versions" not in summary or self.address in (UNKNOWN, summary["versions"].get("address"))
        if "origin" in summary:
            return is_there and summary["origin"] == self.origin
        return is_there and summary.get("selection", self.selection) == self.selection


def identities(project: Project) -> list[SourceIdentity]:
    """Of the present source, and of the place that it is declared to have moved from."""
    traffic = project.config.traffic
    places = [traffic, traffic.before_move()] if traffic else []
    return [SourceIdentity.of(project, place) for place in places if place]


def of_other_sources(project: Project, entries: Iterable[Entry]) -> list[Entry]:
    ours = identities(project)
    return [entry for entry in entries if entry.rows and not any(source.gave(entry) for source in ours)]


class StoredDays:
    """The stored days of traffic, as a run that reads the present source finds them."""

    def __init__(self, store: Store, traffic: Traffic, redactor: Redactor) -> None:
        for place in filter(None, (traffic, traffic.before_move())):
            for secret in filter(None, (place.url, place.public_key)):
                secret.reveal()  # raises if a variable is not set, which would match any address
        self._store = store
        self._redactor = redactor
        self._sources = identities(store.project)
        self._versions = traffic_versions(store.project, traffic)
        self._redaction = digest(redaction_rules(store.project, traffic))
        present = self._sources[0]
        self._source_notes = {"versions": self._versions, "origin": present.origin, "selection": present.selection}
        self.notes = {**self._source_notes, "redaction": self._redaction}
        """For the summary of a day that is written now."""

    def is_ours(self, entry: Entry) -> bool:
        return any(source.gave(entry) for source in self._sources)

    def is_drawn_alike(self, entry: Entry) -> bool:
        return any(one.gave(entry) and one.selection == entry.summary.get("selection") for one in self._sources)

    def rows_of(self, entry: Entry) -> pl.DataFrame:
        """Under today's rules of redaction, which must also reach the rows that the source no longer has."""
        table = SAMPLES if entry.table_name == SAMPLES.name else EARLIER_SAMPLES
        rows = self._store.tables.read_entry(table, entry, list(SAMPLES.columns))
        if entry.summary.get("redaction") == self._redaction or entry.summary.get("pruned"):
            return rows
        return samples_frame((self._redactor.row(typed(row)) for row in rows.iter_rows(named=True)), "traffic")

    def kept_aside(self, part: str) -> Entry | None:
        """What this source gave for the day, before another took its place."""
        return next(filter(self.is_ours, self._store.tables.entries(EARLIER_SAMPLES, [part])), None)

    def set_aside(self, entry: Entry | None) -> bool:
        """Copies the day to `earlier_samples` if another source gave it. The caller then replaces it in `samples`."""
        if entry is None:
            return False
        tables, is_other = self._store.tables, bool(entry.rows) and not self.is_ours(entry)
        for earlier in tables.entries(EARLIER_SAMPLES, [entry.part]):
            if earlier.summary.get("redaction") != self._redaction and not self.is_ours(earlier):
                self._copy(earlier)
        if is_other:
            self._copy(entry)
            for measured in tables.entries(QUALITY, [entry.part]):
                tables.drop(measured)
        return is_other

    def _copy(self, entry: Entry) -> None:
        tables, summary = self._store.tables, {**entry.summary, "redaction": self._redaction}
        source = [summary.get("origin", summary.get("selection")), summary.get("versions", {}).get("address")]
        name = digest(source)[:_NAME_LENGTH]
        if tables.blobs.exists(entry.path):
            rows = self.rows_of(entry).with_columns(source=pl.lit(name))
            tables.write(EARLIER_SAMPLES, entry.part, rows, pin=name, source=entry.source, summary=summary)

    def tidy(self) -> None:
        """Brings up to date the days that the run may not read."""
        store, present = self._store, self._sources[0]
        start, earlier = store.project.config.project.start, parts_set_aside(store)
        note_versions(store, "traffic/", self._versions)
        for entry in store.tables.entries(SAMPLES, prefix="traffic/"):
            is_never_read = entry.summary.get("pruned") or (start and entry.part < traffic_part(start))
            notes: dict[str, object] = {}
            if present.gave(entry) and "origin" not in entry.summary:
                notes["origin"] = present.origin
            if is_never_read and self.is_ours(entry) and not present.gave(entry):
                notes |= self._source_notes  # it has moved
            if was_read_early(store, entry) and not is_never_read and "read_early" not in entry.summary:
                notes["read_early"] = True  # or it would look sound once the clock has caught up
            if notes:
                store.tables.annotate(entry, summary=entry.summary | notes)
            if is_never_read and (entry.part in earlier or not self.is_ours(entry)):
                with store.locks.hold(f"sample/{entry.part}"):
                    self._exchange(entry)

    def _exchange(self, entry: Entry) -> None:
        """Gives a day that is never read again the rows that this source once had for it, or none."""
        tables, kept = self._store.tables, self.kept_aside(entry.part)
        was_other = self.set_aside(entry)
        if kept:
            tables.write(SAMPLES, entry.part, self.rows_of(kept), source=kept.source, summary=kept.summary | self.notes)
            tables.drop(kept)
        elif was_other:
            tables.write(SAMPLES, entry.part, SAMPLES.empty(), summary=entry.summary | self.notes | {"arms": {}})


def parts_set_aside(store: Store) -> set[str]:
    return {entry.part for entry in store.tables.entries(EARLIER_SAMPLES)}


def texts_set_aside(store: Store, parts: Iterable[str]) -> pl.Series:
    """In these parts, the hashes of the texts that only an earlier source had."""
    wanted = sorted(parts_set_aside(store).intersection(parts))
    earlier, present = (store.tables.read(table, wanted, columns=["text_hash"]) for table in (EARLIER_SAMPLES, SAMPLES))
    return earlier.join(present, on="text_hash", how="anti")["text_hash"]
