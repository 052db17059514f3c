"""The columns of a label file that speak of single criteria."""

import difflib
import re
from collections.abc import Sequence

import polars as pl

from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.judging import Pin
from evalchef_pipelines.judging.rubric import find_name
from evalchef_pipelines.labels.marks import WORDS, Mark, Marks, read_mark
from evalchef_pipelines.model.scale import Scale
from evalchef_pipelines.sources.files import Columns
from evalchef_pipelines.sources.files.names import name_key
from evalchef_pipelines.sources.files.values import plain

_PREFIX = re.compile(r"\s*criteri(?:on|a)\s*[:.]\s*", re.IGNORECASE)
_OF_A_LABEL = ("label_id", "verdict", "human", "label", "labeller", "labelled_at", "criterion", "criteria", "note")
_OF_A_ROW = ("id", "item", "arm", "input", "context", "reference", "output", "output_a", "output_b")
_OF_A_JUDGE = ("judge", "score", "passed")
_TAKEN = {name_key(name) for name in (*_OF_A_LABEL, *_OF_A_ROW, *_OF_A_JUDGE)}
_NEARLY = 0.8


def headings(criteria: Sequence[str]) -> dict[str, str]:
    """A criterion's column has its name, or `criterion: NAME` where that name means something else."""
    return {name: f"criterion: {name}" if name_key(name) in _TAKEN else name for name in criteria}


def criterion_columns(table: Columns, pin: Pin, *, by_bare_name: bool = True) -> dict[str, str]:
    """The column of each criterion that has one."""
    found: dict[str, str] = {}
    for column in table.names:
        if prefix := _PREFIX.match(column):
            name = _criterion(column[prefix.end() :], pin)
            if name is None and plain(table.text(column)).count():
                raise _no_such_criterion(table, column, pin)
        else:
            name = _criterion(column, pin) if by_bare_name and name_key(column) not in _TAKEN else None
        if name and found.setdefault(name, column) != column:
            raise InputError(f'{table.source}: both "{found[name]}" and "{column}" could be "{name}". Rename one.')
    return found


def unread_columns(table: Columns, pin: Pin, earlier_criteria: Sequence[str]) -> list[str]:
    """The filled columns that people added to a plan's file. One that is plainly meant as a criterion is refused."""
    read, unread = criterion_columns(table, pin).values(), []
    names = [name_key(name) for name in pin.criteria]
    for column in table.names:
        if column in read or name_key(column) in _TAKEN or (cells := plain(table.text(column)).drop_nulls()).is_empty():
            continue
        is_misspelt = difflib.get_close_matches(name_key(column), names, cutoff=_NEARLY)
        are_marks = (cells.is_in(WORDS) | cells.str.contains(r"^(\d+(\.0)?|yes|no|true|false)$")).all()
        if cells.is_in(WORDS).all() or (are_marks and (is_misspelt or find_name(column, earlier_criteria))):
            raise _no_such_criterion(table, column, pin)
        unread.append(column)
    return unread


def read_marks(table: Columns, pin: Pin, *, by_bare_name: bool = True) -> list[Marks]:
    """For each row. An empty cell gives no mark."""
    rows: list[Marks] = [{} for _ in range(len(table.frame))]
    for name, column in criterion_columns(table, pin, by_bare_name=by_bare_name).items():
        for marks, mark in zip(rows, _marks(table, column, pin.scales.get(name)), strict=True):
            if mark is not None:
                marks[name] = mark
    return rows


def named_criteria(table: Columns, pin: Pin) -> list[list[str]]:
    """The criteria or checks that each row's `criterion` cell names. With no rubric, any words will do."""
    cells = table.ids("criterion").to_list() if table.find("criterion") else [None] * len(table.frame)
    named: dict[str | None, list[str]] = {None: []}
    for index, cell in enumerate(cells):
        if cell is None or cell in named:
            continue
        whole = find_name(cell, pin.names) if pin.criteria else cell
        found = (
            [whole] if whole else [find_name(part, pin.names) for part in re.split(r"[;,|\n]", cell) if part.strip()]
        )
        named[cell] = [name for name in found if name]
        if None in found and plain(pl.Series([cell])).count():
            choices = suggest(cell, pin.criteria, "Its criteria")
            raise table.error_at(index, "criterion", f"is no criterion of the rubric. {choices}")
    return [named[cell] for cell in cells]


def _criterion(heading: str, pin: Pin) -> str | None:
    alike = (name for name in pin.criteria if name_key(name) == name_key(heading))
    return find_name(heading, pin.criteria) or next(alike, None)


def _marks(table: Columns, column: str, scale: Scale | None) -> list[Mark | None]:
    cells, read = table.text(column).to_list(), {}
    for index, cell in enumerate(cells):
        if cell not in read:
            try:
                read[cell] = read_mark(cell, scale)
            except InputError as error:
                raise table.error_at(index, column, str(error)) from None
    return [read[cell] for cell in cells]


def _no_such_criterion(table: Columns, column: str, pin: Pin) -> InputError:
    known = suggest(column, pin.criteria, "Its criteria") if pin.criteria else "The project has no rubric yet."
    return InputError(
        f'{table.source}: nothing was imported. The column "{column}" is no criterion of the rubric. {known} '
        "Rename the column, or remove it."
    )
