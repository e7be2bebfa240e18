"""A connection over mutual TLS, which may break. What is safe to send again is sent again."""

import contextlib
import math
import re
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Mapping
from concurrent import futures
from typing import Any, Self

import grpc

from palier import _tracing
from palier._connection import METHODS, OPTIONS, SOCKETS, Connection, encode, fault
from palier._operation import in_thread
from palier._server import REFUSED, Remote
from palier.errors import ConnectionBroken, DaemonError, InvalidRequest, PalierError, Refused

# How long the daemon keeps a session whose hold has broken, unless its config says otherwise.
LINGER_SECONDS = 60
RESEND_SECONDS = 15
# A held session closes by itself, so its client need not wait long to close it.
CLOSE_SECONDS = 2
PAUSE_SECONDS = 0.1
REDIAL_SECONDS = 0.5
# A request that lasted this long had a connection that worked, so its end is a new break.
STEADY_SECONDS = 2
REMOTE_OPTIONS = [
    *OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    # Pings find a connection that has died without a word.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 10_000),
]
# The daemon runs these once, however often it gets their id.
CALLS = {"Invoke", "InvokeStream"}
QUERIES = {"DescribeSession", "ListTools", "ListJobs", "ListReports", "ListPorts", "ListSessions", "ListChanges"}
# The methods that may be sent twice, and for how many seconds after a break. Any other is sent again only if it has
# never left this process.
REPEATABLE = {
    **dict.fromkeys([*CALLS, *QUERIES, "Stat", "DiffChanges", "FollowJob", "ReadLog", "AnswerPrompt"], RESEND_SECONDS),
    **dict.fromkeys(["HoldSession", "CancelCall"], LINGER_SECONDS),
    "WatchPrompts": math.inf,
    "CloseSession": CLOSE_SECONDS,
}
# gRPC tells these cases apart only by its words.
NEVER_SENT = re.compile("failed to connect to all addresses|DNS resolution failed|errors resolving|empty address list")
CUT_OFF = re.compile("Stream removed|RST_STREAM|Socket closed|GOAWAY")
DAEMONS_OWN = ("the daemon is stopping", "the daemon cannot start", "nothing was done", "the session's ports")


def is_broken(error: grpc.RpcError) -> bool:
    """Whether the status comes from the connection, and not from the daemon."""
    code, details = error.code(), error.details() or ""
    if code == grpc.StatusCode.UNAVAILABLE:
        return not details.startswith(DAEMONS_OWN)
    vague = (grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL, grpc.StatusCode.CANCELLED)
    return code in vague and bool(CUT_OFF.search(details))


def interrupted(cause: str) -> ConnectionBroken:
    return ConnectionBroken(
        f"the connection to the daemon broke during the call, and its result cannot be had ({cause}). "
        "The call may or may not have run: `palier log` tells"
    )


class RemoteConnection(Connection):
    """Both of a remote daemon's services. Its requests raise this package's errors when the connection is at fault."""

    is_remote = True
    max_request_bytes = 16 << 20

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self.has_connected = False
        """Until it has, a failure to connect is more likely a wrong setting than an outage, and is raised at once."""
        self.watch: Resumable | None = None
        """The stream of prompts. While that is broken a call waits, since it would find no approver."""
        self.calls: set[Resumable] = set()
        """The calls that have no result, and whose cancellation the daemon has not confirmed."""
        self._lock = threading.RLock()
        self._closed = False
        # A channel that was replaced may still carry streams. It closes itself once nothing refers to it.
        self._in_use = weakref.WeakKeyDictionary[Any, grpc.Channel]()
        self._dial()

    def _dial(self) -> None:
        self._dialled_at = time.monotonic()
        credentials = grpc.ssl_channel_credentials(*self.remote.read_credentials())
        self._channel = grpc.secure_channel(f"dns:///{self.remote.address}", credentials, REMOTE_OPTIONS)
        self._channels = dict.fromkeys(SOCKETS, self._channel)

    def redial(self, failed: Any) -> None:
        """Start afresh after a failure to connect. A pod may have a new address, and a certificate be renewed.

        Left to itself, an older gRPC also makes no headway while no request waits for the connection.
        """
        # The files may be in the middle of being replaced.
        with self._lock, contextlib.suppress(InvalidRequest):
            self._in_use.pop(failed, None)
            if not self._closed and time.monotonic() - self._dialled_at > REDIAL_SECONDS:
                self._dial()

    def send(self, name: str, data: bytes | Iterable[bytes], metadata: _tracing.Metadata) -> Any:
        with self._lock:
            attempt = super().send(name, data, metadata)
            self._in_use[attempt] = self._channel
        return attempt

    def start(self, name: str, fields: Mapping[str, Any]) -> Any:
        request = Resumable(self, name, fields)
        return request if METHODS[name].server_streaming else Response(request)

    def close(self) -> None:
        # Closing the channel would leave these running.
        futures.wait([call.cancel() for call in self.calls.copy()], CLOSE_SECONDS)
        with self._lock:
            self._closed = True
            channels = {self._channel, *self._in_use.values()}
        for channel in channels:
            channel.close()


