import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evalchef_pipelines import wording
from evalchef_pipelines.comparison import result
from evalchef_pipelines.memo import (
    document,
    document_html,
    document_markdown,
    escaping,
    render_html,
    render_junit,
    render_markdown,
    tables,
)
from evalchef_pipelines.memo.decision import headline
from tests.memo.results import MARKUP, around, blind, failed, full, passed, weekly

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SIGNS = st.lists(
    st.sampled_from(
        [*"`*_[]()<>!|\\#~&$@:-+=.1a ", "://", "www.", "&amp;", "<b>", "`evalchef run`", "@me", "#1", "1. ", "---"]
    ),
    max_size=14,
).map("".join)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_markup_in_any_users_text_stays_text_in_the_page():
    page, plain = Page(render_html(full(MARKUP))), Page(render_html(full()))
    # A chart wraps a long label.
    assert (page.tags - {"tspan"}, page.attributes - {"dy", "x"}) == (plain.tags, plain.attributes - {"x"})
    assert f"{MARKUP}\n\n    {MARKUP}" in page.text
    assert not page.tags & {"script", "img", "image", "iframe"}
    assert all(link.startswith("#") for link in re.findall(r'<a href="([^"]*)', render_html(full(MARKUP))))
    assert "src" not in page.attributes


def test_markup_in_any_users_text_stays_text_in_markdown():
    page, plain = (Page(MARKDOWN.render(render_markdown(each))) for each in (full(MARKUP), full()))
    assert (page.tags, page.attributes) == (plain.tags, plain.attributes)
    assert page.text.count(MARKUP) == plain.text.count("billing")


@given(SIGNS)
@example("1. ")
@example("- a")
@example("@me`@me")
def test_any_line_reads_back_from_markdown_as_itself(text):
    line = " ".join(text.split())
    quoted = Page(MARKDOWN.render(escaping.markdown_quote(line)))
    assert quoted.tags <= {"blockquote", "p", "code"}
    assert quoted.text.strip() == line
    in_table = Page(MARKDOWN.render(f"| {escaping.markdown_text(line)} |\n| --- |"))
    assert in_table.text.strip() == line
    assert Page(MARKDOWN.render(escaping.markdown_sentence(line))).tags <= {"p", "code"}


def test_a_pull_request_neither_links_nor_notifies_from_an_answer():
    assert escaping.markdown_text("ask @ops about #12 at www.example.test") == (
        "ask `@ops` about `#12` at `www.example.test`"
    )


def test_a_right_to_left_name_does_not_reorder_our_sentence():
    assert escaping.one_line("حساب 12 جديد 90% \u202eab") == "حساب 12 جديد\u200e 90% ab"
    assert escaping.cell_text("حساب جديد 3") == "حساب جديد 3"
    assert escaping.cell_text("حساب · 400 answers").startswith("\u200e")


def test_the_decision_the_reason_and_the_next_step_come_first():
    text = render_markdown(blind())
    first_screen = text[: text.index("\n## ")]
    assert first_screen.startswith("# BLIND: We cannot tell yet")
    for part in ("a loss of 9 points", "**Next step:** Wait", "**What would settle it:** About 640 more pairs"):
        assert part in first_screen


@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        (failed(), "model-b is worse than model-a"),
        (failed(basis="judge"), "model-b looks worse than model-a"),
        (failed(difference=around(0.1, 0.02)), "model-b misses a requirement that you set"),
        (failed(baseline=result.ArmResult("model-b")), "model-b is worse than its earlier self"),
        (passed(), "model-b holds up against model-a"),
        (passed(difference=around(0.1, 0.02)), "model-b is better than model-a"),
        (passed(difference=around(0.1, 0.02), basis="judge"), "model-b holds up against model-a"),
        (
            passed(difference=around(0.1, 0.02), corrected=around(0, 0.04), basis="labels"),
            "model-b holds up against model-a",
        ),
        (passed(slices=full().slices), "model-b holds up against model-a overall, but is worse in places"),
    ],
)
def test_the_headline_claims_no_more_than_the_evidence(comparison, expected):
    assert headline(comparison) == expected


