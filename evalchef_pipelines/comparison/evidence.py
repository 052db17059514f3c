"""Two arms' rows, and all that is measured on them. It decides nothing, and reads and writes nothing."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison import breakdowns, metrics
from evalchef_pipelines.comparison.attribution import attribute, changed_parts
from evalchef_pipelines.comparison.audit import Audited, audit, weigh_rows
from evalchef_pipelines.comparison.conduct import measure_conduct
from evalchef_pipelines.comparison.criteria import compare_criteria, not_applicable
from evalchef_pipelines.comparison.feedback import compare_feedback
from evalchef_pipelines.comparison.measures import Name, measure
from evalchef_pipelines.comparison.question import ASIDE, Question
from evalchef_pipelines.comparison.reliability import compare_reliability
from evalchef_pipelines.comparison.requests import RequestCounts, count_requests
from evalchef_pipelines.comparison.result import ArmResult, Direction, Margin, Measure, Measurement
from evalchef_pipelines.comparison.sides import Sides, arrange
from evalchef_pipelines.judging.verdict import AWAITING_ANSWER
from evalchef_pipelines.stats.chances import IntervalCurve


@dataclass(frozen=True)
class Gaps:
    """Counts of rows with no score."""

    total: int
    deferred: int
    absent: int
    """Those that were never given: only the other arm answered the item."""
    in_batch: int = 0
    """Of the deferred, those that wait for a provider's batch."""
    unlogged: int = 0
    """Of the deferred, those whose answer is empty, and may still be logged."""
    checked: int = 0
    """Those that have no grade because a check failed them before the judge was asked."""


@dataclass(frozen=True)
class Evidence:
    """What a rule is given. Each figure is worked out when it is first asked for."""

    question: Question
    sides: Sides
    unmatched: int = 0
    """Rows with no partner in the other arm."""

    @cached_property
    def scored(self) -> Sides:
        return self.sides.having("score")

    @cached_property
    def gaps(self) -> Gaps:
        rows = pl.concat(side.filter(pl.col("score").is_null()) for side in self.sides)
        deferred = int((rows["status"] == "deferred").sum()) if "status" in rows.columns else 0
        causes = rows.filter(status="deferred")["cause"].to_list() if "cause" in rows.columns else []
        checked = len(rows.filter(decided_by="check")) if self.question.is_on_grades else 0
        waiting = (causes.count("batch"), causes.count(AWAITING_ANSWER))
        return Gaps(len(rows), deferred, rows["side"].null_count(), *waiting, checked)

    @cached_property
    def requests(self) -> list[RequestCounts | None]:
        """Of each arm's scored rows."""
        of_cases = self.question.on in ("suite", "replay")
        return [count_requests(side, of_cases=of_cases) for side in self.scored]

    @cached_property
    def difference(self) -> stats.Difference:
        found = self.scored.difference(level=self.question.level)
        if self.question.sequential:
            return replace(found, interval=deciding_interval(self.scored, self.question, self.scored.binary))
        return found

    @cached_property
    def audited(self) -> Audited | None:
        """What people's labels say, where a judge gave the scores."""
        return audit(self.scored, self.difference.interval, self.question) if self.question.basis == "judge" else None

    @cached_property
    def chance_so_far(self) -> float | None:
        """The chance of a loss if an open window closed today. Its daily allowance guards decisions, not warnings."""
        audited, question = self.audited, self.question
        if audited and question.evidence != "judge":
            policy = replace(question.policy, level=stats.LEVEL)
            return weigh_rows(self.scored, audited.labels, audited.standing, policy).chance_of_loss
        # No prior widens a score, so at a lower bar than a FAIL's many harmless changes would be suspected.
        plain = self.scored.difference().interval
        would_fail = stats.decide(plain, question.margin) is stats.Decision.FAIL
        return IntervalCurve(plain, stats.LEVEL).below(0.0) if would_fail else None

    @cached_property
    def speed_and_cost(self) -> tuple[tuple[Measure, ...], dict[Name, stats.Interval | None]]:
        return measure(self.sides, self.question)

    @cached_property
    def figures(self) -> Measurement:
        gaps = self.gaps
        counts = replace(
            unmeasured(self.question), paired=self.sides.paired, unscored=gaps.total, deferred=gaps.deferred
        )
        return counts if self.scored.is_empty else _with_breakdowns(self, _with_totals(self, counts))


def arranged(rows: pl.DataFrame, question: Question) -> tuple[Sides, int]:
    # In traffic an item often reaches only one arm, by design.
    sides, unmatched = arrange(rows, keep_unmatched=question.on != "traffic")
    if ASIDE in rows.columns:
        sides = replace(sides.where(pl.col(ASIDE).ne_missing(True)), whole=sides)
    return sides, unmatched


def deciding_interval(scored: Sides, question: Question, binary: bool) -> stats.Interval:
    if question.sequential and scored.paired:
        return scored.bet(question.margin, question.processes, question.level).interval
    return scored.difference(level=question.level, binary=binary).interval


