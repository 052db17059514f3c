"""Applies `[[checks]]` to a row: finds each one's rule, runs it, and names the result."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import lru_cache
from typing import Any

from evalchef_pipelines.config import CONFIG_FILE, Project
from evalchef_pipelines.config.judging import Check
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.config.plugins import load_function
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging.expected_calls import expected_calls
from evalchef_pipelines.judging.path_rules import PATH_TESTS, tool_schemas
from evalchef_pipelines.judging.patterns import RuleError, Searcher, compile_pattern
from evalchef_pipelines.judging.rules import TESTS, CheckFailure, Rules
from evalchef_pipelines.judging.verdict import Answer, Score, quote, storable
from evalchef_pipelines.model.rendering import chat_messages, spoken_text
from evalchef_pipelines.model.tool_use import ToolPath, history_turns, numbered_turns, tool_path
from evalchef_pipelines.model.transcript import Transcript
from evalchef_pipelines.model.transcript_json import transcript_from_json
from evalchef_pipelines.sources.transcripts import transcript_of

# Part of the pin: raise it with any change to a check that could move a verdict.
VERSION = 1

_LONGEST_REASON = 500


def check_names(checks: Sequence[Check]) -> list[str]:
    """A distinct name for each check. A second `regex` is `regex_2`."""
    names: list[str] = []
    for check in checks:
        name = stem = check.name or check.column or (check.function or "").partition(":")[2] or check.type
        number = 1
        while name in names:
            number += 1
            name = f"{stem}_{number}"
        names.append(name)
    return names


class Checker:
    """One check, ready to run. Building it refuses a bad pattern, schema or function before any money is spent."""

    def __init__(self, project: Project, check: Check, name: str) -> None:
        self.name = name
        self._check = check
        self._rules = Rules(check, Searcher(name))
        self._rule = read_text(project.path(check.schema_file)) if check.schema_file else check.rule
        self._function = load_function(project, check.function) if check.function else None
        self._passed = Score(name, True, "Passed.")
        try:
            for pattern in filter(None, (check.extract, check.pattern)):
                compile_pattern(pattern)
            if check.schema_file:
                for schema in tool_schemas(self._rule).values() if check.is_on_path else [self._rule]:
                    self._rules.validator(schema)
            if check.type == "tool_calls" and self._rule is not None:
                expected_calls(self._rule)
        except RuleError as error:
            raise InputError(f'{CONFIG_FILE}: check "{name}": {error}.') from error

    def score(self, answer: Answer) -> Score | None:
        """None when the row has no such rule."""
        try:
            return self._score(answer)
        except RuleError as error:
            return Score(self.name, None, f"Not assessed: {error}.")

    def _score(self, answer: Answer) -> Score | None:
        check = self._check
        rule = self._rule_for(answer)
        if _is_blank(rule) and check.compares and not check.optional:
            raise RuleError(f"the row has no {check.column or 'reference'}")
        if _is_blank(rule) and (check.compares or check.column):
            return None

        output = answer.output or ""
        if check.extract:
            extracted = self._rules.searcher.extract(check.extract, output)
            if extracted is None:
                return Score(self.name, False, f"Nothing matches {quote(check.extract)}.", "answer_not_found")
            output = extracted
        if self._function:
            return self._call(self._function, answer, output)
        if fault := self._fault(answer, output, rule):
            return Score(self.name, False, storable(fault.reason), fault.kind, turn=fault.turn)
        return self._passed

    def _fault(self, answer: Answer, output: str, rule: Any) -> CheckFailure | None:
        check = self._check
        if check.is_on_path:
            return PATH_TESTS[check.type](self._rules, path_of(answer), rule)
        test = TESTS[check.type]
        if not answer.is_conversation or check.extract or check.type not in ("required_text", "forbidden_text"):
            return test(self._rules, output, rule)
        # What must or must not be said is a matter of the whole conversation, not of its last reply.
        turns = numbered_turns(_transcript(answer))
        replies = {number: spoken_text(turn) for number, turn in turns if turn.role == "assistant"}
        if check.type == "required_text":
            return test(self._rules, "\n".join(replies.values()), rule)
        faults = ((number, test(self._rules, text, rule)) for number, text in replies.items())
        return next((fault._replace(turn=number) for number, fault in faults if fault), None)

    def _rule_for(self, answer: Answer) -> Any:
        if self._check.column:
            return self._cells(answer)[self._check.column]
        if self._rule is None and self._check.compares:
            return answer.reference
        return self._rule

    def _cells(self, answer: Answer) -> dict[str, Any]:
        cells = answer.columns()
        for column in self._check.columns():
            # An empty cell is null. No key at all means that the row is older than the check.
            if column not in cells:
                raise RuleError(f"the row was sampled without the column {quote(column)}")
        return {column: cells[column] for column in self._check.columns()}

    def _call(self, function: Callable[..., Any], answer: Answer, output: str) -> Score | None:
        texts = {"input": answer.input, "output": output, "context": list(answer.context or ())}
        row = _CheckRow(answer, {**self._cells(answer), **texts, "reference": answer.reference})
        try:
            with redirect_stdout(sys.stderr):  # A stray print would spoil `--json`.
                result = function(row)
        except (Exception, SystemExit) as error:
            raise RuleError(f"it raised {type(error).__name__}: {quote(scrub(str(error)))}") from error
        if result is None:
            return None

        passed, reason = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if type(passed).__name__ != "bool":  # By name, since numpy has a bool of its own.
            raise RuleError(f"it returned {quote(repr(result))}, not True, False, None or (passed, reason)")
        reason = storable(str(reason or ("Passed." if passed else "It returned False."))[:_LONGEST_REASON])
        return Score(self.name, bool(passed), reason, None if passed else "custom_check")


class _CheckRow(dict[str, Any]):
    """A Python check's row. A plain answer lists no more keys than it ever did, since a check may unpack or print it.

    Its transcript is there all the same, for a check that asks.
    """

    def __init__(self, answer: Answer, cells: dict[str, Any]) -> None:
        super().__init__({**(_agent_cells(answer) if answer.transcript else {}), **cells})
        self._answer = answer

    def __missing__(self, key: str) -> Any:
        return _agent_cells(self._answer)[key]

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self or key in ("transcript", "tool_calls") else default


def _agent_cells(answer: Answer) -> dict[str, Any]:
    """Made anew for each check, which is free to change them."""
    transcript = _transcript(answer)
    calls = [
        {
            "name": use.name,
            "arguments": use.arguments,
            "turn": use.turn,
            "result": use.result.text if use.result else None,
            "is_error": bool(use.result and use.result.is_error),
        }
        for use in _own_path(answer, transcript).calls
    ]
    return {"transcript": chat_messages(transcript), "tool_calls": calls}


def path_of(answer: Answer) -> ToolPath:
    """The tool calls that a row answers for."""
    if answer.transcript:
        return _stored_path(answer.transcript, answer.history_turns)
    return _own_path(answer, _transcript(answer))


@lru_cache(maxsize=1)  # each check of a row asks in turn
def _stored_path(transcript: str, history: int | None) -> ToolPath:
    return tool_path(transcript_from_json(transcript), history or 0)


def _own_path(answer: Answer, transcript: Transcript) -> ToolPath:
    return tool_path(transcript, (answer.history_turns if answer.transcript else history_turns(transcript)) or 0)


def _transcript(answer: Answer) -> Transcript:
    return transcript_of(answer._asdict())


def _is_blank(rule: Any) -> bool:
    return rule is None or (isinstance(rule, str) and not rule.strip())


def build_checkers(project: Project) -> list[Checker]:
    checks = project.config.checks
    return [Checker(project, check, name) for check, name in zip(checks, check_names(checks), strict=True)]
