"""A cheap scorer that passes the easy rows of traffic, so that the judge is paid only for the rest.

It never fails a row, so every failure has the judge's reason. It answers only for the arms that it learned from:
a suite, a replay or a new model is where new faults appear, and those always go to the judge.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from itertools import compress, pairwise
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.coverage import MINILM
from evalchef_pipelines.config.hashing import fraction_of
from evalchef_pipelines.errors import BudgetError, InputError
from evalchef_pipelines.judging.encoders import Encoder, adopted_encoder, embedded, texts_to_embed
from evalchef_pipelines.judging.lexical import words
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.llm import Gateway
from evalchef_pipelines.store import JUDGEMENTS, SAMPLE_KEY, SAMPLES, Store, traffic_part

LexicalRung = Literal["length", "keyword", "words", "characters"]
Rung = Literal[LexicalRung, "embeddings", "fine_tuned"]

# Part of the pin: raise it with any change to `features`, or to which rows a tier takes.
VERSION = 1
AUDIT_DAYS = 7
BY_THE_JUDGE = ("builtin", "model", "strong_model")

_MOST_BYTES = 20_000_000
_CHARACTERS_FOR_NGRAMS = 1_000
_SHARE_STEPS = 5


def features(rung: Rung, answer: Answer) -> dict[str, float]:
    output = answer.output or ""
    if rung == "length":
        return {f"length {round(3 * math.log2(1 + len(output)))}": 1.0}
    said = words(output)
    if rung == "characters":
        text = f" {' '.join(said)[:_CHARACTERS_FOR_NGRAMS]} "
        found = {f"output {text[start : start + size]}" for size in (3, 4) for start in range(len(text) - size + 1)}
    else:
        found = {f"output {term}" for term in (*said, *map(" ".join, pairwise(said)))}
        found |= {f"input {word}" for word in words(answer.input or "")}
    if rung == "keyword":
        return dict.fromkeys(found, 1.0)
    return dict.fromkeys(found, 1 / math.sqrt(len(found) or 1)) | dict.fromkeys(_overlaps(set(said), answer), 1.0)


def _overlaps(said: set[str], answer: Answer) -> list[str]:
    """How the answer stands to its reference and passages, which no bag of its own words can show."""
    found = []
    for name, text in (("reference", answer.reference), ("context", " ".join(filter(None, answer.context or ())))):
        if (known := set(words(text or ""))) and said:
            found.append(f"{name} holds {_SHARE_STEPS * len(said & known) // len(said)}")
            found.append(f"{name} is echoed {_SHARE_STEPS * len(said & known) // len(known)}")
            found += [f"{name} lacks a number"] * any(word[-1].isdigit() for word in said - known)
            found += [f"{name} has another number"] * any(word[-1].isdigit() for word in known - said)
    return found


def strangeness(output: str | None, vocabulary: frozenset[str]) -> float:
    """The share of an answer's words that are new."""
    said = set(words(output or ""))
    return len(said - vocabulary) / len(said) if said else math.inf


def audit_place(text: str | None, output: str | None) -> float:
    """A number from 0 to 1 that is random across rows, and the same for a row in every run."""
    return fraction_of(["audit", text, output])


