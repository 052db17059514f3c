"""The whole of `evalchef.toml`, and the folder that it describes."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import Field, field_validator, model_validator

from evalchef_pipelines.config.calibration import CalibrationSettings
from evalchef_pipelines.config.cluster import Cluster
from evalchef_pipelines.config.comparison import ComparisonSpec, Metric
from evalchef_pipelines.config.coverage import CoverageSettings
from evalchef_pipelines.config.criteria import CriterionSettings
from evalchef_pipelines.config.exports import ExportTarget
from evalchef_pipelines.config.failures import FailureSettings
from evalchef_pipelines.config.judging import BUILTIN, Check, Judge
from evalchef_pipelines.config.money import Budget, Model
from evalchef_pipelines.config.monitoring import AlertChannel, Monitoring
from evalchef_pipelines.config.replay import Arm
from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.config.section import ConfigTable
from evalchef_pipelines.config.sources import Suite, Traffic
from evalchef_pipelines.config.tuning import Tune
from evalchef_pipelines.errors import suggest


class ProjectSettings(ConfigTable):
    """The project's name, calendar and storage."""

    name: str = Field(min_length=1)
    """Heads memos and alerts."""
    pack: str | None = None
    """The pack and version that `init` started it from. It is a record, and changes nothing."""
    language: Literal["en", "es", "ar"] = "en"
    """Of the memos and the review page. Spanish and Arabic are model-translated."""
    start: date | None = None
    """The first day of traffic. Needed with `[traffic]`."""
    timezone: str = "UTC"
    """Where a day begins, for partitions and budgets."""
    state_url: Secret | None = None
    """A `postgresql+psycopg2://` URL for shared state. Default: SQLite in `.evalchef/`."""
    tables_url: str | None = None
    """An `s3://` URL or a folder for the tables. Default: Parquet in `.evalchef/`."""

    @field_validator("timezone")
    @classmethod
    def _is_a_known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f'"{name}" is no time zone. {suggest(name, sorted(available_timezones()), "Zones")}'
            ) from None
        return name


class Config(ConfigTable):
    project: ProjectSettings
    traffic: Traffic | None = None
    suite: Suite | None = None
    judge: Judge | None = None
    criteria: dict[str, CriterionSettings] = Field(default_factory=dict)
    models: dict[str, Model] = Field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    metrics: tuple[Metric, ...] = ()
    budget: Budget = Field(default_factory=lambda: Budget.model_validate({}))
    calibration: CalibrationSettings = Field(default_factory=lambda: CalibrationSettings.model_validate({}))
    comparisons: tuple[ComparisonSpec, ...] = ()
    monitoring: Monitoring = Field(default_factory=lambda: Monitoring.model_validate({}))
    alerts: tuple[AlertChannel, ...] = ()
    exports: tuple[ExportTarget, ...] = ()
    arms: dict[str, Arm] = Field(default_factory=dict)
    coverage: CoverageSettings = Field(default_factory=lambda: CoverageSettings.model_validate({}))
    failures: FailureSettings = Field(default_factory=lambda: FailureSettings.model_validate({}))
    tune: Tune | None = None
    cluster: Cluster | None = None

    @field_validator("comparisons")
    @classmethod
    def _one_for_each_candidate(cls, written: tuple[ComparisonSpec, ...]) -> tuple[ComparisonSpec, ...]:
        names = [spec.name.casefold() for spec in written]
        if twice := next((spec.name for spec in written if names.count(spec.name.casefold()) > 1), None):
            raise ValueError(f'two comparisons are named "{twice}". Rename one.')
        return tuple(own for spec in written for own in spec.one_for_each_candidate())

    @property
    def main_source(self) -> Traffic | Suite:
        """The traffic, or with none the suite."""
        source = self.traffic or self.suite
        assert source is not None
        return source

    @model_validator(mode="after")
    def _workers_share_a_store(self) -> Self:
        if self.cluster and not (self.project.state_url and self.project.tables_url):
            raise ValueError("[cluster] needs state_url and tables_url under [project]. `evalchef move` gives both.")
        return self

    @model_validator(mode="after")
    def _a_pool_shares_a_ledger(self) -> Self:
        if self.budget.pool and not self.project.state_url:
            raise ValueError("[budget] pool needs a Postgres state_url under [project]. `evalchef move` gives one.")
        return self

    @model_validator(mode="after")
    def _has_rows_to_read(self) -> Self:
        if self.traffic is None and self.suite is None:
            raise ValueError(
                "there is nothing to evaluate. Add [traffic] for production logs, or [suite] for a test set."
            )
        if self.traffic is not None and self.project.start is None:
            raise ValueError("[traffic] needs a first day. Add a line such as start = 2026-11-01 under [project].")
        return self

    @model_validator(mode="after")
    def _criteria_have_a_model(self) -> Self:
        if self.criteria and (self.judge is None or self.judge.model == BUILTIN):
            raise ValueError("[criteria] needs a model to read the rubric. Name one under [judge], or remove it.")
        if self.judge and self.judge.first_tier and any(one.scale for one in self.criteria.values()):
            raise ValueError("a first tier gives no grades. Remove first_tier under [judge], or each scale.")
        return self

    @model_validator(mode="after")
    def _text_outlives_the_lookback(self) -> Self:
        keep = self.monitoring.keep_text_days
        if self.traffic and keep is not None and keep <= self.traffic.lookback_days + 1:
            raise ValueError("[monitoring] keep_text_days must be over [traffic] lookback_days + 1. Raise it.")
        return self

    @model_validator(mode="after")
    def _comparisons_can_be_made(self) -> Self:
        names = [comparison.name.casefold() for comparison in self.comparisons]
        for comparison in self.comparisons:
            if names.count(comparison.name.casefold()) > 1:
                raise ValueError(f'two comparisons are named "{comparison.name}". Rename one.')
            needed, other = ("suite", "traffic") if comparison.on == "suite" else ("traffic", "suite")
            if getattr(self, needed) is None:
                raise ValueError(
                    f'comparison "{comparison.written_name}" has on = "{comparison.on}", but there is no [{needed}]. '
                    f'Add it, or set on = "{other}".'
                )
        return self


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config
    id_salt: str | None = field(default=None, repr=False)
    """What ids with personal data in them are hashed with. `open_store` sets it, from the store."""
    space: str = ""
    """Its schema and its folder, in a Postgres and a bucket that it shares. Empty for the first project there."""

    def path(self, relative: str) -> Path:
        return self.root / Path(relative).expanduser()

    @property
    def state_dir(self) -> Path:
        return self.root / ".evalchef"

    @property
    def memos_dir(self) -> Path:
        return self.root / "memos"

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.config.project.timezone)
