"""A rubric from failure modes, or from the app's instructions and some of its answers. A person still approves it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from evalchef_pipelines.calibration.project import ANY_RUBRIC, spend_labels
from evalchef_pipelines.config.judging import BUILTIN, Judge
from evalchef_pipelines.config.loading import read_text, write_file
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.failures.editing import find_mode, keep_modes
from evalchef_pipelines.failures.rows import window_parts
from evalchef_pipelines.failures.sorting import sort_failures
from evalchef_pipelines.judging import find_name, parse_rubric, project_rubric
from evalchef_pipelines.labels.halves import with_halves
from evalchef_pipelines.labels.storage import all_labels, items_with_labels
from evalchef_pipelines.llm import Gateway, UnreadableReply
from evalchef_pipelines.llm.questions import AS_DATA, ask, list_of, listed, one_line, question
from evalchef_pipelines.model.inputs import messages_of, question_of
from evalchef_pipelines.scaffold.starter import has_own_rubric
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.store import SAMPLES, Store
from evalchef_pipelines.store.schemas.failure_modes import FailureMode, mode_list
from evalchef_pipelines.wording import count, cut, dollars

_MOST_CRITERIA = 8
_ROWS_SHOWN = 12
_NOTES_SHOWN = 30
_HEAD = "# Answer quality\n\nJudge one answer of an assistant. It passes only when it meets every criterion.\n"
_DRAFTING = (
    f"You will see an app's instructions, some of its answers, and any faults that reviewers found. Write at most "
    f"{_MOST_CRITERIA} criteria for grading its answers, one for each fault that matters. Give each a name of one to "
    "three words, and a rule: one or two sentences that say what a passing answer does, and can be checked from the "
    f'request and the answer alone. {AS_DATA} Reply with JSON only: {{"criteria": [{{"name": "...", "rule": "..."}}]}}'
)
_FREE_CHECKS = {
    "json_valid": r"\bjson\b",
    "max_length": r"too long|\bverbose|\bwordy|\blengthy|\brambl",
    "no_refusal": r"\brefus|\bdeclin",
    "not_empty": r"\bempty|\bblank",
    "no_loop": r"\bloop",
}


@dataclass(frozen=True)
class RubricDraft(JsonModel):
    file: Path
    criteria: tuple[str, ...]
    source: str
    checks: dict[str, str]
    """The types of free check that may do in place of a judge, each with what suggests it."""
    usd: float
    next_step: str

    def lines(self) -> list[str]:
        cost = f" It cost {dollars(self.usd)}." * bool(self.usd)
        return [
            f"Wrote {self.file}, from {self.source}.{cost}",
            *(f"  ### {name}" for name in self.criteria),
            *(f'A free check may do for {why}: [[checks]] type = "{kind}".' for kind, why in self.checks.items()),
            f"Next: {self.next_step}",
        ]


def draft_rubric(store: Store, out: Path | None, model: str | None, prompt: Path | None, *, run: str) -> RubricDraft:
    """It replaces only a rubric that is still as `init` wrote it."""
    project, config = store.project, store.project.config
    in_use = project.path(config.judge.rubric if config.judge else Judge.model_fields["rubric"].default)
    out = out or (in_use.with_stem(f"{in_use.stem}-draft") if in_use.exists() and has_own_rubric(project) else in_use)
    if out.exists() and (out != in_use or has_own_rubric(project)):
        raise InputError(f"{out} exists, and may hold someone's edits. Name a new file with --out, or delete it.")
    has_model = config.judge is not None and config.judge.model != BUILTIN
    model = model or config.failures.model or (config.judge.model if config.judge and has_model else None)
    sorting, gateway = sort_failures(store, window_parts(store), run=run), Gateway(store, run=run)
    if sorting.fault:
        raise sorting.fault
    modes = [mode for mode in sorting.modes.live if not mode.check][:_MOST_CRITERIA]
    said = sorting.rows.filter(~pl.col("is_held_out"), "is_against").sort(pl.col("note").is_null(), "text_hash")
    notes = said["note"].drop_nulls().unique(maintain_order=True).head(_NOTES_SHOWN).to_list()
    rows = with_halves(store.tables.read(SAMPLES, window_parts(store)[-7:]).drop_nulls(["input", "output"]))
    rows = rows.filter(~pl.col("is_held_out")).sort("text_hash").head(_ROWS_SHOWN)
    if model and len(rows):
        criteria = _by_model(gateway, model, read_text(prompt) if prompt else _instructions(rows), rows, modes, notes)
    elif modes:
        criteria = dict(_criterion(mode, said.filter(mode=mode.id)["note"].drop_nulls().to_list()) for mode in modes)
    else:
        raise InputError(
            "There is nothing to draft from: no failure mode has been found yet. Label about 100 answers with "
            "`evalchef review`, and say in the note what is wrong. Or have a model read some answers: --model NAME."
        )
    text = _HEAD + "".join(f"\n### {name}\n{rule}\n" for name, rule in criteria.items())
    rubric = parse_rubric(text)
    _spend_suggesting_labels(store)
    write_file(out, text.encode())
    steps = ["read and edit it"]
    steps += [f"copy it over {in_use.name}"] * (out != in_use) + ["name a model under [judge]"] * (not has_model)
    sources = [count(len(modes), "failure mode")] * bool(modes) + [count(len(notes), "note")] * bool(notes)
    sources += [f"{count(len(rows), 'answer')}, by {model}"] * bool(model)
    checks = _free_checks(store, criteria, rows)
    step = f"{', '.join(steps)}, then `evalchef rubric approve`."
    return RubricDraft(out, rubric.criteria, ", ".join(sources), checks, sorting.usd + gateway.usd, step)


def add_criterion(store: Store, given: str) -> str:
    """Gives its name. The rubric then waits for approval."""
    judge, rubric = store.project.config.judge, project_rubric(store.project)
    if judge is None or rubric is None:
        raise InputError("There is no rubric to add it to. `evalchef rubric draft` writes one from all the modes.")
    mode = find_mode(mode_list(store).live, given)
    if mode.check:
        raise InputError(f'"{mode.name}" is found for free already, before the judge sees an answer.')
    name, rule = _criterion(mode, [])
    if find_name(name, rubric.criteria):
        raise InputError(f'{judge.rubric} has the criterion "{name}" already. Edit it there.')
    revision = parse_rubric(f"{rubric.text}\n### {name}\n{rule}\n")
    _spend_suggesting_labels(store)
    write_file(store.project.path(judge.rubric), revision.text.encode())
    return name


def _spend_suggesting_labels(store: Store) -> None:
    """For every later rubric, since a draft is sure to be edited. Without a note, no label had a say in it."""
    keep_modes(store)
    if not all_labels(store, partial=True)["note"].count():
        return
    labelled = with_halves(items_with_labels(store).drop_nulls("verdict")).filter(~pl.col("is_held_out"))
    spend_labels(store, ANY_RUBRIC, labelled["text_hash"])


def _criterion(mode: FailureMode, notes: Sequence[str]) -> tuple[str, str]:
    quoted = "".join(
        f"\n- {json.dumps(cut(one_line(note), 200), ensure_ascii=False)}" for note in dict.fromkeys(notes[:3])
    )
    rule = f"The answer fails if it has this fault. {mode.description}"
    return (
        f"Avoids {_heading(mode.name).replace(':', '')}",
        f"{rule} People wrote of such answers:\n{quoted}" if quoted else rule,
    )


def _heading(name: str) -> str:
    return name.strip("#*_`:. ")[:60]


def _instructions(rows: pl.DataFrame) -> str:
    said = (one.get("content") for text in rows["input"] for one in messages_of(text) or () if one["role"] == "system")
    return next((text for text in said if isinstance(text, str)), "")


def _by_model(
    gateway: Gateway, model: str, instructions: str, rows: pl.DataFrame, modes: Sequence[FailureMode], notes: list[str]
) -> dict[str, str]:
    texts = [f"Instructions: {cut(instructions, 6_000)}"] * bool(instructions)
    texts += [
        f"Request: {cut(question_of(asked), 300)}\nAnswer: {cut(answer, 500)}"
        for asked, answer in rows.select("input", "output").iter_rows()
    ]
    texts += [f"Fault: {mode.name}. {mode.description}" for mode in modes] + [f"Fault: {cut(n, 300)}" for n in notes]
    properties = {"criteria": list_of("name", "rule", most=_MOST_CRITERIA)}
    request = question(model, _DRAFTING, texts, properties, purpose="rubric_draft", about="sample")

    def read(reply: dict[str, Any]) -> dict[str, str]:
        criteria: dict[str, str] = {}
        for name, rule in listed(reply, "criteria", "name", "rule", longest=600)[:_MOST_CRITERIA]:
            if not find_name(name, criteria):
                criteria[_heading(name)] = re.sub(r"^\W+", "", rule)  # or it could open a heading or a block of code
        if not criteria:
            raise UnreadableReply("the reply lists no criterion")
        return criteria

    return ask(gateway, request, read, "drafted no rubric", "Nothing was written. Try another --model.")


def _free_checks(store: Store, criteria: dict[str, str], rows: pl.DataFrame) -> dict[str, str]:
    found = {
        kind: f'"{name}"'
        for kind, pattern in _FREE_CHECKS.items()
        for name, rule in criteria.items()
        if re.search(pattern, f"{name} {rule}", re.IGNORECASE)
    }
    if 2 * rows["output"].str.contains(r"^\s*[{\[]").sum() > len(rows):
        found["json_valid"] = "the answers' form, which is mostly JSON"
    in_use = {check.type for check in store.project.config.checks}
    return {kind: why for kind, why in found.items() if kind not in in_use}
