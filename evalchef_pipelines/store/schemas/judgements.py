"""Verdicts: one row per sample and pin, and one per criterion or check behind it."""

import polars as pl

from evalchef_pipelines.store.schemas.table import KEY_COLUMNS, SAMPLE_KEY, Column, Table

_PIN = Column(pl.String(), "Hash of all that decided the verdict.", False)
_FAILURE_KIND = Column(pl.String(), "The named kind of a failure, such as `json_invalid`.")

JUDGEMENTS = Table(
    "judgements",
    {
        **KEY_COLUMNS,
        "pin": _PIN,
        "status": Column(pl.String(), "Whether there is a verdict.", False, one_of=("scored", "unscored", "deferred")),
        "passed": Column(pl.Boolean(), "The verdict; null unless scored."),
        "score": Column(pl.Float64(), "The share of criteria and checks passed.", at_least=0, at_most=1),
        "reason": Column(pl.String(), "Why it failed, or why it has no verdict."),
        "failure_kind": _FAILURE_KIND,
        "confidence": Column(pl.Float64(), "How sure a model judge said it was.", at_least=0, at_most=1),
        "decided_by": Column(
            pl.String(), "What gave the verdict.", one_of=("check", "builtin", "first_tier", "model", "strong_model")
        ),
        "cause": Column(pl.String(), "Why there is no verdict, in one word, such as `cap` or `unreadable`."),
        "tries": Column(pl.Int32(), "Runs that called the judge for this row and got no verdict.", at_least=0),
        "text_hash": Column(pl.String(), "The text that was judged.", False),
        "rules_hash": Column(pl.String(), "Hash of the sample's `fields`, `error` and `transcript`, where they count."),
    },
    key=SAMPLE_KEY,
)

CRITERIA = Table(
    "criteria",
    {
        **KEY_COLUMNS,
        "pin": _PIN,
        "name": Column(pl.String(), "The criterion or check.", False),
        "passed": Column(pl.Boolean(), "Null when it could not be assessed, or does not apply."),
        "value": Column(pl.Float64(), "The grade, for a criterion with a `scale`."),
        "applies": Column(pl.Boolean(), "False when the judge said that the criterion does not apply to this row."),
        "reason": Column(pl.String(), "The judge's or the check's own words."),
        "failure_kind": _FAILURE_KIND,
        "turn": Column(pl.Int32(), "The turn of the transcript at which it failed, counted from 1.", at_least=1),
    },
    key=(*SAMPLE_KEY, "name"),
)
