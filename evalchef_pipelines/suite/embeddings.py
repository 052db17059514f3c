"""Spaces in which texts that ask the same thing lie close. Every vector has length 1, or 0 for a text with no words."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import normalize

from evalchef_pipelines.config.coverage import MINILM, TFIDF
from evalchef_pipelines.llm.minilm import minilm_of
from evalchef_pipelines.store import Store

Vectors = Any
"""One row a text: a dense array, or a sparse one."""
Embed = Callable[[Sequence[str]], Vectors]
Space = Callable[[Sequence[str]], Embed]
"""Takes a sample of the traffic, from which alone a space may learn."""

_HASHED_FEATURES = 2**20


def space_of(store: Store, name: str, *, run: str) -> Space:
    if name == TFIDF:
        return tfidf
    if name == MINILM:
        return lambda _: minilm_of(store.project)

    from evalchef_pipelines.llm import Gateway

    gateway = Gateway(store, run=run)
    return lambda _: lambda texts: normalize(gateway.embed(name, texts))


def tfidf(sample: Sequence[str]) -> Embed:
    """Character 3- to 5-grams within words.

    They are hashed, so what the traffic never says still counts in a case's length, and keeps it far away.
    """
    seen = np.bincount(_ngram_counts(sample).indices, minlength=_HASHED_FEATURES)
    rarity = (np.log((1 + len(sample)) / (1 + seen)) + 1).astype(np.float32)

    def embed(texts: Sequence[str]) -> Vectors:
        counts = _ngram_counts(texts)
        counts.data = (1 + np.log(counts.data)) * rarity[counts.indices]
        return normalize(counts, copy=False)

    return embed


def _ngram_counts(texts: Sequence[str]) -> Vectors:
    if not any(text.strip() for text in texts):
        return sparse.csr_matrix((len(texts), _HASHED_FEATURES), dtype=np.float32)
    # Each distinct word is cut up once, however often it occurs.
    words = CountVectorizer(tokenizer=str.split, token_pattern=None, dtype=np.float32)
    uses = words.fit_transform(texts)
    ngrams = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(3, 5),
        n_features=_HASHED_FEATURES,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return uses @ ngrams.transform(sorted(words.vocabulary_))
