"""The pipeline's assets. Each takes its window, calls one engine function and reports counts."""

from dataclasses import replace

from evalchef_pipelines.assets.exports import exports
from evalchef_pipelines.config import Config
from evalchef_pipelines.config.coverage import MINILM, TFIDF
from evalchef_pipelines.planning import watermarks
from evalchef_pipelines.planning.work import Spends

from .decisions import comparisons, memos, swap_replays, swaps
from .monitoring import drift, failure_modes, judge_change, quality, retention, triage, weekly_memo
from .steps import PipelineStep
from .suite import coverage, preferences, replays, suite_judgements, suite_samples
from .traffic import judgements, samples
from .trust import calibration, judge_recheck, label_judgements, label_plan, labels


def steps_for(config: Config) -> list[PipelineStep]:
    """Only those that the project has a use for."""
    assets = [labels, label_judgements, calibration, label_plan, judge_recheck, comparisons, memos, weekly_memo]
    assets.append(replace(failure_modes, spends=Spends.OTHER) if config.failures.model else failure_modes)
    if config.traffic:
        assets += [samples, judgements, swaps, quality, drift, triage, judge_change, retention]
    if config.traffic and config.monitoring.replay_cases:
        assets.append(swap_replays)
    if config.suite:
        assets += [suite_samples, suite_judgements]
    elif any(spec.on == "replay" for spec in config.comparisons):
        assets.append(suite_judgements)
    steps = watermarks.suite_steps(config)
    assets += [asset for asset in (replays, preferences) if asset.name in steps]
    if config.traffic and config.suite:
        is_free = config.coverage.space in (TFIDF, MINILM)
        assets.append(coverage if is_free else replace(coverage, spends=Spends.OTHER))
    return assets + [exports] * bool(config.exports)
