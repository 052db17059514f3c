"""What needs doing, worked out from the store. A missed tick, a restart or a failed run heals on the next tick."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import groupby

from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.decisions.active import active_comparisons
from evalchef_pipelines.decisions.inputs import changed_inputs, unread_edits
from evalchef_pipelines.errors import ApprovalError, InputError
from evalchef_pipelines.judging import arm_counts, current_pin, parts_to_judge, require_approval, resumable_since
from evalchef_pipelines.labels.external import pulls_labels
from evalchef_pipelines.llm import open_batches, spend_status
from evalchef_pipelines.model.versions import Versions
from evalchef_pipelines.monitoring.backfill import backlog, priced_backfill
from evalchef_pipelines.monitoring.swaps import unrecorded_swaps
from evalchef_pipelines.planning import watermarks
from evalchef_pipelines.planning.days import days_due, last_reread, unfinished_runs
from evalchef_pipelines.planning.retries import MOST_TRIES, RetryState, count_try, forget_tries, retry_state
from evalchef_pipelines.planning.upstream import days_awaited, stored_upstream
from evalchef_pipelines.planning.work import Cause, Group, Spends, Work, spans_of
from evalchef_pipelines.remembering import remembering
from evalchef_pipelines.replay import parts_judged_whole
from evalchef_pipelines.sources import days_to_sample
from evalchef_pipelines.sources.reads import failed_reads
from evalchef_pipelines.store import JUDGEMENTS, SAMPLES, RecordKind, Store, day_of, traffic_part
from evalchef_pipelines.store.damage import damaged_paths

_DECIDING = frozenset({Group.TRUST, Group.DECISIONS})


@dataclass(frozen=True)
class Idle:
    reason: str
    state: str = ""
    """The digest of the project's state that called for no work."""


_IDLE = RecordKind("state", Idle)


@dataclass(frozen=True)
class Hold:
    """What may not be spent on now, and why."""

    withheld: frozenset[Spends] = frozenset()
    reason: str | None = None


def paid_for(store: Store) -> frozenset[Spends]:
    """The kinds of work that cost money in this project. Checks and the builtin judge are free."""
    return frozenset(Spends) if current_pin(store).kind == "model" else frozenset(Spends) - {Spends.JUDGE}


def halted_for(store: Store) -> float:
    """Seconds since a cap last refused a call."""
    return max([(store.now() - halt.at).total_seconds() for halt in store.history.events("halt", last=1)], default=0)


def current_hold(store: Store) -> Hold:
    spend = spend_status(store)
    withheld = paid_for(store) if spend.halted else frozenset()
    try:
        require_approval(store.project)
    except ApprovalError as error:
        return Hold(withheld | {Spends.JUDGE}, str(error))
    return Hold(withheld, spend.reason)


def stalled_runs(store: Store) -> dict[str, str]:
    """For each run that stopped at `run_usd` with rows still to judge, the reason."""
    if store.project.config.budget.run_usd is None or spend_status(store).halted:
        return {}
    runs = sorted(set(unfinished_runs(store, current_pin(store).id).values()))
    return {run: reason for run in runs if (reason := spend_status(store, run).reason)}


def standing_halt(store: Store) -> str | None:
    """The cap that keeps days which a run has begun from being finished."""
    runs = sorted(set(unfinished_runs(store, current_pin(store).id).values()))
    return next((reason for run in runs if (reason := spend_status(store, run).reason)), None)


