"""Early stopping: a look at the evidence after each batch, and what stopping saved."""

from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from evalchef_pipelines.calibration.project import spread_slices
from evalchef_pipelines.comparison import Loaded
from evalchef_pipelines.comparison.evidence import Evidence, arranged
from evalchef_pipelines.comparison.project import question_of, usd_per_row
from evalchef_pipelines.comparison.protection import READS
from evalchef_pipelines.comparison.question import ASIDE, CRITERION, EXEMPT, GRADE, SLICE
from evalchef_pipelines.comparison.result import ExtraSection
from evalchef_pipelines.comparison.specs import settings_versions
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.memo.sentences import sentence
from evalchef_pipelines.model.finding import EFFECTS
from evalchef_pipelines.replay.plan import ReplayPlan
from evalchef_pipelines.rules import decide_rows
from evalchef_pipelines.rules.conditions import latency_and_cost
from evalchef_pipelines.sources.versions import suite_versions
from evalchef_pipelines.store import RecordKind, Store
from evalchef_pipelines.wording import dollars, likely_change

Word = Literal["STOP", "CONTINUE", "PROCEED"]

_WORDS: dict[str, Word] = {"FAIL": "STOP", "BLIND": "CONTINUE", "PASS": "PROCEED"}
_READ = ("side", "item", "conversation", "score", "status", "latency_ms", "cost_usd")
# A look reads every row so far. Batches grow with the work done, so that looks cost no more than it does.
_LOOKS_TO_DOUBLE = 40
_MOST_LOOKS_SHOWN = 12
_PROTECTED_BATCH = 10


@dataclass(frozen=True)
class Look:
    cases: int
    word: Word
    difference: str
    why: str = ""
    is_of_protected: bool = False
    """It saw only the protected cases, which are asked first, and so says nothing of the total."""

    def line(self, name: str, total: int) -> str:
        cases = f"{self.cases:,} of {total:,} {'protected ' * self.is_of_protected}cases"
        return f"{self.word:<8} {name}: {cases}, {self.difference}. {self.why}".rstrip()


@dataclass(frozen=True)
class StoredLooks:
    basis: str
    """A digest of the settings that they were taken under."""
    total: int
    looks: list[Look]


_KIND = RecordKind("early_stop", StoredLooks)


