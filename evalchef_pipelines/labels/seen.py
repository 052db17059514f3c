"""Answers that a person has seen with their verdicts. A label of theirs on one is not blind, and counts nowhere."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta

import polars as pl

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.labels.plans import draw, single_units
from evalchef_pipelines.labels.storage import DIAGNOSTIC, SEEN, items_with_labels, save_label
from evalchef_pipelines.store import RecordKind, Store

REMEMBERED = timedelta(days=7)
"""After this, the answer may be given to them. Otherwise a team of one could never finish a plan that drew it."""


@dataclass(frozen=True)
class SeenTexts:
    days: dict[str, date] = field(default_factory=dict)
    """By the text's hash, when it was last shown."""


_KIND = RecordKind("seen_texts", SeenTexts)


def seen_by(store: Store, person: str) -> dict[str, date]:
    stored, since = store.records.get(_KIND, person) or SeenTexts(), store.today() - REMEMBERED
    return {text: day for text, day in stored.days.items() if day >= since}


def note_seen(store: Store, person: str, text_hashes: Iterable[str]) -> None:
    with store.locks.hold("seen_texts"):
        store.records.put(_KIND, person, SeenTexts(seen_by(store, person) | dict.fromkeys(text_hashes, store.today())))


def label_seen(store: Store, row: pl.DataFrame, verdict: str, *, labeller: str, note: str) -> None:
    """`row` is one of `judged_samples`."""
    unit = single_units(row.with_columns(text_hash=SEEN + pl.col("text_hash")))
    series = f"{DIAGNOSTIC}{SEEN}{digest(unit['unit'][0])[:12]}"
    draw(store, series, unit, 1)
    save_label(store, items_with_labels(store, [series])["label_id"][0], verdict, labeller=labeller, note=note)
