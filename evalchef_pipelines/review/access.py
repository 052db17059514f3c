"""Who may read and write: the Host check, the token, and the refusal of cross-site writes."""

import hashlib
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from evalchef_pipelines.errors import InputError

TOKEN_VARIABLE = "EVALCHEF_REVIEW_TOKEN"
SHORTEST_TOKEN = 16

_COOKIE = "evalchef_review"
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # Under "no-referrer", browsers send "Origin: null" with our own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    names: frozenset[str] = frozenset()
    token: str | None = field(default=None, repr=False)
    token_is_new: bool = False
    """It was made here, so it must be shown. One that the user set never is."""

    async def guard(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._turn_away(request) or await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _turn_away(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if not self._answers_to(host):
            return PlainTextResponse("This page does not answer to that host name. Add it with --allow-host.", 400)
        if request.method not in ("GET", "HEAD") and not self._is_own_form(request, host):
            return PlainTextResponse("Only the review page's own forms can write here.", 403)
        return self._ask_for_token(request, self.token) if self.token else None

    def _is_own_form(self, request: Request, host: str) -> bool:
        """Another port of this machine is another site, so the port must match too.

        A proxy may drop the port from the Host header, or replace it. The browser's own word then settles it.
        """
        origin = request.headers.get("origin", "").lower()
        if origin in (f"http://{host}", f"https://{host}"):
            return True
        return request.headers.get("sec-fetch-site") == "same-origin" and self._answers_to(origin.partition("://")[2])

    def _answers_to(self, host: str) -> bool:
        """A stranger's name can be pointed at this machine, which would let their page read ours."""
        found = _HOST_HEADER.fullmatch(host)
        if found is None:
            return False
        name = found[1] or found[2]
        return _is_loopback(name) or name in self.names or (self.token is not None and _is_address(name))

    def _ask_for_token(self, request: Request, token: str) -> Response | None:
        # Cookies ignore ports, so each token has a cookie of its own, and two pages on one machine both work.
        cookie = f"{_COOKIE}_{hashlib.sha256(token.encode()).hexdigest()[:6]}"
        if _same(request.query_params.get("token", ""), token):
            response = RedirectResponse(link(*mount_and_path(request)), 303)
            response.set_cookie(cookie, token, httponly=True, samesite="lax", secure=request.url.scheme == "https")
            return response
        if _same(request.cookies.get(cookie, ""), token):
            return None
        return PlainTextResponse("This page needs its token. Open the whole link, which ends in ?token=...", 401)


def mount_and_path(request: Request) -> tuple[str, str]:
    """The path that the page is served under, and the request's path below it."""
    mount = request.scope.get("root_path", "").rstrip("/")
    return mount, request.scope["path"].removeprefix(mount)


def link(mount: str, path: str, query: Mapping[str, str] | None = None) -> str:
    """An address on this server. It names no host or scheme, which a proxy may have changed."""
    return quote(f"{mount}/{path.lstrip('/')}") + (f"?{urlencode(query)}" if query else "")


def access_for(host: str, names: Sequence[str] = ()) -> Access:
    """A token is needed wherever another machine can reach the page: off loopback, or by name through a proxy."""
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9._-]+", name):
            raise InputError(f'--allow-host takes a name such as review.example.com, with no port, not "{name}".')
    chosen = os.environ.get(TOKEN_VARIABLE)
    if chosen and not re.fullmatch(rf"[A-Za-z0-9_-]{{{SHORTEST_TOKEN},}}", chosen):
        raise InputError(f"{TOKEN_VARIABLE} must be {SHORTEST_TOKEN} or more letters, digits, - or _. Set another.")
    if _is_loopback(host) and not names and not chosen:
        return Access()
    known = frozenset(name.lower() for name in (*names, host, socket.gethostname()))
    return Access(known, chosen or secrets.token_urlsafe(24), token_is_new=not chosen)


def _same(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    return name == "localhost" or (_is_address(name) and ipaddress.ip_address(name).is_loopback)
