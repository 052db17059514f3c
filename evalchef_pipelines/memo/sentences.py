"""Findings in words: which sentences of `catalogue.py` a decision is given, and in what order."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from string import Formatter
from typing import Any

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.question import Question
from evalchef_pipelines.comparison.result import HiddenLossRemedy, Resolution, Settle
from evalchef_pipelines.memo.catalogue import CODES, FINDINGS, REMEDIES, SHARED, TOTALS, Template
from evalchef_pipelines.model.finding import EFFECTS, Decision, Finding, Remedy, resolve
from evalchef_pipelines.model.pace import LabelPace
from evalchef_pipelines.stats import SUSPECTED, Interval, decide, margin_status

Facts = Mapping[str, Any]

_FORMATS: dict[str, Callable[[Any], str]] = {
    "change": lambda interval: wording.likely_change(Interval(**interval)),
    "loss": lambda change: wording.likely_loss(Interval(**change)),
    "span": lambda interval: wording.bracketed(Interval(**interval), ".0%"),
    "points": wording.points,
    "chance": wording.chance,
    "allowed": lambda share: f"{share * 100:.3g}%",
    "dollars": wording.dollars,
    "usd": "${:.4g}".format,
    "ms": wording.milliseconds,
    "list": ", ".join,
    "toml": lambda margins: "{ " + ", ".join(f"{_toml_key(name)} = {size:g}" for name, size in margins.items()) + " }",
    "flags": lambda margins: " ".join(f"--protect-criteria {shlex.quote(f'{k}={v:g}')}" for k, v in margins.items()),
}
FALLEN_CRITERIA = ("criterion_fell", "grade_fell")
_PLACES = ("slice_fell", *FALLEN_CRITERIA)
_SUGGESTED_MARGIN = 0.01
_MOST_PLACES_NAMED = 3
# While one of these holds, the rows are not all in, so what the other findings ask for would mislead.
_FIRST_THINGS = ("earlier_source", "paused", "unmarked_changes", "varying_text", "awaiting_pairs", "dropped")


class _Fields(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return _FORMATS[format_spec](value) if format_spec in _FORMATS else format(value, format_spec)


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def _say(templates: Mapping[str, Template], code: str, facts: Facts, kind: object = None) -> str:
    template = templates.get(f"{code}.{kind or facts.get('kind')}") or templates[code]
    return _Fields().vformat(template if isinstance(template, str) else template[facts["count"] != 1], (), facts)


def sentence(said: Finding | Remedy, names: Facts | None = None) -> str:
    if said.text:
        return said.text
    if said.code in (CODES if isinstance(said, Finding) else REMEDIES):
        return _say(FINDINGS if isinstance(said, Finding) else REMEDIES, said.code, {**(names or {}), **said.facts})
    # A user's rule that brought no text.
    details = ", ".join(f"{name} = {value}" for name, value in said.facts.items())
    return f"{said.code.replace('_', ' ').capitalize()}{details and ': '}{details}."


def shared_sentence(code: str, facts: Facts) -> str:
    return _say(SHARED, code, facts)


def put_in_words(question: Question, findings: Sequence[Finding]) -> Resolution:
    """The reasons are the findings that made the decision, then the total's figures, then the weak places."""
    decision, names = resolve(findings), _names(question)
    deciding = [finding for finding in findings if finding.effect == EFFECTS[decision]]
    deciding = [finding for finding in deciding if finding.code in _FIRST_THINGS] or deciding
    total = next((finding for finding in findings if finding.code in TOTALS), None)
    of_total = {**names, **total.facts} if total else {}
    likely = [name for name in ("chance_of_loss", "chance_so_far") if (of_total.get(name) or 0) >= SUSPECTED]
    suspected = decision == "BLIND" and bool(likely)
    reasons = [_say(SHARED, "suspected", of_total, likely[0])] if suspected else []
    for finding in deciding:
        reasons += _total(question, finding, names) if finding is total else [sentence(finding, names)]
    if total and total not in deciding:
        reasons += filter(None, [_figures(question, of_total), _chances(of_total)])
    if total and decision == "BLIND":
        reasons.append(_established(of_total, is_whole=deciding == [total] and not of_total["has_gaps"]))
    places = where_it_fell(findings, decision)

    remedies = [remedy for finding in deciding for remedy in finding.remedies]
    steps = " ".join(dict.fromkeys(sentence(remedy, {**names, **_time(question, remedy)}) for remedy in remedies))
    next_step = steps or (decision == "PASS" and _protect_next(question, findings, names))
    next_step = next_step or _say(SHARED, f"after_{EFFECTS[decision]}", names, "weak" if places else None)
    takes = {name: remedies[0].facts.get(name) for name in ("rows", "labels", "usd", "days")} if remedies else {}
    minutes = question.pace.minutes(takes.get("labels") or 0) or None

    notes = [finding for finding in findings if finding.effect == "note" and finding.code not in _PLACES]
    notes = [note for note in notes if decision == "BLIND" or note.code != "sensitivity_unknown"]
    small_print = total.facts if total and decision == "PASS" else {}
    return Resolution(
        name=question.name,
        decision=decision,
        provisional=question.provisional,
        findings=tuple(findings),
        reasons=(*reasons, *places),
        next_step=next_step,
        warnings=tuple(sentence(note, names) for note in notes),
        settle=Settle(next_step, **takes, minutes=minutes) if decision == "BLIND" else None,
        suspected_loss=suspected,
        labels_wanted=max((remedy.facts.get("labels", 0) for remedy in remedies), default=0) * (decision == "BLIND"),
        hidden_loss=small_print.get("loss_not_ruled_out"),
        hidden_loss_remedy=_hidden_loss_remedy(small_print),
    )