def next_size(spec: ComparisonSpec, taken: int, *, of_protected: bool = False) -> int:
    batch = min(spec.batch_size, _PROTECTED_BATCH) if of_protected else spec.batch_size
    return taken + max(batch, taken // _LOOKS_TO_DOUBLE)


def protected_part(spec: ComparisonSpec, plan: ReplayPlan) -> ReplayPlan:
    """Its order is the whole plan's, so each slice's test sees the very sequence that it would see there."""
    cases = spread_slices(plan.cases)
    named = {f"{SLICE}{name}": values for name, values in spec.protect.items() if f"{SLICE}{name}" in cases.columns}
    is_protected = pl.any_horizontal(False, *(pl.col(name).is_in(list(values)) for name, values in named.items()))
    return replace(plan, cases=cases.filter(is_protected).select(plan.cases.columns))


def cases_taken(spec: ComparisonSpec, plan: ReplayPlan, last: Look) -> pl.DataFrame:
    return (protected_part(spec, plan) if last.is_of_protected else plan).first(last.cases)


def look(store: Store, spec: ComparisonSpec, loaded: Loaded, cases: int, *, of_protected: bool = False) -> Look:
    """The rules' decision on these rows, with a judge's verdicts taken at face value.

    On the protected cases alone, PROCEED means only that their slices are safe.
    """
    question = replace(question_of(store, spec, loaded), basis="scores", evidence="judge", classes=())
    protected = [f"{SLICE}{name}" for name in spec.protect]
    # With a protected column that is no slice, the others stay, so that the error can list them.
    slices = protected if set(protected) <= set(loaded.rows.columns) else [pl.selectors.starts_with(SLICE)]
    criteria = [prefix + name for name in question.protect_criteria for prefix in (CRITERION, GRADE, EXEMPT)]
    others = pl.selectors.by_name(ASIDE, *criteria, *READS, require_all=False)
    rows = loaded.rows.select(*_READ, *slices, *[others] * bool(criteria or question.is_on_grades))
    found = decide_rows(rows.drop("latency_ms", "cost_usd"), replace(question, limits={}))
    difference = likely_change(found.difference) if found.difference else "no pair has verdicts yet"
    if of_protected:
        fell = [sentence(finding) for finding in found.findings if finding.code == "protected_slice_fell"]
        is_open = any(one.code.startswith("protected_slice") for one in found.findings) or not found.paired
        return Look(cases, "STOP" if fell else "CONTINUE" if is_open else "PROCEED", difference, " ".join(fell), True)
    word = _WORDS[found.decision] if found.paired else "CONTINUE"
    cause = next(finding for finding in found.findings if finding.effect == EFFECTS[found.decision])
    why = "" if cause.code in ("difference", "no_verdicts") else sentence(cause)
    if question.limits and found.difference and word != "STOP":
        # A limit's usual interval holds for one look only. At 99.9% it can be read at each (Haybittle and Peto).
        strict = replace(question, provisional=True)
        limits = list(latency_and_cost(Evidence(strict, *arranged(rows, strict))))
        if broken := [finding for finding in limits if finding.effect == "fail"]:
            word, why = "STOP", sentence(broken[0])
        elif limits and word == "PROCEED":
            word, why = "CONTINUE", sentence(limits[0])
    return Look(cases, word, difference, why)


def _basis(store: Store, spec: ComparisonSpec, plan: ReplayPlan) -> str:
    versions, suite = settings_versions(store, spec), store.project.config.suite
    if suite and spec.on == "suite":
        versions["suite"] = suite_versions(store.project, suite)["suite"]
    return digest([versions, [side.definition for side in plan.sides]])


def save_looks(store: Store, spec: ComparisonSpec, plan: ReplayPlan, looks: list[Look]) -> None:
    store.records.put(_KIND, spec.name, StoredLooks(_basis(store, spec, plan), len(plan.cases), looks))


def stored_looks(store: Store, spec: ComparisonSpec, plan: ReplayPlan) -> list[Look]:
    """Empty when they were taken under other settings."""
    record = store.records.get(_KIND, spec.name)
    if record is None or (record.basis, record.total) != (_basis(store, spec, plan), len(plan.cases)):
        return []
    return record.looks


@dataclass(frozen=True)
class Saving:
    cases: int
    calls: int
    usd: float

    def sentence(self) -> str:
        if not self.calls:
            return f"That left {self.cases:,} cases unread. They needed no call."
        money = f" and {dollars(self.usd)}" if self.usd else ""
        return f"That left {self.cases:,} cases unread, and saved about {self.calls:,} calls{money}."


def saving(store: Store, plan: ReplayPlan, loaded: Loaded, taken: int) -> Saving:
    """The cases that were left, at the rate of those that were taken."""
    calls, usd = 0.0, 0.0
    for side in plan.asked:
        costs = loaded.rows.filter(side=side.role)["cost_usd"]
        calls += len(costs)
        usd += float(costs.fill_null(store.project.config.arms[side.arm].max_cost_usd or 0).sum())
    if loaded.label_kind == "preference":
        pairs = loaded.rows.filter(side="candidate")
        calls, usd = calls + int(pairs["judge_calls"].sum()), usd + float(pairs["judge_usd"].sum())
    elif judge := store.project.config.judge:
        # Logged traffic is judged day by day in any case.
        free = [side.role for side in plan.sides if plan.origin == "replay" and not side.is_asked]
        rows = loaded.rows.filter(~pl.col("side").is_in(free), pl.col("decided_by").is_in(["model", "strong_model"]))
        rows = rows.unique(["text_hash"])
        judged = len(rows) * judge.votes + len(rows.filter(decided_by="strong_model"))
        calls, usd = calls + judged, usd + (judged and judged * (usd_per_row(store) or 0))
    left = len(plan.cases) - taken
    return Saving(left, round(calls * left / taken), usd * left / taken)


def section(store: Store, spec: ComparisonSpec, plan: ReplayPlan, loaded: Loaded, looks: list[Look]) -> ExtraSection:
    last, total = looks[-1], len(plan.cases)
    saved = saving(store, plan, loaded, last.cases) if last.word != "CONTINUE" else Saving(0, 0, 0.0)
    if last.word == "STOP" and last.is_of_protected:
        lines = [f"STOP after {last.cases:,} protected cases, which were asked first. {saved.sentence()}"]
    elif last.word != "CONTINUE":
        lines = [f"{last.word} after {last.cases:,} of {total:,} cases, taken in random order. {saved.sentence()}"]
    elif last.cases < total:
        lines = [f"Paused after {last.cases:,} of {total:,} cases, which did not decide."]
    else:
        lines = [f"All {total:,} cases were taken, and no look could decide."]
    if loaded.basis == "judge" and last.word != "CONTINUE" and spec.evidence != "judge":
        lines.append(f"{last.word} rests on the judge and ends the spending. The decision also weighs people's labels.")
    lines.append(
        "The total's range allows for the repeated looks, but its estimate tends to overshoot at a stop, so go by the "
        "range. The tables of slices and criteria make no such allowance: read them as a guide to where to look."
    )
    shown = looks if len(looks) <= _MOST_LOOKS_SHOWN else [*looks[:: -(-len(looks) // _MOST_LOOKS_SHOWN)], last]
    rows = tuple((f"{one.cases:,}", one.difference, one.word) for one in dict.fromkeys(shown))
    data = {"outcome": last.word, "cases": last.cases, "of": total, "calls_saved": saved.calls, "usd_saved": saved.usd}
    return ExtraSection("Early stop", tuple(lines), ("Cases", "Change so far", "Look"), rows, data)
