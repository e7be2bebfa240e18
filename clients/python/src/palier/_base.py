"""A session's description and lifetime, which are the same whether it blocks or not."""

import asyncio
import contextlib
import json
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from palier import _wire
from palier._approver import Callbacks, logger
from palier._connection import Connection
from palier._daemon import Dirs, connect, connect_or_start, locate
from palier._generated.messages import Reports, SessionInfo, ToolDefinition
from palier._link import Link, close_session
from palier._operation import Request, in_thread
from palier._outcome import CallResult
from palier._prompts import ApprovalCallback, QuestionCallback
from palier._server import Remote, Server
from palier._stream import Stream
from palier._wire import OutputT, StrPath
from palier.errors import InvalidRequest, LimitExceeded, NotFound, PalierError, SessionClosed

Arguments = str | Mapping[str, Any]


class BaseSession:
    """What `Session` and `AsyncSession` have in common."""

    _is_async: ClassVar[bool] = False

    def __init__(
        self,
        agent: StrPath | None = None,
        workspace: StrPath | None = None,
        *,
        toml: str | None = None,
        on_approval: ApprovalCallback | None = None,
        on_question: QuestionCallback | None = None,
        parent: "BaseSession | str | None" = None,
        environment: Mapping[str, str] | None = None,
        executable: StrPath = "palier",
        detached: bool = False,
        idle_timeout_seconds: int | None = None,
        max_output_bytes: int | None = None,
        empty_workspace: bool = False,
        labels: Mapping[str, str] | None = None,
        server: Server | str | None = None,
    ) -> None:
        """Describe a session, which `with` or `open()` then opens.

        Args:
            agent: A profile's name, or the path of its file.
            workspace: The directory that it works in. Default: its parent's, or else the current one. On a remote
                daemon it is an absolute path there, and the current one is no default.
            toml: A profile's text, in place of `agent`. It can grant, so never build it from a model's or a
                workspace's text.
            on_approval: Decides on this session's calls that need a yes.
            on_question: Answers this session's questions.
            parent: Makes this a subagent of that session, or of the one with that id.
            environment: Commands get an allow-listed part of it. Default: this process's.
            executable: The program that is started if no daemon runs.
            detached: Lets the session and its jobs outlive the `with` block and this process. It then ends with
                `close()`, or when it has been unused for its idle timeout.
            idle_timeout_seconds: That timeout. Default: the daemon's `session_idle_timeout`.
            max_output_bytes: The default and the ceiling of the tools' argument of that name.
            empty_workspace: Work in a new, empty directory, which is deleted with its history when the session closes.
            labels: By which to find the session, and for the audit log.
            server: A remote daemon, or its address. Default: its parent's, or the one that `PALIER_SERVER` names, or
                else the local daemon.
        """
        self._place: Dirs | Remote = (
            parent._place if server is None and isinstance(parent, BaseSession) and parent.is_remote else locate(server)
        )
        self._request = _profile(agent, toml)
        if self.is_remote and "profile_path" in self._request:
            raise InvalidRequest(f"a remote daemon takes the name of one of its profiles, and not a path: {agent}")
        if self.is_remote and environment is not None:
            raise InvalidRequest("a remote daemon takes no `environment`: give a command its `env` instead")
        if empty_workspace and workspace is not None:
            raise InvalidRequest("give either `workspace` or `empty_workspace`")
        if not empty_workspace and (workspace is not None or parent is None):
            self._request["workspace"] = _far_workspace(workspace) if self.is_remote else _workspace(workspace or ".")
        self._request |= {"empty_workspace": empty_workspace, "labels": labels}
        self._request |= {"idle_timeout_seconds": idle_timeout_seconds, "max_output_bytes": max_output_bytes}
        self._is_held = not detached
        self._attach_to: str | None = None
        self._was_open = False
        self._callbacks = (on_approval, on_question)
        self._parent = parent
        self._environment = environment
        self._executable = executable
        self._opening = threading.Lock()
        self._opened: Link | None = None

    @classmethod
    def attach(
        cls,
        id: str,
        *,
        on_approval: ApprovalCallback | None = None,
        on_question: QuestionCallback | None = None,
        executable: StrPath = "palier",
        server: Server | str | None = None,
    ) -> Self:
        """Describe a session that is open already, to which `with` or `open()` then attaches.

        The end of the block, or of this process, leaves the session open. `close()` ends it for everyone.
        """
        if not id:
            raise InvalidRequest("`id` is empty")
        # The profile and the workspace are never sent.
        session = cls(
            workspace="/",
            toml="",
            on_approval=on_approval,
            on_question=on_question,
            executable=executable,
            detached=True,
            server=server,
        )
        session._attach_to = id
        return session

    @property
    def info(self) -> SessionInfo:
        """The effective level and tools, the workspace, the gaps and the warnings."""
        return self._link.info

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def system_prompt(self) -> str:
        """The profile's prompt, for the model."""
        return self.info.system_prompt

    @property
    def tools(self) -> list[ToolDefinition]:
        """The session's tools as a model is told of them."""
        return list(self._link.tools)

    @property
    def is_remote(self) -> bool:
        """Whether the daemon is reached over the network, so that its paths are not this machine's."""
        return isinstance(self._place, Remote)

    @property
    def is_open(self) -> bool:
        return self._opened is not None and self._opened.is_open

    def __repr__(self) -> str:
        if self._opened is None:
            return f"<{type(self).__name__}, not opened>"
        state = "open" if self.is_open else "detached" if self._opened.is_detached else "closed"
        return f"<{type(self).__name__} {self.id} of {self.info.agent}, {state}>"

    @property
    def _link(self) -> Link:
        if self._opened is None:
            block = "async with" if self._is_async else "with"
            raise SessionClosed(f"the session is not open: use it in `{block}`, or call open()")
        return self._opened

    def _open(self, loop: asyncio.AbstractEventLoop | None) -> Request[None]:
        callbacks = Callbacks(*self._callbacks, loop)
        request = {
            **self._request,
            "parent_id": self._parent.id if isinstance(self._parent, BaseSession) else self._parent,
        }
        if not self.is_remote:
            request["environment"] = _sendable(os.environ if self._environment is None else self._environment)

        def work() -> None:
            with self._opening, contextlib.ExitStack() as on_failure:
                if self._opened and self._opened.is_alive():
                    return
                if self._opened:
                    self._opened.close()
                connection = connect_or_start(self._place, self._executable)
                on_failure.callback(connection.close)
                session = self._existing(connection)
                self._was_open = session is not None
                if session is None:
                    session = connection.call("OpenSession", request).session
                    on_failure.callback(close_session, connection, session.id)
                self._opened = Link(connection, session, callbacks, hold=self._is_held)
                on_failure.pop_all()
                weakref.finalize(self, self._opened.abandon)
            for warning in self.info.warnings:
                logger.warning("%s: %s", self.info.agent, warning)
            for gap in self.info.gaps:
                logger.warning("%s: gap %s: %s", self.info.agent, gap.name, gap.description)

        return in_thread(work)

    def _existing(self, connection: Connection) -> Any:
        """The session to attach to, unless a new one is to be opened."""
        if self._attach_to:
            return connection.call("DescribeSession", {"session_id": self._attach_to}).session
        if self._opened and self._opened.is_detached:
            with contextlib.suppress(NotFound):
                return connection.call("DescribeSession", {"session_id": self.id}).session
        return None

    def _close(self) -> Request[Reports]:
        def work() -> Reports:
            with self._opening:
                if self._opened is None or not self._opened.is_detached:
                    return self._opened.close() if self._opened else Reports()
                with contextlib.suppress(PalierError), contextlib.closing(connect(self._place)) as connection:
                    self._opened.is_detached = False
                    return close_session(connection, self.id)
                return Reports()

        return in_thread(work)

    def _detach(self) -> Request[None]:
        if self._is_held:
            raise InvalidRequest("this session ends with its client: open it with `detached=True` to let it go on")

        def work() -> None:
            with self._opening:
                if self._opened:
                    self._opened.detach()

        return in_thread(work)

    def _leave(self) -> Request[Any]:
        """What the end of a `with` block does."""
        return self._close() if self._is_held else self._detach()

    def _give_up(self, opening: Request[None]) -> None:
        """Undo the opening once it is done, since whoever asked for it is no longer waiting."""
        if not opening.pending.done() or not opening.pending.exception():
            opening.pending.add_done_callback(lambda _: self._detach() if self._was_open else self._close())

    def _tool(self, name: str, arguments: Mapping[str, Any], kind: type[OutputT]) -> Request[OutputT]:
        call = {"call": {name: arguments}}
        return self._link.request("Invoke", call, lambda response: _wire.read_output(response.result, kind))

    def _stream(self, arguments: Mapping[str, Any]) -> Stream:
        return Stream(self._link, arguments, self)

    def _call(self, name: str, arguments: Arguments) -> Request[CallResult]:
        """Whatever the model can put right comes back as a result."""
        text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments), ensure_ascii=False)
        # Half of a surrogate pair becomes a JSON escape, which the daemon then names as the mistake.
        call = {"name": _encodable(name), "arguments": _encodable(text)}
        try:
            request = self._link.request("Invoke", {"call": {"json": call}}, lambda response: response.result)
        except LimitExceeded as error:
            refusal = CallResult(status="error", message=str(error), error_code="too_large")
            return in_thread(lambda: refusal)

        def finish(pending: Any) -> CallResult:
            try:
                return _wire.read_outcome(request.finish(pending))
            except LimitExceeded as error:
                return CallResult(status="error", message=str(error), error_code="limit_reached")

        return Request(request.pending, finish)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _sendable(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment less what is not UTF-8, which the API cannot carry."""
    kept = {name: value for name, value in environment.items() if _encodable(f"{name}{value}") == f"{name}{value}"}
    # In place of an empty one the daemon would use its own.
    return kept or {"PATH": os.defpath}


def _profile(agent: StrPath | None, toml: str | None) -> dict[str, Any]:
    if (agent is None) == (toml is None):
        raise InvalidRequest("give either `agent` or `toml`")
    if agent is None:
        return {"profile_toml": toml}
    if isinstance(agent, str) and "/" not in agent and not agent.endswith(".toml"):
        return {"profile_name": agent}
    # Its links stay unresolved: whether the profile is trusted depends on them.
    return {"profile_path": os.path.join(os.getcwd(), agent)}


def _far_workspace(directory: StrPath | None) -> str:
    """A path on a remote daemon's machine, about which this one knows nothing."""
    if directory is None or not os.path.isabs(directory):
        raise InvalidRequest(
            "a remote session needs `workspace`, as an absolute path on the daemon's machine, or `empty_workspace=True`"
        )
    return os.fspath(directory)


def _workspace(directory: StrPath) -> str:
    """The directory as the user spells it, links and all, since that is how absolute paths will come."""
    try:
        real = os.path.realpath(directory, strict=True)
    except OSError as error:
        raise InvalidRequest(f"cannot use {os.fspath(directory)} as the workspace: {error.strerror}") from None
    spelled = os.path.abspath(os.path.join(os.environ.get("PWD", ""), directory))
    return spelled if os.path.realpath(spelled) == real else real
