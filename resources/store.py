from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import dagster as dg

from evalchef_pipelines.planning.placement import Placement, prefix_of
from evalchef_pipelines.planning.reads import begin_run
from evalchef_pipelines.planning.work import JOB, run_lock
from evalchef_pipelines.store import Store, open_store


class StoreResource(dg.ConfigurableResource[Store]):
    """The project's settings, tables and state."""

    folder: str
    key_prefix: str = ""

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Store]:
        place = Placement(Path(self.folder), prefix_of(self.key_prefix or None))
        with closing(open_store(place.load())) as store, ExitStack() as locks:
            if run := context.run:
                locks.enter_context(store.locks.share(run_lock(run.run_id)))
                begin_run(store, run.run_id, _steps_of(run, place), run.tags)
            yield store


def _steps_of(run: dg.DagsterRun, place: Placement) -> list[str] | None:
    """This project's. None when the run takes them all."""
    if run.step_keys_to_execute is not None:
        own = place.key("").to_python_identifier()
        return [key.removeprefix(own) for key in run.step_keys_to_execute if key.startswith(own)]
    if run.asset_selection is None:
        return None if run.job_name == place.name(JOB) else []
    return [key.path[-1] for key in run.asset_selection if key == place.key(key.path[-1])]
