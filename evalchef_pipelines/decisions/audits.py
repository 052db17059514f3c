"""Audit in arrears: a change that passed on the judge's calibration is labelled once it serves traffic."""

from evalchef_pipelines import replay
from evalchef_pipelines.comparison import plan_comparison_labels
from evalchef_pipelines.comparison.label_draws import series_of
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.decisions.active import open_comparisons
from evalchef_pipelines.decisions.inputs import changed_inputs
from evalchef_pipelines.decisions.project import decide_again
from evalchef_pipelines.labels import Item, open_items
from evalchef_pipelines.monitoring.swaps import arrivals
from evalchef_pipelines.stats import FIRST_LOOK
from evalchef_pipelines.store import Store


def draw_audits(store: Store) -> list[Item]:
    """The answers that such changes wait for. Each gets one look; if that withdraws its PASS, it asks for more."""
    serving = arrivals(store).in_traffic
    owed = [spec for spec in open_comparisons(store) if spec.candidate in serving and _is_unaudited_pass(store, spec)]
    undrawn = [spec for spec in owed if not open_items(store, series_of(spec))]
    for spec in undrawn:
        plan_comparison_labels(store, spec, replay.rows_for(store, spec), FIRST_LOOK)
    if undrawn:
        decide_again(store)  # the new rows may have taken over earlier labels
    return [item for spec in owed for item in open_items(store, series_of(spec))]


def _is_unaudited_pass(store: Store, spec: ComparisonSpec) -> bool:
    found = find_decision(store, spec.name)
    if found is None or (found.decision, found.basis, found.corrected) != ("PASS", "calibration", None):
        return False
    # Other rows, or another judge, are not what passed.
    return spec.max_labels >= 2 * FIRST_LOOK and {"rows", "judge"}.isdisjoint(changed_inputs(store, spec, found))
