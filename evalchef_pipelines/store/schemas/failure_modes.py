"""Failure modes, and the failed answers in each."""

from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

import polars as pl

from evalchef_pipelines.model.records import RecordKind
from evalchef_pipelines.store.parts import day_of, origin_of
from evalchef_pipelines.store.schemas.table import KEY_COLUMNS, SAMPLE_KEY, Column, Table

if TYPE_CHECKING:
    from evalchef_pipelines.store.store import Store


@dataclass(frozen=True)
class FailureMode:
    id: str
    """It never changes, and is never given to another mode."""
    name: str
    description: str
    """A one-line test of whether a failure is of this mode."""
    generation: int
    """Modes that were proposed together have the same."""
    terms: dict[str, float] = field(default_factory=dict)
    """Of a cluster, the weight of each word. A model's mode has none."""
    check: str | None = None
    """For failures that no judge saw: the check or the kind, such as `timeout`."""
    merged_into: str | None = None
    is_dropped: bool = False
    is_edited: bool = False
    """A person has had a say in it, so it is never fitted again."""


@dataclass(frozen=True)
class ModeList:
    """Merged and dropped modes stay in it and keep their failures, so that they are not proposed again."""

    modes: tuple[FailureMode, ...] = ()
    issued: int = 0
    """How many ids have been given out."""
    through: date | None = None
    """The last day whose rows may have suggested one."""
    saw_suite: bool = False
    fitted_on: int = 0
    """How many failures the clusters were found among."""
    unexplained: float = 0.0
    """The lowest share of failures that had no mode, since the last proposal."""

    @property
    def live(self) -> list[FailureMode]:
        return [mode for mode in self.modes if not (mode.merged_into or mode.is_dropped)]

    def shown_as(self) -> dict[str, str]:
        """For each mode's id, that of the live mode which has its failures. A dropped mode has none."""
        live = {mode.id for mode in self.live}
        return {mode.id: to for mode in self.modes if (to := mode.merged_into or mode.id) in live}


@dataclass(frozen=True)
class SortedFailures:
    """One part's failures, as columns."""

    version: str
    pin: str
    ids: list[str]
    arms: list[str]
    repeats: list[int]
    modes: list[str | None]
    """As sorted, before any merge. Empty for one that fits no mode, and None for one that waits for the model."""

    def frame(self) -> pl.DataFrame:
        columns = {"id": self.ids, "arm": self.arms, "repeat": self.repeats, "sorted_as": self.modes}
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String) | {"repeat": pl.Int32})


MODE_LIST, MODE_LIST_NAME = RecordKind("state", ModeList), "failure_modes"
SORTED_FAILURES = RecordKind("sorted_failures", SortedFailures)

FAILURE_MODES = Table(
    "failure_modes",
    {
        **KEY_COLUMNS,
        "pin": Column(pl.String(), "Of the verdict that failed it.", False),
        "mode": Column(pl.String(), "The mode's id, which never changes. Null for a failure that no mode explains."),
        "name": Column(pl.String(), "The mode's name."),
        "description": Column(pl.String(), "Its one-line test."),
    },
    key=SAMPLE_KEY,
)


def mode_list(store: "Store") -> ModeList:
    return store.records.get(MODE_LIST, MODE_LIST_NAME) or ModeList()


def failure_mode_rows(store: "Store") -> pl.DataFrame:
    known, frames = mode_list(store), [FAILURE_MODES.empty()]
    shown_as, live = known.shown_as(), {mode.id: mode for mode in known.live}
    named = {
        name: pl.col("sorted_as").replace_strict(
            {own: getattr(live[to], key) for own, to in shown_as.items()}, default=None, return_dtype=pl.String
        )
        for name, key in (("mode", "id"), ("name", "name"), ("description", "description"))
    }
    for part, found in store.records.all(SORTED_FAILURES).items():
        place = {"origin": pl.lit(origin_of(part)), "day": pl.lit(day_of(part)), "pin": pl.lit(found.pin)}
        frames.append(FAILURE_MODES.complete(found.frame().drop_nulls("sorted_as").with_columns(**named, **place)))
    return pl.concat(frames)
