"""`evalchef run`, `up` and `backfill approve`; `move` and `worker`, for several machines."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from evalchef_pipelines import api
from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.cli.common import ByOption, Panel, app, emit, note, progress_bar, until_interrupted

backfill_app = app.group("backfill", "Let a costly backfill start.", Panel.RUN)

_DAY = ["%Y-%m-%d"]
_STATE_VARIABLE = "EVALCHEF_STATE_URL"


@app.command(rich_help_panel=Panel.RUN)
def run(
    project: OpenProject,
    first: Annotated[
        datetime | None, typer.Option("--from", formats=_DAY, metavar="DAY", help="The first day. Default: start.")
    ] = None,
    last: Annotated[
        datetime | None, typer.Option("--to", formats=_DAY, metavar="DAY", help="The last day. Default: yesterday.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print calls and dollars. Calls no model; reads up to 1 GB of BigQuery.")
    ] = False,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Judge only N rows, as a trial.")] = None,
    fresh: Annotated[list[str] | None, typer.Option(metavar="ARM", help="Ask this arm again, past the cache.")] = None,
) -> None:
    """Bring everything up to date, from your logs to the memos.

    It exits 0 whatever it decided; `gate` gives the decision. Days named with --from are read and judged again even
    if they were finished. Example: `evalchef run --dry-run`, then `evalchef run`
    """
    if dry_run:
        plan = project.estimate(first, last, limit=limit)
        emit(plan.to_dict(), [*plan.lines(), "Next: run this without --dry-run. It stops at your caps."])
        return
    with progress_bar("Judging") as progress:
        summary = project.run(first, last, limit=limit, fresh=fresh or (), check=False, progress=progress)
    for line in summary.problems():
        note(line)
    emit(summary.to_dict(), summary.lines(), summary.exit_code)


@app.command(rich_help_panel=Panel.RUN)
def up(
    project: OpenProject,
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR]...", help="Several projects, to serve together.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The Dagster UI's port.")] = 3000,
    review_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The review page's port. 0 takes any free one.")
    ] = 3001,
) -> None:
    """Start the Dagster UI, its daemon and the review page on loopback, with schedules and sensors on.

    Example: `evalchef up --port 3000`
    """
    from evalchef_pipelines.review import start_in_background

    first, *others = [api.open(folder, notify=note) for folder in folders or ()] or [project]
    with (
        until_interrupted(),
        first.daemon(port, review_port, others=others) as serve,
        start_in_background(first, review_port, others=others) as review_url,
    ):
        url = f"http://127.0.0.1:{port}"
        lines = [f"Starting. Dagster's UI will be at {url}", f"The review page is at {review_url}"]
        lines.append("Next: leave this running, and label on the review page when asked. Stop with Ctrl-C.")
        emit({"url": url, "review_url": review_url}, lines)
        serve(review_url)


@backfill_app.command()
def approve(project: OpenProject, by: ByOption = None) -> None:
    """Let earlier days be judged again under the new judge. The caps still hold.

    Example: `evalchef backfill approve`
    """
    backfill = project.approve_backfill(by)
    next_step = "Next: the daemon starts it by itself. Without one, run `evalchef run`."
    emit(backfill.to_dict(), [backfill.describe(), f"Approved by {backfill.approved_by}.", next_step])


@app.command(rich_help_panel=Panel.RUN)
def move(
    project: OpenProject,
    state_url: Annotated[
        str,
        typer.Option(
            metavar="URL", envvar=_STATE_VARIABLE, help="A Postgres database, which other projects may share."
        ),
    ],
    tables_url: Annotated[
        str, typer.Option(metavar="URL", help="s3://bucket/folder: empty, or that of those projects.")
    ],
) -> None:
    """Copy this project's state to Postgres and its tables to S3, and check the copy. The original stays whole.

    Example: `evalchef move --state-url postgresql://evalchef@db/evalchef --tables-url s3://evals/support-bot`
    """
    with progress_bar("Copying") as progress:
        moved = project.move(state_url, tables_url, progress=progress)
    # The URL may hold a password, so the file names a variable.
    settings = {"state_url": f"${{{_STATE_VARIABLE}}}", "tables_url": tables_url}
    lines = [
        f"Copied {sum(moved.rows.values()):,} rows and {moved.files:,} files ({moved.bytes / 1e6:,.1f} MB), "
        "and read them all back. The original is unchanged.",
        "Next: before any other run, put these lines under [project] in evalchef.toml:",
        "",
        *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()),
        "",
        f"Then export {_STATE_VARIABLE} as the Postgres URL, and check with `evalchef status`.",
    ]
    emit({**vars(moved), "settings": settings}, lines)


@app.command(rich_help_panel=Panel.RUN)
def worker(
    project: OpenProject,
    slots: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Steps or shards at once: one a core.")] = 1,
) -> None:
    """Take steps and shards of judging for a project that has [cluster]. Start as many as you like, on any machine.

    Example: `evalchef worker --slots 2`
    """

    def on_start(name: str) -> None:
        text = f"Starting {name}. Stop with Ctrl-C. Next: `evalchef run` or `evalchef up`, here or on another machine."
        emit({"worker": name, "slots": slots}, text)

    project.worker(slots, on_start=on_start)
