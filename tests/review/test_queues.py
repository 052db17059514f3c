import re
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pytest
from starlette.testclient import TestClient

import evalchef_pipelines as evalchef
from evalchef_pipelines.labels import draw_weekly_plan, open_items
from evalchef_pipelines.labels.assignments import HOLD, QueueEntry, assignments_of
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.review.access import Access
from evalchef_pipelines.review.app import build_app
from evalchef_pipelines.review.apps import build_site
from evalchef_pipelines.suite.queue import mined_cases, save_case
from tests.review.projects import ARM, PROJECT, RIGHT, RUBRIC, WRONG, draw_pair, key_of, mine

HERE = "http://localhost"


@pytest.fixture
def person(store):
    app = build_app(evalchef.open(store.project.root), Access())

    def sit_down(name="first"):
        client = TestClient(app, base_url=HERE, headers={"origin": HERE})
        client.post("/name", data={"name": name}, follow_redirects=False)
        return client

    return sit_down


def answer(client, page, choice, path="/label", **more):
    return client.post(path, data={"key": key_of(page), "answer": choice, **more})


def test_a_label_is_saved_at_once_and_can_be_taken_back(store, person):
    client = person("Zoë 李")
    first = client.post("/label/draw")
    second = answer(client, first, "", criterion="Grounding", note="made up\x00")
    saved = all_labels(store).select("label_id", "verdict", "criterion", "note", "labeller").rows()
    assert saved == [(key_of(first), "fail", "Grounding", "made up\ufffd", "Zoë 李")]
    assert key_of(client.get("/label")) == key_of(second) != key_of(first)

    again = client.post("/label/undo", data={"key": key_of(first)})
    assert key_of(again) == key_of(first)
    assert "made up\ufffd</textarea>" in again.text
    assert all_labels(store).is_empty()


def test_an_undo_from_a_stale_tab_takes_back_nothing(store, person):
    client = person()
    first = client.post("/label/draw")
    answer(client, answer(client, first, "pass"), "pass")
    assert client.post("/label/undo", data={"key": key_of(first)}).status_code == 400
    assert person("second").post("/label/undo", data={"key": key_of(first)}).status_code == 400
    assert len(all_labels(store)) == 2


def test_the_page_of_a_passed_row_is_the_page_of_a_failed_one(store, person):
    draw_weekly_plan(store)
    pages = {}
    for number in range(12):
        text = person(f"p{number:02}").get("/label").text
        assert ARM not in text
        pages[WRONG in text] = re.sub(r"L-\w+|refund \d+|p\d\d", "", text.replace(WRONG, RIGHT))
        if len(pages) == 2:
            break
    assert pages[True] == pages[False]


def test_two_people_never_get_the_same_row(store, person):
    draw_weekly_plan(store, 6)
    clients = [person("first"), person("second")]
    pages = [client.get("/label") for client in clients]
    for _ in range(3):
        pages = [answer(client, page, "pass") for client, page in zip(clients, pages, strict=True)]
    labels = all_labels(store)
    assert (len(labels), labels["label_id"].n_unique(), open_items(store)) == (6, 6, [])
    assert "Someone else has the last row" in pages[0].text
    assert "That is all of them" in pages[1].text


def test_a_row_that_someone_walked_away_from_comes_back(make_store):
    now = [datetime(2026, 11, 1, tzinfo=UTC)]
    store, (a, b) = make_store(clock=lambda: now[0]), (QueueEntry(key, key) for key in "ab")

    def assign(person, *waiting):
        with assignments_of(store, "labels", person) as own:
            return own.assign(waiting)

    assert [assign("first", a), assign("second", a)] == [[a], []]
    now[0] += HOLD
    assert [assign("second", a), assign("first", a, b)] == [[a], [b]]


def test_a_skipped_row_saves_nothing_and_comes_back_last(store, person):
    draw_weekly_plan(store, 2)
    client = person()
    first = client.get("/label")
    again = answer(client, answer(client, first, "skip"), "pass")
    assert key_of(again) == key_of(first)
    assert "You skipped this one" in again.text
    assert len(all_labels(store)) == 1


