"""The rows that a read had to leave out, by arm. They are kept with the part, as evidence that is missing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from evalchef_pipelines.sources.cleaning import sort_out
from evalchef_pipelines.sources.completion import UNKNOWN_ARM
from evalchef_pipelines.sources.formats.flaws import FLAWS, OTHER_CALL
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.sources.report import last_report
from evalchef_pipelines.sources.values import to_json
from evalchef_pipelines.store import Entry, Store

Unusable = dict[str, dict[str, int]]
"""By arm, or by arm and slice, and then by reason, how many of the source's rows."""

# These take nothing away: the answer is there once, or was never one of the app's.
_HARMLESS = ("duplicate", "id_of_another_day", "evaluation", "not_traffic")


def count_unusable(rows: Iterable[Row], redactor: Redactor, **undrawn: Mapping[str, float]) -> Unusable:
    """Of the rows that were drawn. `undrawn` has, for each reason, the arms' rows that never could be."""
    found: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for reason, row in sort_out(rows)[1]:
        if reason not in _HARMLESS and OTHER_CALL not in (row.get(FLAWS) or ()):
            slices = redactor.row({"slices": row["slices"]})["slices"]
            for place in (None, *(place for place in slices.items() if place[1])):
                for arm in row.get("arms") or [row["arm"]]:
                    found[_key(arm, place)][reason] += row.get("weight") or 1.0
    for reason, arms in undrawn.items():
        for arm in filter(arms.get, arms):
            found[arm][reason] += arms[arm]
    return {arm: {reason: round(n) for reason, n in sorted(found[arm].items())} for arm in sorted(found)}


def _key(arm: str, place: tuple[str, str] | None) -> str:
    return to_json([arm, *place]) if place else arm


def unusable_in(store: Store, entries: Iterable[Entry], arm: str, place: tuple[str, str] | None = None) -> Counter[str]:
    """`place` is a slice's column and one of its values."""
    found: Counter[str] = Counter()
    for entry in entries:
        stored = entry.summary["unusable"] if "unusable" in entry.summary else _from_report(store, entry)
        found.update(stored.get(_key(arm, place), {}))
    return found


def _from_report(store: Store, entry: Entry) -> Unusable:
    """Release 0.1.0 counted them for the whole part, so they may be any arm's."""
    report = last_report(store, entry.part)
    if report is None or report.fault or not report.rows:
        return {}
    drawn = {reason: n for reason, n in report.dropped.items() if reason not in ("no_id", "no_time")}
    weight = report.source_rows / (report.rows + sum(drawn.values()))
    return {
        UNKNOWN_ARM: {"uncounted": round(weight * sum(n for reason, n in drawn.items() if reason not in _HARMLESS))}
    }
