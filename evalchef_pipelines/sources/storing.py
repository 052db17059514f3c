"""The last step for a day or a suite: check the rows, and store them unless they are faulty or unchanged."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.sources import AnswerSource
from evalchef_pipelines.sources.reads import note_read
from evalchef_pipelines.sources.report import ExpectationResult, SampleReport, last_report, save_report
from evalchef_pipelines.store import SAMPLES, Entry, Store


def stored_entry(store: Store, part: str) -> Entry | None:
    return next(iter(store.tables.entries(SAMPLES, [part])), None)


def check_and_store(
    store: Store,
    source: AnswerSource,
    frame: pl.DataFrame,
    report: SampleReport,
    expect: Callable[[], list[ExpectationResult]],
    summary: dict[str, Any],
) -> SampleReport:
    """`report` has the findings that came from counts. `expect` gives the rest, and is slow. Hold the part's lock."""
    frame = frame.sort(SAMPLES.key)
    expectations = [expectation.model_dump() for expectation in source.expectations]
    # Columns that release 0.1.0 lacked count only where they are used, so that its parts are not written again.
    unused = [name for name in frame.columns[frame.columns.index("text_hash") + 1 :] if not frame[name].count()]
    rows = hashlib.sha256(frame.drop(unused).write_ndjson().encode()).hexdigest()
    version = digest([rows, report.to_dict(), expectations, summary.get("cases")])
    summary = {**summary, "arms": report.arms}
    entry, last = stored_entry(store, report.part), last_report(store, report.part)
    unchanged = entry is not None and entry.source == version and store.tables.blobs.exists(entry.path)
    if entry is not None and unchanged and last is not None and last.fault is None:
        store.tables.annotate(entry, summary=summary)
        report = replace(last, changed=False)
    else:
        report = replace(report, findings=(*report.findings, *expect()))
        if report.fault is None:
            written = store.tables.write(SAMPLES, report.part, frame, source=version, summary=summary)
            report = replace(report, changed=entry is None or written.digest != entry.digest)
        else:
            report = replace(report, arms={arm: {**counts, "sampled": 0} for arm, counts in report.arms.items()})
    save_report(store, report)
    if report.fault is None:
        note_read(store, report.part)
    return report
