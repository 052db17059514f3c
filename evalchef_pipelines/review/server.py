"""Runs the review page on a thread of this process."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import uvicorn

from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.review.access import access_for
from evalchef_pipelines.review.app import build_app
from evalchef_pipelines.review.apps import build_site

_SECONDS_TO_FINISH = 5


@contextmanager
def start_in_background(
    project: OpenProject,
    port: int,
    *,
    host: str = "127.0.0.1",
    names: Sequence[str] = (),
    others: Sequence[OpenProject] = (),
) -> Iterator[str]:
    """Serves while the block runs, and gives the address to open, with the token if one is needed.

    Port 0 takes any free one. `names` are further host names by which browsers reach the page.
    """
    access = access_for(host, names)
    with _listen(host, port) as listener:
        config = uvicorn.Config(
            build_site([project, *others], access) if others else build_app(project, access),
            # An access log would hold the token, and uvicorn's own logging setup would replace the caller's.
            access_log=False,
            log_config=None,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="review", daemon=True)
        thread.start()
        try:
            name = socket.gethostname() if host in ("0.0.0.0", "::") else host
            shown = f"[{name}]" if ":" in name else name
            query = f"?token={access.token}" if access.token and access.token_is_new else ""
            yield f"http://{shown}:{listener.getsockname()[1]}/{query}"
        finally:
            server.should_exit = True
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"The review page cannot listen on {host}, port {port}: {error.strerror}. Name another port or host."
        ) from None
    # Connections inherit this. Without it, each reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
