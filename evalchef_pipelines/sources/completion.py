"""Rows under our column names into rows of the samples table."""

from collections.abc import Iterable
from datetime import UTC, tzinfo

import polars as pl

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.model.tool_use import history_turns
from evalchef_pipelines.model.transcript import ToolCall
from evalchef_pipelines.model.transcript_json import transcript_from_json, transcript_to_json
from evalchef_pipelines.sources.files.passages import passages_of
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.exchanges import answer_text, read_cells, read_conversation
from evalchef_pipelines.sources.formats.flaws import FLAWS, NO_ERROR, TURNS
from evalchef_pipelines.sources.mapping import ONLY_ARM as ONLY_ARM
from evalchef_pipelines.sources.mapping import UNKNOWN_ARM as UNKNOWN_ARM
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.sources.values import (
    as_amount,
    as_instant,
    as_name,
    as_plain,
    as_text,
    to_json,
)
from evalchef_pipelines.store import SAMPLES

CASE_COLUMNS = ("item", "input", "context", "reference", "conversation", "slices", "fields")


def text_hash(row: Row) -> str:
    whole = [row["transcript"]] if row.get("is_conversation") else []
    return digest([row["input"], row["context"], row["reference"], row["output"], *whole])


def typed(row: Row, zone: tzinfo = UTC) -> Row:
    """`row` with every part of a sample, each in its type. Slices and fields are still objects."""
    slices = embedded_json(row.get("slices")) or {}
    return {
        **row,
        **{name: as_name(row.get(name)) for name in ("id", "item", "conversation")},
        **{name: as_text(row.get(name)) for name in ("input", "output", "reference")},
        **{name: as_amount(row.get(name)) for name in ("latency_ms", "cost_usd")},
        "arm": (as_name(row["arm"]) or UNKNOWN_ARM) if "arm" in row else ONLY_ARM,
        "time": as_instant(row.get("time"), zone),
        "context": passages_of(as_plain(row.get("context"))) or None,
        "slices": {name: as_name(value) for name, value in slices.items()},
        "fields": as_plain(embedded_json(row.get("fields")) or {}),
    }


def read_row(row: Row, zone: tzinfo = UTC) -> Row:
    """As `typed`, for a source's row, whose cells may hold messages. Its flaws are listed under `FLAWS`."""
    row = typed(row, zone)
    messages, traced = as_text(row.pop("messages", None)), row.pop(TURNS, None)
    if traced and any(transcript_from_json(traced).of_type(ToolCall)):
        row["transcript"] = traced
    if messages is not None and row["input"] is None and row["output"] is None:
        exchange, history = read_conversation(messages), None  # no other row answers for its earlier calls
    else:
        exchange = read_cells(row["input"] or messages, row["output"])
        stored = row.get("transcript")
        history = history_turns(transcript_from_json(stored) if stored else exchange.transcript)
    own = row["context"] or []
    system = {"system_prompt": exchange.system_prompt} if exchange.system_prompt else {}
    flaws = list(dict.fromkeys([*(embedded_json(row.get(FLAWS)) or ()), *exchange.flaws]))
    error = error_of(row.get("error"))
    has_calls = any(exchange.transcript.of_type(ToolCall))
    return {
        **row,
        "transcript": row.get("transcript") or (transcript_to_json(exchange.transcript) if has_calls else None),
        "history_turns": None if row.get("is_conversation") else history,
        # A failed request counts whatever was logged of it, and what it left behind is no answer.
        "input": exchange.input or ("" if error else exchange.input),
        "output": None if error else exchange.output,
        "error": error,
        "reference": answer_text(row["reference"]),
        "context": [*own, *(passage for passage in exchange.context if passage not in own)] or None,
        "fields": system | row["fields"],
        FLAWS: [flaw for flaw in flaws if not error or flaw in ("evaluation", "experiment")],
    }


def error_of(cell: object) -> str | None:
    """Only the kind is kept, since an error's text may quote anything."""
    cell = embedded_json(cell)
    if isinstance(cell, dict | list):  # a struct keeps its keys even where it holds nothing
        return next(filter(None, map(error_of, cell.values() if isinstance(cell, dict) else cell)), None)
    said = (as_name(cell) or "").casefold()
    return None if said in NO_ERROR else "timeout" if said == "timeout" else "app_error"


def samples_frame(rows: Iterable[Row], origin: str) -> pl.DataFrame:
    """From rows that are typed and redacted."""
    finished = [
        {
            **row,
            "origin": origin,
            "repeat": row.get("repeat") or 0,
            "weight": 1.0 if row.get("weight") is None else row["weight"],
            "slices": to_json(row["slices"]),
            "fields": to_json(row["fields"]),
            "text_hash": text_hash(row),
            "arm_parts": to_json(parts) if isinstance(parts := row.get("arm_parts"), dict) else parts,
        }
        for row in rows
    ]
    return pl.DataFrame({name: [row.get(name) for row in finished] for name in SAMPLES.columns}, schema=SAMPLES.schema)


def as_samples(frame: pl.DataFrame, project: Project, *, origin: str, arm: str | None = None) -> pl.DataFrame:
    """Completes a frame that has some of the samples table's columns: `input`, and `id` or `item`, at least.

    Text is redacted by the rules of `[suite]` when `origin` is `suite`, else by those of `[traffic]`.
    """
    source = project.config.suite if origin == "suite" else project.config.traffic
    redactor = Redactor(project, source) if source else None
    if arm is not None:
        frame = frame.with_columns(arm=pl.lit(arm))
    if "id" not in frame.columns:
        frame = frame.with_columns(id=pl.col("item"))
    rows = map(read_row, frame.iter_rows(named=True))
    return samples_frame(map(redactor.row, rows) if redactor else rows, origin)
