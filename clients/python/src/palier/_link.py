"""One open session on the daemon."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import grpc

from palier import _tracing, _wire
from palier._approver import Approver, Callbacks, logger
from palier._connection import Connection, fault
from palier._generated.messages import Reports, SessionInfo, ToolDefinition
from palier._operation import Request, in_thread
from palier._remote import RemoteConnection, interrupted, is_broken
from palier.errors import ConnectionBroken, DaemonError, NotFound, PalierError, SessionClosed, SessionLost

T = TypeVar("T")

# How long a failed call waits to learn whether its session ended too. The two come by different streams.
LOSS_SECONDS = 1
# A command that a signal ended has this exit code, plus the number of the signal.
SIGNALLED = 128


def close_session(connection: Connection, id: str) -> Reports:
    """Close a session, and wait until its commands have ended. One that is gone has no reports."""
    try:
        return _wire.read(connection.call("CloseSession", {"session_id": id}).reports, Reports)
    except PalierError as error:
        if connection.is_remote and not isinstance(error, NotFound):
            logger.warning("session %s may still be open: %s", id, error)
    return Reports()


def _ended_by_itself(result: Any) -> bool:
    """Whether the end of its session cannot be what ended a call."""
    outcome = _wire.read_outcome(result)
    return outcome.ok and (outcome.output.get("exit_code") or result.bash.exit_code) <= SIGNALLED


class Link:
    """Uses a session. If it also holds it, the daemon closes the session when this process dies."""

    def __init__(self, connection: Connection, session: Any, callbacks: Callbacks, *, hold: bool) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._closed = False
        self._ended = threading.Event()
        self._hold: Any = None
        self._watch: Any = None
        self.is_detached = False
        self.is_remote = connection.is_remote
        self.info = _wire.read(session, SessionInfo)
        self._id = {"session_id": self.info.id}
        with self.faults():
            if hold:
                self._hold = held = connection.start("HoldSession", self._id)
                next(held, None)
                if self.is_remote:
                    # Reading the stream is what holds the session again after a break.
                    held = in_thread(functools.partial(list, held)).pending
                held.add_done_callback(lambda _, ended=self._ended: ended.set())
            self.tools = [_wire.read(tool, ToolDefinition) for tool in connection.call("ListTools", self._id).tools]
            if callbacks.on_approval or callbacks.on_question:
                self._watch = watch = Approver(connection, self.info.id, callbacks).attach()
                if isinstance(connection, RemoteConnection):
                    connection.watch = watch
                if hold:
                    held.add_done_callback(lambda _: watch.cancel())

    @property
    def is_open(self) -> bool:
        return not self._closed and not self._ended.is_set() and self._pid == os.getpid()

    def check(self) -> None:
        """Raise unless the session is open."""
        if self._pid != os.getpid():
            raise SessionClosed("the session belongs to the process that opened it, and this is a fork of it")
        if self.is_detached:
            raise SessionClosed("this program has detached from the session: call open() to attach again")
        if self._closed:
            raise SessionClosed("the session is closed")
        if self._ended.is_set():
            raise self._lost()

    def check_result(self, result: Any) -> None:
        """Raise if the session has ended: a command that its end killed must not pass for one that failed."""
        # A remote daemon that is stopping lets calls finish, and closes their sessions right after.
        if not (self.is_remote and result is not None and _ended_by_itself(result)):
            self.check()

    def is_alive(self) -> bool:
        """Whether the session is open. A remote daemon is asked, since the hold may not have found out yet."""
        if self.is_open and self.is_remote:
            with contextlib.suppress(SessionLost):
                self.reach()
        return self.is_open

    def reach(self) -> None:
        """Wait until a connection that has broken works again."""
        self.request("DescribeSession", {}, lambda _: None).wait()

    def _lost(self) -> SessionLost:
        stopped = "stopped, restarted or stayed out of reach" if self.is_remote else "stopped or restarted"
        return SessionLost(
            f"session {self.info.id} was lost: the daemon {stopped}, or the session was closed from "
            "outside. Its commands and jobs have ended, and its approvals are gone. Call open() for a new one"
        )

    @contextlib.contextmanager
    def faults(self, *, may_miss: bool = False) -> Iterator[None]:
        """Turn gRPC's errors into this package's. With `may_miss`, what is not found may be a job or a port."""
        try:
            yield
        except (grpc.RpcError, grpc.FutureCancelledError, DaemonError) as error:
            # That a call may have run matters more than that its session is gone.
            if isinstance(error, ConnectionBroken) and not self._closed:
                if isinstance(error.__cause__, NotFound):
                    self._ended.set()
                raise
            self.check()
            if not isinstance(error, grpc.RpcError):
                raise
            # Only an upload's status comes here like this. The session may well outlast it.
            if self.is_remote and is_broken(error):
                raise interrupted(error.details() or "") from None
            problem = fault(error)
            if isinstance(problem, NotFound):
                is_lost = not may_miss or self._is_gone()
            elif error.code() == grpc.StatusCode.UNAVAILABLE:
                is_lost = not self.is_remote
            elif isinstance(problem, DaemonError):
                is_lost = self._ended.wait(LOSS_SECONDS) if self._hold else self._is_gone()
            else:
                is_lost = False
            if is_lost:
                self._ended.set()
                self.check()
            raise problem from None

    def _is_gone(self) -> bool:
        try:
            self._connection.call("DescribeSession", self._id)
        except PalierError as error:
            return not self.is_remote or isinstance(error, NotFound)
        return False

    def start(self, method: str, fields: Mapping[str, Any]) -> Any:
        self.check()
        with self.faults():
            return self._connection.start(method, {**self._id, **fields})

    def send(self, method: str, requests: Iterable[bytes]) -> Any:
        self.check()
        with self.faults():
            return self._connection.send(method, requests, _tracing.metadata())

    def request(
        self, method: str, fields: Mapping[str, Any], read: Callable[[Any], T], *, may_miss: bool = False
    ) -> Request[T]:
        return self.response(self.start(method, fields), read, may_miss=may_miss)

    def response(self, started: Any, read: Callable[[Any], T], *, may_miss: bool = False) -> Request[T]:
        def finish(pending: Any) -> T:
            with self.faults(may_miss=may_miss):
                response = pending.result()
            self.check_result(getattr(response, "result", None))
            return read(response)

        return Request(started, finish)

    def close(self) -> Reports:
        if self._closed or self._pid != os.getpid():
            return Reports()
        self._closed = True
        try:
            return Reports() if self._ended.is_set() else close_session(self._connection, self.info.id)
        finally:
            self._connection.close()

    def detach(self) -> None:
        """Leave a session that is not held, and cancel this process's calls in it."""
        if not self._closed and self._pid == os.getpid():
            self.is_detached = not self._ended.is_set()
            self._closed = True
            self._connection.close()

    def abandon(self) -> None:
        """Let go without waiting. If the session was held, the daemon then closes it."""
        if self._pid == os.getpid() and (stream := self._hold or self._watch):
            stream.cancel()
