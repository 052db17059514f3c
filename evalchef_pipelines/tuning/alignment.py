"""`rubric align`: examples and wording from the judge's disagreements with people, tested on other labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from evalchef_pipelines.calibration import labelled_rows
from evalchef_pipelines.calibration.project import spend_labels, spent_labels
from evalchef_pipelines.calibration.rescoring import RubricDiff, diff_on, judge_labelled
from evalchef_pipelines.config.judging import BUILTIN, Judge
from evalchef_pipelines.config.loading import write_file
from evalchef_pipelines.errors import InputError, UnavailableError
from evalchef_pipelines.failures.rows import notes_and_verdicts
from evalchef_pipelines.judging import Progress, Rubric, estimate_rows, find_name, parse_rubric, project_rubric
from evalchef_pipelines.judging.examples import MOST_EXAMPLES, GradedAnswer
from evalchef_pipelines.labels.halves import with_halves
from evalchef_pipelines.llm import Gateway
from evalchef_pipelines.llm.questions import AS_DATA, ask, list_of, listed, question
from evalchef_pipelines.model.inputs import question_of
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.store import Store
from evalchef_pipelines.suite.suite_file import json_lines
from evalchef_pipelines.tuning.cases import Case, short_hash
from evalchef_pipelines.tuning.duplicates import identities_of, texts_of
from evalchef_pipelines.tuning.holdout import prior_use, record_use
from evalchef_pipelines.tuning.split import Split, SplitRows
from evalchef_pipelines.wording import count, cut, dollars

LEAST_HELD_OUT = 20

_NEW_EXAMPLES = 8
_MOST_SHOWN = 20
_LONGEST_EXAMPLE = 3_000
_LABEL_MORE = "Label more with `evalchef review`, and say in the note what is wrong."
_WORDING = (
    "A judge grades answers by the rubric below, and people disagreed with it on the cases that you will see. For each "
    "criterion that is to blame, write one general sentence to add to it, so that the judge would grade as the people "
    "did. Do not mention any one case. {as_data} Reply with JSON only: "
    '{{"additions": [{{"criterion": "<its heading>", "sentence": "..."}}]}}\n\n{rubric}'
)


@dataclass(frozen=True)
class Alignment(JsonModel):
    recommended: bool
    disagreements: int
    """Among the labels that may shape the judge."""
    usd: float
    examples: int = 0
    """Those that it adds."""
    wording: tuple[str, ...] = ()
    held_out: RubricDiff | None = None
    usd_per_thousand: tuple[float, float] = (0, 0)
    """Judging 1,000 rows, before and after."""
    settings: dict[str, str] | None = None
    """The lines for `[judge]` that adopt it. The files are written only when it is recommended."""
    notes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        if self.held_out is None:
            found = "Nothing could be proposed." if self.disagreements else "The judge agrees with every label tried."
            return [found, *self.notes, f"It cost {dollars(self.usd)}. Next: `evalchef calibrate`."]
        before, after = map(dollars, self.usd_per_thousand)
        lines = [
            f"From {count(self.disagreements, 'disagreement')}: {count(self.examples, 'example')} and "
            f"{count(len(self.wording), 'sentence')}, tried on labels that neither version saw.",
            *(f"  {sentence}" for sentence in self.wording),
            *self.notes,
            *self.held_out.lines(),
            f"This cost {dollars(self.usd)}. Judging 1,000 rows would go from about {before} to {after}.",
        ]
        if self.settings is None:
            worse = "".join(f" It is worse on {name}." for name in self.held_out.worse_criteria)
            return [*lines, f"Not recommended: it is not better beyond luck on everything.{worse} Next: {_LABEL_MORE}"]
        keys = [f"  {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in self.settings.items()]
        return [
            *lines,
            "Recommended. Next: read the files, set these under [judge], and `evalchef rubric approve`:",
            *keys,
        ]


def align_rubric(store: Store, model: str | None, *, run: str, progress: Progress | None = None) -> Alignment:
    judge, current = store.project.config.judge, project_rubric(store.project)
    if judge is None or current is None or judge.model == BUILTIN:
        raise InputError("Only a model can learn from examples. Name one under [judge].")
    rows = with_halves(labelled_rows(store)).join(
        notes_and_verdicts(store).select("text_hash", "note"), on="text_hash", how="left"
    )
    learn = rows.filter(~pl.col("is_held_out")).sort("text_hash")
    test = rows.filter("is_held_out", ~pl.col("text_hash").is_in(list(spent_labels(store, current)))).sort("text_hash")
    _require_enough(len(test))
    judged = judge_labelled(store, learn, current, run=run, progress=progress)
    wrong = learn.with_columns(judged.judgements.select("passed", "reason")).filter(pl.col("passed") != pl.col("human"))
    # Those with a note first, and wrong passes and wrong fails by turns.
    wrong = wrong.sort(pl.col("note").is_null(), maintain_order=True)
    shown = wrong.sort(pl.int_range(pl.len()).over("human"), maintain_order=True).head(_MOST_SHOWN)
    gateway, notes, additions = Gateway(store, run=run), [], {}
    try:
        additions = _wording(gateway, model or judge.model, current, shown) if len(shown) else {}
    except UnavailableError as error:
        notes.append(str(error))
    examples = _examples(shown, current.examples or ())
    found = Alignment(False, len(wrong), judged.tally.usd + gateway.usd, len(examples), notes=tuple(notes))
    if not (examples or additions):
        return found

    revision = replace(_reworded(current, additions), examples=(*(current.examples or ()), *examples))
    name = f"align-{short_hash([revision.digest, [vars(one) for one in revision.examples or ()]])}"
    split = _split(shown, test)
    fresh = [case.item for case in prior_use(store, split, name).fresh.cases]
    test = test.filter(pl.col("text_hash").is_in(fresh))
    _require_enough(len(test))
    record_use(store, split, name, ("dev", "test"), peeks=0)
    # The whole half is spent. To leave out only the judge's mistakes would flatter it.
    spent = [*learn["text_hash"], *spent_labels(store, current)]
    for shaped in [one.digest for one in examples] + [revision.digest] * bool(additions):
        spend_labels(store, shaped, spent)
    diff = diff_on(store, test, current, revision, run=run, progress=progress)
    is_better = diff.change.kappa is not None and diff.change.kappa.low > 0 and not diff.worse_criteria
    before, after = (
        estimate_rows(store, test.drop("weight"), rubric=one, fresh=True).expected_usd for one in (current, revision)
    )
    store.history.add("alignment", name, recommended=is_better, rows=diff.rows)
    return replace(
        found,
        recommended=is_better,
        usd=found.usd + diff.usd,
        wording=tuple(f"{criterion}: {sentence}" for criterion, sentence in additions.items()),
        held_out=diff,
        usd_per_thousand=(1000 * before / len(test), 1000 * after / len(test)),
        settings=_write(store, judge, revision, name[-6:], bool(additions)) if is_better else None,
    )


def _require_enough(rows: int) -> None:
    if rows < LEAST_HELD_OUT:
        raise InputError(
            f"A change is tested on held-out labels that no earlier one has used. That takes {LEAST_HELD_OUT}, and "
            f"there are {rows}. Half of all labels are held out. {_LABEL_MORE}"
        )


def _examples(wrong: pl.DataFrame, known: Sequence[GradedAnswer]) -> list[GradedAnswer]:
    """A conversation or a long row would be shown in part, so it shapes only the wording."""
    found = [
        GradedAnswer(
            *(row["input"], row["output"] or "", row["verdict"], "\n\n".join(row["context"] or ()) or None),
            *(row["reference"], row["criterion"], row["note"]),
        )
        for row in wrong.filter(~pl.col("is_conversation")).iter_rows(named=True)
    ]
    taken = {one.digest for one in known}
    short = [one for one in found if sum(len(text or "") for text in vars(one).values()) <= _LONGEST_EXAMPLE]
    return [one for one in short if one.digest not in taken][: min(_NEW_EXAMPLES, MOST_EXAMPLES - len(known))]


def _wording(gateway: Gateway, model: str, rubric: Rubric, wrong: pl.DataFrame) -> dict[str, str]:
    cases = [
        f"Request: {cut(question_of(row['input']), 300)}\nAnswer: {cut(row['output'] or '', 600)}\n"
        f"The judge: {cut(row['reason'] or '', 300)}\nPeople: {row['verdict']}. {cut(row['note'] or '', 300)}"
        for row in wrong.iter_rows(named=True)
    ]
    properties = {"additions": list_of("criterion", "sentence", most=len(rubric.criteria))}
    system = _WORDING.format(as_data=AS_DATA, rubric=rubric.text)
    request = question(model, system, cases, properties, purpose="rubric_align", about="case")

    def read(reply: dict[str, Any]) -> list[tuple[str, ...]]:
        return listed(reply, "additions", "criterion", "sentence")

    found = ask(gateway, request, read, "proposed no wording", "So only examples are tried; --model names another.")
    return {name: sentence for given, sentence in found if (name := find_name(given, rubric.criteria))}


def _reworded(rubric: Rubric, additions: dict[str, str]) -> Rubric:
    lines = rubric.text.split("\n")
    for name in reversed([name for name in rubric.criteria if name in additions]):
        lines.insert(rubric.ends[name], f"\nAlso: {additions[name]}\n")
    return parse_rubric("\n".join(lines))


def _split(shown: pl.DataFrame, test: pl.DataFrame) -> Split:
    """As the tuning loop knows rows, so that neither tests on what the other has used."""
    columns = ("input", "context", "conversation")
    cases = [
        Case(row[0], row[1], row[2], conversation=row[3])
        for rows in (shown, test)
        for row in rows.select("text_hash", *columns).rows()
    ]
    identities = [tuple(identities_of(case, text)) for case, text in zip(cases, texts_of(cases), strict=True)]
    rows = SplitRows(tuple(cases), tuple(range(len(cases))), tuple(identities))
    seen = {identity for own in identities[: len(shown)] for identity in own}
    unseen = [row for row in range(len(shown), len(cases)) if seen.isdisjoint(identities[row])]
    parts = rows.only(range(len(shown))), rows.only([]), rows.only(unseen)
    return Split("labels", {"dev": parts[0], "validation": parts[1], "test": parts[2]}, (), 0, ())


def _write(store: Store, judge: Judge, revision: Rubric, suffix: str, is_reworded: bool) -> dict[str, str]:
    rubric, settings = Path(judge.rubric), {}
    if is_reworded:
        settings["rubric"] = rubric.with_stem(f"{rubric.stem}-{suffix}").as_posix()
        write_file(store.project.path(settings["rubric"]), revision.text.encode())
    if revision.examples:
        settings["examples"] = rubric.with_name(f"examples-{suffix}.jsonl").as_posix()
        rows = [{name: text for name, text in vars(one).items() if text is not None} for one in revision.examples]
        write_file(store.project.path(settings["examples"]), json_lines(rows))
    return settings
