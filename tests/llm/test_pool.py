"""Several apps on one Postgres and one folder of tables, under one budget."""

import random
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from evalchef_pipelines.labels.plans import item_row
from evalchef_pipelines.labels.storage import Label, all_labels, save_labels
from evalchef_pipelines.llm import spend_status
from evalchef_pipelines.store import SAMPLES
from tests.judging.projects import answers, put
from tests.llm.projects import chat, kinds, rows, settings, spend_rows
from tests.llm.spenders import CALL_USD, REPLY, spenders
from tests.support.provider import Reply

pytestmark = pytest.mark.services


@pytest.fixture
def pool_usd(request):
    return round(getattr(request, "param", 600) * CALL_USD, 9)


@pytest.fixture
def apps(make_store, provider, postgres_url, tmp_path, pool_usd):
    provider.script = lambda call: Reply(**REPLY)
    shared = f'state_url = "{postgres_url}"\ntables_url = "{tmp_path}/bucket"'
    toml = settings(provider.toml(), f'pool = "company"\npool_monthly_usd = {pool_usd}', shared)
    return [make_store(toml.replace('"test"', f'"{name}"'), root=tmp_path / name) for name in ("a", "b", "c")]


def test_no_app_sees_anothers_rows_labels_or_replies(apps, provider):
    first, *others = apps
    put(first, answers(5))
    item = item_row({"context": None, "weight": 1.0, "text_hash": "t"}, "L-1", datetime.now(UTC))
    save_labels(first, [Label("L-1", "test", "pass", datetime.now(UTC))], [item])
    assert [(len(app.tables.read(SAMPLES)), len(all_labels(app))) for app in apps] == [(5, 1), (0, 0), (0, 0)]

    for app in [*apps, first]:
        assert kinds(chat(app, rows(3))) == {"Answered": 3}
    assert (len(provider.billed), [len(spend_rows(app)) for app in others]) == (9, [3, 3])


def test_a_busy_app_leaves_room_for_the_others(apps, provider, pool_usd):
    busy, *others = apps
    assert kinds(chat(busy, rows(700)))["Deferred"]
    assert "pool" in spend_status(busy).reason
    assert all(kinds(chat(app, rows(80))) == {"Answered": 80} for app in others)
    assert provider.usd <= pool_usd


@pytest.mark.parametrize("pool_usd", [3000], indirect=True)
def test_three_apps_in_four_processes_that_are_killed_use_the_pool_and_never_pass_it(apps, provider, pool_usd):
    provider.script = lambda call: Reply(**REPLY, delay=0.05)
    with ExitStack() as stack:
        a, b, c = (
            stack.enter_context(spenders(app.project.root, n, 3000)) for app, n in zip(apps, (3, 2, 1), strict=True)
        )
        running = [a[0], a[1], b[0], c[0]]
        for each in running:
            each.go()
        for victim, spare, calls in zip(
            (a[0], b[0]), (a[2], b[1]), sorted(random.Random(1).sample(range(100, 600), 2)), strict=True
        ):
            while len(provider.billed) < calls:
                time.sleep(0.002)
            victim.kill()
            spare.go()
            running[running.index(victim)] = spare
        for each in running:
            each.result()

    booked = [spend_status(app).month_usd for app in apps]
    print(f"Billed {provider.usd / pool_usd:.1%} of the pool, and booked {sum(booked) / pool_usd:.1%}.")
    assert provider.usd <= sum(booked) + 1e-9 <= pool_usd + 2e-9
    assert provider.usd >= 0.9 * pool_usd
    assert min(booked) >= 0.15 * pool_usd
