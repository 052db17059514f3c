import html
import re

import pytest
from starlette.testclient import TestClient

import evalchef_pipelines as evalchef
from evalchef_pipelines.review.access import Access
from evalchef_pipelines.review.app import build_app
from tests.failures import bank
from tests.support.browser import chromium, visit


def browser_of(project, name):
    client = TestClient(build_app(project, Access()), "http://localhost", headers={"origin": "http://localhost"})
    client.cookies.set("evalchef_labeller", name)
    return client


def links(client, **query):
    found, page = [], client.get("/explore", params=query or {"text": ""})
    while True:
        found += map(html.unescape, re.findall(r'href="(/explore/row[^"]+)"', page.text))
        if not (further := re.search(r'rel="next" href="([^"]+)"', page.text)):
            return found
        page = client.get(html.unescape(further[1]))


def test_each_filter_gives_the_rows_that_sql_does(judged):
    project = evalchef.open(judged(bank.logs([1, 2], 45)).project.root)
    mode, client = project.failures().modes[0], browser_of(project, "first")
    last = str(project.table("samples")["day"].max())
    cases = [
        ({}, "true"),
        ({"verdict": "fail", "slice": "topic = Cards"}, "NOT passed AND slices LIKE '%cards%'"),
        ({"criterion": "Quality", "first": last}, f"NOT passed AND day = '{last}'"),
        ({"text": "IS [rude", "arm": "a"}, "output LIKE '%rude%'"),
        ({"mode": mode.id}, f"id IN (SELECT id FROM failure_modes WHERE mode = '{mode.id}')"),
    ]
    for query, where in cases:
        wanted = project.sql(f"SELECT text_hash FROM samples JOIN judgements USING (id, day, text_hash) WHERE {where}")
        assert len(wanted)
        assert sorted(link.rpartition("=")[2] for link in links(client, **query)) == sorted(wanted["text_hash"])
    assert mode.name in client.get(links(client, mode=mode.id)[0]).text
    assert "&lt;i&gt;Named" in client.post("/modes", data={"mode": mode.id, "name": "<i>Named"}).text


def test_a_row_seen_with_its_verdict_is_never_blind_for_that_person(judged):
    project = evalchef.open(judged(bank.logs([1], 30)).project.root)
    client = browser_of(project, "first")
    seen = links(client, verdict="fail")
    row = dict(re.findall(r"(part|row)=([^&]+)", seen[0].replace("%2F", "/")))
    assert "Saved" in client.post("/explore/row", data={**row, "answer": "pass"}).text
    assert links(client, verdict="disagree") == seen[:1]

    assert len(project.plan_labels(n=30)) == 30  # it inherits no label
    assert project.calibrate().labels == 0
    with project.reviewer("first") as first, project.reviewer("second") as second:
        assert (len(first.labels.waiting()), len(second.labels.waiting())) == (30 - len(seen), 30)
    assert 'id="seen"' in client.get("/").text
    assert links(browser_of(project, "second")) == []
    assert browser_of(project, "second").get(seen[0]).status_code == 400


@pytest.mark.services
def test_the_pages_in_a_browser(judged, tmp_path):
    from evalchef_pipelines.review import start_in_background

    project = evalchef.open(judged(bank.logs([1], 200)).project.root)
    project.failures()
    with start_in_background(project, 0) as url, chromium() as browser, visit(browser, f"{url}modes") as seen:
        for name, link in [("modes", None), ("explore", "#modes li a"), ("row", "#found li a")]:
            if link:
                seen.page.locator(link).first.click()
                seen.page.wait_for_url(f"**/{name}?*")
            seen.page.screenshot(path=tmp_path / f"{name}.png")
            assert seen.accessibility_faults() == {}
        assert "What the judge said" in seen.page.content()
        assert seen.errors == []
