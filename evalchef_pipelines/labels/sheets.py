"""Label files: written blind, and taken back whole or not at all."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import polars as pl

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import Pin, current_pin
from evalchef_pipelines.labels import marks
from evalchef_pipelines.labels.criterion_columns import (
    criterion_columns,
    headings,
    named_criteria,
    read_marks,
    unread_columns,
)
from evalchef_pipelines.labels.plans import criteria_by_plan
from evalchef_pipelines.labels.storage import (
    ANSWERS,
    Item,
    Label,
    all_labels,
    items_with_labels,
    may_be_partial,
    save_labels,
    texts_of,
)
from evalchef_pipelines.labels.transcripts import as_text
from evalchef_pipelines.labels.unplanned import match_rows
from evalchef_pipelines.serialising import NotebookView
from evalchef_pipelines.sources.files import Columns, read_table, write_sheet
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.store import Store

_MOST_ROWS_NAMED = 10
_MISPLACED_ROWS = 3
_KEY = ("label_id", "labeller")
_IS_FILLED = pl.col("verdict").is_not_null() | pl.col("criteria").is_not_null()
_PREFERENCES = {"a": "a", "b": "b", "same": "same", "tie": "same"}


@dataclass(frozen=True)
class Imported(NotebookView):
    added: int = 0
    changed: int = 0
    unchanged: int = 0
    empty: int = 0
    unplanned: int = 0
    """Labels that no plan drew."""
    unmatched: int = 0
    """Labels on rows that were not sampled and that came without their text."""
    unread: tuple[str, ...] = ()
    """Columns that people added to a plan's file, and that mean nothing here."""

    def lines(self) -> list[str]:
        counts = {"changed": self.changed, "were already there": self.unchanged, "rows have no verdict yet": self.empty}
        rest = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        lines = [f"Imported {self.added:,} labels{rest}."]
        if self.unplanned:
            lines.append(f"{self.unplanned:,} of them were not drawn at random by a plan, so they audit no comparison.")
        if self.unmatched:
            lines.append(
                f"{self.unmatched:,} labels name rows that are not in the sample, and were left out. "
                "Add input and output columns to use them."
            )
        if self.unread:
            lines.append(f"These columns are no criteria of the rubric, and were not read: {', '.join(self.unread)}.")
        return lines


def write_plan(store: Store, items: Sequence[Item], path: Path) -> None:
    pin, kind = current_pin(store), items[0].kind
    _refuse_to_lose_labels(store, path, pin)
    asked = {item.criterion for item in items}
    # A rubric's only criterion needs no column, since the verdict says the same.
    listed = [name for name in pin.criteria if len(pin.criteria) > 1 or name in pin.scales or name in asked]
    columns = headings(sorted(listed, key=lambda name: name not in asked) if kind == "verdict" else [])
    outputs = {"output": [as_text(item.transcript) or item.output for item in items]}
    if kind != "verdict":
        others = [as_text(item.transcript_b) or item.output_b for item in items]
        outputs = {"output_a": outputs["output"], "output_b": others}
    cells = {
        "label_id": [item.label_id for item in items],
        "input": [item.input for item in items],
        "context": ["\n\n".join(item.context) or None for item in items],
        "reference": [item.reference for item in items],
        **outputs,
        "verdict": [None] * len(items),
        "note": [None] * len(items),
        **{column: [None] * len(items) for column in columns.values()},
    }
    choices = {column: marks.choices(pin.scales.get(name)) for name, column in columns.items()}
    sheet = pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String))
    write_sheet(sheet, path, choices={"verdict": [*ANSWERS[kind]], **choices})


def _refuse_to_lose_labels(store: Store, path: Path, pin: Pin) -> None:
    if not path.is_file() or not path.stat().st_size:
        return
    table = Columns(read_table(path), path)
    if not (table.find("label_id") and table.find("verdict")):
        raise InputError(f"{path} exists, and is not a label file. Name another with --out.")
    stored = all_labels(store, partial=True).select("label_id", "verdict", "criteria").rows()
    kept: set[tuple[str, str | None, str]] = {(id_, None, verdict) for id_, verdict, _ in stored}
    kept |= {(id_, name, str(mark)) for id_, _, given in stored for name, mark in marks.decode(given).items()}
    for id_, verdict, given in zip(table.ids("label_id"), _verdicts(table, None), read_marks(table, pin), strict=True):
        if any((id_, name, str(mark)) not in kept for name, mark in [(None, verdict), *given.items()] if mark):
            raise InputError(f"{path} holds labels that are not imported. Run `evalchef label import {path}` first.")


