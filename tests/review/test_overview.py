import re

import pytest
from starlette.testclient import TestClient

import evalchef_pipelines as evalchef
from evalchef_pipelines.comparison import find_comparison, stored_decision
from evalchef_pipelines.decisions.project import decide
from evalchef_pipelines.judging import approve_rubric, judge_parts
from evalchef_pipelines.labels import open_items
from evalchef_pipelines.memo import write_memo
from evalchef_pipelines.review.access import Access
from evalchef_pipelines.review.app import build_app
from evalchef_pipelines.sources import sample_suite
from evalchef_pipelines.store import RECORDED_SUITE
from tests.review.projects import RIGHT, RUBRIC, WRONG

ARMS = {"old": RIGHT, "new": WRONG}
PROJECT = """
[project]
name = "shop"

[suite]
path = "cases.csv"

[judge]
model = "builtin"
rubric = "rubric.md"

[[comparisons]]
name = "swap"
on = "suite"
baseline = "old"
candidate = "new"
evidence = "labels"
"""


@pytest.fixture
def store(make_store):
    rows = [f"{item},{arm},Refund {item}?,{output},{RIGHT}" for item in range(12) for arm, output in ARMS.items()]
    cases = "\n".join(["item,arm,input,output,reference", *rows])
    store = make_store(PROJECT, {"rubric.md": RUBRIC, "cases.csv": cases})
    approve_rubric(store, "test")
    sample_suite(store)
    judge_parts(store, [RECORDED_SUITE], run="test")
    decide(store, find_comparison(store, "swap"), draw_labels=False)
    write_memo(store, "swap")
    return store


@pytest.fixture
def client(store):
    return TestClient(
        build_app(evalchef.open(store.project.root), Access()),
        base_url="http://localhost",
        headers={"origin": "http://localhost"},
    )


def decisions_on(page):
    return page.text.partition('id="decisions"')[2].partition("</section>")[0]


@pytest.mark.services
def test_labels_given_here_settle_a_blind_decision(store, client):
    assert ">BLIND<" in decisions_on(client.get("/"))
    assert 'name="comparison" value="swap"' in decisions_on(client.get("/"))
    page = client.post("/label/draw", data={"comparison": "swap"})
    wrong = {item.label_id for item in open_items(store) if item.output == WRONG}
    while keys := re.findall(r'type="hidden" name="key(_b)?" value="([^"]+)"', page.text.partition('id="answer"')[2]):
        form = {f"answer{side}": "fail" if key in wrong else "pass" for side, key in keys}
        page = client.post("/label", data=form | {f"key{side}": key for side, key in keys})
    assert ("You can stop" in page.text, stored_decision(store, "swap").decision) == (True, "FAIL")
    assert ">FAIL<" in decisions_on(client.post("/decide"))
    assert "<title>FAIL" in client.get("/memos/swap").text


def test_a_decision_that_is_out_of_date_is_said_to_be(store, client, cli):
    project = ("--project", store.project.root)
    assert cli("memo", "swap", *project, "--json").json["out_of_date"] is None
    (store.project.root / "rubric.md").write_text("### Tone\n\nIt is polite.\n")
    assert "out of date" in decisions_on(client.get("/"))
    assert "out of date" in cli("memo", "swap", *project).out.partition("\n")[0]
