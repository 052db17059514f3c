"""People's labels, and what they say of the judge."""

from evalchef_pipelines import calibration as engine
from evalchef_pipelines.decisions.audits import draw_audits
from evalchef_pipelines.decisions.labelling import draw_for_protected
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.labels import keep_weekly_plan, pull_labels
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.planning.work import Group, Launch, Spends
from evalchef_pipelines.store import Store

from .reporting import StepResult, check_result
from .steps import step

_JUDGED = ["judgements", "suite_judgements"]


@step(Group.TRUST, {"sql"}, deps=_JUDGED)
def labels(store: Store) -> StepResult:
    """One row per label: from files, the review page, and your own table of labels."""
    pulled = pull_labels(store)
    counts = {
        "dagster/row_count": len(all_labels(store)),
        "pulled": pulled.added,
        "not_in_the_sample": pulled.unmatched,
    }
    return StepResult(metadata=counts)


@step(Group.TRUST, {"litellm"}, deps=["labels"], spends=Spends.JUDGE)
def label_judgements(store: Store, launch: Launch) -> StepResult:
    """One verdict per labelled answer that came with its own text and is in no sample."""
    judged = 0 if launch.limit else engine.judge_loose_labels(store, run=launch.charged_to)
    return StepResult(metadata={"judged": judged})


@step(Group.TRUST, {"scipy"}, deps=["labels", "label_judgements", *_JUDGED], checks=["judge_is_sound"])
def calibration(store: Store) -> StepResult:
    """One per week and pin: how well the judge agrees with the labels that are still valid."""
    found = engine.record_calibration(store)
    rates = {name: getattr(found, name) for name in ("kappa", "tpr", "tnr", "corrected_rate")}
    figures = {name: rate.estimate for name, rate in rates.items() if rate}
    is_unsound = current_pin(store).model and (found.expired or found.status == "untrusted" or found.untrusted_criteria)
    return StepResult(
        metadata={"status": found.status, "labels": found.labels, **figures, "summary": found.describe()},
        check_results=[check_result("judge_is_sound", [found.describe()] if is_unsound else [], warns=True)],
    )


@step(Group.WEEKLY, {"numpy"}, deps=["calibration"])
def label_plan(store: Store, launch: Launch) -> StepResult:
    """One per week: a stratified random draw of rows for a person to label, and any audit that is owed."""
    wanted = current_pin(store).model and not launch.limit
    items = [*keep_weekly_plan(store), *draw_for_protected(store), *draw_audits(store)] if wanted else []
    return StepResult(metadata={"to_label": len(items)})


@step(Group.WEEKLY, {"litellm"}, deps=["calibration"], spends=Spends.JUDGE)
def judge_recheck(store: Store, launch: Launch) -> StepResult:
    """One per week: up to 40 labelled rows judged again past the cache, to see whether the judge has drifted."""
    found = None if launch.limit else engine.recheck_judge(store, run=launch.charged_to)
    if found is None:
        return StepResult(metadata={"rows": 0})
    return StepResult(metadata={"rows": found.rows, "flipped": found.flipped, "summary": found.describe()})
