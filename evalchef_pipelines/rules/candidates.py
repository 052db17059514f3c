"""From the decision on each of several candidates to one decision on them all."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from evalchef_pipelines.comparison.candidates import Choice, beaten_by, measure_of, stated_change, was_dropped
from evalchef_pipelines.comparison.result import Comparison, Settle
from evalchef_pipelines.memo.sentences import label_time, sentence, shared_sentence, where_it_fell
from evalchef_pipelines.model.finding import EFFECTS, Decision, Finding, Remedy
from evalchef_pipelines.model.pace import LabelPace


def choose(
    name: str,
    candidates: Sequence[Comparison],
    best: str | None,
    labels: int | None = None,
    pace: LabelPace | None = None,
) -> Choice:
    """`labels` is how many answers wait for one, where the candidates share the baseline's."""
    passed = sorted((one for one in candidates if one.decision == "PASS"), key=lambda one: _cheapness(one, best))
    running = sorted((one for one in candidates if one.decision == "BLIND"), key=_promise)
    decision: Decision = "PASS" if passed else "BLIND" if running else "FAIL"
    pace = pace or LabelPace()
    leader = next(iter(passed or running or sorted(candidates, key=_promise)))
    wanted = sum(one.labels_wanted for one in running) if labels is None else labels
    finding = _finding(decision, leader, passed, candidates)
    places = where_it_fell(leader.findings, decision) if passed else []
    reasons = [sentence(finding), *_among_passed(passed, best), *places, *map(_verdict, candidates)]
    next_step = leader.next_step
    if decision == "FAIL":
        next_step = shared_sentence("no_candidate_passes", {"baseline": leader.baseline.arm})
    elif decision == "BLIND" and labels:
        how = shared_sentence("how_to_label", {"name": shlex.quote(name)})
        next_step = sentence(
            Remedy("label", {"labels": wanted, "how_to_label": how}), {"label_time": label_time(pace, wanted)}
        )
    own: dict[str, Any] = {
        "name": name,
        "decision": decision,
        "findings": (finding,),
        "reasons": tuple(reasons),
        "next_step": next_step,
        "settle": Settle(next_step, labels=wanted or None) if decision == "BLIND" else None,
        "suspected_loss": decision == "BLIND" and all(one.suspected_loss or was_dropped(one) for one in running),
        "labels_wanted": wanted * (decision == "BLIND"),
        "decided_at": max(filter(None, (one.decided_at for one in candidates)), default=None),
        "files": tuple(dict.fromkeys(file for one in candidates for file in one.files)),
        "previous": None,
    }
    return Choice(
        **{field.name: getattr(leader, field.name) for field in fields(Comparison)} | own,
        candidates=tuple(candidates),
        best=best if passed else None,
        recommended=leader.candidate.arm if passed else None,
        beaten_by=beaten_by(tuple(candidates)),
    )


def _cost(one: Comparison) -> float:
    cost = measure_of(one, "cost")
    return cost.candidate.estimate if cost else math.inf


def _promise(one: Comparison) -> tuple[bool, float]:
    change = stated_change(one)
    return was_dropped(one), -change.estimate if change else math.inf


def _cheapness(one: Comparison, best: str | None) -> tuple[float, bool, tuple[bool, float]]:
    return _cost(one), one.candidate.arm != best, _promise(one)


def _finding(
    decision: Decision, leader: Comparison, passed: Sequence[Comparison], every: Sequence[Comparison]
) -> Finding:
    facts = {"baseline": leader.baseline.arm, "arm": leader.candidate.arm, "count": len(passed), "of": len(every)}
    if decision != "PASS":
        return Finding("no_candidate_passes", EFFECTS[decision], {**facts, "kind": EFFECTS[decision]})
    unpriced = sum(math.isinf(_cost(one)) for one in passed)
    kind = "only" if len(passed) == 1 else "unpriced" if unpriced == len(passed) else "some" if unpriced else "cheapest"
    return Finding("candidate_passes", "pass", {**facts, "kind": kind})


def _among_passed(passed: Sequence[Comparison], best: str | None) -> list[str]:
    if len(passed) < 2:
        return []
    facts = {"best": best, "arms": [one.candidate.arm for one in passed]}
    kind = (passed[0].evidence and "judge") if best else (math.isinf(_cost(passed[-1])) and "unpriced")
    return [shared_sentence("best_candidate" if best else "no_best_candidate", {**facts, "kind": kind})]


def _verdict(one: Comparison) -> str:
    facts = {"arm": one.candidate.arm, "decision": one.decision, "reason": one.reasons[0]}
    return shared_sentence("candidate", {**facts, "kind": was_dropped(one) and "dropped"})
