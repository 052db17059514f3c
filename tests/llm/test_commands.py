"""A model that is a local program."""

import json
import os
import sys

import pytest

from evalchef_pipelines.errors import InputError, UnavailableError
from evalchef_pipelines.llm import Gateway, check_model, estimate
from tests.llm.projects import chat, kinds, request, rows, settings, spend_rows
from tests.support.provider import verdict

ECHO = "echo call >> calls.txt; cat"


@pytest.fixture
def command(make_store, clock):
    def make(script, more="usd_per_call = 0.25", budget="", root=None):
        store = make_store(
            settings(f'[models.cli]\ncommand = ["sh", "model.sh"]\n{more}', budget), root=root, clock=clock
        )
        (store.project.root / "model.sh").write_text(script)
        return store

    return make


def calls(store):
    return len((store.project.root / "calls.txt").read_text().split())


def test_the_prompt_is_stdin_and_never_a_command_and_a_reply_is_paid_for_once(command):
    store, text = command(ECHO), "$(touch made); `touch made` é"
    for _ in range(2):
        assert [outcome.text for outcome in chat(store, [request(text, model="cli")])] == [f"Grade it.\n\n{text}"]
    assert not (store.project.root / "made").exists()
    assert (calls(store), [row.usd for row in spend_rows(store)]) == (1, [0.25])


def test_the_cap_holds_and_the_estimate_is_the_stated_price(command):
    store = command(ECHO, budget="daily_usd = 1.1")
    assert estimate(store, rows(10, model="cli")).worst_case_usd == 2.5
    assert kinds(chat(store, rows(10, model="cli"))) == {"Answered": 4, "Deferred": 6}
    assert calls(store) == 4


def test_an_edited_script_is_asked_again(command):
    store = command("echo one")
    assert chat(store, [request(model="cli")])[0].text == "one"
    assert chat(command("echo two", root=store.project.root), [request(model="cli")])[0].text == "two"


def test_a_command_that_keeps_failing_stops_the_run_with_its_own_words_and_is_charged(command, quick_retries):
    store = command("echo call >> calls.txt; echo Not logged in >&2; exit 3", "usd_per_call = 0.01")
    with pytest.raises(UnavailableError, match="code 3 after: Not logged in"):
        chat(store, rows(50, model="cli"), concurrency=2)
    assert sum(row.usd for row in spend_rows(store)) >= 0.01 * calls(store) - 1e-9
    assert calls(store) < 50


def test_a_command_that_hangs_is_ended(command):
    store = command("echo $$ > pid.txt; exec sleep 600", "timeout_seconds = 0.5\nretries = 0")
    assert "no reply in 0.5 seconds" in chat(store, [request(model="cli")])[0].reason
    with pytest.raises(ProcessLookupError):
        os.kill(int((store.project.root / "pid.txt").read_text()), 0)


def test_what_a_command_cannot_do_is_refused_by_name(command, make_store):
    store = command(ECHO, more="")
    assert "no cap holds it back" in check_model(store.project, "cli")[0]
    with pytest.raises(InputError, match="batches"):
        chat(store, [request(model="cli")], batch=True)
    with pytest.raises(InputError, match="embed"):
        Gateway(store, run="run").embed("cli", ["text"])
    with pytest.raises(InputError, match="no params"):
        chat(store, [request(model="cli", params={"seed": 1})])
    with pytest.raises(InputError, match="was not found"):
        chat(make_store(settings('[models.cli]\ncommand = ["./absent"]')), [request(model="cli")])
    assert not spend_rows(store)


def test_it_judges_a_suite_with_no_key(suite):
    arguments = json.dumps([sys.executable, "-S", "judge.py"])
    judge = f"import sys\nprint({verdict(Correctness=False)!r} if 'question 1' in sys.stdin.read() else "
    judged = suite(
        3,
        tables=f"[models.cli]\ncommand = {arguments}\nusd_per_call = 0.02",
        files={"judge.py": f"{judge}{verdict(Correctness=True)!r})"},
    )
    judged.edit('[judge]\nmodel = "openai/judge"', '[judge]\nmodel = "cli"')
    assert judged("run").code == 0
    assert judged.sql("SELECT id FROM judgements WHERE NOT passed") == [{"id": "r1"}]
    assert judged.sql("SELECT round(sum(usd), 6) AS usd FROM spend") == [{"usd": 0.06}]
