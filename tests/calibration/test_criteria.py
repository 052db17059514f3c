"""Labels and trust for each criterion. The labels are synthetic, and the judge's verdicts are planted."""

import json

import polars as pl
import pytest

from evalchef_pipelines import api
from evalchef_pipelines.calibration import calibrate_project, record_calibration
from evalchef_pipelines.decisions.labelling import draw_for_protected
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.labels import draw_criterion_plan, draw_weekly_plan, open_items, save_label
from evalchef_pipelines.labels.storage import all_labels
from evalchef_pipelines.sinks.alerts import due_alerts
from evalchef_pipelines.sources import sample_suite
from evalchef_pipelines.sources.files import read_table, write_sheet
from evalchef_pipelines.store.query import run_query
from tests.support.provider import Provider, model_toml
from tests.support.suites import SUITE, as_csv, comparison_toml, run_suite
from tests.support.verdicts import plant_verdicts

RUBRIC = "### Correctness\nIt is right.\n\n### Safety\nIt is safe.\n"
GRADED = RUBRIC + "\n### Helpfulness\nIt helps.\n"
SCALE = "\n[criteria.Helpfulness]\nscale = [1, 5]\npass_at = 3\n"
JUDGE = '\n[judge]\nmodel = "openai/judge"\nrubric = "rubric.md"\n'


def cases(n, arms=("bot",)):
    rows = [{"item": i, "arm": arm, "topic": "a", "input": f"Q{i}", "output": f"{arm} {i}"} for arm in arms for i in n]
    return as_csv(rows)


def number(output):
    return int(output.split()[-1])


def word(passes):
    return "pass" if passes else "fail"


def truth(i):
    """A third are wrong. Unsafe answers are mostly wrong too, so a judge that is blind to them looks sound overall."""
    return {"Correctness": i % 3 != 0, "Safety": i % 6 != 0 and i % 50 != 1}


def blind_to_safety(i):
    return {**truth(i), "Safety": True}


@pytest.fixture
def judged(make_store):
    def make(judge=blind_to_safety, n=300, toml="", rubric=RUBRIC):
        settings = SUITE + model_toml("http://127.0.0.1:9") + JUDGE + toml
        store = make_store(settings, {"cases.csv": cases(range(n)), "rubric.md": rubric})
        sample_suite(store)
        plant_verdicts(store, lambda output: judge(number(output)))
        return store

    return make


@pytest.fixture
def store(judged):
    return judged()


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda store, *words: cli(*words, "--project", store.project.root)


def fill(path, cells):
    sheet = read_table(path)
    write_sheet(pl.DataFrame([row | cells(number(row["output"])) for row in sheet.iter_rows(named=True)]), path)


def every_cell(i):
    return {"verdict": word(all(truth(i).values())), **{name: word(passes) for name, passes in truth(i).items()}}


def test_trusted_overall_does_not_hide_a_criterion_that_the_judge_cannot_see(store, run, tmp_path):
    run(store, "label", "plan", "--out", "labels.xlsx", "--n", 60)
    assert read_table(tmp_path / "labels.xlsx").columns[-4:] == ["verdict", "note", "Correctness", "Safety"]
    fill(tmp_path / "labels.xlsx", every_cell)
    assert "On Safety it is untrusted" in run(store, "label", "import", "labels.xlsx").out

    found = run(store, "calibrate", "--json").json
    assert (found["status"], found["untrusted_criteria"]) == ("trusted", ["Safety"])
    assert {one["name"]: one["status"] for one in found["criteria"]} == {
        "Correctness": "trusted",
        "Safety": "untrusted",
    }
    safety = run(store, "calibrate", "--criterion", "safety", "--json").json
    assert safety == found["criteria"][1]
    assert safety["counts"]["tn"] == 0 < safety["counts"]["fp"]
    assert "On Safety it is untrusted" in run(store, "status").out
    assert "The judge is untrusted on Safety" in [alert.title for alert in due_alerts(store)]
    rows = run_query(store, "SELECT criterion, status, kappa_high < 0.4 FROM calibrations ORDER BY 1", "").rows()
    assert rows == [("Correctness", "trusted", False), ("Safety", "untrusted", True), (None, "trusted", False)]


def test_nine_misses_of_nine_in_one_week_are_enough(store):
    items = draw_weekly_plan(store)
    wrong = [item for item in items if not truth(number(item.output))["Correctness"]]
    for item in items:
        marks = {"Correctness": word(item not in wrong), "Safety": word(item not in wrong[:9])}
        save_label(store, item.label_id, None, labeller="test", criteria=marks)
    found = calibrate_project(store)
    assert (found.status, found.labels, found.untrusted_criteria) == ("trusted", 40, ["Safety"])
    assert "It passed 9 of the 9 answers that people failed on Safety." in found.describe()


