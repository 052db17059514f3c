"""Rows that are hard to show, on each screen and in each scheme. The screenshots are left in the test's folder."""

import json

import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.judging import approve_rubric, judge_parts
from evalchef_pipelines.labels import draw_weekly_plan, open_items
from evalchef_pipelines.review import start_in_background
from tests.judging.projects import put
from tests.review.projects import PROJECT, RUBRIC
from tests.support import suites
from tests.support.browser import DESKTOP, PHONE, chromium, visit

pytestmark = pytest.mark.services

CODE = (
    "Use **a generator**:\n\n```python\ndef evens(numbers):\n    return (n for n in numbers if n % 2 == 0)  # "
    + "long " * 30
    + "\n```\n\n| n | even |\n|---|---|\n| 2 | yes |"
)
ARABIC = "يستغرق استرداد المبلغ 5 أيام عمل.\n\nYour reference is A-17.\n\n- احتفظ بالإيصال\n- راجع حسابك"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def look(browser, url, folder, name):
    """Gives the text."""
    for screen, viewport in [("laptop", DESKTOP), ("phone", PHONE)]:
        for scheme in ("light", "dark"):
            with visit(browser, url, viewport, scheme) as seen:
                seen.page.screenshot(path=folder / f"{name}-{screen}-{scheme}.png")
                assert (seen.scrolls_sideways(), seen.errors, seen.accessibility_faults()) == (False, [], {})
                text = seen.page.locator("body").text_content()
    return text


def show(browser, store, folder, name):
    with start_in_background(evalchef.open(store.project.root), 0) as url:
        return look(browser, f"{url}label", folder, name)


@pytest.mark.parametrize(
    ("name", "asked", "output", "shown"),
    [
        ("code", "Keep the even numbers.", CODE, "a generator:"),
        ("arabic", json.dumps([{"role": "user", "content": "متى أسترد مالي؟"}]), ARABIC, "متى أسترد مالي؟"),
    ],
)
def test_code_and_arabic_are_shown_as_such(browser, make_store, tmp_path, name, asked, output, shown):
    store = make_store(PROJECT, {"rubric.md": RUBRIC})
    part = f"traffic/{store.today()}"
    put(store, [output] * 8, part, input=[asked + " " * number for number in range(8)], reference="5")
    approve_rubric(store, "test")
    judge_parts(store, [part], run="test")
    draw_weekly_plan(store, 8)
    text = show(browser, store, tmp_path, name)
    assert (shown in text, "\\u06" in text) == (True, False)


def test_a_long_conversation_is_labelled_whole_on_the_page_and_in_a_sheet(
    browser, public_data, make_store, cli, tmp_path
):
    longest = sorted(
        json.loads((public_data / "tau_bench/gpt-4o-airline.json").read_text()), key=lambda run: -len(run["traj"])
    )
    assert len(longest[4]["traj"]) >= 60
    rows = "\n".join(
        json.dumps({"item": n, "arm": "a", "topic": "air", "messages": run["traj"]})
        for n, run in enumerate(longest[:5])
    )
    settings = suites.SUITE.replace("cases.csv", "cases.jsonl") + 'unit = "conversation"\n' + suites.BUILTIN_JUDGE
    store = make_store(settings, {"cases.jsonl": rows, "rubric.md": suites.RUBRIC})
    suites.run_suite(store)
    assert cli("label", "plan", "--out", tmp_path / "sheet.csv", "--project", store.project.root).code == 0
    assert all(item.transcript for item in open_items(store))
    assert "get_reservation_details" in (tmp_path / "sheet.csv").read_text("utf-8-sig")
    assert "get_reservation_details" in show(browser, store, tmp_path, "conversation")


def test_a_pair_the_overview_and_a_memo_can_be_read_by_everyone(browser, make_store, tmp_path):
    rows = suites.answers(100, old=lambda i: i % 10, new=lambda i: i % 9)
    settings = suites.SUITE + suites.BUILTIN_JUDGE + suites.comparison_toml()
    store = make_store(settings, {"cases.csv": suites.as_csv(rows), "rubric.md": suites.RUBRIC})
    suites.run_suite(store)
    project = evalchef.open(store.project.root)
    project.memos("change")
    with start_in_background(project, 0) as url:
        assert "Answer B" in look(browser, f"{url}label", tmp_path, "pair")
        assert "Waiting for you" in look(browser, url, tmp_path, "overview")
    assert "BLIND" in look(browser, (store.project.root / "memos/change.html").as_uri(), tmp_path, "memo")
