"""Four weeks of generated traffic, with a model swap that is worse by a known amount."""

import random
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import duckdb
import polars as pl

from evalchef_pipelines.demo.bot import Article, Habits, Retriever, write_reply

DAYS = 28
SWAP_DAY = 19  # leaves a week for the comparison, and two days for late rows
ROWS_PER_DAY = 300
TOPICS = ("billing", "shipping", "returns", "account")
BASELINE, CANDIDATE = "model-a", "model-b"
PLANTED_LOSS = 0.12

_HABITS = {BASELINE: Habits(), CANDIDATE: replace(Habits(), invents_number=Habits().invents_number + PLANTED_LOSS)}
_LATENCY_MS = {BASELINE: 900, CANDIDATE: 600}
_COST_USD = {BASELINE: 0.0021, CANDIDATE: 0.0008}
_OPENINGS = (
    "",
    "Hi. ",
    "Hello there. ",
    "Quick question. ",
    "Good morning. ",
    "Sorry to bother you. ",
    "One more thing. ",
)
_ENDINGS = ("?", "? Thanks.", ", please?", "? I could not find it.", "? It is urgent.", ", roughly?")


def ask(article: Article, dice: random.Random) -> str:
    return f"{dice.choice(_OPENINGS)}{article.question}{dice.choice(_ENDINGS)}"


def generate(retriever: Retriever, start: date) -> pl.DataFrame:
    """The bot's log, and in `truth` whether each answer is right. Only the times depend on `start`."""
    dice = random.Random(1)
    asked_about = [article for article in retriever.articles if article.topic in TOPICS]
    rows = []
    for number in range(DAYS * ROWS_PER_DAY):
        day = number // ROWS_PER_DAY
        model = BASELINE if day < SWAP_DAY else CANDIDATE
        article = dice.choice(asked_about)
        question = ask(article, dice)
        reply = write_reply(retriever.search(question), _HABITS[model], dice)
        rows.append(
            {
                "request_id": f"r{number:05}",
                "created_at": datetime.combine(start, time(), UTC)
                + timedelta(days=day, seconds=dice.randrange(86_400)),
                "model": model,
                "topic": article.topic,
                "question": question,
                "passages": reply.context,
                "answer": reply.output,
                "expected": article.answer,
                "latency_ms": round(_LATENCY_MS[model] * dice.lognormvariate(0, 0.35)),
                "cost_usd": round(_COST_USD[model] * dice.uniform(0.7, 1.3), 6),
                "truth": reply.source == article,
            }
        )
    return pl.DataFrame(rows)


def write_log(log: pl.DataFrame, path: Path, table: str = "answers") -> None:
    with duckdb.connect(path) as connection:
        connection.from_arrow(log.drop("truth", strict=False).to_arrow()).create(table)
