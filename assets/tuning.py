"""The tuning job. Nothing schedules it: a person launches it, from the UI or with `evalchef tune run`."""

from typing import Any

import dagster as dg
from pydantic import Field

from evalchef_pipelines.errors import ExitCode
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.work import TUNE_JOB, Launch
from evalchef_pipelines.store import Store
from evalchef_pipelines.tuning import report, run_tuning

from .reporting import explained


class TuneOptions(dg.Config):
    again: bool = Field(False, description="Start a new run even if the same one has finished.")


def _search_and_test(store: Store, launch: Launch, *, again: bool) -> dict[str, Any]:
    progress = launch.progress or (lambda done, total, remark: None)
    result = run_tuning(store, again=again, allow_scripts=launch.allow_scripts, progress=progress, log=launch.notify)
    memo = report.write_report(store, result)
    summary = " ".join([f"{report.title(result)}.", *report.reasons(result), report.next_step(result)])
    metadata: dict[str, Any] = {
        "verdict": report.badge(result),
        "summary": summary,
        "run": result.run,
        "usd": result.usd,
        "file": result.file,
        "report": dg.MetadataValue.path(memo.html),
    }
    if result.halt:
        raise dg.Failure(summary, metadata | {"exit_code": int(ExitCode.BUDGET)}, allow_retries=False)
    return metadata


def tune_job(place: Placement) -> dg.JobDefinition:
    resources = place.name("store"), place.name("launch")

    @dg.op(name=place.name("search_and_test"), required_resource_keys=set(resources), out=dg.Out(dg.Nothing))
    def search_and_test(context: dg.OpExecutionContext, config: TuneOptions) -> None:
        """Searches on dev and validation, then scores the winner once on the test set."""
        store, launch = (getattr(context.resources, name) for name in resources)
        context.add_output_metadata(explained(lambda: _search_and_test(store, launch, again=config.again)))

    @dg.job(name=place.name(TUNE_JOB), tags=place.tags, executor_def=dg.in_process_executor)
    def tune() -> None:
        """Improves a prompt, a script or a rubric against a guarded holdout, as [tune] says."""
        search_and_test()

    return tune
