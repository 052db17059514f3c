"""Takes rows through the stages of a verdict: no answer, the checks, a first tier, then the judge."""

import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import polars as pl

from evalchef_pipelines.config import CONFIG_FILE
from evalchef_pipelines.config.judging import BUILTIN
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging.builtin import BuiltinJudge
from evalchef_pipelines.judging.checks import build_checkers, path_of
from evalchef_pipelines.judging.conversation_prompt import ConversationPrompt
from evalchef_pipelines.judging.first_tier import FirstTier, adopted_tier, audit_of
from evalchef_pipelines.judging.models import ROWS_A_ROUND, ModelJudge
from evalchef_pipelines.judging.pin import Pin, current_pin, pin_for
from evalchef_pipelines.judging.reply import Opinion
from evalchef_pipelines.judging.rubric import Rubric, project_rubric, with_examples
from evalchef_pipelines.judging.tally import counts_under
from evalchef_pipelines.judging.verdict import AWAITING_ANSWER, TOO_LARGE, Answer, Score, Verdict, explain, from_scores
from evalchef_pipelines.llm import Gateway
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.used_files import function_files, note_function_files

_ROWS_TO_TRACK = 50
_EXAMPLE_HEADING = re.compile(r"^\W*((good|bad|passing|failing|worked|some|more|an?)\s+)?examples?\b", re.IGNORECASE)
_NO_JUDGE = Verdict("unscored", "The project has neither a judge nor checks.", cause="no_judge")
_MAY_STILL_ANSWER = Verdict("deferred", "The answer is empty, and may still be logged.", cause=AWAITING_ANSWER)
_BY_FIRST_TIER = "Passed by the first tier, without the judge."
_NO_ANSWER = {
    None: "The answer is empty.",
    "timeout": "The app did not answer in time.",
    "app_error": "The app failed on this input.",
}


class Round(NamedTuple):
    """A slice of rows after the free work: those with a verdict, and those that need a model."""

    free: list[tuple[int, Verdict]]
    to_ask: dict[int, Answer]
    check_scores: dict[int, list[Score]]
    retried: set[int]
    easy: dict[int, int | None]
    """Rows that the first tier passes, each with the last row before it that goes to the judge."""


class Engine:
    """A `RowJudge`: the project's checks and judge under one pin."""

    def __init__(
        self, store: Store, rubric: Rubric | None, *, purpose: str = "judge", direct: bool = False, fresh: bool = False
    ) -> None:
        """`direct` leaves out the batch API, whatever the settings say. `fresh` asks again for what is cached."""
        judge = store.project.config.judge
        rubric = rubric and with_examples(store.project, rubric.configured(store.project.config.criteria))
        self.models: ModelJudge[Answer, Opinion | Verdict] | None = None
        if judge and rubric and judge.model != BUILTIN:
            prompt = ConversationPrompt(rubric, judge.max_tool_result_chars)
            self.models = ModelJudge(store, judge, prompt, purpose=purpose, direct=direct, fresh=fresh)
        self.pin = pin_for(store, rubric)
        self._store = store
        self._after_failed_checks = bool(judge and judge.after_failed_checks)
        self._checkers = build_checkers(store.project)
        self._builtin = BuiltinJudge(rubric) if rubric and self.pin.kind == "builtin" else None
        self._first_tier = _first_tier_in_force(store, self.pin)
        for checker in self._checkers:
            if checker.name in self.pin.criteria:
                raise InputError(
                    f'{CONFIG_FILE}: a check and a criterion are both named "{checker.name}". '
                    "Give the check another `name`."
                )

    def has_worked(self) -> bool:
        return counts_under(self._store, self.pin.id).by_model > 0

    def verdicts(self, rows: pl.DataFrame, gateway: Gateway) -> Generator[tuple[int, Verdict], None, None]:
        for current in self.rounds(rows, gateway):
            yield from current.free
            deferred: dict[int | None, Verdict] = {}
            results = self.models.results(gateway, current.to_ask, current.retried) if self.models else ()
            for row, result, unsure in results:
                if isinstance(result, Opinion):
                    scores = [*current.check_scores[row], *result.scores]
                    result = from_scores(scores, "strong_model" if unsure else "model", result.confidence)
                elif result.status == "deferred":
                    deferred[row] = result
                elif _has_failed(current.check_scores[row]):
                    result = from_scores(current.check_scores[row], "check")
                yield row, result
            # The easy rows wait with the hard ones, or those that have a verdict at the cap would be mostly passes.
            first = next(iter(current.to_ask), None)
            for row, follows in current.easy.items():
                waits = deferred.get(first if follows is None else follows)
                yield row, waits or self._passed_by_first_tier(current.check_scores[row])

    def _passed_by_first_tier(self, check_scores: list[Score]) -> Verdict:
        scores = [*check_scores, *(Score(name, True, _BY_FIRST_TIER) for name in self.pin.criteria)]
        return replace(from_scores(scores, "first_tier"), reason=_BY_FIRST_TIER)

    def rounds(self, rows: pl.DataFrame, gateway: Gateway | None = None) -> Iterator[Round]:
        """Does the free work. `rows` has a sample's columns, and `row` (a number), `tries` and `may_answer`."""
        rows = rows.select("row", "tries", "may_answer", "origin", "arm", *Answer._fields)
        for chunk in rows.iter_slices(self.models.rows_a_round if self.models else ROWS_A_ROUND):
            current = Round([], {}, {}, set(), {})
            undecided: list[tuple[int, Answer, int]] = []
            served: dict[int, Answer] = {}
            for row, tries, may_answer, origin, arm, *columns in chunk.rows():
                answer = Answer(*columns)
                result = self._free_verdict(answer, may_answer)
                if isinstance(result, Verdict):
                    current.free.append((row, result))
                    continue
                current.check_scores[row] = result
                undecided.append((row, answer, tries))
                if self._first_tier and not _has_failed(result) and self._first_tier.serves(origin, arm):
                    served[row] = answer
            easy = self._easy(served, gateway)
            for row, answer, tries in undecided:
                if row in easy:
                    current.easy[row] = next(reversed(current.to_ask), None)
                    continue
                current.to_ask[row] = answer
                if tries:
                    current.retried.add(row)
            note_check_files(self._store, self.pin)
            yield current

    def passing_checks(self, rows: pl.DataFrame) -> dict[int, list[Score]]:
        """By row, the scores of those that pass every check and so would go to the judge."""
        passing = {}
        for row, may_answer, *columns in rows.select("row", "may_answer", *Answer._fields).rows():
            scores = self._free_verdict(Answer(*columns), may_answer)
            if not isinstance(scores, Verdict) and not _has_failed(scores):
                passing[row] = scores
        note_check_files(self._store, self.pin)
        return passing

    def _easy(self, served: dict[int, Answer], gateway: Gateway | None) -> set[int]:
        """Audited rows are scored too, so that the audit finds their embeddings in the cache."""
        if not (tier := self._first_tier):
            return set()
        sure = compress(served, tier.sure_of(self._store, [*served.values()], gateway))
        return {row for row in sure if not tier.is_audited(served[row])}

    def _free_verdict(self, answer: Answer, may_answer: bool) -> Verdict | list[Score]:
        """The verdict or, when it takes a model, the scores of the row's checks."""
        if self.pin.kind == "none":
            return _NO_JUDGE
        if answer.error == TOO_LARGE:
            return Verdict("unscored", "The answer was dropped for its size.", cause="unassessable")
        if answer.error or _is_empty(answer):
            if may_answer and not answer.error:
                return _MAY_STILL_ANSWER
            return Verdict("scored", _NO_ANSWER[answer.error], False, 0.0, answer.error or "empty", decided_by="check")

        scores = [score for checker in self._checkers if (score := checker.score(answer))]
        has_failed = _has_failed(scores)
        if has_failed and not self._after_failed_checks:
            return from_scores(scores, "check")
        if not has_failed and (unassessed := [score for score in scores if score.passed is None]):
            return Verdict("unscored", explain(unassessed), scores=tuple(scores), cause="unassessable")
        if self.models:
            return scores
        if self._builtin is None:
            return from_scores(scores, "check")
        return from_scores([*scores, *self._builtin.scores(answer)], "builtin")


