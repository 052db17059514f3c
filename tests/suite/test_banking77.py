"""Coverage on real queries, labelled with their intents by the authors of BANKING77."""

import numpy as np
import polars as pl
import pytest

from evalchef_pipelines.llm.minilm import minilm
from evalchef_pipelines.suite.blind_spots import describe, ranked
from evalchef_pipelines.suite.embeddings import tfidf
from evalchef_pipelines.suite.geometry import survey

pytestmark = pytest.mark.services

LEFT_OUT = pl.col("intent").str.contains("top_up|topping_up|transfer|exchange")
# All intents; without the three topics; the same on those topics' rows; an unrelated suite.
EXPECTED = {"tfidf": (0.86, 0.76, 0.51, 0.09), "minilm": (0.84, 0.70, 0.24, 0.01)}


@pytest.fixture(scope="module")
def data(public_data):
    queries = pl.read_csv(public_data / "banking77/queries.csv")
    trivia = pl.read_csv(public_data / "nq301/answers.csv", infer_schema=False)["input"].unique().sort()
    return queries.filter(split="train"), queries.filter(split="test"), trivia


@pytest.fixture(scope="module", params=list(EXPECTED))
def space(request):
    known = {}

    def remembered(texts):
        new = [text for text in texts if text not in known]
        known.update(zip(new, minilm()(new), strict=True) if new else ())
        return np.array([known[text] for text in texts])

    return request.param, tfidf if request.param == "tfidf" else lambda _: remembered


def test_coverage_matches_the_reference_table_and_the_missing_topics_lead_the_blind_spots(data, space):
    (train, test, trivia), (name, space) = data, space
    traffic, is_left_out = train["text"].to_list(), train.select(LEFT_OUT).to_series().to_numpy()
    measured = []
    for seed in range(3):
        pools = (test["text"], test.filter(~LEFT_OUT)["text"], trivia)
        whole, partial, unrelated = (
            survey(traffic, pool.sample(200, seed=seed).to_list(), space, seed=seed) for pool in pools
        )
        on_those = partial.is_covered[is_left_out].mean()
        measured.append([whole.covered.sum(), partial.covered.sum(), on_those, unrelated.covered.sum()])

        found = describe(partial, traffic)
        leading = [index for index, cluster in zip(ranked(partial), found.clusters, strict=True) if cluster.blind][:2]
        assert found.under_control
        assert found.control.estimate == pytest.approx(0.87, abs=0.05)
        assert len(leading) == 2
        assert all(is_left_out[partial.cluster == index].mean() > 0.5 for index in leading)
    print(name, np.mean(measured, axis=0).round(3), [spot.terms for spot in found.blind_spots])
    assert np.mean(measured, axis=0) == pytest.approx(EXPECTED[name], abs=0.05)


def test_a_suite_drawn_at_random_from_traffic_seldom_has_a_blind_spot(data, space):
    flagged = under = 0
    for seed in range(50):
        # The suite's rows are held out, since a row that covers itself would hide a false alarm.
        drawn = data[0]["text"].gather(np.random.default_rng([1, seed]).permutation(len(data[0]))[:2_200]).to_list()
        found = describe(survey(drawn[200:], drawn[:200], space[1], seed=seed), drawn[200:])
        flagged += bool(found.blind_spots)
        under += found.under_control
    print(space[0], flagged, under)
    assert flagged <= 5
    assert under <= 5
