"""pass^k of each arm by itself, in a project or in any table. It needs no comparison."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from evalchef_pipelines.comparison import comparisons_of
from evalchef_pipelines.comparison.loading import suite_parts, with_criteria, with_metrics
from evalchef_pipelines.comparison.question import CRITERION, METRIC
from evalchef_pipelines.comparison.reliability import arm_reliability
from evalchef_pipelines.comparison.result import ArmReliability
from evalchef_pipelines.errors import DamagedFileError, InputError, suggest
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.labels.weekly import judged_samples
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.sources.completion import ONLY_ARM, UNKNOWN_ARM
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.sources.values import as_text
from evalchef_pipelines.store import JUDGEMENTS, RECORDED_SUITE, SAMPLE_KEY, SAMPLES, Store

_THRESHOLD = "Give the lowest score that passes as --threshold."


@dataclass(frozen=True)
class ReliabilityReport(JsonModel):
    score: str
    """What says whether a run passed."""
    arms: tuple[ArmReliability, ...]

    def lines(self) -> list[str]:
        said = [f"pass^k is the chance that k runs of one item all pass, by {self.score}."]
        for arm in self.arms:
            said += ["", arm.arm + (f" ({arm.on})" if arm.on else "")]
            said += [
                f"  pass^{one.k:<3}{one.estimate:.3f}  (likely {one.low:.3f} to {one.high:.3f}; {one.items:,} items)"
                for one in arm.pass_k
            ]
            said += [f"  Runs left out for lack of a verdict: {arm.unscored:,}."] * bool(arm.unscored)
        return said


def table_reliability(
    table: Columns,
    *,
    item: str = "item",
    score: str = "score",
    arm: str | None = None,
    conversation: str | None = None,
    threshold: float | None = None,
) -> ReliabilityReport:
    verdicts = table.require(score, "Name the column of verdicts with --score.")
    columns = {
        "item": table.ids(table.require(item, "Name the column that the runs of one task share with --item.")),
        "score": table.verdicts(verdicts, threshold=threshold, hint=_THRESHOLD).cast(pl.Float64),
        "arm": pl.repeat(ONLY_ARM, len(table.frame), eager=True),
    }
    for name, given in (("arm", arm), ("conversation", conversation)):
        if found := table.require(given, f"Correct --{name}.") if given else table.find(name):
            columns[name] = table.ids(found)
    if not (arms := _by_arm(pl.DataFrame(columns).with_columns(pl.col("arm").fill_null(UNKNOWN_ARM)))):
        raise InputError(
            f'{table.source}: no value of "{item}" has two scored rows in one arm. pass^k needs a row for each run.'
        )
    return ReliabilityReport(f'"{verdicts}"', arms)


def project_reliability(store: Store, score: str | None = None, threshold: float | None = None) -> ReliabilityReport:
    """By the verdict, or else by `score`: a metric, a check, a criterion or a column that is kept under `fields`."""
    pin, metrics = current_pin(store), store.project.config.metrics
    score = score or (metrics[0].label if metrics and pin.kind == "none" else None)
    if score is None:
        arms = judged_reliability(store)
    else:
        arms = ()
        for on, parts in _parts(store).items():
            rows = with_criteria(store, judged_samples(store, parts, pin.id), parts, pin.id)
            rows = _first_runs(store, rows)
            arms += _by_arm(rows.with_columns(score=_scores(store, rows, score, threshold)), on)
    if not arms:
        raise InputError(
            "No arm has two scored runs of one item. Name the columns item and repeat, or set repeats on a "
            "comparison, and `evalchef run`. --score COLUMN takes the verdicts from a column of your own."
        )
    return ReliabilityReport(f'"{score}"' if score else "the verdicts as scored", arms)


def judged_reliability(store: Store) -> tuple[ArmReliability, ...]:
    """By the verdicts under the current pin. It reads no text, so `status` can afford it."""
    pin, key, found = current_pin(store).id, [*SAMPLE_KEY, "text_hash"], list[ArmReliability]()
    for on, parts in _parts(store).items():
        rows = pl.concat(
            store.tables.read(SAMPLES, [part], columns=[*key, "item", "conversation", "weight"])
            .join(store.tables.read(JUDGEMENTS, [part], pin=pin, columns=[*key, "passed"]), on=key, how="left")
            .with_columns(part=pl.lit(part), score=pl.col("passed").cast(pl.Float64))
            for part in parts
        )
        found += _by_arm(_first_runs(store, rows), on)
    return tuple(found)


def reliability_if_intact(store: Store) -> tuple[ArmReliability, ...]:
    """For a summary, which must still work when a file is damaged, and says so itself."""
    try:
        return judged_reliability(store)
    except DamagedFileError:
        return ()


def _parts(store: Store) -> Mapping[str, list[str]]:
    """The suite, and the latest window of traffic, where an arm has an item twice."""
    config, names = store.project.config, dict[str, list[str]]()
    if config.suite:
        names["suite"] = [entry.part for entry in store.tables.entries(SAMPLES, prefix="suite/")]
    if config.traffic:
        days = [entry for entry in store.tables.entries(SAMPLES, prefix="traffic/") if entry.rows]
        names["traffic"] = [entry.part for entry in days[-config.monitoring.window_days :]]
    return {
        on: parts
        for on, parts in names.items()
        if store.tables.read(SAMPLES, parts, columns=["arm", "item"]).drop_nulls().is_duplicated().any()
    }


def _first_runs(store: Store, rows: pl.DataFrame) -> pl.DataFrame:
    """Of a suite, each arm's own answers. Those that only confirm a change were picked by their result, and go."""
    if rows["origin"][0] != "suite":
        return rows
    parts, specs = list(rows["part"].unique()), [spec for spec in comparisons_of(store) if spec.on == "suite"]
    kept = [rows.clear()]
    for (arm,), own in rows.group_by("arm"):
        runs = max((spec.repeats for spec in specs if arm in (spec.baseline, spec.candidate)), default=1)
        is_first = (pl.col("part") == RECORDED_SUITE) | (pl.col("repeat") < runs)
        kept.append(own.filter(pl.col("part").is_in(suite_parts(parts, arm)), is_first))
    return pl.concat(kept)


