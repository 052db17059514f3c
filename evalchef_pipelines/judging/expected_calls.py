"""The `tool_calls` check: the calls that an agent made, against those that were expected of it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from evalchef_pipelines.judging.json_rules import parse_json, same_json
from evalchef_pipelines.judging.patterns import RuleError
from evalchef_pipelines.judging.rules import CheckFailure, Rules, as_text
from evalchef_pipelines.judging.verdict import quote
from evalchef_pipelines.model.tool_use import ToolPath, ToolUse

MOST_EXPECTED_CALLS = 500

_ARGUMENT_KEYS = ("arguments", "args", "kwargs", "input", "parameters")
_SHAPE = 'Write a JSON list such as [{"name": "get_order", "arguments": {"id": 7}}]'


class ExpectedCall(NamedTuple):
    name: str
    arguments: dict[str, Any] | None
    """None where only the tool is named, so that any arguments will do."""


def expected_calls(rule: Any) -> list[ExpectedCall]:
    text = as_text(rule)
    try:
        listed = parse_json(text)
    except ValueError as error:
        raise RuleError(f"the expected calls, {quote(text)}, are not JSON: {error}. {_SHAPE}") from error
    listed = listed if isinstance(listed, list) else [listed]
    if len(listed) > MOST_EXPECTED_CALLS:
        raise RuleError(f"{len(listed):,} calls are expected, and the limit is {MOST_EXPECTED_CALLS}")
    return [_expected_call(entry) for entry in listed]


def _expected_call(entry: Any) -> ExpectedCall:
    call = {"name": entry} if isinstance(entry, str) else entry
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str) or not name:
        raise RuleError(f"the expected call {quote(as_text(entry))} has no name. {_SHAPE}")
    arguments = next((call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None), None)
    # Under a misspelled key, the arguments would go unchecked and every call would pass.
    stray = next((key for key, value in call.items() if isinstance(value, dict)), None)
    if arguments is None and stray:
        raise RuleError(f"the expected call of {quote(name)} has {quote(stray)}; name it arguments, args or kwargs")
    try:
        arguments = parse_json(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise RuleError(f"the expected arguments of {quote(name)} are not JSON: {error}") from error
    if arguments is not None and not isinstance(arguments, dict):
        raise RuleError(f"the expected arguments of {quote(name)} are not an object. {_SHAPE}")
    return ExpectedCall(name, arguments)


def tool_calls(rules: Rules, path: ToolPath, rule: Any) -> CheckFailure | None:
    expected, made, match, mode = expected_calls(rule), path.calls, rules.check.match, rules.check.arguments
    fits = _fitting_calls(expected, made, mode)
    partners = _matching(fits, len(made))
    missing = next((wanted for wanted, partner in zip(expected, partners, strict=True) if partner < 0), None)
    extra = [made[place] for place in sorted(set(range(len(made))) - set(partners))]
    if missing and match != "subset":
        if near := next((use for use in extra if use.name == missing.name), None):
            reason = f"It called {quote(near.name)} {_difference(missing, near, mode)}."
            return CheckFailure("wrong_arguments", reason, near.turn)
        times = "fewer times than expected" if any(use.name == missing.name for use in made) else "not at all"
        return CheckFailure("missing_tool_call", f"It was to call {quote(missing.name)}, and did so {times}.")
    if extra and match in ("subset", "unordered", "strict"):
        reason = f"Its call of {quote(extra[0].name)} with {quote(as_text(extra[0].arguments))} was not expected."
        return CheckFailure("unexpected_tool_call", reason, extra[0].turn)
    return _out_of_order(expected, made, fits) if match in ("in_order", "strict") else None


def _fitting_calls(expected: Sequence[ExpectedCall], made: Sequence[ToolUse], mode: str) -> list[list[int]]:
    """For each expected call, the places of those that could stand for it."""
    places = defaultdict(list)
    for place, use in enumerate(made):
        places[use.name].append(place)
    return [
        [
            place
            for place in places[name]
            if mode == "ignore" or arguments is None or _agrees(arguments, made[place].arguments, mode)
        ]
        for name, arguments in expected
    ]


def _matching(fits: list[list[int]], calls: int) -> list[int]:
    """A call of its own for as many expected ones as can have one, and -1 for the rest.

    Taking the first that fits is not enough: a loose expectation may take the only call that a strict one could use.
    """
    if not any(fits):
        return [-1] * len(fits)
    import numpy as np
    from scipy.sparse import csgraph, csr_array

    places = np.array([place for own in fits for place in own], dtype=np.int32)
    starts = np.cumsum([0, *map(len, fits)], dtype=np.int32)
    graph = csr_array((np.ones(len(places), dtype=np.int8), places, starts), shape=(len(fits), calls))
    return [int(place) for place in csgraph.maximum_bipartite_matching(graph, perm_type="column")]


def _out_of_order(
    expected: Sequence[ExpectedCall], made: Sequence[ToolUse], fits: list[list[int]]
) -> CheckFailure | None:
    """Here the first call that fits is the best choice, since it leaves the most for those that follow."""
    reached = -1
    for wanted, places in zip(expected, fits, strict=True):
        if places[-1] <= reached:
            reason = f"It was to call {quote(wanted.name)} after {quote(made[reached].name)}, and did not."
            return CheckFailure("tool_order", reason, made[places[-1]].turn)
        reached = next(place for place in places if place > reached)
    return None


def _agrees(wanted: Any, given: Any, mode: str) -> bool:
    """An expected null also stands for a key that is left out: a table's struct column pads every call with nulls."""
    if isinstance(wanted, dict) and isinstance(given, dict):
        has_no_more = mode == "subset" or given.keys() <= wanted.keys()
        return has_no_more and all(_agrees(value, given.get(key), mode) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(_agrees(*pair, mode) for pair in zip(wanted, given, strict=True))
    return same_json(wanted, given)


def _difference(expected: ExpectedCall, use: ToolUse, mode: str) -> str:
    wanted, given = expected.arguments or {}, use.arguments
    if not isinstance(given, dict):
        return f"with {quote(as_text(given))}, which is not a JSON object"
    for key, value in wanted.items():
        if not _agrees(value, given.get(key), mode):
            if key not in given:
                return f"without {quote(key)}"
            return f"with {quote(key)} = {_shown(given[key])}, where {_shown(value)} was expected"
    return f"with {quote(next(key for key in given if key not in wanted))}, which was not expected"


def _shown(value: Any) -> str:
    return quote(as_text(value)) if isinstance(value, str | list | dict) else as_text(value)
