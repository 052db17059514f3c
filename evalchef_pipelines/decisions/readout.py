"""The results of registered experiments."""

from dataclasses import dataclass
from typing import Any

from evalchef_pipelines.comparison import Comparison, find_comparison
from evalchef_pipelines.comparison.experiments import read_design
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.decisions.design import State, experiment_status
from evalchef_pipelines.decisions.gate import current_decision
from evalchef_pipelines.errors import ApprovalError, InputError
from evalchef_pipelines.serialising import NotebookView
from evalchef_pipelines.store import Store


@dataclass(frozen=True)
class Experiment:
    name: str
    state: State
    rows: int


@dataclass(frozen=True)
class Readout(NotebookView):
    comparison: Comparison
    state: State
    departures: tuple[str, ...]
    """How the comparison differs from its design. Any departure makes it exploratory."""

    def to_dict(self) -> dict[str, Any]:
        facts = {"state": self.state, "exploratory": self.state == "exploratory", "departures": [*self.departures]}
        return self.comparison.to_dict() | facts

    def lines(self) -> list[str]:
        """A decision that is out of date no longer gives the departures itself."""
        unsaid = [reason for reason in self.departures if reason not in self.comparison.reasons]
        return [*(f"Exploratory: {reason}" for reason in unsaid), *self.comparison.lines()]


def named_comparison(store: Store, name: str | None) -> ComparisonSpec:
    """Default: the only one in evalchef.toml."""
    names = [spec.name for spec in store.project.config.comparisons]
    if name is None and len(names) != 1:
        raise InputError(f"Name one of the [[comparisons]] in evalchef.toml. It has: {', '.join(names) or 'none yet'}.")
    return find_comparison(store, name or names[0])


def read_out(store: Store, spec: ComparisonSpec, margin: float | None) -> Readout:
    design = read_design(store, spec.name)
    if design is None:
        raise ApprovalError(f'"{spec.name}" has no design. Start with `evalchef experiment design {spec.name}`.')
    if margin not in (None, design.comparison["margin"]):
        raise InputError(f"The registered margin is {design.comparison['margin']}, and no flag can change it.")
    status = experiment_status(store, spec, design)
    if status.state in ("unapproved", "unfinished"):
        raise ApprovalError(" ".join(status.reasons))
    return Readout(current_decision(store, spec), status.state, status.reasons)


def list_experiments(store: Store) -> list[Experiment]:
    return [
        Experiment(spec.name, experiment_status(store, spec, design).state, design.rows)
        for spec in store.project.config.comparisons
        if (design := read_design(store, spec.name))
    ]
