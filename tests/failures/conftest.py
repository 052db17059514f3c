from datetime import UTC, datetime, timedelta

import pytest

from evalchef_pipelines.judging import approve_rubric, judge_parts
from evalchef_pipelines.sources import days_to_sample, sample_days
from evalchef_pipelines.store import traffic_part
from tests.failures import bank
from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider(bank.model) as provider:
        yield provider


@pytest.fixture
def judged(make_store, provider):
    """`judged(logs, more_settings)` gives a store in which they are sampled and judged."""

    def make(logs, more="", root=None, files=None):
        start = (datetime.now(UTC) - timedelta(days=10)).date()
        settings = (
            f'[project]\nname = "bank"\nstart = {start}\n{provider.toml("openai/judge", retries=0)}\n'
            '[traffic]\npath = "logs.csv"\nper_day = 1000\ncolumns.slices = ["topic"]\n'
            f'[judge]\nmodel = "openai/judge"\n{more}'
        )
        rubric = {"rubrics/quality.md": "### Quality\nIt is good.\n"}
        store = make_store(settings, {"logs.csv": logs.write_csv(), **rubric, **(files or {})}, root)
        approve_rubric(store, "test")
        days = sorted({*days_to_sample(store), *logs["time"].dt.date()})
        sample_days(store, days, correct=True)
        judge_parts(store, map(traffic_part, days), run="test")
        return store

    return make
