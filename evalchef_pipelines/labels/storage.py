"""People's labels: saving them, and finding the label that belongs to a text."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.judging.rubric import find_name
from evalchef_pipelines.labels import marks
from evalchef_pipelines.labels.disputes import resolved, tied
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.frames import read_frame
from evalchef_pipelines.store.sql.labels import LABELS_VIEW, label_items, label_plans, labels

Kind = Literal["verdict", "preference"]
ANSWERS: dict[str, tuple[str, ...]] = {"verdict": ("pass", "fail"), "preference": ("a", "b", "same")}
TEXT = ("input", "context", "reference", "output", "output_b", "fields", "transcript", "transcript_b")
WEEKLY, DIAGNOSTIC, CRITERION = OF_NO_COMPARISON = "weekly/", "diagnostic/", "criterion/"
"""Prefixes of the names of series. Any other series belongs to a comparison."""
SERIES_CRITERION = pl.col("series").str.extract(f"^{CRITERION}[^/]+/[^/]+/(.+)$")
"""The criterion that a series was drawn to measure, or null. Its name comes after the week and the pool's hash."""
SEEN = "seen/"
"""Goes before the hash of a text that was labelled with its verdict in view, so that no plan inherits the label."""
SYNTHETIC = "synthetic"
"""The labeller of labels that were generated. A memo that rests on them says so."""

_IDS_AT_ONCE = 5000
_LAST_ROUND = 1_000_000


@dataclass(frozen=True)
class Item:
    """What a labeller sees: neither the judge's verdict nor the arm."""

    label_id: str
    kind: Kind
    plan: str
    input: str | None
    context: list[str]
    reference: str | None
    output: str | None
    output_b: str | None = None
    round: int = 0
    """Its part of the queue. A comparison's labels count only when their round, and each before it, is finished."""
    criterion: str | None = None
    """The criterion that it was drawn to measure."""
    transcript: str | None = None
    """As JSON, where a whole conversation is labelled."""
    transcript_b: str | None = None


@dataclass(frozen=True)
class Label:
    label_id: str
    labeller: str
    verdict: str | None
    labelled_at: datetime
    criterion: str | None = None
    note: str | None = None
    criteria: str | None = None
    """Its marks, as JSON."""


def new_label_id(*identity: object) -> str:
    """Its letters keep a spreadsheet from reading it as a number or a date."""
    return f"L-{digest(identity)[:14]}"


def save_label(
    store: Store,
    label_id: str,
    verdict: str | None,
    *,
    labeller: str,
    note: str | None = None,
    criterion: str | None = None,
    criteria: Mapping[str, object] | None = None,
) -> None:
    """Replaces any earlier label of this labeller on the item. With no `verdict`, it follows from `criteria`."""
    query = sa.select(label_items.c.kind, label_plans.c.series).where(label_items.c.label_id == label_id)
    with store.db.read() as connection:
        item = connection.execute(query.outerjoin(label_plans, label_plans.c.plan == label_items.c.plan)).first()
    if item is None:
        raise InputError(f'No plan drew "{label_id}". Draw rows with `evalchef label plan`.')
    given: marks.Marks = {}
    if criterion or criteria:
        pin = current_pin(store)
        given = marks.checked_marks(criteria or {}, pin)
        if criterion and pin.criteria:
            criterion = find_name(criterion, pin.names) or marks.criterion_named(criterion, pin)
        verdict = verdict or marks.whole_verdict(given, pin, may_be_partial=may_be_partial(item.series))
        criterion = criterion or marks.first_failed(verdict, given, pin)
    if given and item.kind != "verdict":
        raise InputError("This item asks which of two answers is better, so it takes no mark for a criterion.")
    if marks.contradicts(verdict, given):
        raise InputError("An answer that fails a criterion cannot pass. Change one of the two.")
    if given and not verdict and not may_be_partial(item.series):
        raise InputError("Say whether the answer passes, or mark every criterion.")
    if verdict not in ANSWERS[item.kind] and (verdict or not given):
        raise InputError(f'"{verdict or ""}" is no label for this item. Give one of: {", ".join(ANSWERS[item.kind])}.')
    label = Label(label_id, labeller, verdict, store.now(), criterion or None, note or None, marks.encode(given))
    save_labels(store, [label])


def criterion_of(series: str) -> str | None:
    return series.split("/", 3)[3] if series.startswith(CRITERION) else None


