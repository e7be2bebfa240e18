"""Lets one definition of a method serve both the blocking session and the asynchronous one."""

import asyncio
import contextlib
import contextvars
import dataclasses
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

if TYPE_CHECKING:
    from palier._session import AsyncSession, Session

P = ParamSpec("P")
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Request(Generic[T]):
    """Work that has begun. It can be waited for from any thread or event loop; giving up the wait cancels it."""

    pending: Any
    """A future, of gRPC or of `concurrent.futures`."""
    finish: Callable[[Any], T]
    """Makes the result from that future, once it is done."""
    stop: Callable[[], object] | None = None
    """Ends the work, where cancelling that future does not."""

    def wait(self) -> T:
        try:
            return self.finish(self.pending)
        finally:
            (self.stop or self.pending.cancel)()

    async def wait_async(self) -> T:
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(done.set)

        try:
            self.pending.add_done_callback(wake)
            await done.wait()
            return self.finish(self.pending)
        finally:
            (self.stop or self.pending.cancel)()


def in_thread(work: Callable[[], T], stop: Callable[[], object] | None = None) -> Request[T]:
    """Start blocking work, which only `stop` can end early. A pool's thread would keep the interpreter from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    # The context holds the trace that a request continues.
    threading.Thread(target=contextvars.copy_context().run, args=[run], name="palier", daemon=True).start()
    return Request(future, Future.result, stop)


class operation(Generic[P, T]):
    """Turns a method that starts a request into one that blocks on a Session, and a coroutine on an AsyncSession."""

    def __init__(self, start: Callable[Concatenate[Any, P], Request[T]]) -> None:
        @functools.wraps(start)
        def blocking(session: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return start(session, *args, **kwargs).wait()

        @functools.wraps(start)
        async def awaited(session: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await start(session, *args, **kwargs).wait_async()

        self._blocking, self._awaited = blocking, awaited

    @overload
    def __get__(self, session: "Session", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, session: "AsyncSession", owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, session: None, owner: type) -> Self: ...
    def __get__(self, session: Any, owner: Any) -> Any:
        return (self._awaited if owner._is_async else self._blocking).__get__(session, owner)
