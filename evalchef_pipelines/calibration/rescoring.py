"""Judges the labelled rows: those that are in no sample, under a revised rubric, and again to check for drift."""

from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from evalchef_pipelines.calibration.criteria import people_on
from evalchef_pipelines.calibration.project import LOOSE_VERDICTS, labelled_rows, spent_labels, with_verdicts
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import Judged, Progress, Rubric, current_pin, judge_rows, project_rubric
from evalchef_pipelines.labels import marks
from evalchef_pipelines.labels.plans import UNJUDGED, criteria_by_plan
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.serialising import NotebookView
from evalchef_pipelines.stats import Interval, JudgeChange, judge_change, paired_difference
from evalchef_pipelines.store import RecordKind, Store
from evalchef_pipelines.wording import likely_change

RECHECK_ROWS = 40
_WEEK = timedelta(days=6, hours=12)
_SAMPLE = ("input", "context", "reference", "output", "fields", "text_hash", "transcript", "is_conversation")
_FIGURES = {"kappa": "Kappa", "tpr": "Good answers passed", "tnr": "Bad answers failed"}


@dataclass(frozen=True)
class RubricDiff(NotebookView):
    rows: int
    change: JudgeChange
    fixed: list[dict[str, Any]]
    broken: list[dict[str, Any]]
    usd: float
    criteria: dict[str, JudgeChange] = field(default_factory=dict)
    """For each criterion of both rubrics, on the rows whose labels speak of it."""

    @property
    def worse_criteria(self) -> list[str]:
        return [name for name, change in self.criteria.items() if change.accuracy and change.accuracy.high < 0]

    def to_dict(self) -> dict[str, Any]:
        moved = {"fixed_rows": self.fixed, "broken_rows": self.broken}
        criteria = {name: asdict(change) for name, change in self.criteria.items()}
        return {**asdict(self.change), "rows": self.rows, **moved, "usd": self.usd, "criteria": criteria}

    def lines(self) -> list[str]:
        kappa = self.change.kappa
        finding = "is not clearly better or worse"
        if kappa and 0 not in kappa:
            finding = f"agrees {'more' if kappa.estimate > 0 else 'less'} with people"
        lines = [f"On {self.rows:,} labelled rows the revision {finding}."]
        for name, meaning in _FIGURES.items():
            if change := getattr(self.change, name):
                lines.append(f"  {meaning:<22}{change.estimate:+.3f}  ({change.low:+.3f} to {change.high:+.3f})")
        lines += [
            f"  {name}: agreement {likely_change(change.accuracy)}; {change.fixed:,} fixed, {change.broken:,} broken"
            for name, change in self.criteria.items()
            if change.accuracy
        ]
        return [*lines, f"It fixes {self.change.fixed:,} rows and breaks {self.change.broken:,}."]


def change_on_labels(rows: pl.DataFrame, old: str, new: str) -> JudgeChange:
    """Between two columns of verdicts on `labelled_rows`."""
    sizes = dict(rows.select("stratum", "stratum_size").iter_rows())
    verdicts = (rows[name].to_numpy() for name in ("human", old, new))
    return judge_change(*verdicts, strata=rows["stratum"].to_list(), sizes=sizes)


def diff_rubric(store: Store, revision: Rubric, *, run: str, progress: Progress | None = None) -> RubricDiff:
    current, rows = project_rubric(store.project), labelled_rows(store)
    if current is None:
        raise InputError("This project has no [judge], so it has no rubric to revise.")
    if current.digest == revision.digest:
        raise InputError(
            "That file is the project's rubric as it stands. Put the revision in a copy, and name the copy."
        )
    if rows.is_empty():
        raise InputError(
            "There are no labels to score a revision on. Start with `evalchef label plan --out labels.csv`."
        )
    seen = list(spent_labels(store, current) | spent_labels(store, revision))
    return diff_on(store, rows.filter(~pl.col("text_hash").is_in(seen)), current, revision, run=run, progress=progress)


def judge_labelled(store: Store, rows: pl.DataFrame, rubric: Rubric, *, run: str, progress: Progress | None) -> Judged:
    """Of `labelled_rows`. Each verdict's id is its text's hash."""
    samples = rows.select(*_SAMPLE, id="text_hash")
    judged = judge_rows(store, samples, run=run, rubric=rubric, purpose="rubric_diff", progress=progress)
    judged.require_complete()
    return judged


