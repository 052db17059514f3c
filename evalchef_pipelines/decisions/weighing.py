"""From a comparison's rows to its decision: gathers the evidence, asks every rule, and resolves what they found."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalchef_pipelines.comparison import Comparison, Loaded
from evalchef_pipelines.comparison.evidence import Evidence, unmeasured
from evalchef_pipelines.comparison.experiments import read_design
from evalchef_pipelines.comparison.project import labelled_evidence
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.comparison.result import MODES_SECTION, PINS_DIFFER, ExtraSection, Measurement
from evalchef_pipelines.comparison.specs import settings_versions
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.config.plugins import load_function
from evalchef_pipelines.decisions.design import registered_design
from evalchef_pipelines.decisions.disputes import with_disputes
from evalchef_pipelines.decisions.project_rules import ProjectEvidence, findings_in_project
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.failures.project import growth_between
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.labels.storage import SYNTHETIC, all_labels, disputed_labels
from evalchef_pipelines.memo.catalogue import CODES, TOTALS
from evalchef_pipelines.model.finding import Finding, resolve
from evalchef_pipelines.monitoring.pairing import pairing_findings
from evalchef_pipelines.replay.deciding import replay_facts
from evalchef_pipelines.rules import conclude, findings_on_rows
from evalchef_pipelines.store import Store
from evalchef_pipelines.suite.gating import suite_facts

"""The key in `extras` of a comparison whose arms were judged under different pins."""


def weigh(store: Store, spec: ComparisonSpec, loaded: Loaded, versions: Mapping[str, str], run: str) -> Comparison:
    """`loaded` is from `replay.rows_for`. Embeddings and a model that sorts failures are charged to `run`."""
    pin, (given, labels) = current_pin(store), _gather(store, spec, loaded, run)
    evidence, replay, suite = given.evidence, given.replay, given.suite
    findings = _findings(store, given)
    if loaded.basis == "judge":
        disputes = disputed_labels(store)
        findings = with_disputes(findings, disputes, lambda: _findings(store, _gather(store, spec, loaded, run)[0]))

    findings += pairing_findings(store, spec, evidence.question, findings)
    figures = _figures_to_show(evidence, findings)
    extras = {**figures.extras, **replay.sections, **(suite.sections if suite else {})}
    figures = replace(figures, pin=pin.id, files=loaded.files, fingerprint=versions)
    if design := read_design(store, spec.name):
        status = registered_design(store, spec, design, figures, resolve(findings))
        extras["experiment"] = status.section(spec, design)
        if status.findings:  # the other rules have no say then, even to fail it
            findings = [*status.findings, *(finding for finding in findings if finding.effect == "note")]
    if resolve(findings) == "FAIL" and (modes := _failure_modes(store, spec, loaded, run)):
        extras[MODES_SECTION] = modes
    basis = "labels" if replay.marked.marks else figures.basis
    figures = replace(figures, basis=basis, labels_digest=labels or replay.marked.digest, extras=extras)
    return conclude(evidence.question, figures, findings)


def _failure_modes(store: Store, spec: ComparisonSpec, loaded: Loaded, run: str) -> ExtraSection | None:
    """While its rows stay the same, so does this section: new modes elsewhere are no reason for a new memo."""
    old = find_decision(store, spec.name)
    is_same = (
        old
        and old.files == loaded.files
        and old.fingerprint.get("settings") == settings_versions(store, spec).get("settings")
    )
    if old and is_same and MODES_SECTION in old.extras:
        return old.extras[MODES_SECTION]
    return growth_between(store, loaded.rows, run=run)


def _gather(store: Store, spec: ComparisonSpec, loaded: Loaded, run: str) -> tuple[ProjectEvidence, str | None]:
    """What the rules are given, and a digest of the labels in it."""
    replay = replay_facts(store, spec, loaded)
    evidence, labels = labelled_evidence(store, spec, replay.loaded, _is_settled)
    suite = suite_facts(store, spec, evidence.figures, run=run)
    synthetic = bool(labels) and SYNTHETIC in all_labels(store)["labeller"]
    has_scoring = current_pin(store).kind != "none"
    return ProjectEvidence(spec, evidence, findings_on_rows(evidence), replay, suite, has_scoring, synthetic), labels


def _is_settled(evidence: Evidence) -> bool:
    return resolve(findings_on_rows(evidence)) != "BLIND"


def _findings(store: Store, given: ProjectEvidence) -> list[Finding]:
    targets = () if given.evidence.scored.is_empty else given.spec.rules
    own = [finding for target in targets for finding in _ask_own_rule(store, target, given.evidence)]
    return [*findings_in_project(given), *own]


def _figures_to_show(evidence: Evidence, findings: Sequence[Finding]) -> Measurement:
    """No difference is shown unless a finding stands behind it."""
    codes, all_of, none = {finding.code for finding in findings}, evidence.figures, unmeasured(evidence.question)
    if codes & TOTALS.keys():
        return all_of
    if "protected_cases_alone" in codes:
        slices = tuple(part for part in all_of.slices if part.protected)
        shown = {name: getattr(all_of, name) for name in ("n", "paired", "basis", "trust", "examples")}
        return replace(none, slices=slices, **shown)
    if "pins_differ" in codes:
        return replace(none, extras={PINS_DIFFER: ExtraSection("Pins differ")})
    if "no_baseline" in codes:
        return none
    if "nothing_to_score" in codes:
        return replace(none, paired=all_of.paired, measures=evidence.speed_and_cost[0])
    return replace(
        none, paired=all_of.paired, measures=all_of.measures, unscored=all_of.unscored, deferred=all_of.deferred
    )


def _ask_own_rule(store: Store, target: str, evidence: Evidence) -> list[Finding]:
    rule = load_function(store.project, target)
    try:
        findings = list(rule(evidence) or ())
    except Exception as error:
        raise InputError(f'The rule "{target}" failed: {type(error).__name__}: {error}') from error
    if not all(isinstance(finding, Finding) and finding.code not in CODES for finding in findings):
        raise InputError(f'The rule "{target}" must yield only Findings, with codes that no built-in rule uses.')
    return findings
