"""One project is run on one machine, moved, and then run on two workers. Each test adds rows of its own to it."""

import shutil
import signal
import sys
import threading
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import dagster as dg
import pytest
import sqlalchemy as sa
import yaml
from polars.testing import assert_frame_equal

from evalchef_pipelines.cli import main
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.planning.work import Cause, Group, Work
from evalchef_pipelines.runner.instance import dagster_home
from evalchef_pipelines.runner.once import Runner
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLES, traffic_part
from tests.cluster.world import Folder, Servers, finish, judge
from tests.support.provider import API_KEY, Provider, Reply
from tests.support.servers import background, free_port, kill_group, wait_until

pytestmark = [pytest.mark.services, pytest.mark.filterwarnings("ignore:Task name 'execute_plan' is already")]

DEPLOY = Path(__file__).parents[2] / "deploy"
ROWS = 100
PATIENCE = 240


@dataclass
class World:
    servers: Servers
    provider: Provider
    local: Folder
    """The project as it was before the move, which goes on with SQLite and files."""
    shared: Folder
    stack: ExitStack
    workers: list

    def start_workers(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        self.workers += self.stack.enter_context(self.shared.workers(2 - len(self.workers)))

    def configure(self, more="", **cluster):
        self.shared.write(more + self.servers.cluster(**cluster))

    def judge_the_rest(self):
        """On the workers, without the later steps. Gives how many rows are then scored."""
        with self.shared.store() as store, closing(Runner(store)) as runner:
            runner.run(Work(Cause.RUN, frozenset({Group.TRAFFIC}), (self.shared.first_day,))).raise_fault()
            return store.tables.read(JUDGEMENTS, pin=current_pin(store).id)["status"].eq("scored").sum()

    def holder_of(self, task):
        """The worker whose latest task is `task`."""
        latest = {worker: worker.log.read_text().rpartition("] received")[0] for worker in self.workers}
        (found,) = [worker for worker, log in latest.items() if log.rpartition("Task ")[2].startswith(task)]
        return found


@pytest.fixture(scope="module")
def _world(servers, tmp_path_factory):
    base = tmp_path_factory.mktemp("cluster")
    with Provider(judge) as provider, ExitStack() as stack:
        local = Folder(base / "local", provider.toml(timeout_seconds=2 * PATIENCE)).write().log(ROWS)
        assert main(["run", "--project", str(local.root)]) == 0
        shutil.copytree(local.root, base / "shared", ignore=shutil.ignore_patterns(".evalchef"))
        state, tables = servers.database(), servers.bucket_folder()
        assert main(["move", "--state-url", state, "--tables-url", tables, "--project", str(local.root)]) == 0
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("EVALCHEF_STATE_URL", state)
        shared = replace(local, root=base / "shared", storage=servers.storage("${EVALCHEF_STATE_URL}", tables))
        yield World(servers, provider, local, shared, stack, [])


@pytest.fixture
def world(_world):
    _world.provider.script = judge
    _world.configure()
    _world.start_workers()
    return _world


@pytest.fixture
def run(world, cli):
    return lambda *more: cli("run", "--json", "--project", world.shared.root, *more)


class Meeting:
    """A script that keeps calls waiting until more are under way than one worker makes. Then it runs `action`."""

    def __init__(self, world, action=lambda: None, after=0, delay=0):
        self._world, self._action, self._delay = world, action, delay
        self._first = len(world.provider.calls) + after
        self._waiting, self._lock, self.met = 0, threading.Lock(), threading.Event()

    def __call__(self, call):
        if call.number >= self._first:
            with self._lock:
                self._waiting += 1
                if self._waiting == self._world.shared.concurrency + 1:
                    self._action()
                    self.met.set()
            if not self.met.wait(PATIENCE):
                return Reply("No second worker came.", status=401)
        return Reply(judge(call), delay=self._delay)


def ledger_usd(world, cli):
    return cli("sql", "SELECT sum(usd) AS usd FROM spend", "--json", "--project", world.shared.root).json[0]["usd"]


def test_a_moved_project_makes_no_new_call(world, cli):
    world.shared.write()
    calls, spent = len(world.provider.calls), ledger_usd(world, cli)
    with world.shared.store() as store:
        assert store.db.is_postgres
        assert not store.tables.blobs.is_local
    assert cli("verify", "--project", world.shared.root).code == 0

    # A free check starts a new pin, so every row is judged again, and only the cache can spare the calls.
    before = cli("run", "--json", "--project", world.shared.root).json
    world.shared.write('\n[[checks]]\ntype = "regex"\npattern = "Answer"\n')
    after = cli("run", "--from", world.shared.first_day, "--json", "--project", world.shared.root).json

    assert before["pin"] != after["pin"]
    assert before["scored"] == after["scored"] == world.shared.rows
    assert len(world.provider.calls) == calls
    assert ledger_usd(world, cli) == pytest.approx(spent)
    assert spent > 0


def test_two_workers_give_the_judgements_and_the_decision_of_one_machine(world, run, cli):
    world.shared.log(ROWS, "same")
    shutil.copy(world.shared.root / "logs.csv", world.local.root)
    world.provider.script = meeting = Meeting(world)
    calls = len(world.provider.calls)

    on_workers = run()
    made = [call.text for call in world.provider.calls[calls:]]
    on_one = cli("run", "--json", "--project", world.local.root)

    assert meeting.met.is_set()
    assert (on_workers.code, on_one.code) == (0, 0)
    assert "Shard 1 of 2" in on_workers.err
    assert len(made) == len(set(made)) == ROWS
    with world.shared.store() as shared, world.local.store() as local:
        for table in (JUDGEMENTS, CRITERIA):
            frames = [store.tables.read(table, pin=on_one.json["pin"]) for store in (shared, local)]
            assert len(frames[0]) == world.shared.rows
            assert_frame_equal(*frames)
    gates = [cli("gate", "swap", "--json", "--project", folder.root).json for folder in (world.shared, world.local)]
    for field in ("decision", "n", "difference", "p_value", "baseline", "candidate"):
        assert gates[0][field] == gates[1][field]
    assert gates[0]["decision"] == "FAIL"

    with world.shared.store() as store, dg.DagsterInstance.from_config(str(dagster_home(store.project))) as instance:
        made = instance.get_latest_materialization_event(dg.AssetKey("judgements"))
    assert made.run_id == on_workers.json["run_id"]
    assert made.asset_materialization.metadata["usd"].value > 0


@pytest.mark.parametrize("cap", ["run_usd", "monthly_usd"])
def test_the_workers_share_one_cap(world, run, cli, cap):
    allowed = 0.015  # about half of what the rows cost, so that either shard could spend it all
    spent = cli("status", "--json", "--project", world.shared.root).json["spend"]["month_usd"]
    world.shared.log(ROWS, cap)
    world.configure(f"\n[budget]\n{cap} = {allowed + spent * (cap == 'monthly_usd')}\n")
    world.provider.script = meeting = Meeting(world)
    billed = world.provider.usd

    halted = run()

    assert meeting.met.is_set()
    assert halted.code == 4
    assert halted.json["deferred"] > 0
    assert 0.7 * allowed < world.provider.usd - billed <= allowed
    assert halted.json["usd"] == pytest.approx(world.provider.usd - billed)

    world.configure()
    calls = len(world.provider.calls)
    assert world.judge_the_rest() == world.shared.rows
    assert len(world.provider.calls) - calls == halted.json["deferred"]


@pytest.mark.parametrize("task", ["execute_plan", "judge_shard"])
def test_a_worker_killed_mid_step_loses_nothing(world, run, cli, task):
    world.shared.log(ROWS, task)
    world.provider.script = Meeting(world, lambda: kill_group(world.holder_of(task)), after=20)
    before, booked = world.provider.bill(), ledger_usd(world, cli)

    ended = run()

    assert sorted(worker.poll() or 0 for worker in world.workers) == [-signal.SIGKILL, 0]
    assert ended.code == 0, ended.err
    assert (ended.json["scored"], ended.json["decision"]) == (world.shared.rows, "FAIL")
    assert ('The worker on "judgements" is gone' in ended.err) == (task == "execute_plan")
    after = world.provider.bill()
    # Only the calls that died with the worker are made again, and the ledger counts those too.
    assert 0 < after["paid_twice"] - before["paid_twice"] <= world.shared.concurrency
    assert ledger_usd(world, cli) - booked >= after["usd"] - before["usd"]


def test_an_interrupted_run_stops_its_workers_spending(world, run):
    world.shared.log(ROWS, "interrupted")
    calls, repeats = len(world.provider.calls), world.provider.bill()["paid_twice"]
    world.provider.script = Meeting(world, lambda: process.send_signal(signal.SIGINT), delay=3)
    process = world.shared.start("run")

    assert finish(process).code == 130
    logs = [worker.log for worker in world.workers]
    wait_until(lambda: all("succeeded" in log.read_text().rpartition("] received")[2] for log in logs), "idle workers")
    assert len(world.provider.calls) - calls < 0.7 * ROWS

    world.provider.script = judge
    assert world.judge_the_rest() == world.shared.rows
    assert world.provider.bill()["paid_twice"] == repeats


def test_a_fault_on_a_worker_gives_its_message_and_exit_code_and_no_secret(world, run):
    world.shared.log(ROWS, "refused")
    world.provider.script = lambda call: Reply(f"Incorrect API key: {API_KEY}", status=401)

    refused = run()

    assert refused.code == 7
    assert "Traceback" not in refused.err
    assert "openai/judge" in refused.err
    with world.shared.store() as store, store.db.read() as connection:
        kept = [connection.execute(sa.text(f"SELECT * FROM {name}")).all() for name in ("runs", "event_logs")]
    written = [path.read_text() for path in [world.shared.root / ".evalchef/dagster/dagster.yaml"]]
    written += [refused.err, *(str(tuple(row)) for rows in kept for row in rows)]
    written += [worker.log.read_text() for worker in world.workers]
    assert not [text for text in written if "loopback-password" in text or API_KEY in text]

    world.provider.script = judge
    assert world.judge_the_rest() == world.shared.rows


def test_settings_that_a_worker_cannot_load_are_bad_input(world, run):
    world.shared.log(ROWS, "edited")
    world.provider.script = Meeting(world, lambda: (world.shared.root / "evalchef.toml").write_text("[project"))

    refused = run()

    assert refused.code == 2
    assert "evalchef.toml is not valid TOML" in refused.err
    world.configure()
    assert world.judge_the_rest() == world.shared.rows


def test_the_deployed_daemon_launches_runs_on_the_workers(world, tmp_path, monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    program, *arguments = services["daemon"]["command"]
    shutil.copy(DEPLOY / "dagster.yaml", tmp_path)
    with world.shared.store() as store:
        for table in (SAMPLES, JUDGEMENTS):  # as if the day had been missed
            for entry in store.tables.entries(table, [traffic_part(world.shared.first_day)]):
                store.tables.drop(entry)
    world.shared.log(ROWS, "daemon")
    world.provider.script = meeting = Meeting(world)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("EVALCHEF_PROJECT", str(world.shared.root))
    monkeypatch.setenv("DAGSTER_GRPC_TIMEOUT_SECONDS", str(PATIENCE))
    command = [Path(sys.executable).with_name(program), *arguments]

    with dg.DagsterInstance.get() as instance, background(command, tmp_path / "log", cwd=tmp_path):
        earlier = set(instance.get_run_ids())

        def ended():
            return [run for run in instance.get_runs() if run.run_id not in earlier and run.is_finished]

        assert wait_until(ended, "the daemon's run", 2 * PATIENCE)[-1].is_success
    assert meeting.met.is_set()


def test_another_projects_workers_do_not_take_a_step(world, cli):
    other = replace(world.local, name="other", root=world.local.root.with_name("other"))
    other.storage = world.servers.storage()
    other.write(world.servers.cluster(wait_seconds=1)).log(10)

    ended = cli("run", "--project", other.root)

    assert ended.code == 7
    assert 'No worker took "samples"' in ended.err
    assert "evalchef worker" in ended.err


def test_a_broker_that_is_down_is_named_without_its_password(world, run, cli):
    world.configure(broker_url=f"redis://:hunter2-password@127.0.0.1:{free_port()}/0")

    for ended in (run(), cli("worker", "--project", world.shared.root)):
        assert ended.code == 7
        assert "[cluster] broker_url" in ended.err
        assert "hunter2" not in ended.err + ended.out
