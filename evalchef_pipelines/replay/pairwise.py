"""Pairwise verdicts in the store, in the memo, and as scores: the winner gets 1, the loser 0, and a tie 1 each."""

from typing import Any

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison import Loaded
from evalchef_pipelines.comparison.question import CRITERION, EXEMPT, GRADE
from evalchef_pipelines.comparison.result import EvidenceFile, ExtraSection
from evalchef_pipelines.comparison.sides import Sides, arrange
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.judging.verdict import TOO_LARGE
from evalchef_pipelines.llm.batches import open_batches
from evalchef_pipelines.replay.pairwise_judge import Preference, pin_of, settings_of
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.schemas.preferences import PREFERENCES

_BASIS = ("item", "repeat", "baseline_hash", "candidate_hash")
_MOST_TRIES = 3


def _part(spec: ComparisonSpec) -> str:
    return f"{spec.on}/{spec.name}"


def _pairs(loaded: Loaded) -> tuple[Sides, pl.DataFrame]:
    """The rows side by side, and each pair's `_BASIS`. A hash is null where the answer is missing."""
    sides, _ = arrange(loaded.rows, keep_unmatched=True)
    if not sides.paired:
        sides = Sides(sides.before.clear(), sides.after.clear(), paired=True)
    basis = sides.before.select(
        "item",
        repeat=pl.int_range(pl.len(), dtype=pl.Int32).over("item"),
        baseline_hash=pl.when(~_is_too_large(sides)).then("text_hash"),
        candidate_hash=sides.after["text_hash"],
    )
    return sides, basis


def _is_too_large(sides: Sides) -> pl.Series:
    return sides.before["error"].eq_missing(TOO_LARGE) | sides.after["error"].eq_missing(TOO_LARGE)


def _stored(store: Store, spec: ComparisonSpec, pin: str, basis: pl.DataFrame) -> pl.DataFrame:
    """A row for each pair, in order."""
    return basis.join(
        store.tables.read(PREFERENCES, [_part(spec)], pin=pin), on=_BASIS, how="left", maintain_order="left"
    )


class PendingPairs:
    """A `JudgingTask`: the pairs in `loaded` that lack a verdict under `pin`, in the order of `cases`."""

    def __init__(self, store: Store, spec: ComparisonSpec, pin: str, loaded: Loaded, cases: pl.DataFrame) -> None:
        (before, after), basis = _pairs(loaded)
        rows = _stored(store, spec, pin, basis).select(
            *_BASIS,
            "status",
            pl.col("tries").fill_null(0),
            *before.select("input", "reference"),
            context=before["context"].fill_null([]).list.set_union(after["context"].fill_null([])).list.sort(),
            baseline=before["output"].fill_null(""),
            candidate=after["output"].fill_null(""),
        )
        rows = rows.drop_nulls(_BASIS).filter(pl.col("status").ne_missing("scored"), pl.col("tries") < _MOST_TRIES)
        self.rows = cases.select("item").join(rows, on="item", maintain_order="left_right").with_row_index("row")
        self._store = store
        self._spec = spec
        self._pin = pin
        self._found: list[dict[str, Any]] = []

    def add(self, row: int, verdict: Preference) -> None:
        self._found.append({name: self.rows[row, name] for name in (*_BASIS, "tries")} | vars(verdict))

    def save(self, *, uses_a_try: bool) -> None:
        if not self._found:
            return
        store, spec, pin, part = self._store, self._spec, self._pin, _part(self._spec)
        arms = {"baseline": spec.baseline, "candidate": spec.candidate}
        shared = arms | {"comparison": spec.name, "pin": pin}
        rows = pl.DataFrame([row | shared for row in self._found], schema=PREFERENCES.schema).with_columns(
            pl.col("tries") + ((pl.col("status") == "unscored") & uses_a_try), winner=pl.col("choice").replace(arms)
        )
        with store.locks.hold(f"preferences/{pin}/{part}"):
            both = pl.concat([rows, store.tables.read(PREFERENCES, [part], pin=pin)])
            store.tables.write(PREFERENCES, part, both.unique(PREFERENCES.key, keep="first"), pin=pin)


