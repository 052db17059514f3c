"""A project's failure modes: over recent days, and between the two sides of a comparison."""

import polars as pl

from evalchef_pipelines.comparison import comparisons_of, parts_of
from evalchef_pipelines.comparison.result import ExtraSection
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.failures.rates import Failures, compare_failures, count_failures
from evalchef_pipelines.failures.rows import window_parts
from evalchef_pipelines.failures.sections import growth_section
from evalchef_pipelines.failures.sorting import Sorting, sort_failures, stored_sorting
from evalchef_pipelines.replay import rows_for
from evalchef_pipelines.store import Store


def project_failures(store: Store, *, run: str, top: int | None, arm: str | None, comparison: str | None) -> Failures:
    """It raises if the model fails or meets the cap. What was paid for is cached."""
    if comparison is None:
        sorting = _complete(sort_failures(store, window_parts(store), run=run))
        if arm is not None and arm not in (arms := sorting.rows["arm"].unique().sort().to_list()):
            raise InputError(f'The arm "{arm}" has no recent verdicts. {suggest(arm, arms, "Arms")}')
        return count_failures(sorting, arm=arm, top=top)
    specs = {spec.name: spec for spec in comparisons_of(store)}
    if arm is not None:
        raise InputError("A comparison names its own arms. Give --arm or --comparison.")
    if (spec := specs.get(comparison)) is None:
        raise InputError(f'There is no comparison "{comparison}". {suggest(comparison, specs, "Comparisons")}')
    sorting = _complete(sort_failures(store, parts_of(store, spec), run=run))
    return compare_failures(sorting, rows_for(store, spec).rows, f"From {spec.baseline} to {spec.candidate}", top=top)


def stored_failures(store: Store) -> Failures:
    return count_failures(stored_sorting(store, window_parts(store)))


def _complete(sorting: Sorting) -> Sorting:
    if sorting.fault:
        raise sorting.fault
    return sorting


def growth_between(store: Store, sides: pl.DataFrame, *, run: str) -> ExtraSection | None:
    """For a FAIL or a drift report, which is written whatever becomes of the model that sorts."""
    if not sides["passed"].count() or sides["passed"].all():
        return None
    try:
        sorting = sort_failures(store, sides["part"].unique().sort().to_list(), run=run)
    except InputError:  # such as a model with no price, which `doctor` and the weekly asset report
        return None
    return None if sorting.fault else growth_section(compare_failures(sorting, sides, ""))