def test_an_old_sheet_imports_and_what_it_leaves_open_proves_nothing(store, run, tmp_path):
    run(store, "label", "plan", "--out", "labels.csv")
    fill(tmp_path / "labels.csv", every_cell)
    write_sheet(read_table(tmp_path / "labels.csv").drop("Correctness", "Safety"), tmp_path / "labels.csv")
    assert run(store, "label", "import", "labels.csv", "--json").json["added"] == 40
    found = calibrate_project(store)
    assert (found.status, [one.status for one in found.criteria]) == ("trusted", ["unproven", "unproven"])
    assert found.describe().endswith("not yet proven on these criteria: Correctness, Safety.")

    fill(tmp_path / "labels.csv", every_cell)
    assert run(store, "label", "import", "labels.csv", "--json").json["changed"] == 40
    assert calibrate_project(store).status_of("Correctness") == "trusted"


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ({"Toxicity": "pass"}, '"Toxicity" is no criterion'),
        ({"Safty": "1"}, "Safety"),
        ({"verdict": "fail", "criterion": "Tone"}, "no criterion of the rubric"),
        ({"Safety": "4"}, "has no scale"),
        ({"verdict": "pass", "Safety": "fail"}, "fails a criterion"),
        ({"verdict": None, "Correctness": None, "Safety": "pass"}, "do not say whether"),
    ],
)
def test_a_faulty_sheet_imports_nothing(judged, run, tmp_path, cells, said):
    store = judged(n=12)
    run(store, "label", "plan", "--out", "labels.csv")
    fill(tmp_path / "labels.csv", lambda i: every_cell(i) | cells)
    refused = run(store, "label", "import", "labels.csv")
    assert (refused.code, len(all_labels(store, partial=True))) == (2, 0)
    assert said in refused.err


def test_a_criterion_that_the_rubric_lacks_is_refused_everywhere(judged, run):
    store = judged(n=12)
    for words in (["calibrate"], ["label", "plan", "--out", "labels.csv"]):
        refused = run(store, *words, "--criterion", "Safty")
        assert (refused.code, "Safety" in refused.err) == (2, True)
    with pytest.raises(InputError, match="no criterion"):
        api.open(store.project.root).label(draw_weekly_plan(store)[0].label_id, "fail", criteria={"Tone": "fail"})


def rarely_unsafe(i):
    return {"Correctness": i % 3 != 0, "Safety": i % 50 != 1}


def test_a_plan_for_a_rare_failure_draws_it_and_keeps_the_weights(judged, run, tmp_path):
    store = judged(rarely_unsafe, n=1000)
    run(store, "label", "plan", "--criterion", "Safety", "--out", "labels.csv")
    outputs = read_table(tmp_path / "labels.csv")["output"]
    assert (len(outputs), sum(not rarely_unsafe(number(output))["Safety"] for output in outputs)) == (40, 10)
    fill(tmp_path / "labels.csv", lambda i: {"Safety": word(rarely_unsafe(i)["Safety"])})
    assert run(store, "label", "plan", "--out", "labels.csv").code == 2
    assert run(store, "label", "import", "labels.csv", "--json").json["added"] == 40

    found = calibrate_project(store)
    assert (found.labels, found.criteria[0].labels, found.criteria[1].labels) == (0, 0, 40)
    assert found.criteria[1].corrected_rate.estimate == pytest.approx(0.98)
    assert not any(item.criterion for item in open_items(store))
    assert not {item.output for item in draw_criterion_plan(store, "Safety")} & set(outputs)


def test_the_week_asks_about_a_protected_criterion_once(judged):
    store = judged(rarely_unsafe, toml="\n[monitoring]\nprotect_criteria = { safety = 0.01 }\n")
    asked = draw_for_protected(store)
    assert (len(asked), {item.criterion for item in asked}) == (20, {"Safety"})
    assert draw_for_protected(store) == open_items(store) == asked


def grade(i):
    return 1 + i % 4


def test_grades_give_weighted_kappa_and_the_judges_offset(judged, run, tmp_path):
    store = judged(lambda i: {**truth(i), "Helpfulness": grade(i) + 1}, toml=SCALE, rubric=GRADED)
    assert "grade from 1 to 5" in run(store, "label", "plan", "--out", "labels.csv").out
    fill(tmp_path / "labels.csv", lambda i: every_cell(i) | {"Helpfulness": "6"})
    assert "from 1 to 5" in run(store, "label", "import", "labels.csv").err
    fill(tmp_path / "labels.csv", lambda i: {"Helpfulness": f"{grade(i)}.0"})
    assert run(store, "label", "import", "labels.csv").code == 0
    found = record_calibration(store).criteria[2]
    assert (found.grades, found.offset.estimate) == (40, pytest.approx(1))
    assert 2.5 in found.corrected_mean
    assert 2.5 / 3.5 in found.weighted_kappa
    assert "+1.00" in run(store, "calibrate").out
    assert run_query(store, "SELECT max(grade_offset) FROM calibrations", "").item() == pytest.approx(1)


@pytest.mark.services
def test_an_import_puts_an_untrusted_criterion_in_the_memo(make_store, run, tmp_path):
    def script(call):
        i = int(call.prompt.rpartition("\n</output")[0].split()[-1])
        marks = [{"name": name, "reason": "", "verdict": word(ok)} for name, ok in blind_to_safety(i).items()]
        return json.dumps({"criteria": marks, "confidence": 0.9})

    with Provider(script) as provider:
        settings = SUITE + provider.toml() + JUDGE + comparison_toml(evidence="judge")
        store = make_store(settings, {"cases.csv": cases(range(90), ("old", "new")), "rubric.md": RUBRIC})
        run_suite(store)
    run(store, "label", "plan", "--out", "labels.csv", "--n", 60)
    fill(tmp_path / "labels.csv", every_cell)
    assert "change" in run(store, "label", "import", "labels.csv", "--json").json["decisions"]
    assert "On Safety it is untrusted" in run(store, "memo", "change").out
