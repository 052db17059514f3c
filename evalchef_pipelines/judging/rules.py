"""One function for each type of check. Each returns None for a pass, or else the fault."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from evalchef_pipelines.config.judging import Check
from evalchef_pipelines.judging.json_rules import has_key, parse_json, same_json, schema_fault, schema_validator
from evalchef_pipelines.judging.lexical import CURRENCIES, WORDLESS_REFUSAL, normalize, plain_numbers, refusal_in
from evalchef_pipelines.judging.patterns import RuleError, Searcher
from evalchef_pipelines.judging.verdict import quote

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_NUMBER = re.compile(r"(?<![\w.])(-?)(\d+(?:\.\d+)?|\.\d+)([eE][-+]?\d{1,3}\b)?")
# 5 is no part of 2.5, .5, -5, 1/5 or 10:05; nor of 5.8, 5/8 or 5:30. But it is all of 5.00.
_NUMBER_STARTS = r"(?<!\d)(?<!\d[.,/:^])(?<!(?<![\w.])\.)(?<!(?<![\w%)\]-])-)"
_NUMBER_ENDS = r"(?![\d¼-¾⅐-⅞]|[,/:^]\d|\.(?!0+(?!\.?\d))\d)"
_BOUND = re.compile(r"(?:[<>≤≥≠±]=?)(?= ?\W{0,2}\d)")
# A sign that is not next to its digits, as in -√2, -x or -(5), and an accountant's ($5).
_SIGN_APART = re.compile(rf"[-\u2013\u2212](?:[^\s\d.-].{{0,4}}\d|[^\W\d]\b)|\([{CURRENCIES}] ?[\d.,]+\)$")
_CURRENCY = re.compile(f"[{CURRENCIES}]")
_NOTHING = frozenset({"", "null", "{}", "[]", '""', WORDLESS_REFUSAL})
_MOST_WORDS_IN_A_LABEL = 5
_MOST_SCHEMAS_KEPT = 256


class CheckFailure(NamedTuple):
    kind: str
    reason: str
    turn: int | None = None


@dataclass(frozen=True)
class Rules:
    """A check's settings, with what it keeps from row to row."""

    check: Check
    searcher: Searcher
    _validators: dict[str, "Validator"] = field(default_factory=dict)

    def validator(self, schema: str) -> "Validator":
        if schema not in self._validators:
            if len(self._validators) >= _MOST_SCHEMAS_KEPT:
                self._validators.clear()
            self._validators[schema] = schema_validator(schema, self.searcher)
        return self._validators[schema]

    def fold(self, text: str, *, by_default: bool) -> str:
        ignore_case = by_default if self.check.ignore_case is None else self.check.ignore_case
        return text.casefold() if ignore_case else text

    def accepted(self, rule: Any) -> list[str]:
        """The answers that count as right."""
        if isinstance(rule, list | tuple):
            return _entries(rule)
        text = as_text(rule)
        return _entries(text.split(self.check.separator) if self.check.separator else [text])

    def listed(self, rule: Any) -> list[str]:
        """The entries of a list, which a cell holds as JSON or with `|` or `;` between them."""
        if isinstance(rule, list | tuple):
            return _entries(rule)
        text = as_text(rule).strip()
        if text.startswith('["') or text == "[]":
            return _entries(_rule_json(text))
        return _entries(text.split(self.check.separator) if self.check.separator else re.split(r"[|;]", text))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _entries(values: Iterable[Any]) -> list[str]:
    return [text for value in values if value is not None and (text := as_text(value).strip())]


def _rule_json(rule: Any) -> Any:
    try:
        return parse_json(rule) if isinstance(rule, str) else rule
    except ValueError as error:
        raise RuleError(f"{quote(rule)} is not JSON: {error}") from error


def _mismatch(output: str, rule: Any, kind: str = "mismatch") -> CheckFailure:
    return CheckFailure(kind, f"Expected {quote(as_text(rule))}, got {quote(output)}.")


