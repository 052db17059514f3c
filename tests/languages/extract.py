"""Finds every message in the source. `python -m tests.languages.extract` brings the catalogues up to date."""

import ast
import io
import re
from itertools import product
from pathlib import Path
from string import Formatter

from babel.messages.catalog import Catalog
from babel.messages.extract import extract
from babel.messages.pofile import write_po

import evalchef_pipelines
from evalchef_pipelines.languages.translator import CATALOGUES, FIELD, read_catalogue, sentences
from evalchef_pipelines.memo import catalogue
from evalchef_pipelines.wording import MONTHS

SOURCE = Path(evalchef_pipelines.__file__).parent
LANGUAGES = ("es", "ar")
WORDED = (
    "wording memo/candidates memo/changes memo/charts memo/conduct memo/criteria memo/decision memo/document "
    "memo/markdown memo/reliability memo/tables memo/writing sinks/weekly_memo sinks/concerns monitoring/triage "
    "monitoring/topics monitoring/trend monitoring/drift monitoring/judge_change monitoring/silence failures/sections "
    "failures/rates calibration/result comparison/result comparison/measures comparison/conduct replay/early_stop "
    "replay/pairwise replay/repeats suite/gating decisions/design decisions/current_memos planning/silence"
)
"""The modules whose words reach a memo."""
FOR_THE_COMMAND_LINE = ("lines", "line", "to_dict")
SENTENCE_FIELDS = re.compile(r"^(\{(label_time|act|how_to_label)\} )+|(?<=[.?!])\{\w+\}$")
NOT_PROSE = re.compile(r"var\(--|datum\.|^\W*[\w.]*[_/:@][\w./:{}@-]*$|^%|\\\\|^[#|>*]")


def _field(node):
    """Named for the last name in it."""
    names = [
        one.attr if isinstance(one, ast.Attribute) else one.id
        for one in ast.walk(node)
        if isinstance(one, ast.Attribute | ast.Name)
    ]
    if isinstance(node, ast.Call) and node.args:
        is_joined = isinstance(node.func, ast.Attribute) and node.func.attr in ("join", "count")
        return ("list" if node.func.attr == "join" else "things") if is_joined else _field(node.args[0])
    return names[0].strip("_").lower() if names else "number"


def _ways(node):
    """Each wording that an expression can have, or None if it is a value."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [node.value]
    if isinstance(node, ast.IfExp) and (ways := _ways(node.body)) and (others := _ways(node.orelse)):
        return ways + others
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and (ways := _ways(node.left)):
        return ["", *ways]
    if not isinstance(node, ast.JoinedStr):
        return None
    parts = [
        _ways(getattr(part, "value", part) if isinstance(part, ast.FormattedValue) else part)
        or [f"{{{_field(part.value)}}}"]
        for part in node.values
    ]
    return ["".join(way) for way in product(*parts)]


def _numbered(text):
    seen = []

    def name(field):
        seen.append(field[1])
        return field[0] if seen.count(field[1]) == 1 else f"{{{field[1]}{seen.count(field[1])}}}"

    return FIELD.sub(name, text)


def _in_python(node):
    is_unseen = isinstance(node, ast.Raise | ast.Assert | ast.Compare | ast.Subscript) and not isinstance(
        getattr(node, "value", None), ast.Dict
    )
    if is_unseen or getattr(node, "name", "") in FOR_THE_COMMAND_LINE:
        return
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "count" and len(node.args) == 2:
        yield from ((f"{{count}} {noun}", f"{{count}} {noun}s") for noun in _ways(node.args[1]) or ())
    elif isinstance(node, ast.Constant | ast.JoinedStr):
        for way in _ways(node) or ():
            if (" " in way.strip() or way[:1].isupper()) and not NOT_PROSE.search(way):
                yield from map(_numbered, sentences(re.sub(r"\{(\w+)\.(\w+)\}", r"{\1_\2}", way)))
        for part in getattr(node, "values", ()):
            if isinstance(part, ast.FormattedValue) and not _ways(part.value):
                yield from _in_python(part.value)
    else:
        types = (getattr(node, "annotation", None), getattr(node, "returns", None))
        for child in ast.iter_child_nodes(node):
            yield from () if child in types else _in_python(child)


def _plain(template):
    return "".join(
        text + f"{{{re.sub(r'[^a-z_0-9]', '_', name).strip('_')}}}" * bool(name) if name else text
        for text, name, *_ in Formatter().parse(template)
    )


def _in_catalogue():
    for table in (catalogue.TOTALS, catalogue.FINDINGS, catalogue.REMEDIES, catalogue.SHARED):
        for template in table.values():
            forms = [template] if isinstance(template, str) else template
            said = ([one for line in _plain(form).splitlines() for one in sentences(line)] for form in forms)
            for same in zip(*said, strict=True):
                yield same if len(set(same)) > 1 and "{count}" in same[-1] else same[0]
                yield from same[1:] if "{count}" not in same[-1] else ()


def _in_templates():
    for path in sorted([*SOURCE.glob("review/templates/*.html"), *SOURCE.glob("memo/templates/*.html")]):
        with path.open("rb") as file:
            yield from (
                message for _, message, *_ in extract("jinja2.ext:babel_extract", file, options={"silent": "false"})
            )


def _lines(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()[1:]


def messages():
    found, pieces = [*_in_catalogue()], {*_lines("pieces.txt"), *MONTHS}
    for module in WORDED.split():
        found += _in_python(ast.parse((SOURCE / f"{module}.py").read_text(encoding="utf-8")))
    found = [
        SENTENCE_FIELDS.sub("", one) if isinstance(one, str) else tuple(SENTENCE_FIELDS.sub("", form) for form in one)
        for one in found
    ]
    found = [one for one in found if (one if isinstance(one, str) else one[0]) not in pieces]
    found += [tuple(line.split(" | ")) if " | " in line else line for line in _lines("composed.txt")]
    worded = [one for one in found if re.search("[A-Za-z]{2}", FIELD.sub("", one if isinstance(one, str) else one[0]))]
    return list({one if isinstance(one, str) else one[0]: one for one in [*worded, *_in_templates()]}.values())


def update(language, translations=None):
    old = read_catalogue(language) if (CATALOGUES / f"{language}.po").exists() else Catalog()
    new = Catalog(language, header_comment="# Model-translated. No native speaker has reviewed it.", fuzzy=False)
    for message in messages():
        key = message if isinstance(message, str) else message[0]
        new.add(message, (translations or {}).get(key) or (old[key].string if key in old else None))
    written = io.BytesIO()
    write_po(written, new, width=0, no_location=True)
    text = re.sub(
        r'(?m)^(#, .*|"(Project|Report|POT?-|Last|Language-Team|Generated).*)\n', "", written.getvalue().decode()
    )
    (CATALOGUES / f"{language}.po").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for code in LANGUAGES:
        update(code)
