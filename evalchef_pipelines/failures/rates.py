"""How common each mode is, and whether that moved. Only rows that suggested no mode are counted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, Literal, cast

import polars as pl

from evalchef_pipelines import wording
from evalchef_pipelines.failures.sorting import Sorting
from evalchef_pipelines.model.inputs import question_of
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.stats import SIGNIFICANCE, Interval, Rows, holm, pass_rate, unpaired_difference
from evalchef_pipelines.store.schemas.failure_modes import ModeList

_EXAMPLES = 3
_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class ModeTrend:
    before: Interval
    after: Interval
    change: Interval
    direction: Literal["grew", "fell", "unclear"]
    """After Holm's correction across the modes."""

    def describe(self) -> str:
        said = "no clear change" if self.direction == "unclear" else self.direction
        return f"{wording.percent(self.before.estimate)} to {wording.percent(self.after.estimate)}: {said}"


@dataclass(frozen=True)
class ModeRate:
    id: str
    name: str
    description: str
    rate: Interval
    """As a share of all answers."""
    count: int
    """The failures behind `rate`."""
    notes: int
    """The answers of this mode on which a person left a note, whatever the judge said."""
    examples: list[dict[str, Any]]
    trend: ModeTrend | None = None


@dataclass(frozen=True)
class Failures(JsonModel):
    modes: list[ModeRate]
    unexplained: Interval | None
    """The share of all answers that fail and fit no mode."""
    rows: int
    """The answers that were counted."""
    basis: Literal["scores", "labels"]
    between: str
    """What a trend compares."""
    unsorted: int = 0
    """Failures that wait for the model. Those that are sorted stand in for them."""
    usd: float = 0.0
    proposed: tuple[str, ...] = ()
    unlabelled: int = 0
    """Where labels are counted: the drawn answers that have none yet."""

    @property
    def grown(self) -> list[ModeRate]:
        found = [
            (mode.trend.change.estimate, mode) for mode in self.modes if mode.trend and mode.trend.direction == "grew"
        ]
        return [mode for _, mode in sorted(found, key=lambda pair: -pair[0])]

    def method(self) -> str:
        by = "as scored" if self.basis == "scores" else "by people's labels"
        waiting = f" {wording.count(self.unsorted, 'failure')} could not be sorted yet." * bool(self.unsorted)
        if self.unlabelled:
            waiting += (
                f" Still to label: {self.unlabelled:,}. If those were passed over for looking fine, these shares are "
                "too high."
            )
        waiting = f" An answer counts under one mode only.{waiting}"
        return f"Shares of all answers, {by}, counted on {self.rows:,} that suggested no mode.{waiting}"

    def lines(self) -> list[str]:
        if self.unexplained is None:
            return ["No answer has a verdict or a label to count yet."]
        lines = []
        for mode in self.modes:
            new = " (new)" * (mode.id in self.proposed)
            lines += [
                f"{mode.id:<5}{mode.name}{new}",
                f"     {wording.bracketed(mode.rate, '.1%')}. {mode.description}",
            ]
            lines += [f"     {self.between}, {mode.trend.describe()}."] if mode.trend else []
            for one in mode.examples[:2]:
                who, said = ("Note", one["note"]) if one["note"] else ("Why", one["reason"])
                lines.append(f"     {who}: {wording.shorten(said)}  [{one['id']}]")
        lines.append(
            f"{'Other failures' if lines else 'Failures, too few or too varied for a mode'}: "
            f"{wording.bracketed(self.unexplained, '.1%')}."
        )
        return [*lines, self.method() + f" It cost {wording.dollars(self.usd)}." * bool(self.usd)]


def count_failures(sorting: Sorting, *, arm: str | None = None, top: int | None = None) -> Failures:
    """The trend is of the last seven days against those before."""
    rows = sorting.rows.filter(arm=arm) if arm is not None else sorting.rows
    last = cast(date | None, rows["day"].max())
    is_after = pl.col("day") > last - timedelta(days=7) if last else pl.lit(True)
    found = _failures(sorting, rows, (rows.filter(~is_after), rows.filter(is_after)), "In the last seven days")
    return replace(found, modes=found.modes[:top])


def compare_failures(sorting: Sorting, sides: pl.DataFrame, between: str, *, top: int | None = None) -> Failures:
    """`sides` are a comparison's rows. The rates are the candidate's, and the modes that grew come first."""
    key = ["part", "id", "arm", "repeat"]
    before, after = (
        sorting.rows.join(sides.filter(side=side), on=key, how="semi") for side in ("baseline", "candidate")
    )
    found = _failures(sorting, after, (before, after), between)
    return replace(found, modes=[*found.grown, *(mode for mode in found.modes if mode not in found.grown)][:top])


