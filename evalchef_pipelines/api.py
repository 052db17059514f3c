"""Everything that a user can do, as Python. The command line, the review page and the demo all call this.

A method takes arguments, calls the package that does the work, and returns a typed result. It never prints or exits.
Each imports what it needs when it is called, so that importing this module loads no heavy library.
"""

from __future__ import annotations

import getpass
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

from evalchef_pipelines.errors import EvalChefError, InputError, os_errors_explained, suggest

if TYPE_CHECKING:
    import dagster as dg
    import polars as pl

    from evalchef_pipelines.calibration import Calibration
    from evalchef_pipelines.calibration.rescoring import RubricDiff
    from evalchef_pipelines.calibration.result import CriterionCalibration
    from evalchef_pipelines.comparison import Comparison
    from evalchef_pipelines.comparison.baseline import Baseline
    from evalchef_pipelines.comparison.experiments import ExperimentDesign
    from evalchef_pipelines.comparison.power import SampleSizes
    from evalchef_pipelines.config import Config
    from evalchef_pipelines.config.approvals import Approval
    from evalchef_pipelines.decisions.current_memos import CurrentMemo
    from evalchef_pipelines.decisions.gate import Gate
    from evalchef_pipelines.decisions.history import Attempts
    from evalchef_pipelines.decisions.labelling import LabelProgress
    from evalchef_pipelines.decisions.readout import Experiment, Readout
    from evalchef_pipelines.decisions.reliability import ReliabilityReport
    from evalchef_pipelines.decisions.reviewing import Reviewer
    from evalchef_pipelines.failures.exploring import Explorer
    from evalchef_pipelines.failures.rates import Failures
    from evalchef_pipelines.judging import Pin, Progress, Rubric
    from evalchef_pipelines.judging.first_tier import Rung
    from evalchef_pipelines.labels import Item
    from evalchef_pipelines.labels.sheets import Imported
    from evalchef_pipelines.ladder import Ladder
    from evalchef_pipelines.ladder.project import Adoption, ProjectLadder
    from evalchef_pipelines.llm import Estimate, SpendStatus
    from evalchef_pipelines.memo import Memo, Verification
    from evalchef_pipelines.memo.document import TrendChart
    from evalchef_pipelines.monitoring.backfill import Backfill
    from evalchef_pipelines.planning.first_steps import Stage
    from evalchef_pipelines.planning.status import Status
    from evalchef_pipelines.recovery.backup import Backup
    from evalchef_pipelines.recovery.repair import Repairs
    from evalchef_pipelines.recovery.restore import Restored
    from evalchef_pipelines.runner.doctor import Report
    from evalchef_pipelines.runner.summary import RunSummary
    from evalchef_pipelines.scaffold.packs import Packs
    from evalchef_pipelines.scaffold.project import NewProject
    from evalchef_pipelines.scaffold.rubric_draft import RubricDraft
    from evalchef_pipelines.sinks.channels import Delivery
    from evalchef_pipelines.sinks.exports import Exported
    from evalchef_pipelines.sources.files import Columns
    from evalchef_pipelines.store import Store
    from evalchef_pipelines.store.damage import DamagedFile
    from evalchef_pipelines.store.history import Event
    from evalchef_pipelines.store.moving import Moved
    from evalchef_pipelines.store.schemas.failure_modes import FailureMode
    from evalchef_pipelines.suite import Coverage, MinedCase
    from evalchef_pipelines.suite.classify import Classified
    from evalchef_pipelines.suite.export import Export
    from evalchef_pipelines.suite.mining import Mined
    from evalchef_pipelines.suite.power import PowerCheck
    from evalchef_pipelines.suite.promotion import Promotion
    from evalchef_pipelines.suite.queue import Status as CaseStatus
    from evalchef_pipelines.tuning import Preview, Split, TuneResult
    from evalchef_pipelines.tuning.alignment import Alignment

File = str | os.PathLike[str]
Day = date | str
Notify = Callable[[str], None]


@dataclass(frozen=True)
class RubricApproval:
    approval: Approval
    pin: Pin
    notes: list[str]


@dataclass(frozen=True)
class DesignProposal:
    design: ExperimentDesign
    file: Path
    has_results: bool
    """The comparison has been run already, so this design can give no decision."""


@dataclass(frozen=True)
class DesignApproval:
    approval: Approval
    exploratory: bool
    """Results existed before the approval."""


@dataclass(frozen=True)
class DecisionUpdate:
    calibration: Calibration
    decisions: list[Comparison]


@dataclass(frozen=True)
class LabelImport(DecisionUpdate):
    imported: Imported


@dataclass(frozen=True)
class MemoVerification:
    memos: list[Verification]
    restored: list[Path]
    forgotten: list[str]
    damaged: list[DamagedFile] = field(default_factory=list)
    """Of every file of the tables, whether or not a memo rests on it."""
    lost: list[str] = field(default_factory=list)
    """What a repair could not rebuild."""

    @property
    def ok(self) -> bool:
        return not self.damaged and not any(memo.faults for memo in self.memos)


@dataclass(frozen=True)
class TuningReport:
    result: TuneResult
    html: Path
    winner: Path | None
    """The file that holds the best version found."""


def open(folder: File | None = None, *, notify: Notify | None = None) -> OpenProject:
    """The project in `folder`, else in `EVALCHEF_PROJECT`, else in the current folder.

    `notify`, such as `print`, is given the notes that the command line writes to stderr.
    """
    project = OpenProject(folder, notify=notify)
    _ = project.config  # so that a wrong folder or setting is reported now
    return project


