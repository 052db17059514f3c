"""The bytes that BigQuery would scan for a run, from its dry runs, which are free."""

from collections.abc import Iterator, Sequence
from datetime import date

from sqlglot import exp

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import Source
from evalchef_pipelines.sources.conversation_query import query_of_day
from evalchef_pipelines.sources.reader import TrafficReader
from evalchef_pipelines.sources.relation import Relation, open_relation


def traffic_bytes(project: Project, days: Sequence[date]) -> int:
    """For a whole read of each day. Rows that lie in a later day's partition cannot be foreseen."""
    traffic = project.config.traffic
    if traffic is None or not days or not _is_on_bigquery(traffic):
        return 0
    reader, total = TrafficReader(project, traffic), 0
    with reader.open(days[0]) as (relation, columns):
        time = reader.declared_time(relation, columns)
        for day in days:
            query = query_of_day(traffic, relation, columns, time, day, project.zone)
            total += sum(_bytes_of(relation, one) for one in query.foreseen(day))
    return total


def table_bytes(project: Project) -> int:
    """For the suite and the labels, which are read whole."""
    return sum(_whole_sizes(project))


def _whole_sizes(project: Project) -> Iterator[int]:
    for source in filter(None, (project.config.suite, project.config.calibration.labels)):
        if _is_on_bigquery(source):
            with open_relation(project, source) as relation:
                yield _bytes_of(relation, relation.select(exp.Star()))


def _is_on_bigquery(source: Source) -> bool:
    return source.url is not None and source.url.get_secret_value().startswith("bigquery")


def _bytes_of(relation: Relation, query: exp.Select) -> int:
    assert relation.connection.bigquery is not None
    return relation.connection.bigquery.bytes_of(relation.sql(query))
