"""The Dagster instance that `run` and `up` share, so that every run shows in the UI."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
import yaml

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.loading import PROJECT_VARIABLE, read_text
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.scaffold import TEMPLATES

SETTINGS_FILE = "dagster.yaml"
_STORAGE_VARIABLE = "EVALCHEF_DAGSTER_URL"
# Runs go where every worker can reach them. A step's printed output stays in its worker's log.
_FOR_WORKERS = {
    "storage": {"postgres": {"postgres_url": {"env": _STORAGE_VARIABLE}}},
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
}
# A run that is launched from the UI would otherwise print every event in the terminal of `up`.
_NO_DEBUG_LINES: dict[str, object] = {"python_logs": {"python_log_level": "INFO"}}


def dagster_home(project: Project) -> Path:
    """`DAGSTER_HOME` where it is set; otherwise a folder in the store, with a copy of the project's settings."""
    export_storage_url(project)
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen)
    home = project.state_dir / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    own = project.path(SETTINGS_FILE)
    defaults = _NO_DEBUG_LINES | (_FOR_WORKERS if project.config.cluster else {})
    settings = yaml.safe_dump(defaults | _settings_in(own if own.exists() else TEMPLATES / SETTINGS_FILE))
    staged = home / f"{SETTINGS_FILE}.{uuid.uuid4().hex}"
    staged.write_text(settings, encoding="utf-8")
    staged.replace(home / SETTINGS_FILE)  # another process may be reading it
    return home


def _settings_in(file: Path) -> dict[str, object]:
    try:
        return dict(yaml.safe_load(read_text(file)) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not a YAML file of settings: {error}") from None


@contextmanager
def variables_restored() -> Iterator[None]:
    """Dagster takes the project and its storage from the environment, which a Python caller gets back as it was."""
    before = {name: os.environ.get(name) for name in (PROJECT_VARIABLE, _STORAGE_VARIABLE)}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def export_storage_url(project: Project) -> None:
    """With workers, Dagster keeps its runs beside the project's state. The URL stays out of files and messages."""
    if project.config.cluster and (state_url := project.config.project.state_url):
        url = sa.make_url(state_url.reveal()).set(drivername="postgresql+psycopg2")
        os.environ[_STORAGE_VARIABLE] = url.render_as_string(hide_password=False)
