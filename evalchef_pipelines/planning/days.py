"""Which of a run's days are read and judged, in what order, and which run's `run_usd` pays for them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from evalchef_pipelines import sources
from evalchef_pipelines.judging import Tally, current_pin, judge_parts, require_approval
from evalchef_pipelines.judging.saving import withdraw_failed_passes
from evalchef_pipelines.judging.tally import tally_of_parts
from evalchef_pipelines.monitoring.backfill import backlog, priced_backfill
from evalchef_pipelines.monitoring.retention import with_text
from evalchef_pipelines.planning.upstream import days_awaited, days_rewritten
from evalchef_pipelines.planning.work import Cause, Launch
from evalchef_pipelines.sources import SampleReport, days_to_sample
from evalchef_pipelines.store import SAMPLES, RecordKind, Store, day_of, traffic_part


@dataclass(frozen=True)
class UnfinishedPart:
    run: str
    """The run that began to judge it, whose `run_usd` the rest counts under."""


_UNFINISHED = RecordKind("payer", UnfinishedPart)


def last_reread(store: Store) -> datetime:
    """The latest moment at which the lookback was due to be read again."""
    period = store.project.config.monitoring.reread_minutes * 60
    return datetime.fromtimestamp(store.now().timestamp() // period * period, UTC)


def days_due(store: Store) -> set[date]:
    """For unattended runs, which go by the user's assets upstream as well as by the clock."""
    days = _days_owed(store)
    return (days - days_awaited(store, days)) | set(with_text(store, days_rewritten(store)))


def _days_owed(store: Store) -> set[date]:
    since = last_reread(store)
    open_days = [entry for entry in store.tables.entries(SAMPLES, prefix="traffic/") if not entry.summary["settled"]]
    stale = [day_of(entry.part) for entry in open_days if datetime.fromisoformat(entry.summary["read_at"]) < since]
    return set(with_text(store, [*days_to_sample(store), *(day for day in stale if day and day < store.today())]))


def days_to_read(store: Store, days: Sequence[date], cause: Cause) -> list[date]:
    traffic = store.project.config.traffic
    days = with_text(store, days)
    if cause is Cause.ASKED or traffic is None or not days:
        return days
    if cause is Cause.RUN:
        due = _days_owed(store) | {days[-1] - timedelta(days=back) for back in range(traffic.lookback_days + 1)}
    else:
        due = days_due(store)
    return [day for day in days if day in due]


def read_days(store: Store, days: Sequence[date], launch: Launch) -> list[SampleReport]:
    return sources.sample_days(store, days_to_read(store, days, launch.cause), correct=launch.cause is Cause.ASKED)


def turns(store: Store, days: Sequence[date], cause: Cause, *, unapproved_too: bool = False) -> Iterator[list[str]]:
    """The parts to judge, in groups. A short budget goes to earlier groups first, and evenly within a group."""
    wanted = [traffic_part(day) for day in with_text(store, days)]
    if cause is Cause.ASKED:
        yield wanted
        return
    due = backlog(store)
    if cause is not Cause.JUDGE_SWAP:
        yesterday = traffic_part(store.today() - timedelta(days=1))
        yield [part for part in due.fresh if part in wanted and part == yesterday]
        yield [part for part in due.fresh if part in wanted and part != yesterday]
    if cause in (Cause.RUN, Cause.JUDGE_SWAP):
        backfill = None if unapproved_too else priced_backfill(store, due)
        if unapproved_too or (backfill and backfill.approved_by):
            yield from ([part] for part in due.backfill if part in wanted)


def judge_days(store: Store, days: Sequence[date], launch: Launch) -> Tally:
    def groups() -> Iterator[list[str]]:
        yield from turns(store, days, launch.cause)
        # These verdicts may have failed the first tier's audit. Its passes then go to the judge, whatever their day.
        if doubted := withdraw_failed_passes(store):
            yield from turns(store, list(filter(None, map(day_of, doubted))), Cause.RUN)

    return judge_in_turn(store, [traffic_part(day) for day in days], groups(), launch)


def judge_in_turn(store: Store, parts: Sequence[str], groups: Iterable[list[str]], launch: Launch) -> Tally:
    """Judges each group in order. Gives the counts of all of `parts` afterwards, and what the groups cost."""
    require_approval(store.project)
    judge = launch.judge_parts or judge_parts
    done: list[Tally] = []
    for group in filter(None, groups):
        for charged_to, own in _by_run(store, group, launch).items():
            limit = None if launch.limit is None else launch.limit - sum(tally.tried for tally in done)
            done.append(judge(store, own, run=charged_to, limit=limit, progress=launch.progress))
            if not done[-1].halted and "batch" not in done[-1].causes:
                for part in own:
                    store.records.delete(_UNFINISHED, _record_name(store, part))
    return tally_of_parts(store, parts, current_pin(store).id, done)


def unfinished_runs(store: Store, pin: str) -> dict[str, str]:
    """For each part that a run began and did not finish, that run's id."""
    prefix = f"{pin}/"
    begun = store.records.all(_UNFINISHED, since=prefix).items()
    return {name.removeprefix(prefix): part.run for name, part in begun if name.startswith(prefix)}


def _record_name(store: Store, part: str) -> str:
    return f"{current_pin(store).id}/{part}"


def _by_run(store: Store, parts: Sequence[str], launch: Launch) -> dict[str, list[str]]:
    # Unattended work goes on under the run that began it, or resuming would be a way round `run_usd`.
    began = unfinished_runs(store, current_pin(store).id) if launch.is_unattended else {}
    shares = defaultdict(list)
    for part in parts:
        shares[began.get(part, launch.charged_to)].append(part)
        if part not in began:
            store.records.put(_UNFINISHED, _record_name(store, part), UnfinishedPart(launch.charged_to))
    return shares
