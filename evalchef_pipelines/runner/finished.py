"""How a run ended."""

from dataclasses import dataclass

from evalchef_pipelines.errors import ExitCode, error_for


@dataclass(frozen=True)
class StepFault:
    message: str
    exit_code: ExitCode


@dataclass(frozen=True)
class Finished:
    run_id: str
    charged_to: str
    faults: list[StepFault]
    warnings: list[str]
    halt: str | None = None
    """The cap that made a step defer some of its work."""
    lasting: list[str] | None = None
    """The warnings that another run would repeat. None if another run has something to try again."""
    was_due: bool = True
    """Otherwise no run was made, and `run_id` is the last one's."""

    def raise_fault(self) -> None:
        for fault in self.faults:
            raise error_for(fault.exit_code, fault.message)
