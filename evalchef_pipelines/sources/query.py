"""The queries that sample a day. They are built once, and sqlglot writes them for each engine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import reduce
from typing import Self

from sqlglot import exp

from evalchef_pipelines.sources.expressions import call, column, digest_of, is_null, name_at, text, trimmed_at
from evalchef_pipelines.sources.mapping import ARM_JOIN, ONLY_ARM, UNKNOWN_ARM, ColumnMap, Place
from evalchef_pipelines.sources.partitions import INGESTION_TIME, Partition
from evalchef_pipelines.sources.relation import Relation
from evalchef_pipelines.sources.thresholds import EVERYTHING, HASH_DIGITS, Candidate, SamplingGroup, hash_of

KEYS = ("ec_arm", "ec_stratum", "ec_id", "ec_hash")
"""The first columns of a fetched row. Where the engine has no MD5, `ec_hash` is the name that is to be hashed."""
_DAYS_SEARCHED_BEFORE = timedelta(days=7)


@dataclass(frozen=True)
class DayQuery:
    relation: Relation
    columns: ColumnMap
    window: exp.Expr
    seed: int
    by_item: bool
    """Whether an item's rows are sampled together."""

    def located(self, day: date) -> Self:
        """Confined to the partitions that hold the day's rows.

        Where they are by another column than the time, a row can be in any later one. A query that scans only those two
        columns finds them.
        """
        partition = self.relation.partition
        if partition is None or not partition.is_dated:
            return self
        if self._is_partitioned_by_time():
            return self._scanning(None)
        recent = partition.since(day - _DAYS_SEARCHED_BEFORE)
        days = {row[0] for row in self.relation.rows(self._partitions(partition, recent))}
        if partition.name == INGESTION_TIME:
            if None in days:  # rows that have just been streamed, and may be given a partition at any moment
                return self._scanning(recent)
        elif min(filter(None, days), default=date.min) < day - timedelta(days=1):
            # The column is not the day of the answer, so earlier partitions may hold rows too.
            days = {row[0] for row in self.relation.rows(self._partitions(partition, partition.everything()))}
        return self._scanning(partition.on(days or [day]))

    def foreseen(self, day: date) -> list[exp.Select]:
        """Queries that scan what a read of the day would, if its rows are in its own partition."""
        partition, query, search = self.relation.partition, self, []
        if partition and partition.is_dated and not self._is_partitioned_by_time():
            search = [self._partitions(partition, partition.since(day - _DAYS_SEARCHED_BEFORE))]
            query = self._scanning(partition.on([day]))
        names = self.columns.columns()
        rows = exp.select(*map(column, (*KEYS, *names))).from_(query._day(KEYS, names), copy=False)
        return [*search, query.counts(1), *[query.commonest_items()] * self.by_item, rows]

    def counts(self, limit: int) -> exp.Select:
        """Arm, stratum, rows, and rows with an id."""
        group = [column("ec_arm"), column("ec_stratum")]
        totals = [exp.Count(this=exp.Star()), exp.Count(this=column("ec_id"))]
        return exp.select(*group, *totals).from_(self._day(KEYS[:3]), copy=False).group_by(*group).limit(limit)

    def commonest_items(self) -> exp.Select:
        """Each arm, with the number of rows of its commonest item."""
        size = exp.alias_(exp.Count(this=column("ec_id")), "ec_size", quoted=True)
        keys = [column("ec_arm"), column("ec_hash")]
        sizes = exp.select(keys[0], size).from_(self._day(KEYS), copy=False).group_by(*keys).subquery("ec_items")
        return exp.select(keys[0], exp.Max(this=column("ec_size"))).from_(sizes, copy=False).group_by(keys[0])

    def fetch(
        self, limits: Mapping[SamplingGroup, int], content: Sequence[str], digested: Sequence[str]
    ) -> list[Candidate]:
        """The rows whose hash is under their group's limit, and the other rows of their items.

        Each has the cells of the columns in `content`, and a digest of each in `digested`.
        """
        has_md5, dialect = self.relation.connection.has_md5, self.relation.dialect
        cells: list[exp.Expr] = [*map(column, (*KEYS, *content))]
        cells += [exp.alias_(digest_of(name, dialect), f"ec_{n}", quoted=True) for n, name in enumerate(digested)]
        wanted = self._under_limits(limits) if has_md5 else self._hashed_here(limits)
        query = exp.select(*cells).from_(self._day(KEYS, [*content, *digested]), copy=False).where(wanted, copy=False)
        return [
            Candidate(
                SamplingGroup(arm, stratum),
                identity,
                int(hashed, 16) if has_md5 else hash_of(self.seed, hashed),
                dict(zip(content, rest, strict=False)),
                dict(zip(digested, rest[len(content) :], strict=True)),
            )
            for arm, stratum, identity, hashed, *rest in self.relation.rows(query)
        ]

    def _is_partitioned_by_time(self) -> bool:
        return self.relation.partition is not None and Place(self.relation.partition.name) == self.columns.roles["time"]

    def _scanning(self, partitions: exp.Expr | None) -> Self:
        return replace(self, relation=replace(self.relation, scanned=partitions))

    def _partitions(self, partition: Partition, among: exp.Expr) -> exp.Select:
        days = replace(self.relation, scanned=among).select(exp.cast(partition.column, "date"))
        return days.where(self.window.copy(), copy=False).distinct(copy=False)

    def _under_limits(self, limits: Mapping[SamplingGroup, int]) -> exp.Expr:
        # As a CASE, so that only the few rows under the limit have their id trimmed and looked at again.
        wanted: exp.Expr = is_null(exp.case().when(under(max(limits.values())), column("ec_id"))).not_()
        if len(set(limits.values())) == 1:
            return wanted
        chosen = _under_own_limit(limits)
        if self.by_item:
            hashes = exp.select(column("ec_hash")).from_(self._day(KEYS), copy=False).where(chosen, copy=False)
            chosen = column("ec_hash").isin(query=hashes)
        return exp.and_(wanted, chosen)

    def _hashed_here(self, limits: Mapping[SamplingGroup, int]) -> exp.Expr:
        """An engine with no MD5 streams the day's keys to us, and is then asked for the chosen ones by name."""
        has_id = is_null(column("ec_id")).not_()
        keys = exp.select(*map(column, ("ec_arm", "ec_stratum", "ec_hash"))).from_(self._day(KEYS)).where(has_id)
        _, rows = self.relation.connection.execute(keys.sql(self.relation.dialect))
        chosen = {
            name for arm, stratum, name in rows if hash_of(self.seed, name) < limits.get(SamplingGroup(arm, stratum), 0)
        }
        return exp.and_(has_id, column("ec_hash").isin(*map(text, sorted(chosen)))) if chosen else exp.false()

    def _day(self, keys: tuple[str, ...], content: Sequence[str] = ()) -> exp.Subquery:
        roles, dialect = self.columns.roles, self.relation.dialect
        unit = self._name_or(roles["item"] if self.by_item else None, trimmed_at(roles["id"], dialect))
        values = {
            "ec_arm": arm_of([name_at(place, dialect) for place in self.columns.arm_places]),
            "ec_stratum": self._name_or(self.columns.stratum, text("")),
            "ec_id": name_at(roles["id"], dialect),
            "ec_hash": self._hash(unit),
        }
        selected = [exp.alias_(values[key], key, quoted=True) for key in keys]
        selected += map(column, dict.fromkeys(content))
        return self.relation.select(*selected).where(self.window.copy(), copy=False).subquery("ec_day", copy=False)

    def _hash(self, unit: exp.Expr) -> exp.Expr:
        hashed = exp.MD5(this=exp.DPipe(this=text(f"{self.seed}:"), expression=unit))
        prefix = exp.Substring(this=hashed, start=exp.Literal.number(1), length=exp.Literal.number(HASH_DIGITS))
        return prefix if self.relation.connection.has_md5 else unit

    def _name_or(self, place: Place | None, otherwise: exp.Expr) -> exp.Expr:
        if place is None:
            return otherwise.copy()
        return call("COALESCE", name_at(place, self.relation.dialect), otherwise)


