"""A plan's rows as the comparison engine takes them. A missing or outdated answer is a row with no score."""

from collections import Counter
from dataclasses import dataclass, replace

import polars as pl

from evalchef_pipelines.calibration.project import spread_slices
from evalchef_pipelines.comparison import Loaded, load_rows
from evalchef_pipelines.comparison.left_out import shares_of
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.judging.verdict import TOO_LARGE
from evalchef_pipelines.model.finding import Finding
from evalchef_pipelines.replay.answers import current_rows, lacking, stored
from evalchef_pipelines.replay.plan import ReplayPlan, Side, replayed_parts
from evalchef_pipelines.sources.unusable import unusable_in
from evalchef_pipelines.store import RECORDED_SUITE, SAMPLES, Store


@dataclass(frozen=True)
class Gathered:
    plan: ReplayPlan
    loaded: Loaded
    """With every run, those that confirm a change among them."""
    missing: pl.DataFrame

    def over(self, cases: pl.DataFrame) -> Loaded:
        """The rows that the decision rests on, when it rests on these cases."""
        runs = self.loaded.rows.filter((pl.col("repeat") < self.plan.repeats) | (pl.col("part") == RECORDED_SUITE))
        rows, missing = (frame.join(cases, on="item", how="semi") for frame in (runs, self.missing))
        rows = pl.concat([rows, missing], how="diagonal_relaxed").sort("side", "item", "repeat")
        warnings = [Finding("arm_retired", "note", {"notice": side.note}) for side in self.plan.sides if side.note]
        for side in self.plan.sides:
            errors = rows.filter(side=side.role)["error"].drop_nulls()
            counts = {
                "answers_due" if side.is_asked else "answers_not_stored": len(missing.filter(side=side.role)),
                "arm_crashed": (errors != TOO_LARGE).sum(),
                "answers_too_large": (errors == TOO_LARGE).sum(),
            }
            warnings += [Finding(code, "note", {"arm": side.arm, "count": n}) for code, n in counts.items() if n]
        return replace(self.loaded, rows=rows, warnings=(*self.loaded.warnings, *warnings))

    def later_runs(self) -> pl.DataFrame:
        """The fresh runs that confirm a change."""
        k = self.plan.repeats
        is_asked = pl.col("side").is_in([side.role for side in self.plan.asked])
        return self.loaded.rows.filter(is_asked, pl.col("repeat").is_between(k, 2 * k - 1))


def read_gathered(store: Store, spec: ComparisonSpec, plan: ReplayPlan) -> Gathered:
    loaded = load_rows(store, spec)
    rows = [current_rows(store, plan, side, loaded.rows.filter(side=side.role, part=side.part)) for side in plan.sides]
    missing = [_missing(store, plan, side) for side in plan.sides]
    # A logged answer that was too large to store gives no case, so neither arm is tried on it.
    days = store.tables.entries(SAMPLES, replayed_parts(store, spec))
    lost = Counter({TOO_LARGE: unusable_in(store, days, spec.baseline)[TOO_LARGE]})
    logged = sum(day.summary["arms"].get(spec.baseline, {}).get("source_rows", 0) for day in days)
    left_out = (*loaded.left_out, *shares_of("baseline", lost, max(logged - lost.total(), 0)))
    return Gathered(plan, replace(loaded, rows=pl.concat(rows), left_out=left_out), spread_slices(pl.concat(missing)))


def _missing(store: Store, plan: ReplayPlan, side: Side) -> pl.DataFrame:
    # Not from the loaded rows, which leave out those that a metric does not apply to.
    have = stored(store, plan, side)
    cases = plan.cases if side.is_asked or len(have) else plan.cases.clear()
    rows = lacking(cases, range(plan.repeats if side.is_asked else 1), have).drop(
        "unit", "context", "transcript", strict=False
    )
    known = {"origin": plan.origin, "arm": side.arm, "side": side.role, "part": side.part, "status": "deferred"}
    return rows.with_columns(id=side.id_prefix + pl.col("item"), **{name: pl.lit(v) for name, v in known.items()})
