"""The stored decision of each comparison, and its record in the history."""

from dataclasses import replace
from typing import Any

from evalchef_pipelines.comparison.result import Comparison, Previous
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.model.versions import changed
from evalchef_pipelines.store import RecordKind, Store

DECISION = "decision"
_KIND = RecordKind(DECISION, Comparison)


def find_decision(store: Store, name: str) -> Comparison | None:
    return store.records.get(_KIND, name)


def stored_decision(store: Store, name: str) -> Comparison:
    found = find_decision(store, name)
    if found is None:
        raise InputError(f'"{name}" has no decision yet. Run `evalchef run`.')
    return found


def failed_on_labels(store: Store, name: str) -> bool:
    """Whether people's labels have failed the comparison, with no PASS on labels since."""
    for attempt in (event.detail for event in reversed(store.history.events(DECISION, name))):
        if attempt["decision"] == "FAIL" and attempt["basis"] == "labels":
            return True
        if attempt["decision"] == "PASS" and attempt["labels"]:
            return False
    return False


def save_decision(store: Store, found: Comparison) -> Comparison:
    """A result that says what the stored one says keeps that one's time, so that its memo is not written again."""
    with store.locks.hold(f"decision/{found.name}"):
        old = find_decision(store, found.name)
        if old:
            same = replace(found, decided_at=old.decided_at, previous=old.previous)
            unrecorded = {"findings": None, "rule": None}  # release 0.1.0 stored neither
            if (same.to_dict() | unrecorded) == (old.to_dict() | unrecorded):
                if (same.findings, same.rule) != (old.findings, old.rule):
                    store.records.put(_KIND, found.name, same)
                return same
        is_news = old is None or _attempt(old) != _attempt(found)
        previous = old.previous if old else None
        if old and is_news and not _only_names_more_inputs(old, found):
            inputs = tuple(
                name
                for name in changed(old.fingerprint, found.fingerprint)
                if name in old.fingerprint or "rows" in old.fingerprint
            )
            previous = Previous(old.decision, old.decided_at, old.difference, old.n, inputs, old.margin.value)
        found = replace(found, decided_at=store.now(), previous=previous)
        store.records.put(_KIND, found.name, found)
        if is_news:
            store.history.add(DECISION, found.name, **_attempt(found))
        return found


def _only_names_more_inputs(old: Comparison, new: Comparison) -> bool:
    """Release 0.1.0 named fewer inputs, `rows` not among them. Naming the rest is no new evidence."""
    shared = {name: version for name, version in new.fingerprint.items() if name in old.fingerprint}
    return "rows" not in old.fingerprint and _attempt(old) == _attempt(replace(new, fingerprint=shared))


def _attempt(found: Comparison) -> dict[str, Any]:
    """What `history` keeps, and `history diff` compares."""
    plain = found.to_dict()
    return {
        **{
            name: plain[name]
            for name in ("decision", "basis", "n", "provisional", "difference", "corrected", "fingerprint")
        },
        "arms": [found.baseline.arm, found.candidate.arm],
        "rates": [found.baseline.rate, found.candidate.rate],
        "margin": found.margin.value,
        "labels": found.trust.labels if found.trust else 0,
        "criteria": {part.name: part.candidate_rate for part in found.criteria},
        "slices": {f"{part.column} = {part.value}": part.candidate_rate for part in found.slices},
        "failure_kinds": {kind.kind: kind.candidate for kind in found.failure_kinds},
    }
