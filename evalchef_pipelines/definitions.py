"""Dagster's definitions, built from one project or from several."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import dagster as dg

from evalchef_pipelines.assets import steps_for
from evalchef_pipelines.assets.building import asset_of, spec_of
from evalchef_pipelines.assets.tuning import tune_job
from evalchef_pipelines.cluster import cluster_of
from evalchef_pipelines.config import Config, Project, load_project
from evalchef_pipelines.config.loading import project_root
from evalchef_pipelines.planning.placement import Placement, ProjectLoadError, keys_of, prefix_of
from evalchef_pipelines.planning.work import JOB
from evalchef_pipelines.resources import LaunchResource, StoreResource
from evalchef_pipelines.schedules import schedules_for
from evalchef_pipelines.sensors import sensors_for

PROJECTS_VARIABLE = "EVALCHEF_PROJECTS"
"""How `evalchef up A B` names its projects to Dagster: JSON, with each folder under its key prefix."""


def placed(project: Project, place: Placement | None = None) -> Placement:
    """With the specs of the project's assets."""
    place, settings, steps = place or Placement(project.root), project.config.project, steps_for(project.config)
    days = None
    if settings.start and project.config.traffic:
        days = dg.DailyPartitionsDefinition(start_date=str(settings.start), timezone=settings.timezone)
    return replace(place, specs=tuple(spec_of(step, place, [one.name for one in steps], days) for step in steps))


def build_definitions(
    project: Project, resources: Mapping[str, object] | None = None, place: Placement | None = None
) -> dg.Definitions:
    """`resources` stand in for ours, for a run in this process."""
    config, place, executor = project.config, placed(project, place), _executor_for(project)
    job = dg.define_asset_job(
        place.name(JOB),
        dg.AssetSelection.assets(*(spec.key for spec in place.specs)),
        description="From your logs to a memo. Each run takes only what is due.",
        tags=place.tags,
        executor_def=executor,
    )
    own = {
        place.name("store"): StoreResource(folder=str(project.root), key_prefix="/".join(place.prefix)),
        place.name("launch"): LaunchResource(has_workers=config.cluster is not None),
    }
    return dg.Definitions(
        assets=[asset_of(step, spec, place) for step, spec in zip(steps_for(config), place.specs, strict=True)],
        jobs=[job, tune_job(place)] if config.tune else [job],
        schedules=schedules_for(place, config.project.timezone),
        sensors=sensors_for(place),
        resources=resources or own,
        executor=None if place.is_embedded else executor,  # for the UI's Materialize button
    )


def embedded_definitions(folder: Path, key_prefix: str | Sequence[str] | None, deps: object) -> dg.Definitions:
    """To be merged with the user's own."""
    place = Placement(project_root(folder), prefix_of(key_prefix), keys_of(deps), is_embedded=True)
    return build_definitions(place.load(), place=place)


def built_in_settings(config: Config) -> object:
    """All that `build_definitions` takes from the settings. Runs and ticks read every other setting anew."""
    assets = {step.name: step.tags for step in steps_for(config)}
    # The executor holds the addresses of the broker and the store.
    workers = config.cluster and (config.cluster, config.project.state_url, config.project.tables_url)
    return config.project.start, config.project.timezone, assets, config.tune is not None, workers


def _executor_for(project: Project) -> dg.ExecutorDefinition:
    if project.config.cluster is None:
        return dg.in_process_executor  # a process for each step would cost more than most steps do
    cluster_of(project)
    from evalchef_pipelines.cluster.executor import WorkersExecutor

    return dg.ExecutorDefinition(
        "celery",
        requirements=dg.multiple_process_executor_requirements(),
        executor_creation_fn=lambda _: WorkersExecutor(project),
    )


@dg.definitions
def defs() -> dg.Definitions:
    """Of the projects that `evalchef up` serves, else of the one that EVALCHEF_PROJECT names, else of this folder."""
    if several := os.environ.get(PROJECTS_VARIABLE):
        places = [Placement(Path(folder), (prefix,)) for prefix, folder in json.loads(several).items()]
        return dg.Definitions.merge(*map(_one_of_several, places))
    return build_definitions(Placement(project_root()).load())


def _one_of_several(place: Placement) -> dg.Definitions:
    """Each run loads every project, so a typo in one must not stop the others. A sensor says what is wrong."""
    try:
        return build_definitions(place.load(), place=place)
    except ProjectLoadError as error:
        reason = dg.SkipReason(f"{error} When it is mended, reload the definitions.")
    name, on = place.name("catch_up"), dg.DefaultSensorStatus.RUNNING
    return dg.Definitions(sensors=[dg.sensor(name=name, default_status=on)(lambda: reason)])


def pipeline_job() -> dg.JobDefinition:
    """What a worker loads for a step of `evalchef run`."""
    return build_definitions(load_project()).resolve_job_def(JOB)