def _failures(sorting: Sorting, rows: pl.DataFrame, sides: tuple[pl.DataFrame, pl.DataFrame], between: str) -> Failures:
    counted, live = _counted(rows, sorting.modes), sorting.modes.live
    basis: Literal["scores", "labels"] = "scores" if sorting.rows["passed"].count() else "labels"
    if counted.is_empty():
        return Failures([], None, 0, basis, between)
    trends = mode_trends(_counted(sides[0], sorting.modes), _counted(sides[1], sorting.modes), [one.id for one in live])
    modes = [
        ModeRate(
            mode.id,
            mode.name,
            mode.description,
            pass_rate(_share(counted, mode.id)),
            len(counted.filter("failed", mode=mode.id)),
            (own := rows.filter(mode=mode.id))["note"].count(),
            _examples(own),
            trends.get(mode.id),
        )
        for mode in live
    ]
    shown = [mode for mode in modes if mode.examples or (mode.trend and mode.trend.before.estimate)]
    return Failures(
        sorted(shown, key=lambda mode: (-mode.rate.estimate, -mode.notes)),
        pass_rate(_share(counted, "")),
        len(counted),
        basis,
        between,
        unsorted=len(rows.filter("failed", pl.col("mode").is_null())),
        usd=sorting.usd,
        unlabelled=sorting.unlabelled if basis == "labels" else 0,
        proposed=tuple(mode.id for mode in sorting.proposed),
    )


def _counted(rows: pl.DataFrame, known: ModeList) -> pl.DataFrame:
    """On a day that may have suggested a mode, the held-out half stands for both. Sorted failures stand for all."""
    is_early = pl.col("day") <= known.through if known.through else pl.col("day").is_null()
    is_halved = pl.when(pl.col("day").is_null()).then(known.saw_suite).otherwise(is_early)
    rows = rows.drop_nulls("failed").filter(pl.col("is_held_out") | ~is_halved)
    rows = rows.with_columns(weight=pl.col("weight") * (1 + is_halved.cast(pl.Float64)))
    is_open, weight = pl.col("failed") & pl.col("mode").is_null(), pl.col("weight")
    # Where none of a day's failures is sorted, nothing can stand in for them, and the whole day is left out.
    scale = (weight.sum() / weight.filter(~is_open).sum()).over("part", "arm", "failed")
    rows = rows.with_columns(scale=scale).filter(pl.col("scale").is_finite().all().over("part", "arm"), ~is_open)
    return rows.with_columns(weight=weight * pl.col("scale"))


def _share(rows: pl.DataFrame, mode: str) -> Rows:
    hits = (rows["failed"] & rows["mode"].eq_missing(mode)).to_numpy()
    groups = rows.select(pl.coalesce("conversation", "id").rank("dense")).to_series()
    return Rows(hits, rows["weight"].to_numpy(), groups.to_numpy() if groups.is_duplicated().any() else None)


def mode_trends(before: pl.DataFrame, after: pl.DataFrame, modes: Sequence[str]) -> dict[str, ModeTrend]:
    if before.is_empty() or after.is_empty():
        return {}
    shares = {mode: (_share(before, mode), _share(after, mode)) for mode in modes}
    changes = {mode: unpaired_difference(*sides) for mode, sides in shares.items()}
    trends = {}
    for (mode, change), p_value in zip(changes.items(), holm([one.p_value for one in changes.values()]), strict=True):
        moved: Literal["grew", "fell"] = "grew" if change.interval.estimate > 0 else "fell"
        then, now = map(pass_rate, shares[mode])
        trends[mode] = ModeTrend(then, now, change.interval, moved if p_value < SIGNIFICANCE else "unclear")
    return trends


def _examples(rows: pl.DataFrame) -> list[dict[str, Any]]:
    """Those with a person's note first."""
    chosen = rows.sort(pl.col("note").is_null(), "text_hash").unique("said", keep="first", maintain_order=True)
    return [
        {name: row[name] for name in ("id", "day", "arm")}
        | {name: row[name] and wording.cut(row[name], _LONGEST_QUOTE) for name in ("output", "reason", "note")}
        | {"input": wording.cut(question_of(row["input"]), _LONGEST_QUOTE)}
        for row in chosen.head(_EXAMPLES).iter_rows(named=True)
    ]
