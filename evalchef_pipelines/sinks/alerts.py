"""What people should be told of, worked out from the store. Delivery sends each occasion once."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from evalchef_pipelines.calibration import last_recheck, stored_calibration
from evalchef_pipelines.calibration.project import CRITERION_STATUS
from evalchef_pipelines.calibration.result import REVOKED
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.decisions.gate import read_gate
from evalchef_pipelines.errors import ApprovalError, EvalChefError, InputError
from evalchef_pipelines.judging import current_pin, require_approval
from evalchef_pipelines.llm import spend_status
from evalchef_pipelines.monitoring.backfill import waiting_backfill
from evalchef_pipelines.planning import watermarks
from evalchef_pipelines.planning.due import stalled_runs
from evalchef_pipelines.planning.retirement import coming_retirements
from evalchef_pipelines.planning.silence import silences
from evalchef_pipelines.sinks.channels import Alert, Delivery, deliver, send
from evalchef_pipelines.sinks.decision_alerts import decision_alerts
from evalchef_pipelines.store import RecordKind, Store
from evalchef_pipelines.wording import dollars

_WARNING_SHARE = 0.8
_STATUS = "`evalchef status` shows where things stand."


@dataclass(frozen=True)
class RunFailure:
    day: date
    run: str
    message: str


@dataclass(frozen=True)
class Alerted:
    state: str
    """A digest of the project when its alerts were last all delivered."""


_FAILURE, _ALERTED = RecordKind("state", RunFailure), RecordKind("state", Alerted)


def record_failure(store: Store, run_id: str, message: str) -> None:
    """One alert a day, however often the run is tried again."""
    last = store.records.get(_FAILURE, "failure")
    if last is None or last.run != run_id:
        store.records.put(_FAILURE, "failure", RunFailure(store.today(), run_id, message))
        store.history.add("run_failed", run_id)


def send_alerts(store: Store) -> Delivery:
    if not store.project.config.alerts:
        return Delivery(0, [])
    # Most checks find nothing new. Remembering the state that was dealt with keeps them cheap as history grows.
    try:
        state = _state_digest(store)
        if store.records.get(_ALERTED, "alerted") == Alerted(state):
            return Delivery(0, [])
        due = list(due_alerts(store))
    except EvalChefError as error:
        summary, step = "A file that the project needs cannot be read.", "`evalchef doctor` names it."
        return deliver(
            store, [Alert("run_failed", f"setup/{store.today()}", "Nothing can run", summary, step, str(error))]
        )
    done = deliver(store, due)
    if not done.undelivered:
        store.records.put(_ALERTED, "alerted", Alerted(state))
    return done


def send_test(store: Store) -> Delivery:
    channels, faults = store.project.config.alerts, []
    if not channels:
        raise InputError('No channel is set up. Add [[alerts]] with type = "slack", "webhook" or "email", and a url.')
    for channel in channels:
        try:
            send(store, channel, Alert("silence", "test", "Test alert", "This channel works.", "Nothing needs doing."))
        except EvalChefError as error:
            faults.append(str(error))
    return Delivery(len(channels) - len(faults), faults)


def _state_digest(store: Store) -> str:
    events = [event.id for event in store.history.events(last=1)]
    budget = [alert.key for alert in _budget_alerts(store)]
    decided = [watermarks.project_versions(store), watermarks.last_run(store)]
    return digest([decided, events, budget, store.now().hour])


def due_alerts(store: Store) -> Iterator[Alert]:
    gate = read_gate(store)
    for comparison in gate.comparisons:
        yield from decision_alerts(store, comparison)
    for alarm in gate.alarms:
        step = f"`evalchef memo {alarm.name}` has the triage; `evalchef ack {alarm.name}` closes the alarm."
        yield Alert("drift", alarm.name, f"Quality is drifting down on {alarm.arm}", alarm.describe(), step)
    yield from _judge_alerts(store)
    yield from _budget_alerts(store)
    yield from _approval_alerts(store)
    if (failure := store.records.get(_FAILURE, "failure")) and failure.day == store.today():
        summary, step = f"Run {failure.run[:8]} failed.", "`evalchef doctor` finds most causes."
        yield Alert("run_failed", failure.day.isoformat(), "A run failed", summary, step, failure.message)
    for found in coming_retirements(store):
        title, step = f"{found.model} is being retired", "Replay your logs to a replacement under [arms]."
        yield Alert("retirement", f"{found.model}/{found.on}", title, found.sentence(), step)
    for key, sentence in silences(store).items():
        yield Alert("silence", key, "Quality is not being measured", sentence, _STATUS)


def _judge_alerts(store: Store) -> Iterator[Alert]:
    calibration, recheck = stored_calibration(store), last_recheck(store)
    if calibration and (calibration.expired or calibration.status == "untrusted"):
        occasion = [event.id for event in store.history.events("calibration", calibration.pin, last=1)]
        title = "The judge's calibration has expired" if calibration.expired else "The judge is untrusted"
        step = "Label with `evalchef review`." if calibration.expired else "`evalchef calibrate` shows where it errs."
        yield Alert("judge", f"calibration/{occasion}", title, calibration.describe(), step)
    for one in calibration.criteria if calibration and calibration.status != "untrusted" else ():
        if one.status == "untrusted":
            changes = store.history.events(CRITERION_STATUS, f"{current_pin(store).id}/{one.name}", last=1)
            key, title = f"criterion/{[event.id for event in changes]}", f"The judge is untrusted on {one.name}"
            step = "Reword that criterion, and try the revision with `evalchef rubric diff FILE`."
            yield Alert("judge", key, title, one.describe(), step)
    for event in store.history.events("judge_record", current_pin(store).id, last=1):
        if event.detail["revoked"]:
            step = "`evalchef calibrate` has its record."
            yield Alert("judge", f"record/{event.id}", "The judge's audits contradict it", REVOKED, step)
    if recheck and recheck.drifted:
        step = "Name a dated version of the judge's model, and label this week's rows."
        yield Alert("judge", f"recheck/{recheck.at}", "The judge has drifted", recheck.describe(), step)


def _budget_alerts(store: Store) -> Iterator[Alert]:
    spend, today = spend_status(store), store.today()
    periods = {
        "monthly_usd": (f"{today:%Y-%m}", spend.month_usd, spend.monthly_cap_usd),
        "daily_usd": (f"{today}", spend.today_usd, spend.daily_cap_usd),
    }
    for setting, (period, used, cap) in periods.items():
        if spend.reason and setting == spend.halted_by:
            step = "Deferred rows are judged when the period turns or the cap rises."
            yield Alert("cap", f"halt/{period}/{cap}", "Paid work is halted at the cap", spend.reason, step)
        elif not spend.halted and cap and used - spend.reserved_usd >= _WARNING_SHARE * cap:
            summary = f"{dollars(used)} of [budget] {setting} = {dollars(cap)} is used."
            yield Alert("cap", f"near/{period}/{cap}", f"{_WARNING_SHARE:.0%} of the cap is used", summary, _STATUS)
    for cause in spend.news:
        yield Alert("cap", f"billed/{today:%Y-%m}/{digest(cause)}", "A call cost more than its bound", cause, _STATUS)
    for run, reason in stalled_runs(store).items():
        step = "Its deferred rows are judged when run_usd rises, or by `evalchef run`."
        yield Alert("cap", f"run/{run}/{spend.run_cap_usd}", "A run stopped at its cap", reason, step)


def _approval_alerts(store: Store) -> Iterator[Alert]:
    try:
        require_approval(store.project)
    except ApprovalError as error:
        yield Alert("approval", f"rubric/{current_pin(store).rubric}", "The rubric needs approval", str(error), _STATUS)
        return
    if backfill := waiting_backfill(store):
        step = "`evalchef backfill approve` starts it."
        yield Alert("approval", f"backfill/{backfill.pin}", "A backfill needs approval", backfill.describe(), step)
