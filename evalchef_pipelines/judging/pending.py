"""What needs judging, worked out from the store alone."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import groupby

import polars as pl

from evalchef_pipelines.judging.pin import current_pin
from evalchef_pipelines.judging.tally import ArmCounts, arm_counts, is_retryable
from evalchef_pipelines.judging.verdict import AWAITING_ANSWER, TOO_DEAR, Answer
from evalchef_pipelines.llm import lowest_cap
from evalchef_pipelines.store import JUDGEMENTS, SAMPLE_KEY, SAMPLES, Entry, Store, day_of

BASIS = (*SAMPLE_KEY, "text_hash", "rules_hash")
"""A verdict is reused while these columns of its sample are unchanged. `rules_hash` covers what checks read."""


def parts_to_judge(store: Store, parts: Iterable[str] | None = None) -> list[str]:
    """Of `parts`, or of all sampled parts, those with work under the current pin. It reads only the index."""
    return parts_with_work(store, parts, current_pin(store).id)


def parts_with_work(store: Store, parts: Iterable[str] | None, pin: str) -> list[str]:
    wanted = None if parts is None else list(parts)
    judged = {entry.part: entry for entry in store.tables.entries(JUDGEMENTS, wanted, pin=pin)}
    return [
        part
        for part, sampled in groupby(store.tables.entries(SAMPLES, wanted), key=lambda entry: entry.part)
        if part not in judged or _has_work(store, judged[part], source_of(sampled))
    ]


def _has_work(store: Store, entry: Entry, source: str) -> bool:
    counts = sum(arm_counts([entry.summary]).values(), ArmCounts())
    return (
        entry.source != source
        or counts.retryable > 0
        or (counts.awaiting_answer > 0 and not _may_still_answer(store, entry.part))
        or (counts.unscored > 0 and entry.summary["max_tries"] < max_tries(store))
        or ("lowest_cap" in entry.summary and entry.summary["lowest_cap"] != lowest_cap(store.project))
    )


def source_of(sampled: Iterable[Entry]) -> str:
    return ",".join(entry.digest for entry in sampled)


def max_tries(store: Store) -> int:
    judge = store.project.config.judge
    return judge.max_tries if judge else 1


def _may_still_answer(store: Store, part: str) -> bool:
    day, traffic = day_of(part), store.project.config.traffic
    return day is not None and traffic is not None and (store.today() - day).days <= traffic.lookback_days


def read_samples(store: Store, part: str, columns: Sequence[str]) -> pl.DataFrame:
    """A part's samples with `columns` and the `BASIS` of their verdicts."""
    checks = store.project.config.checks
    read = ["error", *["fields"] * any(check.columns() for check in checks)]
    if any(check.is_on_path or check.function for check in checks):
        read += ["transcript", "history_turns"]  # an answer's `text_hash` leaves out its tool calls
    wanted = dict.fromkeys([*SAMPLE_KEY, "text_hash", "fields", *read, *columns])
    samples = store.tables.read(SAMPLES, [part], columns=list(wanted))
    rules = samples.select(pl.concat_str(read, ignore_nulls=True)).to_series()
    hashes = {text: hashlib.sha256(text.encode()).hexdigest()[:16] for text in rules.unique() if text}
    return samples.with_columns(rules_hash=rules.replace_strict(hashes, default=None, return_dtype=pl.String))


def pending_rows(store: Store, parts: Sequence[str], pin: str) -> pl.DataFrame:
    """The rows that are new, changed or worth another try, numbered in `row`, as the engine takes them."""
    frames = []
    for part in parts:
        samples = read_samples(store, part, ["item", *Answer._fields])
        judged = store.tables.read(JUDGEMENTS, [part], pin=pin, columns=[*BASIS, "status", "cause", "tries"])
        may_answer = _may_still_answer(store, part)
        wanted = pl.col("status").is_null() | is_retryable(max_tries(store)) | (pl.col("cause") == TOO_DEAR)
        if not may_answer:
            wanted |= pl.col("cause") == AWAITING_ANSWER
        rows = samples.join(judged, on=BASIS, how="left", nulls_equal=True, maintain_order="left").filter(wanted)
        frames.append(
            rows.drop("status", "cause").with_columns(
                pl.col("tries").fill_null(0), part=pl.lit(part), may_answer=pl.lit(may_answer)
            )
        )
    return pl.concat(frames).with_row_index("row")