def with_preferences(store: Store, spec: ComparisonSpec, loaded: Loaded) -> Loaded:
    settings = settings_of(store.project, spec)
    pin = pin_of(store, settings)
    entries = store.tables.entries(PREFERENCES, [_part(spec)], pin=pin)
    sides, basis = _pairs(loaded)
    verdicts = _stored(store, spec, pin, basis)
    verdicts = verdicts.with_columns(status=pl.when(_is_too_large(sides)).then(pl.lit("unscored")).otherwise("status"))
    waits_for = "batch" if settings.batch and open_batches(store) else None
    rows = pl.concat(
        side.drop("cluster", pl.selectors.starts_with(CRITERION, EXEMPT, GRADE), strict=False).with_columns(
            verdicts.select(
                "repeat",
                "reason",
                "choice",
                "decided_by",
                "consistent",
                "first_consistent",
                judge_calls="calls",
                judge_usd="usd",
                score=(pl.col("choice") != other).cast(pl.Float64),
                status=pl.col("status").fill_null("deferred"),
                cause=pl.when(pl.col("status").fill_null("deferred") == "deferred").then(pl.lit(waits_for, pl.String)),
                item="item",
                side=pl.lit(role),
            )
        )
        for side, role, other in zip(sides, ("baseline", "candidate"), ("candidate", "baseline"), strict=True)
    )
    files = [file for file in loaded.files if file.pin is None]
    files += [EvidenceFile(entry.table_name, entry.part, entry.digest, entry.pin) for entry in entries]
    rows = rows.with_columns(failure_kind=pl.col("error"))
    return Loaded(rows, "judge", "preference", files=tuple(files), warnings=loaded.warnings, left_out=loaded.left_out)


def section(store: Store, spec: ComparisonSpec, pairs: pl.DataFrame) -> ExtraSection:
    """`pairs` are the candidate's rows that have a verdict."""
    settings = settings_of(store.project, spec)
    counts = {choice: len(pairs.filter(choice=choice)) for choice in ("candidate", "baseline", "tie")}
    identical = len(pairs.filter(choice="tie", decided_by="check"))
    flipped = len(pairs.filter(consistent=False))
    tiers = [(settings.model, pairs["first_consistent"].drop_nulls())]
    if settings.escalate:
        tiers.append((settings.escalate.model, pairs.filter(decided_by="strong_model")["consistent"]))
    rates = [
        (model, len(agreed), stats.wilson(int(agreed.sum()), len(agreed))) for model, agreed in tiers if len(agreed)
    ]
    lines = [
        "The judge saw each pair twice, in both orders, without the arms' names. The change is the share of pairs won "
        "less the share lost.",
        *(
            f"Order consistency: {model} chose alike in both orders on {rate.estimate:.0%} of {n:,} pairs "
            f"(likely {rate.low:.0%} to {rate.high:.0%})."
            for model, n, rate in rates
        ),
    ]
    table = {
        f"{spec.candidate} is better": counts["candidate"],
        f"{spec.baseline} is better": counts["baseline"],
        "Tie: the judge said so": counts["tie"] - identical - flipped,
        "Tie: the two orders disagreed": flipped,
        "Tie: identical answers, not sent": identical,
    }
    data = {
        "pin": pin_of(store, settings),
        "wins": counts["candidate"],
        "losses": counts["baseline"],
        "ties": counts["tie"],
        "identical": identical,
        "order_consistency": vars(rates[0][2]) if rates else None,
        "escalated": len(pairs.filter(decided_by="strong_model")),
    }
    rows = tuple((name, f"{n:,}") for name, n in table.items())
    return ExtraSection("Side by side", tuple(lines), ("Verdict", "Pairs"), rows, data)