def _protect_next(question: Question, findings: Sequence[Finding], names: Facts) -> str:
    """The whole line for the criteria that fell, with those that are protected already."""
    fallen = [one.facts for one in findings if one.code in FALLEN_CRITERIA and not one.facts.get("protected")]
    if not fallen:
        return ""
    margins = {**question.protect_criteria, **{facts["criterion"]: _SUGGESTED_MARGIN for facts in fallen}}
    kind = question.written_in + "_more" * (bool(question.protect_criteria) and question.on != "table")
    return _say(SHARED, "protect_criteria", {**names, "margins": margins}, kind)


def _names(question: Question) -> Facts:
    """The fields that any sentence may use."""
    baseline, candidate = question.baseline, question.candidate
    is_one_arm = baseline == candidate
    if is_one_arm:
        baseline, candidate = f"{baseline} before", f"{candidate} now"
    names = {"baseline": baseline, "candidate": candidate, "name": shlex.quote(question.name)}
    return {
        **names,
        "margin": question.margin,
        "metric": question.metric,
        "how_to_label": _say(SHARED, "how_to_label", names, question.on),
        "act": _say(SHARED, "act", names, "periods" if is_one_arm else question.on),
    }


def _time(question: Question, remedy: Remedy) -> Facts:
    labels = remedy.facts.get("count" if remedy.code == "mark_changes" else "labels") or 0
    return {"label_time": label_time(question.pace, labels)}


def label_time(pace: LabelPace, labels: int) -> str:
    facts = {"count": pace.minutes(labels), "seconds": max(round(pace.seconds), 1)}
    return _say(SHARED, "label_time", facts, "timed" if pace.timed else None)


def _total(question: Question, finding: Finding, names: Facts) -> list[str]:
    facts = {**names, **finding.facts}
    corrected, favoured = facts.get("corrected"), facts.get("favours")
    deciding = Interval(**(corrected if corrected and facts["basis"] == "labels" else facts["change"]))
    # Under another max_risk, the interval alone need not give the decision.
    is_shown = EFFECTS[decide(deciding, question.margin).value] == finding.effect
    calibration = facts.get("calibration") or (facts.get("changed") is not None and "paired")
    parts = {
        "figures": _figures(question, facts),
        "meaning": _say(SHARED, _meaning(finding, deciding, question.margin), facts) if is_shown else "",
        "chances": _chances(facts),
        "calibration": _say(SHARED, "calibration", facts, calibration) if "calibration_labels" in facts else "",
        "people": _say(SHARED, "labelled" if facts["labels"] else "same_text", facts) if corrected else "",
        "record": _say(SHARED, "record", facts["widest_gap"]) if "widest_gap" in facts else "",
        "favour": _say(SHARED, "favour", {"arm": names[favoured]}) if favoured else "",
    }
    return [reason for line in TOTALS[finding.code].splitlines() if (reason := line.format_map(parts).strip())]


def _chances(facts: Facts) -> str:
    return "" if facts.get("risk") is None else _say(SHARED, "chances", facts, facts["weighed"] and "prior")


def _established(facts: Facts, *, is_whole: bool) -> str:
    """What a BLIND does show. `is_whole` when nothing but the total is in doubt."""
    loss = facts["largest_likely_loss"]
    kind = "no_loss" if loss <= 0 else "nothing" if loss >= 1 else None
    return _say(SHARED, "established" if is_whole else "established_overall", facts, kind)


def _figures(question: Question, facts: Facts) -> str:
    if question.preferred_by:
        return _say(SHARED, "preferences", facts, question.preferred_by)
    if "grades" in facts:
        return _say(SHARED, "grades", facts)
    return _say(SHARED, "rates" if facts["binary"] else "metric" if question.metric else "means", facts, question.basis)


def _meaning(total: Finding, interval: Interval, margin: float) -> str:
    if total.effect == "pass":
        return "gain" if interval.low > 0 else "small_loss" if interval.high < 0 else "margin_held"
    if total.effect == "fail":
        return "large_loss" if margin_status(interval, margin) == "failed" else "loss"
    return "undecided"


def where_it_fell(findings: Sequence[Finding], decision: Decision) -> list[str]:
    """One reason, or none. A FAIL has already spoken of what is protected, and of a loss that is everywhere."""
    places = [finding for finding in findings if finding.code in _PLACES]
    if decision == "FAIL":
        places = [place for place in places if not (place.facts.get("protected") or place.facts.get("everywhere"))]
    places.sort(key=lambda place: (place.code not in FALLEN_CRITERIA, place.facts["change"]["estimate"]))
    said = [
        _say(FINDINGS, place.code, place.facts, "despite" if decision != "FAIL" and place is places[0] else None)
        for place in places[:_MOST_PLACES_NAMED]
    ]
    if len(places) > _MOST_PLACES_NAMED:
        said.append(_say(SHARED, "more_places", {"count": len(places) - _MOST_PLACES_NAMED}))
    return [" ".join(said)] if said else []


def _hidden_loss_remedy(facts: Facts) -> HiddenLossRemedy | None:
    if "labels_to_rule_out" not in facts:
        return None
    labels = facts["labels_to_rule_out"]
    code = "labels_would_not_do" if labels is None else "labels_would_do" if labels else "inside_margin"
    return HiddenLossRemedy(_say(SHARED, code, {"labels": labels}), labels)