def claim_work(store: Store, *causes: Cause) -> Work | Idle:
    """The most urgent work, if it has one of `causes`. The same work is handed out again only after a wait."""
    with store.locks.hold("planning"):
        hold, versions = current_hold(store), watermarks.project_versions(store)
        # Most ticks find nothing due. Skipping those whose state is unchanged keeps them cheap as history grows.
        state = _state_digest(store, hold, versions)
        if (idle := store.records.get(_IDLE, "quiet")) and idle.state == state:
            return idle
        remarks = [hold.reason] if hold.reason else []
        states = set()
        for work in _due(store, hold, versions, remarks):
            if RetryState.WAIT in states and work.cause is Cause.JUDGE_SWAP and not _is_yesterday_judged(store):
                continue  # a backfill would spend the budget that yesterday's traffic needs when it is tried again
            key = _key_of(store, work, versions)
            retry = retry_state(store, work.cause, key)
            states.add(retry)
            if retry is RetryState.GIVEN_UP:
                remarks.append(
                    f"The {work.cause} run got nowhere in {MOST_TRIES} tries. Next try: tomorrow, or after an edit."
                )
            elif retry is RetryState.JUST_LAUNCHED:
                return Idle(f"A {work.cause} run was launched a moment ago.")
            elif retry is RetryState.WAIT:
                remarks.append(f"The last {work.cause} run did not finish its work. It will be tried again.")
            elif work.cause not in causes:
                return Idle(f"Work for {work.cause} comes first.")
            else:
                count_try(store, work.cause, key)
                return replace(work, charged_to=f"{work.cause}/{key[:16]}")
        idle = Idle(" ".join(remarks) or "Everything is up to date.", state)
        if not states:
            forget_tries(store)
        if RetryState.WAIT not in states:
            store.records.put(_IDLE, "quiet", idle)
        return idle


def weekly_work(store: Store, hold: Hold) -> Work:
    return Work(Cause.WEEKLY, _DECIDING | {Group.WEEKLY}, withheld=hold.withheld)


def _due(store: Store, hold: Hold, versions: Versions, remarks: list[str]) -> Iterator[Work]:
    """In order of urgency: new traffic comes before backfills. `remarks` gains the reasons for what must wait."""
    if damaged_paths(store):  # any step begins by rebuilding them, and the rest of this may need to read them
        yield Work(Cause.REFRESH, _DECIDING, withheld=hold.withheld)
    due = backlog(store)
    to_judge = _days(_payable(store, due.pin, due.fresh, hold, remarks))
    days = days_due(store) | to_judge
    is_new = bool(to_judge) or len(store.tables.entries(SAMPLES, map(traffic_part, days))) < len(days)
    is_stale = watermarks.is_due(store, "memos", versions) or has_decision_to_remake(store)
    groups = {Group.TRAFFIC} if days and (is_new or is_stale) else set()
    other_parts = parts_to_judge(store, parts_judged_whole(store))
    steps = watermarks.suite_steps(store.project.config)
    allowed = [step for step in steps if step == "suite_samples" or Spends.OTHER not in hold.withheld]
    lacks_answers = any(watermarks.is_due(store, step, versions) for step in allowed)
    if _payable(store, due.pin, other_parts, hold, remarks) or lacks_answers:
        groups.add(Group.SUITE)
    awaited = _awaited(store, remarks)
    if groups:
        yield from (Work(Cause.CATCH_UP, _DECIDING | groups, some, hold.withheld) for some in _spans(days, awaited))
    if awaited and not (steps or store.tables.entries(SAMPLES)):
        return  # there is nothing to decide yet, and the week's draw of labels would be empty

    if unrecorded_swaps(store):
        yield Work(Cause.MODEL_SWAP, _DECIDING | {Group.SWAPS}, withheld=hold.withheld)

    if Spends.JUDGE not in hold.withheld and (backfill := priced_backfill(store, due)):
        if backfill.approved_by is None:
            remarks.append(f"{backfill.describe()} Run `evalchef backfill approve` to start it.")
        elif days := _days(_payable(store, due.pin, due.backfill, hold, remarks)):
            for some in _spans(days, awaited):
                yield Work(Cause.JUDGE_SWAP, _DECIDING | {Group.TRAFFIC}, some, hold.withheld)

    if watermarks.is_due(store, "weekly_memo", versions):
        yield weekly_work(store, hold)
    if is_stale:
        yield Work(Cause.REFRESH, _DECIDING, withheld=hold.withheld)
    if days and not groups:
        # Most rereads find no late row, so this run decides nothing. If one does, a REFRESH run follows.
        looked_at = {Group.TRAFFIC, Group.TRUST} if pulls_labels(store.project) else {Group.TRAFFIC}
        yield from (Work(Cause.CATCH_UP, frozenset(looked_at), some, hold.withheld) for some in _spans(days, awaited))


