"""The caps, what has been counted against them, and whether the project is halted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import sqlalchemy as sa

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.loading import current_budget
from evalchef_pipelines.config.money import Budget
from evalchef_pipelines.llm.billing import overbilling
from evalchef_pipelines.llm.budget_days import BUDGET_ZONE, LEDGER
from evalchef_pipelines.llm.money import to_nanos, to_usd
from evalchef_pipelines.llm.pool import Pool, PoolShare
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.sql.money import spend_totals
from evalchef_pipelines.wording import dollars

_TOTALS = sa.select(spend_totals).where(spend_totals.c.scope.in_(sa.bindparam("scopes", expanding=True)))
_WHEN_IT_CLEARS = {"daily_usd": ", or wait for tomorrow", "monthly_usd": ", or wait for next month", "run_usd": ""}


@dataclass
class Total:
    """The nanos of one day, month or run."""

    scope: str
    spent: int = 0
    in_flight: int = 0
    in_batches: int = 0
    refused: int = 0
    """The reservation that did not fit, if one did not."""

    @property
    def committed(self) -> int:
        return self.spent + self.in_flight + self.in_batches


@dataclass(frozen=True)
class Cap:
    setting: str
    nanos: int
    total: Total
    share: PoolShare | None = None
    """For a pool's cap, against which `total` is this project's part."""

    @property
    def taken(self) -> int:
        """What is not to be had, even if all that is under way turns out to be free."""
        return self.total.spent + (self.share.spent + self.share.kept if self.share else 0)

    @property
    def committed(self) -> int:
        return self.taken + self.total.in_flight + self.total.in_batches + (self.share.in_flight if self.share else 0)

    def is_reached_by(self, needed: int) -> bool:
        return self.taken + needed > self.nanos

    def explain(self, needed: int, cause: str = "") -> str:
        """With a `cause`, a provider has billed more than it should, and a higher cap is not the remedy."""
        where, kept = " in each of the pool's projects" * bool(self.share), self.share.kept if self.share else 0
        remedy = cause or f"Raise {self.setting}{where}{_WHEN_IT_CLEARS[self.setting.removeprefix('pool_')]}."
        cap, spent, next_call = (dollars(to_usd(nanos)) for nanos in (self.nanos, self.taken - kept, needed))
        for_others = f"{dollars(to_usd(kept))} is kept for the pool's other projects, " * bool(kept)
        return (
            f"[budget] {self.setting} = {cap} is reached: {spent} is spent, {for_others}and "
            f"the next call may cost {next_call}. {remedy}"
        )


def scopes_of(day: str, run: str) -> tuple[str, str, str]:
    return f"day/{day}", f"month/{day[:7]}", f"run/{run}"


def read_totals(connection: sa.Connection, scopes: Iterable[str]) -> dict[str, Total]:
    totals = {scope: Total(scope) for scope in scopes}
    for row in connection.execute(_TOTALS, {"scopes": list(totals)}).all():
        totals[row.scope] = Total(*row)
    return totals


def lowest_cap(project: Project) -> float:
    """No call that may cost more is ever made."""
    budget = current_budget(project)
    caps = (budget.daily_usd, budget.monthly_usd, budget.run_usd, budget.pool_daily_usd, budget.pool_monthly_usd)
    return min(cap for cap in caps if cap is not None)


def caps_of(budget: Budget, totals: dict[str, Total], day: str, run: str, shares: Mapping[str, PoolShare]) -> list[Cap]:
    """The month first: when both are reached, waiting for tomorrow would not help."""
    of_day, of_month, of_run = (totals[scope] for scope in scopes_of(day, run))
    caps = [
        Cap("monthly_usd", to_nanos(budget.monthly_usd), of_month),
        Cap("daily_usd", to_nanos(budget.daily_usd), of_day),
    ]
    caps += [Cap(name, one.cap, of_day if "daily" in name else of_month, one) for name, one in shares.items()]
    caps.sort(key=lambda cap: cap.total is not of_month)
    if budget.run_usd is not None:
        caps.append(Cap("run_usd", to_nanos(budget.run_usd), of_run))
    return caps


@dataclass(frozen=True)
class PoolSpend:
    usd: float
    """By all of its projects."""
    cap_usd: float


@dataclass(frozen=True)
class SpendStatus(JsonModel):
    today_usd: float
    """All that counts against today's cap, `reserved_usd` included."""
    month_usd: float
    reserved_usd: float
    """Held this month for calls and batches that are under way."""
    run_spent_usd: float
    daily_cap_usd: float
    monthly_cap_usd: float
    run_cap_usd: float | None
    halted: bool
    reason: str | None
    halted_by: str | None = None
    """The setting whose cap is reached, such as `daily_usd`."""
    warnings: tuple[str, ...] = ()
    """Of providers and apps that have billed more than their bound this month."""
    pool: Mapping[str, PoolSpend] = field(default_factory=dict)
    """For each cap of the project's pool, by its setting."""

    @property
    def news(self) -> list[str]:
        """The warnings that `reason` does not give."""
        return [warning for warning in self.warnings if warning not in (self.reason or "")]


def spend_status(store: Store, run: str = "") -> SpendStatus:
    """Halted means that a reservation was refused and still would be, so it ends when a cap rises or its period turns.

    `run_usd` halts only its own run, and counts here only when `run` names it.
    """
    budget, now, zone = current_budget(store.project), store.now(), store.records.get(BUDGET_ZONE, LEDGER)
    day = zone.moved_to(store.project.config.project.timezone, now).day(now) if zone else store.today().isoformat()
    with store.db.read() as connection:
        totals, shares = read_totals(connection, scopes_of(day, run)), Pool(store).shares(connection, budget, day)
    of_day, of_month, of_run = totals.values()
    caps = caps_of(budget, totals, day, run, shares)
    reached = next((cap for cap in caps if cap.total.refused and cap.is_reached_by(cap.total.refused)), None)
    return SpendStatus(
        today_usd=to_usd(of_day.committed),
        month_usd=to_usd(of_month.committed),
        reserved_usd=to_usd(of_month.in_flight + of_month.in_batches),
        run_spent_usd=to_usd(of_run.committed),
        daily_cap_usd=budget.daily_usd,
        monthly_cap_usd=budget.monthly_usd,
        run_cap_usd=budget.run_usd,
        halted=reached is not None,
        reason=_why_halted(store, reached) if reached else None,
        halted_by=reached.setting if reached else None,
        warnings=tuple(overbilling(store, day[:7])),
        pool={
            cap.setting: PoolSpend(to_usd(cap.committed - cap.share.kept), to_usd(cap.nanos))
            for cap in caps
            if cap.share
        },
    )


def _why_halted(store: Store, cap: Cap) -> str:
    halts = store.history.events("halt", cap.setting, last=1)
    return cap.explain(cap.total.refused, halts[0].detail.get("cause", "") if halts else "")
