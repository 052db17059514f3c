"""What the users of two arms said of them."""

import polars as pl

from evalchef_pipelines import stats
from evalchef_pipelines.comparison.result import ArmFeedback, Direction, Feedback
from evalchef_pipelines.comparison.sides import Sides, as_rows


def compare_feedback(sides: Sides, level: float) -> Feedback | None:
    """Never paired, since few items have a response in both arms. A replayed arm has had no users."""
    if "feedback" not in sides.before.columns or not any(side["feedback"].count() for side in sides):
        return None
    if any(side["origin"].eq("replay").any() for side in sides if "origin" in side.columns):
        return None
    own = (side.drop_nulls("side").with_columns(responded=pl.col("feedback").is_not_null()) for side in sides)
    before, after = own
    asked = Sides(before, after, paired=False).only("feedback", "responded")
    given = asked.having("feedback")
    mean = stats.pass_rate if given.is_binary("feedback") else stats.mean_score
    baseline, candidate = (
        ArmFeedback(len(said), rate, mean(as_rows(said, "feedback")) if len(said) else None)
        for said, rate in zip(given, asked.rates("responded"), strict=True)
    )
    change = None if given.is_empty else given.difference("feedback", level).interval
    direction: Direction = "inconclusive"
    if change and 0 not in change:
        direction = "regression" if change.high < 0 else "improvement"
    return Feedback(baseline, candidate, asked.difference("responded", level).interval, change, direction)
