"""Where rows come from: `[traffic]` and `[suite]`."""

from typing import Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import ByteSize, Field, field_validator, model_validator

from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.config.section import ConfigTable
from evalchef_pipelines.errors import suggest

PatternName = Literal["email", "card", "phone", "ssn", "iban", "ip", "api_key"]

ACCESS_KEYS = {"connect_args", "max_bytes_billed", "partition_column"}
"""They say how a source is read, and not which rows it has, so no version holds them."""
_ADDRESS_PARTS = {"host", "port", "account", "database", "dbname", "db", "catalog", "schema"}


class ColumnSettings(ConfigTable):
    """Our name = your column, or a path into a JSON column such as `request.messages[-1].content`.

    A column that already has our name needs no line.
    """

    id: str | None = None
    """Identifies a row of traffic."""
    time: str | None = None
    """When the app answered: a timestamp, a date, ISO 8601 text, or a Unix time in any unit."""
    arm: str | tuple[str, ...] | None = None
    """The app version that answered, or several columns that name it together. Without it, all rows are `default`."""
    input: str | None = None
    """What the user asked: text, or a list of messages."""
    output: str | None = None
    """What the app answered."""
    messages: str | None = None
    """A whole exchange, in place of `input` and `output`: its last answer is the output."""
    speaker: str | None = None
    """Where a row is one message of a conversation: who wrote the text in `messages`."""
    context: str | None = None
    """The retrieved passages: a list, or one passage as text."""
    reference: str | None = None
    """The expected answer."""
    conversation: str | None = None
    """Rows with the same value are not independent. With `unit = "conversation"`, they are put together."""
    item: str | None = None
    """Rows of two arms with the same item are a pair. In a suite, it identifies a case."""
    repeat: str | None = None
    """In a suite, tells apart several recorded answers of one arm to one case."""
    latency_ms: str | None = None
    """How long the answer took."""
    cost_usd: str | None = None
    """What the answer cost."""
    error: str | None = None
    """Where it is not empty, `false` or 0, the app failed on this request, and the row fails."""
    feedback: str | None = None
    """What the app's own users said: thumbs, true or false, or a number on `feedback_scale`."""
    slices: tuple[str, ...] = ()
    """Columns to break results down by."""

    @field_validator("arm", mode="before")
    @classmethod
    def _one_column_or_several(cls, names: Any) -> Any:
        if not isinstance(names, list | tuple):
            return names
        if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError('must name each column once, as in arm = ["model", "prompt_version"].')
        return names[0] if len(names) == 1 else names


class Expectation(ConfigTable):
    """A Great Expectations check of the rows that are read."""

    type: str
    """Its name, such as `expect_column_values_to_be_in_set`."""
    column: str | None = None
    """A mapped column, a slice or a field."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Its other arguments, such as `{ value_set = ["en", "de"], mostly = 0.99 }`."""
    blocking: bool = False
    """Whether a failure stops the rows from being stored and judged."""


class Source(ConfigTable):
    """A table, a query or files, which we only read."""

    url: Secret | None = None
    """A SQLAlchemy URL, such as `duckdb:///logs.duckdb`."""
    table: str | None = None
    """The table or view at `url`, with its schema if it needs one."""
    query: str | None = None
    """A SELECT to read at `url`, in place of `table`."""
    path: str | None = None
    """A file, a folder or a pattern such as `logs/*.parquet`, in place of `url`."""
    where: str | None = None
    """A SQL condition that rows must meet, in the source's dialect (DuckDB's for files)."""
    connect_args: dict[str, Secret | bool | int | float] = Field(default_factory=dict)
    """More for the driver to sign in with, such as Snowflake's `private_key_file`. Each is treated as a secret."""
    max_bytes_billed: ByteSize | None = Field(default=None, gt=0)
    """On BigQuery, the most that one query may scan, such as `"50 GB"`. Default: the URL's limit, or 10 GB."""
    partition_column: str | None = None
    """On BigQuery, the date or timestamp that the table under a view or a query is partitioned by, if not `time`."""

    @field_validator("connect_args", mode="before")
    @classmethod
    def _only_sign_in(cls, arguments: Any) -> Any:
        for name, value in arguments.items() if isinstance(arguments, dict) else ():
            if name.lower() in _ADDRESS_PARTS:
                raise ValueError(f"{name} says where the rows are. Put it in url.")
            if not isinstance(value, str | int | float | Secret):
                raise ValueError(f"{name} must be text, a number, true or false.")
        return arguments

    @property
    def is_service(self) -> bool:
        """Whether `url` alone names the rows."""
        return False

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        places = 3 - [self.table, self.query, self.path].count(None)
        if places != (0 if self.is_service else 1) or (self.url is None) != (self.path is not None):
            raise ValueError('set url with one of table or query, or set path alone, such as path = "logs/*.parquet".')
        return self


