"""The judge's agreement with people on each criterion of a project's rubric."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.calibration.criterion_agreement import DrawnStratum, measure_criterion
from evalchef_pipelines.calibration.result import CriterionCalibration
from evalchef_pipelines.judging import APPLIES, Pin
from evalchef_pipelines.labels import marks
from evalchef_pipelines.labels.plans import criteria_by_plan, plans_of
from evalchef_pipelines.labels.storage import OF_NO_COMPARISON, SERIES_CRITERION
from evalchef_pipelines.labels.weekly import FAILS_ANOTHER, FAILS_IT
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLE_KEY, Store

_CERTAIN = {"pass": True, FAILS_ANOTHER: True, FAILS_IT: False}
_PEOPLE = {"text_hash": pl.String, "said": pl.String, "grade": pl.Float64, "is_marked": pl.Boolean}


def calibrate_criteria(
    store: Store, pin: Pin, items: pl.DataFrame, given: pl.DataFrame, names: Sequence[str]
) -> Iterator[CriterionCalibration]:
    """`items` are those of the draws that count, with `is_labelled`. `given` are the valid labels, partial or not."""
    given = given.join(items, on="text_hash", how="semi")
    known, plans, min_kappa = criteria_by_plan(store), plans_of(store), store.project.config.calibration.min_kappa
    labels = with_marks(given)
    judged = _judge_scores(store, items.join(given, on="text_hash", how="semi"), pin)
    items = items.select("label_id", "plan", "stratum", "text_hash", "weight", "is_labelled", asked=SERIES_CRITERION)
    for name in names:
        rows = items.filter(pl.col("asked").is_null() | (pl.col("asked") == name))
        rows = rows.join(people_on(labels, name, pin, known), on="text_hash", how="left", maintain_order="left")
        rows = rows.join(judged.filter(name=name).drop("name"), on="text_hash", how="left", maintain_order="left")
        # A row that was drawn for this criterion is answered by any label that marks it.
        rows = rows.with_columns(pl.col("is_labelled") | (pl.col("is_marked") & pl.col("asked").is_not_null()))
        strata = [one for plan in plans for one in _strata(plan, rows.filter(plan=plan["plan"]), pin)]
        found = measure_criterion(name, pin.scales.get(name), strata, min_kappa)
        picked = rows.filter("is_labelled", pl.col("plan").is_null(), pl.col("said").is_not_null())
        if not strata and len(picked):
            # No plan drew these, so they prove nothing.
            found = measure_criterion(name, pin.scales.get(name), [DrawnStratum("", len(picked), 1, picked)], min_kappa)
            found = replace(found, status="unproven", corrected_rate=None, corrected_mean=None, is_random=False)
        yield found


def _strata(plan: sa.RowMapping, drawn: pl.DataFrame, pin: Pin) -> list[DrawnStratum]:
    labelled = drawn.filter("is_labelled")
    if labelled["stratum"].n_unique() < len(plan["strata"]):
        return []
    return [
        DrawnStratum(
            plan["plan"],
            size=int(size["rows"]),
            weight=size["weight"] * len(labelled) / len(drawn),
            rows=labelled.filter(stratum=name),
            verdict=_CERTAIN.get(name) if plan["pin"] == pin.id else None,
            is_of_traffic=plan["series"].startswith(OF_NO_COMPARISON),
        )
        for name, size in plan["strata"].items()
    ]


def _judge_scores(store: Store, items: pl.DataFrame, pin: Pin) -> pl.DataFrame:
    """For each `text_hash` and criterion's `name`: `passed`, `applies` and `value`."""
    parts, key = items["part"].drop_nulls().unique().to_list() or [""], [*SAMPLE_KEY, "day"]
    texts = store.tables.read(JUDGEMENTS, parts, pin=pin.id, columns=[*key, "text_hash"])
    texts = texts.join(items, on="text_hash", how="semi")
    scores = store.tables.read(CRITERIA, parts, pin=pin.id, columns=[*key, "name", "passed", "applies", "value"])
    scores = scores.join(texts, on=key, nulls_equal=True).sort(key).unique(["text_hash", "name"], keep="first")
    return scores.select("text_hash", "name", "passed", "value", applies=APPLIES)


def with_marks(given: pl.DataFrame) -> list[dict[str, Any]]:
    """Each person's last label on each text."""
    latest = given.unique(["text_hash", "labeller"], keep="last")
    return [{**row, "marks": marks.decode(row["criteria"])} for row in latest.iter_rows(named=True)]


def people_on(
    labels: Sequence[dict[str, Any]], name: str, pin: Pin, known: Mapping[str, tuple[str, ...]]
) -> pl.DataFrame:
    """What people `said` of each text, by majority, and their mean `grade`. A tie leaves it open."""
    scale, marked = pin.scales.get(name), set()
    votes, grades = defaultdict[str, Counter[str]](Counter), defaultdict(list)
    for label in labels:
        text, mark = label["text_hash"], label["marks"].get(name)
        if mark:
            marked.add(text)
        if said := marks.verdict_of(mark, scale) or _implied(label, name, pin, known.get(label["plan"], ())):
            votes[text][said] += 1
        if (grade := marks.grade_of(mark, scale)) is not None:
            grades[text].append(grade)
    rows = []
    for text, counts in votes.items():
        leading = [said for said, count in counts.items() if count == max(counts.values())]
        said = leading[0] if len(leading) == 1 else None if "fail" in leading else "pass"
        rows.append((text, said, fmean(grades[text]) if grades[text] else None, text in marked))
    return pl.DataFrame(rows, schema=_PEOPLE, orient="row")


def _implied(label: dict[str, Any], name: str, pin: Pin, rubric: tuple[str, ...]) -> str | None:
    """What a label says of a criterion that it does not mark. `rubric` has the criteria that its labeller was given."""
    if label["verdict"] == "fail":
        return "fail" if label["criterion"] == name or (rubric == (name,) and name not in pin.scales) else None
    return "pass" if label["verdict"] == "pass" and name in rubric and name not in pin.scales else None
