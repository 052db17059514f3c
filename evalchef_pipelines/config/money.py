"""Providers and caps: `[models]` and `[budget]`."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.config.section import ConfigTable

_MOST_USD = 1_000_000_000  # the ledger counts billionths of a dollar in 64 bits
_MOST_USD_PER_MILLION = 1_000_000_000
_MOST_USD_A_CALL = 1_000


class Model(ConfigTable):
    """Settings for a model that needs them."""

    api_base: str | None = None
    """The provider's address."""
    api_key: Secret | None = None
    """The key, as `${NAME}`. Default: the provider's usual environment variable."""
    api_version: str | None = None
    """The API version, for Azure."""
    command: tuple[str, ...] | None = Field(None, min_length=1)
    """A program to run in place of a provider, with its arguments. It reads the prompt on stdin, and prints the
    reply."""
    usd_per_call: float | None = Field(None, ge=0, le=_MOST_USD_A_CALL)
    """For `command`: what each call is charged. Default: nothing, with a warning."""
    base_model: str | None = None
    """The listed model behind a deployment or an alias, such as `gpt-6-luna`. It gives the price, the
    parameters and the retirement date."""
    input_usd_per_million: float | None = Field(None, ge=0, le=_MOST_USD_PER_MILLION)
    """The price of input tokens. Default: litellm's list. A free model needs an explicit 0."""
    output_usd_per_million: float | None = Field(None, ge=0, le=_MOST_USD_PER_MILLION)
    """The price of output tokens, reasoning included. Default: litellm's list."""
    cache_read_usd_per_million: float | None = Field(None, ge=0, le=_MOST_USD_PER_MILLION)
    """With your own prices, that of input read from the provider's prompt cache. Default: the input price."""
    cache_write_usd_per_million: float | None = Field(None, ge=0, le=_MOST_USD_PER_MILLION)
    """With your own prices, that of input written to the prompt cache. Default: the input price; 1.25 times it
    for Claude."""
    batch_price_factor: float = Field(0.5, gt=0, le=1)
    """With your own prices, the share of them that a batch costs."""
    batch_queue_tokens: int | None = Field(None, ge=1)
    """The most tokens to have in open batches, for an account with such a limit. Other rows wait their turn."""
    extra_reasoning_tokens: int = Field(0, ge=0)
    """Reserved on top of `max_output_tokens`, for a model whose reasoning that limit does not bound."""
    context_tokens: int | None = Field(None, ge=1)
    """The context window, for a server that cuts a long prompt where it should refuse it. Ollama is sent it
    as `num_ctx`; its default there is 16384."""
    json_schema: bool | None = None
    """Whether to send a JSON schema for the reply. Default: yes, unless the model is known to take none or
    rejects it."""
    track_versions: bool = True
    """Whether a new version behind this name starts a new pin. Turn it off for a router that picks a model a call."""
    requests_per_minute: float | None = Field(None, gt=0)
    """A rate that one process stays under."""
    tokens_per_minute: float | None = Field(None, gt=0)
    """The same in tokens, counting each call's estimated input and its whole output limit."""
    timeout_seconds: float = Field(120, gt=0)
    """How long one call may take. A call that times out is charged its whole reservation."""
    retries: int = Field(5, ge=0, le=20)
    """Further tries after an outage. At most two of them follow tries that may have been billed."""
    rate_limit_patience_seconds: float = Field(300, ge=0)
    """How long the provider may answer only with rate limits before the run stops."""

    @field_validator("api_base")
    @classmethod
    def _is_a_web_address(cls, address: str | None) -> str | None:
        if address is not None and not address.startswith(("http://", "https://")):
            raise ValueError('must begin with http:// or https://, as in "http://127.0.0.1:8000/v1".')
        return address

    @model_validator(mode="after")
    def _prices_are_whole(self) -> Self:
        others = (self.output_usd_per_million, self.cache_read_usd_per_million, self.cache_write_usd_per_million)
        if self.input_usd_per_million is None and any(price is not None for price in others):
            raise ValueError("your own prices replace the listed ones, so set input_usd_per_million too.")
        return self

    @model_validator(mode="after")
    def _is_a_command_or_a_provider(self) -> Self:
        if self.command is None and self.usd_per_call is not None:
            raise ValueError("usd_per_call is the price of a command. A provider's is input_usd_per_million.")
        if self.command and (self.api_base or self.input_usd_per_million or self.output_usd_per_million):
            raise ValueError("a command has no api_base and counts no tokens. Its price is usd_per_call.")
        return self


class Budget(ConfigTable):
    """Caps, by the clock time of the call, shared by all runs and workers."""

    daily_usd: float = Field(5, ge=0, le=_MOST_USD)
    """The most that one day may cost."""
    monthly_usd: float = Field(50, ge=0, le=_MOST_USD)
    """The most that one calendar month may cost."""
    run_usd: float | None = Field(None, ge=0, le=_MOST_USD)
    """The most that one run may cost, over all its restarts."""
    pool: str | None = Field(None, min_length=1, max_length=100)
    """Projects that name one pool, on one Postgres `state_url`, share its caps and keep their own too."""
    pool_daily_usd: float | None = Field(None, ge=0, le=_MOST_USD)
    """The most that all of the pool's projects may spend in a day. Where they differ, the lowest holds."""
    pool_monthly_usd: float | None = Field(None, ge=0, le=_MOST_USD)
    """The same for a calendar month."""

    @model_validator(mode="after")
    def _a_pool_has_a_name(self) -> Self:
        if self.pool is None and (self.pool_daily_usd, self.pool_monthly_usd) != (None, None):
            raise ValueError('a pool\'s caps need its name. Add a line such as pool = "company".')
        return self