def dagster_definitions(
    folder: File, *, key_prefix: str | Sequence[str] | None = None, deps: object = None
) -> dg.Definitions:
    """The project's assets, checks, jobs, schedules and sensors, to merge with your own `Definitions`.

    `key_prefix` goes before every name. `deps` are your assets that write the logs: a day is read when they have been
    materialised for it.
    """
    from evalchef_pipelines.definitions import embedded_definitions

    return embedded_definitions(_path(folder), key_prefix, deps)


class OpenProject:
    """A project's folder. Each call reads the settings and opens the store anew, so it never acts on old ones."""

    def __init__(self, folder: File | None = None, *, notify: Notify | None = None) -> None:
        self._given = _optional_path(folder)
        self._notify: Notify = notify or _ignore

    def __repr__(self) -> str:
        return f"evalchef.open({str(self.folder)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Nothing is held between calls, so this is optional, and the project can still be used after it."""

    @cached_property
    def folder(self) -> Path:
        """The project's folder, as an absolute path."""
        from evalchef_pipelines.config.loading import project_root

        return project_root(self._given)

    @property
    def config(self) -> Config:
        """The settings in `evalchef.toml`, as they stand."""
        from evalchef_pipelines.config import load_project

        with _user_errors():
            return load_project(self.folder).config

    @contextmanager
    def _store(self, *, with_rows: bool = False, claim: bool = False) -> Iterator[Store]:
        from evalchef_pipelines.config import load_project
        from evalchef_pipelines.store import open_store

        with _user_errors(), closing(open_store(load_project(self.folder), claim=claim)) as store:
            if with_rows:
                from evalchef_pipelines.suite.window import sample_if_empty

                sample_if_empty(store, self._notify)
            yield store

    def _repair_first(self, store: Store) -> None:
        from evalchef_pipelines.recovery.repair import repair_files

        for line in repair_files(store).lines():
            self._notify(line)

    # Run the pipeline

    def doctor(self) -> Report:
        """Checks the settings, the source, prices, keys and approvals, without spending."""
        from evalchef_pipelines.runner.doctor import examine

        with self._store() as store:
            return examine(store)

    def estimate(self, first: Day | None = None, last: Day | None = None, *, limit: int | None = None) -> Estimate:
        """The calls and dollars that `run` would take. It calls no model, and reads up to 1 GB of BigQuery."""
        from evalchef_pipelines.runner.scope import dry_run, work_for_run

        with self._store() as store:
            self._repair_first(store)
            return dry_run(store, work_for_run(store, _day(first), _day(last), _positive("limit", limit)))

    def run(
        self,
        first: Day | None = None,
        last: Day | None = None,
        *,
        limit: int | None = None,
        fresh: str | Sequence[str] = (),
        groups: str | Sequence[str] | None = None,
        check: bool = True,
        progress: Progress | None = None,
    ) -> RunSummary:
        """Brings everything up to date, from the logs to the memos.

        `groups` limits it to some asset groups. It raises if a step failed or work was left undone, unless `check` is
        False. A FAIL is no error: `gate` gives the decision.
        """
        from evalchef_pipelines.replay import ask_again
        from evalchef_pipelines.runner.scope import work_for_run
        from evalchef_pipelines.runner.summary import only_groups, run_and_summarize

        with self._store() as store:
            self._repair_first(store)
            work = work_for_run(store, _day(first), _day(last), _positive("limit", limit))
            work = work if groups is None else only_groups(work, _names(groups))
            for arm in _names(fresh):
                ask_again(store, arm)
            summary = run_and_summarize(store, work, progress, self._notify)
            if check:
                summary.raise_if_unfinished()
            return summary

    def approve_backfill(self, by: str | None = None) -> Backfill:
        """Lets earlier days be judged again under a new judge."""
        from evalchef_pipelines.monitoring.backfill import approve_backfill

        with self._store() as store:
            return approve_backfill(store, _person(by))

    def send_alerts(self, *, test: bool = False) -> Delivery:
        """Sends any alert that is due, or a test message to every channel."""
        from evalchef_pipelines.sinks.alerts import send_alerts, send_test

        with self._store() as store:
            return send_test(store) if test else send_alerts(store)

    @contextmanager
    def daemon(
        self, port: int = 3000, review_port: int = 0, *, others: Sequence[OpenProject] = ()
    ) -> Iterator[Callable[..., None]]:
        """Claims the project and checks the ports. It gives a function that serves Dagster until interrupted.

        That function may be given the review page's address, for the link in alerts. `others` are served beside this
        project, and each project's names in Dagster then begin with its own.
        """
        from evalchef_pipelines.runner.serving import key_prefixes, only_daemon, require_free_port, serve

        if port == review_port:
            raise InputError(f"The UI and the review page cannot share port {port}. Name another with --review-port.")
        with ExitStack() as held:
            stores = []
            for project in {one.folder: one for one in (self, *others)}.values():
                try:
                    stores.append(held.enter_context(project._store()))
                except InputError as error:
                    if not others:
                        raise
                    raise InputError(f"{error}\nThe project is {project.folder}.") from None
                held.enter_context(only_daemon(stores[-1]))
            projects = [store.project for store in stores]
            if len(projects) > 1:
                key_prefixes(projects)
            require_free_port(port, "--port")
            require_free_port(review_port, "--review-port")
            yield partial(serve, projects, port, self._notify)

    def worker(self, slots: int = 1, *, on_start: Notify | None = None) -> None:
        """Hands this process, and its signals, to a Celery worker. `on_start` is given the worker's name."""
        from evalchef_pipelines.cluster import cluster_of

        with self._store() as store:  # closed first, since the slots' processes must not inherit a connection
            cluster_of(store.project)

        from evalchef_pipelines.cluster.worker import serve_steps
        from evalchef_pipelines.runner.instance import export_storage_url

        export_storage_url(store.project)
        serve_steps(store.project, slots, on_start or self._notify)

    def move(self, state_url: str, tables_url: str, *, progress: Progress | None = None) -> Moved:
        """Copies the state to Postgres and the tables to S3, and checks the copy."""
        from evalchef_pipelines.config.secrets import Secret
        from evalchef_pipelines.store.moving import move_store

        with self._store() as store:
            return move_store(store, Secret(state_url), tables_url, progress or _ignore)

    def backup(self, file: File) -> Backup:
        """Writes one archive of the state, the tables and the folder's files. It is safe during a run."""
        from evalchef_pipelines.recovery.backup import back_up

        with self._store() as store:
            return back_up(store, _path(file))

    def restore(self, file: File, *, force: bool = False) -> Restored:
        """Puts a backup back. It refuses to replace newer labels or another project, unless `force`.

        For a folder that holds no project yet, call it on `OpenProject(folder)`.
        """
        from evalchef_pipelines.recovery.restore import restore

        with _user_errors():
            return restore(_path(file), self.folder, force=force)

    def repair(self, *, claim: bool = False) -> Repairs:
        """Rebuilds missing and damaged files from the source and the cache.

        `claim` first makes the store this project's, for one that wrongly takes it for another.
        """
        from evalchef_pipelines.recovery.repair import repair_files

        with self._store(claim=claim) as store:
            store.db.check()
            return repair_files(store, thorough=True)

    # Decide

    def gate(self, name: str | None = None, *, junit: File | None = None, check_arms: bool = True) -> Gate:
        """The stored decision of one comparison, or of all of them and the open drift alarms. It makes no call.

        A comparison that names an arm wrongly is an error, or without `check_arms` a BLIND.
        """
        from evalchef_pipelines.decisions.gate import checked_gate, read_gate

        with self._store() as store:
            found = checked_gate(store, name) if check_arms else read_gate(store, name)
            if junit:
                from evalchef_pipelines.memo import render_junit

                _write(junit, render_junit(found.cases))
            return found

    def acknowledge(self, name: str, by: str | None = None) -> None:
        """Stops an automatic comparison or a drift alarm from counting in `gate`."""
        from evalchef_pipelines.decisions.gate import acknowledge
        from evalchef_pipelines.sinks.weekly_memo import refresh_weekly_memo

        with self._store() as store:
            acknowledge(store, name, _person(by))
            refresh_weekly_memo(store)

    def memos(self, name: str | None = None) -> list[CurrentMemo]:
        """The current memos, or the one of this name. It writes any that a stored decision lacks."""
        from evalchef_pipelines.decisions.current_memos import current_memos
        from evalchef_pipelines.sinks.weekly_memo import refresh_weekly_memo

        with self._store() as store:
            refresh_weekly_memo(store)
            return current_memos(store, name)

    def stored_memos(self) -> list[Memo]:
        """The record of every memo, newest first, earlier versions included."""
        from evalchef_pipelines.memo import list_memos

        with self._store() as store:
            return list_memos(store)

    def memo_page(self, memo: Memo) -> bytes:
        """The HTML of one of `stored_memos`, with a notice at the top if it has been overtaken."""
        from evalchef_pipelines.decisions.current_memos import marked_page

        with self._store() as store:
            if not memo.paths(store).html.is_file():
                raise InputError(f"memos/{memo.stem}.html is gone. `evalchef verify --restore` puts it back.")
            return marked_page(store, memo)

    def verify(
        self, name: str | None = None, *, restore: bool = False, forget_deleted: bool = False
    ) -> MemoVerification:
        """Checks memos and their evidence against their hashes. With no name, also the state and every file."""
        from evalchef_pipelines import memo
        from evalchef_pipelines.store.damage import find_damage, lost_files

        with self._store() as store:
            damaged, lost = [], []
            if name is None:
                store.db.check()
                damaged, lost = find_damage(store, thorough=True), [one.describe() for one in lost_files(store)]
            forgotten = memo.forget_deleted_memos(store, name) if forget_deleted else []
            if forgotten and name not in {each.name for each in memo.list_memos(store)}:
                name = None
            restored = memo.restore_memos(store, name) if restore else []
            return MemoVerification(memo.verify(store, name), restored, forgotten, damaged, lost)

    def set_baseline(self, arm: str | None = None) -> Baseline:
        """Pins an arm's answers to the suite as the reference."""
        from evalchef_pipelines.comparison.baseline import set_baseline

        with self._store() as store:
            return set_baseline(store, arm)

    def baseline(self) -> Baseline:
        """Which answers are pinned."""
        from evalchef_pipelines.comparison.baseline import current_baseline

        with self._store() as store:
            return current_baseline(store)

    def design_experiment(
        self, name: str | None = None, *, rows: int | None = None, effect: float | None = None, discordance: float = 0.2
    ) -> DesignProposal:
        """Proposes a size for a comparison, and writes it to `experiments/`."""
        from evalchef_pipelines.comparison.experiments import design_path, has_results, propose_design
        from evalchef_pipelines.decisions.readout import named_comparison

        with self._store() as store:
            spec = named_comparison(store, name)
            design = propose_design(store, spec, rows=_positive("rows", rows), effect=effect, discordance=discordance)
            return DesignProposal(design, design_path(store, design.name), has_results(store, spec))

    def approve_experiment(self, name: str | None = None, by: str | None = None) -> DesignApproval:
        """Freezes a design by its hash."""
        from evalchef_pipelines.comparison.experiments import approve_design
        from evalchef_pipelines.decisions.readout import named_comparison

        with self._store() as store:
            return DesignApproval(*approve_design(store, named_comparison(store, name), by))

    def readout(self, name: str | None = None, *, margin: float | None = None) -> Readout:
        """The decision of an experiment that is approved and finished."""
        from evalchef_pipelines.decisions.readout import named_comparison, read_out

        with self._store() as store:
            return read_out(store, named_comparison(store, name), margin)

    def experiments(self) -> list[Experiment]:
        """The designs, and where each stands."""
        from evalchef_pipelines.decisions.readout import list_experiments

        with self._store() as store:
            return list_experiments(store)

    # Check the judge

    def rubric(self) -> Rubric | None:
        """The rubric as it stands, or None in a project with no judge."""
        from evalchef_pipelines.judging import project_rubric

        with self._store() as store:
            return project_rubric(store.project)

    def approve_rubric(self, by: str | None = None) -> RubricApproval:
        """Approves the rubric as it stands."""
        from evalchef_pipelines.judging import approve_rubric, check_judging, current_pin

        with self._store() as store:
            notes = check_judging(store)
            return RubricApproval(approve_rubric(store, by), current_pin(store), notes)

    def diff_rubric(self, file: File, *, progress: Progress | None = None) -> RubricDiff:
        """Scores a revised rubric on the labelled rows. It is paid for, under the caps."""
        from evalchef_pipelines.calibration import diff_rubric
        from evalchef_pipelines.judging import load_rubric

        with self._store() as store:
            revision = load_rubric(_path(file) if _path(file).exists() else self.folder / _path(file))
            return diff_rubric(store, revision, run=f"rubric_diff/{uuid4()}", progress=progress)

    def draft_rubric(
        self, out: File | None = None, *, model: str | None = None, prompt: File | None = None
    ) -> RubricDraft:
        """Writes a rubric from the failure modes and notes, or has a model read the app's `prompt` and answers."""
        from evalchef_pipelines.scaffold.rubric_draft import draft_rubric

        with self._store(with_rows=True) as store:
            return draft_rubric(store, _optional_path(out), model, _optional_path(prompt), run=uuid4().hex)

    def align_rubric(self, *, model: str | None = None, progress: Progress | None = None) -> Alignment:
        """Proposes examples and wording from disagreements with people, and tests them. It is paid for."""
        from evalchef_pipelines.tuning.alignment import align_rubric

        with self._store() as store:
            return align_rubric(store, model, run=f"rubric_align/{uuid4()}", progress=progress)

    def stage(self, calibration: Calibration | None = None) -> Stage | None:
        """What stands between the project and a trusted judge, or None."""
        from evalchef_pipelines.calibration import calibrate_project
        from evalchef_pipelines.judging import current_pin
        from evalchef_pipelines.planning.first_steps import stage_of

        with self._store() as store:
            return stage_of(store, current_pin(store), calibration or calibrate_project(store))

    def plan_labels(
        self,
        out: File | None = None,
        *,
        n: int | None = None,
        comparison: str | None = None,
        diagnostic: bool = False,
        criterion: str | None = None,
    ) -> list[Item]:
        """Draws rows for a person to label, and writes them to `out` if there are any.

        A comparison gives what its decision still asks for, and nothing once it is settled, unless `n` is given.
        `criterion` draws so as to measure the judge on that one, however rarely it fails.
        """
        from evalchef_pipelines.decisions.labelling import draw_labels
        from evalchef_pipelines.labels import write_plan

        with self._store(with_rows=not (comparison or diagnostic or criterion)) as store:
            items = draw_labels(store, _positive("n", n), comparison, diagnostic, criterion)
            if items and out:
                write_plan(store, items, _path(out))
            return items

    def waiting_labels(self) -> list[Item]:
        """The rows that are drawn and not labelled yet."""
        from evalchef_pipelines.labels import open_items

        with self._store() as store:
            return open_items(store)

    def label_progress(self) -> list[LabelProgress]:
        """Each open comparison that has drawn rows: its stored decision, and how many answers it still asks for."""
        from evalchef_pipelines.decisions.labelling import label_progress

        with self._store() as store:
            return label_progress(store)

    @contextmanager
    def reviewer(self, person: str, browser: str = "") -> Iterator[Reviewer]:
        """One person's place in the review page's queues."""
        from evalchef_pipelines.decisions.reviewing import Reviewer

        with self._store() as store:
            yield Reviewer(store, person, browser)

    def disputed_labels(self, out: File | None = None) -> list[Item]:
        """The rows on which as many people gave one verdict as another. One more label settles each.

        They are written to `out` if there are any. A file holds verdicts or preferences, so the verdicts go first.
        """
        from evalchef_pipelines.labels import disputed_items, write_plan

        with self._store() as store:
            items = disputed_items(store)
            if items and out:
                items = [item for item in items if item.kind == "verdict"] or items
                write_plan(store, items, _path(out))
            return items

    def label(
        self,
        label_id: str,
        verdict: str = "",
        *,
        labeller: str | None = None,
        note: str = "",
        criterion: str = "",
        criteria: Mapping[str, str | float | None] | None = None,
    ) -> None:
        """Saves one label. It counts in a decision after `update_decisions` or `run`.

        `criteria` gives any criterion "pass", "fail", "n/a" or a grade. With no `verdict`, that follows from them.
        """
        from evalchef_pipelines.labels import save_label

        with self._store() as store:
            who = _person(labeller)
            save_label(store, label_id, verdict, labeller=who, note=note, criterion=criterion, criteria=criteria)

    def remove_label(self, label_id: str, *, labeller: str | None = None) -> None:
        """Takes back one labeller's label."""
        from evalchef_pipelines.labels import remove_label

        with self._store() as store:
            remove_label(store, label_id, _person(labeller))

    def import_labels(
        self,
        table: File | pl.DataFrame,
        *,
        labeller: str | None = None,
        threshold: float | None = None,
        replace: bool = False,
    ) -> LabelImport:
        """Takes labels from a file or a frame, all or none, and then updates the decisions."""
        from evalchef_pipelines.labels import import_labels

        with self._store() as store:
            done = import_labels(store, _table(table), labeller=_person(labeller), threshold=threshold, replace=replace)
        return LabelImport(imported=done, **vars(self.update_decisions()))

    def update_decisions(self) -> DecisionUpdate:
        """After new labels: records the calibration, decides again what is otherwise up to date, and asks for more."""
        from evalchef_pipelines.calibration import record_calibration
        from evalchef_pipelines.decisions.project import decide_again
        from evalchef_pipelines.sinks.weekly_memo import refresh_weekly_memo

        with self._store() as store:
            update = DecisionUpdate(record_calibration(store), decide_again(store))
            refresh_weekly_memo(store)
            return update

    def calibrate(self) -> Calibration:
        """How well the judge agrees with the labels as they stand."""
        from evalchef_pipelines.calibration import calibrate_project

        with self._store() as store:
            return calibrate_project(store)

    def calibrate_criterion(self, name: str) -> CriterionCalibration:
        """The same for one criterion of the rubric."""
        from evalchef_pipelines.calibration.project import calibrate_criterion

        with self._store() as store:
            return calibrate_criterion(store, name)

    def ladder(
        self,
        *,
        embeddings: str | None = None,
        rows: int = 5_000,
        fine_tune: bool = False,
        encoder: str | None = None,
        bound: float = 0.98,
        audit: float = 0.1,
    ) -> ProjectLadder:
        """Finds the cheapest scorer that matches the judge. It calls no judge."""
        from evalchef_pipelines.ladder.project import pretrained, project_ladder

        with self._store() as store:
            return project_ladder(store, embeddings, rows, pretrained(encoder, fine_tune), bound, audit)

    def adopt_tier(
        self,
        rung: Rung,
        *,
        bound: float = 0.98,
        audit: float = 0.1,
        rows: int = 5_000,
        embeddings: str | None = None,
        encoder: str | None = None,
    ) -> Adoption:
        """Makes a rung of the ladder the first tier, if held-out rows show that it keeps the bound."""
        from evalchef_pipelines.ladder.project import adopt_rung

        with self._store() as store:
            return adopt_rung(store, rung, bound, audit, rows, embeddings, encoder)

    # Find out how answers fail

    def failures(self, *, top: int | None = None, arm: str | None = None, comparison: str | None = None) -> Failures:
        """Sorts recent failures into modes, and ranks those. It spends only where `[failures]` names a model."""
        from evalchef_pipelines.failures.project import project_failures

        with self._store() as store:
            return project_failures(store, run=uuid4().hex, top=_positive("top", top), arm=arm, comparison=comparison)

    def stored_failures(self) -> Failures:
        """The modes as they were last sorted. It makes no call."""
        from evalchef_pipelines.failures.project import stored_failures

        with self._store() as store:
            return stored_failures(store)

    def failure_modes(self, out: File | None = None) -> list[FailureMode]:
        """Every mode, merged and dropped ones too. `out` is a sheet to edit them in."""
        from evalchef_pipelines.failures.editing import write_modes
        from evalchef_pipelines.store.schemas.failure_modes import mode_list

        with self._store() as store:
            if out and _path(out).exists():
                raise InputError(f"{out} exists, and may hold someone's edits. Name a new file, or delete it.")
            if out:
                write_modes(store, _path(out))
            return list(mode_list(store).modes)

    def edit_mode(
        self,
        mode: str,
        *,
        name: str | None = None,
        description: str | None = None,
        merge_into: str | None = None,
        drop: bool = False,
    ) -> list[FailureMode]:
        """Renames, merges or drops a mode. With neither `merge_into` nor `drop`, it stands by itself again."""
        from evalchef_pipelines.failures.editing import ModeEdit, edit_modes

        with self._store() as store:
            return edit_modes(store, [ModeEdit(mode, name, description, merge_into, drop)])

    def import_modes(self, file: File) -> list[FailureMode]:
        """Takes the edits in a sheet from `failure_modes`, all or none, and gives the modes that changed."""
        from evalchef_pipelines.failures.editing import edit_modes, read_edits

        with self._store() as store:
            return edit_modes(store, read_edits(_path(file)))

    def mode_to_criterion(self, mode: str) -> str:
        """Adds a mode to the rubric, which then waits for approval. It gives the criterion's name."""
        from evalchef_pipelines.scaffold.rubric_draft import add_criterion

        with self._store() as store:
            return add_criterion(store, mode)

    def mode_to_cases(self, mode: str, out: File | None = None, *, by: str | None = None) -> list[MinedCase]:
        """Adds up to 20 of a mode's requests to the suite's file, or writes them to `out`."""
        from evalchef_pipelines.failures.cases import confirm_mode
        from evalchef_pipelines.suite.suite_file import open_suite_file, require_writable

        with self._store() as store:
            if out:
                require_writable(_path(out))
            else:
                open_suite_file(store.project, "Add --out FILE, to write the cases to a file of their own.")
            cases = confirm_mode(store, mode, _person(by))
        self.write_new_cases(out) if out else self.promote_cases()
        return cases

    @contextmanager
    def explorer(self, person: str) -> Iterator[Explorer]:
        """For the review page: finds and reads stored answers, and notes that this person has seen their verdicts."""
        from evalchef_pipelines.failures.exploring import Explorer

        with self._store() as store:
            yield Explorer(store, person)

    # Improve the suite and the prompt

    def coverage(self) -> Coverage:
        """Measures how much recent traffic the suite covers."""
        from evalchef_pipelines.suite.coverage import measure_coverage

        with self._store(with_rows=True) as store:
            return measure_coverage(store, run=uuid4().hex)

    def stored_coverage(self) -> Coverage | None:
        """The last measurement of coverage, however old."""
        from evalchef_pipelines.suite import stored_coverage

        with self._store() as store:
            return stored_coverage(store)

    def suite_power(
        self,
        name: str | None = None,
        *,
        effect: float | None = None,
        slice: str | None = None,
        cluster: int | None = None,
        noise: float | None = None,
        runs: int | None = None,
    ) -> PowerCheck:
        """Simulates the chance that the gate catches a regression. `slice` is `COLUMN=VALUE`."""
        from evalchef_pipelines.suite.power import check_power

        if slice is not None and cluster is not None:
            raise InputError("Name one place for the loss: --slice or --cluster.")
        with self._store(with_rows=cluster is not None) as store:
            return check_power(store, name, effect=effect, only=slice, cluster=cluster, noise=noise, runs=runs)

    def mine_cases(self, n: int = 20, *, anywhere: bool = False, out: File | None = None) -> Mined:
        """Proposes rows of traffic as new cases, and writes all that wait to `out`."""
        from evalchef_pipelines.suite.mining import mine_cases
        from evalchef_pipelines.suite.queue import mined_cases, write_queue

        with self._store(with_rows=True) as store:
            if out and _path(out).exists():
                raise InputError(f"{out} exists, and may hold someone's choices. Name a new file, or delete it.")
            mined = mine_cases(store, n, run=uuid4().hex, anywhere=anywhere)
            if out:
                write_queue(mined_cases(store), _path(out))
            return mined

    def mined_cases(self, status: CaseStatus | None = "proposed") -> list[MinedCase]:
        """The mined cases that wait for a person, or those of another status, or with None all."""
        from evalchef_pipelines.suite import mined_cases

        with self._store() as store:
            return mined_cases(store, status)

    def confirm_cases(
        self, ids: str | Sequence[str], *, reference: str | None = None, by: str | None = None
    ) -> list[MinedCase]:
        """Says that mined cases belong in the suite. `reference` is the right answer to one."""
        if reference is not None and len(_names(ids)) != 1:
            raise InputError("--reference is the answer to one case. Name exactly one, or use --file.")
        return self._decide_cases(dict.fromkeys(_names(ids), (True, reference)), by)

    def reject_cases(self, ids: str | Sequence[str], *, by: str | None = None) -> list[MinedCase]:
        """Turns mined cases down. They are not proposed again."""
        return self._decide_cases(dict.fromkeys(_names(ids), (False, None)), by)

    def import_cases(self, file: File, *, by: str | None = None) -> list[MinedCase]:
        """Confirms and rejects cases as a filled-in sheet from `mine_cases` says."""
        from evalchef_pipelines.suite.queue import read_choices

        with _user_errors():
            return self._decide_cases(read_choices(_path(file)), by)

    def _decide_cases(self, choices: dict[str, tuple[bool, str | None]], by: str | None) -> list[MinedCase]:
        from evalchef_pipelines.suite.queue import decide_cases

        with self._store() as store:
            return decide_cases(store, choices, _person(by))

    def reopen_case(self, proposed: MinedCase, *, by: str | None = None) -> None:
        """Takes back a person's own choice. `proposed` is the case as it was before it."""
        from evalchef_pipelines.suite.queue import reopen_case

        with self._store() as store:
            reopen_case(store, proposed, _person(by))

    def promote_cases(self, *, max_cases: int | None = None, dry_run: bool = False) -> Promotion:
        """Writes the confirmed cases into the suite's file, and retires cases past the cap."""
        from evalchef_pipelines.suite.promotion import promote_cases

        with self._store(with_rows=True) as store:
            return promote_cases(store, run=uuid4().hex, max_cases=_positive("max_cases", max_cases), dry_run=dry_run)

    def write_new_cases(self, out: File) -> list[MinedCase]:
        """Writes the confirmed cases to a file of their own, and leaves the suite alone."""
        from evalchef_pipelines.suite.promotion import write_confirmed

        with self._store(with_rows=True) as store:
            return write_confirmed(store, _path(out))

    def export_cases(self, out: File = "fine_tuning", *, holdout: float = 0.2) -> Export:
        """Writes the confirmed cases as chat JSONL for fine-tuning."""
        from evalchef_pipelines.suite.export import export_cases

        with self._store() as store:
            return export_cases(store, _path(out), holdout)

    def classify(
        self,
        file: File | None = None,
        *,
        out: File | None = None,
        model: str | None = None,
        column: str | None = None,
        categories: str | Sequence[str] = (),
    ) -> Classified:
        """Has a model draft a category, a criticality and an output type for each prompt, and writes them."""
        from evalchef_pipelines.suite.classify import classify_file

        with self._store() as store:
            return classify_file(store, _optional_path(file), _optional_path(out), model, column, _names(categories))

    def split(self, *, reset: bool = False) -> Split:
        """Divides the rows into dev, validation and test, for tuning."""
        from evalchef_pipelines.tuning import split_project

        with self._store() as store:
            return split_project(store, reset=reset)

    def check_tuning(self) -> Preview:
        """What the rows can prove, and the most that `tune` can cost. It spends nothing."""
        from evalchef_pipelines.tuning import check_tuning

        with self._store() as store:
            return check_tuning(store)

    def tune(
        self, *, again: bool = False, allow_scripts: bool = False, progress: Progress | None = None
    ) -> TuningReport:
        """Searches for a better prompt, script or rubric, then tests it once."""
        from evalchef_pipelines.runner.once import runner_for
        from evalchef_pipelines.tuning import stored_result

        with self._store() as store, runner_for(store) as runner:
            run = runner.tune(again=again, allow_scripts=allow_scripts, progress=progress, notify=self._notify)
            return _tuning_report(store, stored_result(store, run))

    def tuning_report(self, run: str | None = None) -> TuningReport:
        """A stored run of `tune`, by default the latest."""
        from evalchef_pipelines.tuning import stored_result

        with self._store() as store:
            return _tuning_report(store, stored_result(store, run))

    # Look inside

    def export(self, to: File | None = None) -> Exported:
        """Brings the result tables up to date in each of `[[exports]]`, or in the database or folder `to`."""
        from evalchef_pipelines.sinks.exports import export_results, targets_of

        if to is not None and not str(to).strip():
            raise InputError("The place to export to is empty. Name a folder, or a database's URL.")
        place = None if to is None else str(to) if "://" in str(to) else str(_path(to).absolute())
        with self._store() as store:
            return export_results(store, targets_of(store, place))

    def status(self) -> Status:
        """Spend, halt, pending work, calibration and decisions."""
        from evalchef_pipelines.planning.status import project_status

        with self._store() as store:
            return project_status(store)

    def reliability(self, score: str | None = None, *, threshold: float | None = None) -> ReliabilityReport:
        """pass^k of each arm that has repeats: by the verdicts, or by a metric, check, criterion or field."""
        from evalchef_pipelines.decisions.reliability import project_reliability

        with self._store() as store:
            return project_reliability(store, score, threshold)

    def spend(self) -> SpendStatus:
        """What was spent today and this month, beside the caps."""
        from evalchef_pipelines.llm import spend_status

        with self._store() as store:
            return spend_status(store)

    def trend(self) -> TrendChart:
        """The daily pass rate of traffic, with its intervals."""
        from evalchef_pipelines.monitoring.trend import trend_chart

        with self._store() as store:
            return trend_chart(store)

    def history(self, kind: str | None = None, *, last: int | None = None) -> list[Event]:
        """The record of approvals, decisions, swaps and halts, oldest first."""
        with self._store() as store:
            return store.history.events(kind, last=_positive("last", last))

    def history_diff(self, name: str | None = None, *, before: int | None = None, after: int | None = None) -> Attempts:
        """What changed between two attempts at a comparison, by default its last two."""
        from evalchef_pipelines.decisions.history import two_attempts

        with self._store() as store:
            return two_attempts(store, name, before, after)

    def table(self, name: str) -> pl.DataFrame:
        """The whole of one of the tables that `sql` can read."""
        from evalchef_pipelines.store.query import TABLE_NAMES

        if name not in (tables := TABLE_NAMES):
            raise InputError(f'There is no table "{name}". {suggest(name, tables, "Tables")}')
        return self.sql(f"SELECT * FROM {name}")

    def sql(self, query: str, out: File | None = None) -> pl.DataFrame:
        """The result of one SELECT, in DuckDB's SQL. `out` is a CSV, XLSX or Parquet file to write it to."""
        from evalchef_pipelines.judging import current_pin
        from evalchef_pipelines.sources.files.writing import write_table
        from evalchef_pipelines.store.query import run_query

        with self._store() as store:
            rows = run_query(store, query, current_pin(store).id)
            if out is not None:
                write_table(rows, Path(out))
            return rows


