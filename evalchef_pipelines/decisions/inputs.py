"""What a decision rests on. Its `fingerprint` holds these versions, and it is current while they all match.

Nothing here reads a source, so `gate` needs no credentials. Stored decisions hold the digests: do not change one.
"""

from dataclasses import asdict
from typing import Any

import polars as pl

from evalchef_pipelines.calibration import Calibration, calibrate_project
from evalchef_pipelines.comparison import Comparison, parts_of
from evalchef_pipelines.comparison.experiments import read_design
from evalchef_pipelines.comparison.label_draws import series_of
from evalchef_pipelines.comparison.specs import is_automatic, settings_versions
from evalchef_pipelines.config.approvals import approval_of
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.plugins import source_digest
from evalchef_pipelines.judging import current_pin, find_name
from evalchef_pipelines.labels.external import label_source_versions, pulled_under
from evalchef_pipelines.labels.storage import all_labels, disputed_labels, items_with_labels
from evalchef_pipelines.model.versions import Versions, changed
from evalchef_pipelines.monitoring.backfill import backlog
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.replay.arms import definition_of
from evalchef_pipelines.replay.arms.definition import code_of
from evalchef_pipelines.replay.pairwise_judge import pin_of, settings_of
from evalchef_pipelines.replay.plan import replayed_parts
from evalchef_pipelines.sources.earlier import of_other_sources
from evalchef_pipelines.sources.versions import note_versions, read_under, suite_versions, traffic_versions
from evalchef_pipelines.store import EARLIER_SAMPLES, JUDGEMENTS, RECORDED_SUITE, SAMPLES, Entry, Store, traffic_part
from evalchef_pipelines.store.schemas.preferences import PREFERENCES
from evalchef_pipelines.store.used_files import function_files_version
from evalchef_pipelines.suite.window import window_digest, window_entries

FIRST_INPUTS = {"judge", "settings", "suite", "baseline", "arms", "pairwise judge", "coverage", "design", "labels"}
"""The only inputs that the decisions of release 0.1.0 name."""
_OUTLASTED_BY_ERASED_ROWS = {
    *("source", "address", "rows", "config"),
    *("calibration", "labels given", "label source", "label address"),
}

# Every key of evalchef.toml is part of the input `config`, unless it is in one of these two.
_VERSIONED_APART = ("traffic", "suite", "judge", "models", "checks", "metrics", "comparisons", "arms", "coverage")
_NO_BEARING: dict[str, Any] = {
    **dict.fromkeys(("budget", "alerts", "exports", "failures", "tune", "cluster"), True),
    "criteria": True,  # they are in the pin
    "project": {"name", "pack", "language", "state_url", "tables_url"},
    "calibration": {"labels_per_week", "overlap", "min_kappa", "labels"},  # the last two: `settings`, `label source`
    "monitoring": {
        *("margin", "window_days", "backfill_days", "auto_approve_usd", "reread_minutes", "halt_grace_seconds"),
        *("evidence", "max_risk", "max_labels", "floor", "silent_days", "keep_text_days", "prometheus_file"),
        *("review_url", "replay_cases", "protect_criteria"),
    },
}


@remembering()
def changed_inputs(store: Store, spec: ComparisonSpec, decision: Comparison) -> list[str]:
    """Why a stored decision is out of date. Empty when it is current."""
    then, now = decision.fingerprint, input_versions(store, spec)
    if "rows" not in then:
        then = _completed(store, spec, decision, now)
    names = changed(then, now)
    return [] if names and is_closed_for_good(store, spec, decision) else names


def is_closed_for_good(store: Store, spec: ComparisonSpec, old: Comparison) -> bool:
    """Whether a final decision stands because its rows cannot be read, or will not be judged, again."""
    if (spec.on != "traffic" and not is_automatic(store, spec)) or old.provisional or old.difference is None:
        return False
    if _is_of_earlier_source(store, old):
        return False
    parts, pin = parts_of(store, spec), current_pin(store).id
    if is_automatic(store, spec) and old.pin != pin:
        judged = {entry.part for entry in store.tables.entries(JUDGEMENTS, parts, pin=pin)}
        return not set(parts) <= judged | set(backlog(store).backfill)
    is_pruned = any(entry.summary.get("pruned") for entry in store.tables.entries(SAMPLES, parts))
    return is_pruned and set(changed(old.fingerprint, input_versions(store, spec))) <= _OUTLASTED_BY_ERASED_ROWS


