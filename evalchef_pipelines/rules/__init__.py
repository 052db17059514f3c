"""The rules that any two arms' rows are held to. A rule is a function from `Evidence` to `Finding`s.

A rule reads no store, writes no sentence and never changes what another found. Those that need a project are in
`decisions/project_rules.py`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import polars as pl

from evalchef_pipelines.comparison.evidence import Evidence, arranged, unmeasured
from evalchef_pipelines.comparison.question import Question
from evalchef_pipelines.comparison.result import Comparison, Measurement
from evalchef_pipelines.memo.sentences import put_in_words
from evalchef_pipelines.model.finding import Finding
from evalchef_pipelines.rules.conditions import caveats, latency_and_cost, protected_slices, weak_places
from evalchef_pipelines.rules.conduct import tool_use, users_feedback, what_changed
from evalchef_pipelines.rules.criteria import deciding_grade, fallen_criteria, protected_criteria
from evalchef_pipelines.rules.total import main_difference, missing_rows, no_verdicts

Given = TypeVar("Given")

# A memo gives its reasons in this order.
RULES = (
    missing_rows,
    main_difference,
    deciding_grade,
    protected_criteria,
    protected_slices,
    latency_and_cost,
    weak_places,
    fallen_criteria,
    what_changed,
    tool_use,
    users_feedback,
    caveats,
)


def apply(rules: Iterable[Callable[[Given], Iterable[Finding]]], evidence: Given) -> list[Finding]:
    return [finding for rule in rules for finding in rule(evidence)]


def findings_on_rows(evidence: Evidence) -> list[Finding]:
    return apply([no_verdicts] if evidence.scored.is_empty else RULES, evidence)


def conclude(question: Question, figures: Measurement, findings: Sequence[Finding]) -> Comparison:
    """The only place where a `Comparison` is made."""
    return Comparison(**vars(figures) | vars(put_in_words(question, findings)))


def decide_rows(rows: pl.DataFrame, question: Question, notes: Sequence[Finding] = ()) -> Comparison:
    """`comparison/question.py` describes the rows."""
    evidence = Evidence(question, *arranged(rows, question))
    return conclude(question, evidence.figures, [*findings_on_rows(evidence), *notes])


def undecided(question: Question, *findings: Finding) -> Comparison:
    """A comparison with nothing measured, for these reasons."""
    return conclude(question, unmeasured(question), findings)