# With no project


def init(
    folder: File | None = None,
    *,
    pack: str | None = None,
    task: str | None = None,
    source: File | None = None,
    table: str | None = None,
    suite: bool = False,
    skill: bool = False,
) -> NewProject:
    """Starts a project, on example cases or on `source`: a file, a pattern or a database URL.

    `pack` is the kind of task, by name or folder. `task` is another word for it.
    """
    from evalchef_pipelines.scaffold.project import init_project

    with _user_errors():
        given = None if source is None else os.fspath(source)
        return init_project(OpenProject(folder).folder, pack or task, given, table=table, as_suite=suite, skill=skill)


def packs(folder: File | None = None) -> Packs:
    """The kinds of task that `init` can start from, in this folder."""
    from evalchef_pipelines.scaffold.packs import find_packs

    with _user_errors():
        return find_packs(OpenProject(folder).folder)


def compare_file(file: File, *, html: File | None = None, markdown: File | None = None, **keywords: Any) -> Comparison:
    """`compare` on a file, with its keywords. It can also write the memo."""
    from evalchef_pipelines.comparison.result import EvidenceFile
    from evalchef_pipelines.decisions.table import compare

    path = _path(file)
    if path.resolve() in [_path(memo).resolve() for memo in (html, markdown) if memo]:
        raise InputError(f"The memo would overwrite {file}. Name another file for it.")
    with _user_errors():
        found = compare(_table(path), **keywords)
        if html or markdown:
            from evalchef_pipelines.memo import render_html, render_markdown

            with path.open("rb") as content:
                source = EvidenceFile("file", path.name, hashlib.file_digest(content, "sha256").hexdigest())
            for memo, render in ((html, render_html), (markdown, render_markdown)):
                if memo:
                    _write(memo, render(replace(found, files=(source,))))
        return found


