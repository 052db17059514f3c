"""A first guess at which column holds what, from names and a look at the values."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any

import polars as pl

from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.files import Columns, name_key
from evalchef_pipelines.sources.files.cells import cell_text
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.formats.exchanges import answer_text, reply_in
from evalchef_pipelines.sources.formats.fields import as_object
from evalchef_pipelines.sources.formats.flaws import FLAWS, NO_ERROR, TURNS
from evalchef_pipelines.sources.formats.messages import plain_chat, request_in

_SAMPLE_ROWS = 2_000
_MOST_ARMS = 50
_MOST_ERRORS = 0.7
_LEAST_DISTINCT_IDS = 0.95
_MOST_SLICE_VALUES = 100
_MOST_SLICES = 5
_LONGEST_NAME = 80
_SHORTEST_PROSE = 15
_CELLS_LOOKED_AT = 20
_MOST_KEYS_SPREAD = 50
_ORDER = "id item time arm repeat messages input output context reference conversation latency_ms cost_usd error"
# Judgements of the answer, and personal details: neither is part of a sample, or a way to break results down.
_LEFT_ALONE_WORDS = "human judge score verdict correct match parsed winner note annotator labeller email ip"
_ABOUT_TEXT_WORDS = "id tokens token length chars count type format hash system template version"
_REFERENCE_WORDS = "reference references ref expected gold golden truth ideal gt groundtruth canonical desired"
_ANSWER_WORDS = "output outputs answer answers response completion reply assistant bot"
_MADE_WORDS = "generated generation prediction predicted pred"
_WRITTEN_WORDS = f"{_MADE_WORDS} gen actual act model llm ai candidate bot gpt chatgpt assistant agent app student"
_RIGHT_WORDS = "correct true right target human standard official original accepted best key exp sme expert ref"
_TRANSCRIPT_WORDS = "traj trajectory transcript"
_SIMULATED_END = re.compile(r"###(?:STOP|TRANSFER|OUT-OF-SCOPE)###")  # as tau-bench's user ends a conversation
_PATHS: dict[str, list[tuple[str | int, ...]]] = {
    "input": [("messages",), ("input",), ("question",), ("prompt",), ("query",)],
    "output": [("choices", 0, "message", "content"), ("content", 0, "text"), ("answer",), ("output",), ("text",)],
    "reference": [("answer",), ("output",)],
}


@dataclass(frozen=True)
class _Column:
    name: str
    words: tuple[str, ...]
    values: pl.Series
    """As text, without the empty ones."""
    table: Columns

    def share(self, test: Callable[[str], object]) -> float:
        cells = self.values.head(_CELLS_LOOKED_AT)
        return sum(bool(test(cell)) for cell in cells) / len(cells)

    def is_json(self) -> bool:
        return self.share(lambda cell: isinstance(embedded_json(cell), dict | list)) > 0.5

    def is_exchange(self) -> bool:
        """Whole conversations, answers and all. A case that waits for its answer ends with the user's turn."""

        def is_answered(cell: str) -> bool:
            turns = request_in(cell)
            has_ended = (
                not turns.awaits_reply() or _SIMULATED_END.search(cell) is not None or self.has_word(_TRANSCRIPT_WORDS)
            )
            return all(turns.split()) and has_ended

        return self.share(is_answered) > 0.5

    def is_named(self, name: str) -> bool:
        return name_key(name) in (name_key(self.name), name_key(self.name.rpartition(".")[2]))

    def has_word(self, words: str) -> bool:
        return not set(self.words).isdisjoint(words.split())

    def length(self) -> float:
        return float(self.values.str.len_chars().sum()) / len(self.values)

    def is_unique(self) -> bool:
        return self.values.n_unique() == self.table.frame.height

    def is_row_id(self) -> bool:
        """Real logs hold a few retries and blanks."""
        return self.values.n_unique() >= _LEAST_DISTINCT_IDS * self.table.frame.height

    def is_key(self) -> bool:
        return self.length() <= _LONGEST_NAME and not self.is_json()

    def is_arm(self) -> bool:
        return (
            self.is_key()
            and self.values.n_unique() <= _MOST_ARMS
            and not self.has_word(f"answer output response {_MADE_WORDS}")
            and not (self.is_named("system") and self.share(lambda cell: cell.count(" ") > 2) > 0.5)  # a prompt
        )

    def is_text(self) -> bool:
        return not self.has_word(_ABOUT_TEXT_WORDS) and not self.has_word(_LEFT_ALONE_WORDS)

    def is_number(self) -> bool:
        return self._parses(self.table.numbers)

    def is_time(self) -> bool:
        return self._parses(self.table.times)

    def is_slice(self, cases: int) -> bool:
        distinct = self.values.n_unique()
        is_group = (
            1 < distinct <= min(_MOST_SLICE_VALUES, max(min(len(self.values), cases) // 2, 2)) and not self.is_unique()
        )
        is_plain = self.is_key() and not self.values.str.contains(r"^[\[{]").any()
        is_other = self.has_word(f"{_LEFT_ALONE_WORDS} id user") or self.is_number() or self.is_time()
        return is_group and is_plain and not is_other

    def _parses(self, parse: Callable[[str], pl.Series]) -> bool:
        try:
            return parse(self.name).count() >= 0.9 * len(self.values)
        except InputError:
            # Ambiguous, but of the right kind. Reading it for real will say what to do.
            return True


@dataclass(frozen=True)
class _Role:
    name: str
    names: str
    """Whole names, best first."""
    words: str
    """Words that a longer name may hold."""
    fits: Callable[[_Column], bool]


def _is_reference(column: _Column) -> bool:
    is_a_number = column.has_word("ref") and len(column.words) > 1 and not column.has_word(f"{_ANSWER_WORDS} text")
    return not is_a_number and not column.has_word(f"{_ABOUT_TEXT_WORDS} url context contexts")


def _is_output(column: _Column) -> bool:
    if column.has_word("question query prompt") and not column.has_word(_ANSWER_WORDS):
        return False
    return column.is_text() and not column.has_word(f"{_REFERENCE_WORDS} time at ms status code latency cost")


def _is_error(column: _Column) -> bool:
    """Most requests work. A column that is mostly filled is rather what the user asks about, or a measurement."""
    errors = (~column.values.str.strip_chars().str.to_lowercase().is_in(NO_ERROR)).sum()
    return errors <= _MOST_ERRORS * column.table.frame.height


# In the order of choosing, so that `expected_answer` is taken as the reference before an output is looked for.
_ROLES = (
    _Role(
        "error",
        "error error_message error_msg error_text error_type error_code errors err exception exception_message "
        "is_error has_error errored",
        "",
        _is_error,
    ),
    _Role(
        "conversation", "conversation conversation_id session_id thread_id chat_id session thread", "", _Column.is_key
    ),
    _Role(
        "item",
        "item item_id case_id example_id question_id query_id test_id sample_id qid case task_id problem_id",
        "",
        _Column.is_key,
    ),
    _Role("id", "id request_id trace_id message_id event_id log_id uuid", "id uuid", _Column.is_row_id),
    _Role(
        "time",
        "time timestamp created_at start_time started_at ts created datetime date",
        "at time timestamp ts date",
        _Column.is_time,
    ),
    _Role(
        "arm",
        "arm variant model model_name system app_version prompt_version version release deployment generator",
        "arm variant model llm",
        _Column.is_arm,
    ),
    _Role("repeat", "repeat trial epoch", "", _Column.is_number),
    # Only names that state the unit, or whose usual unit is ours: latency_s would be a thousand times too small.
    _Role("latency_ms", "latency_ms duration_ms response_time_ms elapsed_ms", "ms millis", _Column.is_number),
    _Role("cost_usd", "cost_usd cost total_cost spend", "usd", _Column.is_number),
    _Role(
        "reference",
        "reference expected expected_output expected_answer ground_truth correct_answer gold ideal target solution",
        _REFERENCE_WORDS,
        _is_reference,
    ),
    _Role(
        "context",
        "context contexts retrieved_contexts retrieval_context passages documents docs chunks sources",
        "context contexts retrieved passages chunks",
        _Column.is_text,
    ),
    _Role(
        "output",
        "output answer response completion actual_output reply prediction generation",
        f"{_ANSWER_WORDS} generated generation",
        _is_output,
    ),
    _Role(
        "input",
        "input question user_input user_message query prompt messages instruction request message text utterance",
        "input inputs question query prompt message msg request text",
        _Column.is_text,
    ),
)
_CLASS_ROLES = (
    _Role("reference", "true_label y_true label class intent category", "true actual", _Column.is_key),
    _Role("output", "predicted y_pred pred", "predicted prediction pred", lambda column: not column.has_word("score")),
)


def propose_columns(
    frame: pl.DataFrame, *, as_suite: bool = False, of_classes: bool = False
) -> dict[str, str | list[str]]:
    """The keys of `[traffic.columns]` or `[suite.columns]`: our name to a column or a JSON path, and `slices`.

    A part that nothing fits is left out. It is traffic if `id` and `time` are proposed, and otherwise a suite.
    `of_classes` says that the app gives a class, so a column such as `label` is the reference.
    """
    table = Columns(frame.sample(min(frame.height, _SAMPLE_ROWS), seed=0), strict=False)
    table = _with_inner_columns(table)
    free = [
        column for name in table.names if name not in (FLAWS, TURNS) and len((column := _column(table, name)).values)
    ]
    chosen: dict[str, _Column] = {}

    def choose(role: str, column: _Column | None) -> None:
        if column is not None:
            chosen[role] = column
            free[:] = [other for other in free if other is not column]

    for find in (_by_name, _by_word):
        for role in (*_ROLES, *_CLASS_ROLES) if of_classes else _ROLES:
            if role.name not in chosen:
                choose(role.name, find(role, free))
    # Another tool's file has its own columns beside our copies of them.
    free[:] = [column for column in free if not any(column.values.equals(other.values) for other in chosen.values())]
    if "time" not in chosen:
        choose("time", next((column for column in free if column.is_time() and not column.is_number()), None))
    instruction = next((column for column in free if column.is_named("instruction")), None)
    if instruction and instruction.values.n_unique() > 1 and "input" in chosen and chosen["input"].is_named("input"):
        # Alpaca's layout: `input` is only what the instruction is about, and is often empty.
        chosen.setdefault("context", chosen["input"])
        choose("input", instruction)
    exchanges = [column for column in (chosen.get("input"), *free) if column and column.is_exchange()]
    if exchanges and ("output" not in chosen or chosen["output"].is_exchange()):
        choose("messages", exchanges[0])
        chosen.pop("input", None)
        chosen.pop("output", None)
    for name in ("input", "output"):
        if name not in chosen and "messages" not in chosen:
            choose(name, next((column for column in free if _is_prose(column, chosen.get("arm"))), None))
    _prefer_the_apps_answer(chosen, free)
    if "reference" not in chosen and "output" in chosen:
        choose("reference", next(filter(_is_the_right_answer, free), None))
    if not chosen.keys() & {"output", "messages"}:
        chosen.pop("error", None)
    if as_suite or not chosen.keys() & {"output", "messages"}:
        chosen.pop("time", None)
    _settle_keys(chosen, frame if set(table.names) == set(frame.columns) else table.frame)

    mapping: dict[str, str | list[str]] = {
        role: _place(role, chosen[role]) for role in _ORDER.split() if role in chosen
    }
    if "arm" not in mapping and (holder := next(filter(_names_a_model, chosen.values()), None)):
        mapping["arm"] = f"{holder.name}.model"
    cases = chosen["item"].values.n_unique() if "item" in chosen else table.frame.height
    if slices := [column.name for column in free if column.is_slice(cases)]:
        mapping["slices"] = slices[:_MOST_SLICES]
    return mapping


def same_in_every_arm(frame: pl.DataFrame, case: str, arm: str, column: str) -> bool | None:
    """Whether the arms never differ in `column` on a case. None when no case has two arms."""
    table = Columns(frame)
    cells = pl.DataFrame({"case": table.text(case), "arm": table.text(arm), "value": table.text(column)})
    shared = cells.drop_nulls().group_by("case").n_unique().filter(pl.col("arm") > 1)
    return bool((shared["value"] == 1).all()) if shared.height else None


def _with_inner_columns(table: Columns) -> Columns:
    """Where no column is named for the question, it may be in an object such as `data`. Its keys become columns."""
    asked = next(role for role in _ROLES if role.name == "input")
    columns = [column for name in table.names if len((column := _column(table, name)).values)]
    if _by_name(asked, columns) or _by_word(asked, columns) or any(column.is_exchange() for column in columns):
        return table
    inner = []
    for column in filter(_Column.is_json, columns):
        objects = [as_object(cell) for cell in table.text(column.name)]
        keys = [key for key in dict.fromkeys(key for one in objects for key in one) if re.fullmatch(r"[\w -]+", key)]
        for key in keys[:_MOST_KEYS_SPREAD]:
            cells = [cell_text(one.get(key)) for one in objects]
            inner.append(pl.Series(f"{column.name}.{key}", cells, dtype=pl.String))
    return Columns(table.frame.with_columns(inner), strict=False)


def _prefer_the_apps_answer(chosen: dict[str, _Column], free: list[_Column]) -> None:
    """A dataset's own answer is often called just `answer`. Taken for the app's, it would pass in every arm."""
    output = chosen.get("output")
    if output is None:
        return
    case, arm = chosen.get("item") or chosen.get("input"), chosen.get("arm")

    def is_shared(column: _Column) -> bool | None:
        return same_in_every_arm(column.table.frame, case.name, arm.name, column.name) if case and arm else None

    named = [column for column in free if column.has_word(f"{_ANSWER_WORDS} {_MADE_WORDS}") and _is_output(column)]
    prose = [column for column in free if _is_prose(column, arm)]
    may_be_the_datasets = output.has_word(f"answer answers {_RIGHT_WORDS}") and not output.has_word(_WRITTEN_WORDS)
    if is_shared(output):
        others = [column for column in (*named, *prose) if is_shared(column) is False]
    elif may_be_the_datasets and is_shared(output) is None:
        written = [column for column in named if column.has_word(_WRITTEN_WORDS)]
        written += [column for column in prose if column.is_named("result") or column.has_word("gen")]
        others = [*written, *named] if output.has_word(_RIGHT_WORDS) else written
    else:
        return
    if others:
        chosen.setdefault("reference", output)
        chosen["output"] = others[0]
        free[:] = [column for column in free if column is not others[0]]


def _column(table: Columns, name: str) -> _Column:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    values = table.text(name).drop_nulls()
    return _Column(name, tuple(re.findall(r"[^\W\d_]+", spaced)), values.filter(values.str.contains(r"\S")), table)


def _by_name(role: _Role, free: list[_Column]) -> _Column | None:
    named = (column for name in role.names.split() for column in free if column.is_named(name))
    return next((column for column in named if role.fits(column)), None)


def _by_word(role: _Role, free: list[_Column]) -> _Column | None:
    return next((column for column in free if column.has_word(role.words) and role.fits(column)), None)


def _is_the_right_answer(column: _Column) -> bool:
    """Such as `true_answer`. But `answer_correct` and `is_correct_answer` are verdicts."""
    kinds = f"{_ANSWER_WORDS} text summary translation"
    is_named = column.words[-1:] == ("key",) or (column.words[:1] != () and column.words[0] in _RIGHT_WORDS.split())
    is_verdict = column.values.str.to_lowercase().is_in(["true", "false", "0", "1"]).all()
    is_about = column.has_word(f"{_ABOUT_TEXT_WORDS} score rating original")
    return is_named and column.has_word(kinds) and not is_verdict and not is_about


def _is_prose(column: _Column, arm: _Column | None) -> bool:
    has_spaces = column.values.str.contains(" ", literal=True).sum() > len(column.values) / 2
    is_long = column.length() >= _SHORTEST_PROSE
    cases = len(column.values) // (arm.values.n_unique() if arm else 1)  # each arm repeats the question
    return column.is_text() and has_spaces and is_long and not column.is_json() and not column.is_slice(cases)


def _settle_keys(chosen: dict[str, _Column], frame: pl.DataFrame) -> None:
    """Traffic needs an id. A suite needs an item that each arm answers once."""
    if "item" in chosen and chosen["item"].is_named("task_id"):  # which may as well name a kind of task
        key = [chosen[role].name for role in ("item", "arm", "repeat") if role in chosen]
        if "time" in chosen or frame.select(key).is_duplicated().any():
            del chosen["item"]
    item, row_id = chosen.get("item"), chosen.get("id")
    if "time" in chosen and row_id is None and item is not None and item.is_unique():
        chosen["id"] = item
    if "time" in chosen and "id" in chosen:
        return
    chosen.pop("time", None)
    chosen.pop("id", None)
    key = [chosen[role].name for role in ("item", "arm", "repeat") if role in chosen]
    if row_id is not None and row_id.is_unique() and (item is None or frame.select(key).is_duplicated().any()):
        chosen["item"] = row_id
        if item is not None:
            # Several answers to one question are not independent.
            chosen.setdefault("conversation", item)


def _place(role: str, column: _Column) -> str:
    """The column, or the path to the text where it holds a whole request or response, and that loses nothing."""
    for path in _PATHS.get(role, []):
        if column.share(partial(_holds_all, role, path)) == 1:
            return column.name + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return column.name


def _holds_all(role: str, path: tuple[str | int, ...], cell: str) -> bool:
    whole = embedded_json(cell)
    if not _has_path(whole, path):
        return False
    inner = cell_text(reduce(getitem, path, whole))
    if role == "input":
        return not request_in(whole) or plain_chat(inner) is not None
    return not reply_in(cell) or answer_text(cell) == inner


def _names_a_model(column: _Column) -> bool:
    """As a whole logged request or response does."""
    return all(_has_path(embedded_json(cell), ("model",)) for cell in column.values.head(20))


def _has_path(value: Any, path: tuple[str | int, ...]) -> bool:
    try:
        reduce(getitem, path, value)
    except (LookupError, TypeError):
        return False
    return True
