"""Seeded cases: a memo shows no figure that nothing stands behind, and no headline is milder than the worst finding."""

import random
from dataclasses import replace

import polars as pl
import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.comparison.result import Previous, Slice
from evalchef_pipelines.decisions.gate import Gate
from evalchef_pipelines.memo.decision import comparison_document, render_html, render_markdown
from evalchef_pipelines.memo.markdown import document_markdown, first_screen
from evalchef_pipelines.model.pace import LabelPace
from evalchef_pipelines.planning.status import project_status
from evalchef_pipelines.sinks import weekly_memo
from tests.memo.results import around, blind, failed, passed
from tests.support import suites

MILD = ("holds up against old", "is better than", "No drop was found", "Every decision is a PASS")


def drawn_comparison(seed):
    draw = random.Random(seed)
    n, loss, labelled = draw.choice([6, 40, 300]), draw.choice([0, 0, 0.05, 0.4]), draw.choice([0, 0, 0.3, 1])
    rows = []
    for item in range(n):
        is_good, has_label, topic = draw.random() < 0.85, draw.random() < labelled, draw.choice("ab")
        for arm, score in [("old", is_good), ("new", is_good and draw.random() >= loss * (topic == "a") * 2)]:
            rows.append(
                {
                    "item": item,
                    "arm": arm,
                    "score": int(score),
                    "topic": topic,
                    "human": int(score) if has_label else None,
                }
            )
    table = pl.DataFrame(rows, schema_overrides={"human": pl.Int64})
    has_labels = table["human"].count() > 0
    judged = {"human": "human"} if has_labels else draw.choice([{}, {"evidence": "audited"}, {"evidence": "labels"}])
    judged |= {"evidence": draw.choice(["audited", "labels"])} if has_labels else {}
    return evalchef.compare(table, baseline="old", candidate="new", slice="topic", **judged), has_labels


@pytest.fixture(scope="module")
def drawn():
    found = [drawn_comparison(seed) for seed in range(40)]
    assert {one.decision for one, _ in found} == {"PASS", "FAIL", "BLIND"}
    return found


def test_no_memo_shows_a_figure_whose_evidence_is_absent(drawn):
    for found, has_labels in drawn:
        memo = render_markdown(found)
        if not has_labels:
            assert not [
                said
                for said in (
                    "Change, by people",
                    "As people would",
                    "| People's labels",
                    "people would pass",
                    "of the labels",
                )
                if said in memo
            ]
        if found.basis == "labels" and found.is_labelled:
            assert "Sensitivity, as scored" not in memo
        assert "by -" not in memo
        assert "\\`" not in memo


def test_no_headline_is_milder_than_the_worst_finding(drawn, make_store):
    for found, _ in drawn:
        title = comparison_document(found).title
        is_mild = any(words in title for words in MILD) and "cannot tell" not in title
        assert is_mild == (found.decision == "PASS")
        assert (
            "worse" in title
            or found.decision == "BLIND"
            or not any(one.direction == "regression" for one in found.slices)
        )

    status, draw = project_status(make_store()), random.Random(1)
    for _ in range(300):
        cases = [found for found, _ in draw.sample(drawn, draw.randrange(4))]
        stopped, hold = (
            draw.choice([(), (), ("Monitoring has stopped. No traffic.",)]),
            draw.choice([None, None, "At the cap."]),
        )
        memo = weekly_memo.first_screen(replace(status, gate=Gate(cases, [], stopped), hold=hold), "", LabelPace())
        if any(found.decision == "FAIL" for found in cases):
            assert (memo.verdict, "worse" in memo.title) == ("FAIL", True)
        elif any(found.decision == "BLIND" and found.difference.estimate < -found.margin.value for found in cases):
            assert memo.verdict == "BLIND"
            assert "worse" in memo.title or "lower" in memo.title
        elif stopped or hold or any(found.decision == "BLIND" for found in cases):
            assert memo.verdict == "BLIND"
            assert "cannot tell" in memo.title or not any(words in memo.title for words in MILD)
        assert all(note in document_markdown(memo) for note in filter(None, (*stopped, hold)))


def test_a_raised_margin_is_named_on_the_first_screen(make_store):
    rows = suites.answers(200, old=lambda i: True, new=lambda i: i % 10)
    rows = [{**row, "output": row["output"].rstrip(".")} for row in rows]
    settings = suites.SUITE + suites.EXACT_MATCH + suites.comparison_toml()
    store = make_store(settings, {"cases.csv": suites.as_csv(rows)})
    assert suites.run_suite(store)["change"].decision == "FAIL"
    again = suites.run_suite(make_store(settings + "\nmargin = 0.3\n", root=store.project.root))["change"]
    shown = first_screen(render_markdown(again))
    assert "from FAIL to PASS. The loss that you accept was raised from" in shown
    assert "this comparison's settings" in shown
    assert "still PASS" in render_markdown(passed(previous=Previous("PASS", None, None, 0)))


def test_the_next_step_is_one_thing_with_a_link():
    said = (
        "Have a person label 80 more answers. That takes about 40 minutes. `evalchef label plan` draws them. Or wait."
    )
    found = blind(labels_wanted=80, next_step=said, settle=None)
    document = comparison_document(found, "shop", "https://review.example.com/label")
    assert (document.next_step, document.link.url) == ("Label 80 more answers.", "https://review.example.com/label")
    assert [notice.text for notice in document.notices] == [
        "`evalchef label plan` puts them in a spreadsheet. Or wait."
    ]


def test_few_rows_repeats_and_long_names_are_called_what_they_are():
    name = "questions about refunds for parcels that were lost on their way abroad"
    part = Slice("topic", name, 7, 1.0, 0.29, around(-0.5, 0.45), 0.2, "inconclusive")
    found = failed(slices=(part,), n=576, baseline=replace(failed().baseline, distinct_requests=192))
    memo = render_markdown(found)
    assert "too few rows to tell" in memo
    assert "the same 192 requests, which made 576 pairs" in memo
    assert name in first_screen(memo)
    assert all(
        "abroad<" in chart
        for chart in render_html(found).split("<svg")[1:]
        if "questions" in chart.partition("</svg>")[0]
    )
