"""Shares a queue between people: who has what on screen, and each person's skips, undo history and drafts.

All of it is in the store, so it holds across restarts and servers. Work is held by its text, since one text can be
drawn under several ids.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.store import RecordKind, Store

HOLD = timedelta(minutes=5)
"""How long work is kept from the others after its person's last sign of life."""
HISTORY = timedelta(hours=24)
"""How far back skips, undo and the count of work done go."""
DRAFT_LIFE = timedelta(days=7)
SKIP = "skip"

_LOCK = "assignments"


class StaleUndoError(InputError):
    """It names a step that is not the person's last, as an old tab does."""


@dataclass(frozen=True)
class QueueEntry:
    key: str
    text: str
    """A hash of what the person reads."""
    round: int = 0
    pair: str | None = None
    """Two entries that have the same are shown together."""


@dataclass(frozen=True)
class Assignment:
    texts: tuple[str, ...]
    browser: str
    shown_at: datetime
    seen_at: datetime


@dataclass(frozen=True)
class Action:
    """What a person did with one entry."""

    key: str
    text: str
    answer: str
    remark: str = ""
    replaced: dict[str, Any] | None = None
    """What an undo puts back."""


@dataclass(frozen=True)
class LabellerStep:
    """One screen that was answered or skipped."""

    actions: tuple[Action, ...]
    at: datetime
    browser: str = ""
    seconds: float | None = None

    @property
    def key(self) -> str:
        return self.actions[0].key

    @property
    def is_skip(self) -> bool:
        return self.actions[0].answer == SKIP


@dataclass(frozen=True)
class TypedFields:
    fields: dict[str, str]
    at: datetime


@dataclass(frozen=True)
class LabellerSession:
    steps: tuple[LabellerStep, ...] = ()
    drafts: dict[str, TypedFields] = field(default_factory=dict)
    """By key. They outlast the answer, so that an undo does not lose them."""

    @property
    def answers(self) -> list[Action]:
        return [action for step in self.steps if not step.is_skip for action in step.actions]

    @property
    def skips(self) -> list[str]:
        """The text of each skip, oldest first."""
        return [action.text for step in self.steps if step.is_skip for action in step.actions]

    def draft(self, key: str) -> dict[str, str]:
        return self.drafts[key].fields if key in self.drafts else {}


@dataclass(frozen=True)
class NameClaim:
    browser: str


_ASSIGNMENTS = RecordKind("assignment", Assignment)
_SESSIONS = RecordKind("labeller_session", LabellerSession)
_NAMES = RecordKind("labeller_name", NameClaim)


