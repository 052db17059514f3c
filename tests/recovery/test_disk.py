"""A disk that takes no more. Tests may run as root, whom a folder's permissions do not stop."""

import errno
import os
import resource
import subprocess
import sys

import pytest
import sqlalchemy as sa
from starlette.testclient import TestClient

import evalchef_pipelines as evalchef
from evalchef_pipelines.review.access import Access
from evalchef_pipelines.review.app import build_app
from tests.recovery.projects import edit, parquet, table

pytestmark = pytest.mark.services  # too slow for `make test`


@pytest.mark.parametrize(("code", "said"), [(errno.ENOSPC, "the disk is full"), (errno.EROFS, "it is read-only")])
def test_a_step_that_cannot_write_names_the_cause_and_leaves_no_half_file(root, cli, monkeypatch, code, said):
    def fail(_):
        raise OSError(code, os.strerror(code))

    edit(root, "parcel", "order", "cases.csv")
    files = parquet(root)
    monkeypatch.setattr(os, "fsync", fail)
    outcome = cli("run", "--project", root)
    assert (outcome.code, said in outcome.err, "Traceback" in outcome.err) == (7, True, False)
    assert (parquet(root), list(root.rglob("*.part"))) == (files, [])


def test_the_review_page_names_a_state_that_takes_no_writes(root):
    def make_read_only(connection):
        connection.exec_driver_sql("PRAGMA query_only=ON")

    client = TestClient(build_app(evalchef.open(root), Access()), base_url="http://localhost")
    sa.event.listen(sa.Engine, "begin", make_read_only)
    try:
        page = client.post("/decide", headers={"origin": "http://localhost"})
    finally:
        sa.event.remove(sa.Engine, "begin", make_read_only)
    assert "state.db: it is read-only" in page.text


def test_dagsters_own_damaged_storage_is_named(root, cli):
    (root / ".evalchef/dagster/history/runs.db").write_bytes(b"not a database" * 100)
    outcome = cli("run", "--project", root)
    assert (outcome.code, "delete .evalchef/dagster/" in outcome.err, "Traceback" in outcome.err) == (7, True, False)


@pytest.mark.parametrize("limit", [1_000, 130_000])
def test_a_file_size_limit_is_named_and_loses_nothing(root, cli, limit):
    labels = table(root, "labels")
    edit(root, "parcel", "order", "cases.csv")
    run = subprocess.run(
        [sys.executable, "-B", "-m", "evalchef_pipelines", "run", "--project", root],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (run.returncode, f"limit of {limit:,} bytes" in run.stderr, "Traceback" in run.stderr) == (7, True, False)
    assert [cli(command, "--project", root).code for command in ("run", "verify")] == [0, 0]
    assert table(root, "labels") == labels
