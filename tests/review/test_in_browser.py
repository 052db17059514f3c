import json
import subprocess
import sys

import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.calibration import calibrate_project
from evalchef_pipelines.labels import draw_weekly_plan
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.review import start_in_background
from evalchef_pipelines.suite.queue import mined_cases
from tests.memo.results import MARKUP
from tests.review.projects import RIGHT, draw_pair, mine
from tests.support import suites
from tests.support.browser import DESKTOP, PHONE, chromium, expect, visit

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def url(store):
    with start_in_background(evalchef.open(store.project.root), 0) as address:
        yield address


def press(page, key, left):
    page.wait_for_load_state()
    page.keyboard.press(key)
    expect(page.locator("#left")).to_have_text(str(left))


def right_key(page):
    return "p" if page.locator(".answer blockquote").inner_text() == RIGHT else "f"


def test_forty_rows_by_keyboard_with_an_undo_and_a_reload_calibrate_the_judge(browser, store):
    command = [sys.executable, "-m", "evalchef_pipelines", "review", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=store.project.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = json.loads("".join(server.stdout.readline() for _ in range(3)))["url"]
            with visit(browser, url) as seen:
                page = seen.page
                expect(page.locator("#calibration")).to_contain_text("has not been checked")
                page.get_by_role("link", name="Label", exact=True).click()
                page.get_by_role("button", name="Draw 40 rows").click()
                expect(page.locator("#left")).to_have_text("40")
                for left in range(39, 19, -1):
                    press(page, right_key(page), left)

                mistaken = page.locator(".request").inner_text()
                press(page, "f" if right_key(page) == "p" else "p", 19)
                page.reload()
                press(page, "u", 20)
                page.reload()
                assert page.locator(".request").inner_text() == mistaken
                assert len(all_labels(store)) == 20

                for left in range(19, -1, -1):
                    press(page, right_key(page), left)
                page.get_by_role("link", name="Overview").click()
                expect(page.locator("#calibration")).to_contain_text("The judge is trusted overall: on 40 labels")
                assert seen.errors == []
                assert all(request.startswith(url) for request in seen.requests)
        finally:
            server.terminate()
    assert server.returncode == 0
    counts = calibrate_project(store).counts
    assert (counts["tp"] + counts["tn"], counts["fp"], counts["fn"]) == (40, 0, 0)


@pytest.mark.parametrize(("viewport", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")])
def test_markup_stays_text_and_every_page_fits(browser, store, url, viewport, scheme):
    draw_pair(store)
    mine(store)
    with visit(browser, f"{url}label", viewport, scheme) as seen:
        page = seen.page

        def check(selector):
            assert MARKUP in page.locator(selector).all_inner_texts()
            assert page.locator("main img, main script, main a").count() == 0
            assert not seen.scrolls_sideways()
            expect(page.locator(".choices button").first).to_be_in_viewport()

        check(".answer blockquote")
        press(page, "a", 0)
        page.get_by_role("button", name="Draw").click()
        expect(page.locator("#left")).to_have_text("40")
        check(".passage blockquote")
        page.goto(f"{url}cases")
        check(".answer blockquote")
        page.goto(url)
        assert not seen.scrolls_sideways()
        assert seen.errors == []


def test_typing_a_note_or_holding_a_key_labels_nothing_more(browser, store, url):
    draw_weekly_plan(store)
    with visit(browser, f"{url}label") as seen:
        page = seen.page
        page.keyboard.type("nsupposed 1\nfact")
        page.keyboard.press("Escape")
        page.keyboard.down("2")
        expect(page.locator("#left")).to_have_text("39")
        page.keyboard.down("2")
        page.keyboard.up("2")
        press(page, "p", 38)
    saved = all_labels(store).select("verdict", "criterion", "note").rows()
    assert saved == [("fail", "Grounding", "supposed 1\nfact"), ("pass", None, None)]


def test_a_label_that_did_not_reach_the_server_is_said_so_and_its_row_stays(browser, store, url):
    draw_weekly_plan(store)
    with visit(browser, f"{url}label") as seen:
        seen.page.context.set_offline(True)
        seen.page.keyboard.press("p")
        expect(seen.page.get_by_role("alert")).to_contain_text("may not be saved")
        seen.page.context.set_offline(False)
        press(seen.page, "p", 39)
        expect(seen.page.get_by_role("alert")).to_be_hidden()


def test_cases_are_decided_by_keyboard(browser, store, url):
    mine(store, 2)
    with visit(browser, f"{url}cases") as seen:
        seen.page.keyboard.type("eCards are refunded.")
        seen.page.keyboard.press("Escape")
        press(seen.page, "c", 1)
        press(seen.page, "r", 0)
    decided = [(case.status, case.reference) for case in mined_cases(store, None)]
    assert decided == [("confirmed", "Cards are refunded."), ("rejected", None)]


def test_the_forms_work_without_scripts(browser, store, url):
    draw_weekly_plan(store)
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{url}label")
        page.get_by_role("button", name="Pass").click()
        expect(page.locator("#left")).to_have_text("39")


def test_a_colleague_with_the_link_gives_a_name_and_labels(browser, store):
    draw_weekly_plan(store)
    with (
        start_in_background(evalchef.open(store.project.root), 0, names=["review.test"]) as link,
        visit(browser, link) as seen,
    ):
        page = seen.page
        assert "token=" in link
        assert "token" not in page.url
        page.get_by_role("link", name="Label 40 rows").click()
        page.get_by_label("Name").fill("second")
        page.keyboard.press("Enter")
        page.wait_for_selector("#left")
        press(page, "p", 39)
    assert all_labels(store)["labeller"].to_list() == ["second"]


def test_someone_who_labels_a_clear_loss_is_told_to_stop_before_sixty_answers(browser, make_store, tmp_path):
    rows = suites.answers(400, old=lambda i: i % 10, new=lambda i: i % 10)
    settings = suites.SUITE + suites.BUILTIN_JUDGE + suites.comparison_toml()
    store = make_store(settings, {"cases.csv": suites.as_csv(rows), "rubric.md": suites.RUBRIC})
    assert suites.run_suite(store)["change"].labels_wanted == 80
    with (
        start_in_background(evalchef.open(store.project.root), 0) as url,
        visit(browser, f"{url.rstrip('/')}/label") as seen,
    ):
        page, given = seen.page, 0
        while not page.locator(".stop").count():
            expect(page.locator("#near")).to_contain_text("change asks for")
            if given == 16:
                page.screenshot(path=tmp_path / "midway.png")
            outputs = page.locator(".answer blockquote").all_inner_texts()
            for output in outputs:
                is_spoilt = output.endswith(".") and int(output[-2]) % 3  # which the judge cannot see
                page.keyboard.press("p" if suites.is_right(output) and not is_spoilt else "f")
            if len(outputs) == 2:
                page.keyboard.press("Enter")
            given += len(outputs)
            expect(page.locator(".progress")).to_contain_text(f"· {given} done")
        page.screenshot(path=tmp_path / "stop.png")
        expect(page.locator(".stop")).to_contain_text("You can stop: change is settled")
        assert (given, page.locator(".badge").inner_text(), page.locator("#left").inner_text()) == (40, "FAIL", "0")
        press(page, "u", 40 + len(outputs))
        assert not seen.errors
