import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from evalchef_pipelines.errors import InputError, PinError
from evalchef_pipelines.judging import approve_rubric
from evalchef_pipelines.llm import spend_status
from evalchef_pipelines.tuning import check_tuning, run_tuning, split_project
from tests.support.provider import Reply, verdict
from tests.support.suites import as_csv
from tests.tuning.world import SUITE, Model, is_builder, learner, memoriser, sections, tickets

pytestmark = pytest.mark.services  # too slow for `make test`

JUDGE = '[judge]\nmodel = "openai/judge"\n'
RUBRIC = {"rubrics/quality.md": "### Correctness\n\nThe answer is the reference.\n"}


def words_of(store, *parts):
    split = split_project(store)
    return {word for part in parts for case in split.parts[part].cases for word in case.input.split()[1:]}


def words_sent(provider, model):
    return {
        word
        for call in provider.calls
        if call.model == model
        for word in json.dumps(call.body).replace("\\n", " ").replace('"', " ").split()
    }


def test_a_real_improvement_is_found_and_no_held_out_text_reaches_a_writer(desk, provider, cli):
    store = desk(examples=6)
    root = store.project.root
    preview = cli("tune", "check", "--json", "--project", root).json
    assert provider.calls == []

    result = cli("tune", "run", "--json", "--project", root).json
    assert (result["verdict"], result["holdout"]) == ("improved", "held_out")
    assert result["history"][1]["fate"] == "outdone"
    assert (result["test"]["start"]["rate"]["estimate"], result["test"]["best"]["rate"]["estimate"]) == (0, 1)
    assert "parcel => shipping" in (root / result["file"]).read_text()

    held_out = words_of(store, "validation", "test")
    assert words_sent(provider, "writer") & words_of(store, "dev")
    assert not words_sent(provider, "writer") & held_out
    assert held_out <= words_sent(provider, "app")
    a_test_row = split_project(store).parts["test"].cases[0].input
    assert sum(call.prompt == a_test_row for call in provider.calls) == 2
    assert len(provider.calls) <= preview["worst_case"]["calls"]
    assert result["usd"] == pytest.approx(provider.usd)
    assert provider.usd <= preview["worst_case"]["usd"]

    calls = len(provider.calls)
    assert cli("tune", "run", "--json", "--project", root).json == result
    report = cli("tune", "report", "--project", root).out
    for text in (report, Path(result["report"]).with_suffix(".md").read_text()):
        assert all(
            part in text for part in ("Dev", "Validation", "Test", "72.2% to 100.0%", "10 of 10", "beyond noise")
        )
    assert len(provider.calls) == calls


def test_a_builder_that_memorises_dev_is_no_improvement(desk, provider):
    provider.script = Model(memoriser)
    store = desk(builders=1)
    result = run_tuning(store)
    assert (result.verdict, result.file, result.peeks) == ("no_improvement", None, 2)
    assert all(trial.dev.estimate == 0.5 and trial.validation.estimate == 0 for trial in result.history[1:])
    assert not words_sent(provider, "writer") & words_of(store, "validation", "test")
    assert not words_sent(provider, "app") & words_of(store, "test")
    assert check_tuning(store).holdout == "held_out"


def test_a_test_set_that_was_used_is_spent_until_new_rows_come(desk, provider):
    provider.script = Model(learner)
    store = desk(builders=1)
    first = run_tuning(store)
    assert check_tuning(store).holdout == "spent"

    second = run_tuning(store, again=True)
    assert (second.verdict, second.holdout, second.spent_by, second.earlier_peeks) == (
        "spent",
        "spent",
        (first.run,),
        1,
    )
    assert not second.to_dict()["improved"]

    renamed = [{**row, "item": f"new-{row['item']}"} for row in tickets(50)]
    store = desk("[tune.split]\nseed = 1", renamed, store, builders=1)
    split_project(store, reset=True)
    assert check_tuning(store).holdout == "spent"

    third = run_tuning(desk("[tune.split]\nseed = 1", renamed + tickets(30, 50), store, builders=1))
    assert (third.verdict, third.holdout, third.spent_rows, third.test.rows) == ("improved", "partly_spent", 10, 6)


