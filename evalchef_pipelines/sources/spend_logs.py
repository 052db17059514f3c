"""LiteLLM's table of spend logs: sampled in SQL like any table, and then only the sampled rows are decoded."""

from dataclasses import replace

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.sources import Traffic
from evalchef_pipelines.sources.formats import SPEND_LOG_COLUMNS, read_spend_logs
from evalchef_pipelines.sources.formats.flaws import FLAWS, OTHER_CALL, TURNS
from evalchef_pipelines.sources.loading import text_frame
from evalchef_pipelines.sources.mapping import ColumnMap, Row, map_columns
from evalchef_pipelines.sources.relation import Relation

_ROLES = {"id": "request_id", "time": "startTime", "arm": "model", "input": "request_id", "output": "response"}
_DECODED = ("input", "output", "context", "conversation", "latency_ms", "cost_usd", "error")


def map_spend_logs(project: Project, traffic: Traffic, relation: Relation) -> ColumnMap:
    """The user's own mapping, such as another column for the arm, comes first."""
    roles = {role: name for role, name in _ROLES.items() if getattr(traffic.columns, role) is None}
    if traffic.unit == "conversation" and not traffic.columns.conversation and "session_id" in relation.columns:
        roles["conversation"] = "session_id"
    mapped = traffic.model_copy(update={"columns": traffic.columns.model_copy(update=roles)})
    columns = map_columns(project, mapped, relation.columns, relation.label)
    return replace(columns, also=tuple(name for name in SPEND_LOG_COLUMNS if name in relation.columns))


def decode_spend_logs(rows: list[Row], records: list[Row]) -> list[Row]:
    """A call that is not a chat comes back with no input, and is dropped for that."""
    if not records:
        return []
    samples = read_spend_logs(text_frame(list(records[0]), records))
    by_id = {sample["id"]: sample for sample in samples.iter_rows(named=True)}
    decoded = []
    for row, record in zip(rows, records, strict=True):
        sample = by_id.get(record.get("request_id"), {})
        found = {name: sample.get(name) for name in _DECODED if name in _ROLES or name not in row}
        decoded.append({**row, **found, TURNS: sample.get(TURNS), FLAWS: sample.get(FLAWS, [OTHER_CALL])})
    return decoded
