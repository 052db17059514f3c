"""Expectations of the rows that a source sent. Only counts leave here, never a failing value."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from evalchef_pipelines.config.sources import AnswerSource, Expectation
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.sources.mapping import ROLES, Row, section_of
from evalchef_pipelines.sources.report import ExpectationResult

_NUMERIC_WORDS = ("_between", "_z_scores", "_increasing", "_decreasing")
_one_at_a_time = threading.Lock()  # Great Expectations keeps its context in a global


def expect(source: AnswerSource, rows: Sequence[Row], *, answered: bool = True) -> list[ExpectationResult]:
    """The built-in expectations, then the user's. `answered` is false for a suite of cases alone."""
    if not rows:
        return []
    return [*_built_in(rows, answered), *_own(source, rows)]


def _built_in(rows: Sequence[Row], answered: bool) -> list[ExpectationResult]:
    """Plain counts, so that only a project with expectations of its own waits for Great Expectations to load."""
    keys = Counter((row["id"], row["arm"], row.get("repeat")) for row in rows)
    inputs, outputs = [row["input"] or row.get("error") or "" for row in rows], [row["output"] for row in rows]
    counts = [
        ("ids_unique", sum(count for count in keys.values() if count > 1), "share an id with another"),
        ("inputs_present", sum(not text.strip() for text in inputs), "have no input, and are left out"),
        ("outputs_present", outputs.count(None), "have no output"),
        ("outputs_not_empty", sum(text is not None and not text.strip() for text in outputs), "have an empty answer"),
    ]
    return [
        ExpectationResult(name, not count, False, f"{count:,} of the {len(rows):,} rows read {failing}.")
        for name, count, failing in counts
        if answered or not name.startswith("outputs")
    ]


def _own(source: AnswerSource, rows: Sequence[Row]) -> list[ExpectationResult]:
    if not source.expectations:
        return []
    with _one_at_a_time:
        results = _validate(source, source.expectations, rows)
    names = [f"{own.type}({own.column})" if own.column else own.type for own in source.expectations]
    return [
        ExpectationResult(name, bool(result.success), own.blocking, _detail(name, result))
        for name, own, result in zip(names, source.expectations, results, strict=True)
    ]


def _validate(source: AnswerSource, expectations: Sequence[Expectation], rows: Sequence[Row]) -> list[Any]:
    batches = _batch_definition()
    import great_expectations as gx

    frame = _frame(source, rows)
    built = [_build(source, expectation, number, frame) for number, expectation in enumerate(expectations)]
    batch = batches.get_batch({"dataframe": frame})
    outcome = batch.validate(gx.ExpectationSuite("source", expectations=built), result_format="BASIC")
    by_arguments = {result.expectation_config.meta["number"]: result for result in outcome.results}
    # A suite keeps one of two equal expectations, so the second is run by itself.
    return [
        by_arguments[number] if number in by_arguments else batch.validate(expectation)
        for number, expectation in enumerate(built)
    ]


@cache
def _batch_definition() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(project_config=config, mode="ephemeral")
    asset = context.data_sources.add_pandas("source").add_dataframe_asset("rows")
    return asset.add_batch_definition_whole_dataframe("rows")


def _frame(source: AnswerSource, rows: Sequence[Row]) -> Any:
    import pandas as pd

    columns: dict[str, list[Any]] = {}
    for kind in ("fields", "slices"):
        for name in dict.fromkeys(name for row in rows for name in row[kind]):
            columns[name] = [row[kind].get(name) for row in rows]
    for role in (role for role in ROLES if role != "error" or role not in columns):
        columns[role] = [row.get(role) for row in rows]
        columns.setdefault(getattr(source.columns, role) or role, columns[role])
    frame = pd.DataFrame(columns)
    for expectation in source.expectations:
        # Slices, and every cell of a CSV file, are text.
        about_numbers = expectation.type.endswith(_NUMERIC_WORDS) and "length" not in expectation.type
        if about_numbers and expectation.column in frame and expectation.column != "time":
            numbers = pd.to_numeric(frame[expectation.column], errors="coerce")
            if numbers.count() == frame[expectation.column].count():
                frame[expectation.column] = numbers
    return frame


def _build(source: AnswerSource, expectation: Expectation, number: int, frame: Any) -> Any:
    from great_expectations.expectations import registry

    where = f"evalchef.toml: [[{section_of(source)}.expectations]]"
    known = registry.list_registered_expectation_implementations()
    if expectation.type not in known:
        raise InputError(f'{where} type = "{expectation.type}" is unknown. {suggest(expectation.type, known, "Types")}')
    arguments = {**expectation.arguments, "meta": {"number": number}}
    if expectation.column is not None:
        if expectation.column not in frame:
            names = list(frame.columns)
            raise InputError(
                f'{where} column = "{expectation.column}" is not among the columns read. Add it to `fields`. '
                f"{suggest(expectation.column, names, 'Columns read')}"
            )
        arguments["column"] = expectation.column
    try:
        return registry.get_expectation_impl(expectation.type)(**arguments)
    except ValueError as error:
        raise InputError(f"{where} {expectation.type} has wrong arguments: {' '.join(str(error).split())}") from None


def _detail(name: str, result: Any) -> str:
    found = result.result
    if "unexpected_count" in found:
        return f"{found['unexpected_count']:,} of the {found['element_count']:,} rows read fail {name}."
    if not found and not result.success:
        return f"{name} could not be evaluated. Check that its arguments suit the column's type."
    observed = found.get("observed_value")
    seen = f", at {observed:g}" if isinstance(observed, int | float) else ""
    return f"{name} {'holds' if result.success else 'fails'}{seen}."
