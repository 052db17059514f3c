"""What replay would cost, worked out without a call."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import polars as pl

from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.judging import estimate_rows, project_rubric
from evalchef_pipelines.judging.engine import Engine
from evalchef_pipelines.judging.models import ModelJudge
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.llm import Estimate, estimate
from evalchef_pipelines.replay import early_stop
from evalchef_pipelines.replay.answers import as_cases, lacking, stored
from evalchef_pipelines.replay.arms import ArmClient
from evalchef_pipelines.replay.pairwise import PendingPairs
from evalchef_pipelines.replay.pairwise_judge import Pair, PairwiseJudge, free_preference, pairs_in
from evalchef_pipelines.replay.plan import ReplayPlan, parts_judged_whole, plan_of, plan_of_arm
from evalchef_pipelines.replay.rows import read_gathered
from evalchef_pipelines.replay.running import lone_arms, replayed_specs
from evalchef_pipelines.store import Store

_ASSUMED_ANSWER = "word " * 150


def estimate_replay(store: Store, limit: int | None = None) -> Estimate:
    """The arms' calls, and those of a judge that the estimate of `parts_judged_whole` cannot see."""
    plans = [(plan_of(store, spec), spec) for spec in replayed_specs(store)]
    counted: dict[str, pl.DataFrame] = {}
    lone = [_of_plan(store, plan_of_arm(store, arm), None, limit, counted) for arm in lone_arms(store)]
    return sum((_of_plan(store, plan, spec, limit, counted) for plan, spec in plans), sum(lone, Estimate()))


def estimate_arms(store: Store) -> Estimate:
    """The arms' calls alone. `estimate_replay` cannot know that a cached answer has a cached verdict."""
    plans = [(plan_of(store, spec), spec) for spec in replayed_specs(store)]
    total = Estimate()
    for plan, spec in [*plans, *((plan_of_arm(store, arm), None) for arm in lone_arms(store))]:
        looks = early_stop.stored_looks(store, spec, plan) if spec and spec.early_stop else []
        cases = (
            early_stop.cases_taken(spec, plan, looks[-1])
            if spec and looks and looks[-1].word != "CONTINUE"
            else plan.cases
        )
        total += estimate_answers(store, plan, cases)
    return total


def estimate_answers(store: Store, plan: ReplayPlan, cases: pl.DataFrame) -> Estimate:
    total = Estimate()
    for side in plan.asked:
        with closing(ArmClient(store, side.arm, plan.source, run="")) as client:
            total += client.estimate(as_cases(lacking(cases, range(plan.repeats), stored(store, plan, side))))
    return total


def estimate_plan(store: Store, plan: ReplayPlan) -> Estimate:
    return _of_plan(store, plan, None, None, {})


def _of_plan(
    store: Store, plan: ReplayPlan, spec: ComparisonSpec | None, limit: int | None, counted: dict[str, pl.DataFrame]
) -> Estimate:
    """`counted` has the answers that an earlier comparison will have bought."""
    cases, notes = plan.cases.slice(0, limit), []
    if spec and spec.early_stop:
        looks = early_stop.stored_looks(store, spec, plan)
        if looks and looks[-1].word != "CONTINUE":
            cases = early_stop.cases_taken(spec, plan, looks[-1]).slice(0, limit)
        else:
            notes.append(f'"{spec.name}" stops early. The figures are for all its cases, which it may not need.')
    total, unanswered = Estimate(), []
    for side in plan.asked:
        key = f"{side.part}/{side.id_prefix}"
        have = counted.get(key, stored(store, plan, side).select("item", "repeat"))
        rows = lacking(cases, range(plan.repeats), have)
        counted[key] = pl.concat([have, rows.select("item", "repeat")])
        with closing(ArmClient(store, side.arm, plan.source, run="")) as client:
            total += client.estimate(as_cases(rows)) + Estimate(cached_calls=len(cases) * plan.repeats - len(rows))
        arm = store.project.config.arms[side.arm]
        if len(rows) and not arm.model and arm.max_cost_usd is None:
            notes.append(f"[arms.{side.arm}] has no max_cost_usd, so what it spends is in no figure and under no cap.")
        unanswered.append(rows)
    rows = pl.concat(unanswered) if unanswered else cases.clear()
    judging = _of_judging(store, plan, spec, cases, rows)
    if judging.new_calls and len(rows):
        notes.append("Judging answers that do not exist yet is priced at 150 words each, by the first model alone.")
    further = judging.new_calls if len(rows) else judging.further_calls
    return total + replace(judging, further_calls=further) + Estimate(warnings=tuple(notes))


def _of_judging(
    store: Store, plan: ReplayPlan, spec: ComparisonSpec | None, cases: pl.DataFrame, unanswered: pl.DataFrame
) -> Estimate:
    if spec and spec.pairwise:
        judge = PairwiseJudge(store, spec)
        pending = PendingPairs(store, spec, judge.pin, read_gathered(store, spec, plan).over(cases), cases)
        known = ((number, pair) for number, pair in pairs_in(pending.rows) if not free_preference(pair))
        to_come = (
            (number, Pair(one.input or "", one.reference, one.context or (), _ASSUMED_ANSWER, one.output or ""))
            for number, one in _stand_ins(unanswered.unique(["item", "repeat"]) if len(unanswered) else unanswered)
        )
        return _of_first_tier(store, judge.models, known) + _of_first_tier(store, judge.models, to_come, fresh=True)
    if (models := Engine(store, project_rubric(store.project)).models) is None:
        return Estimate()
    whole = parts_judged_whole(store)
    rest = [
        stored(store, plan, side).join(cases, on="item", how="semi") for side in plan.sides if side.part not in whole
    ]
    known_rows = estimate_rows(store, pl.concat(rest), direct=False) if rest else Estimate()
    return known_rows + _of_first_tier(store, models, _stand_ins(unanswered), fresh=True)


def _stand_ins(rows: pl.DataFrame) -> Iterator[tuple[int, Answer]]:
    for number, (given, context, reference) in enumerate(rows.select("input", "context", "reference").iter_rows()):
        yield number, Answer(given, f"{number} {_ASSUMED_ANSWER}", context, reference)


def _of_first_tier(store: Store, models: ModelJudge[Any, Any], rows: Iterator[Any], *, fresh: bool = False) -> Estimate:
    return estimate(store, models.first.requests(rows), fresh=fresh, batch=models.batch)
