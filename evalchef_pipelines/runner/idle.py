"""Finds that `evalchef run` would only repeat the last run, so that it need not start Dagster or add to its history."""

import uuid
from dataclasses import dataclass
from importlib.metadata import version

from evalchef_pipelines import sources
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import EvalChefError
from evalchef_pipelines.judging import parts_to_judge
from evalchef_pipelines.labels.external import pull_labels, pulls_labels
from evalchef_pipelines.llm import open_batches
from evalchef_pipelines.monitoring.backfill import backlog
from evalchef_pipelines.planning import watermarks
from evalchef_pipelines.planning.days import days_to_read
from evalchef_pipelines.planning.due import has_decision_to_remake
from evalchef_pipelines.planning.work import Cause, Group, Work
from evalchef_pipelines.replay import parts_judged_whole
from evalchef_pipelines.replay.arms import definition_of
from evalchef_pipelines.runner.finished import Finished
from evalchef_pipelines.sinks.prometheus import export_metrics
from evalchef_pipelines.sources.reads import failed_reads
from evalchef_pipelines.store import RecordKind, Store
from evalchef_pipelines.store.damage import damaged_paths
from evalchef_pipelines.store.schemas.failure_modes import mode_list


@dataclass(frozen=True)
class LastRun:
    run_id: str
    state: str
    """A digest of the project as the run left it. It includes the day."""
    warnings: list[str]


_KIND, _NAME = RecordKind("state", LastRun), "last_run"


def note_run(store: Store, work: Work, finished: Finished) -> None:
    if _is_everything(work) and finished.lasting is not None and (state := _state(store)):
        store.records.put(_KIND, _NAME, LastRun(finished.run_id, state, finished.lasting))
    else:
        store.records.delete(_KIND, _NAME)


def repeat_of_last_run(store: Store, work: Work) -> Finished | None:
    """None when there is anything to do, or any doubt. What can change unseen is read again first."""
    last = store.records.get(_KIND, _NAME)
    if last is None or not _is_everything(work) or last.state != _state(store) or _has_work_left(store):
        return None
    config = store.project.config
    try:
        days = days_to_read(store, work.days, work.cause)
        reports = sources.sample_days(store, days, correct=False) if days else []
        suite = [sources.sample_suite(store)] if config.suite and config.suite.url else []
        if pulls_labels(store.project):
            pull_labels(store)
        if any(one.fault or one.changed for one in (*reports, *suite)) or last.state != _state(store):
            return None
        if has_decision_to_remake(store):
            return None
        if config.exports:
            from evalchef_pipelines.sinks.exports import export_results

            export_results(store, config.exports)
    except EvalChefError:  # the run meets it too, and reports it
        return None
    export_metrics(store)
    warnings = [f"{report.part}: {warning}" for report in reports for warning in report.warnings]
    return Finished(last.run_id, str(uuid.uuid4()), [], [*warnings, *last.warnings], was_due=False)


def _is_everything(work: Work) -> bool:
    return work.cause is Cause.RUN and work.groups == frozenset(Group) and work.limit is None


def _has_work_left(store: Store) -> bool:
    due, versions = backlog(store), watermarks.project_versions(store)
    return bool(
        due.fresh
        or due.backfill
        or parts_to_judge(store, parts_judged_whole(store))
        or open_batches(store)
        or failed_reads(store)
        or damaged_paths(store)
        or any(watermarks.is_due(store, step, versions) for step in watermarks.suite_steps(store.project.config))
    )


def _state(store: Store) -> str | None:
    project = store.project
    try:
        arms = [definition_of(store, name) for name in project.config.arms]
    except EvalChefError:
        return None
    files = sorted(path for path in project.memos_dir.rglob("*") if path.is_file())
    written = [(str(path), path.stat().st_mtime_ns) for path in files]
    events = [event.id for event in store.history.events(last=1)]
    return digest(
        [
            version("evalchef-pipelines"),
            watermarks.project_versions(store),
            arms,
            written,
            events,
            repr(mode_list(store)),
        ]
    )
