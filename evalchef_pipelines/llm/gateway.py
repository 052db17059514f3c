"""The gateway: answers what it can from the cache, and pays for the rest through the ledger."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evalchef_pipelines.errors import BudgetError, InputError, UnavailableError
from evalchef_pipelines.llm import cache
from evalchef_pipelines.llm.batch_submission import BatchLine, Submitter
from evalchef_pipelines.llm.cache import Reply
from evalchef_pipelines.llm.commands import command_of
from evalchef_pipelines.llm.completions import CUT
from evalchef_pipelines.llm.dispatcher import TRIES_AT_A_READABLE_REPLY, Account, Result, refusal_of
from evalchef_pipelines.llm.faults import Fault, FaultKind
from evalchef_pipelines.llm.jobs import Job, chat_job, embedding_job, work_job
from evalchef_pipelines.llm.keys import embedding_key, endpoint_of
from evalchef_pipelines.llm.ledger import Ledger, Refusal
from evalchef_pipelines.llm.limits import gives_long_replies, note_long_replies
from evalchef_pipelines.llm.lookups import AnyRequest, Lookups
from evalchef_pipelines.llm.money import to_usd
from evalchef_pipelines.llm.outcomes import Answered, Deferred, Failed, Outcome
from evalchef_pipelines.llm.replies import Read, UnusableReply, contents, read_chat
from evalchef_pipelines.llm.requests import ChatRequest, PaidWork, Request, UnreadableReply
from evalchef_pipelines.llm.route import Route
from evalchef_pipelines.llm.session import Session
from evalchef_pipelines.store import Store

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_TEXTS_A_CALL = 64
_EMBEDDINGS_AT_ONCE = 4
_FAULTS_OF_A_LINE = frozenset(kind.value for kind in FaultKind)
_MOST_VOUCHED_REFUSALS = 3

Reader = Callable[[Any, Reply], Any]


class Gateway:
    """The package's docstring says how to use it."""

    def __init__(self, store: Store, *, run: str) -> None:
        self._store = store
        self._account = Account(Ledger(store, run))
        self._routes: dict[str, Route] = {}
        self._vouched: set[str] = set()
        self.halt: str | None = None
        """Which cap deferred a request, if one did."""

    @property
    def calls(self) -> int:
        return self._account.calls

    @property
    def usd(self) -> float:
        return to_usd(self._account.nanos)

    def chat(
        self,
        requests: Iterable[ChatRequest],
        *,
        read: Read | None = None,
        concurrency: int = 16,
        fresh: bool = False,
        batch: bool = False,
    ) -> Generator[Outcome, None, None]:
        lookups = Lookups(self._store, fresh=fresh)

        def reader(request: ChatRequest, reply: Reply) -> Any:
            return read_chat(read, request, reply)

        def job(request: ChatRequest, key: str) -> Job:
            if command := command_of(self._store.project, request.model):
                return command.job(request, key, read, lookups.generation(request))
            return chat_job(self._route(request.model), request, key, read, lookups.generation(request))

        if batch:
            return self._submit(requests, lookups, reader)
        return self._stream(requests, lookups, reader, job, concurrency)

    def work(
        self, works: Iterable[PaidWork], *, concurrency: int = 4, fresh: bool = False
    ) -> Generator[Outcome, None, None]:
        lookups = Lookups(self._store, fresh=fresh)
        threads = ThreadPoolExecutor(concurrency, "evalchef-work")

        def job(work: PaidWork, key: str) -> Job:
            return work_job(work, key, threads, lookups.generation(work))

        try:
            yield from self._stream(works, lookups, lambda _, reply: reply.text, job, concurrency)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def embed(self, model: str, texts: Sequence[str], *, purpose: str = "embedding") -> "NDArray[np.float32]":
        """One row a text. What was embedded before an error stays cached."""
        import numpy as np

        endpoint = endpoint_of(self._store.project, model)
        keys = [embedding_key(endpoint, text) for text in texts]
        # Providers refuse an empty text.
        missing = {key: text or " " for key, text in zip(keys, texts, strict=True)}
        found: dict[str, Reply] = {}
        # More than two rounds only when another process had claimed some of the same texts.
        while True:
            with self._store.db.read() as connection:
                found |= cache.look_up(connection, list(missing))
            missing = {key: text for key, text in missing.items() if key not in found}
            if not missing:
                break
            self._embed(self._route(model), missing, purpose)
        if len({len(reply.body) for reply in found.values()}) > 1:
            raise InputError(f"{model} has given vectors of different lengths. Give its new version a new name.")
        flat = np.frombuffer(bytearray().join(found[key].body for key in keys), dtype="<f4")
        return flat.reshape(len(keys), -1 if keys else 0)

    def has_embedded(self, model: str, texts: Iterable[str]) -> set[str]:
        """Those of the texts whose vectors are cached."""
        endpoint = endpoint_of(self._store.project, model)
        keys = {embedding_key(endpoint, text): text for text in texts}
        with self._store.db.read() as connection:
            return {keys[key] for key in cache.look_up(connection, list(keys))}

    def _embed(self, route: Route, texts: dict[str, str], purpose: str) -> None:
        def results(session: Session) -> Iterator[Result]:
            for chunk in cache.chunked(texts.items(), _TEXTS_A_CALL):
                yield from session.submit(embedding_job(route, dict(chunk), purpose))
            yield from session.drain()

        with closing(Session(self._account, _EMBEDDINGS_AT_ONCE)) as session:
            for result in results(session):
                if result.refusal:
                    self._note(result.refusal)
                    raise BudgetError(result.refusal.reason)
                if result.failure:
                    error = InputError if result.failure[0] == FaultKind.TOO_LONG else UnavailableError
                    raise error(f"{route.model} could not embed a text: {result.failure[1]}")

    def _route(self, model: str) -> Route:
        if model not in self._routes:
            if command_of(self._store.project, model):
                raise InputError(f"{model} is a command, so it can neither take batches nor embed. Name a provider's.")
            is_long = gives_long_replies(self._store, model)
            self._routes[model] = Route(self._store.project, model, gives_long_replies=is_long)
        return self._routes[model]

    def _stream(
        self,
        requests: Iterable[AnyRequest],
        lookups: Lookups,
        reader: Reader,
        job_of: Callable[[AnyRequest, str], Job],
        concurrency: int,
    ) -> Generator[Outcome, None, None]:
        waiting: dict[str, list[Request]] = {}
        refusal: Refusal | None = None
        # A bad request is the row's fault only if the model takes our other ones, which the end will show.
        in_doubt: list[Failed] = []

        def outcomes(results: Iterator[Result]) -> Iterator[Outcome]:
            nonlocal refusal
            for result in results:
                if result.refusal and result.refusal.final:
                    refusal = result.refusal
                for outcome in self._outcomes(waiting.pop(result.key), result, reader):
                    if isinstance(outcome, Failed) and outcome.kind == FaultKind.BAD_REQUEST:
                        in_doubt.append(outcome)
                    else:
                        yield outcome

        with closing(Session(self._account, concurrency)) as session, self._learning():
            for request, key, reply in lookups.of(requests):
                if reply and (known := self._from_cache(request, reply, reader)):
                    yield known
                    continue
                if key in waiting:
                    waiting[key].append(request)
                    if len(waiting[key]) > cache.KEYS_A_QUERY:
                        yield from outcomes(session.drain())
                    continue
                try:
                    job = job_of(request, key)
                except Fault as fault:
                    yield Failed(request, fault.kind.value, str(fault))
                    continue
                if refusal and job.ask.nanos:
                    yield self._deferred(request, refusal)
                else:
                    waiting[key] = [request]
                    yield from outcomes(session.submit(job))
            yield from outcomes(session.drain())
        if len(in_doubt) <= _MOST_VOUCHED_REFUSALS:
            self._account.has_answered |= self._vouched
        yield from map(self._blamed_on_its_row, in_doubt)

    @contextmanager
    def _learning(self) -> Iterator[None]:
        """Stores which models have turned out to need more room than the default limit gives."""
        try:
            yield
        finally:
            for model, route in self._routes.items():
                if route.tariff.gives_long_replies and not gives_long_replies(self._store, model):
                    note_long_replies(self._store, model)

    def vouch_for(self, model: str) -> None:
        """The model has answered requests like these before, so a lone refusal is that row's fault and not ours."""
        self._vouched.add(model)

    def _blamed_on_its_row(self, failed: Failed) -> Failed:
        if isinstance(failed.request, ChatRequest) and failed.request.model not in self._account.has_answered:
            raise refusal_of(failed.request.model, Fault(FaultKind.BAD_REQUEST, failed.reason))
        return replace(failed, kind=FaultKind.REJECTED.value)

    def _submit(
        self, requests: Iterable[ChatRequest], lookups: Lookups, reader: Reader
    ) -> Generator[Outcome, None, None]:
        submitter = Submitter(self._account.ledger, self._route)

        def outcomes(ended: list[tuple[ChatRequest, Refusal | Reply]]) -> Iterator[Outcome]:
            for request, end in ended:
                if isinstance(end, Refusal):
                    yield self._deferred(request, end)
                else:
                    again = Deferred(request, "batch", "Its batch gave no usable reply. It goes in the next one.")
                    yield self._from_cache(request, end, reader) or again

        for request, key, reply in lookups.of(requests):
            if reply and (known := self._from_cache(request, reply, reader)):
                yield known
                continue
            if reply and reply.ending == CUT and request.limit_is_default:
                # At once, since a second try in a batch takes a day, and is read by another process.
                with self._learning():
                    self._route(request.model).tariff.gives_long_replies = True
            try:
                ended = submitter.add(
                    BatchLine(request, key, lookups.generation(request), reply.attempt + 1 if reply else 1)
                )
            except Fault as fault:
                yield Failed(request, fault.kind.value, str(fault))
            else:
                yield from outcomes(ended)
        yield from outcomes(submitter.flush())

    def _from_cache(self, request: Request, reply: Reply, reader: Reader) -> Outcome | None:
        """None when the request should be asked again.

        A batch is collected with no reader at hand, so its unreadable replies and its errors are met here, once.
        """
        if reply.ending in _FAULTS_OF_A_LINE:
            cache.discard(self._store, reply)
            if reply.ending == FaultKind.TERMINAL and isinstance(request, ChatRequest):
                cache.discard_all_like(self._store, reply)
                raise refusal_of(request.model, Fault(FaultKind.TERMINAL, reply.text))
            return Failed(request, reply.ending, reply.text)
        if isinstance(request, ChatRequest):
            self._account.has_answered.add(request.model)
        try:
            return _answered(request, reply, reader(request, reply))
        except UnusableReply as error:
            return Failed(request, error.kind, str(error))
        except UnreadableReply as error:
            cache.discard(self._store, reply)
            return Failed(request, "unreadable", str(error)) if reply.attempt >= TRIES_AT_A_READABLE_REPLY else None

    def _outcomes(self, requests: list[Request], result: Result, reader: Reader) -> Iterator[Outcome]:
        """The first request made the call. The others are the same request again, and cost nothing."""
        for index, request in enumerate(requests):
            is_first = index == 0
            usd, calls = (to_usd(result.nanos), result.calls) if is_first else (0.0, 0)
            if result.refusal:
                yield self._deferred(request, result.refusal, usd, calls)
            elif result.failure:
                yield Failed(request, *result.failure, usd, calls)
            elif result.reply and is_first:
                yield _answered(request, result.reply, result.value, usd, calls, result.latency_ms)
            elif result.reply:
                try:
                    yield _answered(request, result.reply, reader(request, result.reply))
                except UnreadableReply as error:
                    yield Failed(request, "unreadable", str(error))

    def _deferred(self, request: Request, refusal: Refusal, usd: float = 0.0, calls: int = 0) -> Deferred | Failed:
        if refusal.cause == "too_dear":
            return Failed(request, refusal.cause, refusal.reason, usd, calls)
        self._note(refusal)
        return Deferred(request, refusal.cause, refusal.reason, usd, calls)

    def _note(self, refusal: Refusal) -> None:
        if refusal.cause == "cap":
            self.halt = refusal.reason


def _answered(
    request: Request, reply: Reply, value: Any, usd: float = 0.0, calls: int = 0, latency_ms: float | None = None
) -> Answered:
    (text, tool_calls), cached, first_usd = contents(reply), latency_ms is None, to_usd(reply.nanos)
    return Answered(
        request, text, value, cached, usd, calls, latency_ms, reply.version, reply.generation, first_usd, tool_calls
    )
