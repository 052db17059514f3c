"""Each attempt at each comparison, as rows."""

from collections import Counter
from typing import TYPE_CHECKING

import polars as pl

from evalchef_pipelines.store.schemas.table import Column, Table

if TYPE_CHECKING:
    from evalchef_pipelines.store.store import Store

_ENDS = {"": "estimate", "_low": "low", "_high": "high"}
_CHANGES = {"difference": "Candidate minus baseline, as scored.", "corrected": "The same, by people's labels."}

DECISIONS = Table(
    "decisions",
    {
        "name": Column(pl.String(), "The comparison. With several candidates, `NAME.ARM`.", False),
        "attempt": Column(pl.Int64(), "From 1. There is another whenever the evidence or the settings change.", False),
        "is_latest": Column(pl.Boolean(), "Only `gate` says whether the latest still holds.", False),
        "decided_at": Column(pl.Datetime("us", "UTC"), "When it was made.", False),
        "decision": Column(pl.String(), "`PASS`, `FAIL` or `BLIND`.", False),
        "provisional": Column(pl.Boolean(), "Its window was still open.", False),
        "basis": Column(pl.String(), "What it rests on.", False),
        "pin": Column(pl.String(), "Hash of all that decided the verdicts."),
        "baseline": Column(pl.String(), "The arm that you had.", False),
        "candidate": Column(pl.String(), "The arm that you were considering.", False),
        "baseline_rate": Column(pl.Float64(), "Its pass rate or mean score, as scored."),
        "candidate_rate": Column(pl.Float64(), "The same."),
        "margin": Column(pl.Float64(), "The loss that you accepted.", False),
        "n": Column(pl.Int64(), "Scored pairs; unpaired, the scored rows of both arms.", False),
        "labels": Column(pl.Int64(), "The labelled answers that counted.", False),
        **{
            f"{name}{suffix}": Column(pl.Float64(), "A limit of its range." if suffix else meaning)
            for name, meaning in _CHANGES.items()
            for suffix in _ENDS
        },
    },
    key=("name", "attempt"),
)


def decision_rows(store: "Store") -> pl.DataFrame:
    events = store.history.events("decision")
    attempts, seen, rows = Counter(event.subject for event in events), Counter[str](), []
    for event in events:
        name, found = event.subject, event.detail
        seen[name] += 1
        changes = [found[change] and found[change][end] for change in _CHANGES for end in _ENDS.values()]
        state = (found["decision"], found["provisional"], found["basis"], found["fingerprint"].get("judge"))
        figures = (*found["rates"], found["margin"], found["n"], found["labels"], *changes)
        rows.append((name, seen[name], seen[name] == attempts[name], event.at, *state, *found["arms"], *figures))
    return pl.DataFrame(rows, schema=DECISIONS.schema, orient="row")
