"""One of a project's comparisons, as a question and the evidence on it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.calibration import Calibration, calibrate_project
from evalchef_pipelines.calibration.project import said_on_criteria
from evalchef_pipelines.comparison.evidence import Evidence, arranged
from evalchef_pipelines.comparison.label_draws import Labelled, LabelQueue
from evalchef_pipelines.comparison.loading import Loaded
from evalchef_pipelines.comparison.question import CRITERION, Misses, Question
from evalchef_pipelines.comparison.register import failed_on_labels, find_decision
from evalchef_pipelines.comparison.result import Comparison
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.comparison.specs import is_automatic
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.judging.checks import check_names
from evalchef_pipelines.judging.path_rules import PATH_TESTS
from evalchef_pipelines.labels.timing import label_pace
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.sql.money import SPEND_VIEW

_CALLS_TO_AVERAGE = 200


def question_of(store: Store, spec: ComparisonSpec, loaded: Loaded | None = None) -> Question:
    limits = {"latency_p50": spec.max_latency_p50_ms, "latency_p95": spec.max_latency_p95_ms, "cost": spec.max_cost_usd}
    question = Question(
        spec.baseline,
        spec.candidate,
        name=spec.name,
        margin=spec.margin,
        on=spec.on,
        evidence=spec.evidence,
        max_risk=spec.max_risk,
        max_labels=spec.max_labels,
        candidates=len(spec.candidates) or 1,
        classes=[metric.label for metric in store.project.config.metrics if metric.type == "accuracy"],
        protect=spec.protect,
        limits={name: limit for name, limit in limits.items() if limit is not None},
        path_checks=[check for check in store.project.config.checks if check.type in PATH_TESTS],
        sequential=spec.early_stop,
        is_automatic=is_automatic(store, spec),
    )
    if loaded is None:
        return question
    question = replace(question, pace=label_pace(store))
    question = replace(
        question, basis=loaded.basis, metric=loaded.metric, window=loaded.window, left_out=loaded.left_out
    )
    if (pin := loaded.pin) and loaded.label_kind == "verdict":
        question = replace(
            question, protect_criteria=loaded.protect_criteria, judged_criteria=pin.criteria, scales=pin.scales
        )
        path, checks = question.path_checks, store.project.config.checks
        is_all = loaded.basis == "checks" and not loaded.metric and 0 < len(path) == len(checks)
        named = zip(checks, check_names(checks), strict=True)
        is_protected = any(check in path for check, name in named if name in loaded.protect_criteria)
        question = replace(question, rests_on_path=is_all or is_protected)
    if loaded.label_kind == "preference":
        question = replace(question, preferred_by="judge" if loaded.basis == "judge" else "people")
    return replace(question, provisional=bool(loaded.window and loaded.window.days_left))


def labelled_evidence(
    store: Store, spec: ComparisonSpec, loaded: Loaded, settles: Callable[[Evidence], bool] = lambda _: True
) -> tuple[Evidence, str | None]:
    """The rows with people's labels beside a judge's scores, and a digest of those labels. It makes no call.

    The labels are those up to the first look that `settles` it, else up to the last that is finished. By default they
    are those that the stored decision read.
    """
    question = question_of(store, spec, loaded)
    sides, unmatched = arranged(loaded.rows, question)
    if current_pin(store).kind == "model":
        question = replace(question, usd_per_row=usd_per_row(store))
    if loaded.metric and (question.is_on_grades or question.protect_criteria) and question.judged_criteria:
        question = replace(question, calibration=calibrate_project(store))
    question = replace(question, misses=_misses(store, question, sides.whole or sides))
    if loaded.basis != "judge" or sides.having("score").is_empty:
        return Evidence(question, sides, unmatched), None
    queue = LabelQueue(store, spec, sides, loaded.label_kind)
    calibration = calibrate_project(store) if loaded.label_kind == "verdict" else None
    question = replace(question, until_decided=True, queue=queue.looks, labels_miss_rows=queue.misses_rows)
    question = replace(question, failed_on_labels=spec.evidence == "calibrated" and failed_on_labels(store, spec.name))
    *earlier, last = _readings(queue, find_decision(store, spec.name), calibration)
    for read, known in earlier:
        labelled = read()
        if settles(evidence := Evidence(replace(question, calibration=known), labelled.sides, unmatched)):
            return evidence, labelled.digest
    labelled = last[0]()
    return Evidence(replace(question, calibration=last[1]), labelled.sides, unmatched), labelled.digest


def _misses(store: Store, question: Question, sides: Sides) -> dict[str, list[Misses]]:
    judged = (name for name in question.protect_criteria if name in question.judged_criteria)
    if not (names := [name for name in judged if CRITERION + name in sides.before.columns]):
        return {}
    found: dict[str, list[Misses]] = {}
    for name, people in said_on_criteria(store, names, pl.concat(side["text_hash"] for side in sides)).items():
        passed = (side.filter(pl.col(CRITERION + name).cast(pl.Boolean)) for side in sides)
        said = (people.join(rows, on="text_hash", how="semi")["said"].drop_nulls() for rows in passed)
        found[name] = [Misses(int((one == "fail").sum()), len(one)) for one in said]
    return found


def _readings(
    queue: LabelQueue, old: Comparison | None, calibration: Calibration | None
) -> Iterator[tuple[Callable[[], Labelled], Calibration | None]]:
    """The sets of labels to try in turn. The looks before the stored decision's are over, unless a label changed."""
    finished, census = queue.finished, queue.census()
    first = min(queue.requested, max(finished, default=0))
    if old and (found := queue.find(old.labels_digest)) and found[0] >= first:
        first, labelled = found
        if old.decision != "BLIND" and (census is None or queue.looks[-1].takes_all):
            yield lambda: labelled, _as_when_settled(calibration, old)
    if census:
        yield lambda: census, calibration
        return
    for look in [look for look in finished if look >= first] or [0]:
        yield partial(queue.at, look), calibration


def _as_when_settled(calibration: Calibration | None, old: Comparison) -> Calibration | None:
    """Labels that were still on their way move the judge's rates a little, which must not reopen the decision."""
    if calibration and calibration.tpr and calibration.tnr and old.trust and old.pin == calibration.pin:
        return replace(calibration, tpr=old.trust.tpr, tnr=old.trust.tnr)
    return calibration


def usd_per_row(store: Store) -> float | None:
    """What the judge's latest calls cost on average."""
    spend = SPEND_VIEW.subquery()
    latest = (
        sa.select(spend.c.usd).filter_by(purpose="judge").order_by(spend.c.called_at.desc()).limit(_CALLS_TO_AVERAGE)
    )
    with store.db.read() as connection:
        costs = pl.Series(list(connection.scalars(latest)), dtype=pl.Float64)
    return float(f"{costs.sum() / len(costs):.2g}") if len(costs) else None
