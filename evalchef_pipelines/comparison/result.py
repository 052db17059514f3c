"""A comparison's result: all that `gate` prints and a memo shows. A memo computes nothing.

Rates and scores are 0 to 1, and a difference is candidate minus baseline. Sentences are plain text
that may quote users' arm names and slice values, so a renderer escapes them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from html import escape
from typing import Any, Literal

from evalchef_pipelines.model.finding import Decision as Decision
from evalchef_pipelines.model.finding import Finding
from evalchef_pipelines.model.scale import Scale
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.stats import Interval as Interval
from evalchef_pipelines.stats.risk_policy import EvidenceRule as EvidenceRule

Basis = Literal["scores", "checks", "judge", "labels", "calibration"]
Direction = Literal["regression", "improvement", "inconclusive"]
MarginStatus = Literal["held", "failed", "unresolved"]
Side = Literal["baseline", "candidate"]

EARLIER_RULE = "Release 0.1.0 decided this, by its own rule. It stands until its inputs change."

PINS_DIFFER = "pins"
"""The key in `Comparison.extras` of a comparison that was refused for that reason."""


@dataclass(frozen=True)
class ArmResult:
    arm: str
    rate: float | None = None
    """The pass rate or mean score, as scored."""
    interval: Interval | None = None
    n: int = 0
    """Scored rows in the comparison."""
    corrected_rate: Interval | None = None
    """What people would say, where labels were drawn from this arm alone."""
    distinct_requests: int | None = None
    """Among the scored rows, where their inputs are known."""


@dataclass(frozen=True)
class Margin:
    value: float
    status: MarginStatus = "unresolved"


@dataclass(frozen=True)
class Criterion:
    """One criterion of the rubric, or one check."""

    name: str
    n: int
    baseline_rate: float
    candidate_rate: float
    difference: Interval
    p_value: float
    """Holm-adjusted across the criteria."""
    direction: Direction
    margin: float | None = None
    """Its own, when it is protected."""


@dataclass(frozen=True)
class Grade:
    """The grades of one criterion. The two means are on its scale, and `difference` is a share of that scale."""

    name: str
    scale: Scale
    n: int
    baseline: Interval
    candidate: Interval
    difference: Interval
    p_value: float
    """Holm-adjusted with the criteria."""
    direction: Direction
    baseline_counts: tuple[int, ...]
    """The answers with each grade, from the worst up."""
    candidate_counts: tuple[int, ...]
    decides: bool = False


@dataclass(frozen=True)
class NotApplicable:
    """The share of each arm's answers to which a criterion does not apply."""

    name: str
    baseline: float
    candidate: float


@dataclass(frozen=True)
class Slice:
    column: str
    value: str
    n: int
    baseline_rate: float
    candidate_rate: float
    difference: Interval
    p_value: float
    """Holm-adjusted across the slices."""
    direction: Direction
    protected: bool = False


@dataclass(frozen=True)
class FailureKind:
    """How many rows of each arm failed in one way."""

    kind: str
    baseline: int
    candidate: int


@dataclass(frozen=True)
class Settle:
    """What would settle a BLIND. A figure is None where it does not apply or is not known."""

    text: str
    rows: int | None = None
    """More pairs, or more rows an arm when unpaired."""
    labels: int | None = None
    """More answers for a person to label."""
    usd: float | None = None
    days: int | None = None
    minutes: int | None = None
    """What the labels would take one person."""


@dataclass(frozen=True)
class Window:
    """The days of a traffic comparison, first and last included."""

    baseline: tuple[date, date]
    candidate: tuple[date, date]
    days_left: int = 0


@dataclass(frozen=True)
class JudgeTrust:
    """How far a model judge can be trusted, in general and on this comparison's rows."""

    text: str
    status: Literal["trusted", "unproven", "untrusted", "uncalibrated"] = "uncalibrated"
    kappa: Interval | None = None
    tpr: Interval | None = None
    tnr: Interval | None = None
    labels: int = 0
    """Labelled answers that count for this comparison."""
    labels_needed: int = 0
    """Labelled answers that the evidence rule asks for, in all."""
    audited: bool = False
    favours: Side | None = None
    """The arm that the judge scores higher than people do, beyond noise."""


