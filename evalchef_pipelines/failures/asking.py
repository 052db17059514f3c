"""Failure modes with a model. It names them and sorts failures into them, and never counts."""

import json
from collections.abc import Iterable, Sequence

from evalchef_pipelines.errors import UnavailableError
from evalchef_pipelines.llm import Answered, ChatRequest, Failed, Gateway, UnreadableReply
from evalchef_pipelines.llm.questions import AS_DATA, ask, json_object, list_of, listed, question
from evalchef_pipelines.store.schemas.failure_modes import FailureMode
from evalchef_pipelines.wording import cut

LONGEST_NAME = 60

_MOST_SHOWN = 80
_LONGEST_SHOWN = 400
_FAILURES_AT_THE_START = 10
_NONE = "none"
_FIX = "Name another model under [failures], or remove it to use clusters of words."
_NAMING = (
    "You will see what reviewers said against answers of an app. Name at most {most} failure modes: ways of going "
    "wrong that each explain several of them. Group by the fault, and not by the topic. Give each a name of two to "
    "five words, and a test: one sentence that is true of an answer with that fault. Give no counts or shares. "
    "These are known already, so leave them out: {known}. " + AS_DATA + " "
    'Reply with JSON only: {{"modes": [{{"name": "...", "test": "..."}}]}}'
)
_SORTING = (
    "You will see what a reviewer said against one answer of an app. Which of these tests does it describe best? "
    '{tests} Say "none" if it fits none. ' + AS_DATA + ' Reply with JSON only: {{"mode": "<its key, or none>"}}'
)


def name_modes(
    gateway: Gateway, model: str, said: Sequence[str], known: Sequence[FailureMode], most: int
) -> list[tuple[str, str]]:
    """Names and tests. The first of `said` are shown."""
    shown = [cut(text, _LONGEST_SHOWN) for text in list(dict.fromkeys(said))[:_MOST_SHOWN]]
    system = _NAMING.format(most=most, known=json.dumps([mode.description for mode in known], ensure_ascii=False))
    properties = {"modes": list_of("name", "test", most=most)}
    request = question(model, system, shown, properties, purpose="failure_modes", about="review")
    found = ask(gateway, request, lambda reply: listed(reply, "modes", "name", "test"), "named no failure mode", _FIX)
    taken = {mode.name.casefold() for mode in known}
    named = {name[:LONGEST_NAME].casefold(): (name[:LONGEST_NAME], test) for name, test in found}
    return [mode for key, mode in named.items() if key not in taken][:most]


def sort_into(gateway: Gateway, model: str, said: Iterable[str], modes: Sequence[FailureMode]) -> dict[str, str]:
    """Each text's mode, or "" for none. One that the cap or a bad reply leaves open is missing.

    The request has no mode's name, so that renaming one costs nothing.
    """
    tests = {mode.id: mode.description for mode in modes}
    system = _SORTING.format(tests=json.dumps(tests, ensure_ascii=False))
    properties = {"mode": {"type": "string", "enum": [*tests, _NONE]}}
    requests = [
        question(
            model,
            system,
            [cut(text, 2 * _LONGEST_SHOWN)],
            properties,
            purpose="failure_modes",
            about="review",
            tag=text,
        )
        for text in dict.fromkeys(said)
    ]

    def read(_: ChatRequest, text: str) -> str:
        if (key := str(json_object(text).get("mode")).strip().lower()) not in (*tests, _NONE):
            raise UnreadableReply("its mode is not one of those offered")
        return "" if key == _NONE else key

    found, failed = {}, 0
    for outcome in gateway.chat(requests, read=read):
        if isinstance(outcome, Answered):
            found[outcome.request.tag] = outcome.value
        elif isinstance(outcome, Failed) and (failed := failed + 1) >= _FAILURES_AT_THE_START and not found:
            raise UnavailableError(f"{model} sorted no failure: {outcome.reason.rstrip('.')}. {_FIX}")
    return found