def calibrate_file(file: File, **keywords: Any) -> Calibration:
    """`calibrate` on a file, with its keywords."""
    from evalchef_pipelines.calibration import calibrate

    with _user_errors():
        return calibrate(_table(file), **keywords)


def reliability_file(file: File | pl.DataFrame, **keywords: Any) -> ReliabilityReport:
    """pass^k from a table with a row for each run. The keywords are the flags of `evalchef reliability`."""
    from evalchef_pipelines.decisions.reliability import table_reliability

    with _user_errors():
        return table_reliability(_table(file), **keywords)


def ladder_file(
    file: File,
    *,
    score: str = "score",
    conversation: str | None = None,
    embeddings: str | None = None,
    rows: int = 5_000,
    project: OpenProject | None = None,
    fine_tune: bool = False,
    encoder: str | None = None,
    human: str | None = None,
    bound: float = 0.98,
    audit: float = 0.1,
) -> Ladder:
    """Finds the cheapest scorer that matches the verdicts in a file. Paid `embeddings` are charged to `project`."""
    from evalchef_pipelines.ladder import cross_validate, file_rows
    from evalchef_pipelines.ladder.project import LOCAL_EMBEDDINGS, embedder, pretrained

    with _user_errors():
        table, base = file_rows(_path(file), score, conversation, rows, human), pretrained(encoder, fine_tune)
        if embeddings is None or embeddings in LOCAL_EMBEDDINGS:
            return cross_validate(table, embedder(None, embeddings), base, bound=bound, audit=audit)
    with (project or OpenProject())._store() as store:
        return cross_validate(table, embedder(store, embeddings), base, bound=bound, audit=audit)


