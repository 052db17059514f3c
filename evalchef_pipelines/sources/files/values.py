"""Numbers and verdicts, from the text of cells. A cell that cannot be read comes back as null."""

import polars as pl

NO_VALUE = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "<na>", "\\n"]
PASSES = ["pass", "passed", "yes", "y", "true", "t", "wahr", "vrai", "verdadero"]
FAILS = ["fail", "failed", "no", "n", "false", "f", "falsch", "faux", "falso"]


class AmbiguousCellError(Exception):
    """A cell has two readings, and the rest of its column does not settle which."""

    def __init__(self, index: int, problem: str) -> None:
        self.index = index
        self.problem = problem


def plain(cells: pl.Series) -> pl.Series:
    """Trimmed and in lower case, with full-width forms as ASCII, and null where the cell says "no value"."""
    cleaned = cells.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return cleaned.replace(NO_VALUE, None)


def parse_numbers(cells: pl.Series) -> pl.Series:
    """`cells` are `plain`. The whole column decides whether the decimal mark is a point or a comma."""
    bare = cells.str.replace("−", "-", literal=True).str.replace(r"^(-?)\$ ?| ?(?:\$|usd)$", "${1}")
    scale = bare.str.ends_with("%").cast(pl.Float64) * 99 + 1
    bare = bare.str.replace(" ?%$", "")
    by_point = _read_with(bare, decimal=".", thousands=",") / scale
    by_comma = _read_with(bare, decimal=",", thousands=".") / scale
    needs_point = by_point.is_not_null() & by_comma.is_null()
    needs_comma = by_comma.is_not_null() & by_point.is_null()
    if needs_point.any() and needs_comma.any():
        index = needs_comma.arg_true()[0]
        raise AmbiguousCellError(index, "has a decimal comma, while other rows have a decimal point. Use one of them.")
    if needs_comma.any():
        return by_comma
    unsettled = (by_point != by_comma) & bare.str.contains(",", literal=True)
    if unsettled.any() and not needs_point.any():
        index = unsettled.arg_true()[0]
        raise AmbiguousCellError(
            index,
            f"is ambiguous: it could be {by_comma[index]:g} or {by_point[index]:g}. "
            "Write numbers with a decimal point and no thousands separator.",
        )
    return by_point


def _read_with(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    valid = cells.str.contains(rf"^[+-]?{whole}(?:[{decimal}]\d*)?(?:e[+-]?\d+)?$")
    digits = cells.str.replace_all(f"[{thousands} '’]", "").str.replace(",", ".", literal=True)
    numbers = digits.cast(pl.Float64, strict=False)
    return keep_where(numbers, valid & numbers.is_finite())


def parse_scores(cells: pl.Series) -> pl.Series:
    """Numbers, with a verdict such as `pass` or `No.` as 1 or 0."""
    words = dict.fromkeys(PASSES, 1.0) | dict.fromkeys(FAILS, 0.0)
    verdicts = cells.str.strip_suffix(".").replace_strict(words, default=None, return_dtype=pl.Float64)
    return verdicts.fill_null(parse_numbers(cells))


def keep_where(values: pl.Series, wanted: pl.Series) -> pl.Series:
    return pl.select(pl.when(wanted).then(values).alias(values.name)).to_series()