def _awaited(store: Store, remarks: list[str]) -> list[date]:
    """The days that wait for the user's assets, in order."""
    assets = stored_upstream(store).assets
    days = sorted(days_awaited(store, days_to_sample(store))) if assets else []
    if days:
        which = str(days[0]) if len(days) == 1 else f"{len(days):,} days, from {days[0]} to {days[-1]}"
        remarks.append(f"Waiting for {' and '.join(assets)} to be materialised for {which}.")
    return days


def _spans(days: Iterable[date], awaited: list[date]) -> list[tuple[date, ...]]:
    """One run's days each, newest first. A run marks all between its first and last day as read, so none is awaited."""
    spans = [span for _, some in groupby(sorted(days), lambda day: bisect(awaited, day)) for span in spans_of([*some])]
    return spans[::-1] or [()]


@remembering()
def has_decision_to_remake(store: Store) -> bool:
    """Whether the gate finds a decision out of date for a reason that deciding again would remove."""
    for spec in active_comparisons(store):
        with suppress(InputError):  # the run reports it
            old = find_decision(store, spec.name)
            if old and set(changed_inputs(store, spec, old)) - set(unread_edits(store, spec)):
                return True
    return False


def _is_yesterday_judged(store: Store) -> bool:
    part = [traffic_part(store.today() - timedelta(days=1))]
    return bool(store.tables.entries(SAMPLES, part)) and not set(part) & set(backlog(store).fresh)


def _days(parts: Iterable[str]) -> set[date]:
    return {day for day in map(day_of, parts) if day}


def _payable(store: Store, pin: str, parts: list[str], hold: Hold, remarks: list[str]) -> list[str]:
    if Spends.JUDGE in hold.withheld:
        return []
    if open_batches(store):
        entries = store.tables.entries(JUDGEMENTS, parts, pin=pin)
        in_batches = {entry.part for entry in entries if "batch" in entry.summary["causes"]}
        parts = [part for part in parts if part not in in_batches]
    began = unfinished_runs(store, pin)
    reasons = {run: spend_status(store, run).reason for run in {began[part] for part in parts if part in began}}
    remarks += sorted(set(filter(None, reasons.values())))
    return [part for part in parts if part not in began or reasons[began[part]] is None]


def _batches(store: Store) -> list[object]:
    """Changes when a batch is sent or collected."""
    return [len(open_batches(store)), resumable_since(store)]


def _state_digest(store: Store, hold: Hold, versions: Versions) -> str:
    approvals = [event.id for event in store.history.events("approval", last=1)]
    faults = [sorted(failed_reads(store)), damaged_paths(store)]
    upstream = stored_upstream(store).state
    return digest([versions, hold.reason, approvals, last_reread(store), _batches(store), faults, upstream])


def _key_of(store: Store, work: Work, versions: Versions) -> str:
    """Names the work and the state that calls for it. Tries are counted by this, so progress starts a new count."""
    parts = [traffic_part(day) for day in work.days]
    to_read = days_due(store)
    # A summary has the time of the last read, so a reread counts as progress, but only for a day that needs reading.
    sampled = [
        (one.digest, day_of(one.part) in to_read and one.summary) for one in store.tables.entries(SAMPLES, parts)
    ]
    # Counts and not digests: a failure's reason may hold a request's id, which would pass for progress.
    judged = [
        (entry.pin, [(arm.scored, arm.retryable) for arm in arm_counts([entry.summary]).values()])
        for entry in store.tables.entries(JUDGEMENTS, parts)
    ]
    # A failed try to read or judge rewrites its tables, which is no progress.
    inputs = versions["settings"] if work.cause in (Cause.CATCH_UP, Cause.JUDGE_SWAP) else versions
    asked = [Group.SUITE in work.groups, work.days, sorted(work.withheld)]
    return digest([asked, inputs, sampled, judged, _batches(store), *damaged_paths(store)])
