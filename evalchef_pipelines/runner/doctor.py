"""`evalchef doctor`: everything that would stop a run, found at once and without spending."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evalchef_pipelines.config.judging import BUILTIN
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.decisions.project import check_comparisons
from evalchef_pipelines.errors import DamagedFileError, EvalChefError, ExitCode
from evalchef_pipelines.judging import check_judging, require_approval
from evalchef_pipelines.judging.rechecking import check_stored_verdicts
from evalchef_pipelines.llm import check_model, spend_status
from evalchef_pipelines.planning.retirement import coming_retirements
from evalchef_pipelines.replay import check_arms
from evalchef_pipelines.runner.savings import unused_savings
from evalchef_pipelines.scaffold.packs import check_packs
from evalchef_pipelines.serialising import NotebookView
from evalchef_pipelines.sources import check_sources, check_stored_days
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.damage import file_warnings, find_damage
from evalchef_pipelines.store.spend_note import gap_warnings
from evalchef_pipelines.wording import dollars


@dataclass(frozen=True)
class Diagnosis:
    name: str
    notes: list[str]
    exit_code: ExitCode = ExitCode.OK


@dataclass(frozen=True)
class Report(NotebookView):
    checks: list[Diagnosis]

    @property
    def exit_code(self) -> ExitCode:
        """The lowest, so that a mistake in the settings comes before a missing approval."""
        return min((check.exit_code for check in self.checks if check.exit_code), default=ExitCode.OK)

    def to_dict(self) -> dict[str, Any]:
        checks = [{**vars(check), "ok": not check.exit_code} for check in self.checks]
        return {"ok": not self.exit_code, "checks": checks}

    def lines(self) -> list[str]:
        lines = []
        for check in self.checks:
            lines.append(f"{'PROBLEM' if check.exit_code else 'ok':<8}{check.name}")
            lines += [f"{'':<8}  {note}" for note in check.notes]
        if self.exit_code:
            return [*lines, "Next: mend each problem, then run `evalchef doctor` again."]
        return [*lines, "Next: `evalchef run --dry-run` shows the cost, and `evalchef run` does the work."]


def examine(store: Store) -> Report:
    probes: dict[str, Callable[[], list[str]]] = {
        "source": lambda: check_sources(store.project) + check_stored_days(store),
        "judge and checks": lambda: check_judging(store) + check_stored_verdicts(store),
        "models": lambda: [*_models(store), *(f"Warning: {each.sentence()}" for each in coming_retirements(store))],
        "arms": lambda: check_arms(store),
        "approval": lambda: _approval(store),
        "comparisons": lambda: check_comparisons(store),
        "packs": lambda: check_packs(store.project),
        "store": lambda: _stored(store),
        "budget": lambda: _budget(store),
        "savings": lambda: _savings(store),
    }
    checks = []
    for name, probe in probes.items():
        try:
            checks.append(Diagnosis(name, [scrub(note) for note in probe()]))
        except EvalChefError as error:
            checks.append(Diagnosis(name, scrub(str(error)).splitlines(), error.exit_code))
    return Report(checks)


def _models(store: Store) -> list[str]:
    judge, sorter = store.project.config.judge, store.project.config.failures.model
    notes = check_model(store.project, sorter) if sorter else []
    if judge is None or judge.model == BUILTIN:
        return notes
    tiers = [judge, judge.escalate] if judge.escalate else [judge]
    return notes + [
        note for tier in tiers for note in check_model(store.project, tier.model, batch=judge.batch, params=tier.params)
    ]


def _savings(store: Store) -> list[str]:
    try:
        return unused_savings(store)
    except EvalChefError:  # another check reports it
        return []


def _approval(store: Store) -> list[str]:
    require_approval(store.project)
    return []


def _stored(store: Store) -> list[str]:
    if find_damage(store):
        raise DamagedFileError("\n".join(file_warnings(store)))
    unsalted = "This store was made by 0.1.0, so only email addresses in ids are hashed, and with no salt."
    return [*gap_warnings(store), *file_warnings(store), *[unsalted] * (store.project.id_salt == "")]


def _budget(store: Store) -> list[str]:
    spend = spend_status(store)
    caps = f"The caps are {dollars(spend.daily_cap_usd)} a day and {dollars(spend.monthly_cap_usd)} a month."
    pooled = [
        f"Of {name} = {dollars(one.cap_usd)}, the pool has spent {dollars(one.usd)}."
        for name, one in spend.pool.items()
    ]
    if store.project.config.budget.pool and not pooled:
        pooled = ["No project of the pool sets pool_daily_usd or pool_monthly_usd, so it caps nothing."]
    return [caps, *pooled, *filter(None, [spend.reason]), *spend.news]