def _is_of_earlier_source(store: Store, old: Comparison) -> bool:
    parts = [file.part for file in old.files]
    set_aside_at = [entry.written_at for entry in store.tables.entries(EARLIER_SAMPLES, parts)]
    is_replaced = any(old.decided_at is None or moment >= old.decided_at for moment in set_aside_at)
    return is_replaced or bool(of_other_sources(store.project, store.tables.entries(SAMPLES, parts)))


def input_versions(store: Store, spec: ComparisonSpec) -> Versions:
    """The inputs as they are now."""
    parts = parts_of(store, spec)
    files = store.tables.entries(SAMPLES, [*parts, *replayed_parts(store, spec)])
    files += store.tables.entries(JUDGEMENTS, parts)
    files += store.tables.entries(PREFERENCES, [f"{spec.on}/{spec.name}"]) if spec.pairwise else []
    found = {**file_versions(store, spec), **label_versions(store, spec)}
    unusable = [file.summary["unusable"] for file in files if file.summary.get("unusable")]
    found["rows"] = digest([*(file.digest for file in files), *unusable])
    coverage = store.project.config.coverage
    if spec.on == "suite" and (coverage.min_coverage or coverage.min_power):
        traffic = coverage.min_coverage and window_digest(store)
        found["coverage"] = digest([coverage.min_coverage, coverage.min_power, coverage.power_effect, traffic])
    return found


def file_versions(store: Store, spec: ComparisonSpec) -> Versions:
    """The inputs that are the user's files: settings, sources, the rubric, the arms and the design."""
    project, config = store.project, store.project.config
    others = config.model_dump(exclude=dict.fromkeys(_VERSIONED_APART, True) | _NO_BEARING, exclude_defaults=True)
    found = {**settings_versions(store, spec), "config": digest({name: keys for name, keys in others.items() if keys})}
    found |= label_source_versions(project)
    if config.suite and spec.on == "suite":
        found |= suite_versions(project, config.suite)
    if config.traffic and (spec.on != "suite" or config.coverage.min_coverage):
        found |= traffic_versions(project, config.traffic)
    asks_arms = spec.on != "traffic" and not is_automatic(store, spec)
    if asks_arms and (arms := [arm for arm in (spec.baseline, spec.candidate) if arm in config.arms]):
        found["arms"] = digest([definition_of(store, arm) for arm in arms])
    if spec.on != "traffic" and spec.pairwise:
        found["pairwise judge"] = pin_of(store, settings_of(project, spec))
    if spec.rules:
        found["rules"] = digest([source_digest(project, target) for target in spec.rules])
    used = [function_files_version(store, target) for target in functions_of(store, spec)]
    if any(used):
        found["files of metrics and rules"] = digest(used)
    if design := read_design(store, spec.name):
        approval = approval_of(project, f"experiment/{spec.name}")
        found["design"] = digest([asdict(design), approval and approval.hash])
    return found


def functions_of(store: Store, spec: ComparisonSpec) -> list[str]:
    """The user's functions that run as a decision is made."""
    return [*(metric.function for metric in store.project.config.metrics if metric.function), *spec.rules]


def label_versions(store: Store, spec: ComparisonSpec) -> Versions:
    """The comparison's own labels. Others count if it rests on the calibration, or they show an untrusted judge."""
    items = items_with_labels(store, series_of(spec))
    given = items.drop_nulls("verdict").select("label_id", "verdict").rows()
    found = {"labels": digest(given)} if given else {}
    if current_pin(store).model is None and not spec.pairwise:
        return found
    if votes := labels_on(store, spec, items).select("text_hash", "labeller", "verdict").sort(pl.all()).rows():
        found["labels given"] = digest(votes)
    if spec.evidence != "labels" and not spec.pairwise:
        calibration = calibrate_project(store)
        standing = calibration.standing()
        if standing.untrusted:
            found["calibration"] = "untrusted"
        elif calibration.disputed and spec.evidence != "audited":  # one party's labels may show it untrusted
            found["calibration"] = digest(disputed_labels(store).select("text_hash", "labeller", "verdict").rows())
        elif spec.evidence == "calibrated":
            found["calibration"] = f"{standing.youden:.2f}" if standing.is_calibrated else "none"
        if spec.evidence == "calibrated" and standing.revoked:
            found["calibration"] += ", revoked"
    heeds_criteria = not spec.pairwise and (spec.evidence != "labels" or spec.protect_criteria)
    if heeds_criteria and (of_criteria := _trust_in_criteria(calibrate_project(store), spec)):
        found["calibration"] = f"{found.get('calibration', '')}/{digest(of_criteria)}"
    return found


