"""For `doctor`: the savings that a project has not turned on, priced by its own last 30 days."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

import sqlalchemy as sa

from evalchef_pipelines.comparison.project import usd_per_row
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.config.judging import Judge
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.llm.batch_submission import require_batches
from evalchef_pipelines.llm.commands import command_of
from evalchef_pipelines.llm.prices import Usage
from evalchef_pipelines.llm.route import Route
from evalchef_pipelines.store import JUDGEMENTS, Store, traffic_part
from evalchef_pipelines.store.sql.money import SPEND_VIEW
from evalchef_pipelines.wording import dollars

_DAYS = 30
_TYPICAL_CALL = Usage(1_000, 100)


def unused_savings(store: Store) -> list[str]:
    """The cache and the provider's prompt cache are always on."""
    judge = store.project.config.judge
    if judge is None or current_pin(store).kind != "model":
        return []
    usd = _judge_usd(store)

    def worth(share: float) -> str:
        return f"{share:.0%} of the judge's bill" + f", {dollars(share * usd)} in the last {_DAYS} days" * bool(usd)

    notes = []
    if share := _saved_by_batches(store, judge):
        notes.append(f"[judge] batch = true would save {worth(share)}. Verdicts may then take a day.")
    if (passing := _share_passed_by_the_judge(store)) is not None:
        if not judge.first_tier and passing:
            notes.append(f"A first tier could save at most {worth(passing)}. `evalchef ladder` finds how much.")
        if passing < 1 and not store.project.config.checks:
            notes.append(
                f"A row that fails a free check needs no judge. [[checks]] could save at most {worth(1 - passing)}."
            )
    return [*notes, *_without_early_stop(store)]


def _judge_usd(store: Store) -> float:
    spend = SPEND_VIEW.subquery()
    recent = spend.c.called_at >= store.now() - timedelta(days=_DAYS)
    with store.db.read() as connection:
        return float(
            connection.scalar(sa.select(sa.func.sum(spend.c.usd)).where(recent, spend.c.purpose == "judge")) or 0
        )


def _saved_by_batches(store: Store, judge: Judge) -> float:
    if not judge.batch and not command_of(store.project, judge.model):
        with suppress(InputError):
            require_batches(route := Route(store.project, judge.model))
            direct, batched = (
                route.tariff.chat_price(judge.params, batch=on).cost(_TYPICAL_CALL) for on in (False, True)
            )
            return max(1 - batched / direct, 0) if direct else 0
    return 0


def _share_passed_by_the_judge(store: Store) -> float | None:
    parts = [traffic_part(store.today() - timedelta(days=back)) for back in range(1, _DAYS + 1)]
    rows = store.tables.read(JUDGEMENTS, parts, pin=current_pin(store).id, columns=["passed", "decided_by"])
    passed = rows.filter(rows["decided_by"].is_in(["model", "strong_model"]))["passed"]
    return int(passed.sum()) / len(passed) if len(passed) else None


def _without_early_stop(store: Store) -> Iterator[str]:
    for spec in store.project.config.comparisons:
        if spec.on != "traffic" and not spec.early_stop and spec.repeats == 1:
            last, price = find_decision(store, spec.name), usd_per_row(store)
            cost = (
                f" Judging a candidate in full costs about {dollars(last.n * price)}."
                if last and last.n and price
                else ""
            )
            yield f'With early_stop = true, "{spec.name}" would stop paying once its answer is clear.{cost}'
