"""A comparison's rows, from the store."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from evalchef_pipelines.calibration.project import spread_slices
from evalchef_pipelines.comparison.criteria import named_margins
from evalchef_pipelines.comparison.left_out import LeftOut
from evalchef_pipelines.comparison.metrics import builtin_metric, own_metric
from evalchef_pipelines.comparison.question import ASIDE, CRITERION, EXEMPT, GRADE, METRIC
from evalchef_pipelines.comparison.result import EvidenceFile, Window
from evalchef_pipelines.comparison.specs import PINNED_PART, is_automatic
from evalchef_pipelines.comparison.stored_gaps import left_out_of
from evalchef_pipelines.comparison.unassessed import unassessed, without_metric
from evalchef_pipelines.comparison.windows import days_in, traffic_by_day, window_of
from evalchef_pipelines.config.comparison import PINNED, ComparisonSpec
from evalchef_pipelines.config.plugins import load_function
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.judging import APPLIES, Pin, current_pin, find_name
from evalchef_pipelines.judging.first_tier import adopted_tier, audit_of
from evalchef_pipelines.judging.verdict import NO_ANSWER_KINDS, TOO_LARGE
from evalchef_pipelines.labels.storage import Kind
from evalchef_pipelines.labels.weekly import judged_samples
from evalchef_pipelines.model.finding import Finding
from evalchef_pipelines.store import CRITERIA, EARLIER_SAMPLES, JUDGEMENTS, SAMPLE_KEY, SAMPLES, Store, traffic_part

_ARM_PARTS = "suite/arm/"


@dataclass(frozen=True)
class Loaded:
    rows: pl.DataFrame
    """Samples with `part`, `side`, `score`, their verdict, and a column for each slice, criterion and metric."""
    basis: Literal["scores", "checks", "judge"]
    label_kind: Kind = "verdict"
    metric: str | None = None
    window: Window | None = None
    files: tuple[EvidenceFile, ...] = ()
    warnings: tuple[Finding, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    other_pin: str | None = None
    """Set when one arm has verdicts only under this earlier pin."""
    pin: Pin | None = None
    protect_criteria: dict[str, float] = field(default_factory=dict)
    """Under the names that the pin has."""


def parts_of(store: Store, spec: ComparisonSpec) -> list[str]:
    """The stored parts that hold the comparison's rows."""
    baseline, candidate, _ = _parts(store, spec)
    return sorted({*baseline, *candidate})


def _parts(store: Store, spec: ComparisonSpec) -> tuple[list[str], list[str], Window | None]:
    if spec.on == "traffic":
        traffic = traffic_by_day(store)
        window = window_of(store, spec, traffic)
        if window is None:
            return [], [], None
        spans = (window.baseline, window.candidate)
        baseline, candidate = ([traffic_part(day) for day in days_in(span) if day in traffic] for span in spans)
        return baseline, candidate, window
    if spec.on == "replay":
        parts = [entry.part for entry in store.tables.entries(SAMPLES, [f"replay/{spec.name}"])]
        return parts, parts, None
    stored = [entry.part for entry in store.tables.entries(SAMPLES, prefix="suite/")]
    return suite_parts(stored, spec.baseline), suite_parts(stored, spec.candidate), None


def suite_parts(stored: Sequence[str], arm: str) -> list[str]:
    """Fresh answers take the place of recorded ones."""
    own = [part for part in (f"{_ARM_PARTS}{arm}", PINNED_PART if arm == PINNED else "") if part in stored]
    return own[:1] or [part for part in stored if part == "suite/recorded"]


def known_arms(store: Store, on: str) -> list[str]:
    entries = store.tables.entries(SAMPLES, prefix="suite/" if on == "suite" else "traffic/")
    entries += store.tables.entries(EARLIER_SAMPLES) if on != "suite" else []
    seen = {arm for entry in entries for arm in entry.summary.get("arms", {})}
    return sorted(seen | set(store.project.config.arms if on != "traffic" else ()))


