"""Records the app's model swaps, and holds each against the arm that it replaced and the last one accepted."""

from collections.abc import Iterable
from datetime import timedelta

from evalchef_pipelines.comparison.loading import known_arms
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.comparison.specs import AUTOMATIC
from evalchef_pipelines.comparison.windows import traffic_by_day
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.monitoring.acks import acknowledged
from evalchef_pipelines.monitoring.arrivals import Arrivals, Swap, read_arrivals
from evalchef_pipelines.monitoring.names import arm_word, name_for
from evalchef_pipelines.store import RecordKind, Store

_KIND = RecordKind("swap", Swap)
_LONGEST_NAME = 120


def arrivals(store: Store) -> Arrivals:
    return read_arrivals(traffic_by_day(store), store.project.config.monitoring)


def recorded_swaps(store: Store) -> dict[str, Swap]:
    """By name, oldest first."""
    return store.records.all(_KIND)


def unrecorded_swaps(store: Store) -> dict[str, Swap]:
    """Swaps that traffic shows and the record does not, or not as they now stand, or not with their comparisons."""
    recorded = recorded_swaps(store)
    shown, _ = _in_traffic(store, recorded)
    opened = store.records.all(AUTOMATIC).keys() if shown else set()
    return {
        name: swap
        for name, swap in shown.items()
        if recorded.get(name) != swap or not _unconfigured(store, name, swap).keys() <= opened
    }


def unopened_comparisons(store: Store) -> list[ComparisonSpec]:
    """Those that the next run will open for arms that still serve."""
    return [
        spec
        for name, swap in unrecorded_swaps(store).items()
        for own, spec in _unconfigured(store, name, swap).items()
        if swap.left_on is None and store.records.get(AUTOMATIC, own) is None
    ]


def comparison_names(name: str, swap: Swap) -> dict[str, str]:
    """For each arm that the swap is held against, the name of the comparison that opens."""
    names = {swap.baseline: name}
    if swap.reference:
        names[swap.reference] = f"{name}-vs-{arm_word(swap.reference)}"[:_LONGEST_NAME]
    return names


def _in_traffic(store: Store, recorded: dict[str, Swap]) -> tuple[dict[str, Swap], list[str]]:
    """The swaps by name; and the recorded ones that were rollbacks, since the arm has turned out to be accepted."""
    config = store.project.config
    if config.traffic is None:
        return {}, []
    lookback_days = config.traffic.lookback_days

    def has_passed(swap: Swap, excused: Iterable[str] = ()) -> bool:
        names = comparison_names(_name_of(swap, recorded, lookback_days), swap)
        asked = {name for arm, own in names.items() for name in _configured(store, arm, swap.candidate) or [own]}
        decisions = [find_decision(store, name) for name in asked.difference(excused)]
        return all(found and found.decision == "PASS" for found in decisions)

    found = read_arrivals(
        traffic_by_day(store), config.monitoring, lambda swap: has_passed(swap, acknowledged(store)), has_passed
    )
    returned = [name for name, swap in recorded.items() if (swap.day, swap.candidate) in found.returns]
    return {_name_of(swap, recorded, lookback_days): swap for swap in found.swaps}, returned


def _name_of(swap: Swap, recorded: dict[str, Swap], lookback_days: int) -> str:
    # Late rows can move a swap's first day a little. It is still the same swap.
    for name, old in recorded.items():
        is_near = abs((old.day - swap.day).days) <= lookback_days
        if old.candidate == swap.candidate and is_near and (old.left_on is None or swap.day < old.left_on):
            return name
    return name_for("swap", swap.day, swap.candidate)


def record_swaps(store: Store) -> dict[str, Swap]:
    """Gives what was new."""
    with store.locks.hold("swaps"):
        _forget_mistaken_swaps(store)
        recorded, found = recorded_swaps(store), unrecorded_swaps(store)
        for name, swap in found.items():
            if name not in recorded:
                store.history.add("swap", name, day=swap.day, baseline=swap.baseline, candidate=swap.candidate)
            else:
                _close(
                    store, {*comparison_names(name, recorded[name]).values()} - {*comparison_names(name, swap).values()}
                )
            if swap.rolled_back and not (name in recorded and recorded[name].rolled_back):
                store.history.add("rollback", name, day=swap.left_on, to=swap.last_accepted)
            for own, spec in _unconfigured(store, name, swap).items():
                store.records.put(AUTOMATIC, own, spec)
            store.records.put(_KIND, name, swap)
    return found


def _forget_mistaken_swaps(store: Store) -> None:
    """Those that were rollbacks, and those of an arm that never served, as when it was a tracing tool's own judge."""
    recorded, seen = recorded_swaps(store), set(known_arms(store, "traffic"))
    returned = _in_traffic(store, recorded)[1]
    for name, swap in recorded.items():
        if name in returned or (seen and not seen >= {swap.baseline, swap.candidate}):
            _close(store, comparison_names(name, swap).values())
            store.records.delete(_KIND, name)


def _close(store: Store, names: Iterable[str]) -> None:
    for name in names:
        store.records.delete(AUTOMATIC, name)


def _configured(store: Store, baseline: str, candidate: str) -> list[str]:
    arms = ("traffic", baseline, candidate)
    return [spec.name for spec in store.project.config.comparisons if (spec.on, spec.baseline, spec.candidate) == arms]


def _unconfigured(store: Store, name: str, swap: Swap) -> dict[str, ComparisonSpec]:
    """The swap's comparisons, less those that a [[comparisons]] entry already makes."""
    return {
        own: _comparison(store, own, swap, baseline)
        for baseline, own in comparison_names(name, swap).items()
        if not _configured(store, baseline, swap.candidate)
    }


def _comparison(store: Store, name: str, swap: Swap, baseline: str) -> ComparisonSpec:
    settings = store.project.config.monitoring
    arms = {"baseline": baseline, "candidate": swap.candidate}
    window: dict[str, object] = {"swap_day": swap.day, "window_days": settings.window_days}
    if baseline == swap.reference and (left := swap.reference_left_on):
        length, day = timedelta(days=settings.window_days), timedelta(days=1)
        window |= {"baseline_days": (left - length, left - day), "candidate_days": (swap.day, swap.day + length - day)}
    rule = settings.model_dump(include={"margin", "evidence", "max_risk", "max_labels"})
    return ComparisonSpec.model_validate({"name": name, "on": "traffic", **rule, **arms, **window})
