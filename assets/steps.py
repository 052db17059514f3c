"""A step of the pipeline. It tells the planner what it ran on, and `definitions.py` makes an asset of it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import dagster as dg

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import ExitCode
from evalchef_pipelines.planning import watermarks
from evalchef_pipelines.planning.work import SPENDS_TAG, Group, Launch, Spends
from evalchef_pipelines.recovery.repair import repair_files
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.store import JUDGEMENTS, RECORDED_SUITE, SAMPLES, Store, Table
from evalchef_pipelines.store.damage import damaged_paths
from evalchef_pipelines.store.schemas.preferences import PREFERENCES

from .reporting import StepResult

_FILES = {
    "samples": (SAMPLES, ("traffic/",)),
    "judgements": (JUDGEMENTS, ("traffic/",)),
    "suite_samples": (SAMPLES, (RECORDED_SUITE,)),
    "replays": (SAMPLES, ("suite/arm/", "replay/")),
    "suite_judgements": (JUDGEMENTS, ("suite/", "replay/")),
    "preferences": (PREFERENCES, ("",)),
}
_UNAVAILABLE = dg.MetadataValue.int(int(ExitCode.UNAVAILABLE))


@dataclass(frozen=True)
class PipelineStep:
    function: Callable[..., StepResult]
    """Takes the `Store`, and the `Launch` if it has a parameter named `launch`."""
    group: Group
    kinds: set[str]
    deps: Sequence[str]
    table: Table | None
    spends: Spends | None
    checks: Sequence[str]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def tags(self) -> dict[str, str]:
        return {SPENDS_TAG: self.spends.value} if self.spends else {}

    @remembering()
    def run(self, store: Store, launch: Launch) -> StepResult:
        """A step that crashes, or finds an arm or a judge down, stays due."""
        if damaged_paths(store):
            for line in repair_files(store).lines():
                dg.get_dagster_logger().warning(line)
        name = self.name
        watermark = watermarks.watermark_for(store, name)
        result = self.function(store, *[launch] * ("launch" in inspect.signature(self.function).parameters))
        if all(check.metadata.get("exit_code") != _UNAVAILABLE for check in result.check_results):
            # `labels` brings in labels, which are one of the inputs.
            watermarks.save(store, name, watermarks.watermark_for(store, name) if name == "labels" else watermark)
        return result

    def data_version(self, store: Store) -> str:
        """Rows are known by their files, and all else by its inputs.

        No asset has a code version: that is fixed when the definitions load, and settings change without a reload.
        """
        if self.name not in _FILES:
            return digest(watermarks.project_versions(store))
        table, prefixes = _FILES[self.name]
        return digest([entry.digest for entry in store.tables.entries(table) if entry.part.startswith(prefixes)])


def step(
    group: Group,
    kinds: set[str],
    *,
    deps: Sequence[str] = (),
    table: Table | None = None,
    spends: Spends | None = None,
    checks: Sequence[str] = (),
) -> Callable[[Callable[..., StepResult]], PipelineStep]:
    """`deps` are other steps' names, `table` is the one that it writes, and `checks` are names in `CHECKS`."""
    return lambda function: PipelineStep(function, group, kinds, deps, table, spends, checks)
