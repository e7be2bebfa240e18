"""The blocking session and the asynchronous one."""

import asyncio
import contextlib
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from palier import _transfer, _wire
from palier._base import Arguments
from palier._daemon import connect_or_start
from palier._generated.messages import ChangeSet, FileInfo, Job, Port, Replay, Reports, WriteFileOutput
from palier._generated.tools import ToolMethods
from palier._operation import Request, in_thread, operation
from palier._outcome import CallResult, Output
from palier._stream import JobStream
from palier._transfer import Readable, Writable
from palier._wire import StrPath
from palier.errors import InvalidRequest, NotFound, ReplayIncomplete, ReplayRefused

T = TypeVar("T")
Paths = StrPath | Sequence[StrPath] | None


class Methods(ToolMethods):
    """What a session does beside running its tools."""

    @operation
    def call(self, name: str, arguments: Arguments = "{}") -> Request[CallResult]:
        """Run a call as a model wrote it. A refusal or a mistake is a result, whose `text` goes back to the model."""
        return self._call(name, arguments)

    @operation
    def upload(self, path: StrPath, data: bytes | bytearray | memoryview | Readable) -> Request[WriteFileOutput]:
        """Create or replace a file with any bytes, or with the rest of a binary file, under `write_file`'s rules.

        Nothing changes unless all of the bytes arrive.
        """
        return _transfer.upload(self._link, path, data)

    @operation
    def download(self, path: StrPath, *, max_bytes: int | None = None) -> Request[bytes]:
        """A file's bytes, under `read_file`'s rules. More than `max_bytes` raise ToolError, with `too_large`."""
        buffer = io.BytesIO()
        request = _transfer.download(self._link, path, buffer, max_bytes)

        def finish(pending: Any) -> bytes:
            request.finish(pending)
            return buffer.getvalue()

        return Request(request.pending, finish, request.stop)

    @operation
    def download_to(self, path: StrPath, file: Writable, *, max_bytes: int | None = None) -> Request[FileInfo]:
        """Write a file's bytes to a binary file, in constant memory. If this raises, discard what it has written."""
        return _transfer.download(self._link, path, file, max_bytes)

    @operation
    def stat(self, path: StrPath) -> Request[FileInfo]:
        """What is at a path, under `read_file`'s rules. Symbolic links are followed."""
        fields = {"path": _wire.spell(path)}
        return self._link.request("Stat", fields, lambda response: _wire.read_output(response.result, FileInfo))

    @operation
    def jobs(self) -> Request[list[Job]]:
        """The jobs that run and the latest that have ended, oldest first."""
        return self._link.request("ListJobs", {}, lambda response: [_wire.read(job, Job) for job in response.jobs])

    def follow(self, job_id: str, *, offset: int = 0) -> JobStream:
        """A job's output from `offset` on, as far back as it is kept and then as it comes."""
        return JobStream(self._link, job_id, offset, self)

    @operation
    def ports(self) -> Request[list[Port]]:
        """The TCP ports on which this session's commands listen, and those that are published."""
        return self._link.request("ListPorts", {}, lambda response: [_wire.read(port, Port) for port in response.ports])

    @operation
    def publish_port(self, port: int, *, host_port: int | None = None) -> Request[int]:
        """Make a port reachable on the host's loopback until the session closes, and return its number there.

        By default that is the same number, or a free one if that is taken. Nobody is asked.
        """
        fields = {"port": port, "host_port": host_port}
        return self._link.request("PublishPort", fields, lambda response: response.host_port, may_miss=True)

    @operation
    def unpublish_port(self, port: int) -> Request[None]:
        """Take that back, and end the port's connections."""
        return self._link.request("UnpublishPort", {"port": port}, lambda _: None, may_miss=True)

    @operation
    def reports(self) -> Request[Reports]:
        """What this session's subagents could not settle."""
        return self._link.request("ListReports", {}, lambda response: _wire.read(response.reports, Reports))

    @operation
    def close(self) -> Request[Reports]:
        """End the session with its commands, jobs and subagents, and return their reports. Harmless to repeat."""
        return self._close()

    @operation
    def detach(self) -> Request[None]:
        """Stop using an attached or a `detached` session, which goes on with its jobs. `open()` attaches again."""
        return self._detach()

    @operation
    def changes(self, *, limit: int | None = None) -> Request[list[ChangeSet]]:
        """The workspace's change sets, of every session, newest first."""
        fields = {"workspace": self.info.workspace, "limit": limit}
        return self._operate("ListChanges", fields, lambda got: [_wire.read(one, ChangeSet) for one in got.change_sets])

    @operation
    def diff(
        self, id: str | Output | None = None, *, paths: Paths = None, empty_ok: bool = False
    ) -> Request[ChangeSet]:
        """What this session changed, or else the call with that result, or the call, preview or session with that id.

        If nothing changed, a result gives an empty set, and so does this session with `empty_ok`. An id raises.
        """
        return self._diff(id, paths, empty_ok, False, lambda response: _wire.read(response.changes, ChangeSet))

    @operation
    def patch(self, id: str | Output | None = None, *, paths: Paths = None, empty_ok: bool = False) -> Request[bytes]:
        """The same changes as a patch for `git apply`. It has nothing of `.git`, and no file that undo leaves out."""
        return self._diff(id, paths, empty_ok, True, lambda response: response.patch)

    def _diff(
        self, of: str | Output | None, paths: Paths, empty_ok: bool, patch: bool, read: Callable[[Any], T]
    ) -> Request[T]:
        id = of.call_id if isinstance(of, Output) else self.id if of is None else of
        request = self._operate("DiffChanges", {**self._selection(id, paths), "patch": patch}, read)
        # The daemon says the same of an id that changed nothing as of one that is mistyped.
        if not isinstance(of, Output) and not (empty_ok and id == self.id):
            return request

        def finish(pending: Any) -> T:
            with contextlib.suppress(NotFound):
                return request.finish(pending)
            empty = _wire.new("DiffChangesResponse")
            _wire.fill(empty.changes, {"id": id, "workspace": self.info.workspace})
            return read(empty)

        return Request(request.pending, finish)

    @operation
    def undo(
        self, id: str | None = None, *, paths: Paths = None, force: bool = False, dry_run: bool = False
    ) -> Request[Replay]:
        """Take back all that this session changed, or else the call, apply, undo or session with that id.

        Raises ReplayRefused, and changes nothing, if a path has changed since. `force` goes on all the same.
        """
        return self._replay("UndoChanges", self._selection(self.id if id is None else id, paths), force, dry_run)

    @operation
    def apply(self, id: str, *, paths: Paths = None, force: bool = False, dry_run: bool = False) -> Request[Replay]:
        """Bring a preview's or a container's changes into the workspace. This call is the approval: nobody is asked.

        Raises ReplayRefused, and changes nothing, if a path has changed since. `force` goes on all the same.
        """
        return self._replay("ApplyChanges", self._selection(id, paths), force, dry_run)

    @operation
    def drop(self, id: str) -> Request[None]:
        """Forget a preview's or a closed container's changes."""
        return self._operate("DropChanges", self._selection(id, None), lambda _: None)

    def _selection(self, id: str, paths: Paths) -> dict[str, Any]:
        # To the daemon no id means the latest of any session, and no paths mean all. Neither may happen by accident.
        if not id:
            raise InvalidRequest("`id` is empty")
        listed = paths if paths is None or (isinstance(paths, Sequence) and not isinstance(paths, str)) else [paths]
        if listed is not None and not listed:
            raise InvalidRequest("`paths` is empty: leave it out to mean every path")
        spelled = [_wire.spell(path) for path in listed or []]
        return {"selection": {"workspace": self.info.workspace, "id": id, "paths": spelled}}

    def _replay(self, method: str, selection: Mapping[str, Any], force: bool, dry_run: bool) -> Request[Replay]:
        def read(response: Any) -> Replay:
            replay = _wire.read(response.replay, Replay)
            if not replay.done and not dry_run:
                raise ReplayRefused(replay)
            if replay.incomplete:
                raise ReplayIncomplete(replay)
            return replay

        return self._operate(method, {**selection, "force": force, "dry_run": dry_run}, read)

    def _operate(self, method: str, fields: Mapping[str, Any], read: Callable[[Any], T]) -> Request[T]:
        """Changes outlast their session, so these methods have a connection of their own."""

        def work() -> T:
            with contextlib.closing(connect_or_start(self._place, self._executable)) as connection:
                return read(connection.call(method, fields))

        return in_thread(work)


class Session(Methods):
    """An agent at work in a workspace. Its methods block, and any thread may call them.

    ```
    with palier.Session("security-auditor") as session:
        print(session.grep("password").matches)
    ```
    """

    def open(self) -> Self:
        """Open the session, unless it is open. After it was closed or lost, this opens a new one in its place."""
        opening = self._open(None)
        try:
            opening.wait()
        except BaseException:
            self._give_up(opening)
            raise
        return self

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self._leave().wait()


class AsyncSession(Methods):
    """A `Session` whose methods are coroutines. Cancelling one ends its command, or withdraws its prompt."""

    _is_async = True

    async def open(self) -> Self:
        """Open the session, unless it is open. After it was closed or lost, this opens a new one in its place."""
        opening = self._open(asyncio.get_running_loop())
        try:
            await opening.wait_async()
        except BaseException:
            self._give_up(opening)
            raise
        return self

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self._leave().wait_async()