def test_the_cap_stops_it_with_exit_4_and_the_best_so_far_untested(desk, provider, cli):
    def costly_test_rows(call):
        reply = Model(learner)(call)
        return Reply(reply, output_tokens=500) if call.prompt in test_rows else reply

    store = desk("[budget]\nrun_usd = 0.016", builders=1, max_output_tokens=500, concurrency=2)
    test_rows = {case.input for case in split_project(store).parts["test"].cases}
    provider.script = costly_test_rows
    stopped = cli("tune", "run", "--json", "--project", store.project.root)
    result = stopped.json
    assert (stopped.code, result["verdict"], result["tested"], result["best"]["name"]) == (4, "untested", False, "1.1")
    assert result["test"]["best"] is None
    assert "untested" in result["file"]
    assert (store.project.root / result["file"]).read_text().strip() == result["best"]["text"]
    assert provider.usd <= 0.016
    assert "UNTESTED" in cli("tune", "report", "--project", store.project.root).out

    resumed = run_tuning(desk("[budget]\nrun_usd = 1", edit=store, builders=1, max_output_tokens=500))
    assert (resumed.run, resumed.verdict, resumed.best.text) == (result["run"], "improved", result["best"]["text"])
    assert provider.bill()["paid_twice"] == 0


def test_with_no_money_the_starting_point_is_the_best_so_far(desk, provider, cli):
    stopped = cli("tune", "run", "--project", desk("[budget]\ndaily_usd = 0").project.root)
    assert stopped.code == 4
    assert "The best so far is the starting point" in stopped.out
    assert provider.calls == []


@pytest.mark.parametrize("killed_at", [45, 100, 125])
def test_kill_9_and_resume_gives_the_same_winner_without_paying_again(desk, provider, killed_at):
    unbroken = run_tuning(desk(concurrency=2))
    calls = len(provider.calls)
    assert calls > killed_at
    store, reached, killed, script = desk(concurrency=2), threading.Event(), threading.Event(), provider.script

    def stall(call):
        if call.number >= calls + killed_at:
            reached.set()
            killed.wait(60)
        return script(call)

    provider.script = stall
    command = [sys.executable, "-m", "evalchef_pipelines", "tune", "run", "--project", store.project.root]
    with subprocess.Popen(command) as process:
        try:
            assert reached.wait(200)
            with pytest.raises(InputError, match="being tuned already"):
                run_tuning(store)
        finally:
            process.kill()
    killed.set()

    resumed = run_tuning(store)
    assert (resumed.verdict, resumed.holdout) == ("improved", "held_out")
    assert (resumed.best, resumed.history, resumed.test) == (unbroken.best, unbroken.history, unbroken.test)
    # Only the calls that were in flight are made again.
    assert len(provider.calls) - 2 * calls <= 2


@pytest.mark.parametrize(("output", "name"), [("guidance", "AGENTS.md"), ("skill", "help-desk/SKILL.md")])
def test_guidance_and_skills_are_written_in_their_own_form(desk, output, name):
    store = desk(output=output, task='Name the desk: "billing"\nor another.')
    result = run_tuning(store)
    assert (result.verdict, result.file) == ("improved", f"tuned/{result.run}/{name}")
    text = store.project.path(result.file).read_text()
    assert text.endswith(f"{result.best.text}\n")
    if output == "skill":
        head = yaml.safe_load(text.split("---\n")[1])
        assert head == {"name": "help-desk", "description": 'Name the desk: "billing" or another.'}


def test_a_skill_keeps_its_own_front_matter_and_the_start_is_left_alone(desk):
    skill = "---\nname: routing\ndescription: Routes tickets.\nlicense: MIT\n---\n\nName the desk.\n"
    store = desk(files={"SKILL.md": skill}, output="skill", start="SKILL.md")
    result = run_tuning(store)
    assert result.file.endswith("/routing/SKILL.md")
    assert store.project.path(result.file).read_text().startswith(skill.removesuffix("Name the desk.\n"))
    assert store.project.path("SKILL.md").read_text() == skill


def test_a_judge_scores_candidates_once_its_rubric_is_approved(desk, provider, cli):
    def judge(call):
        return verdict(Correctness=sections(call, "output") == sections(call, "reference"))

    provider.script = Model(memoriser, learner, judge=judge)
    store = desk(checks=JUDGE, files=RUBRIC)
    assert cli("tune", "run", "--project", store.project.root).code == 6
    assert provider.calls == []
    approve_rubric(store, "test")
    preview = check_tuning(store)
    result = run_tuning(store)
    assert (result.verdict, result.scored_by, result.test.best.checks) == (
        "improved",
        "judge",
        {"Correctness": (10, 10)},
    )
    assert sum(call.model == "judge" for call in provider.calls) <= preview.by_role["judge"].calls
    assert spend_status(store).today_usd == pytest.approx(provider.usd)
    assert not words_sent(provider, "writer") & words_of(store, "validation", "test")


def test_scores_from_two_versions_of_the_model_are_not_compared(desk, provider):
    script = provider.script
    provider.script = lambda call: Reply(script(call), model="v2" if "=>" in call.text else "v1")
    with pytest.raises(PinError, match="changed during the run"):
        run_tuning(desk())


