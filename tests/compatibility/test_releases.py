import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from evalchef_pipelines.comparison.register import find_decision, save_decision
from evalchef_pipelines.config import load_project
from evalchef_pipelines.decisions.gate import read_gate
from evalchef_pipelines.decisions.project import decide_all
from evalchef_pipelines.planning.due import claim_work
from evalchef_pipelines.planning.work import Cause
from evalchef_pipelines.sources import days_to_sample, sample_days
from evalchef_pipelines.store import open_store
from tests.compatibility import release

RELEASES = sorted(path.stem for path in release.HERE.glob("*.json"))


@pytest.fixture(params=RELEASES)
def released(request, tmp_path):
    shutil.unpack_archive(release.HERE / f"{request.param}.zip", tmp_path)
    return json.loads((release.HERE / f"{request.param}.json").read_text("utf-8"))


def test_there_is_a_release_to_hold_to():
    assert RELEASES


def test_a_released_project_opens_whole_keeps_its_interface_and_pays_for_nothing_again(released, tmp_path, cli):
    def earlier_results():
        with closing(open_store(load_project(tmp_path), release.clock)) as store:
            return [find_decision(store, name).previous for name in released["decisions"]]

    before = earlier_results()
    stored = {name: released[name] for name in ("pin", "tables", "decisions")}
    assert release.contents(tmp_path, released) == stored
    assert cli("verify", "--project", tmp_path).code == 0
    assert set(released["interface"]) - set(release.interface(tmp_path)) == set()
    with release.judge() as provider:
        release.run(tmp_path)
    assert provider.calls == []
    assert earlier_results() == before
    assert release.contents(tmp_path, released)["decisions"] == released["decisions"]
    with closing(open_store(load_project(tmp_path), release.clock)) as store:
        assert claim_work(store, *Cause).reason == "Everything is up to date."


@pytest.mark.parametrize("released", ["0.1.0"], indirect=True)
def test_a_final_decision_on_a_judge_stands_by_its_own_rule_until_its_inputs_change(released, tmp_path, cli):
    def gate():
        return cli("gate", "change", "--project", tmp_path, "--json").json

    def decide():
        with closing(open_store(load_project(tmp_path), release.clock)) as store:
            decide_all(store)

    before = gate()
    decide()
    assert (gate(), before["rule"], before["risk"]) == (before, "0.1.0", None)
    assert "Release 0.1.0 decided this" in cli("gate", "change", "--project", tmp_path).out
    settings = tmp_path / "evalchef.toml"
    settings.write_text(settings.read_text().replace('name = "change"', 'name = "change"\nmargin = 0.04'))
    decide()
    assert (gate()["rule"], gate()["decision"], gate()["risk"] > 0.9) == ("risk", "FAIL", True)


@pytest.mark.parametrize("released", ["0.1.0"], indirect=True)
def test_deciding_again_on_the_same_evidence_is_no_change_since_the_last_memo(released, tmp_path):
    with closing(open_store(load_project(tmp_path), release.clock)) as store:
        old = replace(find_decision(store, "change"), name="copy", previous=None)
        save_decision(store, old)
        more_inputs = {**old.fingerprint, "rows": "a", "config": "a"}
        assert save_decision(store, replace(old, fingerprint=more_inputs)).previous is None
        assert save_decision(store, replace(old, fingerprint={**more_inputs, "rules": "a"})).previous.n == old.n

        save_decision(store, replace(old, name="grown"))
        grown = replace(old, name="grown", n=old.n + 1, fingerprint=more_inputs)
        assert save_decision(store, grown).previous.n == old.n


def test_an_edit_to_the_source_before_the_first_run_of_an_upgrade_is_caught(released, tmp_path):
    settings = tmp_path / "evalchef.toml"
    settings.write_text(settings.read_text().replace("[traffic]", "[traffic]\nwhere = \"topic = 'odd'\""))

    def outdated():
        return [one.on for one in read_gate(store).comparisons if "out of date" in one.reasons[0]]

    with closing(open_store(load_project(tmp_path), release.clock)) as store:
        assert outdated() == ["traffic"]
        sample_days(store, days_to_sample(store))
        assert outdated() == ["traffic"]


def test_a_store_from_a_newer_release_is_refused_untouched(released, tmp_path, cli):
    with closing(sqlite3.connect(tmp_path / ".evalchef/state.db")) as state, state:
        state.execute("UPDATE evalchef_format SET version_num = '9999'")

    def files():
        return {
            path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and "state.db-" not in path.name
        }

    before = files()
    refused = cli("run", "--project", tmp_path)
    assert (refused.code, "newer" in refused.err, files() == before) == (2, True, True)
