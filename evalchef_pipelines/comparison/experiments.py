"""Pre-registration: a comparison's design is frozen before its results exist, or those results decide nothing."""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from evalchef_pipelines import sources
from evalchef_pipelines.comparison.loading import load_rows
from evalchef_pipelines.comparison.power import plan_power
from evalchef_pipelines.comparison.project import usd_per_row
from evalchef_pipelines.comparison.register import DECISION
from evalchef_pipelines.config.approvals import Approval, approval_of, approve
from evalchef_pipelines.config.comparison import ComparisonSpec
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.judging import current_pin, estimate_rows
from evalchef_pipelines.serialising import NotebookView
from evalchef_pipelines.store import SAMPLES, Store
from evalchef_pipelines.wording import dollars, points

_ROWS_TO_PRICE = 50


@dataclass(frozen=True)
class ExperimentDesign(NotebookView):
    name: str
    comparison: dict[str, Any]
    pin: str
    rows: int
    """Pairs, or rows in each arm."""
    detectable: float | None
    rows_for_margin: int
    expected_usd: float | None

    def lines(self) -> list[str]:
        found = f"a change of {points(self.detectable)}" if self.detectable else "only a large change"
        cost = "" if self.expected_usd is None else f" Judging them costs about {dollars(self.expected_usd)}."
        lines = [f"{self.rows:,} answers from each arm find {found}, four times in five.{cost}"]
        if self.rows < self.rows_for_margin:
            lines.append(f"That is under the {self.rows_for_margin:,} that a PASS is likely to need, so expect BLIND.")
        return lines


def design_path(store: Store, name: str) -> Path:
    plain = re.sub(r"[^\w.-]+", "-", name)
    return store.project.path(f"experiments/{plain if plain == name else f'{plain}-{digest(name)[:6]}'}.json")


def read_design(store: Store, name: str) -> ExperimentDesign | None:
    path = design_path(store, name)
    if not path.exists():
        return None
    try:
        design = ExperimentDesign(**json.loads(read_text(path)))
        return replace(design, rows=int(design.rows), comparison=dict(design.comparison))
    except (ValueError, TypeError):
        raise InputError(f"{path} cannot be read. Write it again with `evalchef experiment design {name}`.") from None


def propose_design(
    store: Store, spec: ComparisonSpec, *, rows: int | None, effect: float | None, discordance: float
) -> ExperimentDesign:
    """By default, the rows that the margin needs, or as many as the comparison can get."""
    config = store.project.config
    paired = spec.on != "traffic"
    needs = plan_power(
        effect=min(effect or spec.margin, discordance), margin=spec.margin, discordance=discordance, paired=paired
    )
    if spec.on == "suite":
        examples = sources.read_cases(store.project)
        examples = examples.with_columns(output=examples["reference"].fill_null(examples["input"]))
        available = len(examples)
    else:
        days = [entry.part for entry in store.tables.entries(SAMPLES, prefix="traffic/")]
        examples = store.tables.read(SAMPLES, days[-1:])
        available = spec.window_days * (config.traffic.per_day if config.traffic else 0)
    rows = rows or min(needs.rows_needed if effect else needs.rows_for_margin, available)
    price = usd_per_row(store)
    if price is None and len(examples):
        priced = examples.head(_ROWS_TO_PRICE)
        price = estimate_rows(store, priced, fresh=True).expected_usd / len(priced)
    design = ExperimentDesign(
        name=spec.name,
        comparison=spec.model_dump(mode="json"),
        pin=current_pin(store).id,
        rows=rows,
        detectable=plan_power(rows=rows, effect=needs.effect, discordance=discordance, paired=paired).detectable,
        rows_for_margin=needs.rows_for_margin,
        expected_usd=None if price is None else 2 * rows * spec.repeats * price,
    )
    path = design_path(store, spec.name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(asdict(design), indent=2) + "\n", encoding="utf-8")
    return design


def approve_design(store: Store, spec: ComparisonSpec, by: str | None) -> tuple[Approval, bool]:
    """Also gives whether results existed already, which makes the experiment exploratory for good."""
    design = read_design(store, spec.name)
    if design is None:
        raise InputError(f'"{spec.name}" has no design. Write one with `evalchef experiment design {spec.name}`.')
    frozen, earlier = digest(asdict(design)), approval_of(store.project, f"experiment/{spec.name}")
    if earlier and earlier.hash == frozen:
        return earlier, was_late(store, design)
    if late := has_results(store, spec):
        approve(store.project, f"exploratory/{spec.name}", frozen, store.now(), by)
    approval = approve(store.project, f"experiment/{spec.name}", frozen, store.now(), by)
    store.history.add("approval", f"experiment/{spec.name}", by=approval.by, hash=frozen, after_results=late)
    return approval, late


def has_results(store: Store, spec: ComparisonSpec) -> bool:
    if any(event.detail["difference"] for event in store.history.events(DECISION, spec.name)):
        return True
    try:
        return bool(load_rows(store, spec).rows.filter(side="candidate")["score"].count())
    except InputError:
        return False  # an arm that has not been seen yet


def was_late(store: Store, design: ExperimentDesign) -> bool:
    """Whether the design was approved after results existed."""
    mark = approval_of(store.project, f"exploratory/{design.name}")
    return mark is not None and mark.hash == digest(asdict(design))
