"""An arm behind an HTTP address."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import httpx

from evalchef_pipelines.config.replay import Arm
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.llm import WorkFailed
from evalchef_pipelines.llm.faults import Fault, FaultKind, fault_of
from evalchef_pipelines.replay.arms.replies import (
    APP_ERROR,
    MOST_ANSWER_BYTES,
    ArmInput,
    ArmReply,
    answer_in,
    answer_of,
    failure,
    too_long,
    too_slow,
)
from evalchef_pipelines.replay.arms.templates import fill_json, values_of
from evalchef_pipelines.sources.files.records import embedded_json
from evalchef_pipelines.sources.mapping import Place, find_place

CONVERSATION_HEADER = "x-evalchef-conversation"

_OUTAGES = (408, 502, 503, 504, 529)
_QUOTED = 200


class HttpApp:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        paths = {"output": arm.output_path, "context": arm.context_path, "cost_usd": arm.cost_path}
        self._places = {name: _place(path) for name, path in paths.items() if path}
        self._client: httpx.Client | None = None

    def seen(self, case: ArmInput) -> Any:
        return fill_json(self._arm.request, values_of(case))

    def open(self) -> None:
        """Raises when a header's variable is not set."""
        headers = {name: value.reveal().strip() for name, value in self._arm.headers.items()}
        if unsendable := [name for name, value in headers.items() if not (value.isascii() and value.isprintable())]:
            raise InputError(f"The header {unsendable[0]} holds a line break or a letter outside ASCII. Correct it.")
        self._client = self._client or httpx.Client(
            headers={"content-type": "application/json", **{name.lower(): value for name, value in headers.items()}},
            timeout=self._arm.timeout_seconds,
            limits=httpx.Limits(max_connections=None),
        )

    def call(self, case: ArmInput) -> ArmReply:
        started = time.monotonic()
        try:
            response, text = self._post(json.dumps(self.seen(case), default=str), case, started)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Fault(
                FaultKind.UNREACHABLE, f"it cannot be reached. Check http, and that it is up. {error}"
            ) from None
        except httpx.TimeoutException:
            raise too_slow(self._arm.timeout_seconds) from None
        except httpx.HTTPError as error:
            raise WorkFailed(APP_ERROR, f"the connection broke ({type(error).__name__})") from None
        latency_ms = (time.monotonic() - started) * 1000
        if not response.is_success:
            raise _refusal(response, text[:_QUOTED])
        return replace(self._read(text), latency_ms=latency_ms)

    @contextmanager
    def session(self) -> Iterator[Callable[[ArmInput], ArmReply]]:
        yield self.call

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _post(self, body: str, case: ArmInput, started: float) -> tuple[httpx.Response, str]:
        assert self._client
        received = bytearray()
        headers = {CONVERSATION_HEADER: case.step.conversation} if case.step and case.step.conversation else {}
        with self._client.stream("POST", self._arm.http or "", content=body, headers=headers) as response:
            for chunk in response.iter_bytes():
                received += chunk
                if len(received) > MOST_ANSWER_BYTES:
                    raise too_long()
                # httpx times each read, so a reply that trickles would never end.
                if time.monotonic() - started > self._arm.timeout_seconds:
                    raise too_slow(self._arm.timeout_seconds)
        return response, received.decode(response.encoding or "utf-8", errors="replace")

    def _read(self, text: str) -> ArmReply:
        reply = embedded_json(text)
        found = {name: place.value({"reply": reply}) for name, place in self._places.items()}
        if "output" not in found:
            whole = answer_of(reply) if isinstance(reply, dict) and "output" in reply else answer_in(text)
            return answer_of({"output": whole.output, "context": whole.context, "cost_usd": whole.cost_usd, **found})
        if found["output"] is None:
            has = f"its keys are {', '.join(reply)[:_QUOTED]}" if isinstance(reply, dict) else "it is no JSON object"
            raise WorkFailed(APP_ERROR, f'the reply has nothing at output_path = "{self._arm.output_path}"; {has}')
        return answer_of(found)


def _place(path: str) -> Place:
    place = find_place("reply" + ("" if path.startswith("[") else ".") + path, ["reply"])
    if place is None:
        raise InputError(f'"{path}" is no path into a reply. Write it as in "choices[0].message.content".')
    return place


def _refusal(response: httpx.Response, text: str) -> Exception:
    status = response.status_code
    if status in (402, 429, *_OUTAGES):
        return fault_of(status, text, response.headers)
    if status in (401, 403):
        return Fault(FaultKind.TERMINAL, f"it refuses us (HTTP {status}). Check the arm's headers.")
    if status in (404, 405, 410) or response.is_redirect:
        return Fault(
            FaultKind.TERMINAL, f"it takes no POST at that address (HTTP {status}). Check http; it may be retired."
        )
    return failure(f"HTTP {status}: {text}")
