"""A project's calibration: its labels against the verdicts of the current pin."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.calibration.agreement import SLICE, measure, unvarying_labellers
from evalchef_pipelines.calibration.criteria import calibrate_criteria, people_on, with_marks
from evalchef_pipelines.calibration.record import judge_record
from evalchef_pipelines.calibration.result import Calibration, CriterionCalibration
from evalchef_pipelines.judging import Pin, Rubric, current_pin, project_rubric
from evalchef_pipelines.labels.disputes import favoured_labeller, parties, ties_going_to
from evalchef_pipelines.labels.marks import criterion_named
from evalchef_pipelines.labels.plans import criteria_by_plan, plans_of
from evalchef_pipelines.labels.storage import (
    CRITERION,
    DIAGNOSTIC,
    WEEKLY,
    all_labels,
    disputed_labels,
    items_with_labels,
    labels_digest,
    texts_of,
)
from evalchef_pipelines.remembering import remembered
from evalchef_pipelines.sources.earlier import texts_set_aside
from evalchef_pipelines.stats import Agreement, Stratum, corrected_rate, count_stratum, labeller_agreement
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLE_KEY, RecordKind, Store
from evalchef_pipelines.store.sql.labels import label_items

_NOT_RANDOM = (
    "No plan drew these labels, so they may not be a fair sample, and cannot prove the judge either way. "
    "Draw some with `evalchef label plan --out labels.csv`."
)
_UNJUDGED = "{count:,} labelled rows have no verdict under this pin yet. `evalchef run` judges them."
_NO_JUDGE_YET = "There is no judge yet. These {count:,} labels will calibrate the one that you add."
_DISPUTED = (
    "People disagree on {count:,} of the labelled answers, and the figures take the side that is less kind to the "
    "judge. Settle them with `evalchef review`, or `evalchef label plan --disputed --out disputed.csv`."
)


@dataclass(frozen=True)
class SpentLabels:
    text_hashes: tuple[str, ...] = ()


ANY_RUBRIC = "any"
"""In place of a digest, for labels that shaped a draft."""
CRITERION_STATUS = "criterion_status"
"""The kind of event that notes a change in one criterion's status."""
LOOSE_VERDICTS = RecordKind("label_verdicts", dict[str, bool])
"""For each pin, whether it passes each labelled text that is in no sample, by the text's hash."""
_KIND, _SPENT = RecordKind("calibration", Calibration), RecordKind("spent_labels", SpentLabels)


def spread_slices(rows: pl.DataFrame) -> pl.DataFrame:
    """`rows` with a column for each slice in their JSON `slices`."""
    parsed = {text: json.loads(text) for text in rows["slices"].drop_nulls().unique()}
    names = sorted({name for values in parsed.values() for name in values})
    lookups = {f"{SLICE}{name}": {text: values.get(name) for text, values in parsed.items()} for name in names}
    return rows.with_columns(
        pl.col("slices").replace_strict(lookup, default=None, return_dtype=pl.String).alias(name)
        for name, lookup in lookups.items()
    )


def spend_labels(store: Store, shaped: str, text_hashes: Iterable[str]) -> None:
    """These labels shaped the rubric or example with that digest, so they never count in a judge that has it."""
    earlier = store.records.get(_SPENT, shaped) or SpentLabels()
    store.records.put(_SPENT, shaped, SpentLabels(tuple(sorted({*earlier.text_hashes, *text_hashes}))))


def spent_labels(store: Store, rubric: Rubric | None) -> set[str]:
    """The texts that shaped the rubric or its examples, and any that has an example's request or conversation."""
    if rubric is None:
        return set()
    examples = rubric.examples or ()
    records = (
        store.records.get(_SPENT, name) for name in (ANY_RUBRIC, rubric.digest, *(one.digest for one in examples))
    )
    spent = {text for record in records if record for text in record.text_hashes}
    if examples:
        is_shown = sa.func.trim(label_items.c.input).in_([one.input.strip() for one in examples])
        talks = sa.select(label_items.c.conversation).where(is_shown).correlate(None)
        query = sa.select(label_items.c.text_hash).where(is_shown | label_items.c.conversation.in_(talks))
        with store.db.read() as connection:
            spent.update(connection.scalars(query))
    return spent