def arm_of(parts: Sequence[exp.Expr]) -> exp.Expr:
    """As `mapping.arm_named_by`."""
    named = [call("COALESCE", part, text(UNKNOWN_ARM)) for part in parts]
    if len(named) < 2:
        return named[0] if named else text(ONLY_ARM)
    pieces = [piece for name in named for piece in (text(ARM_JOIN), name)][1:]
    whole = reduce(lambda left, right: exp.DPipe(this=left, expression=right), pieces)
    return exp.case().when(is_null(call("COALESCE", *parts)), text(UNKNOWN_ARM)).else_(whole)


def under(limit: int) -> exp.Expr:
    if limit >= EVERYTHING:
        return exp.true()
    return column("ec_hash") < text(f"{limit:0{HASH_DIGITS}x}")


def _under_own_limit(limits: Mapping[SamplingGroup, int]) -> exp.Expr:
    strata = defaultdict(list)
    for group, limit in limits.items():
        strata[group.arm, limit].append(text(group.stratum))
    # One flat CASE: a chain of hundreds of ORs is deeper than SQLite parses.
    choice = exp.case()
    for (arm, limit), values in strata.items():
        member = exp.and_(column("ec_arm").eq(text(arm)), column("ec_stratum").isin(*values))
        choice = choice.when(member, under(limit), copy=False)
    return choice
