"""Where results are kept for other tools: `[[exports]]`."""

from typing import Self

from pydantic import Field, model_validator

from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.config.section import ConfigTable

FILE_ENDINGS = (".duckdb", ".db", ".sqlite", ".csv", ".xlsx")
NOT_A_FOLDER = (
    "that is a file's name. Name a folder for Parquet files, or a database's URL such as \"duckdb:///bi.duckdb\"."
)


class ExportTarget(ConfigTable):
    """A database or a folder in which the result tables are kept up to date."""

    url: Secret | None = None
    """A SQLAlchemy URL, such as `duckdb:///bi.duckdb`."""
    path: str | None = Field(None, min_length=1)
    """A folder or an `s3://` URL for Parquet files, in place of `url`."""
    prefix: str = Field("evalchef_", pattern=r"^([A-Za-z_]\w{0,62}\.)?([a-z_][a-z0-9_]{0,39})?$")
    """Goes before each table's name. `analytics.evalchef_` also names a schema."""
    include_text: bool = False
    """Also export the judge's reasons, which may quote what users wrote."""

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError('set either url = "duckdb:///bi.duckdb", or path = "a/folder" for Parquet.')
        if self.path and self.path.lower().endswith(FILE_ENDINGS):
            raise ValueError(f'path = "{self.path}": {NOT_A_FOLDER}')
        return self
