"""`evalchef status`, `reliability`, `alerts`, `sql`, `history` and `contract`."""

import json
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from evalchef_pipelines import api
from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.cli.common import (
    Commands,
    Panel,
    Threshold,
    app,
    columns,
    emit,
    wants_json,
    with_shared_options,
)
from evalchef_pipelines.errors import ExitCode, InputError
from evalchef_pipelines.wording import shorten

_MOST_ROWS_SHOWN = 200


@app.command(rich_help_panel=Panel.INSPECT)
def status(
    project: OpenProject,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print in Prometheus' text format.")] = False,
) -> None:
    """Show spend, halt, pending work, calibration and decisions.

    Example: `evalchef status --json`
    """
    found = project.status()
    if prometheus:
        from evalchef_pipelines.sinks.prometheus import exposition

        emit(found.to_dict(), exposition(found).rstrip("\n"))
    else:
        emit(found.to_dict(), found.lines())


@app.command(rich_help_panel=Panel.INSPECT)
def reliability(
    project: OpenProject,
    file: Annotated[Path | None, typer.Argument(help="A table, one row a run. Default: the project's.")] = None,
    score: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A column, metric, check or criterion. Default: the verdict, or score."),
    ] = None,
    threshold: Threshold = None,
    item: Annotated[str, typer.Option(metavar="COL", help="With FILE: what the runs of one task share.")] = "item",
    arm: Annotated[str | None, typer.Option(metavar="COL", help="With FILE: which version answered.")] = None,
    conversation: Annotated[str | None, typer.Option(metavar="COL", help="With FILE: groups related rows.")] = None,
) -> None:
    """Show pass^k, the chance that k runs of one item all pass: in the project, or in any table.

    Example: `evalchef reliability --score reward`
    """
    if file:
        names = {"item": item, "score": score or "score", "arm": arm, "conversation": conversation}
        found = api.reliability_file(file, threshold=threshold, **names)
    elif arm or conversation or item != "item":
        raise InputError("--item, --arm and --conversation name columns of FILE. A project has them in evalchef.toml.")
    else:
        found = project.reliability(score, threshold=threshold)
    emit(found.to_dict(), found.lines())


@app.command(rich_help_panel=Panel.RUN)
def alerts(
    project: OpenProject,
    test: Annotated[bool, typer.Option("--test", help="Send a test message to every channel.")] = False,
) -> None:
    """Send any alert that is due. From cron, it notices when the daemon itself has stopped.

    Example: `evalchef alerts --test`
    """
    done = project.send_alerts(test=test)
    lines = [f"Sent {done.sent} alerts.", *done.faults, "Next: `evalchef history --kind alert` lists what was sent."]
    emit(vars(done), lines, ExitCode.UNAVAILABLE if done.faults else 0)


@app.command(rich_help_panel=Panel.INSPECT)
def sql(
    project: OpenProject,
    query: Annotated[str, typer.Argument(help="One SELECT, in DuckDB's SQL.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows as CSV, XLSX or Parquet.")] = None,
) -> None:
    """Query samples, judgements, criteria, quality, labels, calibrations, decisions and spend.

    Example: `evalchef sql "SELECT arm, avg(passed::int) FROM judgements GROUP BY arm"`
    """
    import polars as pl

    frame = project.sql(query, out)
    if out:
        emit({"file": out, "rows": len(frame)}, f"Wrote {len(frame):,} rows to {out}.")
        return
    # DuckDB sums integers into decimals, which JSON would otherwise hold as text.
    whole = [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Decimal) and not dtype.scale]
    frame = frame.cast(dict.fromkeys(whole, pl.Int128)).cast({pl.selectors.decimal(): pl.Float64})
    frame = frame.with_columns(pl.selectors.binary().bin.encode("hex"))
    cells = ([shorten(cell) for cell in row] for row in frame.head(_MOST_ROWS_SHOWN).iter_rows())
    lines = columns(frame.columns, cells)
    if len(frame) > _MOST_ROWS_SHOWN:
        lines.append(f"These are {_MOST_ROWS_SHOWN} of {len(frame):,} rows. --json gives them all.")
    emit(json.loads(frame.write_json()) if wants_json.get() else None, lines)


@app.command(rich_help_panel=Panel.INSPECT)
def export(
    project: OpenProject,
    to: Annotated[str | None, typer.Option(metavar="URL", help="A database or a folder. Default: each export.")] = None,
) -> None:
    """Write the result tables to your warehouse or bucket. It writes only what has changed.

    Example: `evalchef export --to duckdb:///bi.duckdb`
    """
    done = project.export(to)
    emit(done.to_dict(), [*done.lines(), "Next: join `judgements` to your logs on id."])


history_app = Commands(invoke_without_command=True)
app.add_typer(history_app, name="history", rich_help_panel=Panel.INSPECT)


@history_app.callback()
@with_shared_options
def history(
    project: OpenProject,
    context: typer.Context,
    kind: Annotated[str | None, typer.Option(help="Only one kind, such as decision, approval, swap or halt.")] = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N.")] = None,
) -> None:
    """Show the append-only record of approvals, decisions, swaps and halts.

    Example: `evalchef history --kind decision --last 10`
    """
    if context.invoked_subcommand:
        return
    events, zone = project.history(kind, last=last), ZoneInfo(project.config.project.timezone)
    rows = [
        (event.id, f"{event.at.astimezone(zone):%Y-%m-%d %H:%M}", event.kind, event.subject, _in_brief(event.detail))
        for event in events
    ]
    lines = (
        columns(["id", "when", "what", "subject", "detail"], rows) if rows else ["Nothing yet. Next: `evalchef run`."]
    )
    emit([event.to_dict() for event in events], lines)


@history_app.command()
def diff(
    project: OpenProject,
    name: Annotated[str | None, typer.Argument(help="The comparison. Default: the one decided last.")] = None,
    before: Annotated[int | None, typer.Option(metavar="ID", help="An attempt, by its id in `history`.")] = None,
    after: Annotated[int | None, typer.Option(metavar="ID", help="A later one. Default: the last.")] = None,
) -> None:
    """Show what changed between two attempts at a comparison. Default: its last two.

    Example: `evalchef history diff retirement`
    """
    found = project.history_diff(name, before=before, after=after)
    lines = [
        f"{found.after.subject}: inputs that changed: {', '.join(found.inputs_changed) or 'only rows or labels'}.",
        *columns(["", f"attempt {found.before.id}", f"attempt {found.after.id}"], found.changes),
        "Next: `evalchef memo` shows the latest in full.",
    ]
    emit(found.to_dict(), lines)


def _in_brief(detail: dict[str, object]) -> str:
    plain = {name: value for name, value in detail.items() if isinstance(value, str | int | float)}
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}" for name, value in plain.items()
    )


@app.command(rich_help_panel=Panel.INSPECT)
def contract(project: OpenProject) -> None:
    """Print every command, flag and exit code as JSON, for scripts and coding agents.

    Example: `evalchef contract | jq '.commands[].name'`
    """
    from evalchef_pipelines.cli.contract import contract

    described = contract()
    emit(described, json.dumps(described, indent=2))
