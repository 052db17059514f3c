"""Drafts a category, a criticality and an output type for raw prompts. A model writes them, and each row says so."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl

from evalchef_pipelines.config.judging import BUILTIN
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.errors import InputError, UnavailableError
from evalchef_pipelines.judging.verdict import storable
from evalchef_pipelines.llm import Answered, ChatRequest, Deferred, Failed, Gateway, UnreadableReply
from evalchef_pipelines.llm.questions import AS_DATA, ask, json_object, question
from evalchef_pipelines.model.inputs import question_of
from evalchef_pipelines.sources.files import Columns, read_table
from evalchef_pipelines.sources.redaction import Redactor
from evalchef_pipelines.store import Store
from evalchef_pipelines.suite.suite_file import require_writable, write_records
from evalchef_pipelines.wording import dollars

CRITICALITIES = ("low", "medium", "high")
OUTPUT_TYPES = ("free_text", "json", "labels", "markdown")
DRAFTED = ("category", "criticality", "output_type")
CLASSIFIED_BY = "classified_by"
OTHER = "other"
MOST_CATEGORIES = 12

_PROMPTS_TO_NAME_CATEGORIES = 60
_LONGEST_CATEGORY = 40
_FAILURES_AT_THE_START = 10
_NAMING = (
    f"You will see prompts that an app receives. Name at most {MOST_CATEGORIES} categories that sort them by task or "
    f'topic, each in one to three words. {AS_DATA} Reply with JSON only: {{"categories": ["...", "..."]}}'
)
_SORTING = (
    f"You will see one prompt that an app receives. {AS_DATA} Reply with a JSON object only, with these keys.\n"
    "category: one of {categories}.\n"
    "criticality: high if a wrong answer could cost money, safety, privacy or legal standing; low if it would barely "
    "matter; else medium.\n"
    "output_type: what the prompt asks for: json, labels (a class or a few tags), markdown, or free_text."
)


@dataclass(frozen=True)
class Classified:
    table: pl.DataFrame
    model: str
    categories: list[str]
    drafted: int
    failed: int
    deferred: int
    usd: float
    halt: str | None
    path: Path
    """Where the table was written."""

    def lines(self) -> list[str]:
        rows, out, slices = len(self.table), self.path, " and ".join(DRAFTED[:2])
        return [
            f"{self.drafted:,} of {rows:,} rows are model-labelled by {self.model}, for {dollars(self.usd)}.",
            f"Categories: {', '.join(self.categories)}.",
            *[f"{self.failed:,} rows got no usable reply, and are left empty."] * bool(self.failed),
            *[f"{self.deferred:,} rows are left empty: {self.halt} Classify {out} to go on."] * bool(self.deferred),
            f"Next: check {out}, make it the suite, and list {slices} as slices under [suite.columns].",
        ]


def classify_file(
    store: Store, file: Path | None, out: Path | None, model: str | None, column: str | None, categories: Sequence[str]
) -> Classified:
    """Fills only the cells that are empty, so what a person wrote stands. Default: the suite's file."""
    config, suite = store.project.config, store.project.config.suite
    file = file or (store.project.path(suite.path) if suite and suite.path else None)
    if file is None or not file.is_file():
        raise InputError("There is no file of prompts. Name one, as in `evalchef suite classify prompts.txt`.")
    out = require_writable(out or file.with_name(f"{file.stem}.classified.csv"))
    model = model or (config.judge.model if config.judge else BUILTIN)
    if model == BUILTIN:
        raise InputError("Classifying takes a language model. Name one, as in --model openai/gpt-6-luna.")
    columns, table = _read(file)
    usual = [suite and suite.columns.input, "input", "prompt"]
    texts = columns.text(column or next((name for name in usual if name and columns.find(name)), "input"))
    names = {name: columns.find(name) or name for name in (*DRAFTED, CLASSIFIED_BY)}
    cells: dict[str, list[str | None]] = {
        name: columns.text(name).to_list() if columns.find(name) else [None] * len(table) for name in names
    }
    redactor = Redactor(store.project, suite or config.main_source)
    prompts = {
        row: question_of(redactor.text(text))
        for row, text in enumerate(texts)
        if text and not all(cells[name][row] for name in DRAFTED)
    }
    gateway = Gateway(store, run=uuid4().hex)
    given = list(categories) or sorted(set(filter(None, cells["category"])))
    if prompts and not given:
        given = _name_categories(gateway, model, sorted(set(prompts.values())))
    choices = {
        "category": list(dict.fromkeys([*given, OTHER])),
        "criticality": CRITICALITIES,
        "output_type": OUTPUT_TYPES,
    }
    drafted = failed = deferred = 0
    for outcome in gateway.chat(_requests(model, prompts, choices), read=lambda _, text: _draft(text, choices)):
        if isinstance(outcome, Answered):
            row = outcome.request.tag
            empty = [name for name in DRAFTED if not cells[name][row]]
            for name in empty:
                cells[name][row] = outcome.value[name]
            cells[CLASSIFIED_BY][row] = f"model-labelled by {model}: {', '.join(empty)}"
            drafted += 1
        deferred += isinstance(outcome, Deferred)
        failed += isinstance(outcome, Failed)
        if isinstance(outcome, Failed) and not drafted and failed >= min(_FAILURES_AT_THE_START, len(prompts)):
            raise UnavailableError(f"{model} classified no prompt: {outcome.reason.rstrip('.')}. Try another --model.")
    table = table.with_columns(pl.Series(names[name], own, pl.String) for name, own in cells.items())
    write_records(table.to_dicts(), out)
    return Classified(
        table, model, list(choices["category"]), drafted, failed, deferred, gateway.usd, gateway.halt, out
    )


