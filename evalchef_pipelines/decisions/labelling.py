"""Draws the rows that a person has asked to label, and says how near each comparison is to being settled."""

from dataclasses import dataclass

import polars as pl

from evalchef_pipelines import labels, replay
from evalchef_pipelines.calibration import calibrate_project
from evalchef_pipelines.comparison import Comparison
from evalchef_pipelines.comparison.label_draws import LabelQueue, series_of
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.comparison.specs import find_comparisons
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.decisions.active import open_comparisons
from evalchef_pipelines.decisions.audits import draw_audits
from evalchef_pipelines.decisions.candidates import in_the_running, shared_items
from evalchef_pipelines.decisions.label_queue import weigh_and_ask
from evalchef_pipelines.decisions.project import decide_again
from evalchef_pipelines.decisions.weighing import weigh
from evalchef_pipelines.errors import InputError, NoVerdictsError
from evalchef_pipelines.judging import current_pin, find_name
from evalchef_pipelines.labels.storage import items_with_labels, open_items
from evalchef_pipelines.labels.weekly import keep_criterion_plan
from evalchef_pipelines.stats import AUDIT_LABELS, FIRST_LOOK
from evalchef_pipelines.store import Store

# A decision on the judge's word alone asks for no labels, but gives this many pairs to whoever doubts it.
_ON_REQUEST = {"unaudited_loss": FIRST_LOOK, "judge_only": AUDIT_LABELS}


@dataclass(frozen=True)
class LabelProgress:
    """How far one comparison's labelling has come."""

    comparison: Comparison
    """Its stored decision."""
    waiting: int
    """The answers that it still asks for."""

    @property
    def beyond(self) -> int:
        """The answers that it may take after those."""
        remedies = [remedy for finding in self.comparison.findings for remedy in finding.remedies]
        return max((remedy.facts.get("beyond", 0) for remedy in remedies), default=0)


def draw_labels(
    store: Store, n: int | None, comparison: str | None, diagnostic: bool, criterion: str | None = None
) -> list[labels.Item]:
    """For a criterion, a comparison's audit or the judge's least sure rows; else all that the week asks for."""
    if criterion is not None:
        if comparison or diagnostic:
            raise InputError("--criterion draws a plan of its own. Leave out --comparison and --diagnostic.")
        return labels.draw_criterion_plan(store, criterion, n)
    if not comparison and diagnostic:
        return labels.draw_diagnostic_plan(store, n)
    if not comparison:
        weekly = labels.draw_weekly_plan(store, n)
        return weekly if n else [*weekly, *draw_for_protected(store), *draw_audits(store)]
    specs = find_comparisons(store, comparison)
    if len(specs) == 1:
        return _draw_for(store, specs[0], n)
    running = in_the_running(store, specs)
    drawn = [item for spec in running for item in _draw_for(store, spec, n)]
    return (
        open_items(store, [series for spec in running for series in series_of(spec)])
        if n and drawn
        else shared_items(store, running)
    )


def _draw_for(store: Store, spec: ComparisonSpec, n: int | None) -> list[labels.Item]:
    comparison, loaded = spec.written_name, replay.rows_for(store, spec)
    if loaded.basis != "judge":
        raise NoVerdictsError(f'"{comparison}" is decided without a judge, so there is nothing for labels to audit.')
    if not loaded.rows["score"].count():
        raise NoVerdictsError(f'"{comparison}" has no judged rows yet. Run `evalchef run` first.')
    decided = decide_again(store, [spec])
    if not decided or decided[0].is_by_earlier_rule:
        decided = [
            weigh_and_ask(store, spec, loaded, lambda: weigh(store, spec, loaded, {}, f"labels/{store.today()}"))
        ]
    found, queue = decided[0], LabelQueue.of(store, spec, loaded)
    if n is None and not queue.items():
        n = next((_ON_REQUEST[finding.code] for finding in found.findings if finding.code in _ON_REQUEST), None)
    items = queue.items(n, is_request=not found.labels_wanted)
    if n is not None:
        decide_again(store, [spec], draw_labels=False)  # the new rows may have taken over earlier labels
    return items


def draw_for_protected(store: Store) -> list[labels.Item]:
    """The week's rows for each protected criterion on which the judge is unproven. An untrusted one needs mending."""
    config, pin = store.project.config, current_pin(store)
    written = [
        *config.monitoring.protect_criteria,
        *(key for spec in config.comparisons for key in spec.protect_criteria),
    ]
    names = dict.fromkeys(filter(None, (find_name(key, pin.criteria) for key in written)))
    if not names:
        return []
    calibration = calibrate_project(store)
    unproven = [name for name in names if calibration.status_of(name) == "unproven"]
    return [item for name in unproven for item in keep_criterion_plan(store, name)]


def label_progress(store: Store) -> list[LabelProgress]:
    """For each open comparison that has a decision and has drawn rows. It reads no sample, so it is quick."""
    items, progress = items_with_labels(store), []
    for spec in open_comparisons(store):
        own = items.filter(pl.col("series").is_in(series_of(spec)))
        if len(own) and (found := find_decision(store, spec.name)):
            waiting = own.filter(pl.col("verdict").is_null(), ~pl.col("withdrawn"))
            progress.append(LabelProgress(found, waiting["text_hash"].n_unique()))
    return progress
