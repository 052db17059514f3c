import duckdb
import polars as pl
import pytest
import sqlalchemy as sa
from polars.testing import assert_frame_equal

import evalchef_pipelines as evalchef
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sinks import destinations
from tests.monitoring.world import judged_by

TABLES = ("judgements", "criteria", "quality", "calibrations", "decisions", "spend")


class Place:
    def __init__(self, kind, to):
        self.kind, self.to = kind, to

    def read(self, name):
        if self.kind == "parquet":
            return pl.read_parquet(f"{self.to}/evalchef_{name}/*.parquet")
        if self.kind == "duckdb":
            with duckdb.connect(self.to.removeprefix("duckdb:///")) as database:
                return database.sql(f"FROM evalchef_{name}").pl()
        with sa.create_engine(self.to, poolclass=sa.NullPool).connect() as connection:
            found = connection.exec_driver_sql(f"SELECT * FROM evalchef_{name}")
            return pl.DataFrame(list(map(tuple, found)), list(found.keys()), orient="row", infer_schema_length=None)


@pytest.fixture(
    params=["duckdb", *(pytest.param(kind, marks=pytest.mark.services) for kind in ("postgres", "parquet"))]
)
def place(request, tmp_path):
    if request.param == "postgres":
        return Place("postgres", request.getfixturevalue("postgres_url"))
    return Place(request.param, f"duckdb:///{tmp_path}/bi.duckdb" if request.param == "duckdb" else f"{tmp_path}/bi")


def assert_equals_sql(project, place):
    for name in TABLES:
        wanted = project.table(name).drop("reason", strict=False)
        found = place.read(name).select(wanted.columns).cast(wanted.schema)
        assert_frame_equal(found, wanted, check_row_order=False)


@pytest.mark.services
def test_an_export_equals_sql_after_a_rerun_a_late_row_a_new_pin_and_a_crash(make_world, provider, place, monkeypatch):
    world = make_world(judge=judged_by(provider))
    world.log(0, rows=20)
    world.log(1, "b", rows=20, rate=0.2)
    world.go_to(2)
    world.settle()
    project = evalchef.open(world.root)
    first = project.export(place.to).rows
    assert (first["judgements"], first["spend"], first["decisions"]) == (40, 40, 1)
    assert_equals_sql(project, place)
    assert place.read("judgements")["reason"].count() == 0

    assert not any(project.export(place.to).rows.values())

    world.log(1, "b", rows=1)
    world.wait(hours=6)
    world.settle()
    assert project.export(place.to).rows["judgements"] == 21
    assert_equals_sql(project, place)

    world.edit(judge=judged_by(provider, "openai/better"))
    world.settle()
    with monkeypatch.context() as broken:
        for kind, step in [("_DuckDb", "insert"), ("_SqlAlchemy", "insert"), ("ParquetFolder", "_write")]:
            broken.setattr(
                getattr(destinations, kind), step, crash_on_second(getattr(getattr(destinations, kind), step))
            )
        with pytest.raises(SystemExit):
            project.export(place.to)
    assert place.read("judgements").group_by("id").len()["len"].to_list() == [1] * 41
    project.export(place.to)
    assert_equals_sql(project, place)


def crash_on_second(write):
    calls = []

    def crashing(*arguments):
        write(*arguments)
        calls.append(1)
        if len(calls) == 2:
            raise SystemExit

    return crashing


def test_a_table_of_the_users_own_is_left_alone(make_world, tmp_path):
    world = make_world()
    with duckdb.connect(tmp_path / "bi.duckdb") as database:
        database.execute("CREATE TABLE evalchef_judgements AS SELECT 1 AS mine")
    with pytest.raises(InputError, match="did not make"):
        evalchef.open(world.root).export(f"duckdb:///{tmp_path}/bi.duckdb")
    assert Place("duckdb", f"duckdb:///{tmp_path}/bi.duckdb").read("judgements").rows() == [(1,)]


def test_unattended_runs_export_and_sql_writes_files_and_a_notebook_shows_the_memo(make_world, cli, tmp_path):
    world = make_world(exports='[[exports]]\npath = "out"\ninclude_text = true')
    world.log(0, rows=30)
    world.log(1, "<b>", rows=30, rate=0.1)
    world.go_to(2)
    world.settle()
    assert Place("parquet", world.root / "out").read("judgements")["reason"].count() == 60

    for name, read in [("rows.csv", pl.read_csv), ("rows.parquet", pl.read_parquet)]:
        assert cli("sql", "SELECT id FROM judgements", "--out", tmp_path / name, "--project", world.root).code == 0
        assert len(read(tmp_path / name)) == 60

    gate = evalchef.open(world.root).gate()
    for html in (gate._repr_html_(), gate.comparisons[0]._repr_html_()):
        assert ("FAIL" in html, "<b>" in html) == (True, False)


def test_a_second_copy_of_a_project_is_refused_and_another_project_is_not(make_world, place):
    first, copy, other = make_world(), make_world(), make_world(name="other")
    for world in (first, copy, other):
        world.log(0, rows=5)
        world.settle(1)
    evalchef.open(first.root).export(place.to)
    with pytest.raises(InputError, match="already holds a project named"):
        evalchef.open(copy.root).export(place.to)
    evalchef.open(other.root).export(place.to)
    assert sorted(place.read("judgements")["project"].value_counts().rows()) == [("other", 5), ("shop", 5)]


@pytest.mark.parametrize(("to", "said"), [("", "is empty"), ("out.duckdb", "a file's name")])
def test_what_is_no_folder_is_not_made_one(make_world, cli, to, said):
    done = cli("export", "--to", to, "--project", make_world().root)
    assert (done.code, said in done.err) == (2, True)