def page(file: File) -> Path:
    """Writes an HTML file that compares pasted results in the browser, with no install and no request."""
    from evalchef_pipelines.decisions.page import standalone_page

    if _path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{file} would be overwritten with a web page. Name a file that ends in .html.")
    with _user_errors():
        _write(file, standalone_page())
    return _path(file)


def power(**keywords: Any) -> SampleSizes:
    """The rows that a comparison needs. It takes effect, margin, rows, discordance, rate, paired and per_week."""
    from evalchef_pipelines.comparison.power import plan_power

    return plan_power(**keywords)


@contextmanager
def _user_errors() -> Iterator[None]:
    """Whatever a user can mend leaves as one of our errors, with no secret in its message."""
    from evalchef_pipelines.config.secrets import scrub

    try:
        with os_errors_explained():
            yield
    except EvalChefError as error:
        error.args = (scrub(str(error)),)
        raise


# Arguments, as people write them


def _path(file: File) -> Path:
    return Path(file).expanduser()


def _optional_path(file: File | None) -> Path | None:
    return None if file is None else _path(file)


def _day(day: Day | None) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    try:
        return day if day is None or isinstance(day, date) else date.fromisoformat(day)
    except (TypeError, ValueError):
        raise InputError(f'{day!r} is no day. Give a date, or text such as "2026-11-20".') from None


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _positive(name: str, number: int | None) -> int | None:
    if number is not None and number < 1:
        raise InputError(f"{name} must be 1 or more, not {number}. Leave it out for the default.")
    return number


def _ignore(*_: object) -> None:
    """In place of a `progress` or `notify` that was not given."""


def _person(name: str | None) -> str:
    return name or getpass.getuser()


def _table(table: File | pl.DataFrame) -> Columns:
    from evalchef_pipelines.calibration.table import as_columns
    from evalchef_pipelines.sources.files import Columns
    from evalchef_pipelines.sources.formats import read_any

    if isinstance(table, str | os.PathLike):
        return Columns(read_any(_path(table), numbered=True), _path(table))
    return as_columns(table)


def _write(file: File, text: str) -> None:
    _path(file).parent.mkdir(parents=True, exist_ok=True)
    _path(file).write_text(text, encoding="utf-8")


def _tuning_report(store: Store, result: TuneResult) -> TuningReport:
    from evalchef_pipelines.tuning import write_report

    winner = store.project.path(result.file) if result.file else None
    return TuningReport(result, write_report(store, result).html, winner)