def may_be_partial(series: str | None) -> bool:
    """Whether a label can do without a verdict on the whole answer. The weekly check and the audits need one."""
    return series is None or series.startswith((CRITERION, DIAGNOSTIC))


def save_labels(store: Store, given: Sequence[Label], items: Sequence[dict[str, Any]] = ()) -> None:
    """All or nothing. `items` are the rows of labels that no plan drew."""
    insert, redactor = store.db.insert(labels), Redactor(store.project, store.project.config.main_source)
    changes = {column.name: column for column in insert.excluded}
    with store.db.write() as connection:
        if items:
            connection.execute(store.db.insert(label_items).on_conflict_do_nothing(), list(items))
        if given:
            upsert = insert.on_conflict_do_update(index_elements=labels.primary_key, set_=changes)
            rows = [{**vars(one), "verdict": one.verdict or "", "note": redactor.text(one.note)} for one in given]
            connection.execute(upsert, rows)


def remove_label(store: Store, label_id: str, labeller: str) -> None:
    with store.db.write() as connection:
        connection.execute(labels.delete().filter_by(label_id=label_id, labeller=labeller))


def all_labels(store: Store, *, partial: bool = False) -> pl.DataFrame:
    """Oldest first. `partial` adds those that mark some criteria, and give the answer no verdict."""
    given = read_frame(store.db, LABELS_VIEW).sort("labelled_at", "labeller", "label_id")
    return given if partial else given.drop_nulls("verdict")


def counted_labels(store: Store) -> pl.DataFrame:
    """As `all_labels`, but where people differ on a text, each of its labels has the verdict that counts."""
    return resolved(all_labels(store), timedelta(days=store.project.config.calibration.valid_days))


def disputed_labels(store: Store) -> pl.DataFrame:
    """Those on texts where as many people gave one verdict as another."""
    return tied(all_labels(store), timedelta(days=store.project.config.calibration.valid_days))


def labels_digest(store: Store) -> str:
    """Changes whenever a label or a plan does. It reads no row."""
    given = sa.select(sa.func.count(), sa.func.max(labels.c.labelled_at), sa.func.sum(sa.func.length(labels.c.verdict)))
    with store.db.read() as connection:
        drawn = connection.scalar(sa.select(sa.func.count()).select_from(label_items))
        return digest([*connection.execute(given).one(), drawn, store.history.events("labels", last=1)])


def majority_verdicts(given: pl.DataFrame, by: str) -> pl.DataFrame:
    """One verdict for each `by`: the commonest, and in a tie the earliest."""
    votes = given.with_columns(votes=pl.len().over(by, "verdict"), latest=pl.col("labelled_at").max().over(by))
    ranked = votes.sort("votes", descending=True, maintain_order=True).unique(by, keep="first", maintain_order=True)
    return ranked.select(by, "verdict", "criterion", labelled_at="latest")


def items_with_labels(store: Store, series: Iterable[str] | None = None) -> pl.DataFrame:
    """Items without their text, with their plan's `series` and `pin`, and `verdict`, `criterion` and `labelled_at`.

    An item with no label of its own takes that of the same text, so nobody is asked twice.
    """
    columns = [column for column in label_items.c if column.name not in TEXT]
    query = sa.select(*columns, label_plans.c.series, label_plans.c.pin).outerjoin(
        label_plans, label_plans.c.plan == label_items.c.plan
    )
    items = read_frame(store.db, query if series is None else query.where(label_plans.c.series.in_(list(series))))
    given = counted_labels(store)
    own = items.join(majority_verdicts(given, "label_id"), on="label_id")
    others = items.join(own, on="label_id", how="anti").join(
        majority_verdicts(given, "text_hash"), on="text_hash", how="left"
    )
    # The weekly check exists to hear people's present opinion, so it does not reuse an expired one.
    valid = timedelta(days=store.project.config.calibration.valid_days)
    stale = pl.col("series").str.starts_with(WEEKLY) & (pl.col("labelled_at") < pl.col("drawn_at") - valid)
    others = others.with_columns(pl.when(~stale).then(pl.col("verdict", "criterion", "labelled_at")))
    return pl.concat([own, others]).sort("label_id")