def _scores(store: Store, rows: pl.DataFrame, name: str, threshold: float | None) -> pl.Series:
    metrics = [metric.label for metric in store.project.config.metrics]
    fields = [json.loads(text or "{}") for text in rows["fields"]]
    if name in metrics:
        cells = with_metrics(store, rows)[f"{METRIC}{name}"]
    elif f"{CRITERION}{name}" in rows.columns:
        cells = rows[f"{CRITERION}{name}"]
    elif any(name in own for own in fields):
        # An answer that was asked for has its case's fields, which say nothing of that answer.
        is_recorded = (rows["origin"] == "traffic") | (rows["part"] == RECORDED_SUITE)
        cells = pl.Series([as_text(own.get(name)) for own in fields], dtype=pl.String).set(~is_recorded, None)
    else:
        criteria = [column.removeprefix(CRITERION) for column in rows.columns if column.startswith(CRITERION)]
        known = suggest(name, [*metrics, *criteria, *sorted({key for own in fields for key in own})], "There are")
        raise InputError(f'There is no metric, check, criterion or field "{name}". {known}')
    table = Columns(cells.alias(name).to_frame(), "The stored rows")
    return table.verdicts(name, threshold=threshold, hint=_THRESHOLD).cast(pl.Float64)


def _by_arm(rows: pl.DataFrame, on: str | None = None) -> tuple[ArmReliability, ...]:
    arms = sorted(rows.partition_by("arm", as_dict=True).items(), key=lambda pair: pair[0])
    return tuple(filter(None, (arm_reliability(arm, own, on) for (arm,), own in arms)))
