"""What one run is to do. It travels as Dagster tags, so the CLI, schedules and sensors all launch the same job."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalchef_pipelines.judging import Tally

JOB, TUNE_JOB = "pipeline", "tune"
SPENDS_TAG = "evalchef/spends"
"""On an asset that can spend, what it pays for."""

CAUSE_TAG, _CHARGED_TO, _LIMIT = "evalchef/cause", "evalchef/payer", "evalchef/limit"
_FIRST_DAY, _LAST_DAY = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_LONGEST_GAP = 14


class Group(StrEnum):
    """The asset groups."""

    TRAFFIC = "traffic"
    SUITE = "suite"
    SWAPS = "swaps"
    TRUST = "trust"
    DECISIONS = "decisions"
    WEEKLY = "weekly"


class Spends(StrEnum):
    JUDGE = "judge"
    OTHER = "other"


class Cause(StrEnum):
    ASKED = "asked"
    """A person named the days, in the UI or with `run --from`. They are read and judged whatever their state."""
    RUN = "run"
    """`evalchef run`: all that is due."""
    CATCH_UP = "catch_up"
    MODEL_SWAP = "model_swap"
    JUDGE_SWAP = "judge_swap"
    WEEKLY = "weekly"
    REFRESH = "refresh"
    """Labels or settings changed, and no row needs reading or judging."""


@dataclass(frozen=True)
class Work:
    cause: Cause
    groups: frozenset[Group]
    days: tuple[date, ...] = ()
    """The days that need something, in order. The run spans the first to the last."""
    withheld: frozenset[Spends] = frozenset()
    """Assets that spend on these are left out, at the cap or for want of an approval."""
    charged_to: str | None = None
    """The id that `run_usd` counts under. Default: the Dagster run's."""
    limit: int | None = None

    def includes(self, group: str | None, tags: Mapping[str, str]) -> bool:
        has_days = bool(self.days) or group != Group.TRAFFIC
        return group in self.groups and has_days and tags.get(SPENDS_TAG) not in self.withheld

    def tags(self) -> dict[str, str]:
        tags: dict[str, object] = {CAUSE_TAG: self.cause, _CHARGED_TO: self.charged_to, _LIMIT: self.limit}
        if self.days:
            tags |= {_FIRST_DAY: self.days[0], _LAST_DAY: self.days[-1]}
        return {name: str(value) for name, value in tags.items() if value is not None}


@dataclass(frozen=True)
class Launch:
    """How a run was launched, as its steps see it."""

    cause: Cause
    charged_to: str
    limit: int | None = None
    days: tuple[date, ...] = ()
    """Every day of the run's range, for the steps of traffic."""
    allow_scripts: bool = False
    """`evalchef tune run --allow-scripts`. It is no tag, so that nobody can give it from the UI."""
    progress: Callable[[int, int, str], None] | None = None
    notify: Callable[[str], None] = lambda line: None
    """Shows a line to whoever is watching the run."""
    judge_parts: "Callable[..., Tally] | None" = None
    """Stands in for `judging.judge_parts` where workers share the judging."""

    @classmethod
    def from_tags(cls, tags: Mapping[str, str], run_id: str) -> "Launch":
        limit = int(tags[_LIMIT]) if _LIMIT in tags else None
        # The runs of one backfill from the UI share one `run_usd`, and so does a run with its retries.
        charged_to = tags.get(_CHARGED_TO) or tags.get("dagster/backfill") or tags.get("dagster/root_run_id") or run_id
        return cls(Cause(tags.get(CAUSE_TAG, Cause.ASKED)), charged_to, limit, days_of_run(tags))

    @property
    def is_unattended(self) -> bool:
        return self.cause not in (Cause.ASKED, Cause.RUN)


def spans_of(days: Sequence[date]) -> list[tuple[date, ...]]:
    """Days in order, cut at each long gap. Dagster records every day of a run's range, needed or not."""
    cuts = [at for at in range(1, len(days)) if (days[at] - days[at - 1]).days > _LONGEST_GAP]
    return [tuple(days[first:end]) for first, end in pairwise([0, *cuts, len(days)])]


def days_of_run(tags: Mapping[str, str]) -> tuple[date, ...]:
    """Of a range, or of the one partition that the UI launched. None if the partitions are another asset's."""
    ends = [tags.get(name) or tags.get("dagster/partition", "") for name in (_FIRST_DAY, _LAST_DAY)]
    if not all(map(_DAY.fullmatch, ends)):
        return ()
    first, last = (date.fromisoformat(end).toordinal() for end in ends)
    return tuple(map(date.fromordinal, range(first, last + 1)))


def run_lock(run_id: str) -> str:
    """Held by each process that works on the run. A run that nobody holds has died."""
    return f"run/{run_id}"