class AnswerSource(Source):
    """A source whose rows become samples."""

    format: str | None = None
    """The tool that wrote the rows, such as `langfuse` or `otel`, when they are not a plain table."""
    unit: Literal["answer", "conversation"] = "answer"
    """What is sampled, judged, labelled and counted: one answer, or a whole conversation with its tool calls."""
    columns: ColumnSettings = ColumnSettings()
    fields: tuple[str, ...] = ()
    """Other columns to keep with each sample, for your own checks and queries."""
    feedback_scale: tuple[float, float] | None = None
    """The worst and the best `feedback`, such as `[1, 5]` for stars. Default: thumbs."""
    timezone: str = "UTC"
    """The zone of times that carry none."""
    redact: tuple[PatternName, ...] = ()
    """Built-in patterns to replace before text is stored or judged."""
    redact_with: str | None = None
    """Your own `module:function` from text to text, applied after the built-in patterns."""
    max_unusable: float = Field(0.1, ge=0, le=1)
    """The share of rows with no id, a clashing id or no time above which nothing is stored."""
    expectations: tuple[Expectation, ...] = ()

    @field_validator("timezone")
    @classmethod
    def _is_a_known_zone(cls, name: str) -> str:
        if name not in available_timezones():
            raise ValueError(f'"{name}" is no time zone. {suggest(name, sorted(available_timezones()), "Zones")}')
        return name

    @model_validator(mode="after")
    def _options_go_together(self) -> Self:
        if self.columns.speaker and not (self.columns.messages and self.unit == "conversation"):
            raise ValueError('speaker needs unit = "conversation", and the column of the text as messages.')
        if self.feedback_scale and self.feedback_scale[0] == self.feedback_scale[1]:
            raise ValueError("feedback_scale is [worst, best], as in [1, 5].")
        return self


class EarlierPlace(ConfigTable):
    """Where the same logs were before they moved. Give only the keys that changed."""

    url: Secret | None = None
    """The earlier `url`. It needs no password, and is never connected to."""
    table: str | None = None
    """The earlier `table`."""
    query: str | None = None
    """The earlier `query`."""
    path: str | None = None
    """The earlier `path`."""
    where: str | None = None
    """The earlier `where`, or `""` if there was none."""
    public_key: Secret | None = None
    """The earlier public key of the same Langfuse project."""


class Traffic(AnswerSource):
    """Production logs."""

    per_day: int = Field(200, ge=1)
    """Rows sampled per arm per day."""
    lookback_days: int = Field(2, ge=0)
    """Days read again for late rows."""
    idle_minutes: float = Field(30, ge=0, le=10_080)
    """With `unit = "conversation"`, how long one must have been silent before it is judged."""
    conversation_days: int = Field(7, ge=1, le=30)
    """With `unit = "conversation"`, the days after its first through which one is followed."""
    seed: int = 0
    """Decides which rows are sampled. The same seed picks the same rows from every engine."""
    stratify: str | None = None
    """A column whose rare values are sampled more heavily, and weighted down to match."""
    min_per_slice: int = Field(20, ge=1)
    """With `stratify`, the rows sampled at least for each of its values, per arm per day."""
    unanswered: Literal["missing", "not_asked"] = "missing"
    """What an item is that one arm lacks, where `item` pairs the arms. `not_asked` is for a mirror of part of the
    traffic, whose every error is logged."""
    min_rows: int = Field(1, ge=0)
    """A day with fewer rows in the source gets a warning."""
    public_key: Secret | None = None
    """With `format = "langfuse"` and the server's address as `url`, the API's public key."""
    secret_key: Secret | None = None
    """The secret key that goes with `public_key`."""
    human_score: str | None = None
    """With `format = "langfuse"`, the name of the annotation to take as labels. Default: the only one."""
    human_threshold: float | None = None
    """A person's score in the traffic passes at or above this. Without it, only pass or fail, 1 or 0, is read."""
    moved_from: EarlierPlace | None = None
    """Says that these are the same logs at a new place, so that the stored days still count."""

    def before_move(self) -> "Traffic | None":
        if self.moved_from is None:
            return None
        given = {name: value for name, value in self.moved_from if value is not None}
        replaced = {"path": ("url", "table", "query"), "table": ("path", "query"), "query": ("path", "table")}
        gone = {other: None for name in given for other in replaced.get(name, ())}
        return self.model_copy(update=gone | {name: value or None for name, value in given.items()})

    @property
    def is_service(self) -> bool:
        return self.format == "langfuse" and self.url is not None

    def service_access(self) -> tuple[str, str, str]:
        """The address, the public key and the secret key, revealed."""
        url, public, secret = (part.reveal() for part in (self.url, self.public_key, self.secret_key) if part)
        return url, public, secret

    @model_validator(mode="after")
    def _a_service_has_keys(self) -> Self:
        if self.is_service and not (self.url and self.public_key and self.secret_key):
            raise ValueError('the Langfuse API needs public_key and secret_key, as in secret_key = "${LANGFUSE_KEY}".')
        return self


class Suite(AnswerSource):
    """A fixed test set."""
