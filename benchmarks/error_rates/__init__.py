"""The error rates of the statistics, measured by calling them on seeded data whose truth is known."""

from benchmarks.error_rates import (
    calibration,
    criteria,
    decision,
    differences,
    measures,
    modes,
    nq301,
    paired,
    reliability,
    sequential,
    unattended,
)
from benchmarks.error_rates.figure import Study

SECTIONS: dict[str, list[Study]] = {
    "decision": [decision.unseen_loss, decision.provisional_window, decision.judged_window],
    "nq301": [
        nq301.real_judges,
        nq301.unlabelled_swap,
        nq301.real_window,
        nq301.after_early_stop,
        unattended.early_warning,
        nq301.earlier_release,
    ],
    "paired": [paired.tango_coverage, paired.planned_power, paired.corrected_difference],
    "differences": [
        differences.clusters,
        differences.weights,
        differences.unpaired_rates,
        differences.traffic_mix,
        differences.bounded_scores,
        differences.family_of_slices,
    ],
    "record": [unattended.judge_record],
    "measures": [measures.latency_and_cost],
    "reliability": [reliability.pass_k_coverage],
    "criteria": [criteria.grade_coverage, criteria.five_candidates],
    "modes": [modes.planted_kinds, modes.false_moves],
    "calibration": [
        calibration.corrected_rates,
        calibration.corrected_unpaired,
        calibration.confusion_intervals,
        calibration.rubric_change,
    ],
    "sequential": [sequential.early_stopping, sequential.false_drift, sequential.real_drift, sequential.repeats],
}
