"""Which of a Dagster instance's runs are this project's. Other teams' jobs and assets may have our names."""

from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.work import CAUSE_TAG, JOB, TUNE_JOB
from evalchef_pipelines.store import Store

Tick = dg.SensorEvaluationContext | dg.ScheduleEvaluationContext

ASSET_JOB = "__ASSET_JOB"
"""What the UI's Materialize button and its backfills launch."""
UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
_PROJECT_TAG = "evalchef/project"


def project_tag(store: Store) -> dict[str, str]:
    """For each run that we launch. A copy of a project's folder has its id, but another state.db."""
    return {_PROJECT_TAG: f"{store.id[:12]}-{digest(store.db.path)[:8]}"}


@dataclass(frozen=True)
class OwnRuns:
    tick: Tick
    store: Store
    place: Placement

    def matching(self, filters: dg.RunsFilter) -> list[dg.DagsterRun]:
        """Newest first."""
        return [run for run in self.tick.instance.get_runs(filters) if self.includes(run)]

    def includes(self, run: dg.DagsterRun) -> bool:
        tag = run.tags.get(_PROJECT_TAG)
        if tag == project_tag(self.store)[_PROJECT_TAG]:
            return True
        if tag and not tag.startswith(self.store.id[:12]):
            return False
        if run.remote_job_origin is None:
            # `evalchef run` by release 0.1.0, or before the folder was moved, on the project's private instance.
            home = Path(self.tick.instance.root_directory)
            return CAUSE_TAG in run.tags and home.is_relative_to(self.store.project.state_dir)
        origin = run.remote_job_origin.repository_origin
        if (origin.code_location_origin.location_name, origin.repository_name) != self._location():
            return False
        if run.job_name == ASSET_JOB:  # ours only if it has no other assets
            return bool(run.asset_selection and run.asset_selection <= self.place.keys)
        return run.job_name in map(self.place.name, [JOB, TUNE_JOB] if self.store.project.config.tune else [JOB])

    def _location(self) -> tuple[str, str | None] | None:
        """Dagster tells a sensor its code location, and does not tell a schedule."""
        if isinstance(self.tick, dg.SensorEvaluationContext) and self.tick.code_location_origin:
            return self.tick.code_location_origin.location_name, self.tick.repository_name
        return None