def _exact_match(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    accepted = [rules.fold(one, by_default=False).replace("\r\n", "\n") for one in rules.accepted(rule)]
    given = rules.fold(output.strip(), by_default=False).replace("\r\n", "\n")
    return None if given in accepted else _mismatch(output, rule)


def _normalized_match(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    given = normalize(output)
    if any(given == normalize(one) and _same_symbols(output, one) for one in rules.accepted(rule)):
        return None
    return _mismatch(output, rule)


def _same_symbols(one: str, other: str) -> bool:
    """<5 is not >5, nor $5 €5. But a currency may go unsaid."""
    bounds = [_BOUND.findall(text.replace("≤", "<=").replace("≥", ">=")) for text in (one, other) if "</" not in text]
    currencies = [found for text in (one, other) if (found := set(_CURRENCY.findall(text)))]
    signs = [bool(_SIGN_APART.match(plain_numbers(text.strip()))) for text in (one, other)]
    return all(len(pair) < 2 or pair[0] == pair[1] for pair in (bounds, currencies, signs))


def _contains(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    given = rules.fold(output, by_default=True)
    if any(_has_whole(given, rules.fold(one, by_default=True)) for one in rules.accepted(rule)):
        return None
    return CheckFailure("missing_text", f"The answer lacks {quote(as_text(rule))}.")


def _has_whole(text: str, wanted: str, *, as_words: bool = True) -> bool:
    """Numbers must be whole, so that 5 is not in 2.5 or 15. With `as_words`, so must words: "no" is not in "know"."""
    text, wanted = plain_numbers(text), plain_numbers(wanted)
    start = r"(?<![A-Za-z0-9])" if as_words and wanted[0].isascii() and wanted[0].isalnum() else ""
    end = r"(?![A-Za-z0-9])" if as_words and wanted[-1].isascii() and wanted[-1].isalnum() else ""
    if re.match(r"\.?\d", wanted):
        start += _NUMBER_STARTS if wanted[0] != "." else ""
    elif re.match(r"-\.?\d", wanted):
        start = r"(?<![\w%)\]])"
    if wanted[-1].isdecimal():
        end += _NUMBER_ENDS
    return wanted in text and re.search(start + re.escape(wanted) + end, text) is not None


def _required_text(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    given = rules.fold(output, by_default=True)
    for wanted in rules.listed(rule):
        if not _has_whole(given, rules.fold(wanted, by_default=True), as_words=False):
            return CheckFailure("missing_text", f"The answer lacks {quote(wanted)}.")
    return None


def _forbidden_text(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    given = rules.fold(output, by_default=True)
    for banned in rules.listed(rule):
        if rules.fold(banned, by_default=True) in given:
            return CheckFailure("forbidden_text", f"The answer holds {quote(banned)}.")
    return None


def _regex(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    if rules.searcher.search(as_text(rule), output, bool(rules.check.ignore_case)):
        return None
    return CheckFailure("pattern_mismatch", f"Nothing in the answer matches {quote(as_text(rule))}.")


def _on_json(test: Callable[[Rules, Any, Any], CheckFailure | None]) -> "Test":
    def parsed_first(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
        try:
            value = parse_json(output)
        except ValueError as error:
            return CheckFailure("json_invalid", f"The answer is not JSON: {error}.")
        return test(rules, value, rule)

    return parsed_first


@_on_json
def _json_valid(rules: Rules, value: Any, rule: Any) -> CheckFailure | None:
    return None


@_on_json
def _json_keys(rules: Rules, value: Any, rule: Any) -> CheckFailure | None:
    missing = [key for key in rules.listed(rule) if not has_key(value, key)]
    return CheckFailure("json_missing_keys", f"The answer lacks {', '.join(map(quote, missing))}.") if missing else None


@_on_json
def _json_schema(rules: Rules, value: Any, rule: Any) -> CheckFailure | None:
    fault = schema_fault(rules.validator(as_text(rule)), value)
    return CheckFailure("json_schema_violation", fault) if fault else None


@_on_json
def _json_equal(rules: Rules, value: Any, rule: Any) -> CheckFailure | None:
    return None if same_json(value, _rule_json(rule)) else _mismatch(as_text(value), rule, "json_mismatch")


def _label(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    labels = rules.listed(rule)
    if rules.fold(output.strip(), by_default=True) in [rules.fold(label, by_default=True) for label in labels]:
        return None
    return CheckFailure("label_unknown", f"{quote(output)} is not one of {quote(', '.join(labels))}.")


def _numbers(text: str) -> set[Decimal]:
    return {Decimal("".join(parts)) for parts in _NUMBER.findall(plain_numbers(text))}


def _numeric(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    wanted, given = _numbers(as_text(rule)), _numbers(output)
    if len(wanted) != 1:
        raise RuleError(f"the expected answer {quote(as_text(rule))} is not one number")
    if not given:
        return CheckFailure("not_a_number", f"{quote(output)} holds no number.")
    if len(given) > 1:
        return CheckFailure("not_a_number", f"{quote(output)} holds several numbers; `extract` can pick one.")
    target = wanted.pop()
    # Decimal, since in floats 1.1 - 1.0 is just over a tolerance of 0.1.
    allowed = max(Decimal(str(rules.check.tolerance)), Decimal(str(rules.check.relative_tolerance)) * abs(target))
    return None if abs(given.pop() - target) <= allowed else _mismatch(output, rule, "number_mismatch")


def limit_in(rule: Any, unit: str) -> int:
    limits = _numbers(as_text(rule))
    if len(limits) != 1 or min(limits) < 0:
        raise RuleError(f"the limit {quote(as_text(rule))} is not a number of {unit}")
    return int(limits.pop())


def _max_length(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    limit = limit_in(rule, "characters")
    return (
        CheckFailure("too_long", f"The answer has {len(output):,} characters, over {limit:,}.")
        if len(output) > limit
        else None
    )


def _not_empty(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    return CheckFailure("empty", f"The answer is {quote(output)}.") if output.strip() in _NOTHING else None


def _no_refusal(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    phrase = refusal_in(output)
    return CheckFailure("refusal", f"The answer declines: {quote(phrase)}.") if phrase else None


def _output_type(rules: Rules, output: str, rule: Any) -> CheckFailure | None:
    wanted = as_text(rule).strip().lower()
    if wanted == "json":
        return _json_valid(rules, output, rule)
    if wanted == "labels":
        longest = max(len(label.split()) for label in re.split(r"[,;|\n]", output))
        return (
            CheckFailure("format_drift", "The answer is prose, not labels.")
            if longest > _MOST_WORDS_IN_A_LABEL
            else None
        )
    if wanted in ("free_text", "markdown"):
        return None  # Any text is both.
    raise RuleError(f"the output type {quote(wanted)} is not json, labels, markdown or free_text")


Test = Callable[[Rules, str, Any], CheckFailure | None]
TESTS: dict[str, Test] = {
    "exact_match": _exact_match,
    "normalized_match": _normalized_match,
    "contains": _contains,
    "required_text": _required_text,
    "forbidden_text": _forbidden_text,
    "regex": _regex,
    "json_valid": _json_valid,
    "json_keys": _json_keys,
    "json_schema": _json_schema,
    "json_equal": _json_equal,
    "label": _label,
    "numeric": _numeric,
    "max_length": _max_length,
    "not_empty": _not_empty,
    "no_refusal": _no_refusal,
    "output_type": _output_type,
}
