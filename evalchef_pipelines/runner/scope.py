"""What `evalchef run` takes on, and what it would cost."""

from dataclasses import replace
from datetime import date, timedelta

from evalchef_pipelines.comparison.windows import days_in
from evalchef_pipelines.decisions.active import active_comparisons
from evalchef_pipelines.decisions.project import check_comparisons
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import estimate_parts
from evalchef_pipelines.llm import Estimate
from evalchef_pipelines.monitoring.backfill import backlog
from evalchef_pipelines.monitoring.pairing import estimate_pairs
from evalchef_pipelines.monitoring.swaps import unopened_comparisons
from evalchef_pipelines.planning.days import days_to_read, turns
from evalchef_pipelines.planning.work import Cause, Group, Work, spans_of
from evalchef_pipelines.replay import estimate_replay, parts_judged_whole
from evalchef_pipelines.sources import sample_days, sample_suite, table_bytes, traffic_bytes
from evalchef_pipelines.store import SAMPLES, Store, day_of
from evalchef_pipelines.wording import count, data_size

_MOST_BYTES_READ = 10**9  # under a cent, on demand


def days_asked_for(store: Store, first: date | None, last: date | None) -> list[date]:
    config = store.project.config
    if config.traffic is None or config.project.start is None:
        if first or last:
            raise InputError("--from and --to name days of traffic, and this project has no [traffic]. Leave them out.")
        return []
    start, yesterday = config.project.start, store.today() - timedelta(days=1)
    if first and last and first > last:
        raise InputError(f"--from {first} is after --to {last}. Swap them.")
    for flag, day in (("--from", first), ("--to", last)):
        if day and day < start:
            raise InputError(f"{flag} {day} is before [project] start = {start}. Name a later day, or move start.")
        if day and day > yesterday:
            raise InputError(
                f"{flag} {day} has not ended yet in {config.project.timezone}. The last whole day is {yesterday}."
            )
    return days_in((first or start, last or yesterday))


def work_for_run(store: Store, first: date | None, last: date | None, limit: int | None = None) -> Work:
    """With `first`, exactly those days. Without, it leaves out the stretches of days that need nothing."""
    days = days_asked_for(store, first, last)
    cause = Cause.ASKED if first else Cause.RUN
    if days and cause is Cause.RUN:
        due = backlog(store)
        needed = {*days_to_read(store, days, cause), *map(day_of, due.fresh + due.backfill), days[-1]}
        wanted = [day for day in days if day in needed]
        spans = [wanted] if limit else spans_of(wanted)  # a limit is counted within one run
        days = [day for span in spans for day in days_in((span[0], span[-1]))]
    return Work(cause, frozenset(Group), tuple(days), limit=limit)


def dry_run(store: Store, work: Work) -> Estimate:
    """Reads the sources, so that the count of calls is exact, unless BigQuery would bill more than a trifle."""
    days = days_to_read(store, work.days, work.cause)
    size = traffic_bytes(store.project, days)
    scan = Estimate(source_bytes=size + table_bytes(store.project))
    if size > _MOST_BYTES_READ:
        warning = (
            f"A dry run scans at most {data_size(_MOST_BYTES_READ)} of traffic, so it left {count(len(days), 'day')} "
            "unread, and counts calls only for days that are stored. `evalchef run --limit 1` stores them all."
        )
        scan, days = replace(scan, warnings=(warning,)), []
    reports = sample_days(store, days, correct=work.cause is Cause.ASKED) if days else []
    if store.project.config.suite:
        reports.append(sample_suite(store))
    if fault := next((report.fault for report in reports if report.fault), None):
        raise InputError(fault)
    # Finished parts too: they are what the cached calls are.
    stored = {entry.part for entry in store.tables.entries(SAMPLES)}
    parts = [part for group in turns(store, work.days, work.cause, unapproved_too=True) for part in group]
    parts += parts_judged_whole(store)
    check_comparisons(store)
    judging = estimate_parts(store, [part for part in parts if part in stored], limit=work.limit)
    swaps = [] if work.limit else [*active_comparisons(store), *unopened_comparisons(store)]
    return judging + estimate_replay(store, work.limit) + estimate_pairs(store, swaps) + scan
