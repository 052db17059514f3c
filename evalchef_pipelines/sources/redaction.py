"""Replaces personal data before a row is stored, and so before any judge sees it."""

import hmac
import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.plugins import load_function, source_digest
from evalchef_pipelines.config.sources import AnswerSource
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.model.transcript_json import transcript_from_json, transcript_to_json, with_content
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.mapping import Row
from evalchef_pipelines.sources.values import to_json

# The output comes last, so that one that lands late does not renumber the rest.
_TEXTS = ("input", "context", "reference", "fields", "output")
_HASHED = re.compile("redacted-[0-9a-f]{24}")
# In a name such as sms_+14155550132, a value is joined to a word, where in prose a space would be.
_JOINS = re.compile(r"_|(?<=[a-zA-Z])(?=[+(]|\d{3}-\d{3}-\d{4}(?!\d))")


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0


def _passes_mod_97(iban: str) -> bool:
    compact = iban.replace(" ", "")
    return int("".join(str(int(character, 36)) for character in compact[4:] + compact[:4])) % 97 == 1


def _is_an_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class _Pattern:
    shapes: tuple[str, ...]
    confirms: Callable[[str], bool] = bool


def _card(*groups: str) -> str:
    # Only a look-ahead, so that a match that fails its checksum hides no card that overlaps it.
    number = r"[ .\u00a0\u2010-\u2015-]{1,3}".join(groups)
    return rf"(?<!\d)(?<!\d\.)(?=[2-6])(?=({number})(?!\d))"


# Thai, Chinese, Japanese and Korean put no space between an address and the words around it.
_UNSPACED = r"\u0e00-\u0eff\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef"
_LOCAL = rf"(?:[^\W{_UNSPACED}]|[.+-]|%(?!40))"
_LABEL = rf"(?:[^\W{_UNSPACED}]|-){{1,63}}\."
_DOMAIN = rf"(?:@|%40)(?:(?:{_LABEL}){{1,8}}[^\W\d_{_UNSPACED}]{{2,24}}|[\w-]{{1,63}}\.[^\W\d_]{{2,24}})"

# Every repeat is bounded or anchored, so the time is linear in the text. Group 1 is what gets replaced.
_PATTERNS = {
    "email": _Pattern((rf"(?<!{_LOCAL})((?:{_LOCAL}++(?:'{_LOCAL}++)?|[{_UNSPACED}]{{1,8}}){_DOMAIN})",)),
    "api_key": _Pattern(
        (r"(?a)\b((?:sk|pk|rk)[-_][\w-]{20,}|AKIA[A-Z0-9]{16}|gh[pousr]_\w{30,}|xox[abprs]-[\w-]{10,}|AIza[\w-]{35})",)
    ),
    "iban": _Pattern((r"(?a)\b([A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?)\b",), _passes_mod_97),
    "card": _Pattern(
        (_card(r"\d{13,19}"), _card(*[r"\d{4}"] * 4), _card(r"\d{4}", r"\d{6}", r"\d{4,5}")), _passes_luhn
    ),
    "ssn": _Pattern((r"(?<![\d-])(\d{3}-\d{2}-\d{4})(?![\d-])",)),
    "phone": _Pattern(
        (r"(?<![a-zA-Z\d_+])(\+\d(?:[ .()-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4})(?!\d)",)
    ),
    "ip": _Pattern(
        (
            r"(?<![\d.])((?:\d{1,3}\.){3}\d{1,3})(?!\.?\d)",
            r"(?ai)(?<![\w:])([\da-f]{4}(?::[\da-f]{0,4}){2,7})(?![\w:])",
        ),
        _is_an_address,
    ),
}
_MARK = re.compile(rf"\[({'|'.join(_PATTERNS)})-(\d{{1,9}})\]")


class _Marks:
    """Numbers the values found in one row, so that an answer that gives the wrong address still looks wrong."""

    def __init__(self, row_text: str) -> None:
        self._given: dict[tuple[str, str], str] = {}
        self._last: Counter[str] = Counter()
        for kind, number in _MARK.findall(row_text):  # a replayed input has been redacted before
            self._last[kind] = max(self._last[kind], int(number))

    def of(self, kind: str, value: str) -> str:
        key = (kind, value.casefold() if kind in ("email", "ip") else re.sub(r"\W", "", value))
        if key not in self._given:
            self._last[kind] += 1
            self._given[key] = f"[{kind}-{self._last[kind]}]"
        return self._given[key]