def _verdict_items(store: Store) -> pl.DataFrame:
    is_diagnostic = pl.col("series").str.starts_with(DIAGNOSTIC).fill_null(False)
    items = items_with_labels(store).filter(~is_diagnostic, kind="verdict")
    items = items.filter(~pl.col("text_hash").is_in(texts_set_aside(store, items["part"].drop_nulls()).implode()))
    is_for_criterion = pl.col("series").str.starts_with(CRITERION).fill_null(False)
    return items.with_columns(human=pl.col("verdict") == "pass", is_for_criterion=is_for_criterion)


def labelled_rows(store: Store) -> pl.DataFrame:
    """Each labelled text that is still kept, once, with `human`, and the `stratum` and `stratum_size` that drew it."""
    items = _verdict_items(store).filter(~pl.col("is_for_criterion")).drop_nulls("human")
    items = items.sort("plan", "label_id", nulls_last=True)
    items = items.unique("text_hash", keep="first", maintain_order=True)
    sizes = {
        f"{plan['plan']}/{name}": float(size["rows"])
        for plan in plans_of(store)
        for name, size in plan["strata"].items()
    }
    stratum = pl.concat_str("plan", "stratum", separator="/").fill_null("unplanned")
    rows = items.join(texts_of(store, items["label_id"].to_list()), on="label_id", maintain_order="left")
    return rows.drop_nulls("input").with_columns(
        is_conversation=pl.col("transcript").is_not_null(),
        stratum=stratum,
        stratum_size=stratum.replace_strict(sizes, default=pl.len().over(stratum), return_dtype=pl.Float64),
    )


def with_verdicts(store: Store, items: pl.DataFrame, pin: str) -> pl.DataFrame:
    """`passed` and the `failed` criteria under `pin`. The verdict that drew an item counts only under its own pin."""
    parts = items["part"].drop_nulls().unique().to_list()
    judged = store.tables.read(JUDGEMENTS, parts, pin=pin, columns=[*SAMPLE_KEY, "day", "text_hash", "passed"])
    judged = judged.drop_nulls("passed").filter(pl.col("text_hash").is_in(items["text_hash"].implode()))
    criteria = store.tables.read(CRITERIA, parts, pin=pin, columns=[*SAMPLE_KEY, "day", "name", "passed"])
    failed = criteria.filter(~pl.col("passed")).group_by(*SAMPLE_KEY, "day").agg(failed="name")
    judged = judged.join(failed, on=[*SAMPLE_KEY, "day"], how="left", nulls_equal=True).sort("day", *SAMPLE_KEY)
    found = judged.unique("text_hash", keep="first").select("text_hash", "failed", now="passed")
    loose = store.records.get(LOOSE_VERDICTS, pin) or {}
    passed = pl.coalesce(
        pl.when(pl.col("pin") == pin).then("passed"),
        "now",
        pl.col("text_hash").replace_strict(loose, default=None, return_dtype=pl.Boolean),
    )
    return items.join(found, on="text_hash", how="left", maintain_order="left").with_columns(passed=passed).drop("now")


def calibrate_project(store: Store) -> Calibration:
    """From the labels of the last `valid_days`. It makes no call.

    Where labels are disputed, the figures are the least favourable to the judge, and a status must hold for each party.
    """
    pin = current_pin(store).id
    inputs = (labels_digest(store), store.tables.version(JUDGEMENTS), repr(judge_record(store, pin)))
    return remembered(("calibration", store.id, pin, favoured_labeller(), inputs), lambda: _least_favourable(store))


def _least_favourable(store: Store) -> Calibration:
    since = store.now() - timedelta(days=store.project.config.calibration.valid_days)
    disputes = disputed_labels(store).filter(pl.col("labelled_at").max().over("text_hash") >= since, kind="verdict")
    readings = []
    for person in parties(disputes):
        with ties_going_to(person):
            readings.append(_calibration(store))
    if not readings:
        return _with_criteria(store, _calibration(store))
    found = min(readings, key=lambda reading: reading.kappa.estimate if reading.kappa else -1)
    count = disputes["text_hash"].n_unique()
    found = replace(
        found,
        status=found.status if all(reading.status == found.status for reading in readings) else "unproven",
        disputed=count,
        warnings=(*found.warnings, _DISPUTED.format(count=count)),
    )
    return _with_criteria(store, found)


def calibrate_criterion(store: Store, criterion: str) -> CriterionCalibration:
    name = criterion_named(criterion, current_pin(store))
    found = calibrate_project(store)
    return next((one for one in found.criteria if one.name == name), CriterionCalibration(name))