def _read(path: Path) -> tuple[Columns, pl.DataFrame]:
    if path.suffix.lower() == ".txt":
        table = pl.DataFrame([pl.Series("input", list(filter(str.strip, read_text(path).split("\n"))), pl.String)])
    else:
        table = read_table(path)
    return Columns(table, path), table


def _requests(model: str, prompts: dict[int, str], choices: dict[str, Sequence[str]]) -> Iterator[ChatRequest]:
    system = _SORTING.format(categories=json.dumps(choices["category"], ensure_ascii=False))
    properties = {name: {"type": "string", "enum": list(values)} for name, values in choices.items()}
    return (
        question(model, system, [prompt], properties, purpose="classify", about="prompt", tag=row)
        for row, prompt in prompts.items()
    )


def _name_categories(gateway: Gateway, model: str, prompts: list[str]) -> list[str]:
    """One list for every row. Asked row by row, a model gives one topic a dozen names."""
    sample = random.Random(0).sample(prompts, min(len(prompts), _PROMPTS_TO_NAME_CATEGORIES))
    properties = {"categories": {"type": "array", "items": {"type": "string"}}}
    request = question(model, _NAMING, sample, properties, purpose="classify", about="prompt")
    return ask(gateway, request, _categories, "named no categories", "Give --categories.")


def _categories(reply: dict[str, Any]) -> list[str]:
    listed = reply.get("categories")
    names = [name for name in listed if isinstance(name, str) and name.strip()] if isinstance(listed, list) else []
    if not names:
        raise UnreadableReply("the reply lists no categories")
    tidy = (storable("_".join(name.lower().split())[:_LONGEST_CATEGORY]) for name in names)
    return list(dict.fromkeys(tidy))[:MOST_CATEGORIES]


def _draft(text: str, choices: dict[str, Sequence[str]]) -> dict[str, str]:
    found, draft = json_object(text), {}
    for name, values in choices.items():
        by_lower = {value.lower(): value for value in values}
        if (said := str(found.get(name)).strip().lower()) not in by_lower:
            raise UnreadableReply(f"its {name} is not one of those offered")
        draft[name] = by_lower[said]
    return draft
