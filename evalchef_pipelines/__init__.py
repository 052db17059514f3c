"""Unattended, budget-capped evaluation of LLM features. `open` gives a project; `compare` works on any table."""

from typing import TYPE_CHECKING

from evalchef_pipelines.api import (
    OpenProject,
    calibrate_file,
    compare_file,
    dagster_definitions,
    init,
    ladder_file,
    page,
    power,
    reliability_file,
)
from evalchef_pipelines.api import open as open
from evalchef_pipelines.errors import (
    ApprovalError,
    BudgetError,
    DamagedFileError,
    EvalChefError,
    InputError,
    PinError,
    StorageError,
    UnavailableError,
)
from evalchef_pipelines.lazy import loader

if TYPE_CHECKING:
    from evalchef_pipelines.calibration import calibrate
    from evalchef_pipelines.component import EvalChefComponent
    from evalchef_pipelines.decisions.table import compare
    from evalchef_pipelines.model.finding import Finding, Remedy
else:
    __getattr__ = loader(__name__)

    def __dir__() -> list[str]:
        """`dg` finds the component by this."""
        return sorted({*globals(), *__all__})


# Not `open`, which `import *` would put in the place of Python's own.
__all__ = [
    "ApprovalError",
    "BudgetError",
    "DamagedFileError",
    "EvalChefComponent",
    "EvalChefError",
    "Finding",
    "InputError",
    "OpenProject",
    "PinError",
    "Remedy",
    "StorageError",
    "UnavailableError",
    "calibrate",
    "calibrate_file",
    "compare",
    "compare_file",
    "dagster_definitions",
    "init",
    "ladder_file",
    "page",
    "power",
    "reliability_file",
]