def unmeasured(question: Question) -> Measurement:
    return Measurement(
        name=question.name,
        baseline=ArmResult(question.baseline),
        candidate=ArmResult(question.candidate),
        margin=Margin(question.margin),
        rule="risk" if question.is_by_risk else "interval",
        on=question.on,
        basis=question.basis,
        evidence=question.evidence if question.basis == "judge" else None,
        confidence=question.level,
        provisional=question.provisional,
        window=question.window,
    )


def _with_totals(evidence: Evidence, figures: Measurement) -> Measurement:
    question, scored, found, audited = evidence.question, evidence.scored, evidence.difference, evidence.audited
    intervals, corrected_rates = scored.rates(), audited.rates if audited else (None, None)
    has_flips = scored.binary and found.lost is not None and found.gained is not None and not question.sequential
    distinct = [counts and counts.distinct for counts in evidence.requests]
    arms = (question.baseline, question.candidate), (found.baseline, found.candidate), intervals, map(len, scored)
    baseline, candidate = map(ArmResult, *arms, corrected_rates, distinct)
    figures = replace(
        figures,
        baseline=baseline,
        candidate=candidate,
        margin=Margin(question.margin, stats.margin_status(found.interval, question.margin).value),
        binary=scored.binary and not question.is_on_grades,
        n=scored.n,
        clusters=_clusters(scored),
        difference=found.interval,
        p_value=None if question.sequential else found.p_value,
        mcnemar_p=stats.mcnemar_p(found.lost or 0, found.gained or 0) if has_flips else None,
        lost=found.lost,
        gained=found.gained,
        direction=_direction(found.interval),
        detectable=_detectable(scored, found),
    )
    return _with_audit(figures, audited, question.candidates) if audited else figures


def _with_audit(figures: Measurement, audited: Audited, candidates: int) -> Measurement:
    ruling = audited.ruling
    deciding, failed = ruling.deciding, ruling.decision is stats.Decision.FAIL
    if ruling.obstacle and not failed:
        deciding = stats.Interval(0, -1, 1)  # the judge's word does not count yet, so nothing is known
    return replace(
        figures,
        margin=Margin(figures.margin.value, stats.margin_status(deciding, figures.margin.value).value),
        basis=ruling.basis,
        corrected=ruling.corrected if audited.labels.own >= stats.FIRST_LOOK or not audited.missing else None,
        weighed=ruling.deciding if ruling.uses_prior else None,
        risk=ruling.risk,
        chance_of_loss=ruling.chance_of_loss,
        passing_max_risk=_rounded_up(ruling.passes_at and ruling.passes_at * candidates)
        if ruling.decision is stats.Decision.BLIND
        else None,
        changed=audited.labels.changed if figures.paired else None,
        direction="regression" if failed else _direction(deciding),
        trust=audited.trust,
    )


def _direction(interval: stats.Interval) -> Direction:
    return "inconclusive" if 0 in interval else "regression" if interval.high < 0 else "improvement"


def _rounded_up(chance: float | None) -> float | None:
    """To a figure that can be typed into the settings."""
    return None if chance is None or chance > 0.99 else math.ceil(chance * 100) / 100


def _with_breakdowns(evidence: Evidence, figures: Measurement) -> Measurement:
    question, scored = evidence.question, evidence.scored
    slices = breakdowns.slices(scored, question)
    criteria, grades = compare_criteria(evidence.sides.whole or scored, question)
    is_hidden = figures.direction != "regression"
    fallen = [part.name for part in criteria if part.direction == "regression" and (is_hidden or part.margin)]
    return replace(
        figures,
        criteria=criteria,
        grades=grades,
        not_applicable=tuple(not_applicable(evidence.sides.whole or evidence.sides)),
        slices=slices,
        failure_kinds=breakdowns.failure_kinds(scored),
        measures=evidence.speed_and_cost[0],
        reliability=compare_reliability(evidence.sides, question),
        conduct=measure_conduct(evidence.sides, question),
        feedback=compare_feedback(evidence.sides, question.level),
        changed_parts=changed_parts(evidence.sides),
        attribution=attribute(scored, evidence.difference.interval),
        mix=breakdowns.traffic_mix(scored, question),
        metrics=metrics.compare_metrics(evidence.sides, question),
        classification=metrics.classify(evidence.sides, question),
        examples=breakdowns.examples(scored, slices, fallen),
    )


def _clusters(scored: Sides) -> int | None:
    if "cluster" not in scored.before.columns:
        return None
    return pl.concat([side["cluster"] for side in scored][: 1 if scored.paired else 2]).n_unique()


def _detectable(scored: Sides, found: stats.Difference) -> float | None:
    if not scored.binary:
        return stats.detectable_from_interval(scored.difference().interval)
    if not scored.paired:
        first, second = len(scored.before), len(scored.after)
        return stats.unpaired_detectable_effect(
            2 * first * second / (first + second) / found.design.effect, found.baseline
        )
    discordance = stats.planning_discordance((found.lost or 0) + (found.gained or 0), found.n)
    return stats.detectable_effect(found.effective_n, discordance)
