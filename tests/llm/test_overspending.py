"""The ways in which a cap could be passed, from the command line."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.llm import Gateway, PaidWork, WorkResult, catalogue, estimate, spend_status
from evalchef_pipelines.llm.budget_days import BudgetZone
from tests.llm.projects import chat, kinds, request, rows, settings
from tests.llm.spenders import spenders
from tests.support.provider import Reply, verdict

pytestmark = pytest.mark.services  # too slow for `make test`

PASS = verdict(Correctness=True)
LISTED = {"input_usd_per_million": None, "output_usd_per_million": None}
GPT, CLAUDE = "openai/gpt-5.4-mini", "anthropic/claude-haiku-4-5"
ZONES = ["UTC", "Pacific/Kiritimati", "Etc/GMT+12", "Asia/Kolkata", "America/New_York"]


@pytest.mark.parametrize(("cap", "calls"), [(0.005, 1), pytest.param(0.035, 3, marks=pytest.mark.services)])
def test_an_over_billing_provider_passes_the_cap_by_one_call_at_most_once(suite, provider, cap, calls):
    provider.script = lambda call: Reply(PASS, output_tokens=5000, delay=0.05)
    project = suite(40, "max_output_tokens = 100\nconcurrency = 16", f"daily_usd = {cap}")
    for _ in range(3):
        ran = project("run")
        assert (ran.code, len(provider.billed)) == (4, calls)
        assert "5,000 output tokens" in ran.out + ran.err
        assert "raise daily" not in (ran.out + ran.err).lower()

    assert provider.usd <= max(cap, provider.usd / calls)
    assert "5,000 output tokens" in project("status").out
    assert "5,000 output tokens" in project("run", "--dry-run").out


def test_processes_that_start_together_send_one_first_call(new_store, provider):
    provider.script = lambda call: Reply(output_tokens=5000, delay=0.5)
    with spenders(new_store("monthly_usd = 0.005").project.root, 2, 100) as running:
        for each in running:
            each.go()
        for each in running:
            each.result()

    assert len(provider.billed) == 1


def test_calls_go_together_once_one_has_fitted_and_alone_again_on_new_terms(new_store, provider):
    store = new_store()
    provider.script = lambda call: Reply(delay=0.1)
    for requests, is_alone in [(rows(4), True), (rows(8)[4:], False), (rows(4, max_output_tokens=9), True)]:
        provider.calls.clear()
        chat(store, requests)
        first, second, *_ = sorted(call.at for call in provider.calls)
        assert (second - first >= 0.1) == is_alone


def test_a_long_first_row_does_not_hide_the_excess(new_store, provider):
    provider.script = lambda call: Reply(output_tokens=5000, delay=0.02)
    chat(new_store("daily_usd = 0.05"), [request("long " * 4000), *rows(20)])

    assert 0.03 < provider.usd <= 0.05


def test_an_app_that_costs_more_than_it_declared_is_allowed_for(new_store):
    store = new_store("daily_usd = 1")
    works = [PaidWork("app", number, lambda: WorkResult("ok", usd=0.6), max_cost_usd=0.01) for number in range(9)]
    for _ in range(2):
        assert kinds(Gateway(store, run="r").work(works, concurrency=8)) == {"Answered": 1, "Deferred": 8}

    assert "over its max_cost_usd" in spend_status(store).reason


def test_a_cap_lowered_during_a_run_stops_it(suite, provider):
    project = suite(60, "concurrency = 2", "daily_usd = 5")

    def lower_it_once(call):
        if call.number == 5:
            project.edit("daily_usd = 5", "daily_usd = 0.002")
            project.edit("concurrency = 2", "concurrency = 2\nmistyped = 1")
        time.sleep(0.005)
        return PASS

    provider.script = lower_it_once

    assert project("run").code == 4
    assert len(provider.billed) <= 8


@pytest.mark.parametrize("zones", [("Etc/GMT+12", "Pacific/Kiritimati"), ("Pacific/Kiritimati", "Etc/GMT+12")])
def test_a_new_time_zone_starts_no_new_day(suite, provider, zones):
    project = suite(20, budget="daily_usd = 0.004", project=f'timezone = "{zones[0]}"')
    assert project("run").code == 4
    spent = provider.usd
    project.edit(*zones)

    assert (project("run").code, provider.usd) == (4, spent)


def test_a_new_time_zone_starts_no_new_month_until_the_old_one_ends(make_store, provider, clock):
    clock.now = datetime(2026, 3, 31, 12, tzinfo=UTC)
    root, answered = None, []
    for zone, hours in [("UTC", 0), ("Pacific/Kiritimati", 1), ("Pacific/Kiritimati", 11)]:
        clock.now += timedelta(hours=hours)
        toml = settings(provider.toml(), "monthly_usd = 0.0004", f'timezone = "{zone}"')
        store = make_store(toml, root=root, clock=clock)
        root = store.project.root
        answered.append(kinds(chat(store, rows(30)))["Answered"])

    assert 0 < answered[0] == answered[1] < answered[2]


@given(st.lists(st.tuples(st.sampled_from(ZONES), st.integers(0, 30)), max_size=12))
def test_no_changes_of_zone_cut_a_day_short_or_go_back_to_an_earlier_one(changes):
    zone, now = BudgetZone("UTC"), datetime(2026, 3, 28, tzinfo=UTC)
    for name, hours in changes:
        day, old, zone = zone.day(now), zone, zone.moved_to(name, now)
        assert zone.day(now) == day
        now += timedelta(hours=hours)
        assert zone.day(now) >= day
        assert old.day(now) != day or zone.day(now) == day


@pytest.mark.parametrize("params", ['{ service_tier = "fast" }', '{ extra_body = { service_tier = "Priority" } }'])
def test_a_faster_tier_is_charged_at_its_own_price(suite, provider, params):
    provider.script = lambda call: Reply(PASS, input_tokens=100, output_tokens=10)
    project, listed = suite(1, f"params = {params}", model=GPT, **LISTED), catalogue.find(GPT)
    assert project("run").code == 0

    cost = 100 * listed["input_cost_per_token_priority"] + 10 * listed["output_cost_per_token_priority"]
    assert project.sql("SELECT usd FROM spend") == [{"usd": pytest.approx(cost)}]


def test_a_dearer_tier_that_the_account_chose_is_charged_too(new_store, provider):
    usage = {"prompt_tokens": 10, "completion_tokens": 10}
    choices = [{"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}]
    provider.script = lambda call: Reply(body={"choices": choices, "usage": usage, "service_tier": call.prompt})
    store = new_store(model=GPT, **LISTED)
    plain, dear = (chat(store, [request(tier, GPT)])[0].usd for tier in ("default", "priority"))

    assert dear == pytest.approx(2 * plain)


def test_a_regional_endpoint_is_priced_with_its_uplift(make_store):
    """Only estimates: no call is made."""
    stores = [
        make_store(settings(table)) for table in ("", f'[models."{GPT}"]\napi_base = "https://eu.api.openai.com"')
    ]
    anywhere, regional = (estimate(store, rows(1, model=GPT)).worst_case_usd for store in stores)

    assert regional == pytest.approx(1.1 * anywhere, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (GPT, {"service_tier": "ultrafast"}),
        (GPT, {"extra_body": {"n": 4}}),
        (GPT, {"extra_body": {"options": {"num_predict": 9000}}}),
        (GPT, {"extra_body": {"modalities": ["audio"]}}),
        (GPT, {"extra_body": {"plugins": [{"id": "web"}]}}),
        (GPT, {"extra_body": {"generationConfig": {"candidateCount": 4}}}),
        (GPT, {"tools": [{"type": "web_search_preview"}]}),
        (GPT, {"tools": [{"googleSearch": {}}]}),
        (GPT, {"extra_headers": {"X-Vertex-AI-LLM-Shared-Request-Type": "priority"}}),
        (GPT, {"extra_headers": {"x-litellm-num-retries": "5"}}),
        (CLAUDE, {"extra_body": {"speed": "fast"}}),
        (CLAUDE, {"extra_body": {"inference_geo": "us"}}),
        (CLAUDE, {"extra_headers": {"anthropic-beta": "fast-mode-2026-02-01"}}),
        (CLAUDE, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}),
        (CLAUDE, {"performanceConfig": {"latency": "optimized"}}),
        ("openai/gpt-4o-search-preview", {}),
    ],
    ids=json.dumps,
)
def test_a_parameter_that_changes_the_price_and_is_not_priced_is_refused(new_store, provider, model, params):
    with pytest.raises(InputError, match=r"more than|no known price"):
        chat(new_store(model=model, **LISTED), rows(1, model=model, params=params))
    assert not provider.calls


def test_parameters_that_cost_nothing_more_are_taken(new_store):
    search = {"type": "function", "function": {"name": "web_search", "parameters": {"properties": {"n": {}}}}}
    params = {"tools": [search], "service_tier": "auto", "extra_headers": {"X-Team": "frontier"}, "metadata": {"n": 1}}

    assert estimate(new_store(model=GPT, **LISTED), rows(1, model=GPT, params=params)).new_calls == 1


def test_what_cannot_raise_the_bill_is_taken_as_it_was_by_the_first_release(new_store):
    free = new_store(input_usd_per_million=0, output_usd_per_million=0)
    defaults = {"cache_control": {"type": "ephemeral", "ttl": "5m"}, "extra_headers": {"x-litellm-num-retries": "0"}}

    assert estimate(free, rows(1, params={"extra_body": {"options": {"num_predict": 9000}}})).new_calls == 1
    assert estimate(new_store(model=CLAUDE, **LISTED), rows(1, model=CLAUDE, params=defaults)).new_calls == 1


def test_a_refused_parameter_is_named_by_the_command_line(suite, provider):
    project = suite(1, 'params = { extra_body = { speed = "fast" } }', model=CLAUDE, **LISTED)
    for command in ("doctor", "run"):
        ran = project(command)
        assert ran.code != 0
        assert '"speed"' in ran.out + ran.err
    assert not provider.calls


def test_one_row_dearer_than_the_cap_is_unscored_until_the_cap_could_hold_it(suite, provider):
    samples = {f"r{number}": {"input": f"question {number}", "output": "answer"} for number in range(3)}
    project = suite(samples | {"huge": {"input": "q", "output": "word " * 10_000}}, budget="daily_usd = 0.02")
    for _ in range(2):
        assert (project("run").code, len(provider.billed)) == (0, 3)
    [row] = project.sql("SELECT id, status, reason FROM judgements WHERE status <> 'scored'")
    assert (row["id"], row["status"], "daily_usd = $0.02" in row["reason"]) == ("huge", "unscored", True)
    assert not project("status", "--json").json["spend"]["halted"]

    project.edit("daily_usd = 0.02", "daily_usd = 1")
    assert (project("run").code, len(provider.billed)) == (0, 4)


def test_an_apps_impossible_cost_is_charged_at_the_reservation(suite):
    costs = '[1e30, 1e308, 10**400, float("nan"), float("inf"), -5][int(question[-1])]'
    app = f'def answer(question):\n    return {{"output": "ok", "cost_usd": {costs}}}\n'
    arms = "".join(f'[arms.{name}]\npython = "app:answer"\nmax_cost_usd = 0.01\nconcurrency = 1\n' for name in "ab")
    cases = {f"r{number}": {"input": f"question {number}"} for number in range(6)}
    comparison = '[[comparisons]]\nname = "c"\non = "suite"\nbaseline = "a"\ncandidate = "b"\n'
    project = suite(cases, tables=arms + comparison, files={"app.py": app})

    assert project("run").code == 0
    assert project.sql("SELECT sum(usd) AS usd FROM spend WHERE purpose = 'replay'") == [{"usd": pytest.approx(0.12)}]
    assert project.sql("SELECT count(cost_usd) AS costs, count(error) AS errors FROM samples") == [
        {"costs": 0, "errors": 0}
    ]


def test_impossible_token_counts_and_limits_do_not_overflow(new_store, provider):
    provider.script = lambda call: Reply(usage={"prompt_tokens": 10**30, "completion_tokens": 10**30})
    store = new_store()

    assert chat(store, rows(1))[0].usd == pytest.approx(estimate(store, rows(1), fresh=True).worst_case_usd)
    assert kinds(chat(new_store(), rows(1, max_output_tokens=10**18))) == {"Deferred": 1}
