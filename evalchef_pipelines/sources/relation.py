"""A source as something to SELECT from, whether it is a table, a query or files."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import Source
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.sources.connections import FRAME_TABLE, Connection, connect, connect_duckdb
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.partitions import INGESTION_TIME, Partition
from evalchef_pipelines.sources.paths import find_files

if TYPE_CHECKING:
    from evalchef_pipelines.sources.bigquery import BigQuery, TableFacts

MOST_ROWS = 2_000_000
TIME_TYPES = ("TIMESTAMP", "DATETIME", "DATE")
_DAYS_SEARCHED = (1, 35)


@dataclass(frozen=True)
class Relation:
    connection: Connection
    label: str
    """Names the source in messages."""
    origin: exp.Expr
    condition: exp.Expr | None = None
    columns: tuple[str, ...] = ()
    facts: "TableFacts | None" = None
    """Only on BigQuery, where what a query may scan has to be narrowed."""
    partition: Partition | None = None
    scanned: exp.Expr | None = None
    """The partitions that queries may scan."""

    @property
    def dialect(self) -> str:
        return self.connection.dialect

    def select(self, *expressions: exp.Expr) -> exp.Select:
        query = exp.select(*expressions).from_(self.origin.copy(), copy=False)
        conditions = [condition.copy() for condition in (self.condition, self.scanned) if condition is not None]
        return query.where(*conditions, copy=False) if conditions else query

    def sql(self, query: exp.Select) -> str:
        if self.facts and "RECORD" in self.facts.types.values():
            query = query.copy()
            # BigQuery follows a path only into JSON or text, and not into a STRUCT.
            for path in list(query.find_all(exp.JSONExtract, exp.JSONExtractScalar)):
                if self.facts.types.get(path.this.name) == "RECORD":
                    path.set("this", exp.JSONFormat(this=path.this))
        return query.sql(self.dialect)

    def rows(self, query: exp.Select) -> Iterator[Sequence[Any]]:
        _, rows = self.connection.execute(self.sql(query))
        for count, row in enumerate(rows):
            if count == MOST_ROWS:
                raise InputError(
                    f"Reading {self.label} would bring more than {MOST_ROWS:,} rows at once, which is the limit. "
                    "Narrow it with where, or lower per_day."
                )
            yield row

    def records(self, query: exp.Select | None = None) -> Iterator[Row]:
        names = self.columns if query is None or query.is_star else query.named_selects
        for row in self.rows(self.select(exp.Star()) if query is None else query):
            yield dict(zip(names, row, strict=True))

    def first_records(self, limit: int, names: Sequence[str] = ()) -> list[Row]:
        """Some rows to look at, as cheaply as can be, with at least the columns in `names`, or all."""
        service, facts = self.connection.bigquery, self.facts
        if service and facts and facts.name and facts.rows and self.condition is None:
            rows = service.first_rows(facts.name, limit)
            if rows:
                return [dict(zip(self.columns, row, strict=True)) for row in rows]
        wanted: Sequence[exp.Expr] = [exp.column(name, quoted=True) for name in names] or [exp.Star()]
        found = (list(part.records(part.select(*wanted).limit(limit))) for part in self.widening())
        return next(filter(None, found), [])

    def widening(self, day: date | None = None) -> Iterator["Relation"]:
        """Where to look in turn for any row of a kind: in the partitions near `day`, or today, and at last in all."""
        day = day or datetime.now(UTC).date()
        if self.partition and self.partition.is_dated:
            for days in _DAYS_SEARCHED:
                yield replace(self, scanned=self.partition.between(day - timedelta(days=days), day + timedelta(days=1)))
        yield self

    def partitioned_by(self, name: str) -> "Relation":
        """A guess, for a view or a query on BigQuery: a filter on a time reaches the table under it."""
        if self.partition or not self.facts or self.facts.rows is not None:
            return self
        return replace(self, partition=Partition(name)) if self.facts.types.get(name) in TIME_TYPES else self


def label_of(source: Source) -> str:
    if source.path is not None:
        return f'"{source.path}"'
    if source.table is not None:
        return f'table "{source.table}"'
    return "the query" if source.query else "the API"


@contextmanager
def open_relation(project: Project, source: Source, frame: pl.DataFrame | None = None) -> Iterator[Relation]:
    """`frame` holds the source's rows when they had to be loaded first. Else `path` names Parquet files."""
    label = label_of(source)
    if frame is not None or source.path is not None:
        with connect_duckdb(project, frame=frame) as connection:
            origin = exp.table_(FRAME_TABLE) if frame is not None else _parquet(find_files(project, str(source.path)))
            yield _narrowed(_described(Relation(connection, label, origin)), source.where)
        return
    with connect(project, source) as connection:
        if connection.bigquery:
            yield _on_bigquery(connection, connection.bigquery, source)
        elif source.query is not None:
            yield _narrowed(_described(Relation(connection, label, _subquery(source.query, connection))), source.where)
        else:
            yield _narrowed(_table(connection, label, str(source.table)), source.where)


