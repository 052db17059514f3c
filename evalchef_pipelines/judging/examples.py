"""Answers that people have graded, to show the judge: `[judge] examples`."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.files import Columns, read_table

MOST_EXAMPLES = 50


@dataclass(frozen=True)
class GradedAnswer:
    input: str
    output: str
    verdict: str
    context: str | None = None
    reference: str | None = None
    criterion: str | None = None
    """The one that it fails."""
    note: str | None = None

    @property
    def digest(self) -> str:
        """It outlasts an edit of the note."""
        return digest([self.input.strip(), self.output.strip()])


def load_examples(path: Path) -> tuple[GradedAnswer, ...]:
    return _parsed(path, read_text(path))


@lru_cache(maxsize=8)  # every look at the pin reads them
def _parsed(path: Path, text: str) -> tuple[GradedAnswer, ...]:
    if not text.strip():
        return ()
    table = Columns(read_table(path, numbered=True), path)
    if len(table.frame) > MOST_EXAMPLES:
        raise InputError(f"{path} has {len(table.frame):,} examples, and the limit is {MOST_EXAMPLES}. Remove some.")
    verdicts = table.verdicts("verdict" if table.find("verdict") or not table.find("passed") else "passed")
    optional = {name: name for name in ("context", "reference", "criterion")}
    optional["note"] = "note" if table.find("note") else "reason"
    more = {name: table.text(column) for name, column in optional.items() if table.find(column)}
    examples = []
    for row, (asked, answer, passes) in enumerate(
        zip(table.text("input"), table.text("output"), verdicts, strict=True)
    ):
        if passes is None or not asked:
            raise InputError(f"{path}: example {row + 1} has no {'verdict' if asked else 'input'}. Fill that in.")
        own = {name: cells[row] for name, cells in more.items()}
        examples.append(GradedAnswer(asked, answer or "", "pass" if passes else "fail", **own))
    return tuple(examples)