def _has_failed(scores: list[Score]) -> bool:
    return any(score.passed is False for score in scores)


def _is_empty(answer: Answer) -> bool:
    """An agent may have done nothing but call tools, which is conduct all the same."""
    if answer.output and not answer.output.isspace():
        return False
    return not (answer.is_conversation and path_of(answer).calls)


def note_check_files(store: Store, pin: Pin) -> None:
    for check in pin.checks:
        if target := check.get("function"):
            note_function_files(store, target, check.get("files", ""))


def track_checks(store: Store, samples: pl.DataFrame) -> None:
    """Release 0.1.0 did not see which files its Python checks used. They are free, so some rows are checked again."""
    targets = [check.function for check in store.project.config.checks if check.function]
    if samples.is_empty() or all(function_files(store, target).was_called for target in targets):
        return
    pin, checkers = current_pin(store), build_checkers(store.project)
    for columns in samples.select(Answer._fields).drop_nulls("output").head(_ROWS_TO_TRACK).iter_rows():
        for checker in checkers:
            checker.score(Answer(*columns))
    note_check_files(store, pin)


def _first_tier_in_force(store: Store, pin: Pin) -> FirstTier | None:
    adopted = adopted_tier(store.project) if pin.first_tier else None
    return adopted.tier if adopted and not audit_of(store, adopted.tier, pin.id).failed else None


def check_judging(store: Store) -> list[str]:
    """Notes on how this project judges. Raises if the rubric or a check is unusable; makes no call."""
    pin = Engine(store, project_rubric(store.project)).pin
    headings = [
        f'"### {name}" is a criterion, which every answer must meet. To show the judge an example, use a deeper '
        "heading such as ####, or [judge] examples."
        for name in pin.criteria
        if _EXAMPLE_HEADING.search(name)
    ]
    return headings + _notes_on(store, pin)


def _notes_on(store: Store, pin: Pin) -> list[str]:
    if pin.kind == "none":
        return ["There is neither a [judge] nor [[checks]], so rows get no verdict."]
    if adopted_tier(store.project) and not _first_tier_in_force(store, pin):
        why = "has failed its audit" if pin.first_tier else "learned from another rubric, checks or judge"
        return [f"The first tier {why}, so every row goes to the judge. `evalchef ladder` fits it again."]
    unassessable = (pin.judge or {}).get("unassessable", ())
    return [
        f'The builtin judge cannot assess "{name}", and verdicts leave it out. It tests only headings such as '
        "Correctness, Groundedness and Directness; a model judge reads any criterion."
        for name in unassessable
    ]