class Redactor:
    def __init__(self, project: Project, source: AnswerSource) -> None:
        self._kinds = [kind for kind in _PATTERNS if kind in source.redact]
        self._salt = project.id_salt
        self._target = source.redact_with
        self._function = load_function(project, self._target) if self._target else None

    def row(self, row: Row) -> Row:
        if not self._kinds and self._function is None:
            return row
        marks = _Marks(str(row))
        texts = {name: self._value(row[name], marks) for name in _TEXTS if name in row}
        if row.get("transcript"):
            whole = with_content(transcript_from_json(row["transcript"]), lambda value: self._value(value, marks))
            texts["transcript"] = transcript_to_json(whole)
        keys = {name: self.identifier(row.get(name)) for name in ("id", "item")}
        groups: Row = {"conversation": self._hashed(row.get("conversation"), self._kinds)}
        if row.get("slices"):
            # Not marks, which are numbered row by row and would make up groups.
            slices = {name: self._hashed(value, self._kinds) for name, value in row["slices"].items()}
            groups["slices"] = {name: value and self._own(value) for name, value in slices.items()}
        return {**row, **texts, **keys, **groups}

    def text(self, text: str | None) -> str | None:
        """A text that is no part of a row, such as a labeller's note."""
        redacted: str | None = self._value(text, _Marks(text or ""))
        return redacted

    def identifier(self, name: str | None) -> str | None:
        """An id or an item as it is stored. A store with no salt holds ids of which only addresses were hashed."""
        return self._hashed(name, {"email"}.intersection(self._kinds) if self._salt == "" else self._kinds)

    def _hashed(self, name: str | None, kinds: Collection[str]) -> str | None:
        """A hash still tells rows apart. Without a salt, anyone could try every phone number against it."""
        if not name or _HASHED.fullmatch(name):
            return name
        spellings = {name} if self._salt == "" else {name, _JOINS.sub(" ", name)}
        if not any(_spans(kind, spelling) for kind in kinds for spelling in spellings):
            return name
        hashed = hmac.digest(self._salt.encode(), digest(name).encode(), "sha256").hex() if self._salt else digest(name)
        return f"redacted-{hashed[:24]}"

    def _value(self, value: Any, marks: _Marks) -> Any:
        if isinstance(value, dict):
            return {self._built_in(key, marks): self._value(inner, marks) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._value(inner, marks) for inner in value]
        if isinstance(value, int) and (marked := self._built_in(str(value), marks)) != str(value):
            return marked
        if not isinstance(value, str):
            return value
        # JSON is redacted value by value: its escapes would hide matches, and a replacement could break it.
        if (parsed := embedded_json(value)) is not value:
            redacted = self._value(parsed, marks)
            return value if redacted == parsed else to_json(redacted)
        return self._own(self._built_in(value, marks))

    def _built_in(self, text: str, marks: _Marks) -> str:
        return _marked(text, self._kinds, marks)

    def _own(self, text: str) -> str:
        if self._function is None:
            return text
        try:
            redacted = self._function(text)
        except Exception as error:
            # Not its message, which may quote the very text that was to be hidden.
            raise InputError(
                f'redact_with = "{self._target}" raised {type(error).__name__}, so nothing was stored. '
                "Make it return text for any text."
            ) from None
        if not isinstance(redacted, str):
            raise InputError(f'redact_with = "{self._target}" returned {type(redacted).__name__}. It must return text.')
        return redacted


def without_personal_data(message: str) -> str:
    """For an engine's error, which may quote a cell."""
    return _marked(message, [kind for kind in _PATTERNS if kind != "ip"], _Marks(""))


def _marked(text: str, kinds: Iterable[str], marks: _Marks) -> str:
    for kind in kinds:
        pieces, done = [], 0
        for start, end in _spans(kind, text):
            if start >= done:
                pieces += [text[done:start], marks.of(kind, text[start:end])]
            done = max(done, end)
        text = "".join(pieces) + text[done:]
    return text


def kinds_found(text: str) -> list[str]:
    return [kind for kind in _PATTERNS if _spans(kind, text)]


def redaction_rules(project: Project, source: AnswerSource) -> list[Any]:
    """Changes whenever the same text would be redacted differently."""
    return [sorted(source.redact), source.redact_with and source_digest(project, source.redact_with)]


def _spans(kind: str, text: str) -> list[tuple[int, int]]:
    pattern = _PATTERNS[kind]
    matches = (match for shape in pattern.shapes for match in re.finditer(shape, text))
    return sorted(match.span(1) for match in matches if pattern.confirms(match[1]))
