"""The alerts on one comparison: it failed, a loss is suspected, or it waits for people's labels."""

from collections.abc import Iterator

from evalchef_pipelines.comparison import Comparison
from evalchef_pipelines.comparison.label_draws import series_of
from evalchef_pipelines.comparison.register import DECISION
from evalchef_pipelines.comparison.specs import find_comparisons
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.labels import open_items
from evalchef_pipelines.sinks.channels import Alert
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.history import Event
from evalchef_pipelines.wording import count, likely_change


def decision_alerts(store: Store, found: Comparison) -> Iterator[Alert]:
    # One with no stored decision may be of a swap that no run has opened yet.
    if found.decision == "PASS" or found.decided_at is None:
        return
    attempts = store.history.events(DECISION, found.name)
    # A comparison that goes BLIND for a while and fails again is the same news. One that passed in between is not.
    passed = [event for event in attempts if event.detail["decision"] == "PASS"][-1:]
    passes = [event.id for event in passed]
    fails = [event for event in attempts if event.detail["decision"] == "FAIL" and [event.id] > passes]
    occasion = [found.name, found.baseline.arm, found.candidate.arm, passes]
    overturned, detail = any(_is_overturned(found, event) for event in passed), " ".join(found.reasons)
    summary = _figures(found) + " It had passed on calibration, and people's labels overturn that." * overturned
    read = f"`evalchef memo {found.name}` has the reasons."
    waiting = len(open_items(store, [one for spec in find_comparisons(store, found.name) for one in series_of(spec)]))
    link = store.project.config.monitoring.label_link()
    step = f"Label {count(waiting, 'answer')} at {link} or with `evalchef review`. {read}"
    step = step if waiting else read

    if found.decision == "FAIL":
        remarks = ["provisional"] * found.provisional + ["unaudited"] * bool(found.trust and not found.trust.audited)
        remarks += ["overturned"] * overturned
        title = f"FAIL: {found.name}" + (f" ({', '.join(remarks)})" if remarks else "")
        yield Alert("fail", digest(occasion), title, summary, step, detail)
        return
    if found.suspected_loss and not fails:
        step_with_link = (
            step
            if waiting or not found.trust
            else f"{read} The review page is {store.project.config.monitoring.label_link()}"
        )
        yield Alert("suspected", digest(occasion), f"Suspected loss: {found.name}", summary, step_with_link, detail)
    if overturned or (found.labels_wanted and waiting and not found.deferred):
        # After people have settled one change, the next one that waits for them is news.
        settled = [event.id for event in fails if event.detail["corrected"]][-1:]
        title = f"{found.name} {'no longer passes' if overturned else 'waits for labels'}"
        yield Alert("labels", digest([occasion, settled]), title, summary, step, detail)


def _figures(found: Comparison) -> str:
    arms = f"{found.candidate.arm} against {found.baseline.arm}"
    deciding = found.corrected if found.basis == "labels" else found.difference
    return f"{arms}: {likely_change(deciding)}." if deciding else f"{arms}."


def _is_overturned(found: Comparison, passed: Event) -> bool:
    """Whether these rows last passed on calibration alone, and with people's labels the risk is too high."""
    was_unaudited = passed.detail["basis"] == "calibration" and passed.detail["corrected"] is None
    is_same_change = found.on == "traffic" or passed.detail["fingerprint"].get("rows") == found.fingerprint.get("rows")
    facts = [finding.facts for finding in found.findings]
    is_risky = found.decision == "FAIL" or any((of.get("risk") or 0) > of.get("risk_allowed", 1) for of in facts)
    return was_unaudited and is_same_change and found.corrected is not None and is_risky
