"""The blocking session and the asynchronous one."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from palier import _wire
from palier._base import Arguments
from palier._daemon import connect_or_start
from palier._generated.messages import ChangeSet, Replay, Reports
from palier._generated.tools import ToolMethods
from palier._operation import Request, in_thread, operation
from palier._outcome import CallResult
from palier._wire import StrPath
from palier.errors import InvalidRequest, ReplayIncomplete, ReplayRefused

T = TypeVar("T")
Paths = StrPath | Sequence[StrPath] | None


class Methods(ToolMethods):
    """What a session does beside running its tools."""

    @operation
    def call(self, name: str, arguments: Arguments = "{}") -> Request[CallResult]:
        """Run a call as a model wrote it. A refusal or a mistake is a result, whose `text` goes back to the model."""
        return self._call(name, arguments)

    @operation
    def reports(self) -> Request[Reports]:
        """What this session's subagents could not settle."""
        return self._link.request("ListReports", {}, lambda response: _wire.read(response.reports, Reports))

    @operation
    def close(self) -> Request[Reports]:
        """End the session with its commands, jobs and subagents, and return their reports. Harmless to repeat."""
        return self._close()

    @operation
    def changes(self, *, limit: int | None = None) -> Request[list[ChangeSet]]:
        """The workspace's change sets, of every session, newest first."""
        fields = {"workspace": self.info.workspace, "limit": limit}
        return self._operate("ListChanges", fields, lambda got: [_wire.read(one, ChangeSet) for one in got.change_sets])

    @operation
    def diff(self, id: str | None = None, *, paths: Paths = None) -> Request[ChangeSet]:
        """What this session changed, or else the call, preview, undo or session with that id."""
        fields = self._selection(self.id if id is None else id, paths)
        return self._operate("DiffChanges", fields, lambda response: _wire.read(response.changes, ChangeSet))

    @operation
    def patch(self, id: str | None = None, *, paths: Paths = None) -> Request[bytes]:
        """The same changes as a patch for `git apply`. It has nothing of `.git`, and no file that undo leaves out."""
        fields = {**self._selection(self.id if id is None else id, paths), "patch": True}
        return self._operate("DiffChanges", fields, lambda response: response.patch)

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
            with contextlib.closing(connect_or_start(self._dirs, self._executable)) as connection:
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
        self._close().wait()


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
        await self._close().wait_async()
