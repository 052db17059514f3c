"""What a comparison asks: its cases in a seeded random order, and where each side's answers come from."""

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import polars as pl

from evalchef_pipelines import sources
from evalchef_pipelines.comparison import parts_of
from evalchef_pipelines.comparison.loading import require_arms
from evalchef_pipelines.comparison.specs import is_automatic
from evalchef_pipelines.config import CONFIG_FILE
from evalchef_pipelines.config.comparison import PINNED, ComparisonSpec
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.sources import AnswerSource
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.replay.arms import definition_of
from evalchef_pipelines.sources.completion import CASE_COLUMNS
from evalchef_pipelines.store import RECORDED_SUITE, SAMPLES, RecordKind, Store, day_of, traffic_part

ARM_PARTS = "suite/arm/"


@dataclass(frozen=True)
class RetiredArm:
    """A baseline that could not be asked, whose logged answers stand in."""

    definition: str | None
    reason: str


@dataclass(frozen=True)
class ReplayedDays:
    chosen_for: tuple[str, int]
    """The baseline and `window_days`."""
    days: list[date]


RETIRED = RecordKind("retired_arm", RetiredArm)
_DAYS = RecordKind("replay_days", ReplayedDays)


@dataclass(frozen=True)
class Side:
    role: str
    arm: str
    definition: str | None
    """None when the arm is not asked, and its stored answers are used."""
    part: str
    id_prefix: str = ""
    """Keeps replayed traffic apart from its logged answers, even under one arm's name."""
    note: str | None = None

    @property
    def is_asked(self) -> bool:
        return self.definition is not None


@dataclass(frozen=True, eq=False)
class ReplayPlan:
    source: AnswerSource
    origin: str
    sides: tuple[Side, ...]
    repeats: int
    cases: pl.DataFrame
    """`CASE_COLUMNS`, `weight`, `day` and a logged conversation's `transcript`, in the order of asking.

    The cases of a conversation share a `unit`.
    """
    logged: pl.DataFrame
    """For replayed traffic, the rows of the side that is not asked."""

    @property
    def asked(self) -> list[Side]:
        return [side for side in self.sides if side.is_asked]

    @cached_property
    def contexts(self) -> str:
        """An answer may hold its own passages in place of its case's, so a change of those shows only here."""
        given = self.cases.drop_nulls("context").select("item", "context").sort("item")
        return digest(given.rows() if self.origin == "suite" else None)

    def first(self, cases: int) -> pl.DataFrame:
        """At least that many, to the end of a conversation."""
        if cases >= len(self.cases):
            return self.cases
        return self.cases.filter(pl.col("unit") <= self.cases["unit"][max(cases, 1) - 1])


def needs_replay(store: Store, spec: ComparisonSpec) -> bool:
    """False for a comparison that only reads stored answers, all of them, with their verdicts."""
    if spec.on != "suite":
        return spec.on == "replay" and not is_automatic(store, spec)  # a swap's pairs are asked for once
    arms = (spec.baseline, spec.candidate)
    was_asked = store.tables.entries(SAMPLES, [f"{ARM_PARTS}{arm}" for arm in arms])
    is_asked = not store.project.config.arms.keys().isdisjoint(arms)
    return bool(is_asked or was_asked or spec.early_stop or spec.pairwise or spec.repeats > 1)


def plan_of(store: Store, spec: ComparisonSpec, *, fixes_days: bool = False) -> ReplayPlan:
    require_arms(store, spec)
    if spec.on == "replay":
        return _traffic_plan(store, spec, fixes_days)
    sides = (_suite_side(store, "baseline", spec.baseline), _suite_side(store, "candidate", spec.candidate))
    return _suite_plan(store, sides, spec.repeats, spec.seed)


def plan_of_arm(store: Store, arm: str) -> ReplayPlan:
    """The whole suite through one arm, for a project that compares nothing yet."""
    return _suite_plan(store, (_suite_side(store, "candidate", arm),), repeats=1, seed=0)


def has_logs(store: Store, spec: ComparisonSpec) -> bool:
    """Whether the baseline has answers that nobody need ask for."""
    return is_recorded(store, spec.baseline) if spec.on == "suite" else bool(_days_with(store, spec.baseline))


