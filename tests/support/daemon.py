"""`evalchef up` as a user starts it, in a process group of its own, and its UI's GraphQL API."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.servers import free_port, is_listening, wait_until

# Only a failing test waits this long. A run takes seconds on an idle machine, and minutes on a crowded one.
PATIENCE = 900
DG = str(Path(sys.executable).with_name("dg"))
_LOCATION = {"repositoryLocationName": "evalchef", "repositoryName": "__repository__"}
_SLOW_MACHINE = {f"DAGSTER_{name}GRPC_TIMEOUT_SECONDS": str(PATIENCE) for name in ("", "SENSOR_", "SCHEDULE_")}
_QUICK_TICKS = {"EVALCHEF_SENSOR_SECONDS": "10"}


class Daemon:
    def __init__(self, root, folders=(), dg_location=None):
        """With `dg_location`, it is `dg dev` on the user's own Dagster project of that name."""
        self._location = _LOCATION | ({"repositoryLocationName": dg_location} if dg_location else {})
        self.port, self.review_port, self.log = free_port(), free_port(), root / "up.log"
        self._client = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]  # as `evalchef up &` in a script leaves it
        if dg_location:
            command += [DG, "dev", "--port", str(self.port)]
        else:
            command += [sys.executable, "-m", "evalchef_pipelines", "up", *folders, "--port", str(self.port)]
            command += ["--review-port", str(self.review_port)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command,
                cwd=root,
                env=os.environ | _SLOW_MACHINE | _QUICK_TICKS,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_for(self, condition, what):
        def is_met():
            assert self.process.poll() is None, "`evalchef up` stopped"
            return condition() or time.sleep(2)  # each look costs the UI some CPU

        return wait_until(is_met, what, PATIENCE)

    def ask(self, query, **variables):
        url = f"http://127.0.0.1:{self.port}/graphql"
        reply = self._client.post(url, json={"query": query, "variables": variables}, timeout=PATIENCE).json()
        assert "errors" not in reply, reply
        [answer] = reply["data"].values()
        return answer

    def runs(self):
        """Oldest first, each with its `id`, `status` and `tags`."""
        found = self.ask("{ runsOrError { ... on Runs { results { id status tags { key value } } } } }")["results"]
        return [run | {"tags": {tag["key"]: tag["value"] for tag in run["tags"]}} for run in reversed(found)]

    def status_of(self, run_id):
        return next(run["status"] for run in self.runs() if run["id"] == run_id)

    def last_ticks(self):
        """Each sensor's latest finished tick."""
        query = """query($selector: RepositorySelector!) { sensorsOrError(repositorySelector: $selector) {
            ... on Sensors { results { name sensorState {
                ticks(limit: 1, statuses: [SKIPPED, SUCCESS, FAILURE]) { status skipReason } } } } } }"""
        sensors = self.ask(query, selector=self._location).get("results", [])
        return {sensor["name"]: tick for sensor in sensors for tick in sensor["sensorState"]["ticks"]}

    def skip_reason(self, sensor):
        return self.last_ticks().get(sensor, {}).get("skipReason") or ""

    def materialize(self, asset, day=None):
        """As the UI's button does. Gives the run's id."""
        query = """mutation($run: ExecutionParams!) { launchRun(executionParams: $run) {
            __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
        selector = {**self._location, "jobName": "__ASSET_JOB", "assetSelection": [{"path": asset.split("/")}]}
        tags = [{"key": "dagster/partition", "value": str(day)}] if day else []
        launched = self.ask(query, run={"selector": selector, "executionMetadata": {"tags": tags}})
        assert "run" in launched, launched
        return launched["run"]["id"]

    def backfill(self, asset, days):
        """As the UI's dialog does. Gives the backfill's id."""
        query = """mutation($what: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $what) {
            __typename ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }"""
        launched = self.ask(query, what={"assetSelection": [{"path": [asset]}], "partitionNames": list(map(str, days))})
        assert "backfillId" in launched, launched
        return launched["backfillId"]

    def status_of_backfill(self, backfill_id):
        query = """query($id: String!) { partitionBackfillOrError(backfillId: $id) {
            ... on PartitionBackfill { status } } }"""
        return self.ask(query, id=backfill_id)["status"]

    def kill(self):
        """`kill -9` on `up`, the daemon, the UI and any run."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def up(root, *folders, dg_location=None):
    daemon = Daemon(root, folders, dg_location)
    try:
        daemon.wait_for(lambda: is_listening(daemon.port), "the UI")
        yield daemon
    except BaseException:
        print(daemon.log.read_text("utf-8")[-20_000:])
        raise
    finally:
        if daemon.process.returncode != -signal.SIGKILL:
            daemon.kill()
