"""Each key of evalchef.toml puts a decision out of date, or is listed here with the reason why it cannot matter."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from pydantic import BaseModel

from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.decisions.inputs import changed_inputs
from evalchef_pipelines.decisions.project import decide
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.judging.first_tier import FirstTier
from evalchef_pipelines.labels import pull_labels
from evalchef_pipelines.sources import days_to_sample, sample_days, sample_suite
from tests.docs.reference import sections
from tests.support.suites import RUBRIC

SOURCE = "url table query path where"
ANSWERS = f"{SOURCE} format unit feedback_scale fields timezone redact redact_with max_unusable"
COLUMNS = (
    "id time arm input output messages context reference conversation item repeat latency_ms cost_usd error slices "
    "speaker feedback"
)
TIER = "model max_output_tokens temperature params"
COUNT = {
    "project": "start timezone",
    "traffic": f"{ANSWERS} per_day seed stratify min_per_slice unanswered min_rows human_score human_threshold "
    "conversation_days",
    "traffic.columns": COLUMNS,
    "traffic.expectations": "type column arguments blocking",
    "suite": ANSWERS,
    "suite.columns": COLUMNS,
    "suite.expectations": "type column arguments blocking",
    "judge": f"{TIER} rubric examples votes after_failed_checks first_tier max_tool_result_chars",
    "judge.escalate": f"{TIER} below",
    "criteria": "scale pass_at optional",
    "models": "api_base api_version json_schema command",
    "checks": "type name extract column expected optional values separator ignore_case pattern schema_file tolerance "
    "relative_tolerance max_chars format function reads match arguments max_repeats max_calls",
    "metrics": "type k function name",
    "calibration": "min_kappa valid_days",
    "calibration.labels": f"{SOURCE} threshold",
    "calibration.labels.columns": "id arm verdict labeller criterion note labelled_at",
    "comparisons": "name on baseline candidate candidates margin evidence window_days "
    "swap_day baseline_days candidate_days "
    "protect_criteria "
    "protect metric max_latency_p50_ms max_latency_p95_ms max_cost_usd early_stop batch_size seed max_cases repeats "
    "same_text similarity max_stable_regressions max_stable_changes max_unstable rules max_risk max_labels",
    "comparisons.pairwise": f"{TIER} question concurrency batch",
    "comparisons.pairwise.escalate": f"{TIER} below",
    "monitoring": "swap_share swap_rows",
    "arms": f"{TIER} python command http prompt request output_path context_path cost_path version files ignore_files",
    "coverage": "space minilm_path window_days max_rows clusters min_coverage min_power power_effect",
}
CANNOT_MATTER = {
    "It says how a source is read, and not which rows it has.": dict.fromkeys(
        ("traffic", "suite", "calibration.labels"), "connect_args max_bytes_billed partition_column"
    ),
    "It counts only for Langfuse or an http arm, or is a credential.": {
        "traffic": "public_key secret_key",
        "models": "api_key",
        "arms": "headers",
    },
    "It says where the work is done or kept, and whom to tell.": {
        "project": "name pack language state_url tables_url",
        "cluster": "broker_url shards rows_per_shard wait_seconds",
        "exports": "url path prefix include_text",
        "alerts": "type url to sender on include_text",
        "monitoring": "silent_days prometheus_file review_url",
    },
    "It sets the price, pace or reach of later work. What that work brings changes the rows, labels or pin.": {
        "budget": "daily_usd monthly_usd run_usd pool pool_daily_usd pool_monthly_usd",
        "traffic": "lookback_days idle_minutes",
        "judge": "concurrency batch max_tries",
        "models": "input_usd_per_million output_usd_per_million cache_read_usd_per_million cache_write_usd_per_million "
        "base_model batch_price_factor batch_queue_tokens extra_reasoning_tokens context_tokens track_versions "
        "requests_per_minute tokens_per_minute timeout_seconds retries rate_limit_patience_seconds usd_per_call",
        "arms": "timeout_seconds retries concurrency max_cost_usd",
        "calibration": "labels_per_week overlap",
        "coverage": "max_cases",
        "monitoring": "backfill_days auto_approve_usd reread_minutes halt_grace_seconds keep_text_days replay_cases",
    },
    "It is copied into a comparison when a swap opens one.": {
        "monitoring": "margin window_days evidence max_risk max_labels"
    },
    "It is part of the settings of each comparison that a swap opened.": {"monitoring": "protect_criteria"},
    "It says which stored days count, and those are among the rows.": {
        "traffic.moved_from": f"{SOURCE} public_key",
    },
    "It is for drift alarms, which reach the gate by themselves.": {"monitoring": "floor"},
    "It says how failures are described, and decides nothing.": {"failures": "model window_days"},
    "Tuning writes files of its own, and decides no comparison.": {
        "tune": "output task start model strategist_model answer_model builders max_loops patience max_peeks target "
        "examples max_chars max_output_tokens answer_max_tokens concurrency",
        "tune.split": "dev validation test similarity seed",
        "tune.scripts": "allow wrapper python timeout_seconds memory_mb max_output_bytes",
    },
}
# By key, or by its last word. Any other key is changed by its type.
VALUES = {
    "project.timezone": "Europe/Paris",
    "coverage.window_days": 1,
    "comparisons.on": "traffic",
    "arms.files": ("other.md",),
    "first_tier": "tier.json",
    "judge.examples": "examples.jsonl",
    "rules": ("own:same",),
    "scale": (0, 5),
    "feedback_scale": (0, 5),
    "unit": "conversation",
    "protect_criteria": {"Correctness": 0.01},
    "swap_day": date(2026, 3, 3),
    **dict.fromkeys(("api_base", "http"), "http://127.0.0.1:9/other"),
    **dict.fromkeys(("path", "rubric", "prompt", "schema_file"), "other.md"),
    **dict.fromkeys(("function", "redact_with", "python"), "own:same"),
}
PROJECT = """
project = { name = "test", start = 2026-03-02, state_url = "unused", tables_url = "unused" }
judge = { model = "openai/judge", rubric = "rubric.md", escalate = { model = "openai/stronger" } }
criteria.Correctness = { scale = [1, 5], pass_at = 3 }
models."openai/judge" = { input_usd_per_million = 0 }
checks = [{ type = "not_empty" }]
metrics = [{ type = "accuracy" }]
calibration.labels = { url = "sqlite:///logs.db", table = "labels" }
alerts = [{ type = "webhook", url = "${UNSET_HOOK}" }]
arms.old = { model = "openai/app" }
coverage = { min_coverage = 0.5 }
tune = {}
exports = [{ path = "out" }]
cluster = { broker_url = "${UNSET_BROKER}" }
[traffic]
url = "sqlite:///logs.db"
table = "logs"
moved_from = { table = "earlier" }
expectations = [{ type = "expect_column_values_to_not_be_null", column = "input" }]
[suite]
url = "sqlite:///logs.db"
table = "logs"
expectations = [{ type = "expect_column_values_to_not_be_null", column = "input" }]
[[comparisons]]
name = "change"
on = "suite"
baseline = "old"
candidate = "new"
pairwise = { model = "openai/judge", escalate = { model = "openai/stronger" } }
"""


def keys_of(tables):
    return [f"{table}.{key}" for table, keys in tables.items() for key in keys.split()]


HARMLESS = [key for tables in CANNOT_MATTER.values() for key in keys_of(tables)]


def another(value, annotation):
    if isinstance(value, bool) or "bool" in annotation:
        return not value
    if isinstance(value, int | float | date):
        return value + (timedelta(days=1) if isinstance(value, date) else 1)
    text = Secret("sqlite:///other.db") if "Secret" in annotation else "other"
    days = (date(2026, 3, 2), date(2026, 3, 3))
    shapes = {"dict": {"other": (text,) if "tuple" in annotation else text}, "date": days, "tuple": (text,)}
    return next((shape for name, shape in (shapes | {"int": 3, "float": 0.3}).items() if name in annotation), text)


def edited(table, steps, key):
    """Past validation, so that keys which exclude each other need no project each."""
    if isinstance(table, tuple):
        return tuple(edited(one, steps, key) for one in table)
    if not isinstance(table, BaseModel):
        return {name: edited(one, steps, key) for name, one in table.items()}
    name, *rest = steps
    old = getattr(table, name)
    if rest:
        return table.model_copy(update={name: edited(old, rest, key)})
    new = VALUES.get(key) or VALUES.get(name) or another(old, str(type(table).model_fields[name].annotation))
    assert new != old, key
    return table.model_copy(update={name: new})


def test_every_key_is_listed_once():
    assert sorted(keys_of(COUNT) + HARMLESS) == sorted(f"{path}.{key}" for path, *_, keys in sections() for key in keys)


def test_a_key_puts_the_decision_out_of_date_unless_it_cannot_matter(make_store, make_project):
    files = {"rubric.md": RUBRIC, "other.md": RUBRIC + "Be strict.\n", "own.py": "def same(text):\n    return text\n"}
    files["examples.jsonl"] = '{"input": "One?", "output": "No", "verdict": "fail"}'
    store = make_store(clock=lambda: datetime(2026, 3, 4, 12, tzinfo=UTC))
    store = replace(store, project=make_project(PROJECT, files, store.project.root))
    with closing(sqlite3.connect(store.project.path("logs.db"))) as logs:
        logs.executescript("""
            CREATE TABLE labels (id TEXT, verdict TEXT);
            CREATE TABLE logs (id TEXT, time TEXT, arm TEXT, input TEXT, output TEXT);
            INSERT INTO logs VALUES ('1', '2026-03-02 12:00:00', 'new', 'One?', 'Yes');
            INSERT INTO logs VALUES ('2', '2026-03-03 12:00:00', 'new', 'Two?', 'No');
        """)
    tier = {"rung": "length", "arms": (), "through": date(2026, 3, 2), "weights": {}, "vocabulary": frozenset()}
    tier |= dict.fromkeys(("bound", "audit", "threshold", "most_strange", "intercept"), 0.5)
    store.project.path("tier.json").write_text(FirstTier(judge_pin=current_pin(store).id, **tier).model_dump_json())
    assert not any(report.fault for report in [*sample_days(store, days_to_sample(store)), sample_suite(store)])

    def under(config):
        return replace(store, project=replace(store.project, config=config))

    def keys_that_outdate(config, keys):
        pull_labels(under(config))
        decision = decide(under(config), config.comparisons[0])
        assert changed_inputs(under(config), config.comparisons[0], decision) == []
        edits = {key: edited(config, key.split("."), key) for key in keys}
        return {key for key, edit in edits.items() if changed_inputs(under(edit), edit.comparisons[0], decision)}

    config, counting = store.project.config, set(keys_of(COUNT))
    scores = {"traffic.human_score", "traffic.human_threshold"}  # read only when there is no [calibration.labels]
    assert keys_that_outdate(config, [*counting - scores, *HARMLESS]) == counting - scores
    no_labels = config.model_copy(update={"calibration": config.calibration.model_copy(update={"labels": None})})
    assert keys_that_outdate(no_labels, scores) == scores
