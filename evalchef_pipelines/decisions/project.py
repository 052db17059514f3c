"""Decides each of a project's comparisons."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from evalchef_pipelines import replay
from evalchef_pipelines.comparison import Comparison, Loaded, comparisons_of, parts_of
from evalchef_pipelines.comparison.criteria import named_margins
from evalchef_pipelines.comparison.known_slices import require_slices
from evalchef_pipelines.comparison.loading import deciding_metric, protected_by, require_arms
from evalchef_pipelines.comparison.project import question_of
from evalchef_pipelines.comparison.register import find_decision, save_decision, stored_decision
from evalchef_pipelines.comparison.specs import is_automatic
from evalchef_pipelines.comparison.windows import traffic_by_day
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.config.plugins import load_function
from evalchef_pipelines.decisions.active import active_comparisons, open_comparisons
from evalchef_pipelines.decisions.candidates import close_pointless_queues, find_best, is_decided, write_decision_memo
from evalchef_pipelines.decisions.inputs import (
    changed_inputs,
    functions_of,
    is_closed_for_good,
    label_versions,
    used_versions,
)
from evalchef_pipelines.decisions.judge_record import record_audit
from evalchef_pipelines.decisions.label_queue import close_other_queues, weigh_and_ask
from evalchef_pipelines.decisions.weighing import weigh
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.judging.engine import track_checks
from evalchef_pipelines.memo import MemoPaths
from evalchef_pipelines.model.finding import Effect, Finding, Remedy
from evalchef_pipelines.model.versions import Versions
from evalchef_pipelines.monitoring.swaps import (
    record_swaps,
    unrecorded_swaps,
)
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.rules import undecided
from evalchef_pipelines.store import EARLIER_SAMPLES, Store, traffic_part
from evalchef_pipelines.store.used_files import function_files, function_files_version, note_function_files

UPDATABLE_INPUTS = frozenset({"labels", "labels given", "calibration", "rows"})
"""A change to these alone needs no run: `decide_again` takes it in."""


@dataclass(frozen=True)
class Decided:
    comparisons: list[Comparison]
    faults: list[str]
    """Of comparisons that cannot be made as they are written. Each is stored as BLIND, and the others go on."""


def decide(store: Store, spec: ComparisonSpec, *, draw_labels: bool = True, run: str | None = None) -> Comparison:
    old, run = find_decision(store, spec.name), run or f"decide/{store.today()}"
    if old and old.is_by_earlier_rule and not old.provisional and not changed_inputs(store, spec, old):
        own = [*functions_of(store, spec), *(check.function for check in store.project.config.checks if check.function)]
        if not all(function_files(store, target).was_called for target in own):
            with _tracking_functions(store, spec):  # only to see which files they use
                _weigh_rows(store, spec, old.fingerprint, False, run)
        return old
    # Before the rows: if they change in between, the decision is out of date, and not wrongly current.
    fingerprint = used_versions(store, spec)
    with _tracking_functions(store, spec):
        found = _weigh_rows(store, spec, fingerprint, draw_labels, run)
    if record_audit(store, spec, save_decision(store, found)):
        decide_again(store)  # the judge has lost `calibrated`, or regained it
    return stored_decision(store, spec.name)


@contextmanager
def _tracking_functions(store: Store, spec: ComparisonSpec) -> Iterator[None]:
    versions = {target: function_files_version(store, target) for target in functions_of(store, spec)}
    try:
        yield
    finally:
        for target, version in versions.items():
            note_function_files(store, target, version)


def _weigh_rows(store: Store, spec: ComparisonSpec, fingerprint: Versions, draw_labels: bool, run: str) -> Comparison:
    loaded = replay.rows_for(store, spec)
    track_checks(store, loaded.rows)
    if aside := _days_set_aside(store, spec, loaded):
        loaded = replace(loaded, warnings=(*loaded.warnings, aside))
    if not draw_labels:
        return weigh(store, spec, loaded, fingerprint, run)

    def weigh_now() -> Comparison:  # a new look may take over earlier labels
        return weigh(store, spec, loaded, {**fingerprint, **label_versions(store, spec)}, run)

    return weigh_and_ask(store, spec, loaded, weigh_now)


def _days_set_aside(store: Store, spec: ComparisonSpec, loaded: Loaded) -> Finding | None:
    """The days on which only an earlier source had these arms. They are the cause when an arm is left with no rows."""
    lacks_an_arm = loaded.rows["side"].n_unique() < 2
    earlier = store.tables.entries(EARLIER_SAMPLES, None if lacks_an_arm else parts_of(store, spec))
    if spec.on == "suite" or not earlier:
        return None
    present = {traffic_part(day): counts.keys() for day, counts in traffic_by_day(store).items()}
    arms = {spec.baseline, spec.candidate}
    days = {one.part for one in earlier if arms.intersection(one.summary["arms"]).difference(present.get(one.part, ()))}
    effect: Effect = "blind" if lacks_an_arm else "note"
    return Finding("earlier_source", effect, {"count": len(days)}, (Remedy("check_source"),)) if days else None


def decide_all(store: Store, run: str | None = None) -> Decided:
    decided, live, waiting = Decided([], []), active_comparisons(store), comparisons_of(store)
    swaps_are_recorded = not unrecorded_swaps(store)
    while waiting:
        spec = waiting.pop(0)
        old = find_decision(store, spec.name)
        is_history = old and not old.provisional and spec not in live
        if old and (is_history or is_closed_for_good(store, spec, old)):
            decided.comparisons.append(old)
            continue
        try:
            found = decide(store, spec, draw_labels=spec in live, run=run)
        except InputError as error:
            decided.faults.append(str(error))
            finding = Finding("cannot_be_made", "blind", {"error": str(error)}, (Remedy("mend"),))
            blind = undecided(question_of(store, spec), finding)
            found = save_decision(store, replace(blind, fingerprint=used_versions(store, spec)))
        decided.comparisons.append(found)
        had_passed = old is not None and old.decision == "PASS"
        is_on_traffic = spec.on == "traffic" or is_automatic(store, spec)
        if swaps_are_recorded and is_on_traffic and (found.decision == "PASS") != had_passed:
            record_swaps(store)  # whether an arm passed decides what the later ones are held against
            done, live = {one.name for one in decided.comparisons}, active_comparisons(store)
            waiting = [one for one in comparisons_of(store) if one.name not in done]
    for name in {spec.written_name for spec in live if spec.candidates}:
        find_best(store, name)
        close_pointless_queues(store, name)
    close_other_queues(store, open_comparisons(store))
    return decided


@remembering()
def decide_again(
    store: Store, only: list[ComparisonSpec] | None = None, *, draw_labels: bool = True
) -> list[Comparison]:
    """After new labels: the decisions that are otherwise up to date, and their memos."""
    found, swaps_are_recorded = [], not unrecorded_swaps(store)
    written: set[str] = set()
    for spec in open_comparisons(store):
        old = find_decision(store, spec.name) if only is None or spec in only else None
        if old is None or any(finding.code == "cannot_be_made" for finding in old.findings):
            continue  # labels do not mend a comparison's settings, and its fault must not hold up the others
        if set(changed_inputs(store, spec, old)) <= UPDATABLE_INPUTS:
            found.append(decide(store, spec, draw_labels=draw_labels))
            written.add(spec.written_name)
    for name in filter(partial(is_decided, store), written):
        find_best(store, name)
        if only is None:  # whoever names one candidate wants its rows
            close_pointless_queues(store, name)
        write_decision_memo(store, name)
    if swaps_are_recorded:
        record_swaps(store)
    return [stored_decision(store, one.name) for one in found]  # a later one's audit may have changed an earlier one


def write_memos(store: Store) -> dict[str, MemoPaths]:
    names = dict.fromkeys(spec.written_name for spec in comparisons_of(store))
    return {name: write_decision_memo(store, name) for name in names if is_decided(store, name)}


def check_comparisons(store: Store) -> list[str]:
    """For `doctor`. It raises on an arm, a rule or something to protect that is not there."""
    configured, pin = store.project.config.comparisons, current_pin(store)
    named_margins(store.project.config.monitoring.protect_criteria, pin.names, "evalchef.toml: [monitoring]")
    for spec in configured:
        require_arms(store, spec)
        protected_by(store, spec, pin)
        deciding_metric(store, spec, pin)
        require_slices(store, spec)
        for target in spec.rules:
            load_function(store.project, target)
    return [f"{spec.name}: {spec.candidate} against {spec.baseline}, on {spec.on}." for spec in configured]
