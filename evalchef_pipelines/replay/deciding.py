"""What replay adds to a comparison: its rows, its measurements and its sections of the memo."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from evalchef_pipelines.comparison import Loaded, load_rows
from evalchef_pipelines.comparison.result import ExtraSection
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.model.finding import Finding
from evalchef_pipelines.replay import early_stop, pairwise, repeats
from evalchef_pipelines.replay.arms.definition import is_untracked
from evalchef_pipelines.replay.plan import ReplayPlan, needs_replay, plan_of
from evalchef_pipelines.replay.rows import Gathered, read_gathered
from evalchef_pipelines.store import Store


@dataclass
class ReplayFacts:
    loaded: Loaded
    """The rows to decide on."""
    sections: dict[str, ExtraSection] = field(default_factory=dict)
    preferences: pl.DataFrame | None = None
    """The pairs that the pairwise judge has decided."""
    runs: repeats.Repeated | None = None
    marked: repeats.Marked = field(default_factory=repeats.Marked)
    last_look: early_stop.Look | None = None
    cases: int = 0


def _taken(store: Store, spec: ComparisonSpec, plan: ReplayPlan) -> tuple[Gathered, Loaded]:
    looks = early_stop.stored_looks(store, spec, plan) if spec.early_stop else []
    gathered = read_gathered(store, spec, plan)
    return gathered, gathered.over(early_stop.cases_taken(spec, plan, looks[-1]) if looks else plan.cases)


def rows_for(store: Store, spec: ComparisonSpec) -> Loaded:
    """The rows to decide on, and to draw labels from. It makes no call."""
    if not needs_replay(store, spec):
        return load_rows(store, spec)
    gathered, loaded = _taken(store, spec, plan_of(store, spec))
    if spec.pairwise:
        return pairwise.with_preferences(store, spec, loaded)
    if spec.repeats > 1 and repeats.has_no_verdicts(store, spec):
        return repeats.to_mark(loaded, repeats.repeated(store, spec, gathered, loaded))
    return loaded


def _untracked_answers(store: Store, spec: ComparisonSpec, loaded: Loaded) -> Iterator[Finding]:
    if spec.on == "traffic" or not any(
        arm in store.project.config.arms and is_untracked(store, arm) for arm in (spec.baseline, spec.candidate)
    ):
        return
    for side in plan_of(store, spec).asked:
        made = loaded.rows.filter(side=side.role)["time"].drop_nulls().sort()
        if len(made) and is_untracked(store, side.arm):
            first, last = (moment.astimezone(store.project.zone).date() for moment in (made[0], made[-1]))
            facts = {"arm": side.arm, "word": shlex.quote(side.arm), "first_day": first, "last_day": last}
            yield Finding("cached_answers", "note", {**facts, "kind": "one_day" if first == last else None})


def replay_facts(store: Store, spec: ComparisonSpec, loaded: Loaded) -> ReplayFacts:
    """What pairwise judging, repeats and early stop show, where they are used. `loaded` is from `rows_for`."""
    loaded = replace(loaded, warnings=(*loaded.warnings, *_untracked_answers(store, spec, loaded)))
    if not (spec.early_stop or spec.pairwise or spec.repeats > 1):
        return ReplayFacts(loaded)
    plan = plan_of(store, spec)
    facts = ReplayFacts(loaded, cases=len(plan.cases))
    if spec.pairwise:
        facts.preferences = loaded.rows.filter(side="candidate").drop_nulls("choice")
        if len(facts.preferences):
            facts.sections["pairwise"] = pairwise.section(store, spec, facts.preferences)
    elif spec.repeats > 1:
        runs = repeats.repeated(store, spec, *_taken(store, spec, plan))
        if loaded.label_kind == "preference":
            facts.loaded, facts.marked = repeats.by_marks(store, spec, loaded, runs)
        if runs.has_outcomes:
            facts.runs = runs
            facts.sections |= repeats.sections(spec, runs, facts.marked.marks)
    if spec.early_stop and (looks := early_stop.stored_looks(store, spec, plan)):
        facts.last_look = looks[-1]
        facts.sections["early_stop"] = early_stop.section(store, spec, plan, loaded, looks)
    return facts
