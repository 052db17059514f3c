"""Keeps a comparison's queue of labels at just what its decision asks for."""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from evalchef_pipelines.comparison import Comparison, Loaded
from evalchef_pipelines.comparison.label_draws import LabelQueue, series_of
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.labels.plans import ask_through, plans_of
from evalchef_pipelines.labels.storage import OF_NO_COMPARISON
from evalchef_pipelines.stats import AUDIT_LABELS
from evalchef_pipelines.store import Store


def weigh_and_ask(store: Store, spec: ComparisonSpec, loaded: Loaded, weigh: Callable[[], Comparison]) -> Comparison:
    """New looks may take over labels that people gave earlier, so `weigh` is asked again after each draw."""
    found = weigh()
    if loaded.basis != "judge":
        withdraw(store, series_of(spec))
    if loaded.basis != "judge" or not loaded.rows["score"].count():
        return found
    queue = LabelQueue.of(store, spec, loaded)
    # A plan drawn while rows wait for their verdicts would leave those rows out.
    can_draw = "deferred" not in loaded.rows["status"]
    while (size := _size_wanted(spec, loaded, found, queue)) and can_draw:
        before, queue = queue.looks, queue.grown_to(size, with_late_rows=not found.provisional)
        if queue.looks == before:
            break
        found = weigh()
    queue.ask_through(size and queue.look_of(size))
    return found


def _size_wanted(spec: ComparisonSpec, loaded: Loaded, found: Comparison, queue: LabelQueue) -> int:
    if loaded.label_kind == "preference" and not spec.pairwise:  # changed cases to mark, which no forecast covers
        done = max((look.size for look in queue.looks if not look.waiting), default=0)
        return min(done + AUDIT_LABELS, spec.max_labels // 2) if found.decision == "BLIND" or not done else 0
    remedies = [remedy for finding in found.findings for remedy in finding.remedies]
    return max((remedy.facts.get("look", 0) for remedy in remedies), default=0) if found.labels_wanted else 0


def close_other_queues(store: Store, live: Sequence[ComparisonSpec]) -> None:
    """Nobody is asked about a comparison that was removed, acknowledged, rolled back or closed for good."""
    kept = {series for spec in live for series in series_of(spec)}
    others = {plan["series"] for plan in plans_of(store)} - kept
    withdraw(store, [series for series in others if not series.startswith(OF_NO_COMPARISON)])


def withdraw(store: Store, names: Iterable[str]) -> None:
    for series in {plan["series"] for plan in plans_of(store)}.intersection(names):
        ask_through(store, series, pl.DataFrame(schema={"unit": pl.String}), 0)
