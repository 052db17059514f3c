"""The ladder on a project's own verdicts, with what the judge costs there and what a first tier has saved."""

from dataclasses import asdict, dataclass
from typing import Any, get_args
from uuid import uuid4

import polars as pl
import sqlalchemy as sa

from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.judging.encoders import Encoder
from evalchef_pipelines.judging.first_tier import Rung, adopted_tier, audit_of
from evalchef_pipelines.ladder.adoption import TierTrial, adopt, try_rung
from evalchef_pipelines.ladder.cross_validation import Embedder, Ladder, cross_validate
from evalchef_pipelines.ladder.fine_tuning import DEFAULT_ENCODER
from evalchef_pipelines.ladder.rows import project_rows
from evalchef_pipelines.llm import Gateway
from evalchef_pipelines.llm.minilm import minilm, minilm_of
from evalchef_pipelines.llm.money import to_usd
from evalchef_pipelines.store import JUDGEMENTS, Store
from evalchef_pipelines.store.sql.money import spend

LOCAL_EMBEDDINGS = ("minilm", "tfidf")


@dataclass(frozen=True)
class ProjectLadder:
    ladder: Ladder
    judge_usd_per_1000: float
    first_tier: dict[str, Any] | None


@dataclass(frozen=True)
class Adoption:
    trial: TierTrial
    usd_saved_per_1000: float
    line_to_add: str | None
    """A setting for [judge], when it could not be written there."""


def project_ladder(
    store: Store, embeddings: str | None, rows: int, encoder: Encoder | None, bound: float, audit: float
) -> ProjectLadder:
    if embeddings is None and store.project.config.coverage.space == "minilm":
        embeddings = "minilm"
    found = cross_validate(project_rows(store, rows), embedder(store, embeddings), encoder, bound=bound, audit=audit)
    return ProjectLadder(found, 1000 * judge_usd_per_row(store), tier_in_use(store))


def adopt_rung(
    store: Store, rung: Rung, bound: float, audit: float, rows: int, embeddings: str | None, encoder: str | None
) -> Adoption:
    if rung not in get_args(Rung):
        raise InputError(f'There is no rung "{rung}". {suggest(rung, get_args(Rung), "Rungs")}')
    trial = try_rung(
        store,
        project_rows(store, rows),
        rung,
        bound=bound,
        audit=audit,
        embedder=embedder(store, embeddings or "minilm") if rung == "embeddings" else None,
        encoder=pretrained(encoder, True) if rung == "fine_tuned" else None,
    )
    return Adoption(trial, 1000 * judge_usd_per_row(store) * trial.calls_saved, adopt(store, trial))


def pretrained(encoder: str | None, fine_tune: bool) -> Encoder | None:
    """Naming an encoder asks for the rung."""
    return Encoder.load(encoder or DEFAULT_ENCODER) if encoder or fine_tune else None


def embedder(store: Store | None, model: str | None) -> Embedder | None:
    """A paid model needs the store, for its ledger."""
    if model is None:
        return None
    if model == "tfidf":
        raise InputError("tfidf is the rung `characters`. For --embeddings, name minilm or a litellm embedding model.")
    if model == "minilm" or store is None:
        return Embedder(model, minilm_of(store.project) if store else minilm(), lambda: 0.0)
    gateway = Gateway(store, run=uuid4().hex)
    return Embedder(model, lambda texts: gateway.embed(model, texts), lambda: gateway.usd)


def judge_usd_per_row(store: Store) -> float:
    """From the ledger: the mean over the judge's calls, with its votes and its stronger model."""
    judge = store.project.config.judge
    if judge is None:
        return 0.0
    query = sa.select(spend.c.model, sa.func.sum(spend.c.nanos), sa.func.count()).filter_by(purpose="judge")
    with store.db.read() as connection:
        paid = {model: (int(nanos), calls) for model, nanos, calls in connection.execute(query.group_by(spend.c.model))}
    if judge.model not in paid:
        return 0.0
    models = {judge.model, *([judge.escalate.model] if judge.escalate else [])} & set(paid)
    return to_usd(sum(paid[model][0] for model in models)) / paid[judge.model][1] * judge.votes


def tier_in_use(store: Store) -> dict[str, Any] | None:
    """The adopted tier's audit and savings. Only texts that the judge has never been paid for count as saved."""
    adopted, pin = adopted_tier(store.project), current_pin(store)
    if adopted is None or pin.first_tier is None:
        return None
    rows = store.tables.read(JUDGEMENTS, prefix="traffic/", columns=["pin", "text_hash", "decided_by"])
    taken = rows.filter(pl.col("pin") == pin.id, pl.col("decided_by") == "first_tier")
    paid = rows.filter(pl.col("pin").is_in([pin.id, adopted.tier.judge_pin]), pl.col("decided_by") != "first_tier")
    saved = taken.join(paid, on="text_hash", how="anti")["text_hash"].n_unique()
    return {
        "rung": adopted.tier.rung,
        "bound": adopted.tier.bound,
        "rows_answered": len(taken),
        "calls_saved": saved,
        "usd_saved": saved * judge_usd_per_row(store),
        "audit": asdict(audit_of(store, adopted.tier, pin.id)),
    }
