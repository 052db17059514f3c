"""A failure mode as cases of the suite."""

import json

import polars as pl

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.failures.editing import find_mode
from evalchef_pipelines.failures.rows import window_parts
from evalchef_pipelines.failures.sorting import stored_sorting
from evalchef_pipelines.store import Store
from evalchef_pipelines.suite.queue import LOCK, MinedCase, case_id_of, mined_cases, save_case

_MOST_CASES = 20


def confirm_mode(store: Store, given: str, by: str) -> list[MinedCase]:
    """Some of its recent requests become confirmed cases. Those with a person's note come first."""
    sorting, now = stored_sorting(store, window_parts(store)), store.now().isoformat()
    mode = find_mode(sorting.modes.live, given)
    rows = sorting.rows.filter(mode=mode.id, origin="traffic").drop_nulls("input")
    with store.locks.hold(LOCK):
        taken, cases = {case.case_id for case in mined_cases(store, None)}, list[MinedCase]()
        for row in rows.sort(pl.col("note").is_null(), "text_hash").iter_rows(named=True):
            if (case_id := case_id_of(row["input"])) not in taken and len(cases) < _MOST_CASES:
                taken.add(case_id)
                own = {name: row[name] for name in ("arm", "output", "reference", "conversation", "passed")}
                own |= {name: json.loads(row[name] or "{}") for name in ("slices", "fields")}
                own |= {"context": row["context"] or [], "mined_at": now, "decided_at": now, "decided_by": by}
                source = f"{row['part']}/{row['id']}"
                cases.append(MinedCase(case_id, "confirmed", row["input"], source, terms=[mode.name], **own))
        if not cases:
            raise InputError(f'"{mode.name}" has no recent request of traffic that is not a case already.')
        for case in cases:
            save_case(store, case)
    return cases
