"""The rules beside the total: protected slices, limits on latency and cost, and what a reader should be told."""

import math
from collections.abc import Iterator
from dataclasses import replace

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.audit import Audited, audit_of, weigh_rows
from evalchef_pipelines.comparison.breakdowns import MOST_SLICES
from evalchef_pipelines.comparison.evidence import Evidence, deciding_interval
from evalchef_pipelines.comparison.measures import LABELS, limit_status, partly_recorded
from evalchef_pipelines.comparison.question import SLICE, with_prefix
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.model.finding import Finding, Remedy
from evalchef_pipelines.rules.missing_evidence import left_out_of_slice
from evalchef_pipelines.rules.remedies import labels_wanted


def protected_slices(evidence: Evidence) -> Iterator[Finding]:
    sides, question = evidence.sides, evidence.question
    columns = with_prefix(sides.before.columns, SLICE)
    for name, values in question.protect.items():
        if name not in columns:
            fix = "Name it with --slice." if question.on == "table" else "List it under slices in the source's columns."
            raise InputError(f'protect names "{name}", which is no slice. {suggest(name, columns, "Slices")} {fix}')
        parts = sides.by(columns[name], values)
        for value in values:
            place = {"column": name, "value": value}
            if value in parts and not parts[value].having("score").is_empty:
                yield from _protected_slice(evidence, parts[value], place)
            else:
                known = sides.before[columns[name]].drop_nulls().unique().sort()
                add = Remedy("add_slice_rows", {**place, "choices": suggest(value, known, "Its values")})
                yield Finding("protected_slice_empty", "blind", place, (add,))


def _protected_slice(evidence: Evidence, part: Sides, place: dict[str, str]) -> Iterator[Finding]:
    question, audited, binary = evidence.question, evidence.audited, evidence.sides.binary
    scored = part.having("score")
    # Each protected slice is one more chance of a false FAIL, so they share the allowed error.
    level = 1 - (1 - question.level) / question.protected_slices
    interval = worst = deciding_interval(scored, question, binary)
    strict = interval if question.sequential else scored.difference(level=level, binary=binary).interval
    if 1 - scored.n / part.n >= question.margin / 2:
        worst = deciding_interval(part.filled(1.0, 0.0), question, binary)
    fell, ruling = strict.high < 0 and not (audited and audited.standing.untrusted), None
    if audited and question.evidence != "judge":
        policy = replace(question.policy, margin=2 * question.margin, slices=question.protected_slices)
        ruling = weigh_rows(scored, audit_of(scored), audited.standing, policy)
        fell, of_gaps = ruling.decision is stats.Decision.FAIL, interval.low - worst.low
        worst = replace(ruling.deciding, low=ruling.deciding.low - of_gaps)
        if not ruling.uses_prior or (fell and ruling.corrected and ruling.corrected.high < 0):
            interval, place = ruling.corrected or ruling.deciding, {**place, "kind": "labels"}
        elif fell and interval.high >= 0:
            interval = ruling.deciding
    if fell:
        yield Finding("protected_slice_fell", "fail", {**place, "change": interval})
    elif worst.low < -2 * question.margin:
        more = (stats.rows_to_settle(worst, scored.n, 2 * question.margin) or scored.n) - scored.n or scored.n
        remedy = Remedy("label_slice" if "kind" in place else "judge_slice", {**place, "rows": more})
        if audited and ruling and ruling.labels_wanted:
            remedy = _label_for_slice(evidence, audited, ruling.labels_wanted / scored.n, place)
        yield Finding("protected_slice_unsure", "blind", {**place, "loss": min(-worst.low, 1)}, (remedy,))
    else:
        yield from left_out_of_slice(evidence, part, (place["column"], place["value"]), worst.low)


def _label_for_slice(evidence: Evidence, audited: Audited, for_each_row: float, place: dict[str, str]) -> Remedy:
    """Labels are drawn from all the rows, so the slice gets only its share of them."""
    limit = evidence.question.max_labels
    labels = min(2 * math.ceil(for_each_row * evidence.scored.n / 2), audited.labels.answers_to(limit // 2))
    if not (wanted := labels_wanted(evidence, audited, labels))["labels"]:
        days = evidence.question.window.days_left if evidence.question.window else 0
        return Remedy("wait", {"count": days, "days": days}) if days else Remedy("raise_max_labels", {"limit": limit})
    return Remedy("label_for_slice", {**place, **wanted})


def latency_and_cost(evidence: Evidence) -> Iterator[Finding]:
    for name, figure in evidence.speed_and_cost[1].items():
        limit = evidence.question.limits[name]
        facts = {"measure": LABELS[name], "kind": "usd" if name == "cost" else "ms", "figure": figure, "limit": limit}
        if figure is None:
            yield Finding("limit_unmeasured", "blind", facts, (Remedy("record_measure"),))
        elif (status := limit_status(figure, limit)) == "failed":
            yield Finding("limit_exceeded", "fail", facts)
        elif status == "unresolved":
            yield Finding("limit_too_close", "blind", facts, (Remedy("move_limit"),))


def weak_places(evidence: Evidence) -> Iterator[Finding]:
    """Slices that are worse beyond noise, which a total can hide."""
    slices = evidence.figures.slices
    everywhere = all(part.direction == "regression" for part in slices if not part.protected)
    for part in slices:
        if part.direction == "regression":
            facts = {"column": part.column, "value": part.value, "change": part.difference}
            yield Finding("slice_fell", "note", {**facts, "protected": part.protected, "everywhere": everywhere})


def caveats(evidence: Evidence) -> Iterator[Finding]:
    question, figures, scored = evidence.question, evidence.figures, evidence.scored
    if mix := figures.mix:
        facts = {"column": mix.column, "change": mix.standardised, "kind": mix.standardised and "standardised"}
        yield Finding("mix_differs", "note", facts)
    if evidence.unmatched:
        yield Finding("unmatched_rows", "note", {"count": evidence.unmatched})
    if rest := evidence.gaps.total - (evidence.unmatched if question.on != "traffic" else 0):
        yield Finding("unscored_rows", "note", {"count": rest})
    for name, column in with_prefix(scored.before.columns, SLICE).items():
        if (values := scored.before[column].drop_nulls().n_unique()) > MOST_SLICES:
            yield Finding("too_many_slices", "note", {"column": name, "values": values, "tested": MOST_SLICES})
    for column, count in partly_recorded(evidence.sides, question).items():
        yield Finding("partly_recorded", "note", {"column": column, "count": count, "of": len(evidence.sides.after)})
    if figures.detectable is None:
        yield Finding("sensitivity_unknown", "note", {"kind": "paired" if scored.paired else "unpaired"})
    if question.on == "table" and not scored.paired:
        yield Finding("unpaired", "note", {"kind": "few_shared" if "item" in scored.before.columns else "no_item"})
    for person in question.calibration.unvarying if question.calibration else ():
        yield Finding("unvarying_labeller", "note", {**vars(person), "notice": person.describe()})
    if question.preferred_by:
        yield Finding("preferences_only", "note")
    if question.on == "table" and figures.rule != "risk" and question.max_risk != stats.MAX_RISK:
        yield Finding("max_risk_unused", "note")
