"""A session's description and lifetime, which are the same whether it blocks or not."""

import asyncio
import contextlib
import json
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar

from palier import _wire
from palier._approver import Callbacks, logger
from palier._daemon import Dirs, connect_or_start
from palier._generated.messages import Reports, SessionInfo, ToolDefinition
from palier._link import Link
from palier._operation import Request, in_thread
from palier._outcome import CallResult
from palier._prompts import ApprovalCallback, QuestionCallback
from palier._stream import Stream
from palier._wire import OutputT, StrPath
from palier.errors import InvalidRequest, LimitExceeded, SessionClosed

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
    ) -> None:
        """Describe a session, which `with` or `open()` then opens.

        Args:
            agent: A profile's name, or the path of its file.
            workspace: The directory that it works in. Default: its parent's, or else the current one.
            toml: A profile's text, in place of `agent`. It can grant, so never build it from a model's or a
                workspace's text.
            on_approval: Decides on this session's calls that need a yes.
            on_question: Answers this session's questions.
            parent: Makes this a subagent of that session, or of the one with that id.
            environment: Commands get an allow-listed part of it. Default: this process's.
            executable: The program that is started if no daemon runs.
        """
        self._request = _profile(agent, toml)
        if workspace is not None or parent is None:
            self._request["workspace"] = _workspace(workspace or ".")
        self._callbacks = (on_approval, on_question)
        self._parent = parent
        self._environment = environment
        self._executable = executable
        self._dirs = Dirs.from_environment()
        self._opening = threading.Lock()
        self._opened: Link | None = None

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
    def is_open(self) -> bool:
        return self._opened is not None and self._opened.is_open

    def __repr__(self) -> str:
        if self._opened is None:
            return f"<{type(self).__name__}, not opened>"
        return f"<{type(self).__name__} {self.id} of {self.info.agent}, {'open' if self.is_open else 'closed'}>"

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
            "environment": _sendable(os.environ if self._environment is None else self._environment),
        }

        def work() -> None:
            with self._opening, contextlib.ExitStack() as on_failure:
                if self.is_open:
                    return
                if self._opened:
                    self._opened.close()
                connection = connect_or_start(self._dirs, self._executable)
                on_failure.callback(connection.close)
                self._opened = Link(connection, request, callbacks)
                on_failure.pop_all()
                weakref.finalize(self, self._opened.abandon)
            for warning in self.info.warnings:
                logger.warning("%s: %s", self.info.agent, warning)
            for gap in self.info.gaps:
                logger.warning("%s: gap %s: %s", self.info.agent, gap.name, gap.description)

        return in_thread(work)

    def _close(self) -> Request[Reports]:
        def work() -> Reports:
            with self._opening:
                return self._opened.close() if self._opened else Reports()

        return in_thread(work)

    def _give_up(self, opening: Request[None]) -> None:
        """Close the session once it has opened, since whoever asked for it is no longer waiting."""
        if not opening.pending.done() or not opening.pending.exception():
            opening.pending.add_done_callback(lambda _: self._close())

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
            refusal = CallResult(status="error", message=str(error))
            return in_thread(lambda: refusal)

        def finish(pending: Any) -> CallResult:
            try:
                return _wire.read_outcome(request.finish(pending))
            except LimitExceeded as error:
                return CallResult(status="error", message=str(error))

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


def _workspace(directory: StrPath) -> str:
    """The directory as the user spells it, links and all, since that is how absolute paths will come."""
    try:
        real = os.path.realpath(directory, strict=True)
    except OSError as error:
        raise InvalidRequest(f"cannot use {os.fspath(directory)} as the workspace: {error.strerror}") from None
    spelled = os.path.abspath(os.path.join(os.environ.get("PWD", ""), directory))
    return spelled if os.path.realpath(spelled) == real else real
