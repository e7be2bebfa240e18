"""What an operator sees of all sessions: their list, and the audit log."""

import contextlib
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Self

import grpc

from palier import _wire
from palier._connection import Connection, NotRunning, fault
from palier._daemon import connect, connect_or_start, locate
from palier._generated.messages import AuditEvent, SessionInfo
from palier._operation import Request, in_thread
from palier._server import Server
from palier._wire import StrPath


def list_sessions(labels: Mapping[str, str] | None = None, *, server: Server | str | None = None) -> list[SessionInfo]:
    """The open sessions that have all of these labels, oldest first."""
    return _list(labels, server).wait()


async def list_sessions_async(
    labels: Mapping[str, str] | None = None, *, server: Server | str | None = None
) -> list[SessionInfo]:
    """The same as `list_sessions`, as a coroutine."""
    return await _list(labels, server).wait_async()


def _list(labels: Mapping[str, str] | None, server: Server | str | None) -> Request[list[SessionInfo]]:
    place = locate(server)

    def work() -> list[SessionInfo]:
        with contextlib.suppress(NotRunning), contextlib.closing(connect(place)) as connection:
            sessions = [_wire.read(session, SessionInfo) for session in connection.call("ListSessions", {}).sessions]
            return [session for session in sessions if (labels or {}).items() <= session.labels.items()]
        return []

    return in_thread(work)


def read_log(
    *,
    after_id: int = 0,
    follow: bool = False,
    last: int | None = None,
    session_id: str | None = None,
    call_id: str | None = None,
    workspace: str | None = None,
    agent: str | None = None,
    outcome: str | None = None,
    since_us: int | None = None,
    until_us: int | None = None,
    server: Server | str | None = None,
    executable: StrPath = "palier",
) -> "LogStream":
    """The audit log's events, oldest first, for `for` or `async for`. Much of their text comes from an agent.

    Args:
        after_id: Only events with a greater id. To resume, give the `cursor` of an earlier stream.
        follow: Go on giving events as they happen.
        last: Start with the newest so many of the events that match.
        session_id: Only sessions whose ids start with this.
        call_id: Only this call.
        workspace: Only this workspace.
        agent: Only this agent.
        outcome: Only this outcome.
        since_us: From this time on, in microseconds since 1970.
        until_us: Before this time.
        server: A remote daemon, as for a session.
        executable: The program that is started if no local daemon runs.
    """
    fields = {"after_id": after_id, "follow": follow, "last": last, "since_us": since_us, "until_us": until_us}
    filters = {"session_id": session_id, "call_id": call_id, "workspace": workspace, "agent": agent, "outcome": outcome}
    return LogStream({**fields, **filters}, server, executable)


class LogStream:
    """Events of the audit log, to be read once. Leaving the loop or the block ends the stream."""

    def __init__(self, fields: dict[str, Any], server: Server | str | None, executable: StrPath) -> None:
        self._fields = fields
        self._place = locate(server)
        self._executable = executable
        self._lock = threading.Lock()
        self._cancelled = False
        self._connection: Connection | None = None
        self._replies: Any = None
        self.cursor: int = fields["after_id"]
        """The `after_id` with which to get what comes after the last event that this stream gave."""

    def cancel(self) -> None:
        """End the stream. Any thread may call this."""
        with self._lock:
            self._cancelled = True
        if self._connection:
            self._connection.close()

    def __iter__(self) -> Iterator[AuditEvent]:
        with self:
            while events := self._next():
                yield from self._give(events)

    async def __aiter__(self) -> AsyncIterator[AuditEvent]:
        with self:
            while events := await in_thread(self._next).wait_async():
                for event in self._give(events):
                    yield event

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def _give(self, events: Any) -> Iterator[AuditEvent]:
        for event in events:
            if not self._cancelled:
                self.cursor = event.id
                yield _wire.read(event, AuditEvent)

    def _next(self) -> Any:
        try:
            if self._replies is None:
                self._replies = self._start()
            reply = next(self._replies, None)
        except Exception as error:
            if self._cancelled:
                return None
            if isinstance(error, grpc.RpcError):
                raise fault(error) from None
            raise
        return reply.events if reply else None

    def _start(self) -> Any:
        connection = connect_or_start(self._place, self._executable)
        with self._lock:
            self._connection = connection
            if self._cancelled:
                connection.close()
        if self._fields["last"] == 0:
            # "From now on" becomes a cursor, or a stream that is resumed would skip what happened meanwhile.
            for reply in connection.start("ReadLog", {"last": 1}):
                self.cursor = max(self.cursor, reply.events[-1].id)
            self._fields |= {"after_id": self.cursor, "last": None}
        return connection.start("ReadLog", self._fields)
