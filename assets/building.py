"""Makes a step an asset, under the project's names, and puts its result in Dagster's terms."""

import warnings
from collections.abc import Collection, Iterator
from datetime import timedelta

import dagster as dg

from evalchef_pipelines.planning.halts import cancel_backfill, show_as_missing
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.work import Group

from .reporting import CHECKS, AssetEntry, StepResult, column_schema, explained, halt_in
from .steps import PipelineStep

warnings.filterwarnings("ignore", "Parameter `backfill_policy`", dg.BetaWarning)

_FRESHNESS = {
    Group.WEEKLY: dg.FreshnessPolicy.time_window(fail_window=timedelta(days=10), warn_window=timedelta(days=8)),
    Group.SWAPS: None,  # runs only when traffic changes
}
_DAILY_FRESHNESS = dg.FreshnessPolicy.time_window(fail_window=timedelta(days=2), warn_window=timedelta(hours=26))
_DATA_VERSION_TAG = "dagster/data_version"


def spec_of(
    step: PipelineStep, place: Placement, present: Collection[str], days: dg.PartitionsDefinition | None
) -> dg.AssetSpec:
    """`present` names the project's steps."""
    deps = [dg.AssetDep(place.key(name)) for name in step.deps if name in present]
    if step.name == ("samples" if "samples" in present else "suite_samples"):
        # Dagster's own mapping refuses two time zones, and days before the other asset's first. The sensors map them.
        unmapped = dg.SpecificPartitionsPartitionMapping([]) if days else None
        deps += [dg.AssetDep(key, partition_mapping=unmapped) for key in place.deps]
    return dg.AssetSpec(
        place.key(step.name),
        deps=deps,
        description=step.function.__doc__,
        group_name=place.name(step.group),
        kinds=step.kinds,
        tags=step.tags | place.tags,
        metadata=column_schema(step.table) if step.table else None,
        partitions_def=days if step.group is Group.TRAFFIC else None,
        freshness_policy=_FRESHNESS.get(step.group, _DAILY_FRESHNESS),
        skippable=step.group is Group.TRAFFIC,
    )


def asset_of(step: PipelineStep, spec: dg.AssetSpec, place: Placement) -> dg.AssetsDefinition:
    resources = place.name("store"), place.name("launch")

    @dg.multi_asset(
        name=spec.key.to_python_identifier(),
        specs=[spec],
        check_specs=[dg.AssetCheckSpec(name, asset=spec.key, description=CHECKS[name]) for name in step.checks],
        backfill_policy=dg.BackfillPolicy.single_run() if spec.partitions_def else None,
        required_resource_keys=set(resources),
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        store, launch = (getattr(context.resources, name) for name in resources)
        result, version = explained(lambda: (step.run(store, launch), step.data_version(store)))
        for entry in result.entries:
            _show_entry(context, place, entry)
        if result.unfinished_days:
            _show_days_one_by_one(context, spec, result, version)
        else:
            for day, metadata in result.days.items():
                context.add_asset_metadata(metadata, partition_key=str(day))
            yield dg.MaterializeResult(metadata=result.metadata, data_version=dg.DataVersion(version))
        yield from result.check_results
        _end_backfill_at_a_cap(context, place, result)

    return compute


def _show_days_one_by_one(
    context: dg.AssetExecutionContext, spec: dg.AssetSpec, result: StepResult, version: str
) -> None:
    """An output would mark every day of the run as done. Without one, the run skips the steps downstream."""
    for day, metadata in result.days.items():
        if day in result.unfinished_days:
            context.log_event(dg.AssetObservation(spec.key, partition=str(day), metadata=metadata))
        else:
            tags = {_DATA_VERSION_TAG: version}
            context.log_event(dg.AssetMaterialization(spec.key, partition=str(day), metadata=metadata, tags=tags))
    assert spec.partitions_def is not None
    show_as_missing(context.instance, spec.key, spec.partitions_def, [str(day) for day in result.unfinished_days])


def _show_entry(context: dg.AssetExecutionContext, place: Placement, entry: AssetEntry) -> None:
    """Only when it has changed, so that its events are its history."""
    key, tags = place.key(*entry.path), {_DATA_VERSION_TAG: entry.version}
    last = context.instance.get_latest_materialization_event(key)
    if not (last and last.asset_materialization and (last.asset_materialization.tags or {}).items() >= tags.items()):
        context.log_event(dg.AssetMaterialization(key, entry.description, entry.metadata, tags=tags))


def _end_backfill_at_a_cap(context: dg.AssetExecutionContext, place: Placement, result: StepResult) -> None:
    """It would otherwise be marked complete before a sensor saw it. One that has the user's assets too goes on."""
    halt = halt_in(result.check_results)
    name = context.run.tags.get("dagster/backfill")
    backfill = context.instance.get_backfill(name) if halt and name else None
    if backfill and set(backfill.asset_selection or ()) <= place.keys:
        cancel_backfill(context.instance, backfill, str(halt))
