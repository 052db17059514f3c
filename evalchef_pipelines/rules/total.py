"""The rules on the difference over all the rows."""

from collections.abc import Iterator
from typing import Any

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.audit import Audited
from evalchef_pipelines.comparison.evidence import Evidence, deciding_interval
from evalchef_pipelines.model.finding import EFFECTS, Decision, Finding, Remedy
from evalchef_pipelines.rules.criteria import trust_in
from evalchef_pipelines.rules.missing_evidence import (
    left_out_could_change,
    left_out_rows,
    mostly_errors,
    repeated_requests,
)
from evalchef_pipelines.rules.remedies import fill_gaps, settle_total
from evalchef_pipelines.stats import Interval, Obstacle

_OBSTACLES = {
    Obstacle.UNAUDITED: "awaiting_labels",
    Obstacle.UNCALIBRATED: "judge_uncalibrated",
    Obstacle.UNTRUSTED: "judge_untrusted",
    Obstacle.REVOKED: "judge_discredited",
    Obstacle.FAILED_ON_LABELS: "failed_on_labels",
}


def main_difference(evidence: Evidence) -> Iterator[Finding]:
    """Where a judge gave the scores, the code says how people's labels bore on them."""
    decision, facts, audited = _on_scored_rows(evidence), _facts(evidence), evidence.audited
    code = _code(audited, evidence.question.evidence) if audited else "difference"
    if decision == "BLIND":
        deferred = fill_gaps(evidence) if evidence.gaps.deferred else ()
        yield Finding(code, "blind", facts, (*settle_total(evidence), *deferred))
    elif decision == "FAIL" and _loss_is_in_doubt(evidence):
        yield Finding("loss_on_scored_rows", "blind", facts)
    elif audited and code == "unaudited_loss":
        labels = audited.missing if evidence.question.queue is None else audited.labels.answers_to(stats.FIRST_LOOK)
        yield Finding(code, "fail", facts, (Remedy("check_the_judge", {"labels": labels}),))
    else:
        yield Finding(code, EFFECTS[decision], facts)


def _loss_is_in_doubt(evidence: Evidence) -> bool:
    question = evidence.question
    is_untrusted = question.is_on_grades and trust_in(question, question.metric or "") == "untrusted"
    return is_untrusted or _gaps_could_change(evidence, "FAIL") or left_out_could_change(evidence, "FAIL")


def missing_rows(evidence: Evidence) -> Iterator[Finding]:
    decision = _on_scored_rows(evidence)
    if _gaps_could_change(evidence, decision):
        yield Finding("missing_rows", "blind", {"count": evidence.gaps.total}, fill_gaps(evidence))
    for rule in (left_out_rows, repeated_requests, mostly_errors):
        yield from rule(evidence, decision)


def no_verdicts(evidence: Evidence) -> Iterator[Finding]:
    """Asked in place of the other rules when there is no difference to measure."""
    sides = zip(("baseline", "candidate"), evidence.sides, strict=True)
    lacking = [name for name, side in sides if not side["score"].count()]
    kind = "both" if len(lacking) > 1 else next(iter(lacking), "pairs")
    yield Finding("no_verdicts", "blind", {"kind": kind}, fill_gaps(evidence) or (Remedy("get_answers"),))


def _code(audited: Audited, evidence: str) -> str:
    ruling = audited.ruling
    if evidence == "judge" and not ruling.obstacle:
        return "judge_only"
    if ruling.decision is stats.Decision.BLIND:
        if ruling.obstacle:
            return _OBSTACLES[ruling.obstacle]
        return (
            "judge_undecided"
            if ruling.uses_prior
            else "labels_contradict"
            if ruling.prior_refuted
            else "labels_undecided"
        )
    if ruling.decision is stats.Decision.FAIL and ruling.uses_prior and not audited.trust.audited:
        return "unaudited_loss"
    if ruling.basis == "labels":
        return "labels_decide"
    return "judge_confirmed" if audited.trust.audited else "judge_calibrated"


