"""What the other projects of a budget pool have taken from its caps. It is read under the lock that they share."""

import calendar
import time
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa

from evalchef_pipelines.config.money import Budget
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.llm.money import to_nanos
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.locks import Locks
from evalchef_pipelines.store.pool_members import IS_OWN, members
from evalchef_pipelines.store.spaces import in_space
from evalchef_pipelines.store.sql.money import holds, spend_totals

_ACTIVE_FOR = timedelta(days=7)
_KEPT_SHARE = 0.5
"""Of an equal share of the pool, what is kept for a project until it has had its turn."""
_KEPT_AFTERWARDS = 0.08
"""Of a day's cap, what is then still kept for all such projects together."""
_SECONDS_ALIVE = 0.5
_EXISTS = sa.func.to_regclass(sa.func.format("%I.spend_totals", members.c.home)).is_not(None)


@dataclass
class PoolShare:
    """Nanos, of one of the pool's caps."""

    cap: int
    spent: int = 0
    """By the others, with all of theirs that will not come back soon."""
    in_flight: int = 0
    kept: int = 0
    """For the others, so that this project cannot starve them."""


@dataclass
class Pool:
    store: Store
    _alive: dict[tuple[str, str], tuple[float, bool]] = field(default_factory=dict)

    def shares(self, connection: sa.Connection, budget: Budget, day: str) -> dict[str, PoolShare]:
        """By setting. A day is each project's own calendar day."""
        if budget.pool is None:
            return {}
        others = connection.execute(sa.select(members).filter_by(pool=budget.pool).where(~IS_OWN, _EXISTS)).all()
        active = [other for other in others if self.store.now() - other.seen_at < _ACTIVE_FOR]
        scopes, shares = {"monthly_usd": f"month/{day[:7]}", "daily_usd": f"day/{day}"}, {}
        for name in scopes:
            caps = [getattr(budget, f"pool_{name}"), *(getattr(other, name) for other in active)]
            if named := [cap for cap in caps if cap is not None]:
                shares[name] = PoolShare(to_nanos(min(named)))
        for other in others if shares else ():
            totals, held = self._ledger_of(connection, other, list(scopes.values()))
            live = [(on, nanos) for owner, on, nanos in held if self._is_alive(other.space, owner)]
            for name, share in shares.items():
                total = totals.get(scopes[name])
                used = total.spent + total.in_flight + total.in_batches if total else 0
                flying = sum(nanos for on, nanos in live if on.startswith(scopes[name].partition("/")[2]))
                share.spent, share.in_flight = share.spent + used - flying, share.in_flight + flying
                if other in active:
                    has_had_its_turn = bool(total and total.spent and not total.refused and not held)
                    share.kept += _kept(name, share.cap, used, len(active), day, has_had_its_turn)
        return {f"pool_{name}": share for name, share in shares.items()}

    def _ledger_of(
        self, connection: sa.Connection, other: sa.Row[Any], scopes: list[str]
    ) -> tuple[dict[str, sa.Row[Any]], list[tuple[str, str, int]]]:
        """Its totals, and its calls in flight by owner and day."""
        by_owner = sa.select(holds.c.owner, holds.c.day, sa.func.sum(holds.c.nanos)).where(~holds.c.in_batch)
        queries = (sa.select(spend_totals).where(spend_totals.c.scope.in_(scopes)), by_owner.group_by("owner", "day"))
        try:
            totals, held = (
                connection.execute(query, execution_options=in_space(other.home)).all() for query in queries
            )
        except sa.exc.ProgrammingError:
            raise InputError(
                f"[budget] pool: this role may not read the ledger in the schema {other.home}, so nothing is spent. "
                "Grant it SELECT on spend_totals and holds there."
            ) from None
        return {row.scope: row for row in totals}, [(owner, on, int(nanos)) for owner, on, nanos in held]

    def _is_alive(self, space: str, owner: str) -> bool:
        """Only a project itself closes out its dead processes, and it may never run again."""
        looked_at, is_alive = self._alive.get((space, owner), (-_SECONDS_ALIVE, True))
        if time.monotonic() - looked_at >= _SECONDS_ALIVE:
            is_alive = Locks(self.store.db, space).is_held(owner.rpartition("/")[0])
            self._alive[space, owner] = (time.monotonic(), is_alive)
        return is_alive


def _kept(setting: str, cap: int, used: int, others: int, day: str, has_had_its_turn: bool) -> int:
    floor = _KEPT_SHARE * cap / (others + 1)
    if setting == "monthly_usd":
        today = date.fromisoformat(day)
        days = calendar.monthrange(today.year, today.month)[1]
        return round(max(min(floor - used, floor * (days - today.day + 1) / days if has_had_its_turn else floor), 0))
    return round(max(min(floor - used, _KEPT_AFTERWARDS * cap / others if has_had_its_turn else floor), 0))
