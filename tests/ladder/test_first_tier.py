import json
import random
import re
import subprocess
import sys

import polars as pl
import pytest

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import approve_rubric, check_judging, current_pin, estimate_parts, judge_parts
from evalchef_pipelines.judging.encoders import adopted_encoder
from evalchef_pipelines.ladder import project_rows
from evalchef_pipelines.monitoring.backfill import backlog
from evalchef_pipelines.monitoring.quality import daily_quality, update_quality
from evalchef_pipelines.planning.days import judge_days
from evalchef_pipelines.planning.work import Cause, Launch
from evalchef_pipelines.store import JUDGEMENTS, SAMPLES, day_of
from tests.judging.projects import NOW, PROJECT, RUBRIC, day, judgements, output_of, put, samples
from tests.ladder.test_ladder import outputs
from tests.support.provider import Provider, verdict


@pytest.fixture
def provider():
    with Provider(lambda call: verdict(Correctness="sorry" not in output_of(call))) as running:
        yield running


@pytest.fixture
def reopen(make_store):
    def again(store, edit=lambda toml: toml):
        toml = edit(store.project.path("evalchef.toml").read_text())
        return make_store(toml, root=store.project.root, clock=lambda: NOW)

    return again


@pytest.fixture
def judged(make_store, provider):
    """A day that the judge has decided. Its verdicts are stored directly, to spare 800 calls."""

    def make(passes=lambda text: "sorry" not in text):
        toml = f'{PROJECT}{provider.toml()}\n[judge]  # ours\nmodel = "openai/judge"\n'
        store = make_store(toml, {"rubrics/quality.md": RUBRIC}, clock=lambda: NOW)
        approve_rubric(store, "test")
        rows, pin = samples(outputs(800)), current_pin(store).id
        store.tables.write(SAMPLES, day(1), rows)
        passed = pl.Series([passes(text) for text in rows["output"]])
        verdicts = rows.with_columns(
            passed=passed, pin=pl.lit(pin), status=pl.lit("scored"), decided_by=pl.lit("model")
        )
        store.tables.write(JUDGEMENTS, day(1), verdicts, pin=pin)
        return store

    return make


@pytest.fixture
def adopted(judged, cli, reopen):
    store = judged()
    done = cli("ladder", "--adopt", "keyword", "--audit", 0.25, "--project", store.project.root, "--json")
    assert done.json["agreement"]["low"] >= 0.98
    return reopen(store)


def judge(store, texts, part, **columns):
    put(store, texts, part, **columns)
    judge_parts(store, [part], run="test")
    return judgements(store, [part])


def test_the_tier_passes_easy_rows_unpaid_and_the_judge_gets_every_fail_and_an_audit(adopted, provider, cli):
    texts = outputs(80, seed=1)
    put(adopted, texts, day(2))
    planned = estimate_parts(adopted, [day(2)]).new_calls
    found = judge(adopted, texts, day(2))
    by_tier = found.filter(decided_by="first_tier")

    assert found["passed"].to_list() == ["sorry" not in text for text in texts]
    assert by_tier["passed"].all()
    assert 0.55 < len(by_tier) / found["passed"].sum() < 0.9
    assert len(provider.calls) == planned == 80 - len(by_tier)
    use = cli("ladder", "--project", adopted.project.root, "--json").json["first_tier"]
    assert use["audit"]["agreed"] == use["audit"]["rows"] == found["passed"].sum() - len(by_tier)
    assert use["usd_saved"] == pytest.approx(provider.usd / planned * len(by_tier))
    # Of the new day, only the audit's fair share joins the rows that a later ladder learns from.
    assert 10 < len(project_rows(adopted)) - 800 < 30


def test_a_new_arm_a_suite_and_words_that_it_has_never_seen_all_go_to_the_judge(adopted):
    found = [
        judge(adopted, outputs(10, seed=2), day(2), arm="new"),
        judge(adopted, outputs(10, seed=2), "suite/recorded"),
        judge(adopted, [f"qzx{number} vvk" for number in range(9)] + ["!!!"], day(3)),
    ]
    assert set(pl.concat(found)["decided_by"]) == {"model"}


def test_a_tier_that_fails_its_audit_stops_answering(adopted, provider):
    provider.script = lambda call: verdict(Correctness=False)
    assert "first_tier" in judge(adopted, outputs(30, seed=3), day(2))["decided_by"]
    assert set(judge(adopted, outputs(15, seed=4), day(3))["decided_by"]) == {"model"}
    assert "failed its audit" in check_judging(adopted)[0]


