"""People's labels, and what they say of the judge."""

import dagster as dg

from evalchef_pipelines import calibration as engine
from evalchef_pipelines.decisions.audits import draw_audits
from evalchef_pipelines.decisions.labelling import draw_for_protected
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.labels import keep_weekly_plan, pull_labels
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.planning.work import Group, Launch, Spends
from evalchef_pipelines.store import Store

from .reporting import check_result
from .steps import step

_JUDGED = ["judgements", "suite_judgements"]


@step(Group.TRUST, {"sql"}, deps=_JUDGED)
def labels(store: dg.ResourceParam[Store]) -> dg.MaterializeResult[None]:
    """One row per label: from files, the review page, and your own table of labels."""
    pulled = pull_labels(store)
    counts = {
        "dagster/row_count": len(all_labels(store)),
        "pulled": pulled.added,
        "not_in_the_sample": pulled.unmatched,
    }
    return dg.MaterializeResult(metadata=counts)


@step(Group.TRUST, {"litellm"}, deps=["labels"], spends=Spends.JUDGE)
def label_judgements(store: dg.ResourceParam[Store], launch: dg.ResourceParam[Launch]) -> dg.MaterializeResult[None]:
    """One verdict per labelled answer that came with its own text and is in no sample."""
    judged = 0 if launch.limit else engine.judge_loose_labels(store, run=launch.charged_to)
    return dg.MaterializeResult(metadata={"judged": judged})


@step(Group.TRUST, {"scipy"}, deps=["labels", "label_judgements", *_JUDGED], checks=["judge_is_sound"])
def calibration(store: dg.ResourceParam[Store]) -> dg.MaterializeResult[None]:
    """One per week and pin: how well the judge agrees with the labels that are still valid."""
    found = engine.record_calibration(store)
    rates = {name: getattr(found, name) for name in ("kappa", "tpr", "tnr", "corrected_rate")}
    figures = {name: rate.estimate for name, rate in rates.items() if rate}
    is_unsound = current_pin(store).model and (found.expired or found.status == "untrusted" or found.untrusted_criteria)
    return dg.MaterializeResult(
        metadata={"status": found.status, "labels": found.labels, **figures, "summary": found.describe()},
        check_results=[check_result("judge_is_sound", [found.describe()] if is_unsound else [], warns=True)],
    )


@step(Group.WEEKLY, {"numpy"}, deps=["calibration"])
def label_plan(store: dg.ResourceParam[Store], launch: dg.ResourceParam[Launch]) -> dg.MaterializeResult[None]:
    """One per week: a stratified random draw of rows for a person to label, and any audit that is owed."""
    wanted = current_pin(store).model and not launch.limit
    items = [*keep_weekly_plan(store), *draw_for_protected(store), *draw_audits(store)] if wanted else []
    return dg.MaterializeResult(metadata={"to_label": len(items)})


@step(Group.WEEKLY, {"litellm"}, deps=["calibration"], spends=Spends.JUDGE)
def judge_recheck(store: dg.ResourceParam[Store], launch: dg.ResourceParam[Launch]) -> dg.MaterializeResult[None]:
    """One per week: up to 40 labelled rows judged again past the cache, to see whether the judge has drifted."""
    found = None if launch.limit else engine.recheck_judge(store, run=launch.charged_to)
    if found is None:
        return dg.MaterializeResult(metadata={"rows": 0})
    return dg.MaterializeResult(metadata={"rows": found.rows, "flipped": found.flipped, "summary": found.describe()})