def is_recorded(store: Store, arm: str) -> bool:
    return any(arm in entry.summary["arms"] for entry in store.tables.entries(SAMPLES, [RECORDED_SUITE]))


def _days_with(store: Store, arm: str | None) -> list[date]:
    entries = [entry for entry in store.tables.entries(SAMPLES, prefix="traffic/") if not entry.summary.get("pruned")]
    served = [entry.part for entry in entries if entry.rows and (arm is None or arm in entry.summary["arms"])]
    return sorted(filter(None, map(day_of, served)))


def _retirement(store: Store, arm: str) -> str | None:
    record = store.records.get(RETIRED, arm)
    if record is None or record.definition != definition_of(store, arm):
        return None
    again = f"`evalchef run --fresh {shlex.quote(arm)}` tries it again"
    return f"{arm} could not be asked, so its logged answers are the baseline; {again}. The fault: {record.reason}"


def _suite_side(store: Store, role: str, arm: str) -> Side:
    own = f"{ARM_PARTS}{arm}"
    if arm in store.project.config.arms:
        note = _retirement(store, arm) if role == "baseline" and is_recorded(store, arm) else None
        if note is None:
            return Side(role, arm, definition_of(store, arm), own)
        return Side(role, arm, None, RECORDED_SUITE, note=note)
    if is_recorded(store, arm):
        return Side(role, arm, None, RECORDED_SUITE)
    return Side(role, arm, None, f"suite/{PINNED}" if arm == PINNED else own)


def _suite_plan(store: Store, sides: tuple[Side, ...], repeats: int, seed: int) -> ReplayPlan:
    suite = store.project.config.suite
    assert suite
    cases = sources.read_cases(store.project).with_columns(weight=pl.lit(1.0), day=pl.lit(None, pl.Date))
    if not any(side.is_asked for side in sides):
        answers = store.tables.read(SAMPLES, [side.part for side in sides], columns=["item", "arm"])
        cases = cases.join(answers.filter(pl.col("arm").is_in([side.arm for side in sides])), on="item", how="semi")
    return ReplayPlan(suite, "suite", sides, repeats, in_random_order(cases, seed), SAMPLES.empty())


def _traffic_plan(store: Store, spec: ComparisonSpec, fixes_days: bool) -> ReplayPlan:
    config, part = store.project.config, f"replay/{spec.name}"
    if spec.candidate not in config.arms:
        raise InputError(
            f'{CONFIG_FILE}: comparison "{spec.name}" replays traffic through "{spec.candidate}", but there is no '
            f"[arms.{spec.candidate}] to ask. Add it. {suggest(spec.candidate, config.arms, 'Arms that can be asked')}"
        )
    is_logged, can_ask = has_logs(store, spec), spec.baseline in config.arms
    note = _retirement(store, spec.baseline) if can_ask and is_logged else None
    # One logged answer shows nothing of how the baseline varies, so with repeats it is asked if it can be.
    is_asked = can_ask and not note and (not is_logged or (spec.repeats > 1 and spec.baseline != spec.candidate))
    definition = definition_of(store, spec.baseline) if is_asked else None
    baseline = Side("baseline", spec.baseline, definition, part, f"{spec.name}/baseline/", note)
    candidate = Side("candidate", spec.candidate, definition_of(store, spec.candidate), part, f"{spec.name}/candidate/")

    rows = store.tables.read(SAMPLES, [traffic_part(day) for day in _days(store, spec, is_logged, fixes_days)])
    rows = rows.filter(arm=spec.baseline) if is_logged or not is_asked else rows
    return _plan_from_logs(store, spec, (baseline, candidate), baseline, rows, spec.max_cases)


def plan_of_swap(store: Store, spec: ComparisonSpec, asked: str, days: Sequence[date], most: int) -> ReplayPlan:
    """The inputs that one arm of a swap served on those days, for the other to answer."""
    sides = tuple(
        Side(
            role,
            arm,
            definition_of(store, arm) if arm == asked else None,
            f"replay/{spec.name}",
            f"{spec.name}/{role}/",
        )
        for role, arm in (("baseline", spec.baseline), ("candidate", spec.candidate))
    )
    [logged] = [side for side in sides if not side.is_asked]
    rows = store.tables.read(SAMPLES, [traffic_part(day) for day in days]).filter(arm=logged.arm)
    return _plan_from_logs(store, spec, sides, logged, rows, most)


