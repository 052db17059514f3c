"""The rules that need a project: on replays and on suites. `rules` has those that any table is held to."""

from collections.abc import Iterator
from dataclasses import dataclass

from evalchef_pipelines.comparison.evidence import Evidence
from evalchef_pipelines.config.comparison import PINNED, ComparisonSpec
from evalchef_pipelines.model.finding import Decision, Finding, Remedy, resolve
from evalchef_pipelines.replay.deciding import ReplayFacts
from evalchef_pipelines.replay.early_stop import Look
from evalchef_pipelines.replay.outcomes import Outcome, sameness
from evalchef_pipelines.rules import apply
from evalchef_pipelines.stats.difference import SIGNIFICANCE
from evalchef_pipelines.suite.gating import SuiteFacts, coverage_notes
from evalchef_pipelines.suite.result import Coverage

_COIN = 0.5
"""How often a judge that guesses agrees with itself."""


@dataclass(frozen=True)
class ProjectEvidence:
    spec: ComparisonSpec
    evidence: Evidence
    row_findings: list[Finding]
    """What `rules` found."""
    replay: ReplayFacts
    suite: SuiteFacts | None
    has_scoring: bool
    """Whether the project has a judge or a check."""
    has_synthetic_labels: bool

    @property
    def on_rows(self) -> Decision:
        return resolve(self.row_findings)


def findings_in_project(given: ProjectEvidence) -> list[Finding]:
    """A memo gives its reasons in this order."""
    first, last = apply((project_caveats, case_limits, paused), given), apply((coverage, power), given)
    if obstacle := _obstacle(given):
        return [*first, obstacle, *last]
    if (look := given.replay.last_look) and look.is_of_protected:
        return [*apply((project_caveats,), given), *_protected_cases_alone(given, look)]
    doubts = apply((dropped, stopped_early, order_matters, empty_answers), given)
    return [*first, *_unmarked(given), *given.row_findings, *doubts, *last]


def _protected_cases_alone(given: ProjectEvidence, look: Look) -> Iterator[Finding]:
    """They were asked first, and are no sample of the rest. So only their own slices' findings stand."""
    own = [finding for finding in given.row_findings if finding.code.startswith("protected_slice")]
    yield from own
    facts = {"count": look.cases, "of": given.replay.cases}
    if look.word != "STOP":
        yield Finding("paused", "blind", {"cases": look.cases, "of": given.replay.cases}, (Remedy("resume"),))
    elif not own:  # people's labels cleared the slice that the judge stopped for
        left = {"count": given.replay.cases - look.cases}
        yield Finding("stopped_early", "blind", left, (Remedy("remove_early_stop", left),))
    yield Finding("protected_cases_alone", "note", facts)


def _obstacle(given: ProjectEvidence) -> Finding | None:
    """Why there is no difference to show, where the project knows better than the rows do."""
    loaded, sides = given.replay.loaded, given.evidence.sides
    if not given.replay.marked.marks and (unmarked := next(_unmarked(given), None)):
        return unmarked  # the other cases alone would show no change, whatever became of these
    if given.replay.preferences is not None and given.replay.preferences.is_empty():
        remedy = _batch_wait(given) or Remedy("run_and_mend")
        return Finding("no_verdicts", "blind", {"kind": "preferences"}, (remedy,))
    if loaded.other_pin:
        return Finding("pins_differ", "blind", {"pin": loaded.other_pin}, (Remedy("backfill"),))
    if given.spec.baseline == PINNED and given.spec.on == "suite" and sides.before.is_empty():
        return Finding("no_baseline", "blind", remedies=(Remedy("pin_baseline"),))
    if given.has_scoring or sides.is_empty or loaded.rows["score"].count():
        return None
    facts = {}
    if sides.paired:
        both = sides.having("text_hash")
        facts = {"kind": "paired", "changed": both.before["output"].ne_missing(both.after["output"]).sum(), "n": both.n}
    return Finding("nothing_to_score", "blind", facts, (Remedy("add_scoring"),))


def _batch_wait(given: ProjectEvidence) -> Remedy | None:
    count = given.evidence.gaps.in_batch
    return Remedy("wait_for_batch", {"count": count}) if count else None


def _unmarked(given: ProjectEvidence) -> Iterator[Finding]:
    marked = given.replay.marked
    if given.on_rows == "BLIND" and marked.unmarked:
        count = {"count": marked.unmarked}
        yield Finding("unmarked_changes", "blind", count, (Remedy("mark_changes", count),))
    elif given.on_rows == "BLIND" and marked.unstable:
        yield Finding("varying_text", "blind", {"count": marked.unstable}, (Remedy("accept_variation"),))


