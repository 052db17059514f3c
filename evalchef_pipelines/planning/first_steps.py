"""The path from logs to a trusted judge, and where on it a project stands."""

from typing import Literal

from evalchef_pipelines.calibration import Calibration
from evalchef_pipelines.decisions.lapses import lacks_approval
from evalchef_pipelines.judging import Pin
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.scaffold.starter import has_own_rubric
from evalchef_pipelines.store import Store

Stage = Literal["label_first", "draft", "name_judge", "approve", "calibrate", "align"]

STEPS: dict[Stage, str] = {
    "label_first": "label some answers with `evalchef review`, and say what is wrong with the bad ones.",
    "draft": "`evalchef rubric draft` writes a rubric from the labels' notes.",
    "name_judge": "name a model under [judge], to grade answers by the rubric.",
    "approve": "read the rubric, then `evalchef rubric approve`.",
    "calibrate": "label with `evalchef review`, to find out whether the judge can be trusted.",
    "align": "`evalchef rubric align` tries to bring the judge closer to people.",
}


def stage_of(store: Store, pin: Pin, calibration: Calibration) -> Stage | None:
    """None once the judge is trusted, and where checks or metrics do without one."""
    config = store.project.config
    if config.judge is None and (config.checks or config.metrics or any(one.pairwise for one in config.comparisons)):
        return None
    if not has_own_rubric(store.project):
        return "draft" if all_labels(store)["note"].count() else "label_first"
    if config.judge is None:
        return "name_judge"
    if lacks_approval(store):
        return "approve"
    if calibration.status == "untrusted" or calibration.untrusted_criteria:
        return "align" if pin.kind == "model" else "name_judge"
    return None if calibration.status == "trusted" else "calibrate"
