"""What a memo is made of, whatever its format.

Every string here is plain text: the two renderers escape it, so a builder never does. In a sentence, a command
such as `evalchef run` between backticks is set as code; nothing else is markup. A block with no rows is left out,
and so is a section with no blocks.
"""

import re
from dataclasses import dataclass
from datetime import date
from typing import ClassVar, Literal
from urllib.parse import urlencode

from evalchef_pipelines.wording import Span, decimal, percent

Tone = Literal["good", "bad", "warn", "plain"]
DECISION_TONES: dict[str, Tone] = {"PASS": "good", "FAIL": "bad", "BLIND": "warn"}


@dataclass(frozen=True)
class Paragraph:
    kind: ClassVar[str] = "paragraph"
    text: str
    quiet: bool = False
    """Small print, such as how to read a chart."""


@dataclass(frozen=True)
class Notice:
    kind: ClassVar[str] = "notice"
    title: str
    text: str
    tone: Tone = "warn"


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    remark: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Figures:
    """Up to four headline numbers in a row."""

    kind: ClassVar[str] = "figures"
    rows: tuple[Figure, ...]


@dataclass(frozen=True)
class Cell:
    text: str
    remark: str = ""
    tone: Tone = "plain"
    code: bool = False


@dataclass(frozen=True)
class TextTable:
    """Columns that hold only numbers are set flush right."""

    kind: ClassVar[str] = "table"
    columns: tuple[str, ...]
    rows: tuple[tuple[Cell | str, ...], ...]
    folded: str = ""
    """If given, the page shows this line, and the table when it is clicked."""

    @property
    def cells(self) -> list[list[Cell]]:
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]


@dataclass(frozen=True)
class IntervalRow:
    label: str
    interval: Span
    detail: str = ""
    """Such as the two rates behind a difference."""
    finding: str = ""
    """What the tone says, in a word or two, so that colour is never the only sign."""
    tone: Tone = "plain"


@dataclass(frozen=True)
class IntervalChart:
    """Estimates with their ranges, on one axis. Put the rows that matter first: a long chart is cut."""

    kind: ClassVar[str] = "interval_chart"
    subject: str
    """What a row is, as a column heading."""
    rows: tuple[IntervalRow, ...]
    scale: Literal["change", "rate"] = "change"
    """A change is shown in points around zero, and a rate in percent. Both are given as 0 to 1."""
    floor: float | None = None
    """Values under this are shaded as unacceptable. For a margin m, it is -m."""


@dataclass(frozen=True)
class TradeOff:
    """One arm. Each figure is None where it is not known."""

    label: str
    change: Span | None
    usd: Span | None
    ms: Span | None
    tone: Tone = "plain"


@dataclass(frozen=True)
class TradeOffChart:
    """Quality, cost and latency side by side. A table of the same figures must go with it."""

    kind: ClassVar[str] = "trade_off_chart"
    subject: str
    rows: tuple[TradeOff, ...]
    floor: float


@dataclass(frozen=True)
class TrendPoint:
    day: date
    arm: str
    pin: str
    rate: Span


@dataclass(frozen=True)
class TrendMark:
    day: date
    label: str


@dataclass(frozen=True)
class TrendChart:
    """Daily rates. Each arm under each pin is a line of its own, so no line joins two pins."""

    kind: ClassVar[str] = "trend_chart"
    subject: str
    """What the rate is, such as "Pass rate"."""
    rows: tuple[TrendPoint, ...]
    marks: tuple[TrendMark, ...] = ()
    """Events, such as a swap or an alarm."""
    floor: float | None = None
    axis_format: ClassVar[str] = "~%"

    def write(self, value: float) -> str:
        return percent(value)


@dataclass(frozen=True)
class GradeChart(TrendChart):
    """The same for daily mean grades."""

    axis_format: ClassVar[str] = "~f"

    def write(self, value: float) -> str:
        return decimal(value)


@dataclass(frozen=True)
class Quote:
    """A user's text, shown as it was written."""

    label: str
    text: str
    finding: str = ""
    tone: Tone = "plain"
    remark: str = ""


@dataclass(frozen=True)
class Example:
    title: str
    given: tuple[Quote, ...]
    """The question, the reference: shown at full width."""
    answers: tuple[Quote, ...]
    """Shown side by side."""


@dataclass(frozen=True)
class Examples:
    kind: ClassVar[str] = "examples"
    rows: tuple[Example, ...]


@dataclass(frozen=True)
class Link:
    kind: ClassVar[str] = "link"
    text: str
    url: str
    """The review page, or a section of this document. Users' text is in it only as a quoted query."""

    @staticmethod
    def to(section: "Section", text: str) -> "Link | None":
        return Link(text, f"#{section.anchor}") if section.shown else None

    @staticmethod
    def to_explore(label_link: str, **query: str) -> "Link":
        """The review page's Explore, with these filters."""
        return Link("Explore these answers", f"{label_link.removesuffix('/label')}/explore?{urlencode(query)}")


Block = Link | Paragraph | Notice | Figures | TextTable | IntervalChart | TradeOffChart | TrendChart | Examples


@dataclass(frozen=True)
class Section:
    title: str
    blocks: tuple[Block, ...]

    @property
    def anchor(self) -> str:
        """As GitHub makes it from a heading."""
        return re.sub(r"[^\w-]", "", self.title.lower().replace(" ", "-"))

    @property
    def shown(self) -> list[Block]:
        return [
            block
            for block in self.blocks
            if (block.text if isinstance(block, Link | Paragraph | Notice) else block.rows)
        ]


@dataclass(frozen=True)
class Document:
    """All that comes before `sections` is the first screen: the answer, why, and what to do."""

    title: str
    """The finding, as a short sentence."""
    about: tuple[str, ...] = ()
    """The line at the top: the kind of memo, its name, its date."""
    verdict: str = ""
    """One word for the badge, such as FAIL."""
    tone: Tone = "plain"
    qualifier: str = ""
    """A word beside the badge, such as "Provisional"."""
    reasons: tuple[str, ...] = ()
    next_step: str = ""
    link: Link | None = None
    """Where the reader takes that step."""
    notices: tuple[Notice, ...] = ()
    sections: tuple[Section, ...] = ()
    snapshot: str = ""
    """Set on writing: the digest of the stored result, which ties the files to the store."""
