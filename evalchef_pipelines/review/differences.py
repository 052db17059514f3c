"""Marks the words in which two answers differ. It works on our own HTML, so formatting and marks can overlap."""

from difflib import SequenceMatcher

import regex
from markupsafe import Markup

MOST_WORDS = 2_000
"""Matching takes time that grows with the square of this."""
_LEAST_ALIKE = 0.35

# A tag, an entity, a letter of a script that has no spaces, a word, spaces, or any other sign.
_PIECE = regex.compile(r"<[^>]*>|&[#\w]+;|[\p{Han}\p{Hiragana}\p{Katakana}]|\w+(?:[.,]\d+)*|\s+|\X")


def mark_differences(first: Markup, second: Markup) -> tuple[Markup, Markup] | None:
    """None where the marks would cover nearly everything, or the answers are too long to match."""
    pieces = [_PIECE.findall(html) for html in (first, second)]
    places = [[at for at, piece in enumerate(side) if piece[0] != "<" and not piece.isspace()] for side in pieces]
    words = [[side[at] for at in kept] for side, kept in zip(pieces, places, strict=True)]
    if max(map(len, words)) > MOST_WORDS:
        return None
    matcher = SequenceMatcher(None, words[0], words[1], autojunk=max(map(len, words)) > MOST_WORDS // 4)
    if matcher.ratio() < _LEAST_ALIKE:
        return None
    for change, *bounds in matcher.get_opcodes():
        for side, kept, (start, end) in zip(pieces, places, (bounds[:2], bounds[2:]), strict=True):
            if change != "equal" and start < end:
                _mark(side, kept[start], kept[end - 1])
    first, second = (Markup("".join(side).replace("</mark><mark>", "")) for side in pieces)
    return first, second


def _mark(pieces: list[str], first: int, last: int) -> None:
    for at in range(first, last + 1):
        # Space between two tags may be inside a list or a table, where no other element can stand.
        is_between_tags = pieces[at].isspace() and ("\n" in pieces[at] or pieces[at + 1][0] == "<")
        if pieces[at][0] != "<" and not is_between_tags:
            pieces[at] = f"<mark>{pieces[at]}</mark>"
