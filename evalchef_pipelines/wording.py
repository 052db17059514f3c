"""How numbers and dates are written, so that memos and messages write them alike."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Protocol

MINUS = "−"
UNKNOWN = "–"
_WIDEST_CELL = 80
# Not strftime, whose month names follow the locale.
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class Span(Protocol):
    """Any of the project's intervals."""

    @property
    def estimate(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


def percent(rate: float) -> str:
    return f"{rate:.1%}"


def decimal(value: float, places: int = 2) -> str:
    return f"{value:z.{places}f}".replace("-", MINUS)


def signed(value: float, write: Callable[[float], str]) -> str:
    """`write` of the size, after a sign unless the size rounds to nothing."""
    size = write(abs(value))
    if size == write(0):
        return size
    return f"{MINUS if value < 0 else '+'}{size}"


def change(difference: float) -> str:
    """A difference of rates, in points, with its sign."""
    return signed(difference, lambda size: f"{size * 100:.1f}")


def likely_change(interval: Span) -> str:
    estimate, low, high = (f"{value * 100:+z.1f}" for value in (interval.estimate, interval.low, interval.high))
    return f"{estimate} points (likely {low} to {high})"


def likely_loss(change: Span) -> str:
    """For a sentence that has already said "worse" or "fell"."""
    estimate, least, most = (f"{-value * 100:z.1f}" for value in (change.estimate, change.high, change.low))
    return f"{estimate} points (likely {least} to {most})"


def chance(share: float) -> str:
    """It never rounds to certainty, and keeps a decimal where a decision may turn on one."""
    if not 0.001 <= share <= 0.999:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.0%}" if 0.1 <= share <= 0.9 else f"{share:.1%}"


def points(size: float) -> str:
    """0.05 is "5 points"."""
    number = f"{round(size * 100, 1):g}"
    return f"{number} point" if number == "1" else f"{number} points"


def dollars(usd: float) -> str:
    """One answer costs a fraction of a cent, so small sums keep three significant digits."""
    if usd == 0 or usd >= 1:
        return f"${usd:,.2f}"
    exponent = int(f"{usd:.2e}".partition("e")[2])
    return "$" + f"{usd:.{min(2 - exponent, 9)}f}".rstrip("0").ljust(len("0.00"), "0")


def milliseconds(ms: float) -> str:
    return f"{ms:,.0f} ms"


def data_size(size: int) -> str:
    """In powers of 1,000, as `max_bytes_billed` takes them."""
    for unit, power in (("TB", 12), ("GB", 9), ("MB", 6), ("kB", 3)):
        if size >= 10**power:
            return f"{size / 10**power:,.1f} {unit}".replace(".0 ", " ")
    return count(size, "byte")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cut(text: str, longest: int) -> str:
    """From the middle, since an answer often ends with its conclusion."""
    half = (longest - 3) // 2
    return text if len(text) <= longest else f"{text[:half]} … {text[-half:]}"


def shorten(cell: object) -> str:
    """One line that fits a terminal."""
    text = "" if cell is None else " ".join(str(cell).split())
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 1]}…"


def between(interval: Span, write: Callable[[float], str]) -> str:
    return f"{write(interval.low)} to {write(interval.high)}"


def bracketed(interval: Span, style: str = ".0%") -> str:
    """With the style `.0%`, "80% [74%, 85%]"."""
    return f"{interval.estimate:{style}} [{interval.low:{style}}, {interval.high:{style}}]"


def short_day(when: date) -> str:
    return f"{when.day} {MONTHS[when.month - 1]}"


def day(when: date) -> str:
    return f"{short_day(when)} {when.year}"


def days(first: date, last: date) -> str:
    return day(first) if first == last else f"{short_day(first)} to {day(last)}"


def moment(when: datetime) -> str:
    return f"{day(when)}, {when:%H:%M %Z}".rstrip()
