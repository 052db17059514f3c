"""Criteria and checks that said nothing about some answers. A pass rate would otherwise seem to cover them."""

import polars as pl

from evalchef_pipelines.comparison.question import CRITERION, EXEMPT
from evalchef_pipelines.judging.pin import Pin
from evalchef_pipelines.model.finding import Finding
from evalchef_pipelines.store import CRITERIA, SAMPLE_KEY, Store

_LACKS = r"the row (?:has no|was sampled without the column) (.+?)\.?$"


def unassessed(store: Store, rows: pl.DataFrame, pin: Pin) -> tuple[Finding, ...]:
    """`rows` are both arms', with a column for each criterion and check that any of them has a score for."""
    judged = rows.filter(pl.col("status") != "deferred")
    answered = judged.filter(pl.col("error").is_null(), pl.col("output").str.contains(r"\S"))
    checks = [str(check["name"]) for check in pin.checks]
    findings = []
    for name in (*pin.criteria, *checks):
        column = CRITERION + name
        silent = answered.filter(pl.col(column).is_null()) if column in rows.columns else answered
        if EXEMPT + name in rows.columns:
            silent = silent.filter(pl.col(EXEMPT + name).is_null())
        if silent.is_empty():
            continue
        reasons = _reasons(store, silent, pin.id, name)
        # A criterion has no score where a check settled the row first. A check has none where it skipped the row.
        count = len(silent) if name in checks else len(reasons)
        if count:
            facts = {"criterion": name, "count": count, "of": len(judged), **_cause(reasons, count)}
            findings.append(Finding("not_assessed", "note", facts))
    return tuple(findings)


def without_metric(scores: pl.Series, metric: str) -> tuple[Finding, ...]:
    """The rows that a deciding metric gave no score, which are left out."""
    facts = {"criterion": metric, "count": scores.null_count(), "of": len(scores), "kind": "metric"}
    return (Finding("not_assessed", "note", facts),) * bool(scores.null_count())


def _reasons(store: Store, rows: pl.DataFrame, pin: str, name: str) -> pl.Series:
    found = []
    for (part,), own in rows.select("part", *SAMPLE_KEY).partition_by("part", as_dict=True).items():
        scores = store.tables.read(CRITERIA, [part], pin=pin, columns=[*SAMPLE_KEY, "name", "reason"])
        found.append(own.join(scores.filter(name=name), on=SAMPLE_KEY)["reason"])
    return pl.concat(found)


def _cause(reasons: pl.Series, count: int) -> dict[str, str]:
    if reasons.is_empty():
        return {"kind": "skipped"}
    lacking = reasons.str.extract(_LACKS)
    if lacking.count() == count and lacking.n_unique() == 1:
        return {"kind": "lacking", "column": lacking[0]}
    return {}
