"""Recognises English sentences as a catalogue's messages, and says them in its language."""

import io
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from gettext import GNUTranslations
from pathlib import Path

from babel import Locale
from babel.dates import get_month_names
from babel.messages.catalog import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from babel.numbers import get_decimal_symbol, get_group_symbol

from evalchef_pipelines.wording import MONTHS

CATALOGUES = Path(__file__).with_name("static")
FIELD = re.compile(r"\{(\w+)\}")
NAMES = re.compile(r"(baseline|candidate|arm|name|criterion|column|tool|quote|best|pin|word|metric)\d?")
"""Fields that hold a user's own words, which are never translated."""

_SENTENCE = re.compile(r"(?:`[^`]*`|“[^”]*”|[.?!](?! )|[^.?!])+[.?!]?")
_NUMBER = re.compile(r"(?<![\w.,/@-])(-?\d[\d,]*(?:\.\d+)?)(?![\w/-]|[.,]\d)")
_DAY = re.compile(rf"\b(\d\d?) ({'|'.join(MONTHS)})\b")
_ONLY_FIGURES = re.compile(rf"(?:[\W\d]|\b(?:ms|UTC|{'|'.join(MONTHS)})\b)+")
_LEFT_TO_RIGHT = re.compile(r"`[^`]*`|[-+−$\[\"{]*[A-Za-z0-9](?:[!-'*-~ −]*[A-Za-z0-9%\]\"}])?")
_LEAST_LETTERS = 10
_LONGEST = 2_000


def sentences(text: str) -> list[str]:
    return [found.strip() for found in _SENTENCE.findall(text) if found.strip()]


def read_catalogue(language: str) -> Catalog:
    with (CATALOGUES / f"{language}.po").open("rb") as file:
        return read_po(file, language)


@dataclass(frozen=True)
class Recogniser:
    forms: tuple[str, ...]
    """The message, and any plural."""
    words: str
    """The longest stretch without a field. Most sentences are ruled out by it."""
    pattern: re.Pattern[str]


def _recogniser(form: str, forms: tuple[str, ...]) -> Recogniser:
    pieces = FIELD.split(form)
    # So little text as "{low} to {high}" could be anybody's, so its fields must be figures.
    is_slight = sum(map(str.isalpha, "".join(pieces[::2]))) < _LEAST_LETTERS
    pattern, seen = "", set()
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            pattern += re.escape(piece)
        elif piece in seen:
            pattern += f"(?P={piece})"
        else:
            seen.add(piece)
            pattern += f"(?P<{piece}>{_value_of(piece, is_slight)})"
    return Recogniser(forms, max(pieces[::2], key=len), re.compile(pattern))


def _value_of(field: str, is_figure: bool) -> str:
    if field == "count":
        return r"\d[\d,.]*"
    return "(?:(?!: ).)*?" if NAMES.fullmatch(field) else r"[-+−$]*\d.*?" if is_figure else ".*?"


class Translator:
    def __init__(self, language: str) -> None:
        catalogue, compiled = read_catalogue(language), io.BytesIO()
        write_mo(compiled, catalogue)
        self.locale, self.messages = Locale.parse(language), GNUTranslations(io.BytesIO(compiled.getvalue()))
        self._signs = str.maketrans(".,", get_decimal_symbol(self.locale) + get_group_symbol(self.locale))
        self._months = get_month_names("abbreviated", locale=self.locale)
        ids = [(one.id,) if isinstance(one.id, str) else tuple(one.id) for one in catalogue if one.id]
        found = [_recogniser(form, forms) for forms in ids if "%(" not in forms[0] for form in forms]
        self._recognisers = sorted(found, key=lambda one: (-len(FIELD.sub("", one.forms[-1])), -len(one.forms)))
        self.translate = lru_cache(maxsize=4_096)(self._translate)

    def _translate(self, text: str) -> str:
        said = self._phrase(text) if len(text) <= _LONGEST else text
        if self.locale.text_direction == "ltr" or (said == text and not _ONLY_FIGURES.fullmatch(text)):
            return said
        # Or a name would pull the figure after it to its own side, and a sign would end up behind its number.
        return _LEFT_TO_RIGHT.sub("\u2066\\g<0>\u2069", said)

    def _phrase(self, text: str) -> str:
        if _ONLY_FIGURES.fullmatch(text):
            return _DAY.sub(self._day, _NUMBER.sub(lambda found: found[0].translate(self._signs), text))
        if " · " in text:
            return " · ".join(map(self._phrase, text.split(" · ")))
        whole = sentences(text)
        pieces = whole if len(whole) > 1 else [text.strip()]
        said = [self.message(piece) or self._listed(piece) for piece in pieces]
        return text if said == pieces else " " * text.startswith(" ") + " ".join(said) + " " * text.endswith(" ")

    def _listed(self, text: str) -> str:
        """Phrases that were joined, such as a name, a colon and a sentence."""
        for sign in ("; ", ": ", ", "):
            if sign in text:
                return sign.join(map(self._phrase, text.split(sign, 1)))
        return self._phrase(text) if text and _ONLY_FIGURES.fullmatch(text) else text

    def message(self, text: str) -> str | None:
        """None if it is none of the catalogue's."""
        for one in self._recognisers:
            if one.words in text and (found := one.pattern.fullmatch(text)):
                fields = found.groupdict()
                count = float(fields.get("count", "1").replace(",", "").rstrip("."))
                if len(one.forms) == 1:
                    said = self.messages.gettext(one.forms[0])
                else:  # gettext has no rule for a fraction, which takes the form of a large round number
                    said = self.messages.ngettext(one.forms[0], one.forms[1], int(count) if count.is_integer() else 100)
                return self._filled(said, {"count": "1", **fields})
        return None

    def _filled(self, said: str, fields: dict[str, str]) -> str:
        def value(field: re.Match[str]) -> str:
            is_code = said.count("`", 0, field.start()) % 2
            text = fields[field[1]]
            return text if is_code or not text or NAMES.fullmatch(field[1]) else self._phrase(text)

        return FIELD.sub(value, said).strip()

    def _day(self, found: re.Match[str]) -> str:
        return f"{found[1]} {self._months[MONTHS.index(found[2]) + 1]}"


translator_for = cache(Translator)
