"""The routes, and what every request goes through on its way to a page."""

import getpass
import re
import secrets
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import parse_qsl, quote, unquote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.errors import EvalChefError, os_errors_explained
from evalchef_pipelines.labels.assignments import StaleUndoError
from evalchef_pipelines.memo.escaping import printable
from evalchef_pipelines.memo.page import block_styles
from evalchef_pipelines.review import explore, overview, queues
from evalchef_pipelines.review.access import Access, mount_and_path
from evalchef_pipelines.review.rendering import PageRequest, RefusedError
from evalchef_pipelines.suite.case_screens import CaseDecidedError

MOST_FORM_BYTES = 1_000_000
LONGEST_NAME = 60

_NAME_COOKIE, _BROWSER_COOKIE = "evalchef_labeller", "evalchef_browser"
_YEAR_IN_SECONDS = 365 * 24 * 3600
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_REFUSALS: dict[type[EvalChefError], str] = {StaleUndoError: "stale_undo", CaseDecidedError: "case_decided"}

Page = Callable[[PageRequest], Response]


def build_app(project: OpenProject, access: Access, *, is_one_of_several: bool = False) -> Starlette:
    """It can be mounted under a path."""
    # Whoever reaches the page without a token is on this machine, and gets the name that `label import` would give.
    login = "" if access.token else getpass.getuser()
    first_config = project.config  # heads the error page while evalchef.toml cannot be read

    def route(method: str, path: str, page: Page, *, needs_name: bool = False) -> Route:
        async def endpoint(http: Request) -> Response:
            known = http.cookies.get(_BROWSER_COOKIE, "")[:32]
            browser = known if known.isascii() and known.isalnum() else secrets.token_hex(16)
            person = _clean_name(unquote(http.cookies.get(_NAME_COOKIE, "")))
            if not person and not known and method == "POST" and needs_name:  # a script, which keeps no cookies
                person = login
            form = {**http.query_params, **await _form(http)}
            request = PageRequest(
                project, first_config, *mount_and_path(http), person, browser, form, is_one_of_several
            )
            response = await run_in_threadpool(_respond, page, request, login, needs_name)
            if browser != known:
                _set_cookie(response, _BROWSER_COOKIE, browser)
            return response

        return Route(path, endpoint, methods=[method])

    routes = [
        route("GET", "/", overview.show),
        route("POST", "/decide", overview.update_decisions),
        route("GET", "/memos/{stem:path}", overview.show_memo),
        route("GET", "/label", queues.show_row, needs_name=True),
        route("POST", "/label", queues.answer_row, needs_name=True),
        route("POST", "/label/draft", queues.keep_row_draft, needs_name=True),
        route("POST", "/label/undo", queues.undo_row, needs_name=True),
        route("POST", "/label/draw", queues.draw_rows),
        route("GET", "/cases", queues.show_case, needs_name=True),
        route("POST", "/cases", queues.answer_case, needs_name=True),
        route("POST", "/cases/draft", queues.keep_case_draft, needs_name=True),
        route("POST", "/cases/undo", queues.undo_case, needs_name=True),
        route("GET", "/explore", explore.show_rows, needs_name=True),
        route("GET", "/explore/row", explore.show_row, needs_name=True),
        route("POST", "/explore/row", explore.label_row, needs_name=True),
        route("GET", "/modes", explore.show_modes),
        route("POST", "/modes", explore.edit_mode),
        route("POST", "/modes/find", explore.find_modes),
        route("GET", "/name", _ask_name),
        route("POST", "/name", _set_name),
        Route("/blocks.css", lambda _: Response(block_styles(), media_type="text/css")),
        Mount("/static", StaticFiles(packages=[("evalchef_pipelines.review", "static")])),
    ]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=access.guard)])


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_FORM_BYTES:
            raise HTTPException(413, f"The form is over {MOST_FORM_BYTES:,} bytes. Shorten what you typed.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _respond(page: Page, request: PageRequest, login: str, needs_name: bool) -> Response:
    """The page can stay up for weeks, so each request reads the settings as they stand."""
    try:
        with os_errors_explained():
            request = replace(request, config=request.project.config)
            if login and not request.person:
                with request.reviewer() as reviewer:
                    request = replace(request, person=reviewer.default_name(login, claim=needs_name))
            return page(request) if request.person or not needs_name else _ask_name(request)
    except RefusedError as error:
        return request.page("problem.html", error.status, code=error.code, facts=error.facts)
    except EvalChefError as error:
        return request.page("problem.html", 400, code=_REFUSALS.get(type(error)), facts={"message": str(error)})


def _ask_name(request: PageRequest) -> Response:
    return request.page("name.html", longest=LONGEST_NAME, then=request.field("then") or request.path)


def _set_name(request: PageRequest) -> Response:
    name = _clean_name(request.field("name", LONGEST_NAME))
    if not name:
        raise RefusedError("no_name")
    with request.reviewer() as reviewer:
        reviewer.rename(name)
    response = request.go_to(next(filter(request.field("then").startswith, ("/cases", "/explore")), "/label"))
    _set_cookie(response, _NAME_COOKIE, quote(name, safe=""))
    return response


def _clean_name(typed: str) -> str:
    """Without what nobody can see, which would make two labellers of one."""
    return " ".join(unicodedata.normalize("NFC", _DIRECTION_MARKS.sub("", printable(typed))).split())[:LONGEST_NAME]


def _set_cookie(response: Response, name: str, value: str) -> None:
    response.set_cookie(name, value, _YEAR_IN_SECONDS, httponly=True, samesite="lax")
