import dagster as dg

from evalchef_pipelines.llm import collect_batches, open_batches
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.store import Store


def batches(context: dg.SensorEvaluationContext, store: Store, place: Placement) -> dg.SkipReason:
    """Collects the provider's finished batches into the cache. `catch_up` then turns them into verdicts."""
    if not open_batches(store):
        return dg.SkipReason("No batch is open.")
    report = collect_batches(store)
    return dg.SkipReason(
        " ".join([f"Collected {report.collected} batches; {report.still_open} are open.", *report.errors])
    )
