"""One open session on the daemon."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import grpc

from palier import _wire
from palier._approver import Approver, Callbacks
from palier._connection import Connection, fault
from palier._generated.messages import Reports, SessionInfo, ToolDefinition
from palier._operation import Request
from palier.errors import DaemonError, NotFound, PalierError, SessionClosed, SessionLost

T = TypeVar("T")

# How long a failed call waits to learn whether its session ended too. The two come by different streams.
LOSS_SECONDS = 1


class Link:
    """Opens a session and holds it, so that the daemon closes it if this process dies."""

    def __init__(self, connection: Connection, request: Mapping[str, Any], callbacks: Callbacks) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._closed = False
        self._ended = threading.Event()
        self.info = _wire.read(connection.call("OpenSession", request).session, SessionInfo)
        self._id = {"session_id": self.info.id}
        try:
            with self.faults():
                self._hold = connection.start("HoldSession", self._id)
                next(self._hold, None)
                self._hold.add_done_callback(lambda _, ended=self._ended: ended.set())
                self.tools = [_wire.read(tool, ToolDefinition) for tool in connection.call("ListTools", self._id).tools]
                if callbacks.on_approval or callbacks.on_question:
                    watch = Approver(connection, self.info.id, callbacks).attach()
                    self._hold.add_done_callback(lambda _: watch.cancel())
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return not self._closed and not self._ended.is_set() and self._pid == os.getpid()

    def check(self) -> None:
        """Raise unless the session is open."""
        if self._pid != os.getpid():
            raise SessionClosed("the session belongs to the process that opened it, and this is a fork of it")
        if self._closed:
            raise SessionClosed("the session is closed")
        if self._ended.is_set():
            raise self._lost()

    def _lost(self) -> SessionLost:
        return SessionLost(
            f"session {self.info.id} was lost: the daemon stopped or restarted, or the session was closed from "
            "outside. Its commands and jobs have ended, and its approvals are gone. Call open() for a new one"
        )

    @contextlib.contextmanager
    def faults(self) -> Iterator[None]:
        """Turn gRPC's errors into this package's."""
        try:
            yield
        except (grpc.RpcError, grpc.FutureCancelledError, DaemonError) as error:
            self.check()
            if not isinstance(error, grpc.RpcError):
                raise
            problem = fault(error)
            if isinstance(problem, NotFound) or error.code() == grpc.StatusCode.UNAVAILABLE:
                raise self._lost() from None
            if isinstance(problem, DaemonError) and self._ended.wait(LOSS_SECONDS):
                self.check()
            raise problem from None

    def start(self, method: str, fields: Mapping[str, Any]) -> Any:
        self.check()
        with self.faults():
            return self._connection.start(method, {**self._id, **fields})

    def request(self, method: str, fields: Mapping[str, Any], read: Callable[[Any], T]) -> Request[T]:
        def finish(pending: Any) -> T:
            with self.faults():
                response = pending.result()
            # A command that the end of its session killed must not pass for one that failed.
            self.check()
            return read(response)

        return Request(self.start(method, fields), finish)

    def close(self) -> Reports:
        """Close the session, and wait until its commands have ended. One that is gone has no reports."""
        if self._closed or self._pid != os.getpid():
            return Reports()
        self._closed = True
        try:
            if not self._ended.is_set():
                with contextlib.suppress(PalierError):
                    return _wire.read(self._connection.call("CloseSession", self._id).reports, Reports)
            return Reports()
        finally:
            self._connection.close()

    def abandon(self) -> None:
        """Let go of the hold, without waiting. The daemon then closes the session."""
        if self._pid == os.getpid():
            self._hold.cancel()