def diff_on(
    store: Store, rows: pl.DataFrame, current: Rubric, revision: Rubric, *, run: str, progress: Progress | None
) -> RubricDiff:
    usd, scores = 0.0, []
    for name, rubric in (("old", current), ("new", revision)):
        judged = judge_labelled(store, rows, rubric, run=run, progress=progress)
        rows = rows.with_columns(judged.judgements["passed"].alias(name), reason=judged.judgements["reason"])
        usd += judged.tally.usd
        scores.append(judged.criteria.select("name", pl.col("passed").alias(name), text_hash="id").drop_nulls())
    rows = rows.drop_nulls(["old", "new"])
    if rows.is_empty():
        raise InputError("No labelled row got a verdict under both rubrics. `evalchef doctor` checks the judge.")
    moved = rows.filter(pl.col("old") != pl.col("new")).select("label_id", "input", "output", "human", "new", "reason")
    fixed, broken = (moved.filter((pl.col("new") == pl.col("human")) == right).to_dicts() for right in (True, False))
    criteria = _by_criterion(store, rows, scores[0].join(scores[1], on=["text_hash", "name"]))
    return RubricDiff(len(rows), change_on_labels(rows, "old", "new"), fixed, broken, usd, criteria)


def _by_criterion(store: Store, rows: pl.DataFrame, scores: pl.DataFrame) -> dict[str, JudgeChange]:
    given = all_labels(store, partial=True).join(rows, on="text_hash", how="semi")
    labels = [{**row, "marks": marks.decode(row["criteria"])} for row in given.iter_rows(named=True)]
    pin, known, changes = current_pin(store), criteria_by_plan(store), {}
    for name in pin.criteria:
        said = people_on(labels, name, pin, known).filter(pl.col("said").is_in(["pass", "fail"]))
        own = scores.filter(name=name).join(said.select("text_hash", human=pl.col("said") == "pass"), on="text_hash")
        if len(own := own.join(rows.select("text_hash", "stratum", "stratum_size"), on="text_hash").sort("text_hash")):
            changes[name] = change_on_labels(own, "old", "new")
    return changes


def judge_loose_labels(store: Store, *, run: str) -> int:
    """Labelled text that is in no sample has no verdict until it is judged here. Gives how many rows were.

    Nor may text that was labelled before there was a judge, whose days a backfill need not reach.
    """
    pin = current_pin(store)
    known = store.records.get(LOOSE_VERDICTS, pin.id) or {}
    rows = labelled_rows(store).filter(~pl.col("text_hash").is_in(list(known)))
    early = rows.filter(pl.col("stratum").str.ends_with(f"/{UNJUDGED}"))
    rows = rows.filter(pl.col("part").is_null()).select(_SAMPLE)
    if len(early) and pin.kind != "none":
        rows = pl.concat([rows, with_verdicts(store, early, pin.id).filter(pl.col("passed").is_null()).select(_SAMPLE)])
    if rows.is_empty() or pin.kind == "none":
        return 0
    verdicts = judge_rows(store, rows, run=run, resume_as="labels").judgements.drop_nulls("passed")
    store.records.put(LOOSE_VERDICTS, pin.id, known | dict(verdicts.select("text_hash", "passed").iter_rows()))
    return len(verdicts)


@dataclass(frozen=True)
class Recheck:
    """The same rows, the same pin, a week or more apart. A change here is the judge's, not the app's."""

    at: str
    rows: int
    flipped: int
    pass_rate_change: Interval
    agreement_change: Interval

    @property
    def drifted(self) -> bool:
        return 0 not in self.pass_rate_change or self.agreement_change.high < 0

    def describe(self) -> str:
        finding = "The judge itself has drifted" if self.drifted else "The judge shows no drift"
        return f"{finding}: asked again about {self.rows} labelled rows, it changed {self.flipped} verdicts."


_RECHECK = RecordKind("judge_recheck", Recheck)


def last_recheck(store: Store) -> Recheck | None:
    return store.records.get(_RECHECK, current_pin(store).id)


def recheck_judge(store: Store, *, run: str) -> Recheck | None:
    """At most once a week, and only on verdicts that are a week old. Gives the latest, new or not."""
    pin, last = current_pin(store), last_recheck(store)
    if pin.kind != "model" or (last and store.now() - datetime.fromisoformat(last.at) < _WEEK):
        return last
    rows = labelled_rows(store).filter(pl.col("drawn_at") <= store.now() - _WEEK, pin=pin.id)
    rows = with_verdicts(store, rows.sort("labelled_at", "label_id").tail(RECHECK_ROWS), pin.id)
    if rows.is_empty():
        return last
    judged = judge_rows(store, rows.select(_SAMPLE), run=run, fresh=True, purpose="recheck")
    rows = rows.with_columns(again=judged.judgements["passed"]).drop_nulls(["passed", "again"])
    if rows.is_empty() or judged.pin.id != pin.id:
        return last
    before, after, human = (rows[name].to_numpy() for name in ("passed", "again", "human"))
    changes = (paired_difference(before, after), paired_difference(before == human, after == human))
    found = Recheck(
        store.now().isoformat(), len(rows), int((before != after).sum()), *(one.interval for one in changes)
    )
    store.records.put(_RECHECK, pin.id, found)
    store.history.add(_RECHECK.name, pin.id, rows=found.rows, flipped=found.flipped, drifted=found.drifted)
    return found
