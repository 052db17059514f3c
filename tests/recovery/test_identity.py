import shutil
import subprocess

import pytest
import sqlalchemy as sa

from evalchef_pipelines.config import load_project
from evalchef_pipelines.store.database import connect, state_address
from evalchef_pipelines.store.sql.core import metadata
from tests.recovery.projects import copy, edit, write


@pytest.fixture(params=["state", "tables", pytest.param("postgres", marks=pytest.mark.services)])
def storage(request, tmp_path):
    if request.param == "postgres":
        return f'state_url = "{request.getfixturevalue("postgres_url")}"'
    (tmp_path / "shared").mkdir()
    state = request.param == "state"
    return f'state_url = "sqlite:///{tmp_path}/shared/state.db"' if state else f'tables_url = "{tmp_path}/shared"'


@pytest.fixture
def opens(cli):
    def check(root):
        outcome = cli("history", "--project", root)
        assert outcome.code == 0 or (outcome.code == 2 and "belongs to another project" in outcome.err), outcome.err
        return outcome.code == 0

    return check


@pytest.fixture
def first(tmp_path, storage, opens):
    root = write(tmp_path / "first", storage=storage)
    assert opens(root)
    return root


def everything(root):
    db = connect(state_address(load_project(root)))
    with db.read() as connection:
        rows = [connection.execute(sa.select(table)).all() for table in metadata.sorted_tables]
    db.close()
    return rows, {path: path.read_bytes() for path in root.parent.glob("shared/*.json")}


@pytest.mark.parametrize("name", ["other", "bot"])
def test_another_project_is_refused_even_under_the_same_name_and_settings(first, tmp_path, storage, cli, name):
    second = write(tmp_path / "second", name=name, storage=storage)
    edit(second, "parcel", "order", "cases.csv")
    before = everything(first)
    if name == "other" and "postgres" in storage:  # which has a space for each name
        assert cli("history", "--project", second).code == 0
        assert everything(first) == before
        return
    refused = cli("run", "--project", second)
    assert refused.code == 2
    assert all(words in refused.err for words in ('"bot"', str(first), f"a {storage.split()[0]} of its own"))
    assert everything(first) == before
    assert not (second / "evalchef.id").exists()


@pytest.mark.parametrize(
    "urls", [["duckdb:///logs.duckdb"] * 2, ["postgresql://me@one/app", "postgresql://me@two/app"]]
)
def test_copies_of_a_template_on_different_databases_are_different_projects(tmp_path, storage, opens, urls):
    sources = [f'[suite]\nurl = "{url}"\ntable = "cases"\n' for url in urls]
    roots = [write(tmp_path / f"copy{number}", source, storage=storage) for number, source in enumerate(sources)]
    assert [opens(root) for root in roots] == [True, False]


def test_copies_of_a_template_that_read_a_folder_of_logs_are_told_apart_by_its_files(tmp_path, storage, opens):
    roots = [write(tmp_path / name, '[traffic]\npath = "logs"\n', storage=storage) for name in ("one", "two", "copy")]
    for root, text in zip(roots, "aba", strict=True):
        (root / "logs/2026").mkdir(parents=True)
        (root / "logs/2026/01.csv").write_text(text)
    assert [opens(root) for root in roots] == [True, False, True]


def test_copies_of_a_template_part_as_soon_as_they_differ(first, tmp_path, storage, opens):
    second = write(tmp_path / "second", storage=storage)
    assert opens(second)  # so far it could be a worker's copy
    edit(second, "parcel", "order", "cases.csv")
    assert (opens(second), opens(first)) == (False, True)


def test_a_used_project_that_is_copied_and_renamed_is_another_until_it_claims_the_store(first, tmp_path, opens, cli):
    second = copy(first, tmp_path / "second", ".evalchef")
    edit(second, '"bot"', '"other"')
    assert not opens(second)
    assert cli("repair", "--claim", "--project", second).code == 0
    assert opens(second)


def test_a_project_that_is_renamed_moved_edited_or_cloned_opens_its_own(first, tmp_path, opens):
    edit(first, '"bot"', '"renamed"')
    assert opens(first)
    moved = shutil.move(first, tmp_path / "moved")
    edit(moved, '"renamed"', '"renamed again"')
    assert opens(moved)
    clone = copy(moved, tmp_path / "clone", ".evalchef")
    edit(clone, "parcel", "order", "cases.csv")
    assert (opens(clone), opens(moved)) == (True, True)


def test_a_clone_is_known_by_its_repository_when_the_id_was_never_committed(tmp_path, storage, opens):
    first = write(tmp_path / "repository/evals", storage=storage)
    git = ["git", "-C", tmp_path / "repository", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Add"], ["clone", ".", tmp_path / "clone"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    assert opens(first)
    sibling = copy(tmp_path / "clone/evals", tmp_path / "clone/other")
    for root in (tmp_path / "clone/evals", sibling):
        edit(root, "parcel", f"order {root.name}", "cases.csv")
    assert (opens(tmp_path / "clone/evals"), opens(sibling)) == (True, False)


@pytest.mark.services
def test_a_store_in_its_own_folder_needs_no_id_and_refuses_others(root, tmp_path, opens):
    edit(root, '"bot"', '"renamed"')
    assert opens(root)
    assert not (root / "evalchef.id").exists()
    for storage in (f'state_url = "sqlite:///{root}/.evalchef/state.db"', f'tables_url = "{root}/.evalchef/tables"'):
        assert not opens(write(tmp_path / "other", storage=storage))