def _plan_from_logs(
    store: Store, spec: ComparisonSpec, sides: tuple[Side, ...], served: Side, rows: pl.DataFrame, most: int | None
) -> ReplayPlan:
    traffic = store.project.config.traffic
    assert traffic
    # A logged answer that is empty may only be late. Leaving it out flatters its arm, which only a baseline may be.
    texts = pl.col("input", "output") if served.role == "baseline" else pl.col("input")
    has_text = pl.all_horizontal(texts.str.strip_chars() != "")
    rows = rows.filter(has_text).unique("id", keep="first", maintain_order=True).with_columns(item="id")
    if spec.early_stop and len(rows):
        # Betting weighs all cases alike, so each is kept with a chance in proportion to its weight.
        kept = _draws(rows.select(_UNIT).to_series(), f"kept {spec.seed}") * rows["weight"].max() < rows["weight"]
        rows = rows.filter(kept).with_columns(weight=pl.lit(1.0))
    columns = [*CASE_COLUMNS, "weight", "day", *["transcript"] * (traffic.unit == "conversation")]
    cases = in_random_order(rows.select(columns), spec.seed).slice(0, most)
    logged = rows.join(cases, on="item", how="semi").with_columns(
        origin=pl.lit("replay"), id=served.id_prefix + pl.col("id")
    )
    return ReplayPlan(traffic, "replay", sides, spec.repeats, cases, logged)


def replayed_parts(store: Store, spec: ComparisonSpec) -> list[str]:
    """The days of traffic that a comparison takes its cases from."""
    is_replayed = spec.on == "replay" and needs_replay(store, spec)
    days = _days(store, spec, has_logs(store, spec), fixes_days=False) if is_replayed else []
    return [traffic_part(day) for day in days]


def _days(store: Store, spec: ComparisonSpec, is_logged: bool, fixes_days: bool) -> list[date]:
    """The latest `window_days` at the first run. They stay fixed, or each day would be a new test and bill."""
    days = _days_with(store, spec.baseline if is_logged else None)
    if spec.baseline_days:
        return [day for day in days if spec.baseline_days[0] <= day <= spec.baseline_days[1]]
    chosen_for = (spec.baseline, spec.window_days)
    record = store.records.get(_DAYS, spec.name)
    if record and record.chosen_for == chosen_for and set(record.days) <= set(days):
        return record.days
    days = days[-spec.window_days :]
    if fixes_days and days:
        store.records.put(_DAYS, spec.name, ReplayedDays(chosen_for, days))
    return days


_UNIT = pl.coalesce("c" + pl.col("conversation"), "i" + pl.col("item"))


def in_random_order(cases: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Any first part of it is a fair sample, and a case that is added leaves the others in their order."""
    draws = _draws(cases.select(_UNIT).to_series(), f"order {seed}")
    return cases.with_columns(unit=draws).sort("unit", "item")


def _draws(names: pl.Series, salt: str) -> pl.Series:
    """A number from 0 to 1 for each name. Not polars' hash, which may change with its version."""
    hashes = (hashlib.blake2b(f"{salt}/{name}".encode(), digest_size=6).digest() for name in names)
    return pl.Series([int.from_bytes(value) / 2**48 for value in hashes], dtype=pl.Float64)


def parts_judged_whole(store: Store) -> list[str]:
    """The parts of suites and replays whose every row should have a verdict.

    A comparison that stops early judges only what it takes, and a pairwise one needs no rubric.
    """
    specs = [spec for spec in store.project.config.comparisons if spec.on != "traffic"]
    whole = [spec for spec in specs if not (spec.early_stop or spec.pairwise)]
    parts = {part for spec in whole for part in parts_of(store, spec)}
    if all(spec in whole for spec in specs if spec.on == "suite"):
        parts |= {entry.part for entry in store.tables.entries(SAMPLES, prefix="suite/")}
    return sorted(parts)
