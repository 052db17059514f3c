"""A project's comparisons that have several candidates: one decision, one memo and one queue of labels for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from evalchef_pipelines import replay
from evalchef_pipelines.comparison import Comparison
from evalchef_pipelines.comparison.candidates import best_of, measure_of, was_dropped
from evalchef_pipelines.comparison.label_draws import series_of
from evalchef_pipelines.comparison.register import find_decision, stored_decision
from evalchef_pipelines.comparison.specs import find_comparisons
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.decisions.label_queue import withdraw
from evalchef_pipelines.labels.storage import Item, open_items
from evalchef_pipelines.labels.timing import label_pace
from evalchef_pipelines.memo import MemoPaths
from evalchef_pipelines.memo.writing import write_comparison, write_memo
from evalchef_pipelines.rules.candidates import choose
from evalchef_pipelines.stats import AUDIT_LABELS
from evalchef_pipelines.store import RecordKind, Store


@dataclass(frozen=True)
class BestCandidate:
    basis: str
    """A digest of the decisions that it was found among."""
    arm: str | None


_BEST = RecordKind("best_candidate", BestCandidate)


def as_written(store: Store, specs: Sequence[ComparisonSpec], decisions: Sequence[Comparison]) -> list[Comparison]:
    """One for each entry of the settings. It reads no rows."""
    groups: dict[str, list[tuple[ComparisonSpec, Comparison]]] = {}
    for spec, found in zip(specs, decisions, strict=True):
        groups.setdefault(spec.written_name, []).append((spec, found))
    return [_chosen(store, name, group) for name, group in groups.items()]


def _chosen(store: Store, name: str, group: Sequence[tuple[ComparisonSpec, Comparison]]) -> Comparison:
    specs, decisions = [spec for spec, _ in group], [found for _, found in group]
    if len(specs) != len(specs[0].candidates):  # it has one candidate, or was asked for by that one's name
        return decisions[0]
    best = store.records.get(_BEST, name)
    arm = best.arm if best and best.basis == _basis(decisions) else None
    waiting = shared_items(store, [spec for spec, found in group if found.labels_wanted])
    return choose(name, decisions, arm, len(waiting), label_pace(store))


def _basis(decisions: Sequence[Comparison]) -> str:
    return digest([[one.name, one.fingerprint] for one in decisions if one.decision == "PASS"])


def find_best(store: Store, name: str) -> None:
    """After the candidates are decided, since it needs their rows."""
    specs = find_comparisons(store, name)
    decisions = [found for spec in specs if (found := find_decision(store, spec.name))]
    known, basis = store.records.get(_BEST, name), _basis(decisions)
    if not specs[0].candidates or (known and known.basis == basis):
        return
    passed = [spec for spec in specs if spec.name in {one.name for one in decisions if one.decision == "PASS"}]
    arm = None
    if not specs[0].pairwise or len(passed) == 1:  # choices against the baseline do not rank the candidates
        rows = {
            spec.candidate: replay.rows_for(store, spec).rows.filter(pl.col("side") == "candidate") for spec in passed
        }
        arm = best_of(rows, sequential=specs[0].early_stop)
    store.records.put(_BEST, name, BestCandidate(basis, arm))


def in_the_running(store: Store, specs: Sequence[ComparisonSpec]) -> list[ComparisonSpec]:
    """Those that have not failed or been dropped, and that no cheaper candidate which passed has made pointless."""
    decisions = {spec.name: find_decision(store, spec.name) for spec in specs}
    costs = {
        name: cost.candidate.estimate for name, one in decisions.items() if one and (cost := measure_of(one, "cost"))
    }
    cheapest = min(
        (costs.get(name, math.inf) for name, one in decisions.items() if one and one.decision == "PASS"),
        default=math.inf,
    )
    out = {name for name, one in decisions.items() if one and (one.decision == "FAIL" or was_dropped(one))}
    return [spec for spec in specs if spec.name not in out and costs.get(spec.name, 0) <= cheapest]


def close_pointless_queues(store: Store, name: str) -> None:
    specs = find_comparisons(store, name)
    if specs[0].candidates:
        running = in_the_running(store, specs)
        withdraw(store, [series for spec in specs if spec not in running for series in series_of(spec)])


def shared_items(store: Store, specs: Sequence[ComparisonSpec]) -> list[Item]:
    """What these candidates wait for, each text once, and at a time no more than an audit of each arm."""
    items = open_items(store, [series for spec in specs for series in series_of(spec)]) if specs else []
    return items[: AUDIT_LABELS * (len(specs) + 1)]


def is_decided(store: Store, name: str) -> bool:
    return all(find_decision(store, spec.name) for spec in find_comparisons(store, name))


def write_decision_memo(store: Store, name: str) -> MemoPaths:
    """Of one comparison, or of all of its candidates."""
    specs = find_comparisons(store, name)
    if specs[0].name == name:
        return write_memo(store, name)
    return write_comparison(store, *as_written(store, specs, [stored_decision(store, spec.name) for spec in specs]))
