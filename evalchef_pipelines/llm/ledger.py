"""The ledger: reserve the worst case before a call, and settle on what it cost.

A hold is both a reservation and the claim on a request's key. Taking one checks the cache, other claims and the
caps in one transaction, and settling one stores the reply in the same transaction as its cost. So wherever a
process dies, the caps hold, and only what was in flight is paid for again.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal

import sqlalchemy as sa

from evalchef_pipelines.config.loading import current_budget
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import UnavailableError
from evalchef_pipelines.llm import cache
from evalchef_pipelines.llm.books import Ask, Books, Settlement
from evalchef_pipelines.llm.cache import Reply
from evalchef_pipelines.llm.caps import Cap, caps_of, scopes_of
from evalchef_pipelines.llm.money import MOST_NANOS, to_usd
from evalchef_pipelines.llm.pool import Pool
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.sql.money import LEDGER_LOCK, holds
from evalchef_pipelines.wording import dollars

_NOTABLE_EXCESS = 0.1  # of a reservation. Below it, the cap is what stops a run, and not the provider.


class Grant(Enum):
    HELD = "held"
    WAIT = "wait"
    """A call in flight has the key, or the money that this one needs. Ask again when it has settled."""


@dataclass(frozen=True, slots=True)
class Refusal:
    cause: Literal["cap", "batch", "too_dear"]
    reason: str
    final: bool = True
    """Whether it goes for every paid request behind this one, too."""


Response = Grant | Refusal | Reply

IN_A_BATCH = Refusal("batch", "It is in a batch that the provider has not finished.", final=False)
_BEHIND_A_BATCH = Refusal("batch", "Open batches have reserved the rest of the budget. It goes once they settle.")
_BEHIND_A_FIRST_BATCH = Refusal("batch", "A model's first batch is small. It goes once that shows what a row costs.")


@dataclass
class Receipt:
    responses: list[Response] = field(default_factory=list)
    """One an ask."""
    generations: dict[str, int] = field(default_factory=dict)
    """Of the models that were settled."""
    charged: dict[str, int] = field(default_factory=dict)
    """Nanos, by key."""

    @property
    def nanos(self) -> int:
        return sum(self.charged.values())


class Ledger:
    def __init__(self, store: Store, run: str) -> None:
        self.store = store
        self._run = run
        self._pool = Pool(store)
        # The reservation that was refused. Cheaper ones may not pass it, or short rows would be over-represented.
        self._blocked = 0
        self._blocked_by = ""

    def commit(
        self, owner: str, settlements: Sequence[Settlement] = (), asks: Sequence[Ask] = (), *, in_batch: bool = False
    ) -> Receipt:
        """Settles, then reserves in order, in one transaction."""
        receipt = Receipt()
        with self._transaction() as connection:
            books = Books(self.store, connection)
            released = books.release(owner, settlements)
            day = [(books.enter_day(), self._run)] if asks else []
            periods = [*((hold.day, hold.run) for hold in released.values()), *day]
            books.open({scope for period in periods for scope in scopes_of(*period)})
            receipt.charged = books.settle(settlements, released)
            books.learn(settlements, released)
            receipt.generations = books.keep_replies(settlements, released)
            if asks:
                receipt.responses = self._reserve(books, owner, asks, in_batch)
            books.close()
        return receipt

    def close_out(self, owner: str, *, billed: bool = True) -> int:
        """Ends all of an owner's holds. Unless we know that nothing was sent, they count as spent."""
        with self.store.db.read() as connection:
            keys = connection.scalars(sa.select(holds.c.key).filter_by(owner=owner)).all()
        return self.commit(owner, [Settlement(key, billed) for key in keys]).nanos if keys else 0

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.store.db.write() as connection:
                if self.store.db.is_postgres:
                    connection.execute(LEDGER_LOCK)
                yield connection
        except sa.exc.OperationalError as error:
            raise UnavailableError(
                f"The ledger cannot be written, so spending has stopped: {scrub(str(error.orig)).strip()}\n"
                "Check the disk, or the server at [project] state_url, and run again."
            ) from None

    def _reserve(self, books: Books, owner: str, asks: Sequence[Ask], in_batch: bool) -> list[Response]:
        keys = [ask.key for ask in asks]
        cached = cache.look_up(books.connection, keys)
        claims = books.claims(keys)
        budget = current_budget(self.store.project)
        caps = caps_of(
            budget, books.totals, books.day, self._run, self._pool.shares(books.connection, budget, books.day)
        )
        responses: list[Response] = []
        queue_is_waiting = False
        for ask in asks:
            reply = cached.get(ask.key)
            response: Response
            nanos = ask.nanos and min(ask.nanos + books.billing(ask.terms).excess, MOST_NANOS)
            if reply and ask.generation is not None and reply.generation >= ask.generation:
                response = reply
            elif ask.key in claims:
                response = IN_A_BATCH if claims[ask.key] else Grant.WAIT
            elif ask.nanos == 0:
                response = Grant.HELD
            else:
                response = Grant.WAIT if queue_is_waiting else self._behind_a_first_call(books, caps, ask, in_batch)
                response = self._fit(books, caps, ask, nanos) if response is Grant.HELD else response
                queue_is_waiting = response is Grant.WAIT
            if response is Grant.HELD:
                books.hold(replace(ask, nanos=nanos) if nanos != ask.nanos else ask, owner, self._run, in_batch)
                claims[ask.key] = in_batch
            responses.append(response)
        return responses

    def _behind_a_first_call(self, books: Books, caps: list[Cap], ask: Ask, in_batch: bool) -> Grant | Refusal:
        """Until a call on its terms is known to fit its reservation, only one is under way."""
        billing = books.billing(ask.terms)
        if billing.fits or not ask.terms:
            return Grant.HELD
        if not in_batch:
            return Grant.WAIT if billing.first_call and books.is_held(billing.first_call) else Grant.HELD
        # A batch of one would cost a day. It may have as many lines as the caps could take with no limit kept.
        lines = books.lines_in_batches(ask.model)
        fits = all(cap.taken + (lines + 1) * (ask.unlimited + billing.excess) <= cap.nanos for cap in caps)
        return Grant.HELD if fits or not lines else _BEHIND_A_FIRST_BATCH

    def _fit(self, books: Books, caps: list[Cap], ask: Ask, nanos: int) -> Grant | Refusal:
        excess = nanos - ask.nanos
        cause = books.billing(ask.terms).cause if excess > ask.nanos * _NOTABLE_EXCESS else ""
        # A request that no empty budget could hold must not block those behind it, day after day.
        lowest = min(caps, key=lambda cap: cap.nanos)
        if nanos > lowest.nanos:
            if ask.ordinary is not None and ask.ordinary + excess <= lowest.nanos:
                cost, whole = dollars(to_usd(nanos)), dollars(to_usd(lowest.nanos))
                reason = f"it is so long that it may cost {cost}, more than all of [budget] {lowest.setting} = {whole}"
                return Refusal("too_dear", reason, final=False)
            cap = next(cap for cap in caps if nanos > cap.nanos)
            if cause or cap.total.committed == 0 or cap.is_reached_by(0):  # the last: a cap that was lowered
                books.note_halt(cap, nanos, cause)
            return Refusal("cap", cap.explain(nanos, cause), final=False)
        needed, cause = max((nanos, cause), (self._blocked, self._blocked_by))
        if reached := [cap for cap in caps if cap.is_reached_by(needed)]:
            self._blocked, self._blocked_by = needed, cause
            for cap in reached:
                books.note_halt(cap, needed, cause)
            return Refusal("cap", reached[0].explain(needed, cause))
        if any(cap.is_reached_by(needed + cap.total.in_batches) for cap in caps):
            self._blocked = needed
            return _BEHIND_A_BATCH
        if any(cap.committed + needed > cap.nanos for cap in caps):
            return Grant.WAIT
        self._blocked = 0
        for cap in caps:
            books.note_resumption(cap)
        return Grant.HELD
