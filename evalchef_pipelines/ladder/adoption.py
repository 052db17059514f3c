"""Makes a rung the first tier, if rows that it never saw show that it keeps the bound."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from evalchef_pipelines.config import CONFIG_FILE, Project
from evalchef_pipelines.config.hashing import fraction_of
from evalchef_pipelines.config.judging import BUILTIN
from evalchef_pipelines.config.loading import write_file
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging.encoders import Encoder, embedded, hash_of
from evalchef_pipelines.judging.first_tier import FirstTier, Rung, adopted_tier, strangeness
from evalchef_pipelines.judging.lexical import words
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.ladder.cross_validation import Embedder, features_of, require_enough, require_terms
from evalchef_pipelines.ladder.fine_tuning import fine_tune, held_out_tuned_scores
from evalchef_pipelines.ladder.rows import answers_of, judge_pin
from evalchef_pipelines.ladder.rungs import MOST_FAILS_MISSED, fit, held_out_scores, threshold_for
from evalchef_pipelines.stats import Interval, Rows, pass_rate
from evalchef_pipelines.stats.rows import as_codes
from evalchef_pipelines.store import Store

TIER_FILE = "first_tier.json"
HELD_OUT = 0.4
FEWEST_ROWS_AN_ARM = 100

_FAMILIAR_SHARE = 0.95
_MOST_STRANGE = 0.5
_JUDGE_TABLE = re.compile(rb"^[ \t]*\[judge\][^\r\n]*(\r?\n)", re.MULTILINE)


@dataclass(frozen=True)
class TierTrial:
    """A fitted tier, and how it did on the held-out conversations."""

    tier: FirstTier
    held_out: int
    answered: int
    agreement: Interval
    """Of the rows that it passed, the share that the judge passed."""
    fails: int
    fails_missed: int
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """A fine-tuned encoder's."""

    @property
    def calls_saved(self) -> float:
        return self.answered / self.held_out * (1 - self.tier.audit)

    def to_dict(self) -> dict[str, Any]:
        counts = ("held_out", "answered", "fails", "fails_missed", "calls_saved")
        terms = self.tier.model_dump(mode="json", include={"rung", "arms", "bound", "audit"})
        return {**terms, **{name: getattr(self, name) for name in counts}, "agreement": self.agreement.to_dict()}


