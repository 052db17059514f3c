"""Whether `protect` names slices that the source has."""

import json
from collections import defaultdict

from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.sources.suite import read_suite
from evalchef_pipelines.store import SAMPLES, Store

_DAYS_LOOKED_AT = 28


def require_slices(store: Store, spec: ComparisonSpec) -> None:
    """Before any traffic is read, only the columns can be checked."""
    if not spec.protect:
        return
    traffic, values = store.project.config.traffic, defaultdict[str, set[str]](set)
    if spec.on == "suite" or traffic is None:
        rows = [row["slices"] for row in read_suite(store.project).rows]
    else:
        days = [entry.part for entry in store.tables.entries(SAMPLES, prefix="traffic/")][-_DAYS_LOOKED_AT:]
        stored = store.tables.read(SAMPLES, days, columns=["slices"])["slices"].drop_nulls().unique()
        rows = [dict.fromkeys(filter(None, [*traffic.columns.slices, traffic.stratify])), *map(json.loads, stored)]
    for column, value in (pair for row in rows for pair in row.items()):
        values[column].update(filter(None, [value]))
    where = f'evalchef.toml: comparison "{spec.written_name}": protect names'
    for column, wanted in spec.protect.items():
        if column not in values:
            fix = "List it under slices in the source's columns."
            raise InputError(f'{where} "{column}", which is no slice. {suggest(column, values, "Slices")} {fix}')
        if missing := [value for value in wanted if values[column] and value not in values[column]]:
            known = suggest(missing[0], sorted(values[column]), "Its values")
            raise InputError(f'{where} {column} = "{missing[0]}", which no row has. {known}')
