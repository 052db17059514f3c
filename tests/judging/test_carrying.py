import random

import pytest

from evalchef_pipelines.judging import judge_parts
from evalchef_pipelines.llm import prune_cache
from evalchef_pipelines.store import CRITERIA
from tests.judging.projects import DAY, NOW, criteria, judgements, output_of, put
from tests.support.provider import verdict

SHORT = '[[checks]]\ntype = "max_length"\nmax_chars = 9\n'
NO_SEVEN = '[[checks]]\ntype = "forbidden_text"\nvalues = ["7"]\n'
MATCH = '[[checks]]\ntype = "contains"\n'
OUTPUTS = [f"{'good' if number % 3 else 'bad'} {'!' * (number % 5)}{number}" for number in range(30)] + [""]
REFERENCES = [random.Random(number).choice(["good", "good", "bad", None]) for number in range(31)]


@pytest.fixture(autouse=True)
def _reads_the_answer(provider):
    provider.script = lambda call: verdict(Correctness="good" in output_of(call))


@pytest.mark.parametrize("more", ["", "after_failed_checks = true\n"])
@pytest.mark.parametrize(("then", "now"), [("", SHORT), (SHORT, NO_SEVEN + MATCH), (SHORT + MATCH, "")])
def test_after_a_change_of_checks_the_tables_are_those_of_judging_anew(judged_by_model, more, then, now):
    edited, anew = judged_by_model(more + then), judged_by_model(more + now)
    for store in (edited, anew):
        put(store, OUTPUTS, reference=REFERENCES)
        judge_parts(store, [DAY], run="first")
    edited = judged_by_model(more + now, edit=edited)
    assert judge_parts(edited, [DAY], run="second").cached > 0
    assert judgements(edited).equals(judgements(anew))
    assert criteria(edited).equals(criteria(anew))


def test_only_an_unchanged_text_under_an_unchanged_judge_keeps_its_verdict_without_the_cache(judged_by_model):
    store = judged_by_model()
    put(store, ["good 1", "good 2"])
    judge_parts(store, [DAY], run="first")
    assert prune_cache(store, NOW.replace(year=2030)) == 2
    put(store, ["good 1", "bad 2"])
    store = judged_by_model(SHORT, edit=store)
    assert (judge_parts(store, [DAY], run="second").calls, judgements(store)["passed"].to_list()) == (1, [True, False])
    assert judge_parts(judged_by_model("temperature = 0.5\n", edit=store), [DAY], run="third").calls == 2


def test_a_verdict_whose_criteria_were_lost_comes_from_the_cache(judged_by_model):
    store = judged_by_model()
    put(store, ["good 1", "bad 2"])
    judge_parts(store, [DAY], run="first")
    store.tables.drop(store.tables.entries(CRITERIA)[0])
    store = judged_by_model(SHORT, edit=store)
    assert (judge_parts(store, [DAY], run="second").calls, judgements(store)["score"].to_list()) == (0, [1, 0.5])
