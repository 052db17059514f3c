"""The judge's verdicts that the rungs learn from: a project's, or a file's."""

from pathlib import Path

import polars as pl

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import Pin, project_rubric
from evalchef_pipelines.judging.first_tier import BY_THE_JUDGE, audit_place
from evalchef_pipelines.judging.pin import PINS, pin_for
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.sources.files import Columns, read_table
from evalchef_pipelines.store import JUDGEMENTS, SAMPLE_KEY, SAMPLES, Entry, Store

MOST_ROWS = 5_000

_TEXTS = ["input", "output", "context", "reference"]


def judge_pin(store: Store) -> Pin:
    pin = pin_for(store, project_rubric(store.project), first_tier=False)
    if pin.judge is None:
        raise InputError("The ladder looks for a cheap stand-in for the judge, and there is no [judge]. Add one.")
    return pin


def project_rows(store: Store, most: int = MOST_ROWS) -> pl.DataFrame:
    """The latest distinct texts that the judge itself decided: of traffic, or with none, of the suite."""
    shares = _fair_shares(store, judge_pin(store).id)
    prefix = "traffic/" if store.project.config.traffic else "suite/"
    frames: list[pl.DataFrame] = []
    for entry in reversed(store.tables.entries(JUDGEMENTS, prefix=prefix)):
        if entry.pin in shares and not entry.summary.get("pruned"):
            frames = [_distinct(pl.concat([*frames, _judged(store, entry, shares[entry.pin])]))]
            if len(frames[0]) >= most:
                break
    if not frames:
        raise InputError("The judge has decided no row under its current pin. Run `evalchef run` first.")
    return frames[0].head(most)


def _fair_shares(store: Store, pin: str) -> dict[str, float]:
    """Under a first tier the judge sees mostly hard rows. Only the share that the audit drew is a fair sample."""
    tiers = {name: found.first_tier for name, found in store.records.all(PINS).items()}
    return {pin: 1.0} | {name: tier["audit"] for name, tier in tiers.items() if tier and tier["judge_pin"] == pin}


def _judged(store: Store, entry: Entry, share: float) -> pl.DataFrame:
    key = [*SAMPLE_KEY, "text_hash"]
    verdicts = store.tables.read_entry(JUDGEMENTS, entry, [*key, "passed", "decided_by"])
    rows = store.tables.read(SAMPLES, [entry.part]).join(verdicts, on=key, maintain_order="left")
    drawn = pl.Series(
        [audit_place(*texts) < share for texts in rows.select("input", "output").rows()], dtype=pl.Boolean
    )
    rows = rows.filter(drawn, pl.col("decided_by").is_in(BY_THE_JUDGE)).sort("text_hash", "id")
    return rows.select(*_TEXTS, "passed", "arm", "day", group=pl.coalesce("conversation", "item", "text_hash"))


def _distinct(rows: pl.DataFrame) -> pl.DataFrame:
    """A repeated text would be learned by heart, and the cache answers it for nothing anyway."""
    return rows.unique(_TEXTS, keep="first", maintain_order=True)


def file_rows(
    path: Path, score: str, conversation: str | None = None, most: int = MOST_ROWS, human: str | None = None
) -> pl.DataFrame:
    columns = Columns(read_table(path, numbered=True), path)
    grouped_by = conversation or next((name for name in ("conversation", "item", "input") if columns.find(name)), None)
    output = columns.text("output")
    nothing = pl.Series([None] * len(output), dtype=pl.String)
    rows = pl.DataFrame(
        {
            **{name: columns.text(name) if columns.find(name) else nothing for name in ("input", "reference")},
            "output": output,
            "context": columns.passages("context") if columns.find("context") else nothing,
            "passed": columns.verdicts(score, hint="Name the column of the judge's verdicts with --score."),
            **({"human": columns.verdicts(human, hint="Name people's verdicts with --human.")} if human else {}),
            "group": columns.text(grouped_by) if grouped_by else nothing,
        }
    )
    rows = _distinct(rows.drop_nulls("passed").with_columns(pl.coalesce("group", "output", pl.lit(""))))
    return rows.sample(most, seed=0) if len(rows) > most else rows


def answers_of(rows: pl.DataFrame) -> list[Answer]:
    return [Answer(*texts) for texts in rows.select(_TEXTS).iter_rows()]