@dataclass(frozen=True)
class HiddenLossRemedy:
    """The further labels that would rule out a loss as large as the margin."""

    text: str
    labels: int | None = None


@dataclass(frozen=True)
class Measure:
    """Latency or cost. `limit` caps the candidate's figure."""

    name: Literal["latency_p50", "latency_p95", "cost"]
    label: str
    unit: Literal["ms", "usd"]
    baseline: Interval
    candidate: Interval
    difference: Interval
    limit: float | None = None
    status: MarginStatus | None = None


@dataclass(frozen=True)
class PassK(Interval):
    """The chance that k runs of one item all pass, or a change in it."""

    k: int
    items: int
    """Those with at least k runs."""

    def to_dict(self) -> dict[str, float]:
        return {"k": self.k, **super().to_dict(), "items": self.items}


@dataclass(frozen=True)
class ArmReliability:
    arm: str
    pass_k: tuple[PassK, ...]
    """For k from 1, as scored, over the items that were run more than once."""
    unscored: int = 0
    """Their runs with no verdict, which are left out."""
    on: str | None = None
    """`suite` or `traffic`, outside a comparison."""

    def describe(self) -> str:
        first, last = self.pass_k[0], self.pass_k[-1]
        return (
            f"{self.arm}: pass^1 {first.estimate:.1%}, pass^{last.k} {last.estimate:.1%} "
            f"(likely {last.low:.1%} to {last.high:.1%}), as scored on {last.items:,} repeated items"
        )


@dataclass(frozen=True)
class Reliability:
    """An arm that answered each item once is None. It decides nothing."""

    baseline: ArmReliability | None
    candidate: ArmReliability | None
    difference: tuple[PassK, ...] = ()

    @property
    def arms(self) -> list[ArmReliability]:
        return [arm for arm in (self.baseline, self.candidate) if arm]


@dataclass(frozen=True)
class CountChange:
    """The mean of something that is counted in each row, such as the calls of one tool."""

    name: str
    baseline: Interval
    candidate: Interval
    difference: Interval
    p_value: float
    """Holm-adjusted across the counts, or across the tools."""
    moved: Literal["more", "fewer", "unclear"]


@dataclass(frozen=True)
class Conduct:
    """How an agent went about its work. It decides nothing."""

    unit: Literal["answer", "conversation"]
    counts: tuple[CountChange, ...]
    """`turns`, `tool_calls` and `tool_errors`."""
    tools: tuple[CountChange, ...]
    """Those that moved come first."""
    untested_tools: int = 0


@dataclass(frozen=True)
class ArmFeedback:
    responses: int
    response_rate: Interval
    score: Interval | None
    """From 0 to 1, among those who responded. For thumbs, the share that are up."""


@dataclass(frozen=True)
class Feedback:
    """What the app's own users said. They chose to respond, so it is no random sample, and it decides nothing."""

    baseline: ArmFeedback
    candidate: ArmFeedback
    response_difference: Interval
    difference: Interval | None
    direction: Direction = "inconclusive"


@dataclass(frozen=True)
class ChangedPart:
    """One of the columns that name an arm, where the two arms differ in it."""

    column: str
    baseline: str
    candidate: str


@dataclass(frozen=True)
class Attribution:
    """Whether retrieval or generation moved."""

    moved: Literal["retrieval", "generation", "both", "neither", "unknown"]
    text: str
    context_changed: float | None = None
    """The share of pairs whose retrieved passages differ."""
    same_context: Interval | None = None
    """The difference on pairs with the same passages."""
    changed_context: Interval | None = None


@dataclass(frozen=True)
class MetricResult:
    """A hard-target figure, such as accuracy or nDCG@10."""

    name: str
    n: int
    baseline: Interval
    candidate: Interval
    difference: Interval
    direction: Direction
    decides: bool = False