def import_labels(
    store: Store,
    table: Columns,
    *,
    labeller: str,
    threshold: float | None = None,
    replace: bool = False,
    keep_last: bool = False,
) -> Imported:
    """Rows are found by `label_id`, else by `id` or their text.

    `replace` lets a labeller change earlier labels. With `keep_last` the table is a log, whose latest label counts.
    """
    pin, is_plan = current_pin(store), bool(table.find("label_id"))
    if not table.find("verdict") and (theirs := table.find("human") or table.find("label")):
        table = Columns(table.frame.rename({theirs: "verdict"}), table.source)
    if not criterion_columns(table, pin, by_bare_name=not keep_last):
        table.require("verdict", "Draw a file to fill in with `evalchef label plan --out FILE`.")
    unread = []
    if is_plan and not keep_last:
        unread = unread_columns(table, pin, [name for names in criteria_by_plan(store).values() for name in names])
    rows = _cells(table, pin, threshold, is_log=keep_last).with_columns(
        labeller=_optional(table, "labeller").fill_null(labeller),
        note=table.text("note") if table.find("note") else pl.lit(None, pl.String),
        labelled_at=table.times("labelled_at").fill_null(store.now()) if table.find("labelled_at") else store.now(),
    )
    label_ids, items = (_planned_ids(store, table, rows), []) if is_plan else match_rows(store, table)
    filled = rows.with_columns(label_id=label_ids).filter(_IS_FILLED)
    matched = filled.drop_nulls("label_id")

    if keep_last:
        matched = matched.sort("labelled_at", "index").unique(_KEY, keep="last", maintain_order=True)
    is_split = pl.struct("verdict", "criteria").n_unique().over(_KEY) > 1
    _refuse(table, matched.filter(is_split), "give one row different verdicts. Keep one")
    given = _merged(store, table, pin, matched.unique(_KEY, keep="last", maintain_order=True), is_log=keep_last)
    if not replace:
        fix = "Pass --replace to change them, or --labeller NAME if they are a second person's"
        _refuse(table, given.filter("conflicts"), f"differ from labels that the same labeller gave before. {fix}")
    new = given.filter("is_new")
    wanted, changed = set(new["label_id"]), int(new["existed"].sum())
    labels = [Label(**row) for row in new.select(field.name for field in fields(Label)).iter_rows(named=True)]
    save_labels(store, labels, [item for item in items if item["label_id"] in wanted])
    if labels:
        store.history.add("labels", Path(table.source).name, added=len(new) - changed, changed=changed)
    return Imported(
        added=len(new) - changed,
        changed=changed,
        unchanged=len(given) - len(new),
        empty=len(rows) - len(filled),
        unplanned=len(new) if items else 0,
        unmatched=len(filled) - len(matched),
        unread=tuple(unread),
    )


def _cells(table: Columns, pin: Pin, threshold: float | None, *, is_log: bool) -> pl.DataFrame:
    """Each row's `index`, `verdict`, `criterion` and `criteria`.

    A log is read unattended and goes back to earlier rubrics, so what it calls a criterion is not refused.
    """
    size = len(table.frame)
    verdicts = _verdicts(table, threshold).to_list() if table.find("verdict") else [None] * size
    given = read_marks(table, pin, by_bare_name=not is_log)
    if table.find("output_a") and any(given):
        raise InputError(f"{table.source} asks which of two answers is better, so it takes no column for a criterion.")
    if is_log:
        named = [[name] * bool(name) for name in table.frame.with_columns(n=_optional(table, "criterion"))["n"]]
    else:
        named = named_criteria(table, pin)
    rows = []
    for verdict, own, names in zip(verdicts, given, named, strict=True):
        several = {name: "fail" for name in names if name in pin.criteria and len(names) > 1 and verdict == "fail"}
        rows.append((verdict, next(iter(names), None), marks.encode({**several, **own})))
    schema = dict.fromkeys(("verdict", "criterion", "criteria"), pl.String)
    return pl.DataFrame(rows, schema=schema, orient="row").with_row_index("index")


