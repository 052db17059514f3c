"""How the judge is held to people's labels: `[calibration]`."""

from pydantic import Field

from evalchef_pipelines.config.section import ConfigTable
from evalchef_pipelines.config.sources import Source


class LabelColumns(ConfigTable):
    """Our name = your column. A column that already has our name needs no line."""

    id: str | None = None
    """The id of the row of traffic, or the suite's item, that was labelled."""
    arm: str | None = None
    """Whose answer it was, where several arms share an id."""
    verdict: str | None = None
    """Pass or fail."""
    labeller: str | None = None
    """Who labelled it."""
    criterion: str | None = None
    """The criterion that failed."""
    note: str | None = None
    """The labeller's remark."""
    labelled_at: str | None = None
    """When. Default: when the label is first read."""


class LabelSource(Source):
    """Labels kept in a table, a query or a file. Rows are found by `label_id`, or else by `id`."""

    columns: LabelColumns = LabelColumns()
    threshold: float | None = None
    """For graded labels: the lowest that passes."""


class CalibrationSettings(ConfigTable):
    """The weekly check of the judge against people's labels."""

    labels_per_week: int = Field(40, ge=1)
    """Rows in the weekly label plan."""
    min_kappa: float = Field(0.4, ge=0, le=1)
    """The agreement that a judge must prove to be trusted."""
    valid_days: int = Field(28, ge=1)
    """How long a label counts."""
    overlap: float = Field(0, ge=0, le=1)
    """The share of labelled rows that the review page also gives to a second person, to measure agreement."""
    labels: LabelSource | None = None
    """Where else labels come from, besides `label import` and the review page."""
