"""`evalchef up`: Dagster's UI and daemon, on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from evalchef_pipelines.config import Project, load_project
from evalchef_pipelines.config.loading import PROJECT_VARIABLE
from evalchef_pipelines.config.monitoring import REVIEW_URL_VARIABLE
from evalchef_pipelines.definitions import PROJECTS_VARIABLE, built_in_settings
from evalchef_pipelines.errors import EvalChefError, InputError, UnavailableError
from evalchef_pipelines.runner.instance import dagster_home
from evalchef_pipelines.scaffold import TEMPLATES
from evalchef_pipelines.store import Store

HOST = "127.0.0.1"
_SECONDS_BETWEEN_LOOKS = 2
_SECONDS_BETWEEN_EDITS = 5
_LONGEST_PREFIX = 40


def require_free_port(port: int, flag: str) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Name another with {flag}.") from None


@contextmanager
def only_daemon(store: Store) -> Iterator[None]:
    """Two daemons on one instance would each launch the same runs."""
    with store.locks.try_hold("up") as taken:
        if not taken:
            raise InputError(f"`evalchef up` is already running for {store.project.root}. Use that one, or stop it.")
        yield


def key_prefixes(projects: Sequence[Project]) -> dict[str, str]:
    """Each project's folder, under the prefix of its definitions: its name or, where two share one, its folder's."""
    for project in projects:
        if project.config.cluster:
            raise InputError(f"{project.root} has [cluster], and a worker serves one project. Give it its own `up`.")
    for names in ([one.config.project.name for one in projects], [one.root.name for one in projects]):
        prefixes = [re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_PREFIX] for name in names]
        if all(prefixes) and len(set(prefixes)) == len(projects):
            return {prefix: str(project.root) for prefix, project in zip(prefixes, projects, strict=True)}
    raise InputError("Dagster tells the projects apart by [project] name. Give each its own, in letters and digits.")


def serve(projects: Sequence[Project], port: int, notify: Callable[[str], None], review_url: str = "") -> None:
    """Runs until it is interrupted. Alerts link to `review_url`, less its token."""
    with suppress(KeyboardInterrupt):
        while True:
            projects = _serve_until_reload(projects, port, notify, review_url.partition("?")[0])
            notify("A project's assets, calendar or cluster changed. Loading them again.")


def _serve_until_reload(
    projects: Sequence[Project], port: int, notify: Callable[[str], None], review_url: str
) -> list[Project]:
    """The first project's dagster.yaml and history of runs serve them all."""
    project, *others = projects
    workspace = project.path("workspace.yaml")
    command = [sys.executable, "-W", "ignore", "-m", "dagster", "dev", "--host", HOST, "--port", str(port)]
    command += ["--log-level", "warning"]  # or every idle tick prints two lines
    command += ["--workspace", str(workspace if workspace.exists() and not others else TEMPLATES / workspace.name)]
    home = dagster_home(project)
    settings = {PROJECT_VARIABLE: str(project.root), "DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
    settings[REVIEW_URL_VARIABLE] = review_url
    settings[PROJECTS_VARIABLE] = json.dumps(key_prefixes(projects)) if others else ""
    with subprocess.Popen(command, cwd=home, env=os.environ | settings, stdout=sys.stderr) as dagster:
        try:
            while not _is_listening(port):
                _wait_a_moment(dagster)
            notify(f"Dagster is ready at http://{HOST}:{port}")
            return _wait_for_reload(projects, dagster)
        finally:
            dagster.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _wait_a_moment(dagster: "subprocess.Popen[bytes]", seconds: float = _SECONDS_BETWEEN_LOOKS) -> None:
    time.sleep(seconds)  # `wait` would wake twenty times a second
    if (code := dagster.poll()) is not None:
        raise UnavailableError(f"Dagster stopped with exit code {code}. Its log is above.")


def _wait_for_reload(projects: Sequence[Project], dagster: "subprocess.Popen[bytes]") -> list[Project]:
    built_in = [built_in_settings(project.config) for project in projects]
    while True:
        _wait_a_moment(dagster, _SECONDS_BETWEEN_EDITS)
        edited = list(map(_as_edited, projects))
        if edited != list(projects) and [built_in_settings(project.config) for project in edited] != built_in:
            return edited


def _as_edited(project: Project) -> Project:
    try:
        return load_project(project.root)
    except EvalChefError:  # a half-finished edit; the sensors report it
        return project
