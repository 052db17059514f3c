"""Confirmed cases as chat examples for fine-tuning."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalchef_pipelines.config.hashing import fraction_of
from evalchef_pipelines.config.loading import write_file
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.model.inputs import messages_of
from evalchef_pipelines.store import Store
from evalchef_pipelines.suite.queue import MinedCase, mined_cases
from evalchef_pipelines.suite.suite_file import json_lines

TRAIN_FILE, HOLDOUT_FILE = "train.jsonl", "holdout.jsonl"


@dataclass(frozen=True)
class Export:
    train: int
    holdout: int
    skipped: int
    """Cases with no reference, whose logged answer did not pass."""
    in_suite: int
    """Training examples that are also cases of the suite."""

    def lines(self, out: Path) -> list[str]:
        lines = [f"Wrote {self.train} examples to {out / TRAIN_FILE}, and {self.holdout} to {out / HOLDOUT_FILE}."]
        if self.skipped:
            lines.append(f"Left out {self.skipped} with no reference, whose logged answer did not pass.")
        if self.in_suite:
            why = "which will flatter a model so tuned"
            lines.append(f"{self.in_suite} of the training examples are in the suite, {why}.")
        return [*lines, f"Next: tune on {TRAIN_FILE}, and measure on {HOLDOUT_FILE} only."]


def export_cases(store: Store, folder: Path, holdout: float = 0.2) -> Export:
    """A conversation's side is fixed by its name alone, so a later export never moves a held-out row into training."""
    if not 0 <= holdout < 1:
        raise InputError(f"--holdout is a share, such as 0.2; got {holdout}.")
    confirmed = [case for case in mined_cases(store, None) if case.status in ("confirmed", "promoted", "retired")]
    usable = [case for case in confirmed if case.reference or (case.passed and case.output)]
    if not usable:
        raise InputError(
            "No confirmed case has a reference or an answer that passed. Run `evalchef suite mine`, "
            "then `evalchef suite confirm`."
        )
    held = [case for case in usable if fraction_of(case.conversation or case.case_id) < holdout]
    train = [case for case in usable if fraction_of(case.conversation or case.case_id) >= holdout]
    for name, cases in ((TRAIN_FILE, train), (HOLDOUT_FILE, held)):
        write_file(folder / name, json_lines(map(_example, cases)))
    return Export(len(train), len(held), len(confirmed) - len(usable), sum(case.status == "promoted" for case in train))


def _example(case: MinedCase) -> dict[str, Any]:
    # Without its passages, an example would teach a model to state what it was never shown.
    passages = [{"role": "system", "content": "\n\n".join(case.context)}] if case.context else []
    asked = messages_of(case.input) or [{"role": "user", "content": case.input}]
    return {"messages": [*passages, *asked, {"role": "assistant", "content": case.reference or case.output}]}
