"""What one person does on the review page, and keeping the decisions up with their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from uuid import uuid4

from evalchef_pipelines.calibration import record_calibration
from evalchef_pipelines.comparison import Comparison
from evalchef_pipelines.comparison.label_draws import series_of
from evalchef_pipelines.decisions.active import open_comparisons
from evalchef_pipelines.decisions.labelling import LabelProgress, label_progress
from evalchef_pipelines.decisions.lapses import lacks_approval
from evalchef_pipelines.decisions.project import UPDATABLE_INPUTS, decide_again
from evalchef_pipelines.judging import Rubric, project_rubric
from evalchef_pipelines.judging.rubric import approved_text
from evalchef_pipelines.labels import Item, open_items
from evalchef_pipelines.labels.assignments import SKIP, claim_name, default_name
from evalchef_pipelines.labels.plans import plans_of
from evalchef_pipelines.labels.screens import GivenLabel, LabelScreens
from evalchef_pipelines.labels.timing import label_pace
from evalchef_pipelines.model.pace import LabelPace
from evalchef_pipelines.scaffold.starter import has_own_rubric
from evalchef_pipelines.store import RecordKind, Store
from evalchef_pipelines.suite.case_screens import CaseScreens

_DECIDING = "review/deciding"


@dataclass(frozen=True)
class UnreadLabels:
    """Stored while the page has labels that no decision has read. It outlasts a restart."""

    token: str


@dataclass(frozen=True)
class ComparisonsAsking:
    """Those that still asked for labels when a person's last screen was shown."""

    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class LabellingGuide:
    """What a labeller goes by. Nobody is shown a rubric that is not approved."""

    text: str | None
    """The rubric as it was last approved, where that is known."""
    rubric: Rubric | None
    """Only while it is approved as it stands."""
    awaits_approval: bool


_UNREAD = RecordKind("unread_labels", UnreadLabels)
_ASKING = RecordKind("comparisons_asking", ComparisonsAsking)


class Reviewer:
    updatable_inputs = UPDATABLE_INPUTS

    def __init__(self, store: Store, person: str, browser: str = "") -> None:
        self._store, self._person, self._browser = store, person, browser
        self.labels, self.cases = LabelScreens(store, person, browser), CaseScreens(store, person, browser)

    def default_name(self, login: str, *, claim: bool) -> str:
        return default_name(self._store, login, self._browser, claim=claim)

    def rename(self, name: str) -> None:
        """What is on screen stays with the person. Labels stay under the name that gave them."""
        claim_name(self._store, name, self._browser)
        if self._person and name != self._person:
            self.labels.rename(name)
            self.cases.rename(name)

    def pace(self) -> LabelPace:
        return label_pace(self._store)

    def guide(self) -> LabellingGuide:
        if lacks_approval(self._store):
            return LabellingGuide(approved_text(self._store), None, has_own_rubric(self._store.project))
        rubric = project_rubric(self._store.project)
        return LabellingGuide(rubric.text if rubric else None, rubric, False)

    def question(self, item: Item) -> str | None:
        """What the side-by-side judge was asked of this pair. People must be asked the same."""
        series = {plan["series"] for plan in plans_of(self._store) if plan["plan"] == item.plan}
        specs = (spec for spec in open_comparisons(self._store) if series.intersection(series_of(spec)))
        return next((spec.pairwise.question for spec in specs if spec.pairwise), None)

    def progress(self) -> list[LabelProgress]:
        """If someone has just ended a round, that is read first."""
        progress = label_progress(self._store)
        if not any(one.comparison.labels_wanted and not one.waiting for one in progress):
            return progress
        self.decide()
        return label_progress(self._store)

    def just_ended(self, progress: Sequence[LabelProgress]) -> list[Comparison]:
        """The comparisons that have stopped asking since this person's last screen. Each is given once."""
        before = self._store.records.get(_ASKING, self._person) or ComparisonsAsking()
        now = ComparisonsAsking(tuple(one.comparison.name for one in progress if one.waiting))
        if now != before:
            self._store.records.put(_ASKING, self._person, now)
        return [one.comparison for one in progress if one.comparison.name in before.names and not one.waiting]

    def answer(self, given: Sequence[GivenLabel], drafts: Mapping[str, Mapping[str, str]]) -> None:
        """A round that this ends is read before the person is shown more."""
        if given[0].answer == SKIP:
            self.labels.answer(given, drafts)
            return
        before = self._open_rounds()
        self.labels.answer(given, drafts)
        self._note_new_labels()
        if before - self._open_rounds():
            self.decide()

    def undo(self, key: str) -> None:
        if not self.labels.undo(key).is_skip:
            self._note_new_labels()
            self.decide()

    @property
    def has_unread_labels(self) -> bool:
        return self._store.records.get(_UNREAD, "page") is not None

    def decide(self) -> None:
        """One server at a time, or an older reading of the labels could be stored over a newer one."""
        with self._store.locks.hold(_DECIDING):
            self._decide()

    def catch_up(self) -> None:
        """While the person reads. Within a round no decision can change, but its count of labels wanted does."""
        with self._store.locks.try_hold(_DECIDING) as is_free:
            if is_free and self.has_unread_labels:
                self._decide()

    def _decide(self) -> None:
        unread = self._store.records.get(_UNREAD, "page")
        record_calibration(self._store)
        decide_again(self._store)
        if unread and unread == self._store.records.get(_UNREAD, "page"):
            self._store.records.delete(_UNREAD, "page")

    def _note_new_labels(self) -> None:
        self._store.records.put(_UNREAD, "page", UnreadLabels(uuid4().hex))

    def _open_rounds(self) -> set[tuple[str, int]]:
        return {(item.plan, item.round) for item in open_items(self._store)}