class Resumable:
    """One request and its replies, across any number of connections."""

    def __init__(self, connection: RemoteConnection, name: str, fields: Mapping[str, Any]) -> None:
        self._connection = connection
        self._name = name
        self._fields = dict(fields)
        self._id = uuid.uuid4().hex
        self._metadata = _tracing.metadata() + ((("palier-request-id", self._id),) if name in CALLS else ())
        # A finalizer may cancel this request on the thread that is sending it.
        self._lock = threading.RLock()
        self._cancelled = threading.Event()
        self._cancellation: futures.Future[None] = futures.Future()
        self._deadline: float | None = None
        self._attempt: Any = None
        self._sent_at = 0.0
        self.breaks = 0
        """How often the connection has broken after the request may have reached the daemon."""
        self.is_resuming = False
        """Whether the request has broken, and has neither had a reply since nor ended."""
        if self._may_send():
            self._send()
        else:
            encode(name, self._fields, connection.max_request_bytes)  # So that a mistake shows now.
        if name in CALLS:
            connection.calls.add(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        """The next reply. A method that is not a stream has one."""
        try:
            reply = self._receive()
        except Exception:
            if not self._cancelled.is_set():
                self._connection.calls.discard(self)
            raise
        finally:
            self.is_resuming = False
        self._connection.has_connected, self._deadline = True, None
        match self._name:
            case "FollowJob":
                self._fields["offset"] = reply.offset + len(reply.stdout or reply.stderr)
            case "ReadLog" if reply.events:
                self._fields |= {"after_id": reply.events[-1].id, "last": None}
            case "Invoke" | "InvokeStream" if self._name == "Invoke" or reply.event.HasField("result"):
                self._connection.calls.discard(self)
        return reply

    def cancel(self) -> futures.Future[None]:
        """Stop waiting, and end a call that has no result yet. The future is done once the daemon has been told."""
        with self._lock:
            if self._cancelled.is_set():
                return self._cancellation
            self._cancelled.set()
            attempt = self._attempt
        if attempt:
            attempt.cancel()

        def confirm(_: object = None) -> None:
            self._connection.calls.discard(self)
            self._cancellation.set_result(None)

        # The connection may be closed, and an interpreter that is exiting starts no thread.
        with contextlib.suppress(DaemonError, RuntimeError):
            if self in self._connection.calls:
                which = {"session_id": self._fields["session_id"], "request_id": self._id}
                self._connection.start("CancelCall", which).add_done_callback(confirm)
                return self._cancellation
        confirm()
        return self._cancellation

    def _may_send(self) -> bool:
        watch = self._connection.watch
        # An upload is among these through the DescribeSession that goes before it.
        return self._name not in (*CALLS, "Download", "DescribeSession") or watch is None or not watch.is_resuming

    def _send(self) -> None:
        data = encode(self._name, self._fields, self._connection.max_request_bytes)
        with self._lock:
            if self._cancelled.is_set():
                raise grpc.FutureCancelledError
            self._attempt, self._sent_at = self._connection.send(self._name, data, self._metadata), time.monotonic()

    def _receive(self) -> Any:
        while True:
            while self._attempt is None:
                if self._may_send():
                    self._send()
                else:
                    self._pause("the stream of prompts is broken")
            try:
                return next(self._attempt) if METHODS[self._name].server_streaming else self._attempt.result()
            except grpc.RpcError as error:
                if self._cancelled.is_set():
                    raise
                if not is_broken(error):
                    self._raise_status(error)
                    raise
                self._recover(error.details() or "")

    def _raise_status(self, error: grpc.RpcError) -> None:
        """Raise where the daemon's own words would mislead."""
        details = error.details() or ""
        # No refusal of a repeat may read as if the call had not run.
        if self.breaks and self._name in CALLS:
            raise interrupted(details) from fault(error)
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            raise DaemonError(f"{details}, so the request did not start") from None
        is_operators = METHODS[self._name].containing_service.name == "OperatorService"
        if is_operators and error.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise Refused(
                f"{details}. Approvals, changes, ports, the log and the list of sessions need a certificate from the "
                f"daemon's `operator_ca`, and this client has {self._connection.remote.certificate}"
            ) from None

    def _recover(self, details: str) -> None:
        """Return when the request is to be sent again."""
        failed, self._attempt, self.is_resuming = self._attempt, None, True
        if NEVER_SENT.search(details):
            if not self._connection.has_connected:
                raise self._give_up(details) from None
            self._connection.redial(failed)
        else:
            # gRPC may take a connection as made before the daemon has judged the certificate.
            if not self._connection.has_connected and (self._connection.remote.diagnose() or "").startswith(REFUSED):
                raise self._give_up(details) from None
            self._connection.has_connected = True
            self.breaks += 1
            if time.monotonic() - self._sent_at > STEADY_SECONDS:
                self._deadline = None
            if self._name not in REPEATABLE:
                raise self._give_up(details) from None
        self._pause(details)

    def _pause(self, details: str) -> None:
        self._deadline = self._deadline or time.monotonic() + REPEATABLE.get(self._name, RESEND_SECONDS)
        if time.monotonic() > self._deadline:
            raise self._give_up(details) from None
        if self._cancelled.wait(PAUSE_SECONDS):
            raise grpc.FutureCancelledError

    def _give_up(self, details: str) -> PalierError:
        if self.breaks and (self._name in CALLS or self._name not in REPEATABLE):
            return interrupted(details)
        remote = self._connection.remote
        return DaemonError(f"cannot connect to the daemon at {remote.address}: {remote.diagnose() or details}")


class Response(futures.Future[Any]):
    """The one reply to a request, as gRPC's own future would give it."""

    def __init__(self, request: Resumable) -> None:
        super().__init__()
        self._request = request
        self.set_running_or_notify_cancel()
        in_thread(self._wait)

    def _wait(self) -> None:
        try:
            self.set_result(next(self._request))
        except Exception as error:
            self.set_exception(error)

    def cancel(self) -> bool:
        self._request.cancel()
        return False
