"""Works a dear result out once in a piece of work that asks for it many times. Nothing outlives that work."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_RESULTS: ContextVar[dict[Hashable, Any] | None] = ContextVar("remembered_results", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Also a decorator. A block inside another shares its results."""
    outer = _RESULTS.get()
    token = _RESULTS.set({} if outer is None else outer)
    try:
        yield
    finally:
        _RESULTS.reset(token)


def remembered(key: Hashable, make: Callable[[], T]) -> T:
    """`key` must hold every input that the work itself may change. Outside `remembering`, this just calls `make`."""
    results = _RESULTS.get()
    if results is None:
        return make()
    if key not in results:
        results[key] = make()
    result: T = results[key]
    return result
