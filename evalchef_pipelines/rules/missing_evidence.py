"""The rules on what the rows do not show: requests that were left out, and requests that only repeat others."""

from collections.abc import Iterator, Sequence

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.evidence import Evidence
from evalchef_pipelines.comparison.left_out import NO_ARM, OF_NO_KNOWN_ARM, SIDES, UNANSWERED, LeftOut, Place
from evalchef_pipelines.comparison.requests import COMMONEST
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.model.finding import Decision, Finding, Remedy
from evalchef_pipelines.sources.formats.flaws import SPANS_ARMS

LEAST_REQUESTS = 30
_CODES = {UNANSWERED: "unanswered_items", NO_ARM: "rows_without_arm"}
_REMEDIES = {UNANSWERED: "log_the_errors", NO_ARM: "log_the_arm"}


def left_out_rows(evidence: Evidence, decision: Decision) -> Iterator[Finding]:
    """`decision` is that on the scored rows. What could change it is blind, and the rest is a note."""
    question = evidence.question
    doubts = _against(evidence, decision) if left_out_could_change(evidence, decision) else []
    said = set()
    of_total = [part for part in question.left_out if part.place is None]
    for part in sorted(of_total, key=lambda part: (part not in doubts, -part.share)):
        key = (part.reason, part.reason not in OF_NO_KNOWN_ARM and part.side)
        if key in said or (part.reason == UNANSWERED and part not in doubts):
            continue
        said.add(key)
        code, count = _CODES.get(part.reason, "unusable_rows"), max(round(part.count), 1)
        facts = {"arm": getattr(question, part.side), "kind": part.reason, "count": count, "share": part.share}
        if part in doubts:
            yield Finding(code, "blind", facts, (_remedy(part, question.on),))
        else:
            yield Finding(code, "note", facts)
    if doubts:
        yield Finding("missing_evidence", "blind")


def left_out_could_change(evidence: Evidence, decision: Decision) -> bool:
    """Whether the decision would change if all that was left out, and all with no verdict, went against it."""
    question, sides = evidence.question, evidence.sides
    against = _against(evidence, decision)
    shares = [_share([part for part in against if part.side == side]) for side in SIDES]
    if not any(shares):
        return False
    if sides.paired:
        gaps = 1 - evidence.scored.n / sides.n
        # Outside traffic, an answer that only one arm lacks is already among the gaps.
        if question.on != "traffic" and max(shares) <= gaps:
            return False
        shares = [min(max(shares) + gaps * (question.on == "traffic"), 1.0)] * 2
    else:
        shares = [min(own + side["score"].null_count() / len(side), 1) for own, side in zip(shares, sides, strict=True)]
    if max(shares) < question.margin / 4:
        return False
    found = evidence.difference
    interval = evidence.audited.ruling.deciding if evidence.audited else found.interval
    before, after = (1.0, 0.0) if decision == "PASS" else (0.0, 1.0)
    shift = shares[1] * (after - found.candidate) - shares[0] * (before - found.baseline)
    worst = stats.Interval(*(end + shift for end in (interval.estimate, interval.low, interval.high)))
    return stats.decide(worst, question.margin) != decision


def left_out_of_slice(evidence: Evidence, rows: Sides, place: Place, low: float) -> Iterator[Finding]:
    """For a protected slice that its `rows` clear. `low` is the worst change that they leave open."""
    question, scored, against = evidence.question, rows.having("score"), _against(evidence, "PASS", place)
    shares = [_share([part for part in against if part.side == side]) for side in SIDES]
    if rows.paired:  # outside traffic, `low` already allows for an answer that only one arm lacks
        shares = [max(shares) - (1 - scored.n / rows.n) * (question.on != "traffic")] * 2
    if max(shares) < question.margin / 2:
        return
    found = scored.difference()
    low -= shares[0] * (1 - found.baseline) + shares[1] * found.candidate
    if low < -2 * question.margin:
        most = max(against, key=lambda part: part.share)
        facts = {"column": place[0], "value": place[1], "kind": "left_out", "count": max(round(most.count), 1)}
        yield Finding("protected_slice_unsure", "blind", {**facts, "loss": min(-low, 1)}, (_remedy(most, question.on),))


