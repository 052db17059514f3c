from datetime import timedelta

import dagster as dg

from evalchef_pipelines.planning.own_runs import OwnRuns
from evalchef_pipelines.planning.placement import Placement
from evalchef_pipelines.planning.work import TUNE_JOB
from evalchef_pipelines.sinks.alerts import record_failure, send_alerts
from evalchef_pipelines.store import Store


def alerts(context: dg.SensorEvaluationContext, store: Store, place: Placement) -> dg.SkipReason:
    """Sends each FAIL, drift alarm, doubt about the judge, halt, failed run and silence once, and retries delivery."""
    if not store.project.config.alerts:
        return dg.SkipReason("No channel is set up. Add [[alerts]] to evalchef.toml.")
    failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=store.now() - timedelta(hours=1))
    ours = OwnRuns(context, store, place).matching(failed)
    # Whoever typed `evalchef tune run` has seen it fail.
    for run in [run for run in ours if run.remote_job_origin or run.job_name != TUNE_JOB][:1]:
        failures = context.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        errors = [event.get_dagster_event().step_failure_data.error for event in failures]
        record_failure(store, run.run_id, " ".join(error.message for error in errors if error))
    done = send_alerts(store)
    return dg.SkipReason(" ".join([f"Sent {done.sent} alerts; {done.undelivered} wait for another try.", *done.faults]))
