"""How rows get their verdicts: `[judge]` and `[[checks]]`."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from evalchef_pipelines.config.section import ConfigTable
from evalchef_pipelines.errors import suggest

BUILTIN = "builtin"

# Each has a key of its own, or would change what a call costs or where it goes.
_RESERVED_PARAMS = frozenset(
    {
        *("model", "messages", "n", "stream", "response_format", "max_tokens", "max_completion_tokens"),
        *("api_key", "api_base", "base_url", "num_retries", "max_retries", "fallbacks"),
    }
)


class Tier(ConfigTable):
    """What the judge and its stronger model both have."""

    model: str = Field(min_length=1)
    """Any litellm model. Under `[judge]` it may also be `builtin` (offline, lexical)."""
    max_output_tokens: int = Field(400, ge=1)
    """The longest reply, reasoning included. It bounds the cost of a call. Unset, it grows for a model that reasons."""
    temperature: float | None = Field(None, ge=0, le=2)
    """Always sent when set. Default: 0, or 1 with votes, and only to models that take it."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Other request parameters, such as `{ reasoning_effort = "low" }`."""

    @field_validator("params")
    @classmethod
    def _leaves_the_call_to_us(cls, params: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(_RESERVED_PARAMS.intersection(params)):
            raise ValueError(
                f'"{reserved[0]}" cannot be set here. Remove it; see max_output_tokens, votes, and [models] for '
                "addresses and keys."
            )
        return params


class Escalate(Tier):
    """A stronger model that judges again what the first one was unsure of."""

    below: float = Field(0.6, gt=0, le=1)
    """Escalate a row whose confidence is under this, or missing."""


class Judge(Tier):
    """The model that reads each answer against the rubric."""

    rubric: str = "rubrics/quality.md"
    """A Markdown file; each `###` heading is a criterion."""
    examples: str | None = Field(None, min_length=1)
    """A JSONL file of graded answers to show the judge, each with `input`, `output`, `verdict` and any `note`."""
    concurrency: int = Field(16, ge=1, le=1024)
    """Calls in flight at once."""
    votes: int = Field(1, ge=1, le=15)
    """Ask this many times, an odd number, and take the majority."""
    batch: bool = False
    """Use the provider's batch API: cheaper, and verdicts take up to a day."""
    max_tries: int = Field(3, ge=1)
    """How many runs may try a row whose replies cannot be read, or whose calls time out."""
    first_tier: str | None = Field(None, min_length=1)
    """The file that `ladder --adopt` wrote: a cheap scorer that passes easy rows of traffic without a call."""
    max_tool_result_chars: int | None = Field(None, ge=100)
    """In a conversation, show the judge only this much of a longer tool result, and mark what is left out."""
    after_failed_checks: bool = False
    """Also judge an answer that a check failed, so that each criterion is known for it. It still fails."""
    escalate: Escalate | None = None

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        if self.votes % 2 == 0:
            raise ValueError(f"votes = {self.votes} can end in a tie. Use an odd number.")
        if self.model == BUILTIN and (self.votes > 1 or self.batch or self.escalate):
            raise ValueError('"builtin" makes no calls. Remove votes, batch and [judge.escalate], or name a model.')
        if self.model == BUILTIN and self.first_tier:
            raise ValueError('"builtin" is free, so a first tier saves nothing. Remove first_tier, or name a model.')
        if self.model == BUILTIN and self.examples:
            raise ValueError('"builtin" cannot learn from examples. Remove examples, or name a model.')
        if self.escalate and self.escalate.model == BUILTIN:
            raise ValueError('[judge.escalate] cannot use "builtin". Name a litellm model.')
        return self


CheckType = Literal[
    "exact_match",
    "normalized_match",
    "contains",
    "required_text",
    "forbidden_text",
    "regex",
    "json_valid",
    "json_keys",
    "json_schema",
    "json_equal",
    "label",
    "numeric",
    "max_length",
    "not_empty",
    "no_refusal",
    "output_type",
    "tool_calls",
    "no_tool_error",
    "no_loop",
    "max_steps",
    "tool_schema",
    "forbidden_tools",
    "python",
]
_PATH_TYPES = ("tool_calls", "no_tool_error", "no_loop", "max_steps", "tool_schema", "forbidden_tools")

# The key that holds each type's rule when it is the same for every row. `column` can stand in for it.
_RULE_KEYS = {
    "exact_match": "expected",
    "normalized_match": "expected",
    "contains": "expected",
    "json_equal": "expected",
    "numeric": "expected",
    "required_text": "values",
    "forbidden_text": "values",
    "json_keys": "values",
    "label": "values",
    "regex": "pattern",
    "json_schema": "schema_file",
    "max_length": "max_chars",
    "output_type": "format",
    "tool_calls": "expected",
    "max_steps": "max_calls",
    "tool_schema": "schema_file",
    "forbidden_tools": "values",
}
_OPTIONS = {
    "exact_match": ("ignore_case", "separator", "optional"),
    "normalized_match": ("separator", "optional"),
    "contains": ("ignore_case", "separator", "optional"),
    "json_equal": ("optional",),
    "numeric": ("tolerance", "relative_tolerance", "optional"),
    "required_text": ("ignore_case", "separator"),
    "forbidden_text": ("ignore_case", "separator"),
    "json_keys": ("separator",),
    "label": ("ignore_case", "separator"),
    "regex": ("ignore_case",),
    "tool_calls": ("match", "arguments", "optional"),
    "no_tool_error": ("pattern", "ignore_case"),
    "no_loop": ("max_repeats",),
    "forbidden_tools": ("ignore_case", "separator"),
    "python": ("function", "reads"),
}


class Check(ConfigTable):
    """A free, deterministic test that runs before the judge."""

    type: CheckType
    """Which check."""
    name: str | None = Field(None, min_length=1)
    """Its name in results. Default: its column, else its type."""
    extract: str | None = Field(None, min_length=1)
    """A regular expression. The check then sees only its last match: the first group, if it has one."""
    column: str | None = Field(None, min_length=1)
    """A source column that holds each row's own rule, in place of `expected`, `values`, `pattern` and the like."""
    expected: Any = None
    """The right answer, or the right calls, for the types that compare. Default: the row's reference."""
    optional: bool = False
    """Skip a row that has no expected answer, which is otherwise unscored."""
    values: tuple[str, ...] | None = Field(None, min_length=1)
    """For `required_text`, `forbidden_text`, `json_keys`, `label` and `forbidden_tools`."""
    separator: str | None = Field(None, min_length=1)
    """Splits a cell into several right answers, or into `values` (default for those: `|` or `;`)."""
    ignore_case: bool | None = None
    """Default: false for `exact_match`, `regex` and `no_tool_error`, true for the others."""
    pattern: str | None = Field(None, min_length=1)
    """For `regex`: it must match somewhere in the answer. For `no_tool_error`: a failed result; default `^Error`."""
    schema_file: str | None = None
    """A JSON file: for `json_schema` the schema, and for `tool_schema` the tools' definitions."""
    tolerance: float = Field(0, ge=0)
    """For `numeric`: the largest difference that passes."""
    relative_tolerance: float = Field(0, ge=0)
    """For `numeric`: the same, as a share of the expected number."""
    max_chars: int | None = Field(None, ge=1)
    """For `max_length`."""
    format: Literal["json", "labels", "markdown", "free_text"] | None = None
    """For `output_type`."""
    match: Literal["superset", "subset", "unordered", "in_order", "strict"] = "superset"
    """For `tool_calls`: how the calls that were made must stand to those that were expected."""
    arguments: Literal["exact", "subset", "ignore"] = "exact"
    """For `tool_calls`: with `subset`, a call may have more arguments than were expected."""
    max_repeats: int = Field(2, ge=1)
    """For `no_loop`: how many times in all the same call may be made with the same arguments."""
    max_calls: int | None = Field(None, ge=0)
    """For `max_steps`: the most tool calls."""
    function: str | None = None
    """For `python`: `module:function`, which takes the row as a dict."""
    reads: tuple[str, ...] = ()
    """For `python`: source columns to add to that dict."""

    @field_validator("type", mode="before")
    @classmethod
    def _is_a_known_type(cls, name: Any) -> Any:
        if name not in get_args(CheckType):
            raise ValueError(f'there is no check "{name}". {suggest(str(name), get_args(CheckType), "Types")}')
        return name

    @model_validator(mode="after")
    def _has_the_keys_of_its_type(self) -> Self:
        rule_key = _RULE_KEYS.get(self.type)
        allowed = [*((rule_key, "column") if rule_key else ()), *_OPTIONS.get(self.type, ()), "name"]
        allowed += ["extract"] * (not self.is_on_path)
        if stray := sorted(self.model_fields_set - {"type", *allowed}):
            raise ValueError(f'a "{self.type}" check has no key "{stray[0]}". {suggest(stray[0], allowed, "Its keys")}')
        if self.rule is not None and self.column is not None:
            raise ValueError(f"set {rule_key} or column, not both.")
        if rule_key and not self.compares and self.rule is None and self.column is None:
            raise ValueError(f'a "{self.type}" check needs {rule_key}, or a column that holds it for each row.')
        if self.type == "python" and self.function is None:
            raise ValueError('a "python" check needs a line such as function = "checks:is_polite".')
        return self

    @property
    def rule(self) -> Any:
        """The rule that is the same for every row, if there is one."""
        return getattr(self, _RULE_KEYS[self.type]) if self.type in _RULE_KEYS else None

    @property
    def compares(self) -> bool:
        """Whether it needs an expected answer."""
        return _RULE_KEYS.get(self.type) == "expected"

    @property
    def is_on_path(self) -> bool:
        """Whether it tests the agent's tool calls, and not its words."""
        return self.type in _PATH_TYPES

    def columns(self) -> tuple[str, ...]:
        """The source columns that this check reads from a sample's `fields`."""
        return (self.column,) if self.column else self.reads
