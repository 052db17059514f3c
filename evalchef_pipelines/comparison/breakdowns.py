"""Where a change lies: by slice, kind of failure and example."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.question import CRITERION, SLICE, Question, with_prefix
from evalchef_pipelines.comparison.result import ChangedAnswer, FailureKind, Mix, Slice
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.wording import cut

MOST_SLICES = 200
"""Of one column. The largest are kept, and every protected one."""
_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 2000


def tested(differences: list[stats.Difference], level: float) -> Iterator[dict[str, Any]]:
    for found, p_value in zip(differences, stats.holm([one.p_value for one in differences]), strict=True):
        yield {
            "n": found.n,
            "baseline_rate": found.baseline,
            "candidate_rate": found.candidate,
            "difference": found.interval,
            "p_value": p_value,
            "direction": stats.direction(found.interval.estimate, p_value, 1 - level).value,
        }


def slices(scored: Sides, question: Question) -> tuple[Slice, ...]:
    found = {}
    for name, column in with_prefix(scored.before.columns, SLICE).items():
        own, protected = scored.only("score", column), question.protect.get(name, ())
        sizes = own.before[column].drop_nulls().value_counts(name="rows").sort("rows", column, descending=[True, False])
        for value, part in own.by(column, [*sizes[column].head(MOST_SLICES), *protected]).items():
            found[name, value] = part.difference(level=question.level, binary=scored.binary)
    tests = tested(list(found.values()), question.level)
    return tuple(
        Slice(name, value, **test, protected=value in question.protect.get(name, ()))
        for (name, value), test in zip(found, tests, strict=True)
    )


def traffic_mix(scored: Sides, question: Question) -> Mix | None:
    """The slice column whose shares moved most between unpaired arms, if any did beyond noise."""
    columns = {} if scored.paired else with_prefix(scored.before.columns, SLICE)
    values = {name: [side[column].fill_null("").to_numpy() for side in scored] for name, column in columns.items()}
    tests = stats.holm([stats.mix_test(*scored.rows(), *own).p_value for own in values.values()])
    p_value, name = min(zip(tests, values, strict=True), default=(1.0, ""))
    if p_value >= stats.SIGNIFICANCE:
        return None
    bounds = None if scored.binary else (0.0, 1.0)
    same_mix = stats.standardised_difference(*scored.rows(), *values[name], bounds=bounds, level=question.level)
    return Mix(name, p_value, same_mix.difference.interval if same_mix else None)


def failure_kinds(scored: Sides) -> tuple[FailureKind, ...]:
    if "failure_kind" not in scored.before.columns:
        return ()
    before, after = (dict(side["failure_kind"].drop_nulls().value_counts().iter_rows()) for side in scored)
    kinds = [FailureKind(kind, before.get(kind, 0), after.get(kind, 0)) for kind in sorted({*before, *after})]
    return tuple(sorted(kinds, key=lambda kind: kind.baseline - kind.candidate))


def examples(scored: Sides, slices: Sequence[Slice], criteria: Sequence[str] = ()) -> tuple[ChangedAnswer, ...]:
    """The worst changes, in slices that got worse if any did. A label rules out a change that people did not see.

    Answers that newly fail one of `criteria` come before all those.
    """
    change = scored.after["score"] - (scored.before["score"] if scored.paired else 1)
    seen = change
    if "human" in scored.after.columns:
        seen = (2 * (scored.after["human"] - (scored.before["human"] if scored.paired else 1))).fill_null(change)
    weak = [pl.col(f"{SLICE}{part.column}") == part.value for part in slices if part.direction == "regression"]
    elsewhere = scored.after.with_columns(elsewhere=~pl.any_horizontal(False, *weak).fill_null(False))["elsewhere"]
    kept = pl.repeat(True, len(change), eager=True)
    for column in (CRITERION + name for name in criteria):
        kept &= ~(~scored.after[column] & (scored.before[column] if scored.paired else True)).fill_null(False)
    order = ["kept", "elsewhere", "seen", "change", "index"]
    worse = pl.DataFrame({"kept": kept, "elsewhere": elsewhere, "seen": seen, "change": change}).with_row_index()
    found = []
    for index in (
        worse.filter((pl.col("seen") < 0) | ~pl.col("kept")).bottom_k(_EXAMPLES, by=order).sort(order)["index"]
    ):
        after = scored.after.row(index, named=True)
        before = scored.before.row(index, named=True) if scored.paired else {}
        found.append(
            ChangedAnswer(
                item=after.get("item") or after.get("id") or str(index + 1),
                input=_cut(after.get("input")),
                reference=_cut(after.get("reference")),
                **_side("baseline", before),
                **_side("candidate", after),
                failure_kind=after.get("failure_kind"),
            )
        )
    return tuple(found)


def _side(name: str, row: dict[str, Any]) -> dict[str, Any]:
    score, reason = row.get("score"), row.get("reason")
    if row.get("human") not in (None, score):
        score, reason = row["human"], f"By a person's label. The judge {'passed' if score else 'failed'} it."
    return {f"{name}_output": _cut(row.get("output")), f"{name}_score": score, f"{name}_reason": _cut(reason)}


def _cut(text: str | None) -> str | None:
    return text and cut(text, _EXAMPLE_CHARACTERS)