class FirstTier(BaseModel):
    """A scorer and the terms on which it may answer. It is plain JSON, and loading it runs no code."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    rung: Rung
    judge_pin: str
    """The pin, without any first tier, of the judge that it learned from."""
    arms: tuple[str, ...]
    through: date
    """The last day that it learned from."""
    bound: float = Field(gt=0, lt=1)
    audit: float = Field(gt=0, le=1)
    threshold: float
    most_strange: float = Field(ge=0, le=1)
    intercept: float
    weights: dict[str, float]
    vocabulary: frozenset[str]
    encoder: str | None = None
    """For `embeddings`, the model. For `fine_tuned`, the folder of its weights, in the project."""
    encoder_hash: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    """Of that folder's files."""

    def sure_of(
        self, store: Store, answers: Sequence[Answer], gateway: Gateway | None = None, encoder: Encoder | None = None
    ) -> list[bool]:
        """Which answers it would pass. Only with a `gateway` may it pay for embeddings.

        A model scores what it has never seen anyhow, which may well be a pass; so it abstains on strange words.
        """
        familiar = {
            row: answer
            for row, answer in enumerate(answers)
            if strangeness(answer.output, self.vocabulary) <= self.most_strange
        }
        if not familiar:
            scores = {}
        elif self.rung == "embeddings":
            scores = self._by_embeddings(store, familiar, gateway)
        elif self.rung == "fine_tuned":
            tuned = encoder or adopted_encoder(store.project.path(self.encoder or ""), self.encoder_hash or "")
            whole = {row: answer for row, answer in familiar.items() if tuned.reads_whole(answer)}
            scores = dict(zip(whole, tuned.scores([*whole.values()]).tolist(), strict=True))
        else:
            scores = {row: score(self.rung, self.weights, self.intercept, answer) for row, answer in familiar.items()}
        return [row in scores and scores[row] >= self.threshold for row in range(len(answers))]

    def _by_embeddings(self, store: Store, answers: dict[int, Answer], gateway: Gateway | None) -> dict[int, float]:
        from evalchef_pipelines.llm.minilm import minilm_of

        model = self.encoder or MINILM
        if model == MINILM:
            embed = minilm_of(store.project)
        else:
            texts = [text for answer in answers.values() for text in texts_to_embed(answer)]
            if gateway:
                with suppress(BudgetError):  # rows with no vector go to the judge, which the cap defers
                    gateway.embed(model, texts)
            cached = Gateway(store, run="")
            known, embed = cached.has_embedded(model, texts), partial(cached.embed, model)
            answers = {row: answer for row, answer in answers.items() if known.issuperset(texts_to_embed(answer))}
        if not answers:
            return {}
        matrix = embedded([*answers.values()], embed)
        weights = [self.weights.get(str(column), 0.0) for column in range(matrix.shape[1])]
        return dict(zip(answers, (matrix @ weights + self.intercept).tolist(), strict=True))

    def serves(self, origin: str | None, arm: str | None) -> bool:
        return origin == "traffic" and arm in self.arms

    def is_audited(self, answer: Answer) -> bool:
        return audit_place(answer.input, answer.output) < self.audit


def score(rung: Rung, weights: Mapping[str, float], intercept: float, answer: Answer) -> float:
    return intercept + math.fsum(weights.get(name, 0.0) * value for name, value in features(rung, answer).items())


@dataclass(frozen=True)
class Adopted:
    tier: FirstTier
    described: dict[str, Any]
    """For the pin."""


def adopted_tier(project: Project) -> Adopted | None:
    judge = project.config.judge
    if judge is None or judge.first_tier is None:
        return None
    path, mend = project.path(judge.first_tier), "Run `evalchef ladder --adopt RUNG`, or remove [judge] first_tier."
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is missing, or over {_MOST_BYTES:,} bytes. {mend}")
    try:
        return _parse(path.read_bytes().replace(b"\r\n", b"\n"))
    except ValidationError as error:
        raise InputError(f"{path} is not a first tier: {error.errors()[0]['msg']}. {mend}") from None


@lru_cache(maxsize=2)
def _parse(content: bytes) -> Adopted:
    tier = FirstTier.model_validate_json(content)
    terms = {"rung": tier.rung, "judge_pin": tier.judge_pin, "bound": tier.bound, "audit": tier.audit}
    if tier.encoder_hash:
        terms["weights"] = tier.encoder_hash
    return Adopted(tier, {**terms, "file": hashlib.sha256(content).hexdigest(), "version": VERSION})


@dataclass(frozen=True)
class Audit:
    """Rows that the tier would have passed, and that went to the judge by lot."""

    rows: int
    agreed: int
    estimate: float | None
    low: float
    high: float
    failed: bool
    """Agreement is under the bound beyond noise. Until that ends, every row goes to the judge."""


def audit_of(store: Store, tier: FirstTier, pin: str) -> Audit:
    """Over the last judged days that the tier did not learn from."""
    from evalchef_pipelines.stats import wilson

    entries = store.tables.entries(JUDGEMENTS, pin=pin, prefix="traffic/")
    parts = [entry.part for entry in entries if entry.rows and entry.part > traffic_part(tier.through)][-AUDIT_DAYS:]
    verdicts = store.tables.read(JUDGEMENTS, parts, pin=pin, columns=[*SAMPLE_KEY, "day", "passed", "decided_by"])
    verdicts = verdicts.filter(pl.col("decided_by").is_in(BY_THE_JUDGE), pl.col("arm").is_in(tier.arms))
    samples = store.tables.read(SAMPLES, parts, columns=[*SAMPLE_KEY, "day", "text_hash", *Answer._fields])
    rows = samples.join(verdicts, on=[*SAMPLE_KEY, "day"]).unique("text_hash")
    answers = [Answer(*columns) for columns in rows.select(Answer._fields).iter_rows()]
    drawn = [row for row, answer in enumerate(answers) if tier.is_audited(answer)]
    seen = [*compress(rows["passed"].gather(drawn), tier.sure_of(store, [answers[row] for row in drawn]))]
    found = wilson(sum(seen), len(seen))
    return Audit(len(seen), sum(seen), found.estimate if seen else None, found.low, found.high, found.high < tier.bound)