def _on_bigquery(connection: Connection, service: "BigQuery", source: Source) -> Relation:
    """Described by its metadata and by dry runs, which are free."""
    if source.query is not None:
        origin, facts = _subquery(source.query, connection), None
    else:
        name = str(source.table).replace("`", "").replace('"', "")
        origin, facts = _table_named(name, quoted=True), service.table_facts(name)
        if facts is None and not name.endswith("*"):  # which stands for several tables
            raise _no_such_table(name, connection.tables())
    where = source.where and exp.Paren(this=_own_sql("where", source.where, "bigquery", exp.Condition))
    relation = Relation(connection, label_of(source), origin, where or None)

    def tried(partition: Partition | None) -> tuple[Relation, "TableFacts"]:
        filtered = replace(relation, partition=partition, scanned=partition.everything() if partition else None)
        return filtered, service.query_facts(filtered.select(exp.Star()).sql("bigquery"))

    named = Partition(source.partition_column) if source.partition_column else None
    relation, found = tried((facts.partition if facts else None) or named)
    if wanted := found.partition:
        with suppress(InputError):  # the view or the query may not select it
            relation, found = tried(wanted)
    if wanted and found.partition:
        alias = " under another name" * (wanted.name == INGESTION_TIME)
        raise InputError(
            f'evalchef.toml: {relation.label} reads a table that must be filtered on "{wanted.name}". '
            f"Select that column{alias}, and name it as partition_column."
        )
    facts = facts or found
    return replace(relation, columns=tuple(facts.types), facts=facts)


def _subquery(query: str, connection: Connection) -> exp.Expr:
    # Not as a Subquery, which the writers of some dialects look inside.
    written = _own_sql("query", query, connection.dialect, exp.Query).name
    return exp.Table(this=exp.Var(this=f"({written})"), alias=_alias("source"))


def _alias(name: str) -> exp.TableAlias:
    return exp.TableAlias(this=exp.to_identifier(name, quoted=True))


def _parquet(files: Sequence[Path]) -> exp.Expr:
    names = exp.Array(expressions=[exp.Literal.string(glob.escape(str(file))) for file in files])
    by_name = exp.var("union_by_name").eq(exp.true())
    return exp.Table(this=exp.Anonymous(this="read_parquet", expressions=[names, by_name]))


def _described(relation: Relation) -> Relation:
    names, rows = relation.connection.execute(relation.select(exp.Star()).limit(0).sql(relation.dialect))
    list(rows)  # a streaming cursor must be drained before the next query
    return replace(relation, columns=tuple(names))


def _narrowed(relation: Relation, where: str | None) -> Relation:
    if where is None:
        return relation
    condition = exp.Paren(this=_own_sql("where", where, relation.dialect, exp.Condition))
    try:
        return _described(replace(relation, condition=condition))
    except InputError as error:
        raise InputError(f'evalchef.toml: where = "{where}" does not work on {relation.label}. {error}') from None


def _table(connection: Connection, label: str, name: str) -> Relation:
    """The table as it is spelled, else as the engine would read that spelling without quotes."""
    spelled, bare = (_table_named(name, quoted=quoted) for quoted in (True, False))
    folded = normalize_identifiers(bare, dialect=connection.dialect)
    for identifier in folded.find_all(exp.Identifier):
        identifier.set("quoted", True)
    refusals = []
    for table in dict.fromkeys([spelled, folded]):
        try:
            return _described(Relation(connection, label, table))
        except InputError as error:
            refusals.append(error)
    known = connection.tables()
    raise refusals[0] if name in known else _no_such_table(name, known)


def _table_named(name: str, *, quoted: bool) -> exp.Expr:
    given = [part.strip('"`') for part in reversed(name.split(".", 2))]
    parts = dict(zip(("table", "db", "catalog"), given, strict=False))
    return exp.table_(parts["table"], parts.get("db"), parts.get("catalog"), quoted=quoted)


def _no_such_table(name: str, known: Sequence[str]) -> InputError:
    hint = suggest(name, sorted(known), "It has")
    return InputError(f'evalchef.toml: table = "{name}", but the source has no such table. {hint}')


def _own_sql(key: str, text: str, dialect: str, kind: type[exp.Expr]) -> exp.Expr:
    """The user's SQL, checked to be one `kind` that writes nothing, and then passed on exactly as written."""
    try:
        tokens = [token for token in sqlglot.tokenize(text, dialect) if token.token_type != sqlglot.TokenType.SEMICOLON]
        text = text[: tokens[-1].end + 1] if tokens else ""
        statements = sqlglot.parse(text, dialect)
    except sqlglot.errors.SqlglotError as error:
        said = str(error).splitlines()[0]
        raise InputError(
            f"evalchef.toml: {key} is not {dialect} SQL that we can read: {said} If it is valid, put it in a view."
        ) from None
    first = statements[0]
    if len(statements) != 1 or not isinstance(first, kind | exp.Subquery) or first.find(exp.DML, exp.DDL, exp.Into):
        wanted = "one SELECT" if kind is exp.Query else "one condition, such as env = 'prod'"
        raise InputError(f"evalchef.toml: {key} must be {wanted}. Sources are only read.")
    return exp.Var(this=text)
