"""A comparison of any scored table, with no project."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic import TypeAdapter, ValidationError

from evalchef_pipelines.calibration.result import Calibration
from evalchef_pipelines.calibration.table import as_columns, as_names, calibrate
from evalchef_pipelines.comparison.candidates import best_of
from evalchef_pipelines.comparison.left_out import NO_ARM, LeftOut, placed, protected_places, shares_of
from evalchef_pipelines.comparison.metrics import builtin_metric
from evalchef_pipelines.comparison.question import ASIDE, CRITERION, EXEMPT, METRIC, SLICE, Question
from evalchef_pipelines.comparison.result import Comparison, EvidenceRule
from evalchef_pipelines.comparison.unassessed import without_metric
from evalchef_pipelines.config.comparison import MOST_CANDIDATES
from evalchef_pipelines.config.criteria import Margins
from evalchef_pipelines.errors import InputError, PinError, suggest
from evalchef_pipelines.model.finding import Finding
from evalchef_pipelines.model.scale import says_not_applicable
from evalchef_pipelines.rules import decide_rows
from evalchef_pipelines.rules.candidates import choose
from evalchef_pipelines.sources.completion import error_of
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.stats import MAX_LABELS, MAX_RISK, RiskPolicy

_TEXTS = ("input", "output", "reference", "reason", "failure_kind")


def compare(
    frame: Any,
    *,
    baseline: str,
    candidate: str | Sequence[str],
    item: str | None = None,
    arm: str = "arm",
    score: str = "score",
    human: str | None = None,
    slice: str | Sequence[str] | None = None,
    conversation: str | None = None,
    error: str | None = None,
    margin: float = 0.05,
    evidence: EvidenceRule | None = None,
    max_risk: float = MAX_RISK,
    max_labels: int = MAX_LABELS,
    until_decided: bool = False,
    criterion: str | Sequence[str] | None = None,
    weight: str | None = None,
    protect: Mapping[str, str | Sequence[str]] | None = None,
    protect_criteria: Mapping[str, float] | None = None,
    metric: str | Sequence[str] | None = None,
    range: tuple[float, float] | None = None,
    threshold: float | None = None,
    human_threshold: float | None = None,
    max_latency_p50_ms: float | None = None,
    max_latency_p95_ms: float | None = None,
    max_cost_usd: float | None = None,
) -> Comparison:
    """Is `candidate` worse than `baseline` by more than `margin`? `frame` has one row for each answer.

    The keywords are the flags of `evalchef compare`. Rows with the same `item` are a pair. With `human` or `evidence`,
    the scores are a judge's, and are audited. `metric`, such as `ndcg@10`, scores `output` against `reference`.
    Several candidates give one decision, with `candidates`, `recommended` and `best`.
    """
    if not 0 < margin < 1:
        raise InputError(
            f"The margin is the loss that you accept, as a rate: 0.05 is five points. {margin:g} is not one."
        )
    RiskPolicy(margin, "audited" if evidence is None else evidence, max_risk, max_labels)  # checks them
    if metric and human:
        raise InputError("A metric needs no judge, so there is nothing for --human to audit. Leave one of them out.")
    whole, baseline = as_columns(frame), _as_cell(baseline)
    arms = [*map(_as_cell, candidate if isinstance(candidate, list | tuple) else [candidate])]
    if not 0 < len(set(arms)) == len(arms) <= MOST_CANDIDATES:
        raise InputError(f"Name each candidate once, and from 1 to {MOST_CANDIDATES} of them.")

    def prepared(candidate: str) -> tuple[pl.DataFrame, Question, Sequence[Finding]]:
        table, sides = _two_arms(whole, arm, baseline, candidate)
        protected = {
            name: [*map(_as_cell, values if isinstance(values, list | tuple) else [values])]
            for name, values in (protect or {}).items()
        }
        columns = {"side": sides, **_described(table, item, conversation, weight)}
        for name in dict.fromkeys([*as_names(slice), *protected]):
            columns[f"{SLICE}{name}"] = table.ids(table.require(name, "Correct --slice."))
        margins = _margins(protect_criteria or {})
        criteria = [*dict.fromkeys([*as_names(criterion), *margins])]
        for name in criteria:
            columns |= _criterion(table, name, "--protect-criteria" if name in margins else "--criterion")
        rows, metrics = pl.DataFrame(columns), as_names(metric)
        rows = rows.with_columns(_metric(table, rows, name).alias(f"{METRIC}{name}") for name in metrics)

        is_judged = bool(human or evidence)
        scores = rows[f"{METRIC}{metrics[0]}"] if metrics else _scores(table, score, range, threshold, is_judged)
        rows = rows.with_columns(score=scores)
        if error:
            errors = pl.Series(map(error_of, table.text(table.require(error, "Correct --error."))), dtype=pl.String)
            rows = rows.with_columns(error=errors, score=scores.set(errors.is_not_null(), 0.0))
            rows = rows.with_columns(pl.when(errors.is_null()).then(pl.selectors.by_name("output", require_all=False)))
        if metrics:
            aside = pl.col("score").is_null().alias(ASIDE)
            rows = rows.with_columns(aside) if margins else rows.filter(~aside)
            if not rows["score"].count():
                raise InputError(
                    f"{table.source}: the reference column is empty, so {metrics[0]} has nothing to go by."
                )
        elif human:
            hint = "Give the lowest that passes as --human-threshold."
            labels = table.verdicts(table.require(human, "Correct --human."), threshold=human_threshold, hint=hint)
            rows = rows.with_columns(human=labels.cast(pl.Float64))
        verdicts = None if metrics or range or threshold is not None else score
        left_out = _without_arm(whole, arm, rows, verdicts, weight)
        for name, value in protected_places(protected) if left_out else ():
            unchecked = replace(whole, strict=False)
            part = replace(whole, frame=whole.frame.filter(unchecked.ids(name) == value))
            own = rows.filter(pl.col(f"{SLICE}{name}") == value)
            left_out += placed(_without_arm(part, arm, own, verdicts, weight), (name, value))
        limits = {"latency_p50": max_latency_p50_ms, "latency_p95": max_latency_p95_ms, "cost": max_cost_usd}
        question = Question(
            baseline,
            candidate,
            name=f"{baseline} → {candidate}",
            margin=margin,
            basis="judge" if is_judged and not metrics else "scores",
            evidence=evidence or "audited",
            max_risk=max_risk,
            max_labels=max_labels,
            candidates=len(arms),
            until_decided=until_decided,
            metric=metrics[0] if metrics else None,
            classes=[name for name in metrics if name == "accuracy"],
            protect=protected,
            protect_criteria=margins,
            judged_criteria=criteria if is_judged else (),
            limits={name: limit for name, limit in limits.items() if limit is not None},
            calibration=_calibration(rows, table),
            left_out=left_out,
        )
        return rows, question, without_metric(scores, metrics[0]) if metrics else ()

    if not isinstance(candidate, list | tuple):
        return decide_rows(*prepared(arms[0]))
    decided, passing = [], {}
    for rows, question, notes in map(prepared, arms):
        decided.append(decide_rows(rows, question, notes))
        if decided[-1].decision == "PASS":
            passing[question.candidate] = rows.filter(side="candidate")
    return choose(f"{baseline} → {', '.join(arms)}", decided, best_of(passing))


def _margins(given: Mapping[str, float]) -> dict[str, float]:
    try:
        return TypeAdapter(Margins).validate_python(given)
    except ValidationError:
        raise InputError(
            f"Each protected criterion takes a margin above 0 and under 1, such as 0.01 for one point; got {given}."
        ) from None


def _criterion(table: Columns, name: str, flag: str) -> dict[str, pl.Series]:
    column = table.require(name, f"Correct {flag}.")
    text = table.text(column)
    exempt = text.is_in([cell for cell in text.drop_nulls().unique() if says_not_applicable(cell)]).fill_null(False)
    if not exempt.any():
        return {CRITERION + name: table.verdicts(column)}
    applying = replace(table, frame=table.frame.with_columns(text.set(exempt, None).alias(column)))
    return {CRITERION + name: applying.verdicts(column), EXEMPT + name: exempt}


def _as_cell(value: object) -> str:
    """A value as its column would spell it, so that 1.0 finds the arm 1.0."""
    return Columns(pl.DataFrame({"cell": [value]})).ids("cell")[0] or ""


def _two_arms(table: Columns, arm: str, baseline: str, candidate: str) -> tuple[Columns, pl.Series]:
    arms = table.ids(table.require(arm, "Name the column that tells the versions apart with --arm."))
    known = arms.drop_nulls().unique().sort()
    for name in (baseline, candidate):
        if name not in known:
            raise InputError(f'{table.source} has no arm "{name}". {suggest(name, known, "Its arms")}')
    if baseline == candidate:
        raise InputError(
            f'"{baseline}" cannot be compared with itself. Name two of its arms: {", ".join(known.head(30))}.'
        )
    for name in set(known) - {baseline, candidate}:
        if unicodedata.normalize("NFKC", name).casefold().rstrip(".") in (baseline.casefold(), candidate.casefold()):
            index = (arms == name).arg_true()[0]
            raise table.error_at(
                index, arm, "differs from one of the two arms only in case or a full stop. Spell each arm one way."
            )
    wanted = arms.is_in([baseline, candidate]).fill_null(False)
    if not wanted.all():
        table, arms = replace(table, frame=table.frame.filter(wanted)), arms.filter(wanted)
    if table.find("pin") and len(pins := table.ids("pin").drop_nulls().unique().sort()) > 1:
        raise PinError(
            f"These rows were judged under {len(pins)} pins ({', '.join(pins.head(5))}), whose scores do not compare. "
            "Judge both arms under one pin."
        )
    names = {baseline: "baseline", candidate: "candidate"}
    return table, arms.replace_strict(names, return_dtype=pl.Enum(list(names.values())))


def _without_arm(table: Columns, arm: str, rows: pl.DataFrame, score: str | None, weight: str | None) -> list[LeftOut]:
    """The rows that name no arm and are not known to have passed. Either arm may have failed on them."""
    is_unnamed = table.ids(arm).is_null()
    if not is_unnamed.any():
        return []
    unnamed = replace(table, frame=table.frame.filter(is_unnamed), strict=False)
    weights = unnamed.numbers(weight).fill_null(1) if weight else pl.repeat(1.0, len(unnamed.frame), eager=True)
    counts = Counter(
        {NO_ARM: round(weights.filter(unnamed.scores(score).ne_missing(1) if score else weights > 0).sum())}
    )
    sizes = rows.group_by("side").agg(pl.col("weight").sum() if weight else pl.len()).sort("side")
    return [part for side, size in sizes.iter_rows() for part in shares_of(side, counts, size)]


def _described(table: Columns, item: str | None, conversation: str | None, weight: str | None) -> dict[str, pl.Series]:
    """The columns that were named, and those that go by our own names."""
    columns = {name: table.text(name) for name in _TEXTS if table.find(name)}
    if found := table.require(item, "Correct --item.") if item else table.find("item"):
        columns["item"] = table.ids(found)
    if found := table.require(conversation, "Correct --conversation.") if conversation else table.find("conversation"):
        columns["conversation"] = table.ids(found)
    if weight:
        weights = columns["weight"] = table.numbers(table.require(weight, "Correct --weight."))
        if len(faulty := (weights.fill_null(0) <= 0).arg_true()):
            raise table.error_at(faulty[0], weight, "is no sampling weight. Give each row one above 0.")
    columns |= {
        name: replace(table, strict=False).numbers(name) for name in ("latency_ms", "cost_usd") if table.find(name)
    }
    if table.find("context"):
        columns["context"] = table.passages("context")
    return columns


def _scores(
    table: Columns, name: str, bounds: tuple[float, float] | None, threshold: float | None, is_judged: bool
) -> pl.Series:
    column = table.require(name, "Name the column of scores with --score.")
    if threshold is not None or is_judged:
        hint = "Labels can only audit a pass or a fail. Give the lowest score that passes as --threshold."
        scores = table.verdicts(column, threshold=threshold, hint=hint).cast(pl.Float64)
    else:
        lowest, highest = bounds or (0.0, 1.0)
        if not lowest < highest:
            raise InputError(f"--range takes the lowest score and then the highest; got {lowest:g} and {highest:g}.")
        scores = (table.scores(column) - lowest) / (highest - lowest)
        if len(outside := ((scores < 0) | (scores > 1)).arg_true()):
            fix = "Give the lowest and highest score possible, as in --range 1 5, or a --threshold."
            raise table.error_at(outside[0], column, f"is outside {lowest:g} to {highest:g}. {fix}")
    if not scores.count():
        raise InputError(f'{table.source}: the column "{column}" is empty for these arms. Name another with --score.')
    return scores


def _metric(table: Columns, rows: pl.DataFrame, name: str) -> pl.Series:
    for column in ("output", "reference"):
        table.require(column, "A metric scores the output column against the reference column.")
    kind, _, k = name.lower().partition("@")
    if k and not (k.isdecimal() and int(k) > 0):
        raise InputError(f'In the metric "{name}", a whole number must follow the @, as in ndcg@10.')
    return builtin_metric(rows, kind, int(k) if k else None)


def _calibration(rows: pl.DataFrame, table: Columns) -> Calibration | None:
    if "human" not in rows.columns or rows.drop_nulls(["score", "human"]).is_empty():
        return None
    return calibrate(rows.select("score", "human", labeller=table.ids("labeller") if table.find("labeller") else None))
