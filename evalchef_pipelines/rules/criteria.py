"""The rules on single criteria and checks: those that are protected, a grade that decides, and any that fell."""

import math
import shlex
from collections.abc import Iterator
from typing import Any

from evalchef_pipelines.calibration.result import CriterionCalibration
from evalchef_pipelines.comparison.evidence import Evidence
from evalchef_pipelines.comparison.protection import Doubt, Protection
from evalchef_pipelines.comparison.question import Question
from evalchef_pipelines.model.finding import Finding, Remedy
from evalchef_pipelines.rules.missing_evidence import left_out_loss
from evalchef_pipelines.rules.remedies import fill_gaps, gather_rows
from evalchef_pipelines.stats import SIGNIFICANCE
from evalchef_pipelines.stats.rates import excess_p

_LEAST_YOUDEN = 0.2
_WIDEST_MARGIN = 0.5


def protected_criteria(evidence: Evidence) -> Iterator[Finding]:
    question, sides = evidence.question, evidence.sides.whole or evidence.sides
    for name in question.protect_criteria:
        kinds = (False, True) if name in question.scales else (False,)
        yield from _protected(evidence, [Protection(name, of_grades, sides, question) for of_grades in kinds])


def _protected(evidence: Evidence, views: list[Protection]) -> Iterator[Finding]:
    """A graded criterion is held to its margin on both its pass rate and its mean grade."""
    question, first = evidence.question, views[0]
    facts = {**_about(first.name), "own_margin": first.margin}
    status = trust_in(question, first.name)
    if first.assessed.is_empty:
        remedies = [step for doubt in first.doubts()[:1] for step in _resolve(evidence, doubt, facts)]
        yield Finding(
            "protected_criterion_empty", "blind", facts, (*remedies,) or (Remedy("add_criterion_rows", facts),)
        )
        return
    # A judge that misses failures only understates a loss. One that invents them cannot show one.
    fallen = [view for view in views if view.strict_change.high < 0]
    if fallen and not (status == "untrusted" and _invents_failures(question, first.name)):
        view, found = fallen[0], fallen[0].assessed.difference()
        facts |= {"change": view.change, "rates": [found.baseline, found.candidate]}
        if view.of_grades:
            facts |= {"kind": "grade", "grades": [*map(question.scales[view.name].grade, facts["rates"])]}
        yield Finding("protected_criterion_fell", "fail", facts)
        if status == "untrusted":
            yield Finding("criterion_untrusted", "note", facts)
    elif status == "untrusted":
        yield Finding("criterion_untrusted", "blind", facts, (_mend_the_judge(question, facts),))
    elif unseen := _unseen(question, facts):
        yield unseen
    elif unsure := [finding for view in views for finding in _unsure(evidence, view, facts)]:
        yield max(unsure, key=lambda finding: finding.facts["loss"])
    elif status == "unproven":
        yield Finding("criterion_unproven", "note", {**facts, "kind": question.on})


def _unseen(question: Question, facts: dict[str, Any]) -> Finding | None:
    """More judged rows cannot rule out a loss that people find and the judge does not."""
    name, remedies = facts["criterion"], [_mend_the_judge(question, facts)]
    if name in question.misses:
        before, after = question.misses[name]
        if excess_p(after.failed, after.of, before.failed, before.of) < SIGNIFICANCE:
            counts = {"kind": "arms", "before": vars(before), "after": vars(after)}
            return Finding("criterion_missed", "blind", facts | counts, tuple(remedies))
    if _share_seen(question, name) < _LEAST_YOUDEN:
        if question.on != "table":
            remedies.insert(0, Remedy("measure_criterion", facts))
        return Finding("criterion_missed", "blind", facts, tuple(remedies))
    return None


def _unsure(evidence: Evidence, view: Protection, facts: dict[str, Any]) -> Iterator[Finding]:
    question, margin = evidence.question, view.margin
    seen = 1.0 if view.of_grades else _share_seen(question, view.name)
    loss = -view.change.low / seen
    doubts = [doubt for doubt in view.doubts() if doubt.loss >= margin / 4]
    left_out, mend = left_out_loss(evidence, margin / 4)
    worst = min(loss + left_out + sum(doubt.loss for doubt in doubts), 1.0)
    if worst < margin:
        return
    remedies = [step for doubt in doubts for step in _resolve(evidence, doubt, facts)] + mend
    if loss >= margin:
        remedies += _more_rows(evidence, view, margin * seen)
    if (wider := math.floor(worst * 100 + 1) / 100) <= _WIDEST_MARGIN:
        margins = {**question.protect_criteria, view.name: wider}
        remedies.append(Remedy("widen_margin", {"margins": margins, "kind": question.written_in}))
    facts = {**facts, "loss": worst, "change": view.change}
    if doubts:
        facts |= {"kind": doubts[0].cause, "count": doubts[0].count}
    elif left_out or seen < 1:
        facts |= {"kind": "left_out" if left_out else "missed", "seen": seen}
    yield Finding("protected_criterion_unsure", "blind", facts, tuple(remedies))


