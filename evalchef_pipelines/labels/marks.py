"""A mark is what a person says of one criterion: pass, fail, a grade, or that it does not apply."""

import json
import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.judging import Pin
from evalchef_pipelines.judging.rubric import find_name
from evalchef_pipelines.model.scale import Scale, says_not_applicable
from evalchef_pipelines.sources.files.values import parse_scores, plain
from evalchef_pipelines.wording import shorten

DOES_NOT_APPLY = "n/a"
WORDS = ("pass", "fail", DOES_NOT_APPLY)

Mark = str | dict[str, Any]
"""One of `WORDS`, or a `grade` with the `scale` that it was given on."""
Marks = dict[str, Mark]


def criterion_named(given: str, pin: Pin) -> str:
    """The rubric's own spelling."""
    if not pin.criteria:
        raise InputError(f'There is no criterion "{given}", since the project has no rubric yet.')
    if (name := find_name(given, pin.criteria)) is None:
        raise InputError(f'The rubric has no criterion "{given}". {suggest(given, pin.criteria, "Its criteria")}')
    return name


def choices(scale: Scale | None) -> list[str]:
    return [*map(str, scale.grades), DOES_NOT_APPLY] if scale else [*WORDS]


def read_mark(written: object, scale: Scale | None) -> Mark | None:
    """None when nothing is said. The error is the end of a sentence about `written`."""
    if written is None:
        return None
    if says_not_applicable(written):
        return DOES_NOT_APPLY
    cell = plain(pl.Series([str(written)]))
    if cell[0] is None:
        return None
    if scale and (grade := scale.read(cell[0].replace(",", "."))) is not None:
        return {"grade": grade, "scale": [scale.low, scale.high]}
    may_be_verdict = re.fullmatch(r"[a-z]+\.?" if scale else r"[a-z]+\.?|[01]([.,]0)?", cell[0])
    if may_be_verdict and (score := parse_scores(cell)[0]) is not None:
        return "pass" if score else "fail"
    if scale:
        raise InputError(f"is no grade. Give a whole number from {scale.low} to {scale.high}, or {DOES_NOT_APPLY}.")
    raise InputError(f"is no verdict, and this criterion has no scale. Give pass, fail or {DOES_NOT_APPLY}.")


def checked_marks(given: Mapping[str, object], pin: Pin) -> Marks:
    marks: Marks = {}
    for key, written in given.items():
        name = criterion_named(key, pin)
        try:
            mark = read_mark(written, pin.scales.get(name))
        except InputError as error:
            raise InputError(f'{name}: "{shorten(written)}" {error}') from None
        if mark is not None:
            marks[name] = mark
    return marks


def grade_of(mark: Mark | None, scale: Scale | None) -> float | None:
    """A grade on another scale than today's says nothing."""
    if isinstance(mark, dict) and scale and mark["scale"] == [scale.low, scale.high]:
        return float(mark["grade"])
    return None


def verdict_of(mark: Mark | None, scale: Scale | None) -> str | None:
    if scale and (grade := grade_of(mark, scale)) is not None:
        return "pass" if grade >= scale.pass_at else "fail"
    return mark if isinstance(mark, str) else None


def first_failed(verdict: str | None, marks: Marks, pin: Pin) -> str | None:
    """For a label's `criterion`."""
    failed = (name for name in pin.criteria if verdict_of(marks.get(name), pin.scales.get(name)) == "fail")
    return next(failed, None) if verdict == "fail" else None


def whole_verdict(marks: Marks, pin: Pin, *, may_be_partial: bool) -> str | None:
    """What follows for the answer: it fails when a criterion does, and passes when every one that applies does.

    Where people may mark only some criteria, nothing follows until they mark all. Otherwise only the failures would
    get a verdict, and the overall figures would count them alone.
    """
    verdicts = {verdict_of(marks.get(name), pin.scales.get(name)) for name in pin.criteria}
    if "fail" in verdicts and not (may_be_partial and None in verdicts):
        return "fail"
    return "pass" if "pass" in verdicts and None not in verdicts else None


def contradicts(verdict: str | None, marks: Marks) -> bool:
    """A low grade on an answer that someone passes is no slip: people do not know `pass_at`."""
    return verdict == "pass" and "fail" in marks.values()


def encode(marks: Mapping[str, Mark]) -> str | None:
    return json.dumps(marks, ensure_ascii=False, sort_keys=True) if marks else None


def decode(stored: str | None) -> Marks:
    marks: Marks = json.loads(stored) if stored else {}
    return marks
