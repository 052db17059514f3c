import itertools
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from evalchef_pipelines.config.judging import Check
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import judge_parts, judge_rows
from evalchef_pipelines.judging.checks import Checker
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.sources.completion import read_row
from evalchef_pipelines.sources.formats.messages import request_in
from evalchef_pipelines.sources.transcripts import conversation_columns
from tests.judging.projects import DAY, judgements, put
from tests.support.agents import answer_of, chat, said, used

A1, A2, B = ("a", {"x": 1}), ("a", {"x": 2}), ("b", {})
ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}


def score(answer, project=None, **settings):
    return Checker(project, Check(**settings), "check").score(answer)


def outcome(answer, project=None, **settings):
    found = score(answer, project, **settings)
    return {True: "pass", False: (found.kind, found.turn), None: found.reason}[found.passed]


def expecting(*calls):
    return [{"name": name, "arguments": arguments} for name, arguments in calls]


@pytest.mark.parametrize(
    ("made", "passes"),
    [
        ([A1, B], "superset subset unordered in_order strict"),
        ([B, A1], "superset subset unordered"),
        ([A1, A2, B], "superset in_order"),
        ([B, A1, B], "superset in_order"),
        ([A1], "subset"),
        ([], "subset"),
        ([A1, A1], ""),
        ([A2, B], ""),
    ],
)
def test_each_way_to_match_passes_its_own_paths(made, passes):
    modes = ["superset", "subset", "unordered", "in_order", "strict"]
    results = [outcome(answer_of(chat(*made)), type="tool_calls", expected=expecting(A1, B), match=m) for m in modes]
    assert [mode for mode, result in zip(modes, results, strict=True) if result == "pass"] == passes.split()


@pytest.mark.parametrize(
    ("given_arguments", "passes"),
    [
        ('{"to": {"city": "Oslo"}, "n": 1.0}', "exact subset ignore"),
        ({"n": 1, "to": {"city": "Oslo", "zip": "1"}, "more": 2}, "subset ignore"),
        ({"n": True, "to": {"city": "Oslo"}}, "ignore"),
        ({"n": 1}, "ignore"),
        ('{"n": 1', "ignore"),
    ],
)
def test_arguments_are_compared_as_json_values(given_arguments, passes):
    answer, modes = answer_of(chat(("a", given_arguments))), ["exact", "subset", "ignore"]
    expected = [{"name": "a", "kwargs": {"n": 1, "to": {"city": "Oslo"}, "padding": None}}]
    results = [outcome(answer, type="tool_calls", expected=expected, arguments=mode) for mode in modes]
    assert [mode for mode, result in zip(modes, results, strict=True) if result == "pass"] == passes.split()


CALLS = st.lists(st.tuples(st.sampled_from("ab"), st.dictionaries(st.sampled_from("xy"), st.just(1))), max_size=4)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(CALLS, CALLS)
def test_matching_finds_any_assignment_that_exists(expected, made):
    def fit(wanted, calls):
        return all(a[0] == b[0] and a[1].items() <= b[1].items() for a, b in zip(wanted, calls, strict=True))

    superset = any(fit(expected, some) for some in itertools.permutations(made, len(expected)))
    subset = any(fit(some, made) for some in itertools.permutations(expected, len(made)))
    in_order = any(fit(expected, some) for some in itertools.combinations(made, len(expected)))
    truths = {"superset": superset, "subset": subset, "unordered": superset and subset, "in_order": in_order}
    for match, truth in (truths | {"strict": in_order and len(made) == len(expected)}).items():
        check = {"type": "tool_calls", "expected": expecting(*expected), "match": match, "arguments": "subset"}
        assert score(answer_of(chat(*made)), **check).passed == truth


def test_a_loose_expectation_does_not_take_the_call_that_a_strict_one_needs():
    answer = answer_of(chat(A1, A2))
    assert outcome(answer, type="tool_calls", expected=["a", *expecting(A1)], match="unordered") == "pass"


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"type": "tool_calls", "expected": expecting(("a", {"x": 3}))}, ("wrong_arguments", 2)),
        ({"type": "tool_calls", "expected": ["c"]}, ("missing_tool_call", None)),
        ({"type": "tool_calls", "expected": [], "match": "strict"}, ("unexpected_tool_call", 2)),
        ({"type": "tool_calls", "expected": ["b", "b", "a", "a"], "match": "in_order"}, ("tool_order", 10)),
        ({"type": "no_loop"}, ("tool_loop", 10)),
        ({"type": "no_loop", "max_repeats": 3}, "pass"),
        ({"type": "max_steps", "max_calls": 5}, "pass"),
        ({"type": "max_steps", "max_calls": 0}, ("too_many_steps", 2)),
        ({"type": "forbidden_tools", "values": ["B"]}, ("forbidden_tool", 4)),
        ({"type": "forbidden_tools", "values": ["c"]}, "pass"),
        ({"type": "no_tool_error"}, ("tool_error", 9)),
        ({"type": "no_tool_error", "pattern": "^denied"}, "pass"),
        ({"type": "forbidden_text", "values": ["goodbye"]}, ("forbidden_text", 12)),
        ({"type": "required_text", "values": ["goodbye", "done"]}, "pass"),
    ],
)
def test_each_check_names_its_failure_and_its_turn(check, expected):
    calls = chat(A1, B, ("a", '{"x": 1.0}'), (*B, "Error: no such order"), A1)[:-1]
    ending = [said("assistant", "Goodbye."), said("user", "Wait."), said("assistant", "Done."), said("user", "Thanks")]
    assert outcome(answer_of([said("system", "Be brief."), *calls, *ending]), **check) == expected