def require_arms(store: Store, spec: ComparisonSpec, known: Sequence[str] | None = None) -> None:
    """Refuses an arm that the source has never shown. Before anything is read, any name may be right."""
    where = f'evalchef.toml: comparison "{spec.written_name}"'
    has_read = known is not None or store.tables.entries(SAMPLES, prefix="suite/" if spec.on == "suite" else "traffic/")
    known = known_arms(store, spec.on) if known is None else known
    if spec.compares_rows_with_themselves:
        fix = "Name two arms" if spec.on == "suite" else "Name two arms, or give baseline_days and candidate_days apart"
        raise InputError(
            f'{where} compares "{spec.baseline}" with itself. {fix}. Arms: {", ".join(known) or "none yet"}.'
        )
    for role, arm in (("baseline", spec.baseline), ("candidate", spec.candidate)):
        if arm == PINNED and spec.on == "suite" and arm not in known:
            continue  # the first run has to finish before there are answers to pin
        if has_read and arm not in known and (known or spec.on == "suite"):
            raise InputError(f'{where} has {role} = "{arm}", but there is no such arm. {suggest(arm, known, "Arms")}')


def load_rows(store: Store, spec: ComparisonSpec) -> Loaded:
    require_arms(store, spec)
    pin = current_pin(store)
    return replace(_load(store, spec, pin), pin=pin, protect_criteria=protected_by(store, spec, pin))


def protected_by(store: Store, spec: ComparisonSpec, pin: Pin) -> dict[str, float]:
    where = "[monitoring]" if is_automatic(store, spec) else f'comparison "{spec.written_name}"'
    return named_margins(spec.protect_criteria, pin.names, f"evalchef.toml: {where}")


def _load(store: Store, spec: ComparisonSpec, pin: Pin) -> Loaded:
    baseline_parts, candidate_parts, window = _parts(store, spec)
    parts = sorted({*baseline_parts, *candidate_parts})
    # Listed before the rows are read: if a file changes in between, `verify` says so and the next run mends it.
    entries = [*store.tables.entries(SAMPLES, parts), *store.tables.entries(JUDGEMENTS, parts, pin=pin.id)]
    everything = with_criteria(store, judged_samples(store, parts, pin.id), parts, pin.id)
    sides = {"baseline": (spec.baseline, baseline_parts), "candidate": (spec.candidate, candidate_parts)}
    rows = pl.concat(
        everything.filter(pl.col("part").is_in(pl.Series(own, dtype=pl.String).implode()), arm=arm).with_columns(
            side=pl.lit(side)
        )
        for side, (arm, own) in sides.items()
    )
    rows = with_metrics(store, spread_slices(rows)).with_columns(pl.col("status").fill_null("deferred"))
    files = tuple(EvidenceFile(entry.table_name, entry.part, entry.digest, entry.pin or None) for entry in entries)
    left_out = left_out_of(store, spec, {side: own for side, (_, own) in sides.items()}, rows, everything)

    metric = deciding_metric(store, spec, pin)
    if metric in pin.scales:
        rows, warnings = _without_outdated_pins(_scored_by_grade(rows, metric, pin))
        return Loaded(rows, "scores", metric=metric, window=window, files=files, warnings=warnings, left_out=left_out)
    if metric:
        rows = rows.with_columns(
            score=pl.col(f"{METRIC}{metric}"), status=pl.lit("scored"), reason=pl.lit(None, pl.String)
        )
        unmeasured = without_metric(rows["score"], metric)
        aside = pl.col("score").is_null().alias(ASIDE)
        rows = rows.with_columns(aside) if spec.protect_criteria else rows.filter(~aside)
        rows, warnings = _without_outdated_pins(rows)
        warnings += unmeasured
        return Loaded(rows, "scores", metric=metric, window=window, files=files, warnings=warnings, left_out=left_out)
    rows = rows.with_columns(score=pl.col("passed").cast(pl.Float64))
    if (
        "first_tier" in rows["decided_by"]
        and (adopted := adopted_tier(store.project))
        and audit_of(store, adopted.tier, pin.id).failed
    ):
        is_sound = pl.col("decided_by").ne_missing("first_tier")
        rows = rows.with_columns(
            pl.when(is_sound).then("score"), pl.when(is_sound).then("status").otherwise(pl.lit("unscored"))
        )
    unjudged = [own for side, (_, own) in sides.items() if not rows.filter(side=side)["score"].count()]
    earlier = store.tables.entries(JUDGEMENTS, unjudged[0]) if len(unjudged) == 1 else []
    current = {entry.part for entry in earlier if entry.pin == pin.id}
    other_pin = next((entry.pin for entry in earlier if entry.part not in current), None)
    basis: Literal["checks", "judge"] = "judge" if pin.kind in ("model", "builtin") else "checks"
    rows, warnings = _without_outdated_pins(rows)
    warnings += unassessed(store, rows, pin)
    return Loaded(rows, basis, window=window, files=files, warnings=warnings, left_out=left_out, other_pin=other_pin)


