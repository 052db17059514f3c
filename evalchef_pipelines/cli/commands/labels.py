"""`evalchef label`, `calibrate`, `review` and `rubric`: holding the judge to people's labels."""

import os
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalchef_pipelines import api
from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.cli.common import ByOption, Panel, Threshold, app, emit, progress_bar, until_interrupted
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.wording import count, shorten

if TYPE_CHECKING:
    from evalchef_pipelines.comparison.result import Comparison
    from evalchef_pipelines.decisions.labelling import LabelProgress
    from evalchef_pipelines.judging import Rubric
    from evalchef_pipelines.labels import Item

_ADD_A_JUDGE = "`evalchef rubric draft` writes a rubric from the notes."

label_app = app.group("label", "Draw rows for people to label, and take their labels back.", Panel.TRUST)
rubric_app = app.group("rubric", "Draft and approve the rubric, or try a revision of it.", Panel.TRUST)


@label_app.command()
def plan(
    project: OpenProject,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: .csv or .xlsx.")],
    n: Annotated[
        int | None, typer.Option("--n", min=1, help="Rows; for a comparison, pairs or rows an arm. Default: as needed.")
    ] = None,
    comparison: Annotated[str | None, typer.Option(metavar="NAME", help="Audit this comparison.")] = None,
    diagnostic: Annotated[
        bool, typer.Option("--diagnostic", help="The judge's least sure rows, to debug a rubric. They count nowhere.")
    ] = False,
    disputed: Annotated[
        bool, typer.Option("--disputed", help="The rows on which people disagree, for a third person to settle.")
    ] = False,
    criterion: Annotated[
        str | None, typer.Option(metavar="NAME", help="Measure the judge on this criterion, however rarely it fails.")
    ] = None,
) -> None:
    """Draw rows at random for a person to label. The file shows neither the arm nor the judge's verdict.

    Example: `evalchef label plan --out labels.xlsx --comparison retirement`
    """
    if disputed and (n or comparison or diagnostic or criterion):
        raise InputError("--disputed gives every row that is in dispute. Leave out the other options but --out.")
    if disputed:
        items, nothing, who = project.disputed_labels(out), "No label is in dispute.", " --labeller NAME"
    else:
        items = project.plan_labels(out, n=n, comparison=comparison, diagnostic=diagnostic, criterion=criterion)
        nothing, who = "Every row that could be drawn has a label.", ""
    if comparison and not items:
        found = project.gate(comparison, check_arms=False).cases[0]
        why = found.next_step if found.decision == "BLIND" else "It is settled. To label some all the same, give --n."
        emit({"file": None, "rows": 0}, [f"{found.decision:<7}{comparison} asks for no labels.", f"Next: {why}"])
        return
    if not items:
        emit({"file": None, "rows": 0}, f"{nothing} Next: `evalchef run`.")
        return
    rubric = None if project.stage() in ("label_first", "draft") else project.rubric()
    lines = [
        f"Wrote {len(items):,} rows to {out}.",
        f"Next: {_what_to_fill_in(items, rubric)}, then `evalchef label import {out}{who}`.",
    ]
    if comparison and items[0].round != items[-1].round:
        lines.insert(1, "Work from the top, and import when you like: it may be settled before the last row.")
    emit({"file": out, "rows": len(items), "plans": sorted({item.plan for item in items if item.plan})}, lines)


def _what_to_fill_in(items: "list[Item]", rubric: "Rubric | None") -> str:
    if items[0].kind != "verdict":
        return "fill in each verdict with a, b or same"
    if rubric is None:
        return "fill in each verdict with pass or fail, and say in note what is wrong"
    asked = [name for name in rubric.criteria if any(item.criterion == name for item in items)]
    steps = ["each verdict with pass or fail"] * any(item.criterion is None for item in items)
    for name in asked or rubric.scales:
        scale = rubric.scales.get(name)
        steps.append(f"{name} with {f'a grade from {scale.low} to {scale.high}' if scale else 'pass, fail or n/a'}")
    if not asked and len(rubric.criteria) > 1:
        steps.append("every criterion of an answer that fails")
    return f"fill in {', and '.join(steps)}"


