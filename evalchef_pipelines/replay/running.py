"""Gets every comparison the answers and verdicts that it lacks. One that fails does not hold up the others."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from evalchef_pipelines.comparison import Loaded
from evalchef_pipelines.config import CONFIG_FILE
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import EvalChefError, InputError
from evalchef_pipelines.judging import Progress, Spent, require_approval
from evalchef_pipelines.judging.engine import Engine
from evalchef_pipelines.judging.loop import JudgingLoop
from evalchef_pipelines.judging.pending import pending_rows
from evalchef_pipelines.judging.saving import PartResults, shuffled
from evalchef_pipelines.judging.stage import rubric_loop
from evalchef_pipelines.replay import early_stop, repeats
from evalchef_pipelines.replay.answers import Answers, ArmUnavailable, drop_part
from evalchef_pipelines.replay.outcomes import Outcome
from evalchef_pipelines.replay.pairwise import PendingPairs, with_preferences
from evalchef_pipelines.replay.pairwise_judge import PairwiseJudge
from evalchef_pipelines.replay.plan import (
    ARM_PARTS,
    RETIRED,
    ReplayPlan,
    RetiredArm,
    has_logs,
    is_recorded,
    needs_replay,
    plan_of,
    plan_of_arm,
)
from evalchef_pipelines.replay.rows import Gathered, read_gathered
from evalchef_pipelines.store import SAMPLES, Store


@dataclass
class Replayed:
    """What a run spent, and what went wrong."""

    spent: Spent = field(default_factory=Spent)
    faults: list[EvalChefError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def replayed_specs(store: Store) -> list[ComparisonSpec]:
    """Those that stop early come last, since answers that another one bought are free to them."""
    specs = [spec for spec in store.project.config.comparisons if needs_replay(store, spec)]
    return sorted(specs, key=lambda spec: spec.early_stop)


def lone_arms(store: Store) -> list[str]:
    """A project that compares nothing yet sends its suite through every arm."""
    config = store.project.config
    return list(config.arms) if config.suite and all(spec.on == "traffic" for spec in config.comparisons) else []


def prefer_recorded(store: Store) -> None:
    """An arm that can no longer be asked keeps its last answers, unless the suite has recorded ones for it."""
    for entry in store.tables.entries(SAMPLES, prefix=ARM_PARTS):
        arm = entry.part.removeprefix(ARM_PARTS)
        if arm not in store.project.config.arms and is_recorded(store, arm):
            drop_part(store, entry.part)


@dataclass
class Replay:
    store: Store
    run: str
    limit: int | None = None
    """The most cases that one comparison takes, as a trial."""
    progress: Progress | None = None
    notify: Callable[[str], None] = lambda line: None
    _report: Replayed = field(default_factory=Replayed)

    def answers(self) -> Replayed:
        """Asks the arms. Where what to ask depends on verdicts, it judges as it goes."""
        steps = [partial(self._answer_or_fall_back, spec) for spec in replayed_specs(self.store)]
        return self._each([*steps, *(partial(self._answer_alone, arm) for arm in lone_arms(self.store))])

    def ask(self, plan: ReplayPlan) -> Replayed:
        return self._each([partial(self._answer, plan, None)])

    def preferences(self) -> Replayed:
        """Judges the pairwise comparisons that do not stop early."""
        specs = [spec for spec in replayed_specs(self.store) if spec.pairwise and not spec.early_stop]
        return self._each([partial(self._prefer, spec) for spec in specs])

    def _each(self, steps: list[partial[None]]) -> Replayed:
        self._report = Replayed()
        for step in steps:
            try:
                step()
            except EvalChefError as error:
                self._report.faults.append(error)
        return self._report

    def _answer_alone(self, arm: str) -> None:
        self._answer(plan_of_arm(self.store, arm), None)

    def _answer_or_fall_back(self, spec: ComparisonSpec) -> None:
        try:
            self._answer(plan_of(self.store, spec, fixes_days=True), spec)
        except ArmUnavailable as error:
            side = error.side
            if side.role != "baseline" or not has_logs(self.store, spec):
                raise
            self.store.records.put(RETIRED, side.arm, RetiredArm(side.definition, scrub(str(error))))
            if spec.on == "suite":
                drop_part(self.store, side.part)
            self._answer(plan_of(self.store, spec), spec)

    def _answer(self, plan: ReplayPlan, spec: ComparisonSpec | None) -> None:
        self._report.warnings += [side.note for side in plan.sides if side.note]
        if spec and not spec.pairwise:
            require_approval(self.store.project)  # before anything is spent on answers that cannot be judged
        cases = plan.cases.slice(0, self.limit)
        if spec and spec.early_stop:
            with self._judging(spec) as loop, self._asking(plan, loop.run) as answers:
                self._stop_early(spec, plan, answers, loop)
        elif spec and spec.repeats > 1 and not spec.pairwise and plan.asked:
            with self._judging(spec) as loop, self._asking(plan, loop.run) as answers:
                answers.get(cases)
                self._confirm(spec, plan, answers, loop, cases)
        else:
            with self._asking(plan, self.run) as answers:
                answers.get(cases)

    @contextmanager
    def _asking(self, plan: ReplayPlan, run: str) -> Iterator[Answers]:
        with closing(Answers(self.store, plan, run=run, progress=self.progress)) as answers:
            try:
                yield answers
            finally:
                self._report.spent += answers.spent
                self._report.warnings += answers.remarks()

    @contextmanager
    def _judging(self, spec: ComparisonSpec) -> Iterator[JudgingLoop[Any]]:
        store, name, progress = self.store, f"comparison/{spec.name}", None if spec.early_stop else self.progress
        loop: JudgingLoop[Any]
        if spec.pairwise:
            loop = JudgingLoop(store, partial(PairwiseJudge, store, spec), self.run, progress, name)
        else:
            loop = rubric_loop(store, self.run, progress, name)
        try:
            yield loop
        finally:
            self._report.spent += loop.spent
        if loop.spent.waiting:
            self.notify(f"WAIT     {spec.name}: its verdicts wait for the provider's batch. The next run goes on.")

    def _prefer(self, spec: ComparisonSpec) -> None:
        plan = plan_of(self.store, spec)
        cases = plan.cases.slice(0, self.limit)
        with self._judging(spec) as loop:
            _judge_pairs(loop, spec, read_gathered(self.store, spec, plan).over(cases), cases)

    def _confirm(
        self, spec: ComparisonSpec, plan: ReplayPlan, answers: Answers, loop: JudgingLoop[Engine], cases: pl.DataFrame
    ) -> None:
        """A case that seems to have changed for good gets as many runs again before it is named."""
        _judge_cases(loop, plan, cases)
        gathered = read_gathered(self.store, spec, plan)
        found = repeats.repeated(self.store, spec, gathered, gathered.over(cases))
        changed = cases.filter(pl.col("item").is_in(found.items(Outcome.REGRESSION, Outcome.CHANGE)))
        if answers.get(changed, range(plan.repeats, 2 * plan.repeats)):
            _judge_cases(loop, plan, changed)

    def _stop_early(self, spec: ComparisonSpec, plan: ReplayPlan, answers: Answers, loop: JudgingLoop[Any]) -> None:
        """Every run starts from the first cases. What is stored costs nothing, and gives the same looks."""
        store = self.store
        if repeats.has_no_verdicts(store, spec):
            raise InputError(
                f'{CONFIG_FILE}: comparison "{spec.name}" has early_stop, but nothing says whether an answer is good. '
                "Add [judge], [[checks]], [[metrics]] or pairwise; or remove early_stop."
            )
        judge, protected = spec.pairwise or store.project.config.judge, early_stop.protected_part(spec, plan)
        # With a provider's batches, each further look would take a day.
        is_first = len(protected.cases) < len(plan.cases) and not (judge and judge.batch) and not self.limit
        looks: list[early_stop.Look] = []
        try:
            for stage in [protected] * is_first + [plan]:
                for number, found in enumerate(self._looks(spec, plan, stage, answers, loop)):
                    looks = [*looks[:number], found]
                if looks and looks[-1].word == "STOP":
                    break
        finally:
            early_stop.save_looks(store, spec, plan, looks)

    def _looks(
        self, spec: ComparisonSpec, plan: ReplayPlan, stage: ReplayPlan, answers: Answers, loop: JudgingLoop[Any]
    ) -> Iterator[early_stop.Look]:
        """`stage` is the plan, or its protected part."""
        store, total, of_protected = self.store, len(stage.cases), stage is not plan
        gathered: Gathered | None = None
        taken, most = 0, min(total, self.limit or total)
        while taken < most and not (answers.spent + loop.spent).halt:
            cases = stage.first(min(early_stop.next_size(spec, taken, of_protected=of_protected), most))
            new_cases, taken = cases.slice(taken), len(cases)
            has_changed = answers.get(new_cases)
            # All the cases so far: a new version of the judge's model voids the earlier verdicts.
            has_changed |= not spec.pairwise and _judge_cases(loop, plan, cases)
            if gathered is None or has_changed:
                gathered = read_gathered(store, spec, plan)
            loaded = gathered.over(cases)
            if spec.pairwise:
                _judge_pairs(loop, spec, loaded, cases)
                loaded = with_preferences(store, spec, loaded)
            if loop.spent.waiting:
                return  # the verdicts that came first, such as the checks' failures, are no fair sample
            found = early_stop.look(store, spec, loaded, taken, of_protected=of_protected)
            is_cleared = of_protected and found.word == "PROCEED"
            yield (shown := replace(found, word="CONTINUE") if is_cleared else found)
            self.notify(shown.line(spec.name, total))
            if shown.word != "CONTINUE" and taken < len(plan.cases):
                self.notify(early_stop.saving(store, plan, loaded, taken).sentence())
            if found.word != "CONTINUE":
                return


def _judge_cases(loop: JudgingLoop[Engine], plan: ReplayPlan, cases: pl.DataFrame) -> bool:
    """Judges both sides' answers to these cases, where they lack a verdict. True when the store has changed."""
    is_ours = pl.any_horizontal((pl.col("part") == side.part) & (pl.col("arm") == side.arm) for side in plan.sides)

    def task(engine: Engine) -> PartResults:
        rows = pending_rows(loop.store, sorted({side.part for side in plan.sides}), engine.pin.id).filter(is_ours)
        rows = shuffled(rows.join(cases, on="item", how="semi"), seed=0)
        return PartResults(loop.store, engine.pin, sorted(set(rows["part"])), rows)

    return not loop.judge_task(task).rows.is_empty()


def _judge_pairs(loop: JudgingLoop[PairwiseJudge], spec: ComparisonSpec, loaded: Loaded, cases: pl.DataFrame) -> None:
    loop.judge_task(lambda judge: PendingPairs(loop.store, spec, judge.pin, loaded, cases))