def _with_criteria(store: Store, overall: Calibration) -> Calibration:
    pin = current_pin(store)
    names = [name for name in pin.criteria if name not in (pin.judge or {}).get("unassessable", ())]
    if not names:
        return overall
    given = all_labels(store, partial=True).filter(_counts(store), kind="verdict")
    if given.is_empty() or (len(pin.names) == 1 and not pin.scales and not plans_of(store, CRITERION)):
        # With one criterion and no check, the verdict is that criterion's.
        shared = ("status", "min_kappa", "labels", "kappa", "tpr", "tnr", "corrected_rate", "counts")
        figures = {figure: getattr(overall, figure) for figure in shared}
        return replace(overall, criteria=tuple(CriterionCalibration(name, **figures) for name in names))
    items = _verdict_items(store)
    is_own = pl.col("label_id").is_in(given["label_id"].implode())
    whole = _started_draws(store, items).with_columns(is_labelled=_counts(store).fill_null(False))
    for_criteria = items.filter("is_for_criterion").with_columns(is_labelled=is_own)
    for_criteria = for_criteria.filter(pl.col("is_labelled").any().over("plan", "drawn_at"))
    found = calibrate_criteria(store, pin, pl.concat([whole, for_criteria]), given, names)
    return replace(overall, criteria=tuple(found))


def said_on_criteria(store: Store, names: Sequence[str], texts: pl.Series) -> dict[str, pl.DataFrame]:
    """For each criterion, what people `said` of those `text_hash`es. An expired label still speaks of its own text."""
    labels = with_marks(
        all_labels(store, partial=True).filter(pl.col("text_hash").is_in(texts.implode()), kind="verdict")
    )
    pin, known = current_pin(store), criteria_by_plan(store)
    return {name: people_on(labels, name, pin, known) for name in names}


def _is_fresh(store: Store) -> pl.Expr:
    return pl.col("labelled_at") >= store.now() - timedelta(days=store.project.config.calibration.valid_days)


def _counts(store: Store) -> pl.Expr:
    """Whether a label is fresh, and did not shape this rubric."""
    spent = pl.Series(list(spent_labels(store, project_rubric(store.project))), dtype=pl.String)
    return _is_fresh(store) & ~pl.col("text_hash").is_in(spent.implode())


def _calibration(store: Store) -> Calibration:
    settings, pin = store.project.config.calibration, current_pin(store)
    items = _verdict_items(store)
    is_fresh, fresh = _is_fresh(store), items.filter(_counts(store), ~pl.col("is_for_criterion"))
    rows = spread_slices(with_verdicts(store, fresh, pin.id))
    unjudged, rows = rows["passed"].null_count(), rows.drop_nulls("passed")
    unplanned = rows.filter(pl.col("plan").is_null())

    found = _from_plans(store, pin, items, rows)
    if found is None and len(unplanned):
        one_stratum = count_stratum(len(unplanned), unplanned["passed"].to_numpy(), unplanned["human"].to_numpy())
        found = measure([one_stratum], unplanned, settings.min_kappa)
        found = replace(found, status="unproven", corrected_rate=None, warnings=(_NOT_RANDOM,))
    found, record = found or Calibration(min_kappa=settings.min_kappa), judge_record(store, pin.id)
    waiting = ((_NO_JUDGE_YET if pin.kind == "none" else _UNJUDGED).format(count=unjudged),)
    given = all_labels(store).filter(is_fresh).unique(["text_hash", "labeller"], keep="last")
    given = given.join(rows.select("text_hash", "passed").unique("text_hash"), on="text_hash")
    unvarying = unvarying_labellers(given.with_columns(human=pl.col("verdict") == "pass"))
    return replace(
        found,
        pin=pin.id,
        unvarying=unvarying,
        expired=items["human"].count() > 0 and items.filter(is_fresh).is_empty(),
        unplanned=len(unplanned),
        record=tuple(audit.result for audit in record.audits),
        revoked=record.contradicts_prior,
        labellers=_labeller_agreement(store),
        warnings=(*found.warnings, *(person.describe() for person in unvarying), *waiting * bool(unjudged)),
    )


