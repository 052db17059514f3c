"""Runs without Dagster, which costs seconds each: the assets' own steps, in the order of the graph."""

from graphlib import TopologicalSorter

import dagster as dg

from evalchef_pipelines.assets import steps_for
from evalchef_pipelines.assets.reporting import explained, source_checks
from evalchef_pipelines.errors import EvalChefError
from evalchef_pipelines.planning.days import judge_days, read_days
from evalchef_pipelines.planning.reads import begin_run
from evalchef_pipelines.planning.work import Group, Launch, run_lock
from evalchef_pipelines.recovery.repair import repair_files
from evalchef_pipelines.store.damage import damaged_paths


def run_steps(store, work, run_id, most=None):
    """Gives the asset checks' results, and the fault that ended the run. With `most`, it dies after that many steps."""
    launch, steps = Launch.from_tags(work.tags(), run_id), {step.name: step for step in steps_for(store.project.config)}
    order = TopologicalSorter({name: sorted(steps.keys() & step.deps) for name, step in steps.items()})
    chosen = [steps[name] for name in order.static_order() if work.includes(steps[name].group, steps[name].tags)]
    checks = []
    try:
        with store.locks.share(run_lock(run_id)):
            begin_run(store, run_id, [step.name for step in chosen], work.tags())
            for step in chosen[:most]:
                if step.group == Group.TRAFFIC and damaged_paths(store):  # as `PipelineStep.run` does for the others
                    repair_files(store)
                if step.name == "samples":
                    checks += source_checks(read_days(store, launch.days, launch))
                elif step.group == Group.TRAFFIC:
                    judge_days(store, launch.days, launch)
                else:
                    checks += explained(lambda step=step: step.run(store, launch)).check_results
    except (dg.Failure, EvalChefError) as fault:
        return checks, str(fault)
    return checks, None if most is None else "Killed."
