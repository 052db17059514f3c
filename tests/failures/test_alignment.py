"""People fail rude answers. The judge does not, until its examples teach it."""

import json
import random

import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.labels.halves import with_halves
from evalchef_pipelines.labels.storage import items_with_labels
from tests.failures import bank
from tests.support.provider import verdict

pytestmark = pytest.mark.services  # too slow for `make test`


def judge(learns, wording=None):
    def script(call):
        if "additions" in call.text:
            return json.dumps({"additions": [{"criterion": "quality", "sentence": wording}]}) if wording else "No."
        taught, answer = call.text.removesuffix(call.prompt), call.prompt.split("\n")[-2]
        knows = ("[rude]" in taught and "[rude]" in answer) if learns else answer in taught
        slips = random.Random(call.text).random() < 0.05
        return verdict(Quality=slips != (not (knows and "[rude]" in answer) and "[refused]" not in answer))

    return script


def labelled(judged, seed, rows=120):
    store = judged(bank.logs([1], rows, {"rude": 0.3, "refused": 0.15}, seed=seed))
    project, sheet = evalchef.open(store.project.root), store.project.path("labels.csv")
    project.plan_labels(sheet, n=rows)
    bank.fill_in(sheet)
    project.import_labels(sheet)
    return store, project


def test_a_judge_that_learns_a_rule_is_recommended_and_its_examples_leave_the_calibration(judged, provider, cli):
    provider.script = judge(learns=True, wording="A rude answer fails.")
    store, project = labelled(judged, 0)
    pin, found = project.status().pin.id, cli("rubric", "align", "--json", "--project", project.folder).json
    held_out = with_halves(items_with_labels(store))["is_held_out"].sum()
    assert (found["recommended"], found["held_out"]["rows"]) == (True, held_out)
    assert found["held_out"]["criteria"]["Quality"]["fixed"] > 5
    assert 0 < found["usd_per_thousand"][0] < found["usd_per_thousand"][1]
    calls = len(provider.calls)
    assert "Recommended" in cli("rubric", "align", "--project", project.folder).out
    assert (len(provider.calls), project.calibrate().labels) == (calls, 120)
    assert "Also: A rude answer fails." in (project.folder / found["settings"]["rubric"]).read_text()

    logs = bank.logs([1], 120, {"rude": 0.3, "refused": 0.15})
    judged(logs, f'examples = "{found["settings"]["examples"]}"\n', project.folder)
    assert (project.status().pin.id != pin, project.calibrate().labels) == (True, held_out)
    with pytest.raises(evalchef.InputError, match="that no earlier one has used"):
        project.align_rubric()


def test_a_judge_that_only_memorises_its_examples_is_not(judged, provider):
    provider.script, seeds = judge(learns=False), 20
    found = [labelled(judged, seed, 80)[1].align_rubric() for seed in range(seeds)]
    assert all(one.examples and "proposed no wording" in one.notes[0] for one in found)
    print(f"Recommended in {sum(one.recommended for one in found)} of {seeds}")
    assert sum(one.recommended for one in found) <= 0.05 * seeds


def test_bad_examples_and_an_example_heading_are_named(judged):
    project = evalchef.open(
        judged(bank.logs([1], 2), files={"rubrics/quality.md": "### Tone\n### Example 1\n"}).project.root
    )
    assert '"### Example 1" is a criterion' in project.approve_rubric().notes[0]
    with pytest.raises(evalchef.InputError, match="example 1 has no verdict"):
        judged(
            bank.logs([1], 2),
            'examples = "e.jsonl"',
            files={"e.jsonl": '{"input": "a", "output": "b", "verdict": null}'},
        )
