"""Charts as inline SVG. Their colours are the page's CSS variables, so one drawing serves light and dark."""

import json
import math
import textwrap
from datetime import date
from functools import partial
from typing import Any

import altair as alt

from evalchef_pipelines import wording
from evalchef_pipelines.languages import translate
from evalchef_pipelines.memo.document import IntervalChart, IntervalRow, TradeOffChart, TrendChart
from evalchef_pipelines.memo.escaping import one_line
from evalchef_pipelines.memo.renderer import svg_of
from evalchef_pipelines.memo.tables import DASHES, interval_axis, trend_lines

_TWO_LINES_UNDER = 480
_TRACK = 18
_INK, _QUIET, _RULE = "var(--ink)", "var(--quiet)", "var(--rule)"
_TICK_LABELS = {
    "change": "datum.value == 0 ? '0' : format(datum.value * 100, '+~r')",
    "rate": "format(datum.value, '~%')",
}
_PANELS = {
    "change": ("Quality: change in points", _TICK_LABELS["change"]),
    "usd": ("Cost", "format(datum.value, '$~r')"),
    "ms": ("Typical latency", "format(datum.value, '~r') + ' ms'"),
}
_DIRECTIONS = "{}\u200e      {}\u200e      {}"
"""The marks keep each word at its own end of the axis, in a language that runs right to left."""
_EPOCH = date(1970, 1, 1)

_LETTER_WIDTH, _LINE_HEIGHT = 8.5, 17

Rows = list[dict[str, Any]]


def interval_svg(chart: IntervalChart, width: int) -> str:
    """Each row is a line of text over a track, which leaves a phone's whole width for the range."""
    is_narrow, rows, height = width < _TWO_LINES_UNDER, [], -10
    stacked = is_narrow or any(len(row.label) * _LETTER_WIDTH > 0.42 * width for row in chart.rows)
    for row in chart.rows:
        lines = textwrap.wrap(one_line(row.label), int(width / _LETTER_WIDTH), max_lines=3, placeholder="…") or [""]
        more = _LINE_HEIGHT * (len(lines) - 1)
        rows.append({**_placed(row, chart, height + 10 + more, stacked), "label": lines, "label_y": height + 19})
        height += more + (70 if stacked else 56)
    start, end = interval_axis(chart)
    axis = alt.Axis(
        labelExpr=_TICK_LABELS[chart.scale],
        title=_DIRECTIONS.format(*map(translate, ("← worse", "change in points", "better →")))
        if chart.scale == "change"
        else None,
        tickCount=5 if is_narrow else 8,
        grid=False,
        labelFlush=14,
    )

    def x(field: str) -> Any:
        return alt.X(f"{field}:Q", scale=alt.Scale(domain=[start, end], nice=False, zero=False), axis=axis)

    def y(field: str) -> Any:
        return alt.Y(f"{field}:Q", scale=None)

    tracks = _marks([{**row, "start": start, "end": end, "floor": chart.floor, "zero": 0} for row in rows])
    band = {"y": y("top"), "y2": "bottom"}
    colour = alt.Color("colour:N", scale=None)
    layers = [tracks.mark_rect(color="var(--track)", cornerRadius=4).encode(x=x("start"), x2="end", **band)]
    if chart.floor is not None:
        zone = tracks.mark_rect(color="var(--zone)", cornerRadiusTopLeft=4, cornerRadiusBottomLeft=4)
        layers.append(zone.encode(x=x("start"), x2="floor", **band))
        layers.append(tracks.mark_rule(color="var(--bad)", strokeDash=[3, 2]).encode(x=x("floor"), **band))
    if chart.scale == "change":
        layers.append(tracks.mark_rule(color=_INK, strokeWidth=1.25).encode(x=x("zero"), **band))
    label = tracks.mark_text(align="left", x=0, fontSize=14, fontWeight=600, color=_INK, lineHeight=_LINE_HEIGHT)
    summary = tracks.mark_text(
        align="left" if stacked else "right", x=0 if stacked else width, fontSize=13, color=_QUIET
    )
    layers += [
        tracks.mark_rule(strokeWidth=5, strokeCap="round").encode(x=x("low"), x2="high", y=y("middle"), color=colour),
        tracks.mark_circle(size=170, opacity=1, stroke="var(--paper)", strokeWidth=2).encode(
            x=x("estimate"), y=y("middle"), color=colour
        ),
        label.encode(y=y("label_y"), text="label:N"),
        summary.encode(y=y("summary_y"), text="summary:N"),
    ]
    return _svg(layers, width, height)