@dataclass(frozen=True)
class ClassRates:
    label: str
    support: int
    precision: Interval | None
    recall: Interval | None


@dataclass(frozen=True)
class Classification:
    """One arm's confusion matrix: `confusion[i][j]` counts reference `labels[i]` answered as `labels[j]`."""

    metric: str
    side: Side
    labels: tuple[str, ...]
    confusion: tuple[tuple[int, ...], ...]
    classes: tuple[ClassRates, ...]


@dataclass(frozen=True)
class Mix:
    """Unpaired arms saw different traffic; `standardised` is the difference at one shared mix."""

    column: str
    p_value: float
    standardised: Interval | None


@dataclass(frozen=True)
class ChangedAnswer:
    """A pair that got worse. Unpaired, a failing candidate row, with no baseline side. Long text is cut."""

    item: str
    input: str | None = None
    reference: str | None = None
    baseline_output: str | None = None
    candidate_output: str | None = None
    baseline_score: float | None = None
    candidate_score: float | None = None
    baseline_reason: str | None = None
    candidate_reason: str | None = None
    failure_kind: str | None = None


@dataclass(frozen=True)
class Previous:
    """The last stored result that rested on other evidence."""

    decision: Decision
    decided_at: datetime | None
    difference: Interval | None
    n: int
    changed: tuple[str, ...] = ()
    """The inputs that have changed since, as `fingerprint` names them."""
    margin: float | None = None


@dataclass(frozen=True)
class EvidenceFile:
    """One thing that the decision rests on.

    `table` and `part` name an entry of the store's index, and `digest` is that entry's. For `compare FILE`,
    `table` is "file", `part` is the file's name and `digest` its SHA-256.
    """

    table: str
    part: str
    digest: str
    pin: str | None = None


MODES_SECTION = "failure_modes"
"""The key in `extras` of a FAIL's failure modes."""


@dataclass(frozen=True)
class ExtraSection:
    """What a later stage adds to the memo: a title, sentences and an optional table of ready-made text."""

    title: str
    lines: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    """The figures behind the text, for scripts."""


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The two arms over all their rows. With nothing to measure yet, `difference` is None."""

    name: str
    baseline: ArmResult
    candidate: ArmResult
    margin: Margin
    on: Literal["table", "traffic", "suite", "replay"] = "table"
    basis: Basis = "scores"
    evidence: EvidenceRule | None = None
    """The evidence rule, when a judge scored the rows."""
    binary: bool = True
    """Whether the scores are pass or fail, so that `rate` is a pass rate and not a mean."""
    paired: bool = False
    n: int = 0
    """Scored pairs; unpaired, the scored rows of both arms."""
    clusters: int | None = None
    """Conversations or repeated items, where rows come in such groups."""
    confidence: float = 0.95
    """The level of `difference` and `corrected`. It is 0.999 while provisional."""
    difference: Interval | None = None
    """As scored."""
    corrected: Interval | None = None
    """As people would score it, from their labels alone."""
    weighed: Interval | None = None
    """The same, from the judge and the labels together. Its ends are where a PASS and a FAIL begin."""
    risk: float | None = None
    """Where a judge gave the scores: the chance that the loss is beyond the margin."""
    chance_of_loss: float | None = None
    """The chance that there is any loss."""
    passing_max_risk: float | None = None
    """The least `max_risk` at which a BLIND total would pass."""
    changed: float | None = None
    """The share of a judge's pairs whose text differs."""
    p_value: float | None = None
    mcnemar_p: float | None = None
    lost: int | None = None
    gained: int | None = None
    direction: Direction = "inconclusive"
    detectable: float | None = None
    """The smallest change that this many rows would find four times in five."""
    unscored: int = 0
    """Rows with no verdict, `deferred` among them."""
    deferred: int = 0
    provisional: bool = False
    window: Window | None = None
    trust: JudgeTrust | None = None


