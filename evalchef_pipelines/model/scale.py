"""The grades of a criterion, and how a judge or a person writes one."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import polars as pl

_Grades = TypeVar("_Grades", float, "pl.Expr")

NOT_APPLICABLE = "not_applicable"

_GRADE = re.compile(r"([+-]?[0-9]{1,9})(?:\.0+)?(?: ?/ ?([0-9]{1,9}))?")
_DOES_NOT_APPLY = re.compile(r"n/?a|not[ _-]applicable|does[ _-]not[ _-]apply")


@dataclass(frozen=True)
class Scale:
    low: int
    high: int
    pass_at: int

    @property
    def grades(self) -> range:
        return range(self.low, self.high + 1)

    @property
    def span(self) -> int:
        return self.high - self.low

    def share(self, grade: _Grades) -> _Grades:
        """From 0 for the worst grade to 1 for the best."""
        return (grade - self.low) / self.span

    def grade(self, share: float) -> float:
        return self.low + share * self.span

    def read(self, written: object) -> int | None:
        """The grade in `4`, `4.0`, `"4"` or `"4/5"`. None for anything else: nothing is rounded or clipped."""
        found = _GRADE.fullmatch(str(written).strip())
        if found is None or int(found[1]) not in self.grades or int(found[2] or self.high) != self.high:
            return None
        return int(found[1])


def says_not_applicable(written: object) -> bool:
    return _DOES_NOT_APPLY.fullmatch(str(written).strip().lower()) is not None