def _from_plans(store: Store, pin: Pin, items: pl.DataFrame, rows: pl.DataFrame) -> Calibration | None:
    counted, strata, used = [], {}, rows.clear()
    items = _started_draws(store, items)
    rows = rows.join(items, on="label_id", how="semi")
    for plan in plans_of(store):
        drawn = items.filter(plan=plan["plan"])
        # A label is reused wherever its text recurs, but it is still only one label.
        labelled = rows.filter(plan=plan["plan"]).join(used, on="text_hash", how="anti")
        if labelled["stratum"].n_unique() < len(plan["strata"]):
            continue
        used = pl.concat([used, labelled])
        counted.append(plan)
        strata[plan["plan"]] = [
            # A plan that is half labelled counts half, or its first few labels would swamp the finished plans.
            _stratum(labelled.filter(stratum=name), size, len(labelled) / len(drawn), name, plan["pin"] == pin.id)
            for name, size in plan["strata"].items()
        ]
    if not counted:
        return None
    everything = [stratum for own in strata.values() for stratum in own]
    found = measure(everything, used, store.project.config.calibration.min_kappa)
    # A comparison's rows are not the traffic, so the rate comes from the weekly plans where there are any.
    for_rate = [plan for plan in counted if plan["series"].startswith(WEEKLY)] or counted
    if len(for_rate) < len(counted):
        weekly = [stratum for plan in for_rate for stratum in strata[plan["plan"]]]
        alone = measure(weekly, used.clear(), found.min_kappa)
        found = replace(found, rows=alone.rows, corrected_rate=corrected_rate(weekly), judge_rate=alone.judge_rate)
    days = [day for plan in for_rate for day in (plan["first_day"], plan["last_day"]) if day]
    return replace(found, days=(min(days), max(days)) if days else None)


def _started_draws(store: Store, items: pl.DataFrame) -> pl.DataFrame:
    """The items of draws that people have begun. Labels that a draw inherits are no random sample on their own.

    A criterion's plan is left out: it asks about that criterion, and may get a verdict only where that fails.
    """
    is_labelled = pl.col("human").is_not_null()
    is_own = pl.col("label_id").is_in(all_labels(store)["label_id"].implode())
    is_picked = is_labelled & pl.col("text_hash").is_in(items.filter(pl.col("plan").is_null())["text_hash"].implode())
    # Until a draw is finished, the labels that it inherits from a criterion's plan would be too many of its labels.
    of_criteria = items.filter("is_for_criterion", is_own)["text_hash"]
    is_lent = is_labelled & ~is_own & pl.col("text_hash").is_in(of_criteria.implode())
    is_begun = is_own.any() & (2 * is_picked.sum() <= is_labelled.sum())
    counts = (is_labelled.all() | (is_begun & ~is_lent)).over("plan", "drawn_at", "look")
    return items.filter(counts, ~pl.col("is_for_criterion"))


def _stratum(labelled: pl.DataFrame, size: dict[str, float], share: float, name: str, same_pin: bool) -> Stratum:
    verdict = {"pass": True, "fail": False}.get(name) if same_pin else None
    judge, human, weights = (labelled[column].to_numpy() for column in ("passed", "human", "weight"))
    stratum = count_stratum(int(size["rows"]), judge, human, verdict=verdict, weights=weights)
    return replace(stratum, weight=size["weight"] * share)


def _labeller_agreement(store: Store) -> Agreement | None:
    given = all_labels(store).filter(kind="verdict").unique(["text_hash", "labeller"], keep="last", maintain_order=True)
    by_text = given.group_by("text_hash", maintain_order=True).agg(pl.col("verdict") == "pass")
    twice = by_text.filter(pl.col("verdict").list.len() > 1)["verdict"]
    return labeller_agreement(twice.list.get(0).to_numpy(), twice.list.get(1).to_numpy()) if len(twice) else None


def record_calibration(store: Store) -> Calibration:
    """Keeps one calibration a week and pin, and notes in the history when the judge's status changes."""
    found, last = calibrate_project(store), stored_calibration(store)
    if _status_word(found) != _status_word(last or Calibration()):
        kappa = found.kappa and found.kappa.estimate
        store.history.add("calibration", str(found.pin), status=_status_word(found), kappa=kappa, labels=found.labels)
    for one in found.criteria:
        if one.status != (last or Calibration()).status_of(one.name):
            store.history.add(CRITERION_STATUS, f"{found.pin}/{one.name}", status=one.status, labels=one.labels)
    store.records.put(_KIND, f"{found.pin}/{store.today():%G-W%V}", found)
    store.records.put(_KIND, f"{found.pin}/latest", found)
    return found


def _status_word(calibration: Calibration) -> str:
    return "expired" if calibration.expired else calibration.status if calibration.labels else "uncalibrated"


def stored_calibration(store: Store) -> Calibration | None:
    """The latest under the current pin. One from another pin says nothing of this judge."""
    return store.records.get(_KIND, f"{current_pin(store).id}/latest")
