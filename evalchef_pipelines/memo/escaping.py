"""The one place where text is made safe for a page and for Markdown."""

import html
import re

from markupsafe import Markup, escape

from evalchef_pipelines.languages import direction, translate

# Control characters, halves of surrogate pairs and non-characters: no page or XML file can hold them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# An override left open in an arm's name would reverse the figures after it.
_DIRECTION_OVERRIDES = re.compile("[\u202a-\u202e\u2066-\u2069]")
_RTL = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RTL_PHRASE = re.compile(f"{_RTL}+(?:[ 0-9\u200c\u200d]+{_RTL}+)*")
_STARTS_RTL = re.compile(rf"[\W\d]*{_RTL}")
_BREAKABLE_WORD = re.compile(r"((?<!\S)(?=\S*[-+−])\S{2,40}(?!\S))")
_LEFT_TO_RIGHT_MARK = "\u200e"
_COMMAND = re.compile(r"`((?:evalchef|protect_criteria =|--protect-criteria) [^`]+|[a-z_]{4,20})`")

_MARKDOWN_WORD_OR_SIGN = re.compile(r"[^\s`|\\<>]+|[`|\\<>]")
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=[a-z0-9_+-]+:)")
_MARKDOWN_BLOCK_START = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?![\d$])))")
# A forge links these, or notifies the person named, whatever their escapes. Only code is left alone.
_LINKED_BY_FORGES = re.compile(r"://|www\.|@[^\W\d]|(?<!\w)@\d|@[\w-]+\.[^\W\d]|#\d", re.IGNORECASE)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def one_line(text: str) -> str:
    """One of our own sentences, in the reader's language. A right-to-left name must not pull the next number to it."""
    line = translate(" ".join(_DIRECTION_OVERRIDES.sub("", printable(text)).split()))
    return line if direction() == "rtl" else _RTL_PHRASE.sub(lambda phrase: phrase[0] + _LEFT_TO_RIGHT_MARK, line)


def cell_text(text: str) -> str:
    """A table's cell is one of our phrases, or a user's, which then keeps its own direction."""
    is_rtl = _STARTS_RTL.match(text) and len(re.findall(_RTL, text)) > len(re.findall("[A-Za-z]", text))
    if is_rtl:
        return " ".join(printable(text).split())
    return (_LEFT_TO_RIGHT_MARK if _STARTS_RTL.match(text) else "") + one_line(text)


def html_unbroken(text: str) -> Markup:
    """A browser would end a line inside "model-b", or between a minus sign and its number."""
    pieces = _BREAKABLE_WORD.split(one_line(text))
    return Markup().join(
        Markup('<span class="word">{}</span>').format(piece) if index % 2 and piece.lstrip("−").isascii() else piece
        for index, piece in enumerate(pieces)
    )


def html_sentence(text: str) -> Markup:
    pieces = _COMMAND.split(one_line(text))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else escape(piece) for index, piece in enumerate(pieces)
    )


def markdown_text(line: str) -> str:
    """One line that shows as itself, anywhere that Markdown takes inline text."""
    escaped = _MARKDOWN_WORD_OR_SIGN.sub(lambda found: _markdown_word(found[0]), line)
    return _MARKDOWN_BLOCK_START.sub(r"\1\\", escaped)


def markdown_sentence(text: str) -> str:
    pieces = _COMMAND.split(one_line(text))
    # Two code spans that touched would merge, and an odd backtick could then free what they hold.
    written = ""
    for index, piece in enumerate(pieces):
        addition = f"`{piece}`" if index % 2 else markdown_text(piece)
        written += " " + addition if written.endswith("`") and addition.startswith("`") else addition
    return written


def markdown_quote(text: str) -> str:
    """A block quote that keeps the lines and their indentation."""
    lines = []
    for line in printable(text).expandtabs(4).strip("\n").split("\n"):
        indent = "&nbsp;" * (len(line) - len(line.lstrip(" ")))
        lines.append(f"> {indent}{markdown_text(line.strip())}  " if line.strip() else ">")
    return "\n".join(lines).rstrip()


def _markdown_word(word: str) -> str:
    if _LINKED_BY_FORGES.search(word):
        return f"`{word}`"
    return html.escape(_MARKDOWN_SIGNS.sub(r"\\\g<0>", word), quote=False)
