import dagster as dg

from evalchef_pipelines.llm import spend_status
from evalchef_pipelines.planning.due import halted_for, paid_for, stalled_runs
from evalchef_pipelines.planning.own_runs import OwnRuns
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.work import SPENDS_TAG
from evalchef_pipelines.store import Store
from evalchef_pipelines.wording import dollars

from .run_control import cancel_paid_backfills, cancel_paid_runs


def spend_cap(context: dg.SensorEvaluationContext, store: Store, place: Placement) -> dg.SkipReason:
    """At the cap, cancels paid runs and backfills and leaves free work alone. The ledger is what stops the spending."""
    spend = spend_status(store)
    if spend.reason is None:
        stalls = [f"Halted. {reason} " for reason in dict.fromkeys(stalled_runs(store).values())]
        return dg.SkipReason(
            f"{''.join(stalls)}{dollars(spend.today_usd)} of {dollars(spend.daily_cap_usd)} is spent today, "
            f"and {dollars(spend.month_usd)} of {dollars(spend.monthly_cap_usd)} this month."
        )
    paid = {spec.key for spec in place.specs if spec.tags.get(SPENDS_TAG) in paid_for(store)}
    grace = store.project.config.monitoring.halt_grace_seconds
    ours = OwnRuns(context, store, place)
    backfills = cancel_paid_backfills(ours, paid, spend.reason)
    runs = cancel_paid_runs(ours, paid, spend.reason, grace if halted_for(store) >= grace else None)
    return dg.SkipReason(f"Halted. {spend.reason} Cancelled on this tick: {runs} runs and {backfills} backfills.")
