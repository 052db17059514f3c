"""The company's own assets. The logs are synthetic: yesterday each app moved to a model that is often wrong."""

from pathlib import Path

import dagster as dg
import duckdb

WAREHOUSE = Path(__file__).parents[3] / "warehouse.duckdb"
LOGS = """
CREATE OR REPLACE TABLE llm_logs AS
SELECT app, concat_ws('-', app, ago, n) AS id, (current_date - ago::INT) + INTERVAL 12 HOUR AS time,
       if(ago = 1, 'model-b', 'model-a') AS arm,
       format('What is {} + {}? ({})', n, ago, app) AS input, (n + ago)::TEXT AS reference,
       if(n % if(ago = 1, 2, 20) = 0, 'wrong answer', reference) AS output
FROM (VALUES ('support'), ('billing'), ('search')) apps(app), range(1, 4) days(ago), range(60) requests(n)
"""


@dg.asset(kinds={"duckdb"})
def llm_logs():
    with duckdb.connect(WAREHOUSE) as warehouse:
        warehouse.execute(LOGS)


@dg.asset(partitions_def=dg.HourlyPartitionsDefinition("2026-12-01-00:00"))
def clicks():
    """Has nothing to do with the evaluation."""
