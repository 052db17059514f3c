import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalchef_pipelines.llm import spend_status
from evalchef_pipelines.model.inputs import MOST_CHARACTERS, question_of
from evalchef_pipelines.suite.blind_spots import describe
from evalchef_pipelines.suite.coverage import measure_coverage
from evalchef_pipelines.suite.embeddings import tfidf
from evalchef_pipelines.suite.geometry import survey
from tests.suite.projects import TOPICS, ask, cases, sampled, traffic
from tests.support.provider import Provider

HOBBIES = [
    f"{opening} {hobby}?"
    for opening in ("How do I get better at", "What do I need to start", "Is it hard to learn", "Where can I try")
    for hobby in ("knitting", "fly fishing", "chess", "pottery", "birdwatching")
]


def questions(count, seed, topics=tuple(TOPICS)):
    dice = random.Random(seed)
    return [ask(dice.choice(topics), dice) for _ in range(count)]


def coverage(rows, suite, **options):
    return describe(survey(rows, suite, tfidf, **options), rows)


def test_hobby_questions_cover_next_to_nothing_and_a_random_sample_covers_its_control():
    rows = questions(600, 0)
    hobbies, sample = coverage(rows, HOBBIES), coverage(rows, questions(100, 1))
    assert hobbies.coverage.high < 0.02
    assert hobbies.under_control
    assert sample.control.estimate == pytest.approx(1 - 0.99**100, abs=0.04)
    assert sample.control.low < sample.coverage.estimate < sample.control.high
    assert not sample.under_control
    assert not sample.blind_spots


def test_copies_of_a_case_cover_no_more_than_the_case():
    rows = questions(300, 0)
    assert coverage(rows, rows[:1] * 100).coverage.estimate == coverage(rows, rows[:1]).coverage.estimate < 0.05


def test_a_row_counts_for_the_traffic_that_it_stands_for():
    rows = ["reset my password"] * 50 + ["where is the parcel"] * 50
    found = coverage(rows, ["reset my password"], weights=np.repeat([9.0, 1.0], 50))
    assert found.coverage.estimate == pytest.approx(0.9)


@pytest.mark.parametrize("row", ["same words", "?", "😀", "退款需要多久"])
def test_traffic_that_is_all_alike_is_covered_by_one_such_case_and_by_no_other(row):
    assert coverage([row] * 30, [row]).coverage.estimate == pytest.approx(1)
    assert coverage([row] * 30, ["unlike", " "]).coverage.estimate == 0


def test_the_missing_topic_is_the_blind_spot_with_its_terms_and_examples(make_bot, cli):
    root = make_bot("[coverage]\nclusters = 4").project.root
    found = cli("suite", "coverage", "--project", root, "--json").json
    (spot,) = found["blind_spots"]
    assert set(spot["terms"]) <= set(TOPICS["gifts"].split())
    assert (spot["share"], spot["coverage"]) == (pytest.approx(0.25, abs=0.05), 0)
    assert found["coverage"]["high"] < found["control"]["estimate"]
    text = cli("suite", "coverage", "--project", root).out
    assert spot["examples"][0] in text
    assert "suite mine" in text


def test_coverage_follows_the_window_and_is_measured_once_for_each(make_bot):
    store = make_bot("[coverage]\nwindow_days = 1", log=traffic(rows=100) + traffic(("gifts",), rows=60, day=2))
    found = measure_coverage(store, run="t")
    assert (found.rows, found.coverage.estimate) == (60, 0)
    assert measure_coverage(sampled(store), run="t") == found
    assert len(store.history.events("coverage")) == 1


def test_too_little_traffic_or_none_is_an_error_that_says_what_to_do(make_bot, make_project, cli):
    few = cli("suite", "coverage", "--project", make_bot(log=traffic(rows=5), suite=cases(count=3)).project.root)
    assert (few.code, "window_days" in few.err) == (2, True)
    none = cli("suite", "coverage", "--project", make_project(files={"cases.csv": "input\nHi"}).root)
    assert (none.code, "no [traffic]" in none.err) == (2, True)


def test_of_messages_only_the_last_question_counts():
    messages = [
        {"role": "system", "content": "You are helpful."},
        {"role": "user", "content": "Hello"},
        {"role": "user", "content": [{"type": "text", "text": "Where is it?"}]},
    ]
    assert question_of(json.dumps(messages)) == "Where is it?"


@given(
    st.text()
    | st.lists(st.dictionaries(st.sampled_from(["role", "content"]), st.just("user") | st.none())).map(json.dumps)
)
def test_any_input_has_a_question_of_bounded_length(text):
    assert len(question_of(text)) <= MOST_CHARACTERS + 1
    assert len(question_of(text * 1_001)) <= MOST_CHARACTERS + 1


def test_a_paid_space_goes_through_the_ledger_and_pays_for_no_text_twice(make_bot, cli):
    with Provider(lambda call: "") as provider:
        paid = f'{provider.toml("openai/embedder")}\n[coverage]\nspace = "openai/embedder"\n'
        store = make_bot(paid, log=traffic(rows=40), suite=cases(count=5))
        measure_coverage(store, run="t")
        asked = [text for call in provider.calls for text in call.body["input"]]
        assert len(asked) == len(set(asked)) >= 40
        assert spend_status(store).month_usd == pytest.approx(provider.usd)

        broke = make_bot(f"{paid}[budget]\ndaily_usd = 0.0000001", log=traffic(rows=40), suite=cases(count=5))
        assert cli("suite", "coverage", "--project", broke.project.root).code == 4
