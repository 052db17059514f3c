"""The stored decisions as one answer. It makes no call and decides nothing anew."""

from dataclasses import dataclass
from typing import Any

from evalchef_pipelines.comparison import Comparison, comparisons_of
from evalchef_pipelines.comparison.evidence import unmeasured
from evalchef_pipelines.comparison.label_draws import series_of
from evalchef_pipelines.comparison.loading import require_arms
from evalchef_pipelines.comparison.project import question_of
from evalchef_pipelines.comparison.question import Question
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.comparison.result import PINS_DIFFER, Decision, Resolution
from evalchef_pipelines.comparison.specs import find_comparisons, is_automatic
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.decisions.active import active_comparisons
from evalchef_pipelines.decisions.candidates import as_written
from evalchef_pipelines.decisions.inputs import changed_inputs
from evalchef_pipelines.decisions.lapses import lacks_approval, lapses
from evalchef_pipelines.errors import DECISION_CODES, ExitCode, InputError, suggest
from evalchef_pipelines.labels.plans import plans_of
from evalchef_pipelines.memo.sentences import put_in_words
from evalchef_pipelines.model.finding import EFFECTS, Finding, Remedy, resolve
from evalchef_pipelines.monitoring.acks import record_ack
from evalchef_pipelines.monitoring.drift import DriftAlarm, all_alarms, open_alarms
from evalchef_pipelines.monitoring.silence import why_monitoring_stopped
from evalchef_pipelines.monitoring.swaps import record_swaps, unopened_comparisons
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.replay.plan import replayed_parts
from evalchef_pipelines.rules import undecided
from evalchef_pipelines.serialising import NotebookView, json_fields
from evalchef_pipelines.store import QUALITY, Store
from evalchef_pipelines.store.damage import damaged_among, lost_files

_RUN = (Remedy("run"),)


@dataclass(frozen=True, kw_only=True)
class AlarmCase(Resolution):
    """An open drift alarm, as the gate reports it."""

    question: Question
    pin: str

    @staticmethod
    def of(alarm: DriftAlarm) -> "AlarmCase":
        question = Question(alarm.arm, alarm.arm, name=alarm.name, on="traffic")
        return AlarmCase(**vars(put_in_words(question, [alarm.finding])), question=question, pin=alarm.pin)

    def to_dict(self) -> dict[str, Any]:
        """`gate NAME --json` has the same fields whatever NAME is, so those of a measurement are here, empty."""
        plain = json_fields(unmeasured(self.question)) | json_fields(self)
        del plain["question"]
        return plain


@dataclass(frozen=True)
class Gate(NotebookView):
    comparisons: list[Comparison]
    alarms: list[DriftAlarm]
    warnings: tuple[str, ...] = ()
    """That monitoring has stopped. They change no decision."""

    @property
    def cases(self) -> list[Resolution]:
        return [*self.comparisons, *map(AlarmCase.of, self.alarms)]

    @property
    def decision(self) -> Decision:
        """Each case counts as one finding, since those that release 0.1.0 stored have none of their own."""
        return resolve(Finding(case.name, EFFECTS[case.decision]) for case in self.cases)

    @property
    def exit_code(self) -> ExitCode:
        refused = self.decision == "BLIND" and any(PINS_DIFFER in found.extras for found in self.comparisons)
        return ExitCode.PINS_DIFFER if refused else DECISION_CODES[self.decision]

    def to_dict(self) -> dict[str, Any]:
        comparisons = [comparison.to_dict() for comparison in self.comparisons]
        alarms = [alarm.to_dict() for alarm in self.alarms]
        return {"decision": self.decision, "comparisons": comparisons, "alarms": alarms, "warnings": [*self.warnings]}

    def case_to_dict(self) -> dict[str, Any]:
        """For a gate on one name."""
        return self.cases[0].to_dict() | {"warnings": [*self.cases[0].warnings, *self.warnings]}

    def lines(self) -> list[str]:
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        if not self.cases:
            return [
                *warnings,
                "BLIND  No comparison is open. `evalchef history` has any that were acknowledged or rolled back.",
                "Next: add a [[comparisons]] entry, or wait for a model swap.",
            ]
        overall = [f"Overall: {self.decision}."] * (len(self.cases) > 1)
        return [line for case in self.cases for line in case.lines()] + warnings + overall


@remembering()
def read_gate(store: Store, name: str | None = None) -> Gate:
    alarms = [alarm for alarm in open_alarms(store) if name in (None, alarm.name)]
    if name is None:
        specs = [*active_comparisons(store), *unopened_comparisons(store)]
    else:
        specs = [] if alarms else find_comparisons(store, name)
    warnings = tuple(f"Monitoring has stopped. {reason}" for reason in why_monitoring_stopped(store))
    return Gate(as_written(store, specs, [current_decision(store, spec) for spec in specs]), alarms, warnings)


def checked_gate(store: Store, name: str | None = None) -> Gate:
    """As `read_gate`, but a comparison that names an arm wrongly is an error and not a BLIND."""
    for spec in store.project.config.comparisons:
        if name in (None, spec.name, spec.written_name):
            require_arms(store, spec)
    return read_gate(store, name)


def current_decision(store: Store, spec: ComparisonSpec) -> Comparison:
    """The stored decision, or BLIND: there is none, what it rested on has changed, or it is a PASS that lapsed."""
    stored = find_decision(store, spec.name)
    if stored is None:
        return undecided(question_of(store, spec), Finding("not_run", "blind", remedies=_RUN))
    # First, since working out the inputs may read those files.
    if stored.decision == "PASS" and (damaged := _damaged_evidence(store, spec, stored)):
        finding = Finding("damaged_file", "blind", {"files": damaged}, (Remedy("repair"),))
        return undecided(question_of(store, spec), finding)
    if changed := changed_inputs(store, spec, stored):
        remedies = (Remedy("approve_rubric"),) if lacks_approval(store) else _RUN
        findings = [Finding("out_of_date", "blind", {"last": stored.decision, "changed": changed}, remedies)]
    else:
        findings = lapses(store, spec, stored) if stored.decision == "PASS" else []
    return undecided(question_of(store, spec), *findings) if findings else stored


def _damaged_evidence(store: Store, spec: ComparisonSpec, decision: Comparison) -> list[str]:
    """It reads the decision's own files and no others, so its cost does not grow with the project's age."""
    parts = {file.part for file in decision.files} | set(replayed_parts(store, spec))
    parts |= {plan["plan"] for plan in plans_of(store) if plan["series"] in series_of(spec)}
    pins, digests = {"", decision.pin, *(file.pin for file in decision.files)}, {file.digest for file in decision.files}
    entries = [one for one in store.tables.index(parts) if one.pin in pins and one.table_name != QUALITY.name]
    lost = [one.entry for one in lost_files(store) if one.entry.digest in digests]
    return [f"{one.table_name} {one.part}" for one in (*(each.entry for each in damaged_among(store, entries)), *lost)]


def acknowledge(store: Store, name: str, by: str) -> None:
    specs = comparisons_of(store)
    known = [*(spec.name for spec in specs if is_automatic(store, spec)), *(alarm.name for alarm in all_alarms(store))]
    if name not in known and any(name in (spec.name, spec.written_name) for spec in specs):
        raise InputError(f'"{name}" is a comparison that you wrote. To stop it counting, remove it from evalchef.toml.')
    if name not in known:
        raise InputError(
            f'There is no automatic comparison or drift alarm "{name}". {suggest(name, known, "There are")}'
        )
    record_ack(store, name, by)
    record_swaps(store)  # an acknowledged arm is what the later ones are held against
