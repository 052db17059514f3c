"""`evalchef run` and `tune run`: a job, in this process or on workers, recorded where the UI can show it."""

import os
import signal
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import dagster as dg
from dagster_shared.error import SerializableErrorInfo

from evalchef_pipelines.assets.reporting import WITHIN_BUDGET, halt_in
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.definitions import build_definitions, placed
from evalchef_pipelines.errors import EvalChefError, ExitCode, error_for, storage_error
from evalchef_pipelines.judging import Progress
from evalchef_pipelines.planning.own_runs import project_tag
from evalchef_pipelines.planning.placement import ProjectLoadError
from evalchef_pipelines.planning.reads import begin_run
from evalchef_pipelines.planning.work import JOB, TUNE_JOB, Cause, Group, Launch, Work, run_lock, spans_of
from evalchef_pipelines.runner.finished import Finished, StepFault
from evalchef_pipelines.runner.instance import dagster_home, variables_restored
from evalchef_pipelines.store import Store
from evalchef_pipelines.tuning.plan import plan_of

# The terminal gets a progress bar and a summary. The whole log is in the UI.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}

Execution = dg.ExecuteInProcessResult | dg.JobExecutionResult

_INTERRUPTS = ("KeyboardInterrupt", "DagsterExecutionInterruptedError")
_TRIED_AGAIN = (WITHIN_BUDGET, "nothing_amiss", "failures_sorted", "contract")


class Runner:
    """Holds the definitions and the instance, for a caller that makes several runs."""

    def __init__(self, store: Store, instance: dg.DagsterInstance | None = None) -> None:
        os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
        self._store = store
        self._place = placed(store.project)
        self._launch: Launch | None = None
        resources: dict[str, Callable[[object], object]] = {"store": lambda _: store, "launch": lambda _: self._launch}
        self._definitions = build_definitions(
            store.project, {name: dg.ResourceDefinition(give) for name, give in resources.items()}
        )
        self._instance = instance or dg.DagsterInstance.from_config(str(dagster_home(store.project)))

    def close(self) -> None:
        self._instance.dispose()

    def run(
        self, work: Work, progress: Progress | None = None, notify: Callable[[str], None] = lambda line: None
    ) -> Finished:
        oldest, *newer = spans_of(work.days)
        # The newest days come first at a cap, and the last run decides on them all.
        turns = [replace(work, days=span, groups=frozenset({Group.TRAFFIC})) for span in reversed(newer)]
        results, charged_to = [], work.charged_to
        for turn in (*turns, replace(work, days=oldest)):
            last = self._execute(self._place.selection(turn), replace(turn, charged_to=charged_to), progress, notify)
            results.append(last)
            charged_to = charged_to or last.run_id
        assert charged_to is not None
        # Dagster skips all that is downstream of unfinished days. It is decided on the verdicts that there are.
        if skipped := [dg.AssetKey(str(event.step_key)) for event in last.all_events if event.is_step_skipped]:
            results.append(self._execute(skipped, replace(work, days=(), charged_to=charged_to), progress, notify))
        faults = [fault for result in results for fault in _faults_of(result)]
        checks = [check for result in results for check in result.get_asset_check_evaluations()]
        for check in checks:
            if not check.passed and (code := check.metadata.get("exit_code")):
                faults.append(StepFault(str(check.description), ExitCode(int(str(code.value)))))
        is_whole = not faults and all(check.passed for check in checks if check.check_name in _TRIED_AGAIN)
        lasting = _warnings([check for check in checks if check.asset_key.path[-1] != "samples"]) if is_whole else None
        return Finished(
            last.run_id, charged_to, list(dict.fromkeys(faults)), _warnings(checks), halt_in(checks), lasting
        )

    def tune(
        self, *, again: bool, allow_scripts: bool, progress: Progress | None, notify: Callable[[str], None]
    ) -> str:
        """Gives the id of the tuning run, also when a cap has stopped it."""
        if self._store.project.config.tune is None:
            plan_of(self._store, save=False)  # there is no job, and this raises the reason
        run_id = str(uuid.uuid4())
        self._launch = Launch(Cause.ASKED, run_id, allow_scripts=allow_scripts, progress=progress, notify=notify)
        with self._store.locks.share(run_lock(run_id)):
            result = self._definitions.resolve_job_def(TUNE_JOB).execute_in_process(
                run_config=_QUIET | {"ops": {"search_and_test": {"config": {"again": again}}}},
                instance=self._instance,
                tags=project_tag(self._store),
                run_id=run_id,
                raise_on_error=False,
            )
        ends = [event.step_output_data for event in result.all_events if event.is_successful_output]
        halts = [event.step_failure_data.user_failure_data for event in result.get_step_failure_events()]
        for end in (*ends, *halts):
            if end and "run" in end.metadata:
                return str(end.metadata["run"].value)
        fault = _faults_of(result)[0]
        raise error_for(fault.exit_code, fault.message)

    def _execute(
        self, assets: list[dg.AssetKey], work: Work, progress: Progress | None, notify: Callable[[str], None]
    ) -> Execution:
        tags = work.tags() | project_tag(self._store)
        if self._store.project.config.cluster:
            from evalchef_pipelines.runner.workers import execute_on_workers

            return execute_on_workers(self._store.project, self._instance, assets, tags, _QUIET, notify)
        run_id = str(uuid.uuid4())
        self._launch = replace(Launch.from_tags(work.tags(), run_id), progress=progress, notify=notify)
        with self._store.locks.share(run_lock(run_id)):
            begin_run(self._store, run_id, [key.path[-1] for key in assets], work.tags())
            return self._definitions.resolve_job_def(JOB).execute_in_process(
                run_config=_QUIET,
                instance=self._instance,
                asset_selection=assets,
                tags=tags,
                run_id=run_id,
                raise_on_error=False,
            )


