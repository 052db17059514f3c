"""The comparisons that still count."""

from evalchef_pipelines.comparison import comparisons_of
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.comparison.specs import is_automatic
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.decisions.inputs import (
    is_closed_for_good,
)
from evalchef_pipelines.monitoring.acks import acknowledged
from evalchef_pipelines.monitoring.swaps import (
    arrivals,
    comparison_names,
    recorded_swaps,
)
from evalchef_pipelines.store import Store


def active_comparisons(store: Store) -> list[ComparisonSpec]:
    """An automatic comparison stops counting when it is acknowledged, or when its arm leaves traffic."""
    specs = comparisons_of(store)
    if not any(is_automatic(store, spec) for spec in specs):
        return specs
    serving = arrivals(store).in_traffic
    left = [comparison_names(name, swap) for name, swap in recorded_swaps(store).items() if swap.left_on]
    over = {*acknowledged(store), *(name for names in left for name in names.values())}
    return [
        spec for spec in specs if not is_automatic(store, spec) or (spec.candidate in serving and spec.name not in over)
    ]


def open_comparisons(store: Store) -> list[ComparisonSpec]:
    """The active ones that can still be decided again, and so can use labels."""
    decisions = ((spec, find_decision(store, spec.name)) for spec in active_comparisons(store))
    return [spec for spec, old in decisions if not (old and is_closed_for_good(store, spec, old))]
