"""`evalchef ladder`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from evalchef_pipelines import api
from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.cli.common import Panel, app, columns, emit
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.wording import bracketed

if TYPE_CHECKING:
    from evalchef_pipelines.ladder.cross_validation import Ladder
    from evalchef_pipelines.ladder.project import Adoption, ProjectLadder


@app.command(rich_help_panel=Panel.TRUST)
def ladder(
    project: OpenProject,
    file: Annotated[Path | None, typer.Argument(help="A table with `output` and verdicts, for no project.")] = None,
    score: Annotated[str, typer.Option(metavar="COL", help="In FILE, the judge's verdict.")] = "score",
    conversation: Annotated[str | None, typer.Option(metavar="COL", help="In FILE, what groups the rows.")] = None,
    embeddings: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Add a rung on `minilm`, or on a litellm embedding model.")
    ] = None,
    fine_tune: Annotated[bool, typer.Option("--fine-tune", help="Add a fine-tuned encoder. It takes minutes.")] = False,
    encoder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The encoder to fine-tune: a Hugging Face model or a folder.")
    ] = None,
    human: Annotated[str | None, typer.Option(metavar="COL", help="In FILE, people's verdicts.")] = None,
    adopt: Annotated[
        Literal["length", "keyword", "words", "characters", "embeddings", "fine_tuned"] | None,
        typer.Option(help="Make this rung the first tier."),
    ] = None,
    bound: Annotated[float, typer.Option(help="The agreement that an adopted rung must show on held-out rows.")] = 0.98,
    audit: Annotated[float, typer.Option(help="The share of its rows that the judge still decides.")] = 0.1,
    rows: Annotated[int, typer.Option(min=30, max=100_000, help="How many judged rows to use at most.")] = 5_000,
) -> None:
    """Find the cheapest scorer that matches the judge, and adopt it for the easy rows. It calls no judge.

    Example: `evalchef ladder`, then `evalchef ladder --adopt words`
    """
    if file and adopt:
        raise InputError("A first tier learns from a project's own verdicts. Leave out FILE, or --adopt.")
    if human and not file:
        raise InputError("--human names a column of FILE. In a project, `evalchef calibrate` uses people's labels.")
    options: dict[str, Any] = {
        "embeddings": embeddings,
        "encoder": encoder,
        "bound": bound,
        "audit": audit,
        "rows": rows,
    }
    if file:
        found = api.ladder_file(
            file, score=score, conversation=conversation, human=human, fine_tune=fine_tune, project=project, **options
        )
        step = "Next: in a project, `evalchef ladder --adopt RUNG` makes a rung the first tier."
        emit(found.to_dict(), [*_table(found), step])
    elif adopt:
        _show_adoption(project.adopt_tier(adopt, **options))
    else:
        _show_ladder(project.ladder(fine_tune=fine_tune, **options), has_traffic=bool(project.config.traffic))


def _show_ladder(result: "ProjectLadder", has_traffic: bool) -> None:
    found, usd, in_use = result.ladder, result.judge_usd_per_1000, result.first_tier
    lines = [*_table(found), f"The judge costs ${usd:,.4f} for 1,000 rows.", *(_use_lines(in_use) if in_use else [])]
    if usd and has_traffic:
        best = max(found.rungs, key=lambda step: step.calls_saved)
        rung = found.match.rung if found.match else best.rung if best.calls_saved else "words"
        lines.append(f"Next: `evalchef ladder --adopt {rung}` tests whether it can take the rows that it is sure of.")
    else:
        lines.append("Next: a first tier has nothing to save here. `evalchef calibrate` checks the judge itself.")
    emit({**found.to_dict(), "judge_usd_per_1000": usd, "first_tier": in_use}, lines)


def _table(found: "Ladder") -> list[str]:
    rows = [
        (
            step.rung,
            bracketed(step.agreement, ".1%"),
            bracketed(step.kappa, "z.2f"),
            *([bracketed(step.kappa_with_people, "z.2f")] if step.kappa_with_people else []),
            f"{step.calls_saved:.0%}",
            f"${step.usd_per_1000:.4f}, {step.cpu_seconds_per_1000:.2f} CPU s",
            "matches" * step.matches,
        )
        for step in found.rungs
    ]
    people, tried = found.judge_kappa_with_people, {step.rung for step in found.rungs}
    return [
        f"{found.rows:,} distinct rows in {found.groups:,} groups, of which the judge passed {found.pass_rate:.1%}.",
        *columns(("rung", "agreement", "kappa", *["with people"] * bool(people), "saves", "1,000 rows cost", ""), rows),
        *([f"The judge's own kappa with people is {bracketed(people, 'z.2f')}."] if people else []),
        *(["The rung on embeddings needs --embeddings minilm, or a model."] * ("embeddings" not in tried)),
        *(["The fine-tuned rung needs --fine-tune."] * ("fine_tuned" not in tried)),
        found.finding(),
    ]


def _use_lines(use: dict[str, Any]) -> list[str]:
    audit = use["audit"]
    lines = [
        f"The first tier, {use['rung']}, has passed {use['rows_answered']:,} rows. That saved "
        f"{use['calls_saved']:,} calls, about ${use['usd_saved']:,.4f}."
    ]
    if audit["rows"]:
        lines.append(
            f"Its audit: the judge agreed on {audit['agreed']:,} of {audit['rows']:,} rows "
            f"[{audit['low']:.1%}, {audit['high']:.1%}], against a bound of {use['bound']:.1%}."
        )
    return lines + ["It has failed that audit, so every row goes to the judge."] * audit["failed"]


def _show_adoption(done: "Adoption") -> None:
    trial, usd, line = done.trial, done.usd_saved_per_1000, done.line_to_add
    rung, audit = trial.tier.rung, trial.tier.audit
    lines = [
        f"{rung} is the first tier for traffic of {', '.join(trial.tier.arms)}. The judge decides all other rows.",
        f"Of {trial.held_out:,} held-out rows it passed {trial.answered:,}, and the judge agreed on "
        f"{bracketed(trial.agreement, '.1%')}. It missed {trial.fails_missed} of the judge's {trial.fails} fails.",
        f"With {audit:.0%} audited, that saves {trial.calls_saved:.0%} of calls: ${usd:,.4f} for 1,000 rows.",
        f"Next: {f'add {line} under [judge], ' if line else ''}commit the changes, then `evalchef run`. "
        "This starts a new pin; verdicts that were paid for come from the cache.",
    ]
    emit({**trial.to_dict(), "usd_saved_per_1000": usd, "line_to_add": line}, lines)