def test_a_memo_with_nothing_measured_still_says_what_to_do():
    empty = blind(difference=None, baseline=result.ArmResult("a"), candidate=result.ArmResult("b"), n=0)
    for text in (Page(render_html(empty)).text, render_markdown(empty)):
        assert "Wait for the window" in text
        assert "What changed" not in text


def test_text_that_no_file_can_hold_is_replaced_and_long_text_is_cut():
    answer = result.ChangedAnswer("1", "q", None, "a\x00\ud800", "x" * 4997 + "end", 1, 0)
    for render in (render_html, render_markdown):
        text = render(blind(difference=None, examples=(answer,))).encode().decode()
        assert "a\ufffd\ufffd" in text
        assert "3,000 more characters" in text
        assert "xend" in text


def test_the_chart_puts_the_range_where_the_figures_say():
    from evalchef_pipelines.memo.charts import interval_svg

    chart = document.IntervalChart("Measure", (document.IntervalRow("All", around(-0.1, 0.04)),), floor=-0.05)
    lines = ElementTree.fromstring(interval_svg(chart, 720)).iter("{http://www.w3.org/2000/svg}line")
    drawn = {line.get("stroke"): line for line in lines}
    margin, zero, low = (
        float(re.search(r"\(([\d.]+)", drawn[f"var(--{colour})"].get("transform"))[1])
        for colour in ("bad", "ink", "plain")
    )
    a_point = (zero - margin) / 5
    assert (zero - low) / a_point == pytest.approx(14, abs=0.05)
    assert float(drawn["var(--plain)"].get("x2")) / a_point == pytest.approx(8, abs=0.05)


def test_no_trend_line_joins_two_pins():
    report = weekly()
    lines = tables.trend_lines(report.sections[0].blocks[0])
    assert [len({point.pin for point in line.points}) for line in lines] == [1] * 4
    html = document_html(report)
    assert html.count('<g class="mark-line') == 2 * 4
    for text in (html, document_markdown(report)):
        assert "10 Nov" in text
        assert "model-b arrives" in text


def test_a_trend_of_one_day_shows_its_range():
    from evalchef_pipelines.memo.charts import trend_svg

    chart = weekly().sections[0].blocks[0]
    svg = trend_svg(replace(chart, rows=chart.rows[:1], marks=(), floor=None), 320)
    assert "NaN" not in svg
    assert re.search(r'<line[^>]*y2="-?[1-9][^>]*stroke="var\(--series-0\)"', svg)


def test_junit_never_shows_blind_or_an_alarm_as_green():
    comparisons = [passed(name="a"), failed(name=MARKUP + "\x00"), blind(name="c")]
    report = ElementTree.fromstring(render_junit(comparisons, [("drift-1", "Quality fell")]))
    assert [report.get(key) for key in ("tests", "failures", "errors")] == ["4", "2", "1"]
    assert [(case.get("name"), case[0].tag) for case in report.iter("testcase")] == [
        ("a", "system-out"),
        (MARKUP + "\ufffd", "failure"),
        ("c", "error"),
        ("drift-1", "failure"),
    ]
    assert "640 more pairs" in report.find(".//error").text
    assert ElementTree.fromstring(render_junit([])).get("errors") == "1"


def test_numbers_keep_their_sign_and_small_sums_their_digits():
    assert [wording.change(value) for value in (-0.329, 0.266, -0.0001)] == ["−32.9", "+26.6", "0.0"]
    assert [wording.dollars(usd) for usd in (0, 1234.5, 0.000412)] == ["$0.00", "$1,234.50", "$0.000412"]
    assert [wording.dollars(usd) for usd in (0.5, 0.075, 0.9999, 1e-12)] == ["$0.50", "$0.075", "$1.00", "$0.00"]


def test_rendering_imports_neither_dagster_nor_litellm():
    code = (
        "import sys; from evalchef_pipelines import memo; from tests.memo.results import failed;"
        "memo.render_html(failed()); print(sorted({'dagster', 'litellm'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
