import pytest

from evalchef_pipelines.errors import ExitCode
from evalchef_pipelines.judging import approve_rubric
from evalchef_pipelines.memo import render_markdown
from evalchef_pipelines.planning.status import pending_work
from evalchef_pipelines.replay import estimate_replay
from tests.replay.projects import ARM, CHECK, RUBRIC, SUITE, bot, calls, cases, comparison, right, run
from tests.support.provider import Reply, verdict

EARLY = "early_stop = true"


def words(ran):
    return [line.split()[0] for line in ran.lines if line.split()[0].isupper()]


@pytest.mark.services
def test_an_unchanged_arm_proceeds_at_the_first_look_past_127_cases_and_says_what_that_saved(make_store):
    toml = SUITE + CHECK + ARM + "max_cost_usd = 0.002\n" + comparison(EARLY, "batch_size = 63")
    store = make_store(toml, cases(500, old=right) | bot())
    ran = run(store)
    assert (words(ran), ran.found.decision) == (["CONTINUE", "CONTINUE", "PROCEED"], "PASS")
    assert len(calls(store)) == ran.found.n == 189
    saved = ran.found.extras["early_stop"].data
    assert (saved["calls_saved"], saved["usd_saved"]) == (311, pytest.approx(0.622))
    assert (run(store).lines, len(calls(store)), estimate_replay(store).new_calls) == (ran.lines, 189, 0)


def test_a_loss_at_the_end_of_the_file_stops_it_and_recorded_answers_give_the_same_lines(make_store):
    live = run(
        make_store(SUITE + CHECK + ARM + comparison(EARLY), cases(600, old=right) | bot('"no" if n > 400 else "yes"'))
    )
    files = cases(600, old=right, new=lambda n: "no" if n > 400 else "yes")
    recorded = run(make_store(SUITE + CHECK + comparison(EARLY), files))
    assert (words(live)[-1], live.found.decision) == ("STOP", "FAIL")
    assert live.found.n <= 75
    assert recorded.lines[:-1] == live.lines[:-1]


@pytest.mark.services
def test_a_loss_in_a_protected_slice_stops_it_whatever_the_total(make_store):
    files = cases(
        400,
        lambda n: "vip" if n < 80 else "rest",
        old=lambda n: "yes" if n < 250 else "no",
        new=lambda n: "no" if n < 80 else "yes",
    )
    ran = run(make_store(SUITE + CHECK + comparison(EARLY, 'protect = { topic = "vip" }', "batch_size = 50"), files))
    assert (words(ran)[-1], ran.found.decision) == ("STOP", "FAIL")
    assert (ran.found.difference, ran.found.baseline.rate) == (None, None)  # its own cases are no sample of the total
    assert "topic = vip" in ran.found.reasons[0]


def test_protected_cases_come_first_and_the_total_reuses_their_answers(make_store):
    toml = SUITE + CHECK + ARM + comparison(EARLY, 'protect = { topic = "vip" }')
    files = cases(1000, lambda n: "rest" if n % 20 else "vip", old=right)
    broken = make_store(toml, files | bot('"yes" if n % 20 else "no"'))
    found = run(broken).found
    assert (found.decision, len(calls(broken)), estimate_replay(broken).new_calls) == ("FAIL", 20, 0)
    assert "worse than old on protected cases" in render_markdown(found)

    elsewhere = make_store(toml, files | bot('"no" if n % 20 else "yes"'))
    found = run(elsewhere).found
    assert (found.decision, found.n, found.difference.estimate < -0.8) == ("FAIL", 25, True)
    assert len(calls(elsewhere)) == 50 + round(-25 * found.difference.estimate)


@pytest.mark.parametrize(("protect", "decision"), [("", "PASS"), ('protect = { topic = "rare" }', "BLIND")])
@pytest.mark.services
def test_a_category_of_one_row_does_not_disturb_the_run_and_cannot_be_vouched_for(make_store, protect, decision):
    files = cases(200, lambda n: "common" if n else "rare", old=right, new=right)
    ran = run(make_store(SUITE + CHECK + comparison(EARLY, protect, "batch_size = 100"), files))
    assert (ran.found.decision, ran.faults) == (decision, [])


@pytest.mark.services
def test_a_cost_over_its_limit_stops_it(make_store):
    toml = SUITE + CHECK + ARM + comparison(EARLY, "max_cost_usd = 0.001", "batch_size = 50")
    ran = run(make_store(toml, cases(300, old=right) | bot('{"output": "yes", "cost_usd": 0.01 + n / 1e5}')))
    assert (words(ran), ran.found.decision) == (["STOP"], "FAIL")
    assert "over your limit" in ran.lines[0]


def test_a_cap_pauses_it_and_it_is_blind(make_store):
    toml = SUITE + CHECK + ARM + "max_cost_usd = 0.1\n[budget]\ndaily_usd = 3\n" + comparison(EARLY)
    ran = run(make_store(toml, cases(300, old=right) | bot()))
    assert (words(ran), ran.found.decision) == (["CONTINUE", "CONTINUE"], "BLIND")
    assert ran.found.reasons[0].startswith("Paused after 50 of 300")


def test_it_needs_something_that_scores_and_a_metric_will_do(make_store):
    files = cases(100, old=right, new=lambda n: "no")
    assert "nothing says whether" in str(run(make_store(SUITE + comparison(EARLY), files)).faults[0])
    assert words(run(make_store(SUITE + '[[metrics]]\ntype = "accuracy"\n' + comparison(EARLY), files))) == ["STOP"]


def judged(make_store, provider, new):
    toml = SUITE + '[judge]\nmodel = "openai/judge"\n' + comparison(EARLY, "margin = 0.2", "batch_size = 40")
    store = make_store(toml + provider.toml(), cases(400, old=lambda n: "fine", new=new) | RUBRIC)
    approve_rubric(store)
    return store


@pytest.mark.services
def test_a_model_judge_reads_only_the_batches_taken_and_its_proceed_still_waits_for_labels(make_store, provider):
    provider.script = lambda call: verdict(Correctness=True)
    store = judged(make_store, provider, lambda n: "also fine")
    assert estimate_replay(store).new_calls == 0  # nothing is read yet
    ran = run(store)
    assert (words(ran), len(provider.calls)) == (["PROCEED"], 80)
    assert (ran.found.decision, ran.found.settle.labels) == ("BLIND", 80)
    pending = pending_work(store)
    assert (pending.deferred_rows, pending.causes) == (0, {})
    saved = ran.found.extras["early_stop"].data
    assert (saved["calls_saved"], saved["usd_saved"]) == (720, pytest.approx(9 * provider.usd, rel=0.1))


@pytest.mark.parametrize("reply", [Reply(status=404), "I would rather not say."])
@pytest.mark.services
def test_a_dead_judge_stops_the_first_batch_and_it_is_blind(make_store, provider, reply):
    provider.script = lambda call: reply
    ran = run(judged(make_store, provider, lambda n: "also fine"))
    assert (ran.found.decision, ran.faults[0].exit_code) == ("BLIND", ExitCode.UNAVAILABLE)
    assert len(provider.calls) <= 160
