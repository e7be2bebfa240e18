"""A command's output, as it comes."""

import abc
import codecs
import dataclasses
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Literal, Self

from palier import _wire
from palier._generated.messages import CLASSES, BashOutput, CallProgress, CallStarted, CallWaiting, Job
from palier._link import Link
from palier._operation import in_thread
from palier.errors import DaemonError, PalierError


@dataclasses.dataclass(frozen=True)
class Chunk:
    """A piece of a command's output."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    """The exact bytes."""
    text: str
    """The same as UTF-8, less `env_from` secrets. A character or a secret that chunks share comes with the last."""
    redacted: bytes = dataclasses.field(default=b"", compare=False, repr=False)
    """The bytes from which `text` was decoded."""


Event = Chunk | CallWaiting | CallProgress | CallStarted


class BaseStream(abc.ABC):
    """What a command's stream and a job's have in common."""

    def __init__(self, link: Link, replies: Any, owner: object) -> None:
        self._link = link
        self._owner = owner  # A session that is collected closes.
        self._replies = replies
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        self._result: Any = None
        self._cancelled = False

    def cancel(self) -> None:
        """End a command or withdraw its prompt, or stop following a job. Any thread may call this."""
        self._cancelled = True
        self._replies.cancel()

    def events(self) -> Iterator[Event]:
        """The chunks, and the steps before them: a wait for a person or a checkpoint, and the start."""
        try:
            while event := self._next():
                yield event
        finally:
            self.cancel()

    async def events_async(self) -> AsyncIterator[Event]:
        """The same as `events`, for `async for`."""
        try:
            while event := await in_thread(self._next).wait_async():
                yield event
        finally:
            self.cancel()

    def __iter__(self) -> Iterator[Chunk]:
        return (event for event in self.events() if isinstance(event, Chunk))

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return (event async for event in self.events_async() if isinstance(event, Chunk))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()

    def _next(self) -> Event | None:
        while self._result is None:
            with self._link.faults(may_miss=True):
                reply = self._receive()
            if reply is None:
                return None
            if event := self._read(reply):
                return event
        return self._unfinished("stdout") or self._unfinished("stderr")

    @abc.abstractmethod
    def _read(self, reply: Any) -> Event | None:
        """The reply's event, if it has one. The last reply sets the result."""

    def _chunk(self, stream: Literal["stdout", "stderr"], data: bytes, redacted: bytes) -> Chunk:
        return Chunk(stream, data, self._decoders[stream].decode(redacted), redacted)

    def _receive(self) -> Any:
        try:
            return next(self._replies)
        except StopIteration:
            raise DaemonError("the daemon sent no result") from None
        except Exception:
            if self._cancelled:
                return None
            raise

    def _unfinished(self, stream: Literal["stdout", "stderr"]) -> Chunk | None:
        """Stands for a character that the output ended in the middle of."""
        text = self._decoders[stream].decode(b"", final=True)
        return Chunk(stream, b"", text) if text else None


class Stream(BaseStream):
    """A running command. Use it with `with` and `for`, or with `async with` and `async for`.

    Iterating gives its chunks, and raises if the call is refused. Leaving the loop or the block early ends the command.
    """

    def __init__(self, link: Link, arguments: Mapping[str, Any], owner: object) -> None:
        super().__init__(link, link.start("InvokeStream", {"call": {"bash": arguments}}), owner)
        self._breaks_at_start = 0

    @property
    def missed_output(self) -> bool:
        """Whether a remote connection broke while the command ran. The chunks then stop short, but not `result`."""
        return self._link.is_remote and bool(self._replies.breaks > self._breaks_at_start)

    @property
    def result(self) -> BashOutput:
        """How the command ended. It is there once the output has been read to its end."""
        if self._result is None:
            raise PalierError(f"the command {'was cancelled' if self._cancelled else 'has output left to read'}")
        return _wire.read_output(self._result, BashOutput)

    def _read(self, reply: Any) -> Event | None:
        match kind := reply.event.WhichOneof("kind"):
            case "stdout" | "stderr":
                data = getattr(reply.event, kind)
                return self._chunk(kind, data, reply.event.redacted if reply.event.HasField("redacted") else data)
            case "waiting" | "started" | "progress":
                if kind == "started" and self._link.is_remote:
                    self._breaks_at_start = self._replies.breaks
                step = getattr(reply.event, kind)
                event: Event = _wire.read(step, CLASSES[step.DESCRIPTOR.name])
                return event
            case "result":
                self._link.check_result(reply.event.result)
                self._result = reply.event.result
                _wire.read_outcome(self._result).check()
        return None


class JobStream(BaseStream):
    """A job's output, to be used as a `Stream` is. Leaving the loop or the block early leaves the job running."""

    def __init__(self, link: Link, job_id: str, offset: int, owner: object) -> None:
        super().__init__(link, link.start("FollowJob", {"job_id": job_id, "offset": offset}), owner)
        self.offset = offset
        """Where to follow again from, to get what comes after the last chunk."""
        self.dropped_bytes = 0
        """How much output has been passed over, because it was no longer kept."""

    @property
    def result(self) -> Job:
        """The job as it ended. It is there once the output has been read to its end."""
        if self._result is None:
            raise PalierError("the job has not been followed to its end")
        return _wire.read(self._result, Job)

    def _read(self, reply: Any) -> Event | None:
        self.dropped_bytes += max(reply.offset - self.offset, 0)
        self.offset = reply.offset
        match kind := reply.WhichOneof("kind"):
            case "stdout" | "stderr":
                data = getattr(reply, kind)
                self.offset += len(data)
                return self._chunk(kind, data, data)
            case "ended":
                self._link.check()
                self._result = reply.ended
        return None
