"""New failure modes, from the half of the failures that is not held out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import cast

import polars as pl

from evalchef_pipelines.failures.asking import name_modes
from evalchef_pipelines.failures.clusters import LEAST_ROWS, find_clusters, nearest, words_of
from evalchef_pipelines.llm import Gateway
from evalchef_pipelines.store.schemas.failure_modes import FailureMode, ModeList

_MOST_MODES = 20
_MOST_AT_ONCE = 10
_GROWTH = 0.05
"""Of the last week's failures: how many more must fit no mode before new ones are sought."""
_ENOUGH_TO_FIT = 150
"""Clusters that were found among fewer failures are found again when there are twice as many."""
_NAME_WORDS = 3
_TEST_WORDS = 8


def share_left(against: pl.DataFrame) -> float:
    """Of the last week's failures, those that fit no mode."""
    recent = _suggesting(against).filter((pl.col("day") > pl.col("day").max() - timedelta(days=7)).fill_null(True))
    return len(recent.filter(sorted_as="")) / max(len(recent), 1)


def _suggesting(against: pl.DataFrame) -> pl.DataFrame:
    rows = against.filter(~pl.col("is_held_out"), pl.col("said") != "").drop_nulls("sorted_as")
    return rows.sort(pl.col("note").is_null(), maintain_order=True)


def with_proposals(against: pl.DataFrame, known: ModeList, gateway: Gateway, model: str | None) -> ModeList:
    """`against` are the failures, each with the mode that it is `sorted_as`."""
    rows, share = _suggesting(against), share_left(against)
    judged, loose = rows.filter(pl.col("check").is_null()), [m for m in known.live if m.terms and not m.is_edited]
    # A model takes over from the clusters, and more failures give better clusters.
    is_refit = bool(loose) and bool(model or len(judged) >= 2 * known.fitted_on < 2 * _ENOUGH_TO_FIT)
    if not is_refit and share < known.unexplained + _GROWTH:
        return replace(known, unexplained=min(known.unexplained, share))

    loose = loose if is_refit else []
    room = min(_MOST_MODES - len(known.live) + len(loose), _MOST_AT_ONCE)
    found = _of_checks(rows.filter(sorted_as=""))[: max(room, 0)]
    left = judged.filter(pl.col("sorted_as").is_in(["", *(mode.id for mode in loose)]))
    if len(left) >= LEAST_ROWS and (room := room - len(found)) > 0:
        if model:
            earlier = [mode for mode in known.modes if not mode.terms or mode.is_edited]
            found += [
                FailureMode("", *named, 0)
                for named in name_modes(gateway, model, left["said"].to_list(), earlier, room)
            ]
        else:
            found += _of_clusters(left, loose, room, len(judged))
    fitted_on = len(judged) if is_refit or not known.fitted_on else known.fitted_on
    if not found:
        return replace(known, unexplained=share, fitted_on=fitted_on) if known.modes else known

    replaced = loose if any(not mode.check for mode in found) else []
    modes, issued = {mode.id: mode for mode in known.modes if mode not in replaced}, known.issued
    generation = max((mode.generation for mode in known.modes), default=0) + 1
    for mode in found:
        name = mode.id or f"m{(issued := issued + 1)}"
        modes[name] = replace(mode, id=name, generation=generation)
    last = cast(date | None, against["day"].max())
    return ModeList(
        tuple(modes.values()),
        issued=issued,
        through=max(filter(None, [known.through, last]), default=None),
        saw_suite=known.saw_suite or bool(against["day"].null_count()),
        fitted_on=fitted_on,
        unexplained=share,
    )


def _of_checks(rows: pl.DataFrame) -> list[FailureMode]:
    return [
        FailureMode("", f"Fails: {check}", f"It fails before any judge sees it: {check}.", 0, check=check)
        for check, count in Counter(rows["check"].drop_nulls().sort()).most_common()
        if count >= LEAST_ROWS
    ]


def _of_clusters(rows: pl.DataFrame, earlier: Sequence[FailureMode], most: int, failures: int) -> list[FailureMode]:
    """Each keeps the id of the earlier cluster that had most of its rows, unless a larger one has taken that."""
    words, free, found = words_of(rows), {mode.id for mode in earlier}, []
    clusters = find_clusters(words, most, failures)
    sorted_as = [nearest(own, {str(at): terms for at, (terms, _) in enumerate(clusters)}) for own in words]
    for at, (terms, spelt) in enumerate(clusters):
        before = Counter(old for old, new in zip(rows["sorted_as"], sorted_as, strict=True) if new == str(at))
        name = next((old for old, _ in before.most_common(1) if old in free), "")
        free.discard(name)
        test = f"Reviewers describe the fault with words such as: {', '.join(spelt[:_TEST_WORDS])}."
        found.append(FailureMode(name, ", ".join(spelt[:_NAME_WORDS]), test, 0, terms))
    return found
