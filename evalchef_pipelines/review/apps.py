"""Several projects on one server: each has its own pages under /apps/, and the first page has a line for each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.errors import EvalChefError
from evalchef_pipelines.languages import speaking
from evalchef_pipelines.review.access import Access, link, mount_and_path
from evalchef_pipelines.review.app import build_app
from evalchef_pipelines.review.rendering import TEMPLATES


@dataclass(frozen=True)
class AppLine:
    name: str
    url: str
    waiting: int = 0
    decision: str = ""
    month_usd: float = 0.0
    is_halted: bool = False
    fault: str = ""


def build_site(projects: Sequence[OpenProject], access: Access) -> Starlette:
    apps: dict[str, tuple[str, OpenProject]] = {}
    language = projects[0].config.project.language
    for project in projects:
        name = project.config.project.name
        path = "/apps/" + (re.sub(r"\W+", "-", name.lower()).strip("-") or "app")
        apps[f"{path}-{len(apps) + 1}" if path in apps else path] = name, project

    def index(request: Request) -> Response:
        mount = mount_and_path(request)[0]
        lines = [_line(name, link(mount, f"{path}/"), project) for path, (name, project) in apps.items()]
        with speaking(language):
            return HTMLResponse(TEMPLATES.get_template("apps.html").render(apps=lines))

    mounts = [Mount(path, build_app(project, access, is_one_of_several=True)) for path, (_, project) in apps.items()]
    guard = Middleware(BaseHTTPMiddleware, dispatch=access.guard)
    return Starlette(routes=[Route("/", index), Route("/label", index), *mounts], middleware=[guard])


def _line(name: str, url: str, project: OpenProject) -> AppLine:
    """One app's fault does not hide the others."""
    try:
        with project.reviewer("") as reviewer:
            waiting = len(reviewer.labels.waiting())
        gate, spend = project.gate(check_arms=False), project.spend()
        return AppLine(name, url, waiting, gate.decision if gate.cases else "", spend.month_usd, spend.halted)
    except EvalChefError as error:
        return AppLine(name, url, fault=str(error))
