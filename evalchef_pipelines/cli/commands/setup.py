"""`evalchef demo`, `init`, `packs` and `doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from evalchef_pipelines import api
from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.cli.common import Panel, app, columns, emit, note
from evalchef_pipelines.wording import shorten


@app.command(rich_help_panel=Panel.START)
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to build it.")] = Path("evalchef-demo"),
    agent: Annotated[bool, typer.Option("--agent", help="A tool-using agent, whose new prompt makes it loop.")] = False,
) -> None:
    """Build a sample project and run the whole pipeline on it, with no key and no network.

    Example: `evalchef demo`
    """
    from evalchef_pipelines.demo.tour import run_agent_demo, run_demo

    shown = (run_agent_demo if agent else run_demo)(folder, note)
    emit(shown.to_dict(), shown.lines())


@app.command(rich_help_panel=Panel.START)
def init(
    project: OpenProject,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: this folder.")] = None,
    task: Annotated[
        str | None,
        typer.Option("--pack", "--task", metavar="NAME", help="The kind of task, or a folder. Default: by your data."),
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="SOURCE", help="Your data: a file, a pattern or a database URL.")
    ] = None,
    table: Annotated[str | None, typer.Option(help="The table, when the database has several.")] = None,
    as_suite: Annotated[
        bool, typer.Option("--suite", help="Read SOURCE as a fixed test set, even though its rows have times.")
    ] = False,
    skill: Annotated[
        bool, typer.Option("--skill", help="Write a skill file for coding agents. In an existing project, only that.")
    ] = False,
) -> None:
    """Start a project, on example cases or on your own data.

    Example: `evalchef init --from postgresql://reader@localhost/app --table answers`
    """
    if source is None and (table is not None or as_suite):
        raise typer.BadParameter("--table and --suite say how to read --from SOURCE. Add that.")
    new = api.init(folder or project.folder, task=task, source=source, table=table, suite=as_suite, skill=skill)
    root, written, survey = new.folder, new.files, new.survey
    if "evalchef.toml" not in written:
        emit({"project": root, "files": written}, f"Wrote {written[0]}. Next: commit it.")
        return
    lines = [f"Wrote {', '.join(written)} in {root}."]
    if survey:
        lines.append(f"\nRead as [{survey.section}]. Correct any column that is wrong in evalchef.toml.")
        for number, row in enumerate(survey.shown(), 1):
            cells = [[shorten(cell) for cell in line] for line in row]
            lines += ["", *columns((f"Row {number}", "Your column", "Value"), cells)]
        lines += ["", *survey.notes, ""] if survey.notes else [""]
    steps = ["" if root == Path.cwd() else f"in {root}, "]
    steps += ["edit rubrics/quality.md, then `evalchef rubric approve`, "] * new.is_judged
    lines.append(f"Next: {''.join(steps)}`evalchef doctor`, then `evalchef run`.")
    if survey and new.is_judged:
        lines.append("Not sure what the rubric should say? Label first, with `evalchef review`.")
    emit({"project": root, "files": written, **(vars(survey) if survey else {})}, lines)


@app.command(rich_help_panel=Panel.START)
def doctor(project: OpenProject) -> None:
    """Check the settings, the source, prices, keys and approvals, without spending.

    Example: `evalchef doctor`
    """
    report = project.doctor()
    emit(report.to_dict(), report.lines(), report.exit_code)


packs_app = app.group("packs", "The kinds of task that a project can start from.", Panel.START)


@packs_app.command("list")
def list_(project: OpenProject) -> None:
    """List the packs in this folder's packs/, on EVALCHEF_PACKS, installed, and built in.

    Example: `evalchef packs list`
    """
    found = api.packs(project.folder)
    rows = [(one.manifest.name, one.manifest.version, shorten(one.manifest.description)) for one in found.packs]
    lines = [*columns(("Pack", "Version", "For"), rows), *found.faults, "Next: `evalchef init --pack NAME`."]
    emit(found.to_dict(), lines)
