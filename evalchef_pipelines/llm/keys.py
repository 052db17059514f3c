"""Cache keys. A change here makes every project pay again, so a test pins a literal one."""

from copy import deepcopy
from hashlib import sha256
from os.path import isfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.money import Model
from evalchef_pipelines.llm.requests import PaidWork, Request

_LENGTH = 32  # 128 bits


def settings_of(project: Project, model: str) -> Model:
    return project.config.models.get(model) or Model.model_validate({})


def endpoint_of(project: Project, model: str) -> str:
    """Names a model at an address. Credentials are no part of it."""
    settings = settings_of(project, model)
    if settings.command:
        return digest([model, settings.command, _script_of(project, settings.command)])[:_LENGTH]
    address = urlsplit(settings.api_base or "")
    return digest([model, address.netloc.rpartition("@")[2], address.path.rstrip("/")])[:_LENGTH]


def _script_of(project: Project, command: tuple[str, ...]) -> str | None:
    """An edit to the project's own script makes another model. Later arguments may name files that it writes."""
    # Path.is_file raises on an argument that is too long to be a name.
    files = (part for part in command if not Path(part).is_absolute() and isfile(project.root / part))  # noqa: PTH113
    script = next(files, None)
    return script and sha256((project.root / script).read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def embedding_key(endpoint: str, text: str) -> str:
    return digest(["embedding", endpoint, text])[:_LENGTH]


class Keys:
    """Hashes what a model's requests share (its settings, the rubric) once, and not once a row."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._last: dict[str, tuple[list[Any], str]] = {}

    def of(self, request: Request) -> str:
        if isinstance(request, PaidWork):
            return digest(["work", request.name, request.identity, request.salt])[:_LENGTH]
        messages = list(request.messages)
        system = messages.pop(0) if messages and messages[0].get("role") == "system" else None
        shared = [request.max_output_tokens, request.params, request.optional_params, request.schema, system]
        last = self._last.get(request.model)
        if last is None or last[0] != shared:
            last = (deepcopy(shared), digest([endpoint_of(self._project, request.model), shared]))
            self._last[request.model] = last
        return digest(["chat", last[1], messages, request.salt])[:_LENGTH]
