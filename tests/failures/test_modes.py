import json
from contextlib import closing

import polars as pl
import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.comparison import find_comparison
from evalchef_pipelines.comparison.label_order import finished_weekly_items
from evalchef_pipelines.config import load_project
from evalchef_pipelines.decisions.project import decide
from evalchef_pipelines.failures.editing import write_modes
from evalchef_pipelines.labels.halves import with_halves
from evalchef_pipelines.labels.storage import items_with_labels
from evalchef_pipelines.memo import render_markdown
from evalchef_pipelines.memo.markdown import first_screen
from evalchef_pipelines.sinks.weekly_memo import write_weekly_memo
from evalchef_pipelines.store import open_store
from evalchef_pipelines.store.schemas.failure_modes import mode_list
from tests.failures import bank

BY_MODEL = '[failures]\nmodel = "openai/judge"\n'


def test_a_model_names_and_sorts_once_and_code_counts_on_the_other_half(judged, provider, cli):
    store = judged(bank.logs([1], 200), BY_MODEL)
    project = evalchef.open(store.project.root)
    found, calls = project.failures(), len(provider.calls)
    held_out = with_halves(project.table("samples")).filter("is_held_out")
    assert found.rows == len(held_out) < 150
    for mode in found.modes:
        count = held_out["output"].str.contains(mode.name.lower(), literal=True).sum()
        assert (mode.count, mode.rate.estimate) == (count, pytest.approx(count / len(held_out)))
    assert (len(found.modes), found.unexplained.estimate) == (5, 0)

    first, second, third = (mode.id for mode in found.modes[:3])
    sheet = store.project.path("modes.csv")
    assert cli("failures", "--out", sheet, "--project", project.folder).code == 0
    edits = {"name": (first, "=Made up <b>"), "merge_into": (second, first), "drop": (third, "yes")}
    pl.read_csv(sheet, infer_schema=False).with_columns(
        pl.when(pl.col("id") == mode).then(pl.lit(value)).otherwise(name).alias(name)
        for name, (mode, value) in edits.items()
    ).write_csv(sheet)
    edited = cli("failures", "--import", sheet, "--top", 1, "--json", "--project", project.folder).json
    assert [(one["id"], one["name"], one["count"]) for one in edited["modes"]] == [
        (first, "=Made up <b>", found.modes[0].count + found.modes[1].count)
    ]
    assert edited["unexplained"]["estimate"] == pytest.approx(found.modes[2].rate.estimate)
    assert set(project.table("failure_modes")["mode"]) == {first, None, *(mode.id for mode in found.modes[3:])}
    assert len(provider.calls) == calls
    with pytest.raises(evalchef.InputError, match="circle"):
        project.edit_mode(first, merge_into=second)
    assert "Made up" in write_weekly_memo(store).markdown.read_text()

    later = pl.concat([bank.logs([1], 200), bank.logs([2], 100, {"cut": 0.3}, seed=1)])
    judged(later, BY_MODEL, project.folder)
    assert [(mode.id, mode.name) for mode in project.failures().modes if mode.name == "Cut"] == [("m6", "Cut")]


@pytest.mark.parametrize("reply", ["Sure! Here you go.", '{"modes": "many"}', '{"modes": [{"name": 3}]}'])
def test_unusable_replies_are_explained_and_lose_nothing(judged, provider, cli, reply):
    root = judged(bank.logs([1], 60), BY_MODEL).project.root
    provider.script = lambda call: reply
    for command in (["failures"], ["rubric", "draft"]):
        done = cli(*command, "--project", root)
        assert (done.code, "openai/judge named no failure mode" in done.err) == (7, True)
    assert [path.name for path in (root / "rubrics").iterdir()] == ["quality.md"]
    provider.script = bank.model
    assert evalchef.open(root).failures().modes


def test_sorting_stops_at_the_cap_and_goes_on_from_the_cache(judged, provider):
    logs = bank.logs([1], 100)
    root = judged(logs).project.root
    cap = provider.usd + 0.005
    judged(logs, f"{BY_MODEL}[budget]\ndaily_usd = {cap}\n", root)
    with pytest.raises(evalchef.BudgetError):
        evalchef.open(root).failures()
    assert provider.usd <= cap
    judged(logs, BY_MODEL, root)
    assert evalchef.open(root).failures().unsorted == 0
    assert len({json.dumps(call.body) for call in provider.calls}) == len(provider.calls)