def test_a_pair_takes_a_preference_and_no_verdict(store, person):
    draw_pair(store)
    client = person()
    page = client.get("/label")
    assert "Which answer is better?" in page.text
    assert ARM not in page.text
    assert answer(client, page, "pass").status_code == 400
    answer(client, page, "b")
    assert all_labels(store).select("kind", "verdict").rows() == [("preference", "b")]


def test_bad_input_is_explained_and_saves_nothing(store, person):
    client = person()
    page = client.post("/label/draw")
    for form, why in [
        ({"key": "L-0"}, "No plan drew"),
        ({"note": "x" * 2001}, "the limit is 2,000"),
        ({"criterion": "Tone"}, "no longer has the criterion"),
    ]:
        refused = answer(client, page, "pass", **form)
        assert (refused.status_code, why in refused.text) == (400, True)
    assert all_labels(store).is_empty()


def test_edited_settings_are_read_without_a_restart(store, person):
    client, path = person(), store.project.root / "evalchef.toml"
    path.write_text(path.read_text() + "[calibration]\nlabels_per_week = 12\n")
    assert "Draw 12 rows" in client.get("/label").text
    path.write_text(path.read_text() + "labels_per_weak = 1\n")
    assert "labels_per_weak" in client.get("/label").text


def test_a_mined_case_is_confirmed_rejected_or_put_back(store, person):
    mine(store, 2)
    proposed, client = mined_cases(store), person()
    first = client.get("/cases")
    answer(client, first, "confirm", "/cases", reference="Wrong")
    client.post("/cases/undo", data={"key": key_of(first)})
    assert mined_cases(store) == proposed

    done = answer(client, answer(client, first, "confirm", "/cases", reference="Yes"), "reject", "/cases")
    decided = [(case.status, case.reference, case.decided_by) for case in mined_cases(store, None)]
    assert decided == [("confirmed", "Yes", "first"), ("rejected", None, "first")]
    assert "who can add it to the suite" in done.text
    assert answer(person("second"), first, "reject", "/cases").status_code == 400


def test_a_promoted_case_is_not_put_back(store, person):
    mine(store, 1)
    client = person()
    answer(client, client.get("/cases"), "confirm", "/cases")
    save_case(store, replace(mined_cases(store, "confirmed")[0], status="promoted"))
    assert client.post("/cases/undo", data={"key": "mined-0"}).status_code == 400
    assert mined_cases(store, None)[0].status == "promoted"


def test_a_note_outlasts_a_reload_and_a_name_keeps_its_row_and_no_hidden_marks(store, person):
    client = person("\u200eسارة\u200f")
    page = client.post("/label/draw")
    client.post("/label/draft", data={"key": key_of(page), "note": "half a thought"})
    renamed = client.post("/name", data={"name": "سارة م"})
    assert (key_of(renamed), "half a thought</textarea>" in renamed.text) == (key_of(page), True)
    answer(client, renamed, "pass")
    assert all_labels(store)["labeller"].to_list() == ["سارة م"]


def test_two_browsers_with_no_name_do_not_overwrite_each_other(store):
    draw_weekly_plan(store, 2)
    app = build_app(evalchef.open(store.project.root), Access())
    clients = [TestClient(app, base_url=HERE, headers={"origin": HERE}) for _ in range(2)]
    for client, page in [(client, client.get("/label")) for client in clients]:
        answer(client, page, "pass")
    assert all_labels(store).select(pl.col("label_id", "labeller").n_unique()).row(0) == (2, 2)


def test_several_apps_each_have_a_line_and_a_queue(store, make_store, tmp_path):
    other = make_store(PROJECT.replace("shop", "help desk"), {"rubric.md": RUBRIC}, root=tmp_path / "other")
    draw_weekly_plan(store, 6)
    site = build_site([evalchef.open(one.project.root) for one in (store, other)], Access())
    client = TestClient(site, base_url=HERE, headers={"origin": HERE})
    index = client.get("/").text
    assert ('href="/apps/shop/label">Label 6 rows' in index, "Nothing to label" in index) == (True, True)
    answer(client, client.get("/apps/shop/label"), "pass", "/apps/shop/label")
    assert (len(all_labels(store)), len(all_labels(other))) == (1, 0)
    assert "All apps" in client.get("/apps/help-desk/").text