@label_app.command("import")
def import_(
    project: OpenProject,
    file: Annotated[Path, typer.Argument(help="A filled-in plan, or your own labels with an id or text column.")],
    labeller: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who labelled. Default: your login name.")
    ] = None,
    threshold: Threshold = None,
    replace: Annotated[bool, typer.Option("--replace", help="Change this labeller's earlier labels.")] = False,
) -> None:
    """Take labels back, all or none, and update the calibration and the decisions that they bear on.

    Example: `evalchef label import labels.xlsx`
    """
    done = project.import_labels(file, labeller=labeller, threshold=threshold, replace=replace)
    counts, decisions = done.imported, {one.name: one.decision for one in done.decisions}
    lines = [*counts.lines(), done.calibration.describe(), *done.calibration.warnings]
    waiting = {one.comparison.name: one for one in project.label_progress() if one.waiting}
    lines += [f"{one.decision:<7}{one.name}{_nearness(one, waiting.get(one.name))}" for one in done.decisions]
    if name := next(iter(waiting), None):
        lines.append(f"Next: `evalchef label plan --comparison {name} --out FILE` gives its next rows.")
    elif project.stage(done.calibration) in ("label_first", "draft"):
        lines.append(f"Next: {_ADD_A_JUDGE}")
    else:
        lines.append("Next: `evalchef calibrate` has the judge's figures, and `evalchef gate` the decisions.")
    plain = {**vars(counts), "imported": counts.added + counts.changed, "decisions": decisions}
    emit({**plain, "labels_wanted": {one.name: one.labels_wanted for one in done.decisions}}, lines)


def _nearness(found: "Comparison", progress: "LabelProgress | None") -> str:
    if progress:
        beyond = f", and may take about {progress.beyond:,} after that" if progress.beyond else ""
        return f": it asks for {count(progress.waiting, 'more answer')}{beyond}."
    if found.decision == "BLIND":
        return f": no labels are wanted. {found.next_step}"
    return ": settled, so you can stop labelling for it." if found.trust and found.trust.labels else ""


@app.command(rich_help_panel=Panel.TRUST)
def calibrate(
    project: OpenProject,
    file: Annotated[Path | None, typer.Argument(help="A table of verdicts and labels. Default: the project's.")] = None,
    score: Annotated[str, typer.Option(metavar="COL", help="The judge's verdicts.")] = "score",
    human: Annotated[str, typer.Option(metavar="COL", help="People's labels; empty where there is none.")] = "human",
    slices: Annotated[list[str] | None, typer.Option("--slice", metavar="COL", help="Look for errors by this.")] = None,
    threshold: Threshold = None,
    human_threshold: Threshold = None,
    min_kappa: Annotated[float, typer.Option(min=0, max=1, help="With FILE: the agreement to prove.")] = 0.4,
    scale: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="With FILE: the ends of the grades' scale. Default: those seen."),
    ] = None,
    criterion: Annotated[str | None, typer.Option(metavar="NAME", help="Only this criterion of the rubric.")] = None,
) -> None:
    """Show how well the judge agrees with people: in the project, or in any table.

    Example: `evalchef calibrate results.csv --score judge --human label`
    """
    if file and criterion is not None:
        raise InputError(
            "--criterion is for a project. In a file, name a criterion's columns with --score and --human."
        )
    if criterion is not None:
        one = project.calibrate_criterion(criterion)
        emit(one.to_dict(), [*one.lines(), f"Next: {_criterion_step(one.name, one.status)}"])
        return
    if file:
        thresholds = {"threshold": threshold, "human_threshold": human_threshold, "scale": scale}
        found = api.calibrate_file(file, score=score, human=human, slice=slices, min_kappa=min_kappa, **thresholds)
        more = "label more rows, picked at random."
    else:
        found, config = project.calibrate(), project.config
        more = "`evalchef label plan --out labels.csv`, or `evalchef review`."
        if found.disputed:
            more = "settle the disputed labels."
        if not (config.judge or config.checks):
            more = "`evalchef gate`. This project has no [judge], so there is nothing to calibrate."
            if found.warnings:
                more = _ADD_A_JUDGE
    steps = {
        "trusted": "use it. Still label some rows of each comparison, since a judge can favour one arm.",
        "unproven": more,
        "untrusted": "`evalchef rubric align`; or revise the rubric, and try that with `evalchef rubric diff FILE`.",
    }
    step = steps["untrusted" if found.revoked else found.status]
    short = found.untrusted_criteria or [one.name for one in found.criteria if one.status != found.status == "trusted"]
    if short and found.status != "untrusted" and not found.revoked:
        step = _criterion_step(short[0], found.status_of(short[0]))
    emit(found.to_dict(), [*found.lines(), f"Next: {step}"])


