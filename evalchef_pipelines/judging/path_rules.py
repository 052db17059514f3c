"""One function for each check of an agent's tool calls. Each returns None for a pass, or else the fault."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from evalchef_pipelines.judging.expected_calls import tool_calls
from evalchef_pipelines.judging.json_rules import parse_json, schema_fault
from evalchef_pipelines.judging.patterns import RuleError, Searcher
from evalchef_pipelines.judging.rules import CheckFailure, Rules, as_text, limit_in
from evalchef_pipelines.judging.verdict import quote
from evalchef_pipelines.model.tool_use import ToolPath, ToolReply
from evalchef_pipelines.wording import count

ERROR_PATTERN = "^Error"

_LIST_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
_SHAPE = 'Write the list that your app sends its model, such as [{"name": "get_order", "parameters": {...}}]'


def failed_replies(
    path: ToolPath, searcher: Searcher, pattern: str | None = None, ignore_case: bool = False
) -> list[ToolReply]:
    """Those that the log marks as errors, and those whose text says so, since OpenAI's shape has no such mark."""
    return [
        reply
        for reply in path.replies
        if reply.result.is_error or searcher.search(pattern or ERROR_PATTERN, reply.result.text, ignore_case)
    ]


def _no_tool_error(rules: Rules, path: ToolPath, rule: Any) -> CheckFailure | None:
    failed = failed_replies(path, rules.searcher, rules.check.pattern, bool(rules.check.ignore_case))
    if not failed:
        return None
    turn, call, result = failed[0]
    return CheckFailure("tool_error", f"{quote(call.name) if call else 'A tool'} failed: {quote(result.text)}.", turn)


def _no_loop(rules: Rules, path: ToolPath, rule: Any) -> CheckFailure | None:
    """Other calls in between do not end a loop, or one of two steps would pass."""
    most, calls, times = rules.check.max_repeats, [use.identity for use in path.calls], Counter[Any]()
    for call, use in zip(calls, path.calls, strict=True):
        times[call] += 1
        if times[call] > most:
            reason = f"It called {quote(use.name)} {calls.count(call):,} times with the same arguments, over {most:,}."
            return CheckFailure("tool_loop", reason, use.turn)
    return None


def _max_steps(rules: Rules, path: ToolPath, rule: Any) -> CheckFailure | None:
    limit = limit_in(rule, "calls")
    if len(path.calls) <= limit:
        return None
    reason = f"It made {count(len(path.calls), 'tool call')}, over {limit:,}."
    return CheckFailure("too_many_steps", reason, path.calls[limit].turn)


def _forbidden_tools(rules: Rules, path: ToolPath, rule: Any) -> CheckFailure | None:
    banned = {rules.fold(name, by_default=True) for name in rules.listed(rule)}
    use = next((use for use in path.calls if rules.fold(use.name, by_default=True) in banned), None)
    return CheckFailure("forbidden_tool", f"It called {quote(use.name)}.", use.turn) if use else None


def _tool_schema(rules: Rules, path: ToolPath, rule: Any) -> CheckFailure | None:
    schemas = tool_schemas(as_text(rule))
    for use in path.calls:
        if use.name not in schemas:
            return CheckFailure("unknown_tool", f"It called {quote(use.name)}, and there is no such tool.", use.turn)
        if isinstance(use.arguments, dict):
            fault = schema_fault(rules.validator(schemas[use.name]), use.arguments)
        else:
            fault = f"{quote(as_text(use.arguments))} is not a JSON object."
        if fault:
            return CheckFailure("tool_schema_violation", f"Its call of {quote(use.name)} is invalid. {fault}", use.turn)
    return None


@lru_cache(maxsize=16)
def tool_schemas(text: str) -> dict[str, str]:
    """Each tool's schema, as JSON: from a provider's or an MCP server's list of tools, or from schemas by name."""
    try:
        written = parse_json(text)
    except ValueError as error:
        raise RuleError(f"the tools are not JSON: {error}") from error
    if isinstance(written, dict) and written and all(isinstance(one, dict) for one in written.values()):
        named = {name: _schema_in(one, one) for name, one in written.items()}
    else:
        named = dict(_tools_in(written))
    if not named:
        raise RuleError(f"no tool is defined. {_SHAPE}")
    return {name: as_text(schema) for name, schema in named.items()}


def _tools_in(written: Any) -> list[tuple[str, Any]]:
    if isinstance(written, list):
        return [tool for one in written for tool in _tools_in(one)]
    if isinstance(written, dict):
        if isinstance(written.get("name"), str):
            return [(written["name"], _schema_in(written, {}))]
        if key := next((key for key in (*_LIST_KEYS, "function", "toolSpec") if key in written), None):
            return _tools_in(written[key])
    raise RuleError(f"the tool {quote(as_text(written))} has no name. {_SHAPE}")


def _schema_in(tool: dict[str, Any], otherwise: Any) -> Any:
    schema = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key) is not None), otherwise)
    return schema["json"] if isinstance(schema, dict) and schema.keys() == {"json"} else schema  # as Bedrock wraps it


PATH_TESTS: dict[str, Callable[[Rules, ToolPath, Any], CheckFailure | None]] = {
    "tool_calls": tool_calls,
    "no_tool_error": _no_tool_error,
    "no_loop": _no_loop,
    "max_steps": _max_steps,
    "tool_schema": _tool_schema,
    "forbidden_tools": _forbidden_tools,
}