def test_the_passes_of_a_tier_that_fails_its_audit_leave_quality_and_are_judged_again(adopted, provider, cli):
    def rates():
        query = f"SELECT rate FROM quality WHERE pin = '{current_pin(adopted).id}' ORDER BY day"
        return [row["rate"] for row in cli("sql", query, "--project", adopted.project.root, "--json").json]

    judge(adopted, outputs(30, seed=6), day(2))
    update_quality(adopted)
    assert rates()[0] > 0.5
    provider.script = lambda call: verdict(Correctness=False)
    put(adopted, outputs(60, seed=3), day(3))
    judge_days(adopted, [day_of(day(3))], Launch(Cause.CATCH_UP, "test"))
    assert set(judgements(adopted, [day(2), day(3)])["decided_by"]) == {"model"}
    update_quality(adopted)
    assert max(rates()) < 0.4


def test_until_they_are_judged_again_the_doubted_passes_have_no_rate(adopted, provider):
    provider.script = lambda call: verdict(Correctness=False)
    judge(adopted, outputs(30, seed=3), day(2))
    update_quality(adopted)
    assert [one.rate for one in daily_quality(adopted, pin=current_pin(adopted).id)] == [None]
    assert day(2) in backlog(adopted).fresh


def test_at_the_cap_the_easy_rows_wait_with_the_hard_ones(adopted, reopen):
    broke = reopen(adopted, lambda toml: f"{toml}[budget]\ndaily_usd = 0.0000001\n")
    assert set(judge(broke, outputs(30, seed=5), day(2))["status"]) == {"deferred"}


def test_the_tier_is_part_of_the_pin_and_lapses_when_the_judge_changes(adopted, reopen):
    path, with_tier = adopted.project.path("first_tier.json"), current_pin(adopted)
    stored = json.loads(path.read_text())
    assert stored["weights"] == {"output sorry": -2.0}
    assert with_tier.id != stored["judge_pin"]

    path.write_text(json.dumps(stored | {"threshold": 0.1}))
    assert current_pin(adopted).id != with_tier.id

    other = reopen(adopted, lambda toml: f"{toml}votes = 3\n")
    assert current_pin(other).first_tier is None
    assert "another rubric" in check_judging(other)[0]

    path.write_text("{")
    with pytest.raises(InputError, match="is not a first tier"):
        current_pin(adopted)
    without = reopen(adopted, lambda toml: toml.replace("first_tier =", "#").replace("votes = 3", ""))
    assert current_pin(without).id == stored["judge_pin"]


@pytest.mark.parametrize("fail_rate", [0.3, 0.012])
def test_a_rung_that_cannot_tell_fails_from_passes_is_not_adopted(judged, cli, fail_rate):
    dice = random.Random(0)
    root = judged(lambda text: dice.random() > fail_rate).project.root
    refused = cli("ladder", "--adopt", "words", "--bound", 0.9, "--project", root)
    assert refused.code == 2
    assert "Try another rung" in refused.err
    assert "first_tier" not in (root / "evalchef.toml").read_text()


@pytest.fixture
def tiny_encoder(tmp_path):
    """With random weights, so that nothing is downloaded. A narrower one cannot learn in so few steps."""
    import transformers

    words = sorted({word for text in outputs(800) for word in re.findall(r"\w+", text.lower())})
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    sizes = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(vocab_size=len(vocabulary), initializer_range=0.05, **sizes)
    transformers.set_seed(0)
    transformers.BertModel(config).save_pretrained(tmp_path / "encoder")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "encoder")
    return tmp_path / "encoder"


@pytest.mark.services
def test_a_fine_tuned_tier_is_safetensors_whose_hash_is_in_the_pin(judged, cli, reopen, provider, tiny_encoder):
    store = judged()
    options = ("--encoder", tiny_encoder, "--bound", 0.9, "--project", store.project.root)
    assert (done := cli("ladder", "--adopt", "fine_tuned", *options)).code == 0, done.err
    store, texts = reopen(store), outputs(60, seed=1)
    (folder,) = store.project.root.glob("first_tier-*")
    assert {path.suffix for path in folder.iterdir()} <= {".json", ".safetensors", ".txt"}
    assert current_pin(store).first_tier["weights"].startswith(folder.name.removeprefix("first_tier-"))
    found = judge(store, texts, day(2))
    assert 0 < len(found.filter(decided_by="first_tier")) == 60 - len(provider.calls)

    (folder / "model.safetensors").write_bytes(b"other weights")
    adopted_encoder.cache_clear()
    with pytest.raises(InputError, match="does not hold the weights that were adopted"):
        judge(store, outputs(20, seed=2), day(3))


@pytest.mark.services
def test_embeddings_can_be_the_first_tier(judged, cli, reopen):
    store = judged()
    assert (
        done := cli("ladder", "--adopt", "embeddings", "--bound", 0.9, "--project", store.project.root)
    ).code == 0, done.err
    found = judge(reopen(store), outputs(60, seed=1), day(2))
    assert found.filter(decided_by="first_tier")["passed"].to_list()[:5] == [True] * 5


def test_nothing_imports_torch_until_it_is_asked_for():
    code = "import sys, evalchef_pipelines.ladder.project; sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