def _criterion_step(name: str, status: str) -> str:
    steps = {
        "trusted": "use it. Keep marking this criterion in each week's labels, since they expire.",
        "unproven": f"`evalchef label plan --criterion {shlex.quote(name)} --out labels.csv` measures it on {name}.",
        "untrusted": f"reword {name} in a copy of the rubric, and try that with `evalchef rubric diff FILE`.",
    }
    return steps[status]


@app.command(rich_help_panel=Panel.TRUST)
def review(
    project: OpenProject,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 3001,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Off loopback, visitors need the token.")
    ] = "127.0.0.1",
    names: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A further host name, such as a proxy's. Can be repeated."),
    ] = None,
    open_page: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Serve a page to label answers, confirm mined cases and see the overview.

    Set EVALCHEF_REVIEW_TOKEN to choose the token. Example: `evalchef review --open`
    """
    import webbrowser

    from evalchef_pipelines.review import start_in_background
    from evalchef_pipelines.review.access import TOKEN_VARIABLE

    with until_interrupted(), start_in_background(project, port, host=host, names=names or ()) as url:
        lines = [f"The review page is at {url}"]
        if os.environ.get(TOKEN_VARIABLE):
            lines.append(f"Add ?token= and the value of {TOKEN_VARIABLE} to that link.")
        elif "?" in url:
            lines.append("Anyone who has that link can read your users' text and give labels.")
        emit({"url": url}, [*lines, "Next: open it and choose Label. Stop with Ctrl-C."])
        if open_page:
            webbrowser.open(url)
        while True:
            time.sleep(60)


@rubric_app.command()
def approve(project: OpenProject, by: ByOption = None) -> None:
    """Approve the rubric as it stands. Any later edit needs a new approval.

    Example: `evalchef rubric approve --by "$USER"`
    """
    done = project.approve_rubric(by)
    approval, pin = done.approval, done.pin
    lines = [
        f"Rubric {approval.hash[:12]} is approved by {approval.by}. Criteria: {', '.join(pin.criteria)}.",
        *done.notes,
        "Next: commit approvals.json, then `evalchef run --dry-run` shows what judging will cost.",
    ]
    emit({**vars(approval), "criteria": pin.criteria, "pin": pin.id, "notes": done.notes}, lines)


@rubric_app.command()
def diff(project: OpenProject, file: Annotated[Path, typer.Argument(help="The revised rubric.")]) -> None:
    """Score a revised rubric on the rows that people have labelled. It is paid for, under the caps.

    Example: `evalchef rubric diff rubrics/quality-v2.md`
    """
    with progress_bar("Judging") as progress:
        found = project.diff_rubric(file, progress=progress)
    lines = found.lines()
    for what, rows in (("fixed", found.fixed), ("broken", found.broken)):
        lines += [f"  {what:<7}{row['label_id']}  {shorten(row['output'])}" for row in rows[:10]]
    emit(found.to_dict(), [*lines, "Next: to adopt it, copy it over the rubric, then `evalchef rubric approve`."])


@rubric_app.command()
def draft(
    project: OpenProject,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the rubric, if it is still as `init` wrote it.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who writes it. Default: that of [failures], or the judge.")
    ] = None,
    prompt: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your app's system prompt. Default: the one in the logs.")
    ] = None,
) -> None:
    """Draft a rubric from the failure modes and notes, or from the system prompt and some answers.

    Example: `evalchef rubric draft --model openai/gpt-6-luna`
    """
    found = project.draft_rubric(out, model=model, prompt=prompt)
    emit(found.to_dict(), found.lines())


@rubric_app.command()
def align(
    project: OpenProject,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Who words it. Default: the judge.")] = None,
) -> None:
    """Propose examples and wording from disagreements with people, and test them on other labels. It is paid for.

    Example: `evalchef rubric align`
    """
    with progress_bar("Judging") as progress:
        found = project.align_rubric(model=model, progress=progress)
    emit(found.to_dict(), found.lines())
