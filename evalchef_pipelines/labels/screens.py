"""The queue of labels as one person works through it: what waits, what is on screen, and answering and undoing."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.labels.assignments import (
    SKIP,
    Action,
    Assignments,
    LabellerSession,
    LabellerStep,
    QueueEntry,
    assignments_of,
    erase_typed_text,
    session_of,
)
from evalchef_pipelines.labels.seen import seen_by
from evalchef_pipelines.labels.storage import (
    OF_NO_COMPARISON,
    SEEN,
    Item,
    all_labels,
    as_shown,
    disputed_items,
    open_items,
    save_label,
)
from evalchef_pipelines.serialising import json_value
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.sql.labels import label_items, label_plans, labels

QUEUE = "labels"
_SECOND_OPINION_WITHIN = timedelta(days=7)
_IDS_AT_ONCE = 5000


@dataclass(frozen=True)
class GivenLabel:
    key: str
    answer: str
    """A verdict, a preference or `SKIP`. Empty where it follows from `marks`."""
    note: str = ""
    criterion: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class WaitingLabels:
    """What one person could label. Each text is there once, since its label counts wherever it was drawn."""

    items: dict[str, Item]
    entries: list[QueueEntry]
    disputed: frozenset[str]
    second_opinions: frozenset[str]
    routine: frozenset[str]
    """Those that check the judge, and that no comparison asks for. These three hold keys of `items`."""
    seen_by_them: int
    """Rows that this person has seen with their verdicts, and that are left to someone else."""
    disputed_by_them: int
    """Disputes that this person has had their say in, and that are left to someone else."""

    def __len__(self) -> int:
        return len(self.entries)


@dataclass(frozen=True)
class LabelScreen:
    items: list[Item]
    """One, or the two answers to a request in random order. None when nothing is free."""
    waiting: WaitingLabels
    session: LabellerSession
    was_skipped: bool
    is_name_shared: bool


class LabelScreens:
    def __init__(self, store: Store, person: str, browser: str = "") -> None:
        self._store, self._person, self._browser = store, person, browser

    def session(self) -> LabellerSession:
        return session_of(self._store, QUEUE, self._person)

    def waiting(self) -> WaitingLabels:
        answered = {action.text for action in self.session().answers}
        disputed, second = disputed_items(self._store), self._second_opinions()
        ranked = [*disputed, *second, *open_items(self._store)]
        drawn = _drawn_as(self._store, [item.label_id for item in ranked])
        # Someone who stands by their own side of a dispute has not settled it.
        own = {item.label_id for item in disputed if drawn[item.label_id].text_hash in answered}
        seen = seen_by(self._store, self._person).keys() & {row.text_hash for row in drawn.values()}
        items: dict[str, Item] = {}
        entries: dict[str, QueueEntry] = {}
        for item in ranked:
            row = drawn[item.label_id]
            if (first := entries.get(row.text_hash)) and item.criterion:  # one label then serves both plans
                items[first.key] = replace(items[first.key], criterion=items[first.key].criterion or item.criterion)
            elif not first and item.label_id not in own and row.text_hash not in seen:
                pair = digest([item.plan, row.unit, item.input, item.reference]) if item.kind == "verdict" else None
                items[item.label_id] = item
                entries[row.text_hash] = QueueEntry(item.label_id, row.text_hash, item.round, pair)
        in_dispute = frozenset(item.label_id for item in disputed).intersection(items)
        asked_again = frozenset(item.label_id for item in second).intersection(items) - in_dispute
        routine = frozenset(key for key in items if (drawn[key].series or "").startswith(OF_NO_COMPARISON))
        routine -= in_dispute | asked_again
        return WaitingLabels(items, list(entries.values()), in_dispute, asked_again, routine, len(seen), len(own))

    def next_screen(self) -> LabelScreen:
        with self._assignments() as own:
            waiting = self.waiting()
            shown = own.assign(waiting.entries)
        was_skipped = any(entry.text in own.session.skips for entry in shown)
        items = [waiting.items[entry.key] for entry in shown]
        return LabelScreen(items, waiting, own.session, was_skipped, own.is_name_shared)

    def keep_drafts(self, drafts: Mapping[str, Mapping[str, str]]) -> None:
        """It also keeps the screen from going to someone else."""
        with self._assignments() as own:
            own.keep_drafts(self._redacted(drafts))
            own.renew()

    def answer(self, given: Sequence[GivenLabel], drafts: Mapping[str, Mapping[str, str]]) -> None:
        """All of a screen's labels, or none."""
        drawn = _drawn_as(self._store, [one.key for one in given])
        if unknown := [one.key for one in given if one.key not in drawn]:
            raise InputError(f'No plan drew "{unknown[0]}". Reload the page.')
        with self._assignments() as own:
            own.keep_drafts(self._redacted(drafts))
            actions: list[Action] = []
            try:
                for one in given:
                    actions.append(self._save(one, drawn[one.key].text_hash))
            except InputError:
                self._put_back(actions)
                raise
            step = own.record(actions)
            if step.seconds is not None and not step.is_skip:
                saved = labels.update().where(labels.c.label_id.in_(list(drawn)), labels.c.labeller == self._person)
                with self._store.db.write() as connection:
                    connection.execute(saved.values(seconds=step.seconds / len(actions)))

    def undo(self, key: str) -> LabellerStep:
        with self._assignments() as own, own.undoing(key) as step:
            self._put_back(step.actions)
        return step

    def rename(self, name: str) -> None:
        with self._assignments() as own:
            keys = {entry.text: entry.key for entry in self.waiting().entries}
            own.hand_over(Assignments(self._store, QUEUE, name, self._browser), keys)

    def _assignments(self) -> AbstractContextManager[Assignments]:
        return assignments_of(self._store, QUEUE, self._person, self._browser)

    def _second_opinions(self) -> list[Item]:
        """A set share of the texts, chosen by their hash, is shown to one more person."""
        share = self._store.project.config.calibration.overlap
        if not share:
            return []
        given = all_labels(self._store).filter(pl.col("labeller").n_unique().over("text_hash") == 1)
        given = given.filter(
            pl.col("labeller") != self._person,
            pl.col("plan").is_not_null(),
            ~pl.col("text_hash").str.starts_with(SEEN),
            pl.col("labelled_at") > self._store.now() - _SECOND_OPINION_WITHIN,
        ).unique("text_hash", keep="first")
        chosen = [text for text in given["text_hash"] if int(digest(["overlap", text])[:8], 16) < share * 16**8]
        return as_shown(self._store, given.filter(pl.col("text_hash").is_in(chosen)).with_columns(round=0, asked=None))

    def _save(self, one: GivenLabel, text: str) -> Action:
        if one.answer == SKIP:
            return Action(one.key, text, SKIP)
        earlier = self._own_label(one.key)
        save_label(
            self._store,
            one.key,
            one.answer,
            labeller=self._person,
            note=one.note,
            criterion=one.criterion,
            criteria=one.marks,
        )
        saved = self._own_label(one.key) or {}
        return Action(one.key, text, saved["verdict"], saved["criterion"] or "", earlier)

    def _own_label(self, key: str) -> dict[str, Any] | None:
        with self._store.db.read() as connection:
            row = connection.execute(sa.select(labels).filter_by(label_id=key, labeller=self._person)).first()
        return json_value(row._asdict()) if row else None

    def _put_back(self, actions: Sequence[Action]) -> None:
        """As the person's labels were before these actions."""
        with self._store.db.write() as connection:
            for action in actions:
                if action.answer != SKIP:
                    connection.execute(labels.delete().filter_by(label_id=action.key, labeller=self._person))
                if earlier := action.replaced:
                    at = datetime.fromisoformat(earlier["labelled_at"])
                    connection.execute(labels.insert().values({**earlier, "labelled_at": at}))

    def _redacted(self, drafts: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, str]]:
        redactor = Redactor(self._store.project, self._store.project.config.main_source)
        return {key: {**fields, "note": redactor.text(fields.get("note")) or ""} for key, fields in drafts.items()}


def answers_waiting(store: Store) -> int:
    """The labels that the drawn rows still take: one for each text."""
    return len(texts_waiting(store))


def texts_waiting(store: Store) -> set[str]:
    return {row.text_hash for row in _drawn_as(store, [item.label_id for item in open_items(store)]).values()}


def erase_drafts(store: Store, part: str) -> None:
    with store.db.read() as connection:
        keys = set(connection.scalars(sa.select(label_items.c.label_id).filter_by(part=part)))
    if keys:
        erase_typed_text(store, keys)


def _drawn_as(store: Store, keys: Sequence[str]) -> dict[str, sa.Row[Any]]:
    """The `text_hash`, `unit` and `series` of each."""
    query = sa.select(label_items.c.label_id, label_items.c.text_hash, label_items.c.unit, label_plans.c.series)
    query = query.outerjoin(label_plans, label_plans.c.plan == label_items.c.plan)
    with store.db.read() as connection:
        return {
            row.label_id: row
            for at in range(0, len(keys), _IDS_AT_ONCE)
            for row in connection.execute(query.where(label_items.c.label_id.in_(keys[at : at + _IDS_AT_ONCE])))
        }