def _without_outdated_pins(rows: pl.DataFrame) -> tuple[pl.DataFrame, tuple[Finding, ...]]:
    """A pinned answer was scored against its case as it then stood, which says nothing of an edited case."""
    is_pinned, case = pl.col("part") == PINNED_PART, pl.struct("input", "reference")
    if PINNED_PART not in rows["part"]:
        return rows, ()
    outdated = rows.select(is_pinned & (case.n_unique().over("item") > 1)).to_series()
    if not outdated.any():
        return rows, ()
    rows = rows.with_columns(
        score=pl.when(~outdated).then("score"), status=pl.when(outdated).then(pl.lit("unscored")).otherwise("status")
    )
    return rows, (Finding("edited_cases", "note", {"count": outdated.sum()}),)


def with_criteria(store: Store, rows: pl.DataFrame, parts: list[str], pin: str) -> pl.DataFrame:
    key, columns = [*SAMPLE_KEY, "part"], [*SAMPLE_KEY, "name", "passed", "value", "applies"]
    read = [store.tables.read(CRITERIA, [part], pin=pin, columns=columns) for part in parts]
    marks = [marks.with_columns(part=pl.lit(part)) for part, marks in zip(parts, read, strict=True) if len(marks)]
    if not marks:
        return rows
    every = pl.concat(marks).with_columns(exempt=~APPLIES)
    kinds = {
        CRITERION: ("passed", every),
        GRADE: ("value", every.drop_nulls("value")),
        EXEMPT: ("exempt", every.filter("exempt")),
    }
    for prefix, (column, own) in kinds.items():
        if len(own):
            named = own.with_columns(name=prefix + pl.col("name"))
            wide = named.pivot("name", index=key, values=column, sort_columns=True)
            rows = rows.join(wide, on=key, how="left", maintain_order="left")
    return rows


def deciding_metric(store: Store, spec: ComparisonSpec, pin: Pin) -> str | None:
    names = [metric.label for metric in store.project.config.metrics]
    if spec.metric is None or (spec.metric in names and spec.metric not in pin.scales):
        return spec.metric or (names[0] if names and pin.kind == "none" else None)
    where = f'evalchef.toml: comparison "{spec.name}" has metric = "{spec.metric}"'
    if spec.metric in names:
        raise InputError(f"{where}, which is both a metric and a criterion. Give the metric another name.")
    if (criterion := find_name(spec.metric, pin.criteria)) is None:
        has = "[[metrics]] and the graded criteria are" if pin.scales else "[[metrics]] has"
        raise InputError(f"{where}. {suggest(spec.metric, [*names, *pin.scales], has)}")
    if criterion not in pin.scales:
        raise InputError(f"{where}, which has no grades. Give it a scale under [criteria], or use protect_criteria.")
    if spec.evidence == "labels":
        raise InputError(f'{where}, and labels alone decide only passes and fails. Remove evidence = "labels".')
    return criterion


def _scored_by_grade(rows: pl.DataFrame, name: str, pin: Pin) -> pl.DataFrame:
    """No answer at all gets the worst grade. One that a check kept from the judge has none."""
    grade, exempt = (
        pl.col(prefix + name) if prefix + name in rows.columns else pl.lit(None) for prefix in (GRADE, EXEMPT)
    )
    has_no_answer = (pl.col("decided_by") == "check") & pl.col("failure_kind").is_in(NO_ANSWER_KINDS)
    score = pl.when(has_no_answer).then(0.0).otherwise(pin.scales[name].share(grade.cast(pl.Float64)))
    return rows.with_columns(exempt.cast(pl.Boolean).alias(ASIDE), score=score)


def with_metrics(store: Store, rows: pl.DataFrame) -> pl.DataFrame:
    for metric in store.project.config.metrics:
        if metric.function:
            scores = own_metric(_plain(rows), load_function(store.project, metric.function), metric.function)
            scores = scores.set(rows["error"].is_not_null(), 0.0)  # an arm that crashed gave nothing to score
        else:
            scores = builtin_metric(rows, metric.type, metric.k)
            scores = scores.set(rows["error"].is_not_null() & (rows["origin"] == "traffic"), 0.0)  # reference or not
        scores = scores.set(rows["error"].eq_missing(TOO_LARGE), None)
        rows = rows.with_columns(scores.alias(f"{METRIC}{metric.label}"))
    return rows


def _plain(rows: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for row in rows.select(*SAMPLES.columns).iter_rows(named=True):
        yield {**row, "slices": json.loads(row["slices"] or "{}"), "fields": json.loads(row["fields"] or "{}")}
