"""A pin hashes all that decides a verdict, and nothing else: not keys, prices, concurrency or batch mode."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.judging import BUILTIN, Check, Judge, Tier
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.config.plugins import source_digest
from evalchef_pipelines.judging import builtin, checks
from evalchef_pipelines.judging.conversation_prompt import conversation_digest
from evalchef_pipelines.judging.first_tier import adopted_tier
from evalchef_pipelines.judging.prompt import template_digest
from evalchef_pipelines.judging.rubric import Rubric, project_rubric, with_examples
from evalchef_pipelines.llm import model_generation
from evalchef_pipelines.llm.keys import endpoint_of, settings_of
from evalchef_pipelines.model.scale import Scale
from evalchef_pipelines.store import RecordKind, Store
from evalchef_pipelines.store.used_files import function_files_version

Kind = Literal["model", "builtin", "checks", "none"]

_ID_LENGTH = 16


@dataclass(frozen=True)
class Pin:
    id: str
    kind: Kind
    """Where verdicts come from. With `none`, every row is unscored."""
    rubric: str | None
    """The rubric's hash."""
    criteria: tuple[str, ...]
    judge: dict[str, Any] | None
    """Its `model` and that model's settings; under `escalate`, the same for the stronger one; and any `first_tier`."""
    checks: tuple[dict[str, Any], ...]

    @property
    def model(self) -> str | None:
        return self.judge["model"] if self.judge else None

    @property
    def first_tier(self) -> dict[str, Any] | None:
        return self.judge.get("first_tier") if self.judge else None

    @property
    def scales(self) -> dict[str, Scale]:
        """Of the criteria that are graded."""
        return {name: Scale(**scale) for name, scale in (self.judge or {}).get("scales", {}).items()}

    @property
    def names(self) -> tuple[str, ...]:
        """The criteria, then the checks."""
        return (*self.criteria, *(check["name"] for check in self.checks))

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "model": self.model, "criteria": list(self.criteria), "checks": list(self.checks)}


@dataclass(frozen=True)
class PinInUse:
    id: str


PINS = RecordKind("pin", Pin)
_IN_USE = RecordKind("state", PinInUse)


def current_pin(store: Store) -> Pin:
    """The pin of the project's files as they stand, approved or not."""
    return pin_for(store, project_rubric(store.project))


def stored_pin(store: Store, pin_id: str) -> Pin | None:
    """Any pin that has been judged under."""
    return store.records.get(PINS, pin_id)


def record_pin(store: Store, pin: Pin) -> None:
    """Notes that this is the pin that the project now judges under."""
    if store.records.get(_IN_USE, "pin") != PinInUse(pin.id):
        store.records.put_new(PINS, pin.id, pin)
        store.records.put(_IN_USE, "pin", PinInUse(pin.id))


def pin_for(store: Store, rubric: Rubric | None, *, first_tier: bool = True) -> Pin:
    config = store.project.config
    names = checks.check_names(config.checks)
    described = tuple(_check(store, check, name) for check, name in zip(config.checks, names, strict=True))
    if config.judge is None or rubric is None:
        return Pin(_id(None, None, described), "checks" if described else "none", None, (), None, described)
    judge = _judge(store, config.judge, with_examples(store.project, rubric.configured(config.criteria)))
    adopted = adopted_tier(store.project) if first_tier else None
    # A tier stands in for the judge that it learned from, and for no other.
    if adopted and adopted.tier.judge_pin == _id(rubric.digest, judge, described):
        judge["first_tier"] = adopted.described
    kind: Kind = "builtin" if config.judge.model == BUILTIN else "model"
    return Pin(_id(rubric.digest, judge, described), kind, rubric.digest, rubric.criteria, judge, described)


def _id(*parts: object) -> str:
    return digest(parts)[:_ID_LENGTH]


def _judge(store: Store, judge: Judge, rubric: Rubric) -> dict[str, Any]:
    reach = {"after_failed_checks": True} if judge.after_failed_checks else {}
    if judge.model == BUILTIN:
        return {
            **reach,
            "model": BUILTIN,
            "version": builtin.VERSION,
            "unassessable": builtin.BuiltinJudge(rubric).unassessable,
        }
    described = {**_tier(store, judge), **reach, "votes": judge.votes, "prompt": template_digest(rubric)}
    if rubric.scales:
        described["scales"] = {name: vars(scale) for name, scale in rubric.scales.items()}
    config = store.project.config
    if any(source and source.unit == "conversation" for source in (config.traffic, config.suite)):
        described["conversation_prompt"] = conversation_digest(rubric)
    if judge.max_tool_result_chars:
        described["max_tool_result_chars"] = judge.max_tool_result_chars
    if judge.escalate:
        described["escalate"] = {**_tier(store, judge.escalate), "below": judge.escalate.below}
    return described


def _tier(store: Store, tier: Tier) -> dict[str, Any]:
    settings = settings_of(store.project, tier.model)
    return {
        "model": tier.model,
        "generation": model_generation(store, tier.model),
        "endpoint": endpoint_of(store.project, tier.model),
        "api_version": settings.api_version,
        "json_schema": settings.json_schema,
        "max_output_tokens": tier.max_output_tokens,
        "temperature": tier.temperature,
        # Parameters are free-form, and so may hold a credential.
        "params": {name: digest(value)[:_ID_LENGTH] for name, value in tier.params.items()},
    }


def _check(store: Store, check: Check, name: str) -> dict[str, Any]:
    # Defaults are left out, so that a new option does not move existing pins.
    described: dict[str, Any] = json.loads(check.model_dump_json(exclude_defaults=True))
    described.update(name=name, version=checks.VERSION)
    if check.schema_file:
        described["schema_file"] = digest(read_text(store.project.path(check.schema_file)))
    if check.function:
        described["source"] = source_digest(store.project, check.function)
        if files := function_files_version(store, check.function):
            described["files"] = files
    return described