def _on_scored_rows(evidence: Evidence) -> Decision:
    if evidence.audited:
        return evidence.audited.ruling.decision.value
    return stats.decide(evidence.difference.interval, evidence.question.margin).value


def _facts(evidence: Evidence) -> dict[str, Any]:
    found, audited = evidence.difference, evidence.audited
    facts: dict[str, Any] = {"change": found.interval, "rates": [found.baseline, found.candidate], "n": found.n}
    facts |= {"binary": evidence.scored.binary, "lost": found.lost, "gained": found.gained}
    facts["largest_likely_loss"] = audited.ruling.largest_likely_loss if audited else -found.interval.low
    if scale := evidence.question.scales.get(evidence.question.metric or ""):
        facts |= {"grades": [*map(scale.grade, facts["rates"])], "scale": scale}
    facts["has_gaps"] = evidence.gaps.total > 0
    if evidence.question.provisional and evidence.chance_so_far is not None:
        facts["chance_so_far"] = evidence.chance_so_far
    if audited is None:
        return facts
    ruling, trust, figures = audited.ruling, audited.trust, evidence.figures
    facts |= {"basis": ruling.basis, "corrected": figures.corrected, "labels": trust.labels, "favours": trust.favours}
    facts |= {"risk": ruling.risk, "chance_of_loss": ruling.chance_of_loss, "risk_allowed": ruling.risk_allowed}
    facts |= {"weighed": figures.weighed, "changed": figures.changed, "calibration_labels": audited.standing.labels}
    if ruling.obstacle is Obstacle.UNCALIBRATED:
        facts["calibration"] = _calibration_lacks(evidence, audited.standing.labels)
    if ruling.obstacle is Obstacle.REVOKED and (calibration := evidence.question.calibration) and calibration.record:
        worst = max(calibration.record, key=lambda audit: abs(audit.judge.estimate - audit.people.estimate))
        facts["widest_gap"] = {"comparison": worst.comparison, "judge": worst.judge, "people": worst.people}
    if ruling.decision.value == "PASS" and ruling.basis != "labels" and ruling.corrected and trust.labels:
        hidden, margin = max(0.0, -ruling.corrected.low), evidence.question.margin
        facts |= {"loss_not_ruled_out": hidden, "labels_to_rule_out": audited.to_rule_out(margin)}
    return facts


def _calibration_lacks(evidence: Evidence, labels: int) -> str:
    calibration = evidence.question.calibration
    if evidence.question.preferred_by:
        return "preferences"
    if calibration and calibration.expired:
        return "expired"
    return "none" if not labels else "too_few" if labels < stats.CALIBRATION_LABELS else "one_sided"


def _gaps_could_change(evidence: Evidence, decision: Decision) -> bool:
    """Whether the rows with no verdict could change the decision by all going one way."""
    sides, scored, question = evidence.sides, evidence.scored, evidence.question
    share = 1 - scored.n / sides.n
    if not sides.paired:
        share = max(side["score"].null_count() / len(side) for side in sides)
    if decision == "BLIND" or share < question.margin / 4:
        return False
    against = sides.only("score").filled(*((1.0, 0.0) if decision == "PASS" else (0.0, 1.0)))
    worst = deciding_interval(against, question, scored.binary)
    if evidence.audited is None or question.evidence == "judge":
        return stats.decide(worst, question.margin) != decision
    ruling = evidence.audited.ruling
    if (
        ruling.uses_prior
        and decision == "FAIL"
        and not evidence.audited.trust.audited
        and worst.high < -stats.UNAUDITED_LOSS
    ):
        return False
    # Without the judge, people could differ from it on those rows as well, so they count at the far extreme.
    extreme = (-1 if decision == "PASS" else 1) * share * (1 if sides.paired else 2)
    of_gaps = worst.estimate - (1 - share) * evidence.difference.interval.estimate if ruling.uses_prior else extreme
    ends = (ruling.deciding.estimate, ruling.deciding.low, ruling.deciding.high)
    return stats.decide(Interval(*((1 - share) * end + of_gaps for end in ends)), question.margin) != decision
