"""A Celery worker for one project: it takes Dagster's steps, and shards of judging."""

import logging
import os
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import Task
from dagster_celery.tasks import create_task

from evalchef_pipelines.cluster.broker import celery_app
from evalchef_pipelines.cluster.executor import forget_loaded_jobs
from evalchef_pipelines.cluster.shards import TASK, judge_shard
from evalchef_pipelines.cluster.tickets import Ticket
from evalchef_pipelines.config import Project
from evalchef_pipelines.config.loading import PROJECT_VARIABLE
from evalchef_pipelines.store.database import connect, state_address
from evalchef_pipelines.store.locks import Locks
from evalchef_pipelines.store.spaces import in_its_space


def serve_steps(project: Project, slots: int, on_start: Callable[[str], None]) -> None:
    """Runs until it is told to end. Each slot is a process, which does one step or shard at a time."""
    os.environ.update({PROJECT_VARIABLE: str(project.root), "DAGSTER_DISABLE_TELEMETRY": "1"})
    logging.getLogger("celery").setLevel(logging.INFO)  # only it: others would log every request, with its URL

    class Ticketed(Task):  # type: ignore[misc]
        def __call__(self, *arguments: Any, **keywords: Any) -> None:
            forget_loaded_jobs()
            db = connect(state_address(in_its_space(project)))
            try:
                Ticket(self.app, Locks(db), self.request.id).work(partial(self.run, *arguments, **keywords))
            finally:
                db.engine.dispose()

    def shard(*arguments: Any) -> object:
        return judge_shard(project.root, *arguments)

    with celery_app(project) as app:
        create_task(app, base=Ticketed)
        app.task(name=TASK, base=Ticketed)(shard)
        name = f"evalchef-{os.getpid()}@{socket.gethostname()}"
        on_start(name)
        options = ["--hostname", name, "--concurrency", str(slots), "--loglevel", "WARNING"]
        app.worker_main(["--quiet", "worker", *options, "--without-gossip", "--without-mingle", "--without-heartbeat"])
