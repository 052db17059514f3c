"""What both formats need to know about tables, and each chart's figures as a table."""

import re
from collections import defaultdict
from dataclasses import dataclass

from evalchef_pipelines import wording
from evalchef_pipelines.memo.document import Cell, IntervalChart, TextTable, TrendChart, TrendPoint

DASHES = ([1, 0], [6, 4], [2, 3])
_COLOURS = 6
_NUMBER = re.compile(r"[-+−$]*\d[\d,.]*( ?(%|ms|s|points?))?|–|")


@dataclass(frozen=True)
class TrendSeries:
    """One arm under one pin. Its colour tells the arm and its dash the pin; both are numbers in blocks.css."""

    label: str
    colour: int
    dash: int
    points: tuple[TrendPoint, ...]


def numeric_columns(table: TextTable) -> list[bool]:
    """The first column names the row, even when the name is a number."""
    cells = table.cells
    return [
        index > 0 and all(_NUMBER.fullmatch(row[index].text) for row in cells if index < len(row))
        for index in range(len(table.columns))
    ]


def interval_table(chart: IntervalChart) -> TextTable:
    write = wording.change if chart.scale == "change" else wording.percent
    columns = [chart.subject, "Change, points" if chart.scale == "change" else "Rate", "Likely range", "Finding"]
    rows = [
        (
            Cell(row.label, row.detail),
            write(row.interval.estimate),
            wording.between(row.interval, write),
            Cell(row.finding, tone=row.tone),
        )
        for row in chart.rows
    ]
    kept = len(columns) if any(row.finding for row in chart.rows) else -1
    return TextTable(tuple(columns[:kept]), tuple(row[:kept] for row in rows), folded="The figures")


def trend_lines(chart: TrendChart) -> list[TrendSeries]:
    grouped: dict[tuple[str, str], list[TrendPoint]] = defaultdict(list)
    for point in sorted(chart.rows, key=lambda point: (point.day, point.arm, point.pin)):
        grouped[point.arm, point.pin].append(point)
    arms = list(dict.fromkeys(arm for arm, _ in grouped))
    pins = list(dict.fromkeys(pin for _, pin in grouped))
    return [
        TrendSeries(
            label=f"{arm}, judge {pin[:8]}" if len(pins) > 1 else arm,
            colour=arms.index(arm) % _COLOURS,
            dash=pins.index(pin) % len(DASHES),
            points=tuple(points),
        )
        for (arm, pin), points in grouped.items()
    ]


def trend_table(chart: TrendChart) -> TextTable:
    """Newest first, since a long table is cut."""
    lines = trend_lines(chart)
    cells = [
        {
            point.day: Cell(chart.write(point.rate.estimate), wording.between(point.rate, chart.write))
            for point in line.points
        }
        for line in lines
    ]
    rows = [
        (wording.day(day), *(column.get(day, wording.UNKNOWN) for column in cells))
        for day in sorted({point.day for point in chart.rows}, reverse=True)
    ]
    return TextTable((chart.subject, *(line.label for line in lines)), tuple(rows), folded="The figures")


def interval_axis(chart: IntervalChart) -> tuple[float, float]:
    """The two ends of the axis: every range and the floor fit, with room to spare."""
    values = [end for row in chart.rows for end in (row.interval.low, row.interval.high)]
    if chart.floor is not None:
        values.append(chart.floor)
    if chart.scale == "change":
        values.append(0.0)
    room = max((max(values) - min(values)) * 0.12, 0.01)
    lowest = -1.0 if chart.scale == "change" else 0.0
    return max(min(values) - room, lowest - 0.02), min(max(values) + room, 1.02)
