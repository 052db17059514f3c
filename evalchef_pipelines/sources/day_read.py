"""What one read of a day gives."""

from collections import Counter
from dataclasses import dataclass, field

from evalchef_pipelines.sources.checksums import Checksums
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.thresholds import SamplingGroup


@dataclass(frozen=True)
class Timeless:
    """The rows that fall in no day."""

    rows: int = 0
    of: int = 0


@dataclass(frozen=True)
class DayRead:
    rows: list[Row]
    """Typed and weighted, but not yet cleaned or redacted."""
    counts: dict[SamplingGroup, int]
    """The source's rows that have an id."""
    without_id: Counter[str]
    """By arm."""
    timeless: Timeless
    thresholds: dict[str, int]
    by_item: bool | None = None
    """None while the day has had no rows to tell by."""
    filtered_out: bool = False
    """The day has rows, and `where` leaves out them all."""
    not_traffic: int = 0
    """The day's traces that the tool's own judges and experiments made."""
    checksums: Checksums = field(default_factory=dict)
    """Empty where there is no cheaper way to find a change than to read again."""
    were_a_day_early: bool = False
    """The times are dates as text, which release 0.1.0 took for midnights, and here stored under the day before."""
    still_open: int = 0
    """Sampled conversations that have not been idle for long enough. They are in neither `rows` nor `counts`."""
