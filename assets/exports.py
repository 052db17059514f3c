"""The results, where other tools can read them."""

from evalchef_pipelines.errors import EvalChefError
from evalchef_pipelines.planning.work import Group
from evalchef_pipelines.sinks.exports import export_results
from evalchef_pipelines.store import Store

from .reporting import StepResult, check_result
from .steps import step


@step(Group.DECISIONS, {"sql", "parquet"}, deps=["memos", "quality", "calibration"], checks=["could_be_written"])
def exports(store: Store) -> StepResult:
    """The tables judgements, criteria, quality, calibrations, decisions and spend, in each of [[exports]]."""
    try:
        rows = export_results(store, store.project.config.exports).rows
    except EvalChefError as error:  # as a check, so that a warehouse that is down stops nothing else
        return StepResult(
            check_results=[check_result("could_be_written", [str(error)], exit_code=int(error.exit_code))]
        )
    return StepResult(metadata={"rows_written": rows}, check_results=[check_result("could_be_written", [])])
