"""What to decide: `[[comparisons]]` and `[[metrics]]`."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from evalchef_pipelines.config.criteria import Margins
from evalchef_pipelines.config.replay import ReplayOptions
from evalchef_pipelines.config.section import ConfigTable

PINNED = "pinned"
"""The arm that `baseline set` saves."""
MOST_CANDIDATES = 30


class ComparisonSpec(ReplayOptions):
    """Is the candidate worse than the baseline?"""

    name: str = Field(min_length=1, max_length=120)
    """Names the memo, and the comparison in `gate`."""
    on: Literal["traffic", "suite", "replay"] = "traffic"
    """Which rows to compare. `replay` sends sampled traffic through `[arms]`."""
    baseline: str
    """The arm that you have. On a suite, `pinned` means the answers saved by `baseline set`."""
    candidate: str = ""
    """The arm that you are considering."""
    candidates: tuple[str, ...] = Field((), max_length=MOST_CANDIDATES)
    """Several, in place of `candidate`. They share one memo, and the comparison passes when any of them does."""
    margin: float = Field(0.05, gt=0, lt=1)
    """The largest loss that you accept, as a rate: 0.05 is five points."""
    evidence: Literal["audited", "calibrated", "labels", "judge"] = "audited"
    """How far a judge's verdicts are taken on trust."""
    max_risk: float = Field(0.05, gt=0, lt=1)
    """With a judge: the chance of a loss beyond the margin that you accept."""
    max_labels: int = Field(400, ge=0)
    """With a judge: people are asked to label no more answers than this."""
    window_days: int = Field(7, ge=1)
    """Days of traffic from the swap."""
    swap_day: date | None = None
    """The window's first day. Default: the day on which the candidate took a share of traffic."""
    baseline_days: tuple[date, date] | None = None
    """The baseline's first and last day. With `candidate_days`, an arm can be compared with its own past."""
    candidate_days: tuple[date, date] | None = None
    """The candidate's first and last day."""
    protect: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Slices that must not get worse whatever the total, such as `{ criticality = "high" }`."""
    protect_criteria: Margins = Field(default_factory=dict)
    """Criteria or checks that must not get worse whatever the total, each with its margin: `{ Safety = 0.01 }`."""
    metric: str | None = None
    """The `[[metrics]]` entry or graded criterion that decides. Default: the verdicts, or else the first metric."""
    max_latency_p50_ms: float | None = Field(None, gt=0)
    """The candidate fails when its median latency is above this beyond noise."""
    max_latency_p95_ms: float | None = Field(None, gt=0)
    """The same for the slowest one answer in twenty."""
    max_cost_usd: float | None = Field(None, gt=0)
    """The same for the mean cost of an answer."""
    rules: tuple[str, ...] = ()
    """Your own rules, each `module:function`. One can fail a comparison or make it BLIND, but never pass it."""

    @field_validator("protect", mode="before")
    @classmethod
    def _one_value_or_several(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        listed = {column: values if isinstance(values, list | tuple) else [values] for column, values in table.items()}
        return {
            column: [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
            for column, values in listed.items()
        }

    @model_validator(mode="after")
    def _names_its_candidates(self) -> Self:
        if bool(self.candidate) == bool(self.candidates):
            raise ValueError('set either candidate = "new", or candidates = ["b", "c"] for several.')
        if len({*self.candidates}) < len(self.candidates) or self.baseline in self.candidates:
            raise ValueError("candidates must name each arm once, and not the baseline.")
        return self

    def one_for_each_candidate(self) -> list[Self]:
        """Each is asked, judged and decided as any comparison is. It keeps `candidates`, to know its rivals."""
        own = [{"name": f"{self.name}.{arm}", "candidate": arm} for arm in self.candidates]
        return [self.model_copy(update=update) for update in own] or [self]

    @property
    def written_name(self) -> str:
        """That of its entry in the settings, which several candidates share."""
        return self.name.removesuffix(f".{self.candidate}") if self.candidates else self.name

    @model_validator(mode="after")
    def _has_criteria_to_protect(self) -> Self:
        if self.protect_criteria and self.pairwise:
            raise ValueError("pairwise judging gives no criteria. Put protect_criteria in a comparison without it.")
        return self

    @model_validator(mode="after")
    def _days_make_sense(self) -> Self:
        spans = [span for span in (self.baseline_days, self.candidate_days) if span]
        if len(spans) == 1:
            raise ValueError("baseline_days and candidate_days go together. Set both, or neither.")
        if any(first > last for first, last in spans):
            raise ValueError("a range of days is [first, last]. Swap the two dates.")
        if (spans or self.swap_day) and self.on == "suite":
            raise ValueError('a suite has no days. Remove them, or set on = "traffic".')
        return self

    @property
    def compares_rows_with_themselves(self) -> bool:
        if self.baseline != self.candidate or self.on == "replay":
            return False
        before, after = self.baseline_days, self.candidate_days
        return before is None or after is None or (before[0] <= after[1] and after[0] <= before[1])


class Metric(ConfigTable):
    """A figure computed from each row's output and reference. It needs no rubric and no labels."""

    type: Literal["accuracy", "recall", "precision", "mrr", "map", "ndcg", "python"]
    """`accuracy` is for class labels; `python` is your own; the rest are for ranked ids."""
    k: int | None = Field(None, ge=1)
    """For ranked ids: how many of them count."""
    function: str | None = None
    """For `python`: a `module:function` that takes a row as a dict, and gives a number from 0 to 1, or None."""
    name: str | None = None
    """Default: the type, with `@k`; or the function's name."""

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        if (self.type == "python") != (self.function is not None):
            raise ValueError('type = "python" and function = "module:function" go together.')
        if self.k is not None and self.type in ("accuracy", "python"):
            raise ValueError(f"k is for ranked ids, and means nothing to {self.type}. Remove it.")
        return self

    @property
    def label(self) -> str:
        plain = self.function.partition(":")[2] if self.function else self.type
        return self.name or (f"{plain}@{self.k}" if self.k else plain)