def texts_of(store: Store, label_ids: Sequence[str]) -> pl.DataFrame:
    """`label_id` and the `TEXT` columns, with `context` as a list."""
    query = sa.select(label_items.c.label_id, *(label_items.c[name] for name in TEXT))
    chunks = (label_ids[at : at + _IDS_AT_ONCE] for at in range(0, len(label_ids) or 1, _IDS_AT_ONCE))
    texts = pl.concat([read_frame(store.db, query.where(label_items.c.label_id.in_(chunk))) for chunk in chunks])
    passages = [json.loads(text) if text else None for text in texts["context"]]
    return texts.with_columns(context=pl.Series(passages, dtype=pl.List(pl.String)))


def open_items(store: Store, series: Iterable[str] | None = None) -> list[Item]:
    """Asked for and not labelled yet, round by round and else in random order. Comparisons come first.

    Default: of the comparisons, the latest weekly plan and each criterion's, and recent diagnostic plans.
    """
    items = items_with_labels(store, series).with_columns(asked=SERIES_CRITERION)
    is_audit = ~pl.col("series").str.contains(f"^({'|'.join(OF_NO_COMPARISON)})")
    if series is None:
        is_weekly = pl.col("series").str.starts_with(WEEKLY)
        latest = pl.col("series").filter(is_weekly).sort_by(pl.col("drawn_at").filter(is_weekly)).last()
        since = store.now() - timedelta(days=store.project.config.calibration.valid_days)
        items = items.filter(~is_weekly | (pl.col("series") == latest), is_audit | (pl.col("drawn_at") >= since))
        if items["asked"].count():
            is_latest = pl.col("series") == pl.col("series").sort_by("drawn_at").last().over("asked")
            is_in_rubric = pl.col("asked").is_in(list(current_pin(store).criteria))
            items = items.filter(pl.col("asked").is_null() | (is_latest & is_in_rubric))
    waiting = _unanswered(store, items).filter(~pl.col("withdrawn"))
    waiting = waiting.with_columns(round=pl.when(is_audit).then("look").otherwise(_LAST_ROUND)).sort(
        "round", "label_id"
    )
    return as_shown(store, waiting.filter(pl.col("text_hash").is_first_distinct() | ~is_audit))


def _unanswered(store: Store, items: pl.DataFrame) -> pl.DataFrame:
    """A row that was drawn for one criterion takes another label of its text only if that marks the criterion."""
    whole, for_criteria = items.filter(pl.col("asked").is_null()), items.drop_nulls("asked")
    if len(for_criteria):
        given = all_labels(store, partial=True)
        since = store.now() - timedelta(days=store.project.config.calibration.valid_days)
        valid = given.drop_nulls("criteria").filter(pl.col("labelled_at") >= since).select("text_hash", "criteria")
        marked = [(text, name) for text, stored in valid.iter_rows() for name in marks.decode(stored)]
        known = pl.DataFrame(marked, schema={"text_hash": pl.String, "asked": pl.String}, orient="row")
        for_criteria = for_criteria.join(given, on="label_id", how="anti").join(known, on=known.columns, how="anti")
    return pl.concat([whole.filter(pl.col("verdict").is_null()), for_criteria])


def disputed_items(store: Store) -> list[Item]:
    """One item for each text that is in dispute."""
    disputes = disputed_labels(store).sort("plan", "label_id", nulls_last=True).unique("text_hash", keep="first")
    return as_shown(store, disputes.with_columns(pl.col("plan").fill_null(""), round=0, asked=None))


def as_shown(store: Store, items: pl.DataFrame) -> list[Item]:
    texts = texts_of(store, items["label_id"].to_list()).drop("fields")
    shown = items.select("label_id", "kind", "plan", "round", criterion="asked").join(texts, on="label_id")
    rows = shown.filter(pl.col("input").is_not_null()).sort("round", "label_id").iter_rows(named=True)
    return [Item(**{**row, "context": row["context"] or []}) for row in rows]


def erase_label_text(store: Store, parts: Sequence[str]) -> None:
    """For retention. The labels and their figures stay."""
    of_parts = label_items.c.part.in_(list(parts))
    with store.db.write() as connection:
        connection.execute(label_items.update().where(of_parts).values(dict.fromkeys(TEXT)))
        erased = sa.select(label_items.c.label_id).where(of_parts)
        connection.execute(labels.update().where(labels.c.label_id.in_(erased)).values(note=None))
