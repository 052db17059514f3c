"""A loss that nobody has labelled is still said aloud."""

import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines.config.monitoring import REVIEW_URL_VARIABLE
from evalchef_pipelines.decisions.gate import read_gate
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.labels import open_items, save_label
from evalchef_pipelines.planning.status import project_status
from evalchef_pipelines.sinks.alerts import send_alerts
from evalchef_pipelines.sinks.prometheus import exposition
from evalchef_pipelines.sinks.weekly_memo import write_weekly_memo
from evalchef_pipelines.sources import sample_days
from tests.monitoring.world import judged_by

pytestmark = pytest.mark.services


def test_an_unlabelled_loss_leads_status_and_the_weekly_memo_and_alerts_once(make_world, provider, inbox):
    settings = '[monitoring]\nreview_url = "https://review.example.com/"'
    world = make_world(judge=judged_by(provider), alerts=inbox.toml(), monitoring=settings)
    world.log_exactly(0, "a", rows=60, wrong=6)
    world.log_exactly([1, 2], "b", rows=40, wrong=11)
    name = f"swap-{world.day(1)}-b"

    world.settle(2)
    [found] = read_gate(world.store).comparisons
    assert (found.decision, found.provisional, found.suspected_loss) == ("BLIND", True, True)
    assert found.chance_of_loss < 0.9, "the open window's allowance alone would have kept it silent"
    world.settle(3)
    assert [post["title"] for post in inbox.posts] == [f"Suspected loss: {name}", f"{name} waits for labels"]
    assert [post["kind"] for post in inbox.posts] == ["suspected", "labels"]
    assert all("https://review.example.com/label " in post["text"] for post in inbox.posts)
    assert not any("private question" in str(post) for post in inbox.posts)

    status = project_status(world.store)
    assert status.lines()[0].startswith(f"Suspected {name}. A loss is suspected")
    assert (status.to_dict()["suspected"], name in status.next_step) == ([name], True)
    assert f'evalchef_suspected_loss{{comparison="{name}",project="shop"}} 1.0' in exposition(status)
    memo = write_weekly_memo(world.store).markdown.read_text("utf-8")
    assert memo.startswith("# BLIND: b may be worse than a\n")
    assert f"{name}: A loss is suspected" in memo[:200]


@pytest.mark.parametrize(("wrong", "kinds"), [(22, ["suspected"]), (16, [])])
def test_with_checks_an_open_window_warns_of_what_would_fail_if_it_closed(make_world, inbox, wrong, kinds):
    world = make_world(alerts=inbox.toml())
    world.log_exactly(0, "a", rows=100, wrong=10)
    world.log_exactly(1, "b", rows=100, wrong=wrong)
    world.settle(2)
    assert read_gate(world.store).decision == "BLIND"
    assert [post["kind"] for post in inbox.posts] == kinds


def test_the_link_is_the_setting_or_else_where_up_serves_the_page_and_holds_no_secret(make_world, monkeypatch):
    world = make_world()
    assert world.store.project.config.monitoring.label_link() == "http://127.0.0.1:3001/label"
    monkeypatch.setenv(REVIEW_URL_VARIABLE, "http://127.0.0.1:4100/")
    assert world.store.project.config.monitoring.label_link() == "http://127.0.0.1:4100/label"
    for address in ("https://review.example.com/?token=hunter2", "https://me:hunter2@example.com", "example.com"):
        with pytest.raises(InputError, match="leave out any token") as refusal:
            world.edit(monitoring=f'[monitoring]\nreview_url = "{address}"')
        assert "hunter2" not in str(refusal.value)


def test_a_swap_that_no_run_has_opened_yet_is_no_fault_to_alert_on(make_world, inbox):
    world = make_world(alerts=inbox.toml())
    world.log(0, "a")
    world.log(1, "b")
    world.go_to(2)
    sample_days(world.store, [world.day(0), world.day(1)])
    assert [found.name for found in read_gate(world.store).comparisons] == [f"swap-{world.day(1)}-b"]
    send_alerts(world.store)
    assert inbox.of("run_failed") == []


def test_labels_that_change_a_decision_rewrite_the_weekly_memo(make_world, provider):
    world = make_world(judge=judged_by(provider))
    world.log_exactly(0, "a", rows=60, wrong=0)
    world.log_exactly(1, "b", rows=60, wrong=0)
    world.settle(2)
    memo = write_weekly_memo(world.store).markdown
    assert memo.read_text("utf-8").startswith("# BLIND")
    of_b = {row["output"] for row in world.rows[60:]}
    for item in open_items(world.store):
        save_label(world.store, item.label_id, "fail" if item.output in of_b else "pass", labeller="synthetic")
    evalchef.open(world.root).update_decisions()
    assert max(memo.parent.glob("weekly-*.md")).read_text("utf-8").startswith("# FAIL")