def _merged(store: Store, table: Columns, pin: Pin, given: pl.DataFrame, *, is_log: bool) -> pl.DataFrame:
    """`given`, completed from the same labeller's earlier labels: an empty cell takes nothing back.

    It gains `existed`, `is_new` (there is something to save) and `conflicts` (something would be changed).
    """
    earlier = all_labels(store, partial=True).join(given, on=_KEY, how="semi")
    stored = {(row["label_id"], row["labeller"]): row for row in earlier.iter_rows(named=True)}
    series = dict(items_with_labels(store).select("label_id", "series").rows()) if given["criteria"].count() else {}
    redactor, rows = Redactor(store.project, store.project.config.main_source), []
    for row in given.iter_rows(named=True):
        old = stored.get((row["label_id"], row["labeller"]), {})
        own, before = marks.decode(row["criteria"]), marks.decode(old.get("criteria"))
        is_partial = may_be_partial(series.get(row["label_id"]))
        follows = marks.whole_verdict(before | own, pin, may_be_partial=is_partial)
        standing = old.get("verdict") if before | own == before else None
        verdict = row["verdict"] or standing or follows or old.get("verdict")
        overturns = old.get("verdict") not in (None, verdict)
        merged = own if overturns and row["verdict"] else before | own
        criterion = row["criterion"] or (None if overturns else old.get("criterion"))
        label = {"verdict": verdict, "criteria": marks.encode(merged), "note": row["note"] or old.get("note")}
        label["criterion"] = criterion or marks.first_failed(verdict, merged, pin)
        is_new = any(label[name] != old.get(name) for name in ("verdict", "criteria"))
        if old and not is_new:
            remarks = (label["criterion"], redactor.text(label["note"]))
            is_new = not is_log and remarks != (old["criterion"], old["note"])
            label["labelled_at"] = old["labelled_at"]
        flags = {
            "existed": bool(old),
            "is_new": is_new,
            "conflicts": overturns or any(before.get(name, mark) != mark for name, mark in own.items()),
            "contradicts": marks.contradicts(verdict, merged),
            "lacks_verdict": verdict is None and not is_partial,
        }
        rows.append(row | label | flags)
    flagged = dict.fromkeys(("existed", "is_new", "conflicts", "contradicts", "lacks_verdict"), pl.Boolean())
    found = pl.DataFrame(rows, schema={**given.schema, **flagged})
    _refuse(table, found.filter("contradicts"), "pass an answer that fails a criterion. Change one of the two")
    unfinished = found.filter("lacks_verdict")
    _refuse(table, unfinished, "do not say whether the answer passes. Fill in verdict, or every criterion")
    return found


def _optional(table: Columns, name: str) -> pl.Series | pl.Expr:
    return table.ids(name) if table.find(name) else pl.lit(None, pl.String)


def _verdicts(table: Columns, threshold: float | None) -> pl.Series:
    if not table.find("output_a"):
        passed = table.verdicts("verdict", threshold=threshold, hint="Give the lowest that passes as --threshold.")
        return passed.replace_strict({True: "pass", False: "fail"}, default=None, return_dtype=pl.String)
    cells = table.ids("verdict").str.to_lowercase()
    chosen = cells.replace_strict(_PREFERENCES, default=None, return_dtype=pl.String)
    if len(unread := (cells.is_not_null() & chosen.is_null()).arg_true()):
        raise table.error_at(unread[0], "verdict", "is not a preference. Write a, b or same, or leave the cell empty.")
    return chosen


def _planned_ids(store: Store, table: Columns, rows: pl.DataFrame) -> pl.Series:
    ids = ("L-" + table.ids("label_id").str.to_lowercase().str.strip_prefix("l-")).alias("label_id")
    kind = "preference" if table.find("output_a") else "verdict"
    known = items_with_labels(store).filter(kind=kind)["label_id"]
    filled = rows.with_columns(ids).filter(_IS_FILLED)
    unknown = filled.filter(~pl.col("label_id").is_in(known.implode()).fill_null(False))
    _refuse(table, unknown, "have no label_id that this project drew. Restore the ids, or check --project")
    if shown := table.find("output"):
        # Sorting one column of a sheet alone would put each verdict on another row's answer.
        stored = texts_of(store, filled["label_id"].to_list()).select("label_id", stored="output")
        both = filled.with_columns(shown=table.text(shown).gather(filled["index"])).join(stored, on="label_id")
        is_anothers = pl.col("shown").is_in(pl.col("stored").implode()) & (pl.col("shown") != pl.col("stored"))
        if len(moved := both.filter(is_anothers)) >= _MISPLACED_ROWS:
            _refuse(table, moved, "hold another row's output, as after sorting only some columns. Undo the sort")
    return ids


def _refuse(table: Columns, faulty: pl.DataFrame, problem: str) -> None:
    if faulty.is_empty():
        return
    named = ", ".join(table.row(index) for index in faulty["index"].sort().head(_MOST_ROWS_NAMED))
    more = f" and {len(faulty) - _MOST_ROWS_NAMED:,} more" if len(faulty) > _MOST_ROWS_NAMED else ""
    raise InputError(f"{table.source}: nothing was imported. These rows ({named}{more}) {problem}.")
