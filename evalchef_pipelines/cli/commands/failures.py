"""`evalchef failures`."""

from pathlib import Path
from typing import Annotated

import typer

from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.cli.common import Panel, app, emit
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.wording import count


@app.command(rich_help_panel=Panel.IMPROVE)
def failures(
    project: OpenProject,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the commonest modes.")] = None,
    arm: Annotated[str | None, typer.Option(metavar="NAME", help="Only this arm's answers.")] = None,
    comparison: Annotated[str | None, typer.Option(metavar="NAME", help="What grew in this comparison.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the modes to a sheet, to rename, merge and drop them.")
    ] = None,
    edited: Annotated[Path | None, typer.Option("--import", metavar="FILE", help="Take that sheet back.")] = None,
    to_criterion: Annotated[str | None, typer.Option(metavar="MODE", help="Add this mode to the rubric.")] = None,
    to_cases: Annotated[
        str | None, typer.Option(metavar="MODE", help="Add its requests to the suite, or write them to --out.")
    ] = None,
) -> None:
    """Rank the ways in which answers fail, with rates and examples. It spends only if [failures] names a model.

    Example: `evalchef failures --top 5`
    """
    if sum(map(bool, (edited, to_criterion, to_cases))) > 1:
        raise InputError("Give one of --import, --to-criterion and --to-cases at a time.")
    if to_criterion:
        name = project.mode_to_criterion(to_criterion)
        emit({"criterion": name}, f'The rubric now has "{name}". Next: read it, then `evalchef rubric approve`.')
        return
    if to_cases:
        cases = [case.case_id for case in project.mode_to_cases(to_cases, out)]
        step = "Next: give them their right answers, then `evalchef run`."
        emit({"cases": cases, "file": out}, f"{out or 'The suite'} now has {count(len(cases), 'case')} of it. {step}")
        return
    lines = [f"{count(len(project.import_modes(edited)), 'mode')} changed."] if edited else []
    found = project.failures(top=top, arm=arm, comparison=comparison)
    step = "`evalchef review` has their answers, and lets you rename, merge and drop them."
    if out:
        project.failure_modes(out)
        step = f"edit {out}, then `evalchef failures --import {out}`."
    elif not found.modes:
        step = "`evalchef run`, or label with `evalchef review` and say what is wrong."
    emit(found.to_dict(), [*lines, *found.lines(), f"Next: {step}"])
