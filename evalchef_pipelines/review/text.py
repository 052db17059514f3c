"""Users' text as HTML that is easy to read: Markdown, code and JSON. No tag, link or image in it takes effect."""

import json
import re
from collections.abc import Sequence
from typing import Any

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from evalchef_pipelines.memo.escaping import printable

LONGEST_FORMATTED = 100_000
LONGEST_COLOURED = 10_000
_DEEPEST_INDENT = 20

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")
_OPENS_AS_JSON = re.compile(r'\s*(?:\[\s*)*(?:\{\s*"|\[\s*")')
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s{}\[\],:"]+')
_ESCAPED_LETTERS = re.compile(r"(?:\\{1,4}u[0-9a-fA-F]{4})+")
_OPENS_AS_MARKUP = re.compile(r"\s*<[a-z!?]")
_LINE_OF_CODE = re.compile(
    r"(?:\t| {2,})(?![-*+] |\d+[.)] )\S|.*[{};]\s*$|(?:def|class|import|function|const|SELECT|FROM|WHERE|#include) "
)


def text_html(text: str) -> Markup:
    """JSON is laid out, code keeps its spacing, and all else is read as Markdown."""
    text = printable(text).strip("\n")
    if len(text) > LONGEST_FORMATTED:
        return Markup('<p dir="auto">{}</p>').format(_unescaped(text) if _OPENS_AS_JSON.match(text) else text)
    if _is_json(text) or _OPENS_AS_JSON.match(text):
        return Markup(_code_html(text, "json"))
    if "```" not in text and (_OPENS_AS_MARKUP.match(text) or _is_code(text)):
        return Markup(_code_html(text, ""))
    return Markup(_MARKDOWN.render(text))


def value_html(value: Any) -> Markup:
    """The arguments of a tool call."""
    return text_html(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


def markdown_html(text: str) -> Markup:
    return Markup(_MARKDOWN.render(printable(text)))


def preview(value: Any, longest: int = 140) -> str:
    """The start of a text or a value, on one line."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    line = " ".join(printable(_unescaped(text[: longest * 12])).split())
    return line if len(line) <= longest else f"{line[:longest].rstrip()}…"


def is_reformatted(text: str) -> bool:
    """Whether `text_html` drops signs that a rubric on format might ask about."""
    return not _is_json(text) and text_html(text).striptags().split() != printable(text).split()


def direction(text: str) -> str:
    """By most of the letters: a browser goes by the first, which in Arabic text is often a product's Latin name.

    Lines that differ are each left to the browser.
    """
    counts = ((len(_RIGHT_TO_LEFT.findall(line)), len(_LEFT_TO_RIGHT.findall(line))) for line in text.split("\n"))
    found = {"rtl" if right >= left else "ltr" for right, left in counts if right or left}
    return found.pop() if len(found) == 1 else "auto"


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_code(text: str) -> bool:
    lines = [line for line in text.split("\n") if line.strip()]
    return len(lines) > 1 and sum(bool(_LINE_OF_CODE.match(line)) for line in lines) * 2 >= len(lines)


def _unescaped(text: str) -> str:
    """Letters in place of their escapes, also in JSON that is held in a JSON string."""

    def letters(found: re.Match[str]) -> str:
        return printable(json.loads('"' + re.sub(r"\\+", r"\\", found[0]) + '"'))

    return _ESCAPED_LETTERS.sub(letters, text)


def _json_html(text: str) -> str:
    """Token by token, since decoding would round long numbers and drop a key that is given twice."""
    tokens, depth = _JSON_TOKEN.findall(text), 0
    written: list[str] = []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        new_line = "\n" + "  " * min(depth, _DEEPEST_INDENT)
        if token in ("{", "[", ","):
            written.append(token + new_line)
        elif token in ("}", "]"):
            written.append(new_line + token)
        elif token == ":":
            written.append(": ")
        elif token.startswith('"'):
            kind, inner = "nt" if following == ":" else "s", _unescaped(token[1:-1])
            written.append(f'<span class="{kind}">"<bdi>{escape(inner)}</bdi>"</span>')
        else:
            written.append(str(escape(token)))
    return "".join(written)


def _code_html(code: str, language: str) -> str:
    code, shown = code.rstrip("\n"), None
    if language == "json":
        shown = _json_html(code) if _is_json(code) else escape(_unescaped(code))
    elif language and len(code) <= LONGEST_COLOURED:
        try:
            shown = highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True)).rstrip("\n")
        except ClassNotFound:
            shown = None
    return f'<pre dir="ltr"><code>{escape(code) if shown is None else shown}</code></pre>'


def _set_directions(state: Any) -> None:
    """Each block gets that of its own text. Lists and tables go by their first line, as they are laid out whole."""
    opened: list[Token] = []
    for token in state.tokens:
        if token.nesting == 1:
            opened.append(token)
            if token.type == "list_item_open" and token.info:
                token.attrSet("value", token.info)  # or the browser would renumber the list
        elif token.nesting == -1:
            opened.pop()
        elif token.type == "inline":
            _keep_signs(token.children or [])
            prose = "".join(
                "\n" if "break" in one.type else one.content
                for one in token.children or []
                if one.type != "code_inline"
            )
            for block in opened:
                if "dir" not in block.attrs and block.tag not in ("thead", "tbody", "tr"):
                    block.attrSet("dir", direction(prose))


def _keep_signs(tokens: Sequence[Token]) -> None:
    """`2*3*4` and `__init__` are not emphasis."""
    opened: list[tuple[Token, bool]] = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("em_open", "strong_open"):
            last = before.content[-1:] if before and before.type == "text" else ""
            opened.append((token, "_" in token.markup or (last.isascii() and (last.isalnum() or last == ")"))))
        elif token.type in ("em_close", "strong_close") and opened:
            opening, is_sign = opened.pop()
            for sign in (opening, token) if is_sign else ():
                sign.type, sign.content, sign.nesting = "text", sign.markup, 0


def _render(_renderer: Any, tokens: Sequence[Token], at: int, _options: Any, _env: Any) -> str:
    token = tokens[at]
    if token.type in ("fence", "code_block"):
        return _code_html(token.content, "".join(token.info.lower().split()[:1]))
    if token.type == "heading_open":  # an answer's headings are no part of the page's outline
        return f'<p class="heading" dir="{token.attrs["dir"]}">'
    if token.type == "table_open":
        return f'<div class="scroll" tabindex="0"><table dir="{token.attrs["dir"]}">'
    return {"heading_close": "</p>", "table_close": "</table></div>"}[token.type]


# What these rules would hide, such as an address or a backslash, may be just what is wrong with an answer.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(
    ["link", "image", "autolink", "reference", "entity", "escape"]
)
_MARKDOWN.core.ruler.push("directions", _set_directions)
for _kind in ("fence", "code_block", "heading_open", "heading_close", "table_open", "table_close"):
    _MARKDOWN.add_render_rule(_kind, _render)
