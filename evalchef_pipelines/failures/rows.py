"""Answers with what was said against them: the judge's reason, and people's notes."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from evalchef_pipelines.comparison.specs import PINNED_PART
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.judging.checks import check_names
from evalchef_pipelines.labels.halves import with_halves
from evalchef_pipelines.labels.plans import UNJUDGED
from evalchef_pipelines.labels.storage import SEEN, all_labels, items_with_labels, majority_verdicts
from evalchef_pipelines.labels.weekly import judged_samples
from evalchef_pipelines.store import SAMPLES, Store, day_of, origin_of

_KEPT = ("part", "origin", "id", "arm", "repeat", "day", "weight", "conversation", "text_hash", "slices", "fields")
_TEXT = ("input", "output", "reference", "context", "reason")


def window_parts(store: Store) -> list[str]:
    """The last days of traffic that still have their text; with none, the suite's answers."""
    entries = [entry for entry in store.tables.entries(SAMPLES) if entry.rows and not entry.summary.get("pruned")]
    days = {entry.part: day for entry in entries if (day := day_of(entry.part))}
    if not days:
        return [entry.part for entry in entries if origin_of(entry.part) == "suite" and entry.part != PINNED_PART]
    before = max(days.values()) - timedelta(days=store.project.config.failures.window_days)
    return [part for part, day in days.items() if day > before]


def notes_and_verdicts(store: Store) -> pl.DataFrame:
    """For each labelled `text_hash`: `by_people`, their `note` against it, and whether it `is_drawn` at random."""
    given = all_labels(store, partial=True).filter(kind="verdict")
    given = given.with_columns(pl.col("text_hash").str.strip_prefix(SEEN))
    notes = pl.col("note").filter(pl.col("verdict").ne_missing("pass")).drop_nulls().unique(maintain_order=True)
    said = given.group_by("text_hash").agg(note=notes.str.join(" "), is_drawn=(pl.col("stratum") == UNJUDGED).any())
    verdicts = majority_verdicts(given.drop_nulls("verdict"), "text_hash")
    verdicts = verdicts.select("text_hash", by_people=pl.col("verdict") == "pass")
    return said.with_columns(pl.col("note").replace("", None)).join(verdicts, on="text_hash", how="left")


def answers_of(store: Store, parts: Sequence[str]) -> pl.DataFrame:
    """Those with a verdict or a label, with `failed`, `check`, `note` and `is_held_out`. Only failures keep their text.

    `failed` is the judge's verdict. Where no row has one, it is people's, on the rows that were drawn at random.
    """
    pin, people, frames = current_pin(store).id, notes_and_verdicts(store), []
    is_against = ~pl.col("passed").fill_null(True) | ~pl.col("by_people").fill_null(True) | pl.col("note").is_not_null()
    # Each check's reason begins with its name. Checks that fail together are a mode of their own.
    named = [
        pl.when(pl.col("reason").str.contains(rf"(^| \| ){pl.escape_regex(name)}( \(turn \d+\))?: ")).then(pl.lit(name))
        for name in check_names(store.project.config.checks)
    ]
    check = pl.coalesce(
        pl.concat_str(*named, pl.lit(None, pl.String), separator=", ", ignore_nulls=True).replace("", None),
        "failure_kind",
    )
    for part in parts or [""]:
        rows = judged_samples(store, [part], pin).join(people, on="text_hash", how="left", maintain_order="left")
        rows = rows.filter(pl.col("passed").is_not_null() | pl.col("is_drawn").is_not_null())
        rows = rows.with_columns(reason=pl.when(~pl.col("passed")).then("reason"))
        frames.append(
            rows.select(
                *_KEPT,
                *("passed", "by_people", "is_drawn", "note"),
                pl.when(is_against).then(pl.col(_TEXT)),
                check=pl.when(~pl.col("passed"), decided_by="check").then(check),
                is_against=is_against,
            )
        )
    rows = with_halves(pl.concat(frames))
    failed = ~pl.col("passed") if rows["passed"].count() else pl.when("is_drawn").then(~pl.col("by_people"))
    return rows.with_columns(failed=failed, said=pl.concat_str("note", "reason", separator=" | ", ignore_nulls=True))


def left_unlabelled(store: Store) -> int:
    """Of the rows that were drawn before there was a judge."""
    return items_with_labels(store).filter(~pl.col("withdrawn"), stratum=UNJUDGED)["verdict"].null_count()
