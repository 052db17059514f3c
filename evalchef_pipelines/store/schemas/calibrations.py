"""The stored calibrations as rows."""

from typing import TYPE_CHECKING, Any

import polars as pl

from evalchef_pipelines.model.records import RecordKind
from evalchef_pipelines.store.schemas.table import Column, Table

if TYPE_CHECKING:
    from evalchef_pipelines.store.store import Store

_STORED = RecordKind("calibration", dict[str, Any])
_FIGURES = {
    "kappa": "Agreement with people on what passes.",
    "tpr": "The share of good answers that the judge passes.",
    "tnr": "The share of bad answers that it fails.",
    "corrected_rate": "The pass rate that people would give.",
    "weighted_kappa": "Agreement on grades.",
    "grade_offset": "The judge's grade minus people's.",
    "corrected_mean": "The mean grade that people would give.",
}
_FIELDS = {"grade_offset": "offset"}  # `offset` is a keyword in SQL
_ENDS = {"": "estimate", "_low": "low", "_high": "high"}

CALIBRATIONS = Table(
    "calibrations",
    {
        "pin": Column(pl.String(), "Hash of all that decided the verdicts.", False),
        "week": Column(pl.String(), "Such as `2026-W45`.", False),
        "criterion": Column(pl.String(), "Null for the whole verdict."),
        "status": Column(pl.String(), "`trusted`, `unproven` or `untrusted`.", False),
        "labels": Column(pl.Int64(), "The labels that counted.", False),
        **{
            f"{name}{suffix}": Column(pl.Float64(), "Its 95% limit." if suffix else meaning)
            for name, meaning in _FIGURES.items()
            for suffix in _ENDS
        },
    },
    key=("pin", "week", "criterion"),
)


def calibration_rows(store: "Store") -> pl.DataFrame:
    rows = []
    for name, whole in store.records.all(_STORED).items():
        pin, _, week = name.partition("/")
        if week == "latest":
            continue
        for one in (whole, *whole.get("criteria", ())):
            figures = [one.get(_FIELDS.get(figure, figure)) for figure in _FIGURES]
            ends = [figure and figure[end] for figure in figures for end in _ENDS.values()]
            rows.append((pin, week, one.get("name"), one["status"], one["labels"], *ends))
    return pl.DataFrame(rows, schema=CALIBRATIONS.schema, orient="row")