@contextmanager
def runner_for(store: Store) -> Iterator[Runner]:
    """Leaves a Python caller as it was: Dagster replaces the handler of SIGTERM, and warns in a notebook's loop."""
    warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens'", module="dagster")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with variables_restored(), closing(Runner(store)) as runner:
            yield runner
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)


def _warnings(checks: Sequence[dg.AssetCheckEvaluation]) -> list[str]:
    """Without the faults and the findings, which the summary gives."""
    failed = [check for check in checks if not check.passed and "is_a_finding" not in check.metadata]
    return [
        line for check in failed if not check.metadata.get("exit_code") for line in str(check.description).splitlines()
    ]


def _faults_of(result: Execution) -> list[StepFault]:
    faults = [_fault_of(event) for event in result.get_step_failure_events()]
    return faults or ([] if result.success else [_fault_of_run(result.all_events)])


def _fault_of(event: dg.DagsterEvent) -> StepFault:
    failure = event.step_failure_data
    if (ours := failure.user_failure_data) and "exit_code" in ours.metadata:
        return StepFault(str(ours.description), ExitCode(int(str(ours.metadata["exit_code"].value))))
    return _fault_behind(failure.error)


def _fault_of_run(events: Sequence[dg.DagsterEvent]) -> StepFault:
    """When no step failed: the workers could not be used, for one."""
    error = next((event.job_failure_data.error for event in events if event.is_job_failure), None)
    return _fault_behind(error) if error else StepFault(scrub(events[-1].message or "The run failed."), ExitCode.BUG)


def _fault_behind(error: SerializableErrorInfo | None) -> StepFault:
    """Dagster keeps only the name of an error's class, and wraps one that a resource raised."""
    kinds: list[type[EvalChefError]] = [*EvalChefError.__subclasses__(), ProjectLoadError]
    codes = {ours.__name__: ours.exit_code for ours in kinds}
    cause = error
    while cause:
        if cause.cls_name in _INTERRUPTS:
            raise KeyboardInterrupt
        if cause.cls_name in codes:
            return StepFault(scrub(cause.message.partition(": ")[2].strip()), codes[cause.cls_name])
        if explained := storage_error(cause.message):
            return StepFault(str(explained), explained.exit_code)
        cause = cause.cause or cause.context
    return StepFault(scrub(f"{error}\nThis is a bug in EvalChef. Please report it."), ExitCode.BUG)
