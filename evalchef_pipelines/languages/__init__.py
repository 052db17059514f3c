"""Memos and the review page in other languages, from gettext catalogues.

Results are stored in English, which JSON and the command line keep. So a memo is translated as it is rendered: each
sentence is recognised as one of the catalogue's messages, and its fields go into that message's translation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalchef_pipelines.languages.translator import Translator

ENGLISH = "en"

_current: ContextVar["Translator | None"] = ContextVar("translator", default=None)


@contextmanager
def speaking(language: str) -> Iterator[None]:
    """All that is rendered inside the block is in this language."""
    translator = None
    if language != ENGLISH:
        from evalchef_pipelines.languages.translator import translator_for

        translator = translator_for(language)
    token = _current.set(translator)
    try:
        yield
    finally:
        _current.reset(token)


def language() -> str:
    return str(translator.locale) if (translator := _current.get()) else ENGLISH


def direction() -> str:
    return translator.locale.text_direction if (translator := _current.get()) else "ltr"


def translate(text: str) -> str:
    """Finished English. What is no message, such as a name, stays as it is."""
    return translator.translate(text) if (translator := _current.get()) else text


def gettext(message: str) -> str:
    return translator.messages.gettext(message) if (translator := _current.get()) else message


def ngettext(singular: str, plural: str, count: int) -> str:
    translator = _current.get()
    return translator.messages.ngettext(singular, plural, count) if translator else plural if count != 1 else singular
