"""A project's comparisons: those in its settings, and those that a swap opened."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from evalchef_pipelines.config.comparison import PINNED, ComparisonSpec
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.plugins import source_digest
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.store import SAMPLES, RecordKind, Store

AUTOMATIC = RecordKind("auto_comparison", ComparisonSpec)
"""The comparisons that swaps opened."""
PINNED_PART = f"suite/{PINNED}"


@dataclass(frozen=True)
class Pairing:
    """Whether a swap is decided on replayed pairs."""

    baseline: str
    candidate: str
    state: Literal["waiting", "paired", "unpaired"] = "waiting"
    why: str = ""
    """Picks the memo's sentence."""
    arm: str = ""
    """The one that was asked, or that could not be."""
    days: tuple[date, ...] = ()
    cases: int = 0
    """With `days`, what draws the same pairs again."""


PAIRINGS = RecordKind("pairing", Pairing)


def pairing_of(store: Store, spec: ComparisonSpec) -> Pairing | None:
    found = store.records.get(PAIRINGS, spec.name) if is_automatic(store, spec) else None
    return found if found and (found.baseline, found.candidate) == (spec.baseline, spec.candidate) else None


def _as_paired(store: Store, spec: ComparisonSpec) -> ComparisonSpec:
    pairing = pairing_of(store, spec)
    return spec.model_copy(update={"on": "replay"}) if pairing and pairing.state == "paired" else spec


def comparisons_of(store: Store) -> list[ComparisonSpec]:
    configured = store.project.config.comparisons
    covered = {(spec.on, spec.baseline, spec.candidate, spec.swap_day) for spec in configured}
    names = {spec.name for spec in configured}
    opened = store.records.all(AUTOMATIC).values()
    own = [s for s in opened if s.name not in names and (s.on, s.baseline, s.candidate, s.swap_day) not in covered]
    # Not as it was at the swap: a line that a memo asks for must reach that memo's comparison.
    protected = {"protect_criteria": store.project.config.monitoring.protect_criteria}
    return [*configured, *(_as_paired(store, spec.model_copy(update=protected)) for spec in own)]


def is_automatic(store: Store, spec: ComparisonSpec) -> bool:
    return spec not in store.project.config.comparisons


def find_comparison(store: Store, name: str) -> ComparisonSpec:
    known = {spec.name: spec for spec in comparisons_of(store)}
    if name not in known:
        own = ", ".join(spec.name for spec in find_comparisons(store, name))
        raise InputError(f'"{name}" has several candidates. Name one of them: {own}.')
    return known[name]


def find_comparisons(store: Store, name: str) -> list[ComparisonSpec]:
    """The one of that name, or one for each of its candidates."""
    specs = comparisons_of(store)
    if not (found := [spec for spec in specs if name in (spec.name, spec.written_name)]):
        known = dict.fromkeys(spec.written_name for spec in specs)
        raise InputError(f'There is no comparison "{name}". {suggest(name, known, "Comparisons")}')
    return found


def settings_versions(store: Store, spec: ComparisonSpec) -> dict[str, str]:
    """The versions of the pin, of the comparison's settings and metrics, and of any pinned baseline."""
    project = store.project
    metrics = [
        [metric.model_dump(exclude_defaults=True), metric.function and source_digest(project, metric.function)]
        for metric in project.config.metrics
    ]
    settings = [spec.model_dump(mode="json", exclude_defaults=True), metrics, project.config.calibration.min_kappa]
    versions = {"judge": current_pin(store).id, "settings": digest(settings)}
    if spec.on == "suite" and PINNED in (spec.baseline, spec.candidate):
        versions["baseline"] = digest([entry.digest for entry in store.tables.entries(SAMPLES, [PINNED_PART])])
    return versions
