"""The versions of the inputs that each step last ran on. A step is due when they differ from those of today.

A step that works on another's output takes over that one's versions, so running it alone cannot make it current.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from evalchef_pipelines.config import Config
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.decisions.inputs import file_versions
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import current_pin, resumable_since
from evalchef_pipelines.labels import labels_digest
from evalchef_pipelines.model.versions import Versions, changed
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.sources.reads import LABELS, failed_reads
from evalchef_pipelines.sources.versions import suite_versions
from evalchef_pipelines.store import JUDGEMENTS, RECORDED_SUITE, SAMPLES, RecordKind, Store

# A little over a week, so that the weekly schedule comes first whenever the daemon is up.
_WEEK = timedelta(days=7, hours=3)
_FOLLOWS = {
    "replays": ("suite_samples",),
    "preferences": ("replays",),
    "calibration": ("labels",),
    "comparisons": ("calibration",),
    "drift": ("quality",),
    "triage": ("drift",),
    "memos": ("comparisons", "triage"),
}
_READS = {"suite_samples": RECORDED_SUITE, "memos": LABELS}  # a run that writes memos pulls the labels first
_RECORD_NAMES = {"memos": "decisions", "weekly_memo": "weekly"}  # as release 0.1.0 stored them


@dataclass(frozen=True)
class Watermark:
    at: datetime | None = None
    versions: Versions = field(default_factory=dict)


_KIND = RecordKind("mark", Watermark)


@remembering()
def project_versions(store: Store) -> Versions:
    """All that any step depends on. The day is part of `settings`, since a source in a database changes unseen."""
    project, config = store.project, store.project.config
    reads = [partial(file_versions, store, spec) for spec in config.comparisons]
    reads += [partial(suite_versions, project, config.suite)] if config.suite else []
    files = [_or_fault(read) for read in reads]
    return {
        "settings": digest([config.model_dump(mode="json"), current_pin(store).id, files, store.today()]),
        "traffic": digest([store.tables.version(table, "traffic/") for table in (SAMPLES, JUDGEMENTS)]),
        "rows": digest([store.tables.version(table) for table in (SAMPLES, JUDGEMENTS)]),
        "labels": labels_digest(store),
    }


def _or_fault(read: Callable[[], Versions]) -> Versions | str:
    """A missing file must not stop the planner: the step that needs it fails, and says why."""
    try:
        return read()
    except InputError as error:
        return str(error)


def suite_steps(config: Config) -> list[str]:
    """The steps that gather answers for this project's suite and replays, in order."""
    specs = config.comparisons
    asks = (config.suite and config.arms) or any(s.on == "replay" or s.early_stop or s.pairwise for s in specs)
    wanted = {"suite_samples": config.suite, "replays": asks, "preferences": any(spec.pairwise for spec in specs)}
    return [step for step, is_wanted in wanted.items() if is_wanted]


def _inputs_of(step: str, versions: Versions) -> Versions:
    if step in ("suite_samples", "replays", "preferences"):
        return {"settings": versions["settings"]}
    return {name: versions[name] for name in ("settings", "traffic")} if step == "quality" else versions


def watermark_for(store: Store, step: str) -> Watermark:
    """What a step that starts now works on. Pass it to `save` when the step has succeeded."""
    config = store.project.config
    absent = {"triage": config.traffic is None, "suite_samples": config.suite is None}
    earlier = [_stored(store, name) for name in _FOLLOWS.get(step, ()) if not absent.get(name)]
    if not earlier:
        return Watermark(store.now(), _inputs_of(step, project_versions(store)))
    first, last = earlier[0], earlier[-1]
    agree = last.versions and last.versions.items() <= first.versions.items()
    return Watermark(first.at, first.versions if agree else {})


def save(store: Store, step: str, watermark: Watermark) -> None:
    store.records.put(_KIND, _RECORD_NAMES.get(step, step), watermark)


def _stored(store: Store, step: str) -> Watermark:
    return store.records.get(_KIND, _RECORD_NAMES.get(step, step)) or Watermark()


def last_run(store: Store) -> datetime | None:
    """When the latest run that got as far as the memos took its inputs."""
    return _stored(store, "memos").at


def is_due(store: Store, step: str, versions: Versions) -> bool:
    """`versions` is from `project_versions`."""
    last = _stored(store, step)
    if step == "weekly_memo":
        return last.at is None or store.now() - last.at > _WEEK
    if step in _READS and _READS[step] in failed_reads(store):
        return True
    if last.at and (batch_ended := resumable_since(store)) and batch_ended > last.at:
        return True
    return bool(changed(last.versions, _inputs_of(step, versions)))
