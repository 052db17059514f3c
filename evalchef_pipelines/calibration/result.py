"""How well the judge agrees with people."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from evalchef_pipelines import wording
from evalchef_pipelines.serialising import JsonModel, NotebookView
from evalchef_pipelines.stats import Agreement, Interval, JudgeStanding

Status = Literal["trusted", "unproven", "untrusted"]

REVOKED = (
    "In its audits, people's labels were further from this judge than the risk rule allows for, "
    "so nothing passes on its calibration alone."
)

_RATES = {
    "tpr": "Good answers that it passes (TPR)",
    "tnr": "Bad answers that it fails (TNR)",
    "ppv": "Its passes that are good (PPV)",
    "npv": "Its fails that are bad (NPV)",
    "accuracy": "Verdicts that people share",
    "corrected_rate": "Pass rate, as people would score it",
}


@dataclass(frozen=True)
class Weakness:
    """Where the judge errs. A miss is a bad answer passed; a false alarm is a good answer failed."""

    error: Literal["miss", "false_alarm"]
    column: str
    """A slice's column, or `criterion`."""
    value: str
    errors: int
    labels: int
    rate: Interval
    p_value: float
    """Against the other labelled rows, Holm-adjusted."""
    flagged: bool

    def describe(self) -> str:
        errors = "misses" if self.error == "miss" else "false alarms"
        return f"More {errors} than elsewhere on {self.column} = {self.value}: {self.errors} of {self.labels} labels."


@dataclass(frozen=True)
class UnvaryingLabeller:
    """Someone who gave every answer the same verdict, where the judge gave both."""

    labeller: str | None
    """None in a table that names no labeller."""
    verdict: str
    labels: int
    judge_differs: int

    def describe(self) -> str:
        who = f"All {self.labels:,} labels" + (f" by {self.labeller}" if self.labeller else "")
        return (
            f'{who} say "{self.verdict}", though the judge differs on {self.judge_differs:,} of them. '
            "Labels that never vary may have been given without reading: have a second person label some."
        )


@dataclass(frozen=True)
class AuditResult:
    comparison: str
    baseline: str
    candidate: str
    day: date
    """When it was last decided."""
    labels: int
    """Answers."""
    judge: Interval
    """The difference, as scored."""
    people: Interval
    """The difference by the labels alone."""

    def line(self) -> str:
        figures = f"judge {wording.change(self.judge.estimate)}, people {wording.likely_change(self.people)}"
        return f"{self.day}  {self.comparison}: {figures}, on {wording.count(self.labels, 'label')}"


@dataclass(frozen=True, kw_only=True)
class GradeFigures(JsonModel):
    """Empty unless both the judge and people gave grades."""

    scale: tuple[float, float] | None = None
    grades: int = 0
    """The labels that have a grade."""
    weighted_kappa: Interval | None = None
    """With quadratic weights."""
    offset: Interval | None = None
    """The judge's grade minus people's, on average."""
    corrected_mean: Interval | None = None
    """The mean grade that people would give the rows that the labels were drawn from."""

    def grade_lines(self) -> list[str]:
        figures = [
            ("Weighted kappa of the grades", self.weighted_kappa, ".2f"),
            ("Its grade minus people's (offset)", self.offset, "+.2f"),
            ("Mean grade, as people would give it", self.corrected_mean, ".2f"),
        ]
        return [_figure_line(meaning, figure, style) for meaning, figure, style in figures if figure]


@dataclass(frozen=True)
class CriterionCalibration(GradeFigures, NotebookView):
    """The same figures for one criterion. Its status rests on `weighted_kappa` where there is one, else on `kappa`."""

    name: str
    status: Status = "unproven"
    min_kappa: float = 0.4
    labels: int = 0
    unmarked: int = 0
    """Labelled answers that say nothing of it. Each interval allows for their going either way."""
    kappa: Interval | None = None
    tpr: Interval | None = None
    tnr: Interval | None = None
    corrected_rate: Interval | None = None
    counts: dict[str, int] = field(default_factory=dict)
    is_random: bool = True
    """False when no plan drew its labels."""

    def describe(self) -> str:
        return " ".join(filter(None, (self._finding(), self.misses(), self._left_open())))

    def misses(self) -> str:
        if not (missed := self.counts.get("fp")):
            return ""
        return f"It passed {missed:,} of the {missed + self.counts['tn']:,} answers that people failed on {self.name}."

    def _finding(self) -> str:
        kappa, opening = self.weighted_kappa or self.kappa, f"On {self.name} the judge is {self.status}:"
        if not self.labels:
            return f"{opening} no label speaks of it yet."
        if kappa is None:
            return f"{opening} its {self.labels:,} labels do not cover both passes and fails."
        if self.status == "untrusted" and kappa.high >= self.min_kappa:
            return f"{opening} its grades follow people's, but it disagrees with them on what passes."
        basis = f"{self.grades:,} grades its weighted" if self.weighted_kappa else f"{self.labels:,} labels its"
        return (
            f"{opening} on {basis} kappa is {kappa.estimate:.2f}, likely {kappa.low:.2f} to {kappa.high:.2f}. "
            f"It must show {self.min_kappa:g}{'' if self.is_random else ' on labels drawn at random'}."
        )

    def _left_open(self) -> str:
        if not (self.unmarked and self.labels and self.status == "unproven"):
            return ""
        return (
            f"It is not marked on {wording.count(self.unmarked, 'other labelled answer')}, which could go either way."
        )

    def lines(self) -> list[str]:
        return [self.describe(), *self.grade_lines(), *_rate_lines(self), *_count_lines(self.counts)]