class Assignments:
    """One person's place in one queue. Get one from `assignments_of`."""

    def __init__(self, store: Store, queue: str, person: str, browser: str) -> None:
        self._records, self._queue, self._browser, self._now = store.records, queue, browser, store.now()
        self._name = f"{queue}/{person}"
        self.session = session_of(store, queue, person)
        everyone = store.records.all(_ASSIGNMENTS)
        self._own = everyone.pop(self._name, None)
        others = (one for name, one in everyone.items() if name.startswith(f"{queue}/") and self._is_live(one))
        self._taken = {text for one in others for text in one.texts}
        self.is_name_shared = bool(self._own and self._is_live(self._own) and self._own.browser not in ("", browser))
        """Another browser has work on screen under this name."""

    def assign(self, waiting: Sequence[QueueEntry]) -> list[QueueEntry]:
        """What the person has, else the first entry that nobody has, with its partner. Each text must be there once.

        A skipped entry holds up its round, so it comes back at the end of that; if skipped again, at the very end.
        """
        by_text = {entry.text: entry for entry in waiting}
        if kept := [by_text[text] for text in self._held() if text in by_text]:
            self.renew()
            return kept
        skips, last_skip = Counter(self.session.skips), {text: at for at, text in enumerate(self.session.skips)}

        def turn(entry: QueueEntry) -> tuple[float, int]:
            return math.inf if skips[entry.text] > 1 else entry.round, last_skip.get(entry.text, -1)

        free = [entry for entry in waiting if entry.text not in self._taken]
        first = min(free, key=turn, default=None)
        if first is None:
            self._release()
            return []
        partners = [entry for entry in free if first.pair and entry.pair == first.pair and entry is not first]
        shown = sorted([first, *partners[:1]], key=lambda entry: entry.key)
        self._hold([entry.text for entry in shown], self._now)
        return shown

    def renew(self) -> None:
        """A sign of life. Time that was spent away is no part of the time that the work took."""
        if self._own and (texts := self._held()):
            self._hold(texts, self._own.shown_at if self._is_live(self._own) else self._now)

    def keep_drafts(self, drafts: Mapping[str, Mapping[str, str]]) -> None:
        kept = {key: draft for key, draft in self.session.drafts.items() if key not in drafts}
        filled = {key: {name: value for name, value in fields.items() if value} for key, fields in drafts.items()}
        new = {key: TypedFields(fields, self._now) for key, fields in filled.items() if fields}
        self._save(replace(self.session, drafts=kept | new))

    def record(self, actions: Sequence[Action]) -> LabellerStep:
        """A second answer to the same entries, as from a stale tab, takes the place of the first."""
        texts, steps = {action.text for action in actions}, self.session.steps
        own = self._own if self._own and texts & set(self._own.texts) else None
        seconds = (self._now - own.shown_at).total_seconds() if own and self._is_live(own) else None
        step = LabellerStep(tuple(actions), self._now, self._browser, seconds)
        if not own and step.is_skip:  # sent twice, or by an old tab: there is nothing on screen to skip
            return step
        if not step.is_skip:
            earlier = {action.key: action.replaced for action in self.session.answers}
            again = (replace(action, replaced=earlier.get(action.key, action.replaced)) for action in actions)
            step, keys = replace(step, actions=tuple(again)), {action.key for action in actions}
            rest = (
                replace(one, actions=tuple(a for a in one.actions if one.is_skip or a.key not in keys)) for one in steps
            )
            steps = tuple(one for one in rest if one.actions)
        self._save(replace(self.session, steps=(*steps, step)))
        if own and (unanswered := [text for text in self._held() if text not in texts]) and not step.is_skip:
            self._hold(unanswered, self._now)
        elif own:
            self._release()
        return step

    @contextmanager
    def undoing(self, key: str) -> Iterator[LabellerStep]:
        """Gives the last step. If the block ends well, the step is forgotten and its work is on screen again.

        Work that was skipped stays with whoever has taken it since.
        """
        if not self.session.steps or (step := self.session.steps[-1]).key != key:
            raise StaleUndoError("That is not your last step, so nothing was undone.")
        yield step
        self._save(replace(self.session, steps=self.session.steps[:-1]))
        texts = [action.text for action in step.actions]
        if not (step.is_skip and self._taken.intersection(texts)):
            self._hold(texts, self._now - timedelta(seconds=step.seconds or 0))

    def hand_over(self, other: "Assignments", keys: Mapping[str, str]) -> None:
        """The same person under a new name keeps what is on screen. `keys` has each waiting text's key."""
        if self._own and (texts := self._held()) and not self.is_name_shared:
            other._hold(texts, self._own.shown_at)
            other.keep_drafts({keys[text]: self.session.draft(keys[text]) for text in texts if text in keys})
            self._release()

    def _held(self) -> list[str]:
        """A hold that has run out still stands while nobody else has taken its work."""
        if self._own is None or (not self._is_live(self._own) and self._taken.intersection(self._own.texts)):
            return []
        return list(self._own.texts)

    def _is_live(self, assignment: Assignment) -> bool:
        return self._now - assignment.seen_at < HOLD

    def _hold(self, texts: Sequence[str], shown_at: datetime) -> None:
        self._own = Assignment(tuple(texts), self._browser, shown_at, self._now)
        self._records.put(_ASSIGNMENTS, self._name, self._own)

    def _release(self) -> None:
        if self._own:
            self._own = None
            self._records.delete(_ASSIGNMENTS, self._name)

    def _save(self, session: LabellerSession) -> None:
        if session != self.session:
            self.session = session
            self._records.put(_SESSIONS, self._name, session)


@contextmanager
def assignments_of(store: Store, queue: str, person: str, browser: str = "") -> Iterator[Assignments]:
    """Nobody else moves while the block runs. Read the queue and save answers inside it, or two can get one entry."""
    with store.locks.hold(_LOCK):
        yield Assignments(store, queue, person, browser)


def session_of(store: Store, queue: str, person: str) -> LabellerSession:
    stored, now = store.records.get(_SESSIONS, f"{queue}/{person}") or LabellerSession(), store.now()
    drafts = {key: draft for key, draft in stored.drafts.items() if now - draft.at < DRAFT_LIFE}
    return LabellerSession(tuple(step for step in stored.steps if now - step.at < HISTORY), drafts)


def claim_name(store: Store, name: str, browser: str) -> bool:
    """Whether the name was still free. It is never another browser's default after this."""
    return store.records.put_new(_NAMES, name, NameClaim(browser))


def default_name(store: Store, login: str, browser: str, *, claim: bool) -> str:
    """The login name for the first browser, and "NAME 2" and so on for others, such as one at the end of a tunnel."""
    owners = store.records.all(_NAMES)
    names = (login if number == 1 else f"{login} {number}" for number in count(1))
    name = next(name for name in names if name not in owners or owners[name].browser == browser)
    if name in owners or not claim or claim_name(store, name, browser):
        return name
    return default_name(store, login, browser, claim=claim)


def erase_typed_text(store: Store, keys: Collection[str]) -> None:
    """For retention: a note may quote the text that it is about. Steps on these entries can no longer be undone."""
    with store.locks.hold(_LOCK):
        for name, session in store.records.all(_SESSIONS).items():
            steps = tuple(step for step in session.steps if not any(action.key in keys for action in step.actions))
            kept = LabellerSession(steps, {key: draft for key, draft in session.drafts.items() if key not in keys})
            if kept != session:
                store.records.put(_SESSIONS, name, kept)