def _more_rows(evidence: Evidence, view: Protection, margin: float) -> Iterator[Remedy]:
    have = view.sides.n if view.sides.paired else view.sides.n / 2
    more = max(math.ceil(have * (view.times_the_rows(margin) - 1)), 1)
    window = evidence.question.window
    if evidence.question.provisional and window:
        yield Remedy("wait", dict.fromkeys(("count", "days"), max(window.days_left, 1)))
    else:
        yield from gather_rows(evidence, more, have)


def _resolve(evidence: Evidence, doubt: Doubt, facts: dict[str, Any]) -> tuple[Remedy, ...]:
    if doubt.cause == "unjudged" and (remedies := fill_gaps(evidence)):
        return remedies
    if doubt.cause == "checked":
        return (Remedy("judge_after_checks"),)
    kind = doubt.cause + "_table" * (evidence.question.on == "table" and doubt.cause in ("blank", "exempt"))
    return (Remedy("assess_criterion", {**facts, "kind": kind, "count": doubt.count}),)


def deciding_grade(evidence: Evidence) -> Iterator[Finding]:
    """Labels audit only passes and fails, so a grade passes on the judge's agreement with people on that criterion."""
    question = evidence.question
    if not (question.is_on_grades and question.metric):
        return
    facts, status = _about(question.metric), trust_in(question, question.metric)
    if status == "untrusted":
        yield Finding("criterion_untrusted", "blind", facts, (_mend_the_judge(question, facts),))
    elif status == "unproven" and question.evidence != "judge":
        yield Finding("grade_unproven", "blind", facts, (Remedy("label_criterion", facts),))
    yield Finding("grade_unaudited", "note", facts)


def fallen_criteria(evidence: Evidence) -> Iterator[Finding]:
    """Those that are worse beyond noise, which a total can hide."""
    figures, protected = evidence.figures, evidence.question.protect_criteria
    is_the_total = [part.difference for part in figures.criteria] == [figures.difference]
    fallen = {part.name: part for part in figures.criteria if part.direction == "regression" and not is_the_total}
    for name, part in fallen.items():
        yield Finding(
            "criterion_fell", "note", {"criterion": name, "change": part.difference, "protected": name in protected}
        )
    for grade in figures.grades:
        if grade.direction == "regression" and not (grade.decides or grade.name in fallen):
            means = [grade.baseline.estimate, grade.candidate.estimate]
            facts = {"criterion": grade.name, "change": grade.difference, "grades": means}
            yield Finding("grade_fell", "note", {**facts, "protected": grade.name in protected})


def trust_in(question: Question, name: str) -> str | None:
    """The judge's status on a criterion. None where no judge gave its results."""
    if name not in question.judged_criteria:
        return None
    return question.calibration.status_of(name) if question.calibration else "unproven"


def _share_seen(question: Question, name: str) -> float:
    """TPR + TNR - 1: a judge shows about that share of a real loss. 1 until people's labels have measured it."""
    found = _measured(question, name)
    if question.evidence == "judge" or not (found and found.tpr and found.tnr):
        return 1.0
    return found.tpr.estimate + found.tnr.estimate - 1


def _invents_failures(question: Question, name: str) -> bool:
    found = _measured(question, name)
    return bool(found and found.counts.get("fn", 0) > found.counts.get("tn", 0))


def _measured(question: Question, name: str) -> CriterionCalibration | None:
    return (
        next((one for one in question.calibration.criteria if one.name == name), None) if question.calibration else None
    )


def _about(name: str) -> dict[str, Any]:
    return {"criterion": name, "word": shlex.quote(name)}


def _mend_the_judge(question: Question, facts: dict[str, Any]) -> Remedy:
    return Remedy("mend_criterion", {**facts, "kind": question.on})