def try_rung(
    store: Store,
    rows: pl.DataFrame,
    rung: Rung,
    *,
    bound: float,
    audit: float,
    embedder: Embedder | None = None,
    encoder: Encoder | None = None,
) -> TierTrial:
    """Raises unless the held-out rows clear the bound. They have no part in the fit, nor in its threshold."""
    pin = judge_pin(store)
    require_terms(bound, audit)
    if store.project.config.traffic is None:
        raise InputError("A first tier answers only traffic, and there is no [traffic]. A suite always gets the judge.")
    if pin.model == BUILTIN:
        raise InputError('The "builtin" judge is free, so a first tier saves nothing. Adopt one under a model judge.')
    rows = rows.filter(pl.len().over("arm") >= FEWEST_ROWS_AN_ARM)
    is_held = pl.Series([fraction_of(name) < HELD_OUT for name in rows["group"]], dtype=pl.Boolean)
    train, held = rows.filter(~is_held), rows.filter(is_held)
    if train.is_empty() or held.is_empty():
        raise InputError(f"A first tier needs {FEWEST_ROWS_AN_ARM} distinct judged rows of an arm. Judge more first.")
    require_enough(train)

    answers, passed, groups = answers_of(train), train["passed"].to_numpy(), as_codes(train["group"].to_numpy())
    files: dict[str, bytes] = {}
    if encoder:
        scores = held_out_tuned_scores(encoder, answers, passed, groups)
        encoder = fine_tune(encoder, answers, passed)
        files, weights, intercept = encoder.files(), {}, 0.0
    else:
        features = features_of(rung, answers, embedder)
        with threadpool_limits(1):
            scores = held_out_scores(rung, features.matrix, passed, groups)
            model = fit(rung, features.matrix, passed)
        weights, intercept = dict(zip(features.names, model.weights.round(4).tolist(), strict=True)), model.intercept
    threshold = threshold_for(scores, passed, bound, len(held) / len(train))
    advice = "Try another rung, a lower --bound, or more judged rows."
    if threshold is None:
        raise InputError(f"There are no rows on which {rung} can be shown to agree {bound:.1%} of the time. {advice}")
    vocabulary, most_strange = _vocabulary(answers)
    encoder_hash = hash_of(files) if files else None
    tier = FirstTier(
        rung=rung,
        judge_pin=pin.id,
        arms=tuple(sorted(rows["arm"].unique())),
        through=max(rows["day"]),
        bound=bound,
        audit=audit,
        threshold=threshold,
        most_strange=most_strange,
        intercept=intercept,
        weights={name: weight for name, weight in weights.items() if weight},
        vocabulary=vocabulary,
        encoder=_folder_for(encoder_hash) if encoder_hash else embedder.model if embedder else None,
        encoder_hash=encoder_hash,
    )
    if embedder:
        embedded(answers_of(held), embedder.embed)  # the tier reads paid vectors from the cache
    taken = held.filter(pl.Series(tier.sure_of(store, answers_of(held), encoder=encoder)))
    if taken.is_empty():
        raise InputError(f"{rung} was sure of none of the {len(held):,} held-out rows. {advice}")
    agreement = pass_rate(Rows(taken["passed"].to_numpy(), clusters=taken["group"].to_numpy()))
    trial = TierTrial(
        tier, len(held), len(taken), agreement, int((~held["passed"]).sum()), int((~taken["passed"]).sum()), files
    )
    if agreement.low < bound or trial.fails_missed > MOST_FAILS_MISSED * trial.fails:
        raise InputError(
            f"{rung} is not adopted. On {len(taken):,} held-out rows it agreed {agreement.estimate:.1%} of the time "
            f"(at least {agreement.low:.1%}; the bound is {bound:.1%}), and passed {trial.fails_missed} of the "
            f"judge's {trial.fails} fails ({MOST_FAILS_MISSED:.0%} is allowed). {advice}"
        )
    return trial


def _folder_for(encoder_hash: str) -> str:
    """New weights never overwrite those that a running process reads."""
    return f"first_tier-{encoder_hash[:12]}"


def _vocabulary(answers: Sequence[Answer]) -> tuple[frozenset[str], float]:
    """The words that two answers or more use, and the share of other words that is usual in an answer."""
    uses = Counter(word for answer in answers for word in set(words(answer.output or "")))
    vocabulary = frozenset(word for word, count in uses.items() if count > 1)
    shares = [min(strangeness(answer.output, vocabulary), _MOST_STRANGE) for answer in answers]
    return vocabulary, float(np.quantile(shares, _FAMILIAR_SHARE))


def adopt(store: Store, trial: TierTrial) -> str | None:
    """Writes the tier and names it under `[judge]`. Gives the line to add, where the file's layout prevents that."""
    project, judge = store.project, store.project.config.judge
    name = (judge and judge.first_tier) or TIER_FILE
    body = {**trial.tier.model_dump(mode="json", exclude_none=True), "vocabulary": sorted(trial.tier.vocabulary)}
    replaced = None
    with suppress(InputError):  # a damaged tier is mended by adopting another
        replaced = (adopted := adopted_tier(project)) and adopted.tier.encoder_hash
    for file, content in trial.files.items():
        write_file(project.path(f"{trial.tier.encoder}/{file}"), content)
    write_file(project.path(name), f"{json.dumps(body, indent=0, ensure_ascii=False)}\n".encode())
    if replaced and replaced != trial.tier.encoder_hash:
        shutil.rmtree(project.path(_folder_for(replaced)), ignore_errors=True)
    store.history.add("first_tier", trial.tier.rung, **trial.to_dict())
    return None if judge and judge.first_tier else _name_in_config(project, f'first_tier = "{name}"')


def _name_in_config(project: Project, line: str) -> str | None:
    path = project.path(CONFIG_FILE)
    edited, count = _JUDGE_TABLE.subn(lambda table: table[0] + line.encode() + table[1], path.read_bytes())
    if count != 1:
        return line
    path.write_bytes(edited)
    return None
