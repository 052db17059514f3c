"""Criteria that are more than pass or fail: `[criteria.NAME]`, and the margins of `protect_criteria`."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from evalchef_pipelines.config.section import ConfigTable

MOST_GRADES = 101

Margins = dict[str, Annotated[float, Field(gt=0, lt=1)]]
"""A margin for each criterion or check that is named."""


class CriterionSettings(ConfigTable):
    """A criterion of the rubric, by its heading."""

    scale: tuple[StrictInt, StrictInt] | None = None
    """The worst and the best grade, such as `[1, 5]`. The rubric says what each means. Default: pass or fail."""
    pass_at: StrictInt | None = None
    """The lowest grade that passes. The judge is not told, so changing it costs nothing."""
    optional: bool | None = None
    """Whether the judge may say that it does not apply. Default: if its text in the rubric speaks of that."""

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if self.scale is None and self.pass_at is None:
            return self
        if self.scale is None or self.pass_at is None:
            raise ValueError("scale and pass_at go together, as in scale = [1, 5] and pass_at = 4.")
        low, high = self.scale
        if not 1 <= high - low < MOST_GRADES:
            raise ValueError(f"scale is [worst, best], with the best highest, and 2 to {MOST_GRADES} whole grades.")
        if not low < self.pass_at <= high:
            raise ValueError(f"pass_at must be from {low + 1} to {high}, so that an answer can both pass and fail.")
        return self
