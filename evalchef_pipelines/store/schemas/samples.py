"""One row per answer of the app, or per conversation, wherever it came from."""

import polars as pl

from evalchef_pipelines.store.schemas.table import KEY_COLUMNS, SAMPLE_KEY, Column, Table

SAMPLES = Table(
    "samples",
    {
        **KEY_COLUMNS,
        "item": Column(pl.String(), "Rows of two arms with the same item are a pair."),
        "time": Column(pl.Datetime("us", "UTC"), "When the app answered."),
        "input": Column(pl.String(), "What the user asked: text, or a JSON list of messages."),
        "output": Column(pl.String(), "What the app answered."),
        "context": Column(pl.List(pl.String()), "The retrieved passages."),
        "reference": Column(pl.String(), "The expected answer."),
        "conversation": Column(pl.String(), "Rows with the same value are not independent."),
        "slices": Column(pl.String(), "A JSON object: slice column to value."),
        "fields": Column(pl.String(), "A JSON object: other source columns that checks and metrics read."),
        "latency_ms": Column(pl.Float64(), "How long the answer took.", at_least=0),
        "cost_usd": Column(pl.Float64(), "What the answer cost.", at_least=0),
        "weight": Column(pl.Float64(), "How many source rows this one stands for.", False, at_least=0),
        "error": Column(pl.String(), "Why there is no answer.", one_of=("timeout", "app_error", "too_large")),
        "text_hash": Column(
            pl.String(), "Hash of input, context, reference and output, and of a conversation's transcript.", False
        ),
        "transcript": Column(
            pl.String(), "A JSON list of turns, each a role and typed parts. Null for an answer with no tool call."
        ),
        "is_conversation": Column(
            pl.Boolean(), "True for a whole conversation: `input` is the user's turns, and `output` the last reply."
        ),
        "history_turns": Column(
            pl.Int32(), "For an answer, the turns that its request brought along, if they hold earlier tool calls."
        ),
        "arm_parts": Column(pl.String(), "Where several columns name the arm, a JSON object: column to value."),
        "feedback": Column(pl.Float64(), "What the user said, from 0 to 1. It is no label.", at_least=0, at_most=1),
    },
    key=SAMPLE_KEY,
)

EARLIER_SAMPLES = Table(
    "earlier_samples",
    {**SAMPLES.columns, "source": Column(pl.String(), "A hash that tells one earlier source from another.", False)},
    key=SAMPLE_KEY,
)
"""Days that were read from a source which `[traffic]` no longer names. A file's pin is its `source`."""
