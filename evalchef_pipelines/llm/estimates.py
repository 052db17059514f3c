"""What calls would cost, and whether a model is ready for them, without making one."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from evalchef_pipelines.config import Project
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.llm import provider
from evalchef_pipelines.llm.batch_submission import require_batches
from evalchef_pipelines.llm.billing import Billing, billing_of
from evalchef_pipelines.llm.commands import Command, command_of
from evalchef_pipelines.llm.faults import Fault
from evalchef_pipelines.llm.limits import gives_long_replies
from evalchef_pipelines.llm.lookups import Lookups
from evalchef_pipelines.llm.money import to_nanos, to_usd
from evalchef_pipelines.llm.prices import Usage
from evalchef_pipelines.llm.requests import PaidWork, Request
from evalchef_pipelines.llm.route import Route
from evalchef_pipelines.llm.tariff import Tariff
from evalchef_pipelines.serialising import NotebookView
from evalchef_pipelines.store import Store
from evalchef_pipelines.wording import data_size, dollars

_TYPICAL_ROW = Usage(input=1000, output=200)
# These find credentials in places other than the environment, so a missing variable proves nothing.
_AMBIENT_CREDENTIALS = ("bedrock", "sagemaker", "vertex_ai", "azure", "ollama", "ollama_chat")


@dataclass(frozen=True)
class Estimate(NotebookView):
    new_calls: int = 0
    cached_calls: int = 0
    expected_usd: float = 0.0
    """At four bytes an input token, and half of the output limit."""
    worst_case_usd: float = 0.0
    """The sum of the reservations, for one try each."""
    warnings: tuple[str, ...] = ()
    further_calls: int = 0
    """Those of `new_calls` that are not a row's first: votes, and a second tier."""
    source_bytes: int = 0
    """What BigQuery scans to read the sources, by its own dry runs. The dollars leave that out."""

    @property
    def usd_per_call(self) -> float:
        return self.expected_usd / self.new_calls if self.new_calls else 0.0

    @property
    def usd_per_row(self) -> float:
        rows = self.new_calls - self.further_calls
        return self.expected_usd / rows if rows else self.usd_per_call

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.new_calls + other.new_calls,
            self.cached_calls + other.cached_calls,
            self.expected_usd + other.expected_usd,
            self.worst_case_usd + other.worst_case_usd,
            tuple(dict.fromkeys(self.warnings + other.warnings)),
            self.further_calls + other.further_calls,
            self.source_bytes + other.source_bytes,
        )

    def to_dict(self) -> dict[str, Any]:
        rates = {"usd_per_call": self.usd_per_call, "usd_per_row": self.usd_per_row}
        return {**asdict(self), **rates, "warnings": list(self.warnings)}

    def lines(self) -> list[str]:
        """What a dry run prints, as plain text."""
        lines = [f"Calls: {self.new_calls:,} new, {self.cached_calls:,} cached."]
        if self.new_calls or self.worst_case_usd:
            expected, worst, a_row = map(dollars, (self.expected_usd, self.worst_case_usd, self.usd_per_row))
            lines.append(f"Cost: {expected} expected ({a_row} a row); {worst} in the worst case, before retries.")
        else:
            lines.append("Cost: nothing.")
        if self.source_bytes:
            lines.append(f"BigQuery: about {data_size(self.source_bytes)} scanned, which Google bills apart from this.")
        return [*lines, *(f"Warning: {warning}" for warning in self.warnings)]


def estimate(store: Store, requests: Iterable[Request], *, fresh: bool = False, batch: bool = False) -> Estimate:
    """A request that repeats an earlier one counts as cached."""
    tariffs: dict[str, Tariff] = {}
    commands: dict[str, Command] = {}
    billings: dict[str, Billing] = {}
    new: set[str] = set()
    cached = expected = worst = 0
    for request, key, reply in Lookups(store, fresh=fresh).of(requests):
        if reply or key in new:
            cached += 1
            continue
        new.add(key)
        if isinstance(request, PaidWork):
            likely = most = to_nanos(request.max_cost_usd)
        elif command := commands.get(request.model) or command_of(store.project, request.model):
            commands[request.model] = command
            likely = most = command.nanos
        else:
            if request.model not in tariffs:
                is_long = gives_long_replies(store, request.model)
                tariffs[request.model] = Tariff(store.project, request.model, gives_long_replies=is_long)
            try:
                quote = tariffs[request.model].quote(request, batch=batch)
            except Fault:
                continue  # it will not be sent
            if quote.terms not in billings:
                billings[quote.terms] = billing_of(store, quote.terms)
            excess = billings[quote.terms].excess
            likely, most = quote.price.cost(quote.likely) + excess, quote.nanos + excess
        expected += likely
        worst += most
    warnings = tuple(warning for tariff in tariffs.values() for warning in tariff.warnings())
    warnings += tuple(warning for command in commands.values() for warning in command.warnings())
    warnings += tuple(billing.cause for billing in billings.values() if billing.excess)
    return Estimate(len(new), cached, to_usd(expected), to_usd(worst), warnings)


def check_model(
    project: Project,
    model: str,
    *,
    batch: bool = False,
    embedding: bool = False,
    params: Mapping[str, Any] | None = None,
) -> list[str]:
    """Notes on a model's price. Raises when it has no price or no key."""
    if command := command_of(project, model):
        command.require(params or {}, batch=batch, embedding=embedding)
        return command.warnings() or [f"{model} is a command, charged {dollars(to_usd(command.nanos))} a call."]
    route = Route(project, model)
    price = route.tariff.price() if embedding else route.tariff.chat_price(params or {}, batch=batch)
    if batch:
        require_batches(route)
    rates = price.tiers[0]
    source = "litellm's list" if route.settings.input_usd_per_million is None else "evalchef.toml"
    notes = [
        f"{model} costs ${rates.input:g} in and ${rates.output:g} out a million tokens, by {source}: "
        f"{dollars(to_usd(price.cost(_TYPICAL_ROW)))} a row "
        f"of {_TYPICAL_ROW.input:,} tokens in and {_TYPICAL_ROW.output} out.",
        *route.tariff.warnings(),
    ]
    if "api_key" not in route.access and (missing := provider.missing_variables(model, route.settings.api_base)):
        advice = f'Export {" or ".join(missing)}, or set api_key = "${{NAME}}" under [models."{model}"].'
        if route.provider not in _AMBIENT_CREDENTIALS and not route.settings.api_base:
            raise InputError(f"{model} has no key. {advice}")
        notes.append(f"{model} has no key in the environment. If it needs one: {advice}")
    return notes
