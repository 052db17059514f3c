"""A synthetic project with judged rows, whose answers say whether they are right."""

import re
from datetime import timedelta

import polars as pl

from evalchef_pipelines.judging import approve_rubric, judge_parts
from evalchef_pipelines.labels import draw
from evalchef_pipelines.suite.queue import MinedCase, save_case
from tests.judging.projects import put, samples
from tests.memo.results import MARKUP

ARM = "secret-arm"
RIGHT, WRONG = "Refunds take 5 days.", "Refunds take 90 days."
RUBRIC = f"# Quality\n\n### Correctness\n\nThe answer is **right**.\n\n### Grounding\n\nIt invents nothing. {MARKUP}\n"
PROJECT = """
[project]
name = "shop"
start = 2020-01-01

[traffic]
path = "logs.csv"

[judge]
model = "builtin"
rubric = "rubric.md"
"""


def judged_store(make_store, rows=80, storage=""):
    store = make_store(PROJECT.replace("[project]", f"[project]\n{storage}"), {"rubric.md": RUBRIC})
    part = f"traffic/{store.today() - timedelta(days=1)}"
    outputs = [WRONG if number % 2 else RIGHT for number in range(rows)]
    inputs = [f"How long does refund {number} take? {MARKUP}" for number in range(rows)]
    put(store, outputs, part, arm=ARM, input=inputs, reference=RIGHT, context=[[RIGHT, MARKUP]] * rows)
    approve_rubric(store, "test")
    judge_parts(store, [part], run="test")
    return store


def draw_pair(store):
    """One pair to choose between, in which one answer is markup."""

    rows = samples([RIGHT, MARKUP], arm=[ARM, f"{ARM}-2"])
    units = rows.with_columns(part=pl.lit("replay/swap"), passed=True, unit=pl.lit("1"), stratum=pl.lit("tie"))
    draw(store, "swap", units, 1, kind="preference")


def mine(store, count=3):
    for number in range(count):
        facts = {"output": MARKUP, "terms": ["gift", "card"], "gain": 0.05 - number / 100, "arm": ARM}
        save_case(store, MinedCase(f"mined-{number}", "proposed", f"Gift card {number}?", "traffic/day/1", **facts))


def key_of(response):
    """The id of the row on the page."""
    found = re.search(r'type="hidden" name="key" value="([^"]+)"', response.text)
    return found and found[1]
