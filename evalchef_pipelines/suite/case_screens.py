"""The mined cases as one person works through them on the review page."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.labels.assignments import (
    SKIP,
    Action,
    Assignments,
    LabellerSession,
    QueueEntry,
    assignments_of,
)
from evalchef_pipelines.store import Store
from evalchef_pipelines.suite.queue import MinedCase, decide_cases, mined_cases, reopen_case

QUEUE = "cases"


class CaseDecidedError(InputError):
    """Someone has decided the case since it was shown."""


@dataclass(frozen=True)
class CaseScreen:
    case: MinedCase | None
    left: int
    confirmed: int
    """Those that are not in the suite yet."""
    session: LabellerSession
    is_name_shared: bool


class CaseScreens:
    """A case's id is a hash of its text, so it serves as both."""

    def __init__(self, store: Store, person: str, browser: str = "") -> None:
        self._store, self._person, self._browser = store, person, browser

    def next_screen(self) -> CaseScreen:
        with self._assignments() as own:
            cases = mined_cases(self._store, None)
            waiting = {case.case_id: case for case in cases if case.status == "proposed"}
            shown = own.assign([QueueEntry(key, key) for key in waiting])
        confirmed = sum(case.status == "confirmed" for case in cases)
        case = waiting[shown[0].key] if shown else None
        return CaseScreen(case, len(waiting), confirmed, own.session, own.is_name_shared)

    def keep_draft(self, key: str, reference: str) -> None:
        with self._assignments() as own:
            own.keep_drafts({key: {"reference": reference}})
            own.renew()

    def answer(self, key: str, answer: str, reference: str) -> None:
        if answer not in ("confirm", "reject", SKIP):
            raise InputError(f'"{answer}" is no answer for a case. Give one of: confirm, reject, {SKIP}.')
        with self._assignments() as own:
            case = next((case for case in mined_cases(self._store) if case.case_id == key), None)
            if case is None and any((one.key, one.answer) == (key, answer) for one in own.session.answers[-1:]):
                return  # the same form, sent twice
            if case is None:
                raise CaseDecidedError("This case no longer waits: someone has decided it.")
            own.keep_drafts({key: {"reference": reference}})
            if answer != SKIP:
                is_kept = answer == "confirm"
                decide_cases(self._store, {key: (is_kept, reference if is_kept else None)}, self._person)
            own.record([Action(key, key, answer, replaced={"reference": case.reference})])

    def undo(self, key: str) -> None:
        with self._assignments() as own, own.undoing(key) as step:
            if not step.is_skip:
                case = next(case for case in mined_cases(self._store, None) if case.case_id == key)
                reopen_case(self._store, replace(case, **step.actions[0].replaced or {}), self._person)

    def rename(self, name: str) -> None:
        with self._assignments() as own:
            keys = {case.case_id: case.case_id for case in mined_cases(self._store)}
            own.hand_over(Assignments(self._store, QUEUE, name, self._browser), keys)

    def _assignments(self) -> AbstractContextManager[Assignments]:
        return assignments_of(self._store, QUEUE, self._person, self._browser)
