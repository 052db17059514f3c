"""The queries that sample a day's conversations: those of `DayQuery`, with a conversation for a row."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta, tzinfo
from typing import Any, Self

from sqlglot import exp

from evalchef_pipelines.config.sources import Traffic
from evalchef_pipelines.sources.conversations import MOST_LOGGED_CHARACTERS, MOST_ROWS
from evalchef_pipelines.sources.expressions import TimeColumn, call, column, is_null, text, text_at, value_at
from evalchef_pipelines.sources.mapping import ColumnMap, Row
from evalchef_pipelines.sources.query import KEYS, DayQuery, arm_of, under
from evalchef_pipelines.sources.relation import Relation
from evalchef_pipelines.sources.thresholds import Candidate, Fetch, SamplingGroup

SIZE = "ec_size"
"""The only content that can be fetched with the keys: a conversation's rows on its first day."""

_NAMES_A_QUERY = 5_000


@dataclass(frozen=True)
class ConversationQuery(DayQuery):
    """`window` is the day. A conversation is the day's if it has a row in it, and none in `so_far` before it."""

    so_far: exp.Expr
    onward: exp.Expr
    """From the day through the last on which a conversation is followed."""
    days: int

    def located(self, day: date) -> Self:
        partition = self.relation.partition
        if partition is None or not partition.is_dated:
            return self
        reach = timedelta(days=self.days + 1)
        return self._scanning(None if self._is_partitioned_by_time() else partition.since(day - reach))

    def foreseen(self, day: date) -> list[exp.Select]:
        query = self.located(day)
        heads = exp.select(*map(column, KEYS)).from_(query._day(KEYS), copy=False)
        return [
            query.counts(1),
            *[query.commonest_items()] * self.by_item,
            heads,
            query._rows_named([""], self.columns.columns()),
        ]

    def survey(self, each: int) -> tuple[list[Sequence[Any]], Fetch] | None:
        """The rows of `counts`, and a `fetch`, from one scan in place of two. None where that cannot be had.

        It brings the `each` lowest hashes of every group, which nearly always reach as far as a draw asks.
        """
        if self.by_item or self.columns.stratum or not self.relation.connection.has_md5:
            return None
        in_order = exp.Order(expressions=[column("ec_hash")])
        rank = exp.Window(this=exp.RowNumber(), partition_by=[column("ec_arm")], order=in_order)
        total = exp.Window(this=exp.Count(this=exp.Star()), partition_by=[column("ec_arm")])
        names = (*KEYS, SIZE, "ec_total")
        windows = (exp.alias_(total, "ec_total", quoted=True), exp.alias_(rank, "ec_rank", quoted=True))
        ranked = exp.select(*map(column, names[:-1]), *windows).from_(self._day(KEYS, [SIZE]), copy=False)
        lowest = exp.select(*map(column, names)).from_(ranked.subquery("ec_ranked", copy=False), copy=False)
        found: dict[SamplingGroup, list[Candidate]] = defaultdict(list)
        totals = {}
        for arm, stratum, name, hashed, size, count in self.relation.rows(lowest.where(column("ec_rank") <= each)):
            group = SamplingGroup(arm, stratum)
            found[group].append(Candidate(group, name, int(hashed, 16), {SIZE: size}))
            totals[group] = count

        def fetch(limits: Mapping[SamplingGroup, int]) -> list[Candidate]:
            cut = (group for group in limits if len(found[group]) < totals[group])
            if any(max(one.hash for one in found[group]) < limits[group] for group in cut):
                return self.fetch(limits, [SIZE], ())
            return [one for group, limit in limits.items() for one in found[group] if one.hash < limit]

        return [(*group, count, count) for group, count in totals.items()], fetch

    def names_under(self, limit: int) -> list[str]:
        """Every name where items are hashed, or the engine has no MD5."""
        names = exp.select(column("ec_id")).from_(self._day(KEYS), copy=False)
        is_narrowed = self.relation.connection.has_md5 and not self.by_item
        return [row[0] for row in self.relation.rows(names.where(under(limit)) if is_narrowed else names)]

    def rows_of(self, names: Sequence[str]) -> dict[str, list[Row] | None]:
        """Each conversation with its rows, or None if they are over the limits."""
        by_name = replace(
            self.columns, roles={role: place for role, place in self.columns.roles.items() if role != "id"}
        )
        # Engines find values of one column far faster, and few rows lack a conversation.
        found = dict(replace(self, columns=by_name)._rows_of(names, self.columns.columns()))
        return found | dict(self._rows_of([name for name in names if name not in found], self.columns.columns()))

    def _rows_of(self, names: Sequence[str], wanted: Sequence[str]) -> Iterator[tuple[str, list[Row] | None]]:
        for start in range(0, len(names), _NAMES_A_QUERY):
            found: dict[str, list[Row] | None] = {}
            sizes: Counter[str] = Counter()
            for name, *cells in self.relation.rows(self._rows_named(names[start : start + _NAMES_A_QUERY], wanted)):
                if (rows := found.setdefault(name, [])) is not None:
                    rows.append(dict(zip(wanted, cells, strict=True)))
                    sizes[name] += sum(len(str(cell)) for cell in cells)
                    if len(rows) > MOST_ROWS or sizes[name] > MOST_LOGGED_CHARACTERS:
                        found[name] = None
            yield from found.items()

    def _rows_named(self, names: Sequence[str], wanted: Sequence[str]) -> exp.Select:
        cells = [exp.alias_(self._name(), "ec_id", quoted=True), *map(column, wanted)]
        return self.relation.select(*cells).where(self.onward.copy(), self._name().isin(*map(text, names)), copy=False)

    def _name(self) -> exp.Expr:
        """A row that names no conversation is one by itself."""
        roles = self.columns.roles
        places = [roles[role] for role in ("conversation", "id") if role in roles]
        first, *others = (text_at(place, self.relation.dialect) for place in places)
        return exp.case().when(first.neq(text("")), first.copy()).else_(others[0]) if others else first

    def _day(self, keys: tuple[str, ...], content: Sequence[str] = ()) -> exp.Subquery:
        roles, dialect = self.columns.roles, self.relation.dialect
        arms = {f"ec_part{number}": place for number, place in enumerate(self.columns.arm_places)}
        places = {**arms, "ec_slice": self.columns.stratum, "ec_item": roles["item"] if self.by_item else None}
        cells = {name: text_at(place, dialect) for name, place in places.items() if place}
        cells |= {"ec_name": self._name(), "ec_on_day": exp.case().when(self.window.copy(), "1").else_("0")}
        rows = self.relation.select(*(exp.alias_(cell, name, quoted=True) for name, cell in cells.items()))
        inner = rows.where(self.so_far.copy(), copy=False).subquery("ec_rows", copy=False)

        def named(name: str) -> exp.Expr:
            """By any of its rows. Text is trimmed after grouping, since there is then far less of it."""
            return call("NULLIF", call("TRIM", exp.Max(this=column(name))), text(""))

        def named_or(name: str, otherwise: exp.Expr) -> exp.Expr:
            return call("COALESCE", named(name), otherwise) if name in cells else otherwise

        values = {
            "ec_arm": arm_of(list(map(named, arms))),
            "ec_stratum": named_or("ec_slice", text("")),
            "ec_id": column("ec_name"),
            "ec_hash": self._hash(named_or("ec_item", column("ec_name"))),
            SIZE: exp.Count(this=exp.Star()),
        }
        selected = (exp.alias_(values[key], key, quoted=True) for key in (*keys, *content))
        heads = exp.select(*selected).from_(inner, copy=False).where(column("ec_name").neq(text("")), copy=False)
        heads = heads.group_by(column("ec_name"), copy=False).having(exp.Min(this=column("ec_on_day")).eq(1))
        return heads.subquery("ec_day", copy=False)


def query_of_day(
    traffic: Traffic, relation: Relation, columns: ColumnMap, time: TimeColumn | None, day: date, zone: tzinfo
) -> DayQuery:
    """Without `time`, a query that scans the same on BigQuery, where no partition is by a time that is text."""

    def rows_on(first: date, last: date) -> exp.Expr:
        return time.within(first, zone, last) if time else is_null(value_at(columns.roles["time"], relation.dialect))

    asked = (relation, columns, rows_on(day, day), traffic.seed, "item" in columns.roles)
    if traffic.unit == "answer" or "conversation" not in columns.roles:
        return DayQuery(*asked)
    reach = timedelta(days=traffic.conversation_days)
    return ConversationQuery(*asked, rows_on(day - reach, day), rows_on(day, day + reach), reach.days)
