"""A project as a component of the user's own Dagster project."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from evalchef_pipelines.definitions import embedded_definitions


class EvalChefComponent(dg.Component, dg.Model, dg.Resolvable):
    """An EvalChef project: its assets, checks, job, schedules and sensors."""

    project: str = Field(
        description="The folder that holds evalchef.toml, from the root of the Dagster project.",
        examples=["evals/support"],
    )
    key_prefix: str | list[str] | None = Field(
        None,
        description="Goes before every name, so that several projects can stand side by side.",
        examples=["support"],
    )
    deps: list[str] | None = Field(
        None,
        description="Your assets that write the logs. A day is read when they have been materialised for it.",
        examples=[["llm_logs"]],
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return embedded_definitions(context.project_root / Path(self.project).expanduser(), self.key_prefix, self.deps)
