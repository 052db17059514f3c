"""A document as one HTML file that needs nothing else: no script, font, image or request."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from evalchef_pipelines import languages, wording
from evalchef_pipelines.memo import escaping, tables
from evalchef_pipelines.memo.document import Block, Document, IntervalChart, TradeOffChart, TrendChart
from evalchef_pipelines.memo.renderer import NotDrawn

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_CHART_ROWS = 10
MOST_TABLE_ROWS = 500
# A drawing that is scaled down to a phone has unreadable text, so each chart is drawn for both widths.
_WIDTHS = {"wide": 720, "narrow": 320}


class _Wording:
    """`wording`, in the reader's language."""

    def __getattr__(self, name: str) -> Any:
        write = getattr(wording, name)
        return partial(_translated, write) if callable(write) else write


def _translated(write: Callable[..., str], *values: object) -> str:
    return languages.translate(write(*values))


def document_html(document: Document) -> str:
    return html_environment().get_template("page.html").render(document=document)


def block_html(block: Block) -> Markup:
    """One block, for another page that is styled with `block_styles`."""
    return Markup(getattr(html_environment().get_template("blocks.html").module, block.kind)(block))


def block_styles() -> str:
    return html_environment().get_template("blocks.css").render()


def _drawings(chart: IntervalChart | TradeOffChart | TrendChart) -> dict[str, Markup]:
    from evalchef_pipelines.memo.charts import interval_svg, trade_off_svg, trend_svg

    draw: Callable[[int], str]
    if isinstance(chart, TradeOffChart):
        draw = partial(trade_off_svg, chart)
    elif isinstance(chart, TrendChart):
        draw = partial(trend_svg, chart)
    else:
        draw = partial(interval_svg, replace(chart, rows=chart.rows[:MOST_CHART_ROWS]))
    try:
        return {name: Markup(draw(width)) for name, width in _WIDTHS.items()}
    except NotDrawn:
        return {}


@cache
def html_environment(package: str = "evalchef_pipelines.memo") -> "Environment":
    """For the templates of `package`. It escapes every value, and has the filters for users' text."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.i18n"],
    )
    environment.install_gettext_callables(languages.gettext, languages.ngettext, newstyle=True)  # type: ignore[attr-defined]
    environment.filters.update(
        unbroken=escaping.html_unbroken,
        sentence=escaping.html_sentence,
        line=escaping.one_line,
        cell=escaping.cell_text,
        quoted=escaping.printable,
    )
    environment.globals.update(
        drawings=_drawings,
        tables=tables,
        wording=_Wording(),
        languages=languages,
        most_chart_rows=MOST_CHART_ROWS,
        most_table_rows=MOST_TABLE_ROWS,
    )
    return environment
