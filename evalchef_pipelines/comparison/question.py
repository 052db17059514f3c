"""What is being asked of two arms' rows.

The rows have `side` (`baseline` or `candidate`) and `score` (0 to 1, null with no verdict). Any other column of the
samples table is used where it is there, and so are `status`, `reason`, `failure_kind`, `human`, `drawn_in`, and
the columns whose names begin with the prefixes below.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from evalchef_pipelines.calibration.agreement import SLICE as SLICE
from evalchef_pipelines.calibration.result import Calibration
from evalchef_pipelines.comparison.left_out import LeftOut
from evalchef_pipelines.comparison.result import EvidenceRule, Window
from evalchef_pipelines.config.judging import Check
from evalchef_pipelines.model.pace import LabelPace
from evalchef_pipelines.model.scale import Scale
from evalchef_pipelines.stats import LEVEL, MAX_LABELS, MAX_RISK, PROVISIONAL_LEVEL, RiskPolicy

CRITERION = "criterion:"
GRADE = "grade:"
"""As it was given, and not as a share of its scale."""
EXEMPT = "exempt:"
"""True where the criterion does not apply."""
METRIC = "metric:"
ASIDE = "aside"
"""The column that is true where the deciding grade or metric does not apply. Such a row counts only for criteria."""


@dataclass(frozen=True)
class QueuedLook:
    """A point in a project's queue of labels at which the comparison is read again."""

    number: int
    size: int
    """Pairs, or rows in each arm, up to here."""
    waiting: int
    """The answers up to here that have no label."""
    takes_all: bool


@dataclass(frozen=True)
class Misses:
    """Of one arm's labelled answers that the judge passed on a criterion, how many people failed on it."""

    failed: int
    of: int


@dataclass(frozen=True)
class Question:
    baseline: str
    candidate: str
    name: str = "comparison"
    margin: float = 0.05
    on: Literal["table", "traffic", "suite", "replay"] = "table"
    basis: Literal["scores", "checks", "judge"] = "scores"
    """What gave the scores. Only a judge's are audited."""
    evidence: EvidenceRule = "audited"
    max_risk: float = MAX_RISK
    max_labels: int = MAX_LABELS
    candidates: int = 1
    """How many are held against this baseline at once."""
    metric: str | None = None
    """The metric or the graded criterion that the scores are, if they are one."""
    preferred_by: Literal["judge", "people"] | None = None
    """Who chose the better answer of each pair, if the scores are such choices."""
    classes: Sequence[str] = ()
    """The metrics whose outputs are class labels."""
    protect: Mapping[str, Sequence[str]] = field(default_factory=dict)
    protect_criteria: Mapping[str, float] = field(default_factory=dict)
    judged_criteria: Sequence[str] = ()
    """Those whose results are a judge's, and not a check's."""
    scales: Mapping[str, Scale] = field(default_factory=dict)
    is_automatic: bool = False
    """A swap opened it, so its settings are under `[monitoring]`."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """By the name of a `Measure`."""
    path_checks: Sequence[Check] = ()
    """The project's checks of tool calls."""
    rests_on_path: bool = False
    """Those are all that gives the score, or one of them is protected."""
    misses: Mapping[str, Sequence[Misses]] = field(default_factory=dict)
    """For each protected criterion that the judge reads: the baseline's, then the candidate's."""
    sequential: bool = False
    """Whether the rows were gathered until they decided, so that only a betting interval holds."""
    window: Window | None = None
    left_out: Sequence[LeftOut] = ()
    provisional: bool = False
    calibration: Calibration | None = None
    """From every valid label under this pin. Only the rows' own `human` column says anything of this difference."""
    until_decided: bool = False
    """The comparison is read again as its labels arrive, and each look is another chance to be wrong."""
    failed_on_labels: bool = False
    """An earlier attempt did, and none has passed since. An edit retires its labels, but not what they showed."""
    queue: Sequence[QueuedLook] | None = None
    """The looks that are drawn. A table has no queue."""
    labels_miss_rows: bool = False
    """Some rows came after the labels were drawn."""
    usd_per_row: float | None = None
    """What judging one more answer would cost."""
    pace: LabelPace = field(default_factory=LabelPace)

    @property
    def level(self) -> float:
        """Candidates share the chance of a false PASS: through `max_risk` where that decides, and else here."""
        level = PROVISIONAL_LEVEL if self.provisional else LEVEL
        return level if self.candidates == 1 or self.is_by_risk else 1 - (1 - level) / self.candidates

    @property
    def is_by_risk(self) -> bool:
        return self.basis == "judge" and self.evidence != "judge"

    @property
    def policy(self) -> RiskPolicy:
        max_risk = self.max_risk / (self.candidates if self.is_by_risk else 1)
        return RiskPolicy(self.margin, self.evidence, max_risk, self.max_labels, self.until_decided, self.level)

    @property
    def protected_slices(self) -> int:
        return sum(map(len, self.protect.values()))

    @property
    def criterion_tests(self) -> int:
        """A protected criterion with grades is tested twice."""
        return sum(1 + (name in self.scales) for name in self.protect_criteria)

    @property
    def processes(self) -> int:
        """The bets that run side by side under early stop."""
        return 1 + self.protected_slices + self.criterion_tests

    @property
    def is_on_grades(self) -> bool:
        return self.metric in self.scales

    @property
    def written_in(self) -> str:
        """Where its settings are."""
        return "table" if self.on == "table" else "monitoring" if self.is_automatic else "comparison"


def with_prefix(columns: Sequence[str], prefix: str) -> dict[str, str]:
    """Each name without the prefix, and its column."""
    return {column.removeprefix(prefix): column for column in columns if column.startswith(prefix)}
