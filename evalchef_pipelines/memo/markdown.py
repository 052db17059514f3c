"""A document as Markdown with no HTML in it, for pull requests and the Dagster UI."""

from dataclasses import replace
from urllib.parse import quote

from evalchef_pipelines import wording
from evalchef_pipelines.languages import ENGLISH, language, translate
from evalchef_pipelines.memo import tables
from evalchef_pipelines.memo.document import (
    Block,
    Cell,
    Document,
    Example,
    Examples,
    Figures,
    IntervalChart,
    IntervalRow,
    Link,
    Notice,
    Paragraph,
    Quote,
    TextTable,
    TradeOffChart,
    TrendChart,
)
from evalchef_pipelines.memo.escaping import cell_text, markdown_quote, markdown_sentence, markdown_text, one_line

MOST_TABLE_ROWS = 40
_STRIP_WIDTH = 24


def document_markdown(document: Document) -> str:
    verdict = one_line(document.verdict) + f" ({one_line(document.qualifier).lower()})" * bool(document.qualifier)
    parts = [f"# {markdown_text(': '.join(filter(None, [verdict, one_line(document.title)])))}"]
    parts += [_line(" · ".join(document.about)), *map(markdown_sentence, document.reasons)]
    if document.next_step:
        anchors = {f"#{one.anchor}": f"#{replace(one, title=translate(one.title)).anchor}" for one in document.sections}
        to = document.link and replace(document.link, url=anchors.get(document.link.url, document.link.url))
        link = f" {_block(to)}" if to else ""
        parts.append(f"**{translate('Next step')}:** {markdown_sentence(document.next_step)}{link}")
    parts += map(_block, document.notices)
    for section in document.sections:
        if section.shown:
            parts += [f"## {_line(section.title)}", *map(_block, section.shown)]
    if document.snapshot:
        parts += [
            "---",
            translate(f"EvalChef snapshot {document.snapshot}. `evalchef verify` checks this memo and its evidence."),
        ]
    parts += [translate("This text is model-translated.")] * (language() != ENGLISH)
    return "\n\n".join(filter(None, parts)) + "\n"


def first_screen(markdown: str) -> str:
    """Of a document's Markdown: the decision, its reasons, the next step and the notices."""
    return markdown.partition("\n\n## ")[0].partition("\n\n---\n")[0].rstrip() + "\n"


def _line(text: str) -> str:
    return markdown_text(one_line(text))


def _block(block: Block) -> str:
    match block:
        case Link():
            return f"[{_line(block.text)}]({quote(block.url, ':/#[]?=&%+')})"
        case Paragraph():
            return markdown_sentence(block.text)
        case Notice():
            return f"> **{_line(block.title)}:** {markdown_sentence(block.text)}"
        case Figures():
            values = tuple(Cell(figure.value, tone=figure.tone) for figure in block.rows)
            remarks = tuple(figure.remark for figure in block.rows)
            rows = (values, remarks) if any(remarks) else (values,)
            return _table(TextTable(tuple(figure.label for figure in block.rows), rows), align=False)
        case TextTable():
            return _table(block)
        case IntervalChart():
            return _interval_chart(block)
        case TradeOffChart():
            return ""
        case TrendChart():
            marks = [f"- {translate(wording.day(mark.day))}: {markdown_sentence(mark.label)}" for mark in block.marks]
            floor = "" if block.floor is None else translate(f"The floor is {block.write(block.floor)}.")
            return "\n\n".join(filter(None, [_table(tables.trend_table(block)), floor, "\n".join(marks)]))
        case Examples():
            return "\n\n".join(map(_example, block.rows))


def _table(table: TextTable, align: bool = True) -> str:
    rows = [
        [_line(column) for column in table.columns],
        ["---:" if numeric and align else "---" for numeric in tables.numeric_columns(table)],
        *([_cell(cell) for cell in row] for row in table.cells[:MOST_TABLE_ROWS]),
    ]
    text = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if len(table.rows) > MOST_TABLE_ROWS:
        text += "\n\n" + translate(f"The first {MOST_TABLE_ROWS} of {len(table.rows):,} rows. The HTML memo has more.")
    return text


def _cell(cell: Cell) -> str:
    plain = cell_text(cell.text)
    fits_in_code = cell.code and plain and not set(plain) & set("`|\\")
    text = f"`{plain}`" if fits_in_code else markdown_text(plain)
    if text and cell.tone == "bad":
        text = f"**{text}**"
    return f"{text} ({_line(cell.remark)})" if cell.remark else text


def _interval_chart(chart: IntervalChart) -> str:
    table = tables.interval_table(chart)
    axis = tables.interval_axis(chart)
    strips = [Cell(_strip(row, chart, axis), code=True) for row in chart.rows]
    rows = tuple((*row, strip) for row, strip in zip(table.rows, strips, strict=True))
    key = ["● estimate", "━ likely range"]
    if chart.scale == "change":
        key.append("│ no change")
    if chart.floor is not None:
        key.append("░ not acceptable")
    return f"{_table(replace(table, columns=(*table.columns, 'Chart'), rows=rows))}\n\n{', '.join(map(translate, key))}"


def _strip(row: IntervalRow, chart: IntervalChart, axis: tuple[float, float]) -> str:
    """The range drawn in characters, since Markdown can hold no picture without a request."""

    def place(value: float) -> int:
        return round((value - axis[0]) / (axis[1] - axis[0]) * (_STRIP_WIDTH - 1))

    shaded = 0 if chart.floor is None else place(chart.floor)
    low, high, estimate = place(row.interval.low), place(row.interval.high), place(row.interval.estimate)
    zero = place(0) if chart.scale == "change" else None

    def character(index: int) -> str:
        if index == estimate:
            return "●"
        if low <= index <= high:
            return "┿" if index == zero else "━"
        if index == zero:
            return "│"
        return "░" if index < shaded else "·"

    return "".join(map(character, range(_STRIP_WIDTH)))


def _example(example: Example) -> str:
    return "\n\n".join([f"### {_line(example.title)}", *map(_quote, (*example.given, *example.answers))])


def _quote(quote: Quote) -> str:
    heading = f"**{_line(quote.label)}**" + (f" ({_line(quote.finding)})" if quote.finding else "")
    text = markdown_quote(quote.text) if quote.text.strip() else f"> *{translate('(empty)')}*"
    remark = f"{translate('Why')}: {markdown_text(cell_text(quote.remark))}" if quote.remark else ""
    return "\n\n".join(filter(None, [heading, text, remark]))