def left_out_loss(evidence: Evidence, least: float) -> tuple[float, list[Remedy]]:
    """The most that what was left out could take from a protected criterion, if it is `least` or more."""
    question, sides, against = evidence.question, evidence.sides, _against(evidence, "PASS")
    share = max(_share([part for part in against if part.side == side]) for side in SIDES)
    if sides.paired and question.on != "traffic":  # an answer that only one arm lacks is among the rows
        share -= sum(side["side"].null_count() for side in sides) / sides.n
    return (share, [_remedy(max(against, key=lambda part: part.share), question.on)]) if share >= least else (0.0, [])


def _remedy(part: LeftOut, on: str) -> Remedy:
    kind = on if part.reason == NO_ARM or on == "suite" else part.reason
    return Remedy(_REMEDIES.get(part.reason, "mend_rows"), {"kind": kind})


def _against(evidence: Evidence, decision: Decision, place: Place | None = None) -> list[LeftOut]:
    """A PASS is in doubt if the candidate failed or the baseline passed there, and a FAIL if it was the reverse."""
    loser = "candidate" if decision == "PASS" else "baseline"
    parts: Sequence[LeftOut] = () if decision == "BLIND" else evidence.question.left_out
    # At any swap a few conversations span it, by the clock alone. Many may be one arm handing its failures over.
    parts = [part for part in parts if part.reason != SPANS_ARMS or part.share > 2 * evidence.question.margin]
    return [part for part in parts if part.place == place and (part.side == loser or part.may_have_passed)]


def _share(parts: list[LeftOut]) -> float:
    """An item is also unanswered when its row was unusable, so the two are not added."""
    return max(sum(part.share for part in parts if (part.reason == UNANSWERED) == kind) for kind in (True, False))


def repeated_requests(evidence: Evidence, decision: Decision) -> Iterator[Finding]:
    """Too few requests stop a PASS. Where none repeats, the interval already allows for how few they are."""
    question = evidence.question
    arms = zip((question.baseline, question.candidate), evidence.requests, strict=True)
    repeating = [(arm, counts) for arm, counts in arms if counts and counts.in_commonest]
    if not repeating:
        return
    arm, counts = min(repeating, key=lambda entry: entry[1].distinct)
    facts = {"arm": arm, "count": counts.distinct, "rows": counts.rows, "least": LEAST_REQUESTS}
    if counts.distinct < LEAST_REQUESTS and decision != "FAIL":
        more = Remedy("more_requests", {"rows": LEAST_REQUESTS - counts.distinct})
        yield Finding("few_requests", "blind", facts, (more,))
        return
    arm, counts = max(repeating, key=lambda entry: entry[1].in_commonest / entry[1].rows)
    if 2 * counts.in_commonest > counts.rows:
        facts = {"arm": arm, "distinct": counts.distinct, "rows": counts.rows, "count": min(COMMONEST, counts.distinct)}
        yield Finding("dominant_requests", "note", {**facts, "share": counts.in_commonest / counts.rows})


def mostly_errors(evidence: Evidence, decision: Decision) -> Iterator[Finding]:
    """Two arms that both seem to fail on everything are alike, as when `error` names a column that is never empty."""
    rows = evidence.sides.after
    if (
        decision == "PASS"
        and evidence.question.on in ("traffic", "table")
        and "error" in rows.columns
        and 2 * rows["error"].count() > len(rows)
    ):
        facts = {"count": rows["error"].count(), "of": len(rows)}
        yield Finding("mostly_errors", "blind", facts, (Remedy("check_the_errors", {"kind": evidence.question.on}),))
