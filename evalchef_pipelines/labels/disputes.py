"""Texts on which people disagree. The commoner verdict counts. A tie is a dispute, which one more label settles."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

import polars as pl

_MOST_PARTIES = 6
_FAVOURED: ContextVar[str | None] = ContextVar("favoured_labeller", default=None)


@contextmanager
def ties_going_to(labeller: str) -> Iterator[None]:
    """Whatever reads labels in this block takes this person's side of each dispute, and not the earliest label."""
    token = _FAVOURED.set(labeller)
    try:
        yield
    finally:
        _FAVOURED.reset(token)


def favoured_labeller() -> str | None:
    return _FAVOURED.get()


def contested(given: pl.DataFrame, valid: timedelta) -> pl.DataFrame:
    """Each person's latest label on the texts where people differ, with `leads`: no other verdict is commoner.

    `given` is oldest first. A label that had expired when the latest was given has no say.
    """
    votes = given.unique(["text_hash", "labeller"], keep="last", maintain_order=True)
    votes = votes.filter(pl.col("labelled_at") >= pl.col("labelled_at").max().over("text_hash") - valid)
    votes = votes.filter(pl.col("verdict").n_unique().over("text_hash") > 1)
    votes = votes.with_columns(votes=pl.len().over("text_hash", "verdict"))
    return votes.with_columns(leads=pl.col("votes") == pl.col("votes").max().over("text_hash"))


def resolved(given: pl.DataFrame, valid: timedelta) -> pl.DataFrame:
    """`given`, where every label of a contested text has the verdict that counts."""
    leading = contested(given, valid).filter("leads")
    leading = leading.sort(pl.col("labeller").ne_missing(_FAVOURED.get()), maintain_order=True)
    winners = leading.unique("text_hash", keep="first").select("text_hash", "verdict")
    return given.update(winners, on="text_hash")


def tied(given: pl.DataFrame, valid: timedelta) -> pl.DataFrame:
    """The labels that are in dispute. Inside `ties_going_to` there are none."""
    leading = contested(given, valid).filter("leads")
    return leading.filter(pl.col("verdict").n_unique().over("text_hash") > 1, _FAVOURED.get() is None)


def parties(disputes: pl.DataFrame) -> list[str]:
    """The people in most of these disputes, by name."""
    counts = disputes["labeller"].value_counts().sort("count", "labeller", descending=[True, False])
    return sorted(counts["labeller"].head(_MOST_PARTIES))
