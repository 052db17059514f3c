"""The example of a company's own Dagster project, on `dg dev`, with two more of our components."""

import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pytest

import evalchef_pipelines as evalchef
from tests.monitoring.world import CALL_USD, EXACT_MATCH, RUBRIC, judge_by_reading, judged_by
from tests.support.browser import chromium, expect, visit
from tests.support.daemon import DG, up

pytestmark = pytest.mark.services

EXAMPLE = Path(__file__).parents[2] / "examples/company"
SLOW = """
import time
import dagster as dg

@dg.asset
def slow():
    time.sleep(900)
"""


def dg(root, *arguments):
    done = subprocess.run([DG, *arguments], cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def company(tmp_path, provider, monkeypatch):
    root = shutil.copytree(EXAMPLE, tmp_path / "company")
    (root / "home").mkdir()
    (root / "home/dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(root / "home"))
    monkeypatch.setenv("DG_CLI_CONFIG", str(root / "dg-settings.toml"))
    monkeypatch.setenv("PYTHONPATH", str(root / "src"))
    (root / "dg-settings.toml").write_text("[cli.telemetry]\nenabled = false\n")
    (root / "src/company/defs/slow.py").write_text(SLOW)

    start = datetime.now(UTC).date() - timedelta(days=3)
    settings = (root / "evals/support/evalchef.toml").read_text().replace("2026-12-01", str(start))
    provider.script = judge_by_reading
    capped = f"{judged_by(provider)}[budget]\nmonthly_usd = {90 * CALL_USD}\n"
    for app, judge in [("support", EXACT_MATCH), ("billing", EXACT_MATCH), ("search", capped)]:
        (root / f"evals/{app}/rubrics").mkdir(parents=True)
        (root / f"evals/{app}/rubrics/quality.md").write_text(RUBRIC)
        (root / f"evals/{app}/evalchef.toml").write_text(settings.replace("support", app).replace(EXACT_MATCH, judge))
    evalchef.open(root / "evals/search").approve_rubric(by="test")
    for app in ("billing", "search"):
        dg(root, "scaffold", "defs", "evalchef_pipelines.EvalChefComponent", app)
        written = (root / "src/company/defs/support/defs.yaml").read_text().replace("support", app)
        scaffolded = root / f"src/company/defs/{app}/defs.yaml"
        assert scaffolded.read_text().splitlines()[0] == written.splitlines()[0]
        scaffolded.write_text(written)
    dg(root, "check", "yaml")
    return root


def test_their_logs_lead_to_our_memos_and_our_halt_leaves_their_runs_alone(company, provider, tmp_path):
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    swap = f"swap-{yesterday}-model-b"
    with up(company, dg_location="company") as daemon:
        daemon.wait_for(lambda: "llm_logs" in daemon.skip_reason("support_catch_up"), "us to wait for their logs")
        slow, hourly = daemon.materialize("slow"), daemon.materialize("clicks", "2026-12-01-03:00")
        daemon.materialize("llm_logs")
        for app in ("support", "billing"):
            daemon.wait_for((company / f"evals/{app}/memos/{swap}.html").exists, f"the memo of {app}")
        daemon.wait_for(lambda: daemon.skip_reason("search_spend_cap").startswith("Halted."), "the halt")
        for app in ("support", "billing"):
            daemon.wait_for(lambda app=app: "up to date" in daemon.skip_reason(f"{app}_catch_up"), f"{app} to rest")

        assert [daemon.status_of(slow), daemon.status_of(hourly)] == ["STARTED", "SUCCESS"]
        assert not [tick for tick in daemon.last_ticks().values() if tick["status"] == "FAILURE"]
        assert not daemon.skip_reason("support_spend_cap").startswith("Halted.")
        assert 0 < provider.usd <= 90 * CALL_USD

        shown = {
            "day": (f"assets/support/judgements?view=partitions&partition={yesterday}", "model-b"),
            "halt": ("assets/search/judgements?view=checks&checkDetail=within_budget", "monthly_usd"),
            "comparison": (f"assets/support/comparison/{swap}?view=events", "FAIL"),
        }
        with chromium() as browser:
            for name, (path, words) in shown.items():
                with visit(browser, f"http://127.0.0.1:{daemon.port}/{path}") as seen:
                    try:
                        expect(seen.page.locator("body")).to_contain_text(words)
                        seen.page.add_style_tag(content=".bp5-portal, .bp4-portal { display: none }")  # its greeting
                    finally:
                        seen.page.screenshot(path=tmp_path / f"{name}.png")

    assert evalchef.open(company / "evals/billing").gate().decision == "FAIL"
    with duckdb.connect(company / "evals/support/results.duckdb") as results:
        assert results.sql("SELECT count(*), any_value(project) FROM evalchef_judgements").fetchall() == [
            (180, "support")
        ]