@dataclass(frozen=True, kw_only=True)
class Breakdowns:
    """Where the change lies."""

    criteria: tuple[Criterion, ...] = ()
    grades: tuple[Grade, ...] = ()
    not_applicable: tuple[NotApplicable, ...] = ()
    slices: tuple[Slice, ...] = ()
    failure_kinds: tuple[FailureKind, ...] = ()
    measures: tuple[Measure, ...] = ()
    reliability: Reliability | None = None
    conduct: Conduct | None = None
    feedback: Feedback | None = None
    changed_parts: tuple[ChangedPart, ...] = ()
    attribution: Attribution | None = None
    mix: Mix | None = None
    metrics: tuple[MetricResult, ...] = ()
    classification: tuple[Classification, ...] = ()
    examples: tuple[ChangedAnswer, ...] = ()
    extras: Mapping[str, ExtraSection] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """When a result was made, and from what."""

    rule: Literal["risk", "interval", "0.1.0"] = "0.1.0"
    """What decided the total: the risk rule, one interval at face value, or the rule of that release."""
    previous: Previous | None = None
    decided_at: datetime | None = None
    pin: str | None = None
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    """A digest of each thing whose change puts the decision out of date: pin, suite, arms, settings."""
    files: tuple[EvidenceFile, ...] = ()
    labels_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class Measurement(Provenance, Breakdowns, Totals):
    """A comparison before any rule has weighed it."""


@dataclass(frozen=True, kw_only=True)
class Resolution(JsonModel):
    """What the rules found, the decision that follows, and both in words. Release 0.1.0 stored no findings."""

    name: str
    decision: Decision
    findings: tuple[Finding, ...] = ()
    reasons: tuple[str, ...]
    """Plain sentences, the weightiest first. A memo leads with all of them."""
    next_step: str
    warnings: tuple[str, ...] = ()
    settle: Settle | None = None
    suspected_loss: bool = False
    """A BLIND in which a loss is likely."""
    labels_wanted: int = 0
    """More answers that people should label. 0 when it is settled, or when labels would not settle it."""
    hidden_loss: float | None = None
    """For a PASS on the judge's word: the largest loss, as a positive number, that the labels cannot rule out."""
    hidden_loss_remedy: HiddenLossRemedy | None = None
    provisional: bool = False

    def lines(self) -> list[str]:
        """For a terminal."""
        said = [*self.reasons, *(f"Note: {warning}" for warning in self.warnings)]
        if self.hidden_loss is not None:
            said.append(
                f"This rests on the judge: the labels leave room for a loss of {self.hidden_loss * 100:.1f} points."
            )
        heading = f"{self.decision:<7}{self.name}{' (provisional)' if self.provisional else ''}"
        return [heading, *(f"{'':<7}{line}" for line in [*said, f"Next: {self.next_step}"])]


@dataclass(frozen=True, kw_only=True)
class Comparison(Measurement, Resolution):
    """A decision and all that stands behind it."""

    @property
    def is_labelled(self) -> bool:
        """With no label, `corrected` can still be known: pairs of the same text need none."""
        return self.corrected is not None and (self.trust is None or self.trust.labels > 0)

    @property
    def is_by_earlier_rule(self) -> bool:
        """Only the weighing of a judge has changed since release 0.1.0."""
        return self.rule == "0.1.0" and self.trust is not None and self.evidence != "judge"

    def lines(self) -> list[str]:
        *said, next_step = super().lines()
        said += [f"{'':<7}{arm.describe()}." for arm in (self.reliability.arms if self.reliability else ())]
        return [*said, *[f"{'':<7}Note: {EARLIER_RULE}"] * self.is_by_earlier_rule, next_step]

    def _repr_html_(self) -> str:
        """A notebook shows the memo. The frame keeps its styles out of the notebook's."""
        from evalchef_pipelines.memo.decision import render_html

        frame = 'sandbox title="Decision memo" style="width:100%;height:40em;border:0"'
        return f'<iframe {frame} srcdoc="{escape(render_html(self))}"></iframe>'

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Comparison":
        from pydantic import TypeAdapter

        return TypeAdapter(Comparison).validate_python(stored)
