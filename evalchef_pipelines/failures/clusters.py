"""Failure modes with no model: clusters of the words in what was said against each answer."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalchef_pipelines.model.inputs import question_of

Terms = dict[str, float]
Floats = NDArray[np.float64]

LEAST_ROWS = 3
"""Of a cluster."""
_MOST_ROWS = 1_500
_MOST_TERMS = 100
_LEAST_LIKENESS = 0.1
_SAME_VOCABULARY = 0.15
_FILLER = 0.5
_SAME_WORDING = 0.12
_ROUNDS = 3
_LEAST_CHANCE = 0.3
_MOST_WORDS = 10
_LEAST_FIT = 0.15
_LEAST_SHARE = 0.015
_STEM = 6
_WORD = re.compile(r"[^\W\d_]{3,}")
_CRITERION = re.compile(r"(?:^|(?<= \| ))[^:|]{1,80}: ")
_OF_ANY_FAILURE = (
    "answer answers response responses reply replies output assistant bot agent model user users customer customers "
    "question request asked asks does doesn did didn isn wasn says said states gives gave given provides provided "
    "instead just fails failed criterion rubric pass problem issue"
)


@cache
def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS).union(_OF_ANY_FAILURE.split())


def words_of(rows: pl.DataFrame) -> list[dict[str, str]]:
    """Each row's words, by their stems. Those of its own request are left out: they give the topic, not the fault."""
    found = []
    for note, reason, asked in rows.select("note", "reason", "input").iter_rows():
        words = _WORD.findall(f"{note or ''} {_CRITERION.sub('', reason or '')}".casefold())
        own = {_stem(word): word for word in words if word not in _stop_words()}
        topic = set(map(_stem, _WORD.findall(question_of(asked).casefold())))
        found.append({stem: word for stem, word in own.items() if stem not in topic} or own)
    return found


def _stem(word: str) -> str:
    return (re.sub("(ing|ed|es|e|s)$", "", word) if len(word) > 4 else word.removesuffix("s"))[:_STEM]


def find_clusters(words: Sequence[Mapping[str, str]], most: int, failures: int) -> list[tuple[Terms, list[str]]]:
    """The largest first, each with its commonest words. `words` are in random order, and of so many `failures`."""
    rows = [own for own in words if own][:_MOST_ROWS]
    counts = Counter(stem for own in rows for stem in own)
    stems = sorted(stem for stem, count in counts.items() if count > 1)
    if len(rows) < LEAST_ROWS or not stems:
        return []
    has = np.array([[stem in own for stem in stems] for own in rows], dtype=np.float64)
    lengths, least = np.array([len(own) for own in rows]), max(LEAST_ROWS, _LEAST_SHARE * min(failures, _MOST_ROWS))
    # A phrase that the judge adds to any reason would make clusters of its own.
    has *= ~_is_filler(has, _groups(has, lengths, _SAME_WORDING))
    groups = _merged(
        has, _groups(has, has.sum(axis=1) + [sum(counts[stem] == 1 for stem in own) for own in rows], _LEAST_LIKENESS)
    )
    names = [name for name, size in Counter(groups.tolist()).most_common(most) if size >= least]
    members, weights = groups == np.array(names)[:, None], np.zeros((0, len(stems)))
    # Each round takes in rows with a rarer wording, and with them its words.
    for _ in range(_ROUNDS if names else 0):
        weights = _weights(has, members)
        fits = weights @ has.T
        members = (fits == fits.max(axis=0)) & (fits >= _LEAST_FIT * np.minimum(lengths, _MOST_WORDS))
    found = []
    for own, is_member in sorted(zip(weights, members, strict=True), key=lambda pair: -pair[1].sum()):
        best = [at for at in np.lexsort((-own, -own * (is_member @ has)))[:_MOST_TERMS] if own[at] > 0]
        said = [row for row, is_in in zip(rows, is_member, strict=True) if is_in]
        spelt = [Counter(row[stems[at]] for row in said if stems[at] in row).most_common(1) for at in best]
        if len(said) >= least and best:
            found.append(({stems[at]: round(float(own[at]), 3) for at in best}, [one[0][0] for one in spelt if one]))
    return found


def _weights(has: Floats, members: NDArray[np.bool_]) -> Floats:
    """For each cluster and word: about the chance that a row with the word is of the cluster, where that is likely."""
    inside = members @ has
    chances = inside / (has.sum(axis=0) + 1)
    weights: Floats = chances * (inside > 1) * (chances > _LEAST_CHANCE)
    return weights


def _is_filler(has: Floats, groups: NDArray[np.int32]) -> NDArray[np.bool_]:
    """A word is filler if it turns up in groups that have most of the rows, and is the mark of none of them."""
    members = groups == np.unique(groups)[:, None]
    inside, sizes = members @ has, members.sum(axis=1)
    is_aside = (inside > 0) & (inside < sizes[:, None] / 2)
    is_spread = (is_aside.sum(axis=0) >= LEAST_ROWS) & (sizes @ (inside > 0) > _FILLER * len(has))
    # Where the failures are all of one kind, every word looks like filler.
    is_filler: NDArray[np.bool_] = is_spread & (has[:, is_spread].sum() < has.sum() / 2)
    return is_filler


def _groups(has: Floats, lengths: Floats, likeness: float) -> NDArray[np.int32]:
    """By average linkage on the share of words that two rows have in common."""
    from scipy.cluster.hierarchy import fcluster, linkage

    unit = has / np.sqrt(np.maximum(lengths, 1))[:, None]
    distances = np.maximum(1 - (unit @ unit.T)[np.triu_indices(len(has), 1)], 0)
    groups: NDArray[np.int32] = fcluster(linkage(distances, "average"), 1 - likeness, "distance")
    return groups


def _merged(has: Floats, groups: NDArray[np.int32]) -> NDArray[np.int32]:
    """Two wordings of one fault have few words in common row by row, but the same vocabulary."""
    while len(names := [name for name, size in Counter(groups.tolist()).items() if size > 1]) > 1:
        centres = np.sqrt([has[groups == name].sum(axis=0) for name in names])
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-9)
        likeness = np.triu(centres @ centres.T, 1)
        if likeness.max() < _SAME_VOCABULARY + 4 / len(has):  # among few rows, words are shared by chance
            break
        first, second = np.unravel_index(likeness.argmax(), likeness.shape)
        groups = np.where(groups == names[second], names[first], groups)
    return groups


def nearest(words: Mapping[str, str], modes: Mapping[str, Terms]) -> str:
    """The id of the mode that has most of these words. Empty if none has enough."""
    fits = {name: math.fsum(terms.get(stem, 0) for stem in words) for name, terms in modes.items()}
    best = max(fits, key=fits.__getitem__, default="")
    if not best or fits[best] < _LEAST_FIT * min(len(words), _MOST_WORDS):
        return ""
    is_by_chance = len(words) > 2 and sum(stem in modes[best] for stem in words) < 2
    return "" if is_by_chance else best