def case_limits(given: ProjectEvidence) -> Iterator[Finding]:
    """The limits on how many repeated cases may get worse, change or vary."""
    spec, runs, marks, figures = given.spec, given.replay.runs, given.replay.marked.marks, given.evidence.figures
    if runs is None:
        return
    if spec.max_stable_regressions is not None and not figures.binary:
        yield Finding("graded_scores", "blind", remedies=(Remedy("use_verdicts"),))
    regressions, changes = runs.count(Outcome.REGRESSION), runs.count(Outcome.CHANGE)
    worse = sum(mark == "worse" for mark in marks.values())
    counts = {
        "max_stable_regressions": (regressions.standing + worse, (changes if worse else regressions).standing_p_value),
        "max_stable_changes": (changes.standing - len(marks), changes.standing_p_value),
        "max_unstable": (len(runs.unstable_in_candidate(sameness(spec))), 0.0),
    }
    incomplete = len(runs.items(Outcome.INCOMPLETE))
    for setting, (cases, p_value) in counts.items():
        if (limit := getattr(spec, setting)) is None:
            continue
        facts = {"kind": setting, "count": cases, "limit": limit, "p_value": p_value}
        if cases > limit and round(p_value, 9) <= SIGNIFICANCE:
            yield Finding("too_many_cases", "fail", facts, (Remedy("see_cases", {"setting": setting}),))
        elif cases > limit:
            yield Finding("cases_could_be_chance", "blind", facts, (Remedy("raise_repeats"),))
        elif cases + incomplete > limit and given.on_rows == "PASS":
            facts = {"setting": setting, "count": incomplete, "limit": limit}
            yield Finding("incomplete_cases", "blind", facts, (_batch_wait(given) or Remedy("complete_runs"),))


def paused(given: ProjectEvidence) -> Iterator[Finding]:
    look, cases = given.replay.last_look, given.replay.cases
    if look and look.word == "CONTINUE" and look.cases < cases and given.on_rows == "BLIND":
        yield Finding("paused", "blind", {"cases": look.cases, "of": cases}, (_batch_wait(given) or Remedy("resume"),))


def dropped(given: ProjectEvidence) -> Iterator[Finding]:
    """Among several candidates, one that the judge gave up on is not worth people's time."""
    look = given.replay.last_look
    if given.spec.candidates and look and look.word == "STOP" and given.on_rows == "BLIND":
        yield Finding("dropped", "blind", remedies=(Remedy("compare_alone"),))


def stopped_early(given: ProjectEvidence) -> Iterator[Finding]:
    """The judge's verdicts ended the spending, but the decision turns out to need more rows."""
    look, cases = given.replay.last_look, given.replay.cases
    needs_rows = any(remedy.facts.get("rows") for finding in given.row_findings for remedy in finding.remedies)
    if look and look.word != "CONTINUE" and look.cases < cases and given.on_rows == "BLIND" and needs_rows:
        left = {"count": cases - look.cases}
        yield Finding("stopped_early", "blind", left, (Remedy("remove_early_stop", left),))


def order_matters(given: ProjectEvidence) -> Iterator[Finding]:
    """A pairwise judge that goes by position gives only ties, and ties would pass."""
    pairs = given.replay.preferences
    if pairs is not None and given.on_rows == "PASS" and given.evidence.figures.basis == "judge":
        flipped, judged = len(pairs.filter(consistent=False)), pairs["consistent"].count()
        if flipped > _COIN * judged:
            yield Finding("order_matters", "blind", {"flipped": flipped, "judged": judged}, (Remedy("stronger_judge"),))


def empty_answers(given: ProjectEvidence) -> Iterator[Finding]:
    for side in ("baseline", "candidate") if given.on_rows == "PASS" and given.spec.on != "traffic" else ():
        outputs = given.replay.loaded.rows.filter(side=side)["output"].fill_null("").str.strip_chars()
        if 2 * (outputs == "").sum() > len(outputs):
            yield Finding("empty_answers", "blind", {"kind": side}, (Remedy("check_the_arm"),))


def coverage(given: ProjectEvidence) -> Iterator[Finding]:
    suite = given.suite
    if suite and not suite.cases:
        yield Finding("no_usable_cases", "blind", remedies=(Remedy("run"),))
    if suite is None or suite.coverage is None:
        return
    found, least = suite.coverage, suite.min_coverage
    if least is not None and not isinstance(found, Coverage):
        yield Finding("coverage_unknown", "blind", {"least": least}, (Remedy("mend_coverage", {"error": str(found)}),))
    elif least is not None and isinstance(found, Coverage) and found.coverage.estimate < least:
        remedy = Remedy("record_answers", {"count": suite.unanswered}) if suite.unanswered else Remedy("mine_cases")
        yield Finding("low_coverage", "blind", {"coverage": found.coverage.estimate, "least": least}, (remedy,))


def power(given: ProjectEvidence) -> Iterator[Finding]:
    suite = given.suite
    if suite and suite.power and suite.min_power and suite.power.power.estimate < suite.min_power:
        facts = {"loss": suite.power.effect, "power": suite.power.power.estimate, "least": suite.min_power}
        yield Finding("low_power", "blind", facts, (Remedy("add_cases"),))


def project_caveats(given: ProjectEvidence) -> Iterator[Finding]:
    if given.suite and given.suite.coverage:
        yield from coverage_notes(given.suite.coverage)
    yield from given.replay.loaded.warnings
    if given.has_synthetic_labels:
        yield Finding("synthetic_labels", "note")
