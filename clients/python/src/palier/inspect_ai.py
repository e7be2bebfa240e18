"""The sandbox `palier` for Inspect AI. Each sample gets a session, in a new workspace."""

import contextlib
import errno
import shlex
from collections.abc import Iterator
from typing import Any, Literal, overload

from palier import AsyncSession, CallFailed, DaemonError, SessionClosed, SessionLost, ToolError, _scratch
from palier._extras import extra
from palier._sandbox import SYSTEM, Sandbox, UserUnsupported
from palier._server import Remote, resolve

with extra("inspect-ai"):
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxConnection,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )
    from pydantic import BaseModel

__all__ = ["Config", "PalierSandboxEnvironment"]

# What a shell exits with when it finds a program and cannot run it.
CANNOT_EXECUTE = 126


class Config(BaseModel, frozen=True, extra="forbid"):
    """For `sandbox=("palier", Config(...))`. A string there stands for `Config(agent=...)`.

    It cannot hold a profile's text, since a config can come from a dataset or a log, and such a text grants. Nor can
    it name a remote daemon, which comes from `PALIER_SERVER` and the other variables.
    """

    agent: str = "everyday"
    """A profile's name, or the path of its file."""
    user: str | None = None
    """At `yolo`, the account of the image that acts where a call names none, and owns the workspace. Default: root."""


@sandboxenv(name="palier")
class PalierSandboxEnvironment(SandboxEnvironment):
    """An open session as an Inspect sandbox."""

    def __init__(self, session: AsyncSession, user: str | None = None) -> None:
        super().__init__()
        self.session = session
        self._sandbox = Sandbox(session)
        self._user = user

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if config is None or isinstance(config, str):
            config = Config() if config is None else Config(agent=config)
        if not isinstance(config, Config):
            raise TypeError(f"expected a profile's name or path, or a palier.inspect_ai.Config, not {config!r}")
        workspace = None if resolve(None) else _scratch.make()
        session = AsyncSession(config.agent, workspace, empty_workspace=workspace is None)
        try:
            environment = cls(await session.open(), config.user)
            await environment._hand_over_workspace()
        except BaseException:
            await _scratch.discard(session, workspace).wait_async()
            raise
        return {"default": environment}

    async def _hand_over_workspace(self) -> None:
        with _inspect_errors():
            if await self._sandbox.is_own(self._user):
                return
        owned = await self.exec(["chown", "--", str(self._user), "."], user="root", env=SYSTEM)
        if not owned.success:
            raise SandboxUserUnsupportedError(f"cannot give the workspace to {self._user!r}: {owned.stderr.strip()}")

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        sessions = [environment.as_type(cls).session for environment in environments.values()]
        # All are started before any wait, which an interrupted sample may cut short.
        for discarding in [_scratch.discard(session, session.info.workspace) for session in sessions]:
            await discarding.wait_async()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return Config(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        # Well below the daemon's limit on sessions, which others share.
        return 64

    def default_polling_interval(self) -> float:
        return 0.2

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if not self.session.is_open:
            raise ConnectionError("the session is not open")
        if user is not None:
            raise NotImplementedError("a connection cannot choose its user")
        words = ["palier", "run", "--session", self.session.id]
        if isinstance(at := self.session._place, Remote):
            words += [f"--server={at.address}", f"--ca={at.ca}", f"--certificate={at.certificate}", f"--key={at.key}"]
        return SandboxConnection(type="palier", command=shlex.join([*words, "--", "bash"]))

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        try:
            with _inspect_errors():
                done = await self._sandbox.run(
                    await self._sandbox.command(cmd, user or self._user, env),
                    stdin=input.encode() if isinstance(input, str) else input,
                    cwd=cwd,
                    timeout=timeout,
                    max_bytes=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                )
        except ToolError as error:
            return ExecResult(False, CANNOT_EXECUTE, "", error.message)
        except CallFailed as refusal:
            # Inspect tells the model of this one, and goes on.
            raise PermissionError(errno.EACCES, f"{refusal.status}: {refusal.message}") from refusal
        stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if done.timed_out:
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", stdout + stderr, reason="command")
        if done.exit_code == CANNOT_EXECUTE and f"{cmd[0]}: Permission denied" in stderr.partition("\n")[0]:
            raise PermissionError(errno.EACCES, stderr.strip(), cmd[0])
        return ExecResult(done.exit_code == 0, done.exit_code, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _inspect_errors():
            data = contents.encode() if isinstance(contents, str) else contents
            await self._sandbox.write(file, data, user or self._user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        try:
            with _inspect_errors():
                data = await self._sandbox.read(file, user or self._user, SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
            raise
        return data.decode() if text else data


@contextlib.contextmanager
def _inspect_errors() -> Iterator[None]:
    try:
        yield
    except UserUnsupported as error:
        raise SandboxUserUnsupportedError(str(error)) from None
    except (SessionLost, SessionClosed, DaemonError) as error:
        raise SandboxUnavailableError(str(error)) from error