def test_a_fail_says_which_mode_grew_and_a_mode_becomes_a_criterion_or_cases(judged, cli):
    logs = pl.concat([bank.logs([1], 200, {"rude": 0.1}), bank.logs([1], 200, {"rude": 0.1, "refused": 0.4}, "b")])
    more = '[suite]\npath = "cases.csv"\n'
    more += '[[comparisons]]\nname = "change"\non = "traffic"\nbaseline = "a"\ncandidate = "b"\n'
    store = judged(logs, more, files={"cases.csv": "item,input\n1,Hello?\n"})
    decided = decide(store, find_comparison(store, "change"))
    project = evalchef.open(store.project.root)
    (grown,) = project.failures(comparison="change").grown
    assert all("[refused]" in one["output"] for one in grown.examples)
    assert f"Failures that grew, as a share of answers: “{grown.name}”, from" in first_screen(render_markdown(decided))
    assert grown.id != project.failures(arm="a").modes[0].id

    assert cli("failures", "--to-cases", grown.id, "--project", project.folder).code == 0
    assert len(pl.read_csv(project.folder / "cases.csv")) == 21
    assert cli("failures", "--to-criterion", grown.name, "--project", project.folder).code == 0
    assert project.rubric().criteria == ("Quality", f"Avoids {grown.name}")
    assert "rubric approve" in project.status().next_step


def test_a_draft_with_no_labels_reads_the_prompt_and_spares_a_rubric_that_someone_wrote(judged, provider, tmp_path):
    project = evalchef.open(judged(bank.logs([1], 20, {})).project.root)
    (tmp_path / "prompt.md").write_text("You are a bank's assistant.")
    draft = project.draft_rubric(prompt=tmp_path / "prompt.md")
    assert "You are a bank's assistant." in provider.calls[-1].prompt
    assert (draft.file.name, draft.criteria, list(draft.checks)) == ("quality-draft.md", ("Helpful",), ["no_refusal"])
    assert project.rubric().criteria == ("Quality",)
    with pytest.raises(evalchef.InputError, match="may hold someone's edits"):
        project.draft_rubric()


@pytest.mark.services
def test_from_logs_alone_to_five_modes_and_a_calibrated_judge_in_seven_commands(provider, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bank.logs([1, 2, 3], 200).write_csv("logs.csv")
    assert cli("init", "--from", "logs.csv").code == 0
    assert "evalchef review" in evalchef.open().status().next_step
    assert cli("label", "plan", "--n", 100, "--out", "labels.csv").code == 0
    bank.fill_in("labels.csv")
    assert "rubric draft" in cli("label", "import", "labels.csv").out
    assert "rubrics/quality.md" in cli("rubric", "draft").out
    settings = tmp_path / "evalchef.toml"
    settings.write_text(settings.read_text().replace('"builtin"', '"openai/judge"') + provider.toml("openai/judge"))
    assert cli("rubric", "approve").code == 0
    assert cli("run").code == 0
    shown = cli("failures", "--top", 5)
    print(shown.out, (tmp_path / "rubrics/quality.md").read_text())

    project = evalchef.open()
    modes, calibration = project.failures(top=5).modes, project.calibrate()
    assert {bank.kind_of(mode.description) for mode in modes} == set(bank.RATES)
    assert any(one["note"] for mode in modes for one in mode.examples)
    assert (calibration.status, 30 < calibration.labels < 70) == ("trusted", True)  # the other half shaped the rubric
    assert "How answers fail" in next((tmp_path / "memos/reports").glob("weekly*.md")).read_text()


def test_checks_that_fail_together_are_one_mode_and_a_sheet_fixes_the_modes(judged, tmp_path):
    checks = "".join(
        f'[[checks]]\ntype = "regex"\nname = "{name}"\npattern = "{pattern}"\n'
        for name, pattern in (("polite", "fine|secret"), ("a.b (safe)", "fine"))
    )
    store = judged(bank.logs([1], 100, {"rude": 0.3, "secret": 0.2}), checks)
    project = evalchef.open(store.project.root)
    assert {mode.name for mode in project.failures().modes} == {"Fails: polite, a.b (safe)", "Fails: a.b (safe)"}
    write_modes(store, tmp_path / "modes.csv")
    assert all(mode.is_edited for mode in mode_list(store).modes)


def test_a_half_filled_sheet_gets_a_caveat_and_labels_that_shaped_a_rubric_audit_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bank.logs([1], 100).write_csv("logs.csv")
    cli("init", "--from", "logs.csv")
    cli("label", "plan", "--n", 100, "--out", "labels.csv")
    bank.fill_in("labels.csv")
    bad = pl.read_csv("labels.csv").filter(verdict="fail")
    bad.write_csv("bad.csv")
    cli("label", "import", "bad.csv")
    assert f"Still to label: {100 - len(bad)}. If those were passed over" in cli("failures").out
    cli("label", "import", "labels.csv")
    assert "Still to label" not in cli("failures").out

    assert cli("rubric", "draft").code == 0
    with closing(open_store(load_project(tmp_path))) as store:
        items = items_with_labels(store)
        side = evalchef.open().table("samples").with_columns(part=pl.format("traffic/{}", "day"))
        usable = with_halves(finished_weekly_items(store, items, side))
    assert len(usable) == usable["is_held_out"].sum() == with_halves(items)["is_held_out"].sum() < 70
