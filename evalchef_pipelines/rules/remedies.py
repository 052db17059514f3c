"""How many more rows, labels, days or dollars would settle a BLIND."""

import math
from collections.abc import Iterator

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.audit import Audited
from evalchef_pipelines.comparison.evidence import Evidence
from evalchef_pipelines.model.finding import Remedy
from evalchef_pipelines.stats import Interval
from evalchef_pipelines.stats.risk import SUSPECTED


def fill_gaps(evidence: Evidence) -> tuple[Remedy, ...]:
    gaps, question = evidence.gaps, evidence.question
    unsent = 0 if gaps.in_batch else gaps.deferred - gaps.unlogged  # nothing else is due until the batch has ended
    usd = None if question.usd_per_row is None else question.usd_per_row * unsent
    unscored = gaps.total - gaps.deferred - gaps.absent - gaps.checked
    counts = {
        "judge_deferred_at_cost" if usd else "judge_deferred": unsent,
        "wait_for_batch": gaps.in_batch,
        "wait_for_answers": gaps.unlogged,
        "answer_every_item": gaps.absent,
        "judge_after_checks": gaps.checked,
        "get_verdicts" if question.on == "table" else "see_judgements": unscored,
    }
    return tuple(Remedy(code, {"count": n, "rows": gaps.total, "usd": usd}) for code, n in counts.items() if n)


def settle_total(evidence: Evidence) -> Iterator[Remedy]:
    question, audited = evidence.question, evidence.audited
    wanted = labels_wanted(evidence, audited, audited.ruling.labels_wanted) if audited else {"labels": 0}
    labels = wanted["labels"]
    if audited and audited.ruling.lacks == "trust":
        yield Remedy("mend_the_judge")
    elif question.provisional and question.window:
        days = max(question.window.days_left, 1)
        yield Remedy("wait_and_label" if labels else "wait", {"count": days, "days": days, **wanted})
    elif audited is None or question.evidence == "judge":
        yield from _more_rows(evidence, evidence.difference.interval)
    elif labels:
        yield Remedy("label", wanted)
    elif audited.ruling.lacks == "max_labels" or audited.ruling.labels_wanted:
        yield Remedy("raise_max_labels", {"limit": question.max_labels})
    elif audited.labels.is_complete and audited.ruling.corrected:
        yield from _more_rows(evidence, audited.ruling.corrected)
        yield from [Remedy("label_them_too")] * (audited.labels.capacity > 0)
    else:
        yield from _more_rows(evidence, _with_every_label(audited, evidence.difference.interval))
        yield Remedy("labels_would_not_settle")
    if max_risk := evidence.figures.passing_max_risk:
        yield Remedy("accept_risk", {"max_risk": max_risk})


def labels_wanted(evidence: Evidence, audited: Audited, forecast: int) -> dict[str, int]:
    """The answers to ask for as `labels`, and in a project the `look` that they reach and the forecast `beyond`."""
    question, audit = evidence.question, audited.labels
    if question.queue is None or question.evidence == "judge":
        return {"labels": forecast}
    step, most = stats.LOOK_EVERY, question.max_labels // 2
    look = nearest = max(stats.FIRST_LOOK, (audit.own // step + 1) * step)
    if question.provisional:
        # Early labels stand for only a few of the window's days, so the rest wait unless a loss is suspected.
        is_suspected = max(audited.ruling.chance_of_loss or 0, evidence.chance_so_far or 0) >= SUSPECTED
        is_wanted = (not audit.own or (is_suspected and forecast > 0)) and audited.ruling.lacks != "trust"
        most = min(most, max(most // 2, stats.FIRST_LOOK))  # even then, the later days keep half
    elif question.labels_miss_rows and audited.ruling.lacks != "trust":
        is_wanted = True  # no forecast holds until the late rows have some labels
        look = max(look, stats.AUDIT_LABELS if audited.ruling.obstacle else 0)
    else:
        is_wanted = forecast > 0
        # A sheet is often filled in to its end, so it reaches only a little past the first look that could pass.
        may_pass_early = question.evidence == "calibrated" and not audited.ruling.obstacle
        furthest = max(audit.own + stats.FIRST_LOOK, 0 if may_pass_early else stats.AUDIT_LABELS)
        while audit.answers_to(look) < forecast and look < min(audit.largest, furthest):
            look += step
    look = min(look, most if audit.largest <= most else most // step * step)
    if not is_wanted or audit.is_complete or look < min(nearest, audit.largest):
        return {"labels": 0}
    drawn = [queued.waiting for queued in question.queue if queued.size >= look or queued.takes_all]
    needed = audit.answers_to(look)
    return {"labels": drawn[0] if drawn else needed, "look": look, "beyond": max(0, forecast - needed)}


def _with_every_label(audited: Audited, judge: Interval) -> Interval:
    """What is left of the doubt when labels have removed all that they can: the sampling of the rows."""
    centre, reach = audited.ruling.deciding.estimate, (judge.high - judge.low) / 2
    return Interval(centre, centre - reach, centre + reach)


def _more_rows(evidence: Evidence, interval: Interval) -> Iterator[Remedy]:
    scored, question = evidence.scored, evidence.question
    have = scored.n if scored.paired else math.ceil(scored.n / 2)
    more = (stats.rows_to_settle(interval, have, question.margin) or have) - have or have
    return gather_rows(evidence, more, have)


def gather_rows(evidence: Evidence, more: int, have: float) -> Iterator[Remedy]:
    """Both count pairs, or the rows of one arm."""
    scored, question = evidence.scored, evidence.question
    usd = None if question.usd_per_row is None else 2 * more * question.usd_per_row
    days = None
    if question.window:
        first, last = question.window.candidate
        days = math.ceil(more / have * ((last - first).days + 1))
    yield Remedy("more_pairs" if scored.paired else "more_rows", {"rows": more, "usd": usd, "days": days})
    if usd:
        yield Remedy("pay_for_rows", {"usd": usd})
    if days:
        yield Remedy("more_days", {"count": days})
