"""How failures are grouped into modes: `[failures]`."""

from pydantic import Field

from evalchef_pipelines.config.section import ConfigTable


class FailureSettings(ConfigTable):
    """The named ways in which answers fail."""

    model: str | None = Field(None, min_length=1)
    """A litellm model that names the modes and sorts failures into them, under the caps. Default: clusters of words."""
    window_days: int = Field(28, ge=1, le=366)
    """How many days of traffic the rates are counted on, back from the last one that has rows."""