def _trust_in_criteria(calibration: Calibration, spec: ComparisonSpec) -> list[object]:
    """A memo names each untrusted criterion, and the judge's figures on a protected one bear on the decision."""
    names = [one.name for one in calibration.criteria]
    protected = {find_name(key, names) for key in spec.protect_criteria}
    figures = [
        (one.name, one.status, one.counts, [f"{rate.estimate:.2f}" for rate in (one.tpr, one.tnr) if rate])
        for one in calibration.criteria
        if one.name in protected and one.labels
    ]
    return [*figures, *calibration.untrusted_criteria * (calibration.status != "untrusted")]


def labels_on(store: Store, spec: ComparisonSpec, items: pl.DataFrame | None = None) -> pl.DataFrame:
    """Each person's label on a text that was drawn for the comparison; and any that no plan drew, which may count."""
    drawn = (items_with_labels(store, series_of(spec)) if items is None else items)["text_hash"]
    return all_labels(store).filter(pl.col("text_hash").is_in(drawn.implode()) | pl.col("plan").is_null())


def used_versions(store: Store, spec: ComparisonSpec) -> Versions:
    """What a decision made now rests on. A source that was edited and not read again keeps its earlier version."""
    project, config = store.project, store.project.config
    if config.traffic:
        note_versions(store, "traffic/", traffic_versions(project, config.traffic))
    if config.suite and spec.on == "suite":
        note_versions(store, RECORDED_SUITE, suite_versions(project, config.suite))
    return {**input_versions(store, spec), **unread_edits(store, spec)}


def unread_edits(store: Store, spec: ComparisonSpec) -> Versions:
    """The earlier version of each source that has been edited since the comparison's rows were read from it."""
    project, config = store.project, store.project.config
    reads = [(pulled_under(store), label_source_versions(project))]
    if config.suite and spec.on == "suite":
        now = suite_versions(project, config.suite)
        recorded = store.tables.entries(SAMPLES, [RECORDED_SUITE])
        reads.append((read_under(store, recorded[0], now) if recorded else {}, now))
    if config.traffic:
        now = traffic_versions(project, config.traffic)
        for entry in _days_to_match(store, spec):
            reads.append((read_under(store, entry, now), now))
    return {name: then.get(name, "unread") for then, now in reads for name in now if then.get(name) != now[name]}


def _days_to_match(store: Store, spec: ComparisonSpec) -> list[Entry]:
    """The traffic that the decision uses, less the days of this source that no run will read again."""
    config = store.project.config
    if spec.on == "suite":
        entries = window_entries(store) if config.coverage.min_coverage else []
    else:
        parts = parts_of(store, spec) if spec.on == "traffic" else replayed_parts(store, spec)
        entries = store.tables.entries(SAMPLES, parts)
    first = traffic_part(config.project.start) if config.project.start else ""
    to_read = [entry for entry in entries if entry.part >= first and not entry.summary.get("pruned")]
    return [*to_read, *of_other_sources(store.project, entries)]


def parts_to_read(store: Store, spec: ComparisonSpec) -> list[str]:
    """What a run reads for the comparison, under the names of `sources/reads.py`."""
    config = store.project.config
    names = [entry.part for entry in _days_to_match(store, spec)] if config.traffic else []
    if spec.on != "traffic":
        names += [code_of(store, arm) for arm in (spec.baseline, spec.candidate) if arm in config.arms]
    return names + [RECORDED_SUITE] * (spec.on == "suite")


def _completed(store: Store, spec: ComparisonSpec, decision: Comparison, now: Versions) -> Versions:
    """The fingerprint of a decision by release 0.1.0, with what its list of files and the stored parts add to it."""
    then = {name: version for name, version in {**now, **unread_edits(store, spec)}.items() if name not in FIRST_INPUTS}
    then.pop("files of metrics and rules", None)
    if decision.decided_at and (labels_on(store, spec)["labelled_at"] > decision.decided_at).any():
        then.pop("labels given", None)
    if decision.trust and (decision.trust.status != "untrusted" or decision.decision == "PASS"):
        then.pop("calibration", None)
    sampled = {entry.digest for entry in store.tables.entries(SAMPLES, parts_of(store, spec))}
    if not sampled <= {file.digest for file in decision.files}:
        del then["rows"]
    return {**then, **decision.fingerprint}
