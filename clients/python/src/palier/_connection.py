"""gRPC channels over the daemon's two sockets."""

import os
import socket
import struct
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import grpc

from palier import _tracing, _wire
from palier.errors import DaemonError, InvalidRequest, LimitExceeded, NotFound, PalierError, Refused

MAX_REQUEST_BYTES = 64 << 20
SOCKETS = {"AgentService": "agent@palier.sock", "OperatorService": "operator@palier.sock"}
OPTIONS = [
    # A prompt can hold a diff of two files that each filled a request.
    ("grpc.max_receive_message_length", 4 * MAX_REQUEST_BYTES),
    # An error's text travels as metadata.
    ("grpc.max_metadata_size", 1 << 20),
    # A target names a descriptor, whose number may later stand for another directory.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
]
METHODS = {
    method.name: method for name in SOCKETS for method in _wire.POOL.FindServiceByName(f"palier.v1.{name}").methods
}
FAULTS: dict[grpc.StatusCode, type[PalierError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequest,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.PERMISSION_DENIED: Refused,
    grpc.StatusCode.FAILED_PRECONDITION: Refused,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitExceeded,
    grpc.StatusCode.OUT_OF_RANGE: LimitExceeded,
}


class NotRunning(DaemonError):
    """Nothing listens on the sockets."""


class Connection:
    """Both of the daemon's services.

    The sockets are reached through a descriptor of their directory. So a path of any length and spelling works, and
    gRPC connects to the place that was checked.
    """

    is_remote = False
    max_request_bytes = MAX_REQUEST_BYTES

    def __init__(self, runtime: Path) -> None:
        path = runtime
        try:
            directory = os.open(runtime, os.O_PATH | os.O_DIRECTORY)
            self._release = weakref.finalize(self, os.close, directory)
            for name in SOCKETS.values():
                path = runtime / name
                _check_peer(f"/proc/self/fd/{directory}/{name}")
        except (FileNotFoundError, ConnectionRefusedError):
            raise NotRunning("no daemon is running: start one with `palier serve`") from None
        except OSError as error:
            raise DaemonError(f"cannot connect to {path}: {error.strerror or error}") from None
        self._channels = {
            service: grpc.insecure_channel(f"unix:/proc/self/fd/{directory}/{name}", OPTIONS)
            for service, name in SOCKETS.items()
        }

    def start(self, name: str, fields: Mapping[str, Any]) -> Any:
        """Start a method. What it returns is a `grpc.Future`, and for a stream also an iterator of its messages."""
        return self.send(name, encode(name, fields), _tracing.metadata())

    def send(self, name: str, data: bytes | Iterable[bytes], metadata: _tracing.Metadata) -> Any:
        """Start a method with its encoded request, or with a series of them if it takes a stream."""
        method = METHODS[name]
        service = method.containing_service
        channel, path = self._channels[service.name], f"/{service.full_name}/{name}"
        parse = _wire.message_class(method.output_type).FromString
        call: Any
        try:
            if not isinstance(data, bytes):
                call, data = channel.stream_unary(path, response_deserializer=parse).future, iter(data)
            elif method.server_streaming:
                call = channel.unary_stream(path, response_deserializer=parse)
            else:
                call = channel.unary_unary(path, response_deserializer=parse).future
            return call(data, metadata=metadata)
        except ValueError as error:
            raise DaemonError("the connection to the daemon is closed") from error

    def call(self, name: str, fields: Mapping[str, Any]) -> Any:
        """Run a method, and wait for its response."""
        pending = self.start(name, fields)
        try:
            return pending.result()
        except grpc.RpcError as error:
            raise fault(error) from None
        finally:
            pending.cancel()

    def close(self) -> None:
        """Cancel all that is in flight."""
        for channel in self._channels.values():
            channel.close()
        self._release()


def encode(method: str, fields: Mapping[str, Any], max_bytes: int = MAX_REQUEST_BYTES) -> bytes:
    """A method's request."""
    request = _wire.message_class(METHODS[method].input_type)()
    _wire.fill(request, fields)
    data: bytes = request.SerializeToString()
    if len(data) > max_bytes:
        raise LimitExceeded(f"the request has {len(data)} bytes, and the limit is {max_bytes >> 20} MiB")
    return data


def _listener(address: str) -> int:
    """The uid of the process that listens on a socket."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(address)
        credentials = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


def _check_peer(address: str) -> None:
    """A client sends its whole environment, so it must know who listens."""
    uid, own = _listener(address), os.geteuid()
    # For a system service systemd listens, as root, and gives the socket's file to the user.
    if uid != own and not (uid == 0 and os.stat(address).st_uid == own):
        raise PermissionError(f"it is served by another user (uid {uid})")


def fault(error: grpc.RpcError) -> PalierError:
    """The exception for a gRPC status, in the daemon's words."""
    code, details = error.code(), error.details() or ""
    if code == grpc.StatusCode.UNAVAILABLE:
        return DaemonError(f"the connection to the daemon was lost ({details})")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return DaemonError(f"the daemon is older than this client: upgrade it, and restart it. {details}".strip())
    return FAULTS.get(code, DaemonError)(details)
