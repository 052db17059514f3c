"""The versions of a source's definition, and those that a stored part was read under. It reads no database."""

import hashlib
import re
from dataclasses import dataclass

import sqlalchemy as sa

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.secrets import VARIABLE
from evalchef_pipelines.config.sources import ACCESS_KEYS, Source, Suite, Traffic
from evalchef_pipelines.model.versions import UNKNOWN, Versions
from evalchef_pipelines.sources.mapping import named_fields
from evalchef_pipelines.sources.paths import find_files
from evalchef_pipelines.sources.redaction import redaction_rules
from evalchef_pipelines.store import RECORDED_SUITE, SAMPLES, Entry, RecordKind, Store

_NOT_ABOUT_ROWS = {
    "url",
    "public_key",
    "secret_key",
    "lookback_days",
    "human_score",
    "human_threshold",
    "moved_from",
    "idle_minutes",
}
_ABOUT_ACCESS = re.compile("user|uid|pass|pwd|token|secret|key|cred|auth|ssl|timeout|bytes_billed", re.IGNORECASE)


@dataclass(frozen=True)
class _SuiteMark:
    suite: str = "unread"


_SUITE_MARK = RecordKind("mark", _SuiteMark)


def address_version(name: str, source: Source) -> Versions:
    """Where `url` points, without the driver, the login or the options that only grant access.

    One Langfuse address serves many projects, and the public key picks among them.
    """
    if source.url is None:
        return {}
    address = source.url.get_secret_value()
    try:
        url = sa.make_url(address)
        options = sorted(option for option in url.query.items() if not _ABOUT_ACCESS.search(option[0]))
        address = str([url.get_backend_name(), url.host, url.port, url.database, options])
    except (sa.exc.ArgumentError, ValueError):
        address = address.rpartition("@")[2]
    if isinstance(source, Traffic) and source.is_service and source.public_key:
        address += source.public_key.get_secret_value()
    return {name: UNKNOWN if VARIABLE.search(address) else digest(address)}


def traffic_versions(project: Project, traffic: Traffic) -> Versions:
    settings = traffic.model_dump(mode="json", exclude=_NOT_ABOUT_ROWS | ACCESS_KEYS, exclude_defaults=True)
    parts = [settings, project.config.project.timezone, named_fields(project), redaction_rules(project, traffic)]
    return {"source": digest(parts), **address_version("address", traffic)}


def suite_versions(project: Project, suite: Suite) -> Versions:
    """The rows of a suite in a database can change without these. Each run reads them again."""
    files = find_files(project, suite.path) if suite.path else []
    contents = [hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() for file in files]
    return {
        "suite": digest([suite.model_dump(mode="json", exclude=ACCESS_KEYS, exclude_defaults=True), contents]),
        "suite fields": digest([named_fields(project), redaction_rules(project, suite)]),
        **address_version("suite address", suite),
    }


def read_under(store: Store, entry: Entry, now: Versions) -> Versions:
    """Release 0.1.0 noted only `source` or `suite`. Its parts are taken to match `now` in the rest."""
    if "versions" in entry.summary:
        return dict(entry.summary["versions"])
    if entry.part == RECORDED_SUITE:
        return {**now, "suite": (store.records.get(_SUITE_MARK, "suite") or _SuiteMark()).suite}
    return {**now, "source": entry.summary.get("settings", "unread")}


def note_versions(store: Store, prefix: str, now: Versions) -> None:
    """Completes what 0.1.0 noted of these parts, so that a later change of address shows."""
    for entry in store.tables.entries(SAMPLES, prefix=prefix):
        if "versions" not in entry.summary and UNKNOWN not in now.values():
            store.tables.annotate(entry, summary={**entry.summary, "versions": read_under(store, entry, now)})
