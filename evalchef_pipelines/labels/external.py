"""Labels from the user's own table or query, or from the tool that logs their traffic."""

from evalchef_pipelines import sources
from evalchef_pipelines.config import Project
from evalchef_pipelines.config.calibration import LabelSource
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.sources import ACCESS_KEYS
from evalchef_pipelines.labels.sheets import Imported, import_labels
from evalchef_pipelines.model.versions import Versions
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.sources.reads import LABELS, note_read
from evalchef_pipelines.sources.versions import address_version
from evalchef_pipelines.store import RecordKind, Store

_PULLED = RecordKind("state", dict[str, str])


def pull_labels(store: Store) -> Imported:
    """A source is the authority on its own labels, so a label that changed there changes here."""
    source = store.project.config.calibration.labels
    if source is None:
        table, threshold = Columns(sources.read_label_scores(store.project), "[traffic]"), None
    else:
        table, threshold = _mapped(store, source), source.threshold
    imported = Imported()
    if not table.frame.is_empty():
        imported = import_labels(store, table, labeller="warehouse", threshold=threshold, replace=True, keep_last=True)
    store.records.put(_PULLED, "label_source", dict(label_source_versions(store.project)))
    note_read(store, LABELS)
    return imported


def pulls_labels(project: Project) -> bool:
    config = project.config
    return bool(config.calibration.labels or (config.traffic and config.traffic.human_score))


def label_source_versions(project: Project) -> Versions:
    """Of the settings that say which labels are pulled. Empty when there are none."""
    source, traffic = project.config.calibration.labels, project.config.traffic
    if source:
        settings = source.model_dump(exclude={"url", *ACCESS_KEYS}, exclude_defaults=True)
        return {"label source": digest(settings), **address_version("label address", source)}
    scores = traffic and traffic.model_dump(include={"human_score", "human_threshold"}, exclude_defaults=True)
    return {"label source": digest(scores)} if scores else {}


def pulled_under(store: Store) -> Versions:
    """Release 0.1.0 did not note these, so until the first pull they are taken to match."""
    pulled = store.records.get(_PULLED, "label_source")
    return label_source_versions(store.project) if pulled is None else pulled


def _mapped(store: Store, source: LabelSource) -> Columns:
    table = Columns(sources.read_query(store.project, source), "[calibration.labels]")
    hint = "Correct it under [calibration.labels.columns]."
    mapped = {ours: table.frame[table.require(theirs, hint)] for ours, theirs in source.columns if theirs}
    others = table.frame.drop(name for name in map(table.find, mapped) if name)
    return Columns(others.with_columns(**mapped), table.source)