def trade_off_svg(chart: TradeOffChart, width: int) -> str:
    """A panel for each measure that is known: side by side, or on a phone one under the other."""
    known = [name for name in _PANELS if any(getattr(row, name) for row in chart.rows)]
    stacked, step, gap = width < _TWO_LINES_UNDER, 40, 28
    own_width = width if stacked else (width - gap * (len(known) - 1)) // len(known)
    panels = []
    for name in known:
        title, ticks = _PANELS[name]
        spans = [(index, row, span) for index, row in enumerate(chart.rows) if (span := getattr(row, name))]
        rows = [
            {**vars(span), "label": one_line(row.label), "colour": f"var(--{row.tone})", "y": index * step + 26}
            for index, row, span in spans
        ]
        ends = [0, *(row[end] for row in rows for end in ("low", "high")), *[1.5 * chart.floor] * (name == "change")]
        scale = alt.Scale(domain=[min(ends), max(ends)], nice=False, padding=8)
        axis = alt.Axis(
            title=translate(title), labelExpr=ticks, tickCount=3, grid=False, labelFlush=14, labelSeparation=8
        )
        x, y = (partial(alt.X, scale=scale, axis=axis), alt.Y("y:Q", scale=None))
        marks, colour = _marks(rows), alt.Color("colour:N", scale=None)
        limits = _marks([{"start": min(ends), "floor": chart.floor, "zero": 0}] * (name == "change"))
        layers = [
            limits.mark_rect(color="var(--zone)").encode(x=x("start:Q"), x2="floor"),
            limits.mark_rule(color=_QUIET).encode(x=x("zero:Q")),
            marks.mark_rule(strokeWidth=5, strokeCap="round").encode(x=x("low:Q"), x2="high", y=y, color=colour),
            marks.mark_circle(size=110, opacity=1, stroke="var(--paper)").encode(x=x("estimate:Q"), y=y, color=colour),
            marks.mark_text(align="left", x=0, dy=-15, fontSize=13, color=_INK, limit=own_width).encode(
                y=y, text="label:N"
            ),
        ]
        panels.append(alt.layer(*layers, width=own_width, height=step * len(chart.rows)))
    return _drawn((alt.vconcat if stacked else alt.hconcat)(*panels, spacing=gap))


def trend_svg(chart: TrendChart, width: int) -> str:
    rows = [
        {
            "day": _milliseconds(point.day),
            "line": number,
            "colour": f"var(--series-{line.colour})",
            "dash": DASHES[line.dash],
            "estimate": point.rate.estimate,
            "low": point.rate.low,
            "high": point.rate.high,
            "alone": len(line.points) == 1,
        }
        for number, line in enumerate(trend_lines(chart))
        for point in line.points
    ]
    days = [point.day for point in chart.rows] + [mark.day for mark in chart.marks]
    first, last = min(days).toordinal(), max(days).toordinal()
    stride = math.ceil((last - first + 1) / (width // 75))
    marked = [date.fromordinal(day) for day in range(first, last + 1, stride)]
    labels = {_milliseconds(day): translate(wording.short_day(day)) for day in marked}
    x = alt.X(
        "day:Q",
        scale=alt.Scale(
            domain=[_milliseconds(min(days)), _milliseconds(max(days))], nice=False, zero=False, padding=10
        ),
        axis=alt.Axis(
            values=[*labels], labelExpr=f"{json.dumps(labels)}[toString(datum.value)]", title=None, grid=False
        ),
    )

    def y(field: str) -> Any:
        axis = alt.Axis(format=chart.axis_format, title=None, tickCount=5, ticks=False, labelPadding=6)
        return alt.Y(f"{field}:Q", scale=alt.Scale(zero=False), axis=axis)

    lines = _marks(rows).encode(x=x, detail="line:N", color=alt.Color("colour:N", scale=None))
    events = _marks([{"day": _milliseconds(mark.day), "number": index + 1} for index, mark in enumerate(chart.marks)])
    floor = _marks([] if chart.floor is None else [{"floor": chart.floor}])
    layers = [
        lines.mark_area(opacity=0.14).encode(y=y("low"), y2="high"),
        # One day has no width, so its range is a bar.
        lines.transform_filter("datum.alone").mark_rule(opacity=0.3, strokeWidth=6).encode(y=y("low"), y2="high"),
        floor.mark_rule(color="var(--bad)", strokeDash=[3, 2]).encode(y=y("floor")),
        events.mark_rule(color=_QUIET).encode(x=x),
        events.mark_text(y=-8, color=_INK, fontSize=12, fontWeight=600).encode(x=x, text="number:N"),
        lines.mark_line(strokeWidth=2).encode(y=y("estimate"), strokeDash=alt.StrokeDash("dash:N", scale=None)),
        lines.mark_circle(size=22 if last - first < 60 else 6, opacity=1).encode(y=y("estimate")),
    ]
    return _svg(layers, width, 260)


def _placed(row: IntervalRow, chart: IntervalChart, offset: int, stacked: bool) -> dict[str, Any]:
    estimate = row.interval.estimate
    value = f"{wording.change(estimate)} points" if chart.scale == "change" else wording.percent(estimate)
    top = offset + (38 if stacked else 22)
    return {
        "summary": one_line(" · ".join(filter(None, [row.detail, value, row.finding]))),
        "colour": f"var(--{row.tone})",
        "estimate": estimate,
        "low": row.interval.low,
        "high": row.interval.high,
        "summary_y": offset + (27 if stacked else 9),
        "top": top,
        "middle": top + _TRACK / 2,
        "bottom": top + _TRACK,
    }


def _marks(rows: Rows) -> Any:
    return alt.Chart(alt.InlineData(values=rows))


def _milliseconds(day: date) -> int:
    return (day - _EPOCH).days * 86_400_000


def _svg(layers: list[Any], width: int, height: int) -> str:
    return _drawn(alt.layer(*layers, width=width, height=height))


def _drawn(chart: Any) -> str:
    axis = {
        "domain": False,
        "gridColor": _RULE,
        "tickColor": _RULE,
        "labelColor": _QUIET,
        "labelFontSize": 12,
        "titleColor": _QUIET,
        "titleFontSize": 12,
        "titleFontWeight": 400,
        "titlePadding": 8,
    }
    config = {"aria": False, "view": {"stroke": None}, "axis": axis}
    spec = chart.to_dict(validate=False) | {"padding": 0, "background": "transparent", "config": config}
    return svg_of(spec)