def test_a_strategist_that_rambles_is_replaced_and_builders_that_do_are_an_error(desk, provider):
    script = Model(learner)
    provider.script = lambda call: "Hmm." if call.model == "writer" and not is_builder(call) else script(call)
    assert run_tuning(desk()).verdict == "improved"
    provider.script = lambda call: "Hmm." if call.model == "writer" else script(call)
    with pytest.raises(InputError, match="wrote no candidate"):
        run_tuning(desk())


def test_conversations_and_passages_reach_the_model_under_the_candidate(desk, provider):
    def talk(row):
        turns = [{"role": "system", "content": "Old prompt."}, {"role": "user", "content": row["input"]}]
        return {**row, "input": json.dumps(turns), "context": "A passage."}

    run_tuning(desk(rows=[talk(row) for row in tickets(50)], max_loops=1))
    sent = provider.calls[0].body["messages"]
    assert [turn["role"] for turn in sent] == ["system", "user", "user"]
    assert [turn["content"] for turn in sent[:2]] == ["Name the desk.", "<context>\nA passage.\n</context>"]


def test_a_template_is_filled_as_in_a_model_arm_and_keeps_its_placeholders(desk, provider):
    provider.script = Model(lambda call: "Route it.", lambda call: "{{input}} {{reference}}")
    result = run_tuning(desk(start="p.md", files={"p.md": "Route this: {{ input }}"}, max_loops=1))
    (sent,) = provider.calls[0].body["messages"]
    assert sent["role"] == "user"
    assert sent["content"] in {f"Route this: {row['input']}" for row in tickets(50)}
    assert [trial.fate for trial in result.history[1:]] == ["unusable", "unusable"]


def test_check_names_a_target_that_is_out_of_reach_and_stores_no_split(desk):
    store = desk("[budget]\ndaily_usd = 0.01", target=0.9)
    preview = check_tuning(store)
    assert (preview.target_in_reach, round(preview.highest_target, 3)) == (False, 0.722)
    assert "grow validation to 35 independent rows" in preview.warnings[0]
    assert "The caps leave $0.01" in preview.warnings[1]
    assert preview.worst_case.calls == 2 + 4 + (5 * 30 + 3 * 10 + 2 * 10)
    assert split_project(store).added == 50


@pytest.mark.parametrize(
    ("project", "message"),
    [
        ({"rows": tickets(20)}, "at least 40 cases"),
        ({"checks": ""}, "Add [[checks]] or a [judge]"),
        ({"task": None}, "needs a line such as task"),
        ({"model": None}, "needs a model"),
        ({"start": "missing.md"}, "missing.md does not exist"),
        ({"start": "long.md", "files": {"long.md": "word " * 2000}}, "max_chars is 8,000"),
        ({"task": "Route {{ticket}}."}, "Nothing fills {{ticket}}"),
        ({"output": "rubric"}, "Only a model reads a rubric"),
        ({"output": "rubric", "checks": JUDGE, "files": RUBRIC}, "evalchef label plan"),
    ],
)
def test_a_run_that_cannot_work_says_why_before_it_spends(desk, provider, cli, project, message):
    refused = cli("tune", "run", "--project", desk(**project).project.root)
    assert (refused.code, provider.calls) == (2, [])
    assert message in refused.err


def test_with_nothing_to_go_on_each_command_says_what_to_do(make_project, cli):
    root = make_project(SUITE, {"cases.csv": as_csv(tickets(5))}).root
    assert "Add [tune]" in cli("tune", "check", "--project", root).err
    assert "evalchef tune run" in cli("tune", "report", "--project", root).err


def test_the_extraction_example_has_enough_rows_to_tune(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "never-sent")
    assert cli("init", tmp_path / "example", "--task", "extraction").code == 0
    preview = cli("tune", "check", "--json", "--project", tmp_path / "example").json
    assert (preview["ready"], preview["warnings"], preview["test"]["groups"]) == (True, [], 24)


def test_the_dagster_job_is_the_same_run_as_the_command(desk, provider, cli):
    from evalchef_pipelines.definitions import build_definitions

    project = desk("[budget]\ndaily_usd = 0").project
    halted = build_definitions(project).resolve_job_def("tune").execute_in_process(raise_on_error=False)
    failure = halted.get_step_failure_events()[0].step_failure_data.user_failure_data
    assert failure.metadata["exit_code"].value == 4

    project = desk().project
    ran = build_definitions(project).resolve_job_def("tune").execute_in_process()
    (output,) = (event.step_output_data for event in ran.all_events if event.is_successful_output)
    calls = len(provider.calls)
    result = cli("tune", "run", "--json", "--project", project.root).json
    assert (output.metadata["verdict"].value, output.metadata["run"].value) == ("IMPROVED", result["run"])
    assert len(provider.calls) == calls
