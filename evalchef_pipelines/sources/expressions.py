"""The SQL for a place and for a day's window, with the few parts that engines spell differently."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from enum import Enum, auto
from typing import Any

from sqlglot import exp

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.mapping import Place
from evalchef_pipelines.sources.schedule import day_bounds
from evalchef_pipelines.sources.values import EARLIEST_EPOCH, EPOCH_UNITS, as_amount

text = exp.Literal.string


def column(name: str) -> exp.Column:
    return exp.column(name, quoted=True)


def call(name: str, *arguments: exp.Expr) -> exp.Expr:
    """A function that sqlglot passes on untranslated."""
    return exp.Anonymous(this=name, expressions=[argument.copy() for argument in arguments])


def is_null(value: exp.Expr) -> exp.Expr:
    return value.is_(exp.null())


def value_at(place: Place, dialect: str, *, scalar: bool = True) -> exp.Expr:
    """A column as it is, or the text at a path into it. Without `scalar`, a list or an object counts too."""
    whole = column(place.column)
    if not place.path:
        return whole
    if any(isinstance(step, int) and step < 0 for step in place.path):
        raise InputError(
            f'evalchef.toml: "{place}" counts from the end of a list, which id, time, arm, item and stratify '
            "cannot do. Use a query that selects it as a column."
        )
    if dialect == "postgres":
        steps = [text(step) for step in place.path]
        return call("JSON_EXTRACT_PATH_TEXT", exp.cast(whole, "json"), *steps)
    if dialect in ("duckdb", "mysql", "sqlite"):
        steps_text = (f"[{s}]" if isinstance(s, int) else f".{json.dumps(s, ensure_ascii=False)}" for s in place.path)
        path = text("$" + "".join(steps_text))
        if dialect == "duckdb":
            return call("JSON_EXTRACT_STRING", exp.TryCast(this=whole, to=exp.DataType.build("json")), path)
        found = call("JSON_EXTRACT", whole, path)
        if dialect == "mysql":  # MariaDB has no ->>
            found = call("NULLIF", call("JSON_UNQUOTE", found), text("null"))
        return exp.case().when(call("JSON_VALID", whole), found)
    parts = [exp.JSONPathSubscript(this=s) if isinstance(s, int) else exp.JSONPathKey(this=s) for s in place.path]
    extract = exp.JSONExtract if dialect == "bigquery" and not scalar else exp.JSONExtractScalar
    return extract(this=whole, expression=exp.JSONPath(expressions=[exp.JSONPathRoot(), *parts]))


def trimmed_at(place: Place, dialect: str) -> exp.Expr:
    return call("TRIM", exp.cast(value_at(place, dialect), "text"))


def name_at(place: Place, dialect: str) -> exp.Expr:
    """As text without the spaces around it, and null when that is empty."""
    return _as_spelled(call("NULLIF", trimmed_at(place, dialect), text("")), dialect)


def text_at(place: Place, dialect: str) -> exp.Expr:
    return _as_spelled(exp.cast(value_at(place, dialect), "text"), dialect)


def _as_spelled(name: exp.Expr, dialect: str) -> exp.Expr:
    # MySQL would otherwise take "Model-A" and "model-a" for one arm.
    return exp.Collate(this=name, expression=exp.var("utf8mb4_bin")) if dialect == "mysql" else name


def digest_of(name: str, dialect: str) -> exp.Expr:
    """Of a column of any type. It changes when the cell does."""
    if dialect == "bigquery":
        return exp.MD5(this=exp.JSONFormat(this=column(name)))
    if dialect == "mysql":
        return call("SHA2", exp.cast(column(name), "text"), exp.Literal.number(256))
    return exp.MD5(this=call("HEX", column(name)) if dialect == "sqlite" else exp.cast(column(name), "text"))


class TimeKind(Enum):
    INSTANT = auto()
    NAIVE = auto()
    DATE = auto()
    EPOCH = auto()
    EPOCH_TEXT = auto()
    ISO_TEXT = auto()


BIGQUERY_TIME_KINDS = {
    "TIMESTAMP": TimeKind.INSTANT,
    "DATETIME": TimeKind.NAIVE,
    "DATE": TimeKind.DATE,
    **dict.fromkeys(("INTEGER", "FLOAT", "NUMERIC"), TimeKind.EPOCH),
}


def time_kind(examples: Sequence[Any]) -> TimeKind:
    """Told from values, since SQLite, JSON paths and queries have no declared types to go by."""
    first = examples[0]
    if isinstance(first, datetime):
        return TimeKind.INSTANT if first.tzinfo else TimeKind.NAIVE
    if isinstance(first, date):
        return TimeKind.DATE
    mostly_numbers = 2 * sum(as_amount(example) is not None for example in examples) > len(examples)
    if not mostly_numbers:
        return TimeKind.ISO_TEXT
    return TimeKind.EPOCH_TEXT if isinstance(first, str) else TimeKind.EPOCH


@dataclass(frozen=True)
class TimeColumn:
    place: Place
    kind: TimeKind
    dialect: str
    naive_zone: tzinfo

    def within(self, day: date, zone: tzinfo, through: date | None = None) -> exp.Expr:
        """Half-open. The column stands bare in the condition wherever it can, so that indexes and partitions work."""
        last = through or day
        start, end = day_bounds(day, zone)[0], day_bounds(last, zone)[1]
        local = [moment.astimezone(self.naive_zone).replace(tzinfo=None) for moment in (start, end)]
        value = value_at(self.place, self.dialect)
        match self.kind:
            case TimeKind.INSTANT:
                return _between(value, text(start), text(end))
            case TimeKind.NAIVE:
                return _between(value, text(local[0]), text(local[1]))
            case TimeKind.DATE:
                return _on(value, day, last)
            case TimeKind.ISO_TEXT:
                # A date with no clock names the project's day, whatever the zone of the source's times.
                has_clock = exp.Length(this=self._text()) > exp.Literal.number(len("2026-11-01"))
                clocked = exp.and_(has_clock, self._clock_within((start, end), local))
                return exp.and_(self._near(day, last), exp.or_(_on(self._text(), day, last), clocked))
            case _:
                seconds = [int(start.timestamp()), int(end.timestamp())]
                ranges = [[exp.Literal.number(bound * unit) for bound in seconds] for unit in EPOCH_UNITS]
                return exp.or_(*(_between(self._number(), low, high) for low, high in ranges))

    def unusable(self) -> exp.Expr:
        """True of the rows that fall in no day's window."""
        if self.kind in (TimeKind.EPOCH, TimeKind.EPOCH_TEXT):
            usable = _between(self._number(), exp.Literal.number(EARLIEST_EPOCH), exp.Literal.number(2**63 - 1))
        elif self.kind is TimeKind.ISO_TEXT:
            usable = exp.and_(self._text().like(text("____-__-__%")), is_null(self._parsed()).not_())
        else:
            return is_null(value_at(self.place, self.dialect))
        return exp.case().when(usable, "0").else_("1").eq(1)

    def _near(self, day: date, last: date) -> exp.Expr:
        # SQLite uses no index under a cast.
        value = value_at(self.place, self.dialect) if self.dialect == "sqlite" else self._text()
        return _between(value, text(day - timedelta(days=2)), text(last + timedelta(days=3)))

    def _clock_within(self, utc: Sequence[datetime], local: Sequence[datetime]) -> exp.Expr:
        clock = exp.Substring(this=self._text(), start=exp.Literal.number(12))
        has_zone = exp.or_(*(clock.like(text(ending)) for ending in ("%Z", "%UTC", "%+%", "%-%")))
        # Text with no zone is parsed as if it were UTC, so its bounds are shifted to match.
        zoned, naive = (_between(self._parsed(), *map(self._bound, bounds)) for bounds in (utc, local))
        if self.naive_zone.utcoffset(None) == timedelta(0):
            return zoned
        return exp.or_(exp.and_(has_zone, zoned), exp.and_(has_zone.not_(), naive))

    def _bound(self, moment: datetime) -> exp.Expr:
        return text(moment.replace(tzinfo=None if self.dialect == "mysql" else UTC))

    def _text(self) -> exp.Expr:
        return exp.cast(value_at(self.place, self.dialect), "text")

    def _number(self) -> exp.Expr:
        if self.kind is TimeKind.EPOCH:
            return value_at(self.place, self.dialect)
        return self._try_cast("double", r"^[0-9]+([.][0-9]+)?$")

    def _parsed(self) -> exp.Expr:
        value = self._text()
        if self.dialect == "sqlite":
            return call("utc_text", value)
        if self.dialect == "mysql":
            wall = exp.cast(call("LEFT", value, exp.Literal.number(19)), "datetime")
            offset = call("NULLIF", call("REGEXP_SUBSTR", value, text("[+-][0-9]{2}:[0-9]{2}$")), text(""))
            return call("CONVERT_TZ", wall, call("COALESCE", offset, text("+00:00")), text("+00:00"))
        return self._try_cast("timestamptz", r"^[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])")

    def _try_cast(self, to: str, shape: str) -> exp.Expr:
        if self.dialect == "postgres":  # it has no cast that gives null
            fits = exp.RegexpLike(this=self._text(), expression=text(shape))
            return exp.case().when(fits, exp.cast(self._text(), to))
        return exp.TryCast(this=self._text(), to=exp.DataType.build(to))


def _on(value: exp.Expr, first: date, last: date) -> exp.Expr:
    days = [text(first + timedelta(days=offset)) for offset in range((last - first).days + 1)]
    return value.eq(days[0]) if first == last else value.isin(*days)


def _between(value: exp.Expr, low: exp.Expr, high: exp.Expr) -> exp.Expr:
    return exp.and_(value >= low, value < high)
