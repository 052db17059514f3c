"""What every table of `evalchef.toml` has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from evalchef_pipelines.errors import suggest


class ConfigTable(BaseModel):
    """A frozen table that refuses unknown keys. Attribute docstrings become the configuration reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in table:
                if key not in known:
                    raise ValueError(f'unknown key "{key}". {suggest(key, known, "Known keys")}')
        return table
