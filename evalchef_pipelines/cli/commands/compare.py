"""`evalchef compare` and `power`, which need no project."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from evalchef_pipelines import api
from evalchef_pipelines.cli.common import Panel, Threshold, app, emit
from evalchef_pipelines.errors import DECISION_CODES, InputError

Margin = Annotated[float, typer.Option(help="The loss that you accept: 0.05 is five points.")]


@app.command(rich_help_panel=Panel.DECIDE)
def compare(
    file: Annotated[Path, typer.Argument(help="One row an answer: CSV, XLSX, JSON, JSONL or Parquet.")],
    baseline: Annotated[str, typer.Option(metavar="ARM", help="The version that you have.")],
    candidate: Annotated[
        list[str], typer.Option(metavar="ARM", help="The version to consider. Repeat it for several.")
    ],
    item: Annotated[
        str | None, typer.Option(metavar="COL", help="Pairs the rows. Default: item, if it is there.")
    ] = None,
    arm: Annotated[str, typer.Option(metavar="COL", help="Which version answered.")] = "arm",
    score: Annotated[str, typer.Option(metavar="COL", help="Pass or fail, or a score.")] = "score",
    human: Annotated[
        str | None, typer.Option(metavar="COL", help="People's labels, to audit a judge's scores.")
    ] = None,
    slice: Annotated[list[str] | None, typer.Option("--slice", metavar="COL", help="Break it down by this.")] = None,
    conversation: Annotated[str | None, typer.Option(metavar="COL", help="Groups rows that are related.")] = None,
    error: Annotated[
        str | None, typer.Option(metavar="COL", help="Not empty: the app failed, so the row does.")
    ] = None,
    margin: Margin = 0.05,
    evidence: Annotated[
        Literal["audited", "calibrated", "labels", "judge"] | None,
        typer.Option(help="The scores are a judge's: how far to trust it."),
    ] = None,
    max_risk: Annotated[float, typer.Option(help="With a judge: the chance of a larger loss that you accept.")] = 0.05,
    max_labels: Annotated[int, typer.Option(help="With a judge: ask for no more labelled answers than this.")] = 400,
    until_decided: Annotated[
        bool, typer.Option("--until-decided", help="You add labels and compare again, so each look is stricter.")
    ] = False,
    criterion: Annotated[
        list[str] | None, typer.Option("--criterion", metavar="COL", help="A verdict's parts.")
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COL", help="Sampling weights.")] = None,
    protect: Annotated[
        list[str] | None, typer.Option(metavar="COL=VALUE", help="A slice that must not get worse.")
    ] = None,
    protect_criteria: Annotated[
        list[str] | None, typer.Option(metavar="COL=MARGIN", help="A criterion that must not get worse.")
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option("--metric", help="Score output against reference: accuracy, ndcg@10, mrr...")
    ] = None,
    range: Annotated[
        tuple[float, float] | None,
        typer.Option("--range", metavar="LOW HIGH", help="The scores' bounds. Default: 0 1."),
    ] = None,
    threshold: Threshold = None,
    human_threshold: Threshold = None,
    max_latency_p50_ms: Annotated[float | None, typer.Option(help="A limit on the latency_ms column.")] = None,
    max_latency_p95_ms: Annotated[float | None, typer.Option(help="A limit on its 95th percentile.")] = None,
    max_cost_usd: Annotated[float | None, typer.Option(help="A limit on the mean of the cost_usd column.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the memo.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it as Markdown.")] = None,
) -> None:
    """Decide on a scored table, with no project. Exits 0 for PASS, 1 for FAIL and 3 for BLIND.

    Example: `evalchef compare results.csv --baseline old --candidate new --slice topic --html memo.html`
    """
    keywords = dict(locals())  # the parameters above are named as the keywords of `compare_file`
    keywords["candidate"] = candidate if len(candidate) > 1 else candidate[0]
    found = api.compare_file(
        **{**keywords, "protect": _protected(protect or []), "protect_criteria": _margins(protect_criteria or [])}
    )
    written = [f"{'':<7}Memo: {path}" for path in (html, markdown) if path]
    emit(found.to_dict(), [*found.lines(), *written], DECISION_CODES[found.decision])


def _margins(given: list[str]) -> dict[str, float]:
    margins = {}
    for text in given:
        column, _, margin = text.rpartition("=")
        try:
            margins[column.strip()] = float(margin if column else "")
        except ValueError:
            raise InputError(f'--protect-criteria takes COL=MARGIN, such as Safety=0.01; got "{text}".') from None
    return margins


def _protected(given: list[str]) -> dict[str, list[str]]:
    slices: dict[str, list[str]] = {}
    for text in given:
        column, equals, value = text.partition("=")
        if not equals:
            raise InputError(f'--protect takes COL=VALUE, such as criticality=high; got "{text}".')
        slices.setdefault(column.strip(), []).append(value.strip())
    return slices


@app.command(rich_help_panel=Panel.DECIDE)
def power(
    effect: Annotated[float, typer.Option(help="The loss to find: 0.05 is five points.")] = 0.05,
    margin: Margin = 0.05,
    rows: Annotated[int | None, typer.Option("--rows", "--n", min=1, help="The pairs that you have.")] = None,
    discordance: Annotated[float, typer.Option(help="The share of pairs whose verdict differs.")] = 0.2,
    unpaired: Annotated[bool, typer.Option("--unpaired", help="The arms answer different requests.")] = False,
    rate: Annotated[float, typer.Option(help="When unpaired: the baseline's pass rate.")] = 0.8,
    per_week: Annotated[float | None, typer.Option(min=0.001, help="The rows that you gather in a week.")] = None,
) -> None:
    """Work out the rows that a comparison needs, what your rows can find, and the weeks to get enough.

    Example: `evalchef power --effect 0.05 --rows 300 --per-week 100`
    """
    found = api.power(
        effect=effect,
        margin=margin,
        rows=rows,
        discordance=discordance,
        rate=rate,
        paired=not unpaired,
        per_week=per_week,
    )
    emit(found.to_dict(), [*found.lines(), "Next: gather the rows, then `evalchef compare`."])