def test_a_result_that_the_log_marks_is_an_error_and_names_its_tool():
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in "ab"]
    results = [{"type": "tool_result", "tool_use_id": name, "content": "no", "is_error": name == "b"} for name in "ba"]
    answer = answer_of([said("user", "Go"), said("assistant", calls), said("user", results)])
    assert score(answer, type="no_tool_error").reason == '"b" failed: "no".'


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "function", "function": {"name": "get", "parameters": ORDER}}],
        [{"name": "get", "input_schema": ORDER}],
        {"tools": [{"name": "get", "inputSchema": ORDER}]},
        {"tools": [{"toolSpec": {"name": "get", "inputSchema": {"json": ORDER}}}]},
        {"get": ORDER},
    ],
)
def test_calls_are_held_to_the_tools_as_a_provider_lists_them(make_project, tools):
    project = make_project(files={"tools.json": json.dumps(tools)})
    calls = [("get", {"id": 1}), ("get", {"id": "1"}), ("get", '{"id": '), ("put", {"id": 1})]
    found = [outcome(answer_of(chat(call)), project, type="tool_schema", schema_file="tools.json") for call in calls]
    assert found == ["pass", ("tool_schema_violation", 2), ("tool_schema_violation", 2), ("unknown_tool", 2)]


def test_a_rule_that_cannot_be_read_is_refused_or_leaves_the_row_unscored(make_project):
    answer = answer_of(chat(A1))
    with pytest.raises(InputError, match='has "argumnts"; name it arguments'):
        score(answer, type="tool_calls", expected=[{"name": "a", "argumnts": {"x": 2}}])
    with pytest.raises(InputError, match="has no name"):
        score(answer, make_project(files={"t.json": json.dumps(ORDER)}), type="tool_schema", schema_file="t.json")
    with pytest.raises(ValidationError, match='has no key "extract"'):
        Check(type="no_loop", extract="a")
    for cell, why in (("[{", "are not JSON"), (None, "has no calls"), (["a"] * 501, "the limit is 500")):
        assert why in outcome(answer._replace(fields=json.dumps({"calls": cell})), type="tool_calls", column="calls")


def test_an_answer_is_held_to_its_own_calls_unless_its_row_is_the_whole_exchange():
    messages = [*chat(("drop", {})), said("user", "And now?"), *used("get", {})[:1]]
    cells = {"input": json.dumps(messages[:-1]), "output": json.dumps(messages[-1])}
    one_call, whole = (read_row(row) for row in (cells, {"messages": json.dumps(messages)}))
    as_stored_before = {"input": one_call["input"], "output": one_call["output"]}
    for row, expected in ((one_call, "pass"), (as_stored_before, "pass"), (whole, ("unexpected_tool_call", 2))):
        answer = Answer(*map(row.get, Answer._fields))
        assert outcome(answer, type="tool_calls", expected=["get"], match="strict") == expected


@pytest.mark.parametrize("text", ["", "Let me look.\n"])
def test_an_output_that_is_a_list_of_calls_is_a_path(text):
    row = read_row({"input": "Where is it?", "output": text + json.dumps(expecting(A1))})
    assert outcome(Answer(*map(row.get, Answer._fields)), type="tool_calls", expected=expecting(A1)) == "pass"


def test_checks_alone_judge_a_row_again_when_only_its_calls_change(project):
    store = project('[[checks]]\ntype = "no_loop"\n')
    for calls, passes in (([A1], True), ([A1] * 3, False)):
        put(store, ["Done."], transcript=answer_of(chat(*calls)).transcript)
        judge_parts(store, [DAY], run="test")
        assert judgements(store)["passed"].to_list() == [passes]
    assert judgements(store)["reason"][0].startswith('no_loop (turn 6): It called "a" 3 times')


def test_a_python_check_gets_the_transcript_and_a_released_one_its_old_row(project):
    code = """
def path(row):
    calls = [(call["name"], call["result"]) for call in row.get("tool_calls")]
    return True, repr(([message["role"] for message in row["transcript"]], calls))
def keys(row):
    return True, " ".join(row)
"""
    toml = "".join(f'[[checks]]\ntype = "python"\nfunction = "own:{name}"\n' for name in ("path", "keys"))
    only_calls = conversation_columns(request_in(chat(A1)[:-1]))
    rows = pl.DataFrame([only_calls, {"input": "Hi", "output": "Hello"}])
    reasons = judge_rows(project(toml, {"own.py": code}), rows, run="test").criteria["reason"].to_list()
    assert reasons[0] == "(['user', 'assistant', 'tool'], [('a', 'ok')])"
    assert reasons[2:] == ["(['user', 'assistant'], [])", "input output context reference"]


def test_76_of_tau_bench_s_conversations_make_every_expected_call(public_data):
    logged = json.loads((public_data / "tau_bench/gpt-4o-airline.json").read_bytes())
    checker = Checker(None, Check(type="tool_calls", column="actions"), "calls")
    rows = [answer_of(one["traj"])._replace(fields=json.dumps(one["info"]["task"])) for one in logged]
    assert sum(checker.score(row).passed for row in rows) == 76