@dataclass(frozen=True)
class Calibration(GradeFigures, NotebookView):
    rows: int = 0
    """The judged rows that the labels were drawn from."""
    labels: int = 0
    status: Status = "unproven"
    min_kappa: float = 0.4
    kappa: Interval | None = None
    tpr: Interval | None = None
    tnr: Interval | None = None
    ppv: Interval | None = None
    npv: Interval | None = None
    mcc: Interval | None = None
    accuracy: Interval | None = None
    corrected_rate: Interval | None = None
    """It holds only for the rows that the labels were drawn from."""
    judge_rate: float | None = None
    """The pass rate of those rows, as scored."""
    confusion: dict[str, float] = field(default_factory=dict)
    """`tp`, `fp`, `fn` and `tn`, as shares of all rows. A positive is a pass."""
    counts: dict[str, int] = field(default_factory=dict)
    """The same cells, as counts of labels."""
    weaknesses: tuple[Weakness, ...] = ()
    labellers: Agreement | None = None
    """Between people, on rows that two of them labelled."""
    unvarying: tuple[UnvaryingLabeller, ...] = ()
    disputed: int = 0
    """Texts on which as many people gave one verdict as the other."""
    pin: str | None = None
    days: tuple[date, date] | None = None
    expired: bool = False
    """There are labels, and all are older than `valid_days`."""
    unplanned: int = 0
    """Labels that no plan drew."""
    record: tuple[AuditResult, ...] = ()
    """Each comparison that people audited under this pin, oldest first."""
    revoked: bool = False
    """The record contradicts the risk rule's prior, so `evidence = "calibrated"` needs an audit."""
    warnings: tuple[str, ...] = ()
    criteria: tuple[CriterionCalibration, ...] = ()
    """Each criterion has a status of its own, which `status` says nothing of."""

    @property
    def untrusted_criteria(self) -> list[str]:
        return [one.name for one in self.criteria if one.status == "untrusted"]

    def status_of(self, criterion: str) -> Status:
        return next((one.status for one in self.criteria if one.name == criterion), "unproven")

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "untrusted_criteria": self.untrusted_criteria}

    def standing(self) -> JudgeStanding:
        youden = self.tpr.estimate + self.tnr.estimate - 1 if self.tpr and self.tnr else None
        return JudgeStanding(youden, self.labels, untrusted=self.status == "untrusted", revoked=self.revoked)

    def describe(self) -> str:
        """The overall status, then each criterion that does not earn as much."""
        said = [self._overall()]
        for one in self.criteria:
            if one.status == "untrusted" and (self.status != "untrusted" or len(self.criteria) > 1):
                said += [f"On {one.name} it is untrusted.", one.misses()]
        if self.status == "trusted" and (unproven := [one.name for one in self.criteria if one.status == "unproven"]):
            said.append(f"It is not yet proven on these criteria: {', '.join(unproven)}.")
        return " ".join(filter(None, said))

    def _overall(self) -> str:
        if self.expired:
            return "The judge's calibration has expired: every label is too old to count."
        if not self.labels:
            return "The judge has not been checked against people's labels."
        if self.kappa is None:
            return f"The judge is unproven: its {self.labels:,} labels do not cover both its passes and its fails."
        if self.disputed and self.status == "unproven":
            return f"The judge is unproven: people dispute {self.disputed:,} of the labels."
        where = " on labels drawn at random" if self.status == "unproven" and self.unplanned else ""
        overall = " overall" if any(one.status != self.status for one in self.criteria) else ""
        kind = "kappa" if self.counts else "weighted kappa"
        return (
            f"The judge is {self.status}{overall * (self.status == 'trusted')}: on {self.labels:,} labels "
            f"its agreement with people ({kind}) is "
            f"{self.kappa.estimate:.3f}, likely {self.kappa.low:.2f} to {self.kappa.high:.2f}. "
            f"It must show {self.min_kappa:g}{where}."
        )

    def lines(self) -> list[str]:
        lines = [self.describe(), *self.grade_lines(), *_rate_lines(self)]
        if self.judge_rate is not None:
            days = f", {self.days[0]} to {self.days[1]}" if self.days else ""
            lines.append(
                f"  {'Pass rate, as the judge scored it':<38}{self.judge_rate:7.1%}  ({self.rows:,} rows{days})"
            )
        lines += _count_lines(self.counts)
        if any(one.labels for one in self.criteria) and (len(self.criteria) > 1 or self.criteria[0].scale):
            lines += [line for one in self.criteria for line in (one.describe(), *one.grade_lines())]
        if self.labellers:
            lines.append(
                f"People agree with each other on {self.labellers.rate.estimate:.0%} of {self.labellers.n:,} rows."
            )
        if self.record:
            lines += ["Its record in audited comparisons:", *(f"  {audit.line()}" for audit in self.record)]
        lines += [REVOKED] * self.revoked
        return [*lines, *(found.describe() for found in self.weaknesses if found.flagged), *self.warnings]


def _figure_line(meaning: str, figure: Interval, style: str) -> str:
    return f"  {meaning:<38}{format(figure.estimate, style):>7}  ({figure.low:{style}} to {figure.high:{style}})"


def _rate_lines(found: Calibration | CriterionCalibration) -> list[str]:
    rates = {meaning: getattr(found, name, None) for name, meaning in _RATES.items()}
    return [_figure_line(meaning, rate, ".1%") for meaning, rate in rates.items() if rate]


def _count_lines(counts: dict[str, int]) -> list[str]:
    cells = "  Labels: {tp:,} both pass, {tn:,} both fail, {fp:,} misses, {fn:,} false alarms."
    return [cells.format(**counts)] if counts else []
