"""Moves a file's bytes to and from a session, a piece at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Protocol, TypeVar

from palier import _wire
from palier._connection import encode
from palier._generated.messages import FileInfo, WriteFileOutput
from palier._link import Link
from palier._operation import Request, in_thread
from palier._wire import StrPath
from palier.errors import DaemonError, InvalidRequest, PalierError, ToolError

T = TypeVar("T")

PIECE_BYTES = 1 << 20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def upload(link: Link, path: StrPath, data: bytes | bytearray | memoryview | Readable) -> Request[WriteFileOutput]:
    if not isinstance(data, bytes | bytearray | memoryview) and not hasattr(data, "read"):
        raise InvalidRequest(f"`data` must be bytes or a binary file, not {type(data).__name__}")
    start = encode("Upload", {"start": {"session_id": link.info.id, "path": _wire.spell(path)}})
    failures: list[Exception] = []

    # gRPC runs this on a thread of its own, and takes each piece only once the one before has been sent.
    def requests() -> Iterator[bytes]:
        yield start
        try:
            for piece in _pieces(data):
                yield encode("Upload", {"data": piece})
        except Exception as error:
            # With no `end`, the daemon changes nothing.
            failures.append(error)
        else:
            yield encode("Upload", {"end": True})

    def send() -> Request[WriteFileOutput]:
        return link.response(
            link.send("Upload", requests()), lambda got: _wire.read_output(got.result, WriteFileOutput)
        )

    sent = _once_connected(link, send) if link.is_remote else send()

    def finish(pending: object) -> WriteFileOutput:
        try:
            return sent.finish(pending)
        except PalierError:
            if not failures:
                raise
        raise failures[0]

    return Request(sent.pending, finish, sent.stop)


def _once_connected(link: Link, send: Callable[[], Request[T]]) -> Request[T]:
    """An upload cannot be sent twice, so it waits for a connection that is known to work."""
    stopped: Future[None] = Future()

    def work() -> T:
        link.reach()
        if stopped.done():
            raise CancelledError
        sent = send()
        stopped.add_done_callback(lambda _: sent.pending.cancel())
        return sent.wait()

    link.check()
    return in_thread(work, stopped.cancel)


def _pieces(data: bytes | bytearray | memoryview | Readable) -> Iterator[bytes]:
    if isinstance(data, bytes | bytearray | memoryview):
        view = memoryview(data).cast("B") if data else memoryview(b"")
        for start in range(0, len(view), PIECE_BYTES):
            yield bytes(view[start : start + PIECE_BYTES])
        return
    while (piece := data.read(PIECE_BYTES)) != b"":
        # A file that does not block gives None, which must not pass for its end.
        if not isinstance(piece, bytes | bytearray):
            raise InvalidRequest(f"`data` must be a blocking binary file, but reading it gave {type(piece).__name__}")
        yield bytes(piece)


def download(link: Link, path: StrPath, file: Writable, max_bytes: int | None) -> Request[FileInfo]:
    replies = link.start("Download", {"path": _wire.spell(path)})

    def work() -> FileInfo:
        size = 0
        with link.faults():
            for reply in replies:
                if reply.HasField("result"):
                    return _wire.read_output(reply.result, FileInfo)
                size += len(piece := reply.data)
                if max_bytes is not None and size > max_bytes:
                    raise ToolError(f"{_wire.spell(path)} has more than {max_bytes} bytes", error_code="too_large")
                _write_all(file, piece)
        raise DaemonError("the daemon sent no result")

    return in_thread(work, replies.cancel)


def _write_all(file: Writable, piece: bytes) -> None:
    # A file with no buffer may take only a part.
    while piece:
        written = file.write(piece)
        piece = piece[written:] if isinstance(written, int) else b""
