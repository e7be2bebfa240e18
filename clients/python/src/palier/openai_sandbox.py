"""A sandbox client for the OpenAI Agents SDK's `SandboxAgent`."""

import contextlib
import io
import math
import os
import shutil
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

from palier import (
    AsyncSession,
    BashOutput,
    CallFailed,
    DaemonError,
    NotFound,
    PalierError,
    Refused,
    Server,
    SessionClosed,
    SessionLost,
    _scratch,
)
from palier._extras import extra
from palier._prompts import ApprovalCallback
from palier._sandbox import MAX_TIMEOUT_SECONDS, Command, Sandbox, UserUnsupported, note, quote
from palier._wire import StrPath

with extra("openai-agents"):
    from agents.sandbox import ExecResult, ExposedPortEndpoint, Manifest, User, errors
    from agents.sandbox.session import (
        BaseSandboxClient,
        BaseSandboxClientOptions,
        BaseSandboxSession,
        Dependencies,
        Instrumentation,
        SandboxSession,
        SandboxSessionState,
    )
    from agents.sandbox.session.pty_types import (
        PtyExecUpdate,
        allocate_pty_process_id,
        clamp_pty_yield_time_ms,
        resolve_pty_write_yield_time_ms,
        truncate_text_by_tokens,
    )
    from agents.sandbox.session.workspace_payloads import coerce_write_payload
    from agents.sandbox.snapshot import NoopSnapshot, SnapshotBase, SnapshotSpec, resolve_snapshot
    from agents.sandbox.util.tar_utils import UnsafeTarMemberError, validate_tarfile

__all__ = ["PalierSandboxClient", "PalierSandboxClientOptions", "PalierSandboxSession", "PalierSandboxSessionState"]

MAX_OUTPUT_BYTES = 64 << 20
# What a shell exits with when it finds a program and cannot run it.
REFUSED = 126
# Marks a remote session whose workspace was made for one sandbox. Its value is the SDK's id for that.
SCRATCH_LABEL = "openai-sandbox"
# The SDK's tool knows this error by its text.
NO_TERMINAL = "stdin is not available for this process"


class PalierSandboxClientOptions(BaseSandboxClientOptions):
    """For `SandboxRunConfig(options=...)`."""

    type: Literal["palier"] = "palier"
    exposed_ports: tuple[int, ...] = ()
    """The ports that `resolve_exposed_port` may publish on the host's loopback."""


class PalierSandboxSessionState(SandboxSessionState):
    """What a run stores in order to resume. The profile is the client's, so nothing here can name another."""

    type: Literal["palier"] = "palier"
    palier_session_id: str | None = None
    empty_workspace: bool = False
    """Whether a remote daemon made the workspace for this sandbox."""


class PalierSandboxSession(BaseSandboxSession):
    """One Palier session. `PalierSandboxClient` makes it."""

    state: PalierSandboxSessionState

    def __init__(self, state: PalierSandboxSessionState, session: AsyncSession, *, is_scratch: bool) -> None:
        self.state = state
        self.session = session
        """For `diff`, `undo` and `apply`."""
        self._sandbox = Sandbox(session)
        self._is_scratch = is_scratch
        self._jobs: dict[int, tuple[str, bool]] = {}
        """By the SDK's number for it, each job's id and whether it has a terminal."""

    async def _ensure_backend_started(self) -> None:
        await self.session.open()
        self.state.palier_session_id = self.session.id
        if self.state.empty_workspace:
            # Each new session has another.
            self.state.manifest = self.state.manifest.model_copy(update={"root": self.session.info.workspace})

    async def _shutdown_backend(self) -> None:
        await self.session.close()

    async def running(self) -> bool:
        return self.session.is_open

    async def _command(self, words: Sequence[str | Path], shell: bool | list[str], user: str | User | None) -> Command:
        env = await self.state.manifest.environment.resolve()
        argv = self._prepare_exec_command(*words, shell=shell, user=None)
        if not await self._sandbox.is_own(_name(user)):
            return await self._sandbox.command(argv, _name(user), env)
        # Palier's own shell takes the default shell's line. So a profile's rules and a person see the command itself,
        # and no login script replaces the PATH that leads to the toolchains.
        return Command(argv[-1] if shell is True or shell == ["sh", "-c"] else quote(argv), env)

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        try:
            with _transport(command):
                prepared = await self._command(command, shell, user)
                done = await self._sandbox.run(prepared, timeout=timeout, max_bytes=MAX_OUTPUT_BYTES)
        except (CallFailed, UserUnsupported) as refusal:
            return ExecResult(stdout=b"", stderr=_explain(refusal), exit_code=REFUSED)
        if done.timed_out:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        return ExecResult(stdout=done.stdout, stderr=done.stderr, exit_code=done.exit_code)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        return await self.exec(*command, timeout=timeout, shell=False)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        wait_ms = clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        try:
            with _transport(command):
                prepared = await self._command(command, shell, user)
                started = await self.session.bash(
                    prepared.line,
                    background=True,
                    tty=tty,
                    cwd=self.session.info.workspace,
                    env=prepared.env,
                    timeout_seconds=math.ceil(timeout) if timeout else None,
                )
                assert started.job_id is not None
                number = allocate_pty_process_id(set(self._jobs))
                self._jobs[number] = (started.job_id, tty)
                waited = await self.session.job_output(started.job_id, wait_seconds=math.ceil(wait_ms / 1000))
        except (CallFailed, UserUnsupported) as refusal:
            return PtyExecUpdate(None, _explain(refusal), REFUSED, None)
        return self._update(number, [started, waited], max_output_tokens)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        job, tty = self._resolve_pty_session_entry(pty_processes=self._jobs, session_id=session_id)
        if chars and not tty:
            raise RuntimeError(NO_TERMINAL)
        asked_ms = 250 if yield_time_s is None else int(yield_time_s * 1000)
        wait_ms = resolve_pty_write_yield_time_ms(yield_time_ms=asked_ms, input_empty=not chars)
        outputs = []
        try:
            with _transport([chars]):
                # Typing returns once the output pauses, which stands in for a wait of less than a second.
                if chars:
                    outputs.append(await self.session.job_input(job, chars))
                if not outputs or (outputs[0].running and wait_ms >= 1000):
                    outputs.append(await self.session.job_output(job, wait_seconds=wait_ms // 1000))
        except CallFailed as refusal:
            if refusal.error_code == "not_found":
                self._jobs.pop(session_id, None)
                raise errors.PtySessionNotFoundError(session_id=session_id) from refusal
            return PtyExecUpdate(session_id, _explain(refusal), None, None)
        return self._update(session_id, outputs, max_output_tokens)

    def _update(self, number: int, outputs: Sequence[BashOutput], max_tokens: int | None) -> PtyExecUpdate:
        last = outputs[-1]
        text = "".join(output.stdout + output.stderr for output in outputs) + ("" if last.running else note(last))
        text, tokens = truncate_text_by_tokens(text, max_tokens)
        if not last.running:
            self._jobs.pop(number, None)
        return PtyExecUpdate(number if last.running else None, text.encode(), last.exit_code, tokens)

    async def pty_terminate_all(self) -> None:
        while self._jobs:
            _, (job, _) = self._jobs.popitem()
            with contextlib.suppress(PalierError):
                await self.session.job_stop(job)

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        try:
            if self.session.is_remote:
                raise Refused("a remote daemon publishes a port on its own loopback, which is not this machine's")
            return ExposedPortEndpoint("127.0.0.1", await self.session.publish_port(port))
        except PalierError as error:
            raise errors.ExposedPortUnavailableError(
                port=port, exposed_ports=self.state.exposed_ports, reason="backend_unavailable", cause=error
            ) from error

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        full = await self._validate_path_access(path)
        try:
            return io.BytesIO(await self._sandbox.read(str(full), _name(user)))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (OSError, PalierError) as error:
            raise errors.WorkspaceArchiveReadError(path=path, context={"reason": str(error)}, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        full = await self._validate_path_access(path, for_write=True)
        with _writing(full):
            stream = cast(BinaryIO, coerce_write_payload(path=full, data=data).stream)
            await self._sandbox.write(str(full), stream, _name(user))

    async def _write_new_file(
        self, path: Path, data: io.IOBase, *, user: str | User | None = None, owner_only: bool = False
    ) -> None:
        if owner_only:
            await super()._write_new_file(path, data, user=user, owner_only=True)
        else:
            # An upload makes the parent directories, so this needs no shell.
            await self.write(path, data, user=user)

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: str | User | None = None) -> None:
        # The SDK asks for this before each write. A command for it would often mean a prompt.
        if parents and user is None:
            with contextlib.suppress(CallFailed):
                if (await self.session.stat(await self._validate_path_access(path, for_write=True))).kind == "dir":
                    return
        await super().mkdir(path, parents=parents, user=user)

    async def rm(self, path: Path | str, *, recursive: bool = False, user: str | User | None = None) -> None:
        if user is not None:
            return await super().rm(path, recursive=recursive, user=user)
        full = await self._validate_path_access(path, for_write=True)
        with _writing(full):
            try:
                await self.session.delete_path(full, recursive=recursive)
            except CallFailed as failure:
                if not recursive or failure.error_code != "not_found":
                    raise

    async def persist_workspace(self) -> io.IOBase:
        root = self._workspace_root_path()
        skipped = sorted(f"--exclude=./{path.as_posix()}" for path in self._persist_workspace_skip_relpaths())
        with contextlib.ExitStack() as on_failure:
            archive = on_failure.enter_context(tempfile.TemporaryFile())
            try:
                pack = quote(["tar", "-c", "-f", "-", *skipped, "."])
                async with self.session.stream(pack, cwd=root, timeout_seconds=MAX_TIMEOUT_SECONDS) as packing:
                    async for chunk in packing:
                        if chunk.stream == "stdout":
                            archive.write(chunk.data)
                if packing.missed_output:
                    raise OSError("the connection to the daemon broke before all of the archive had come")
                if packing.result.exit_code != 0:
                    raise OSError(packing.result.stderr)
            except (OSError, PalierError) as error:
                raise errors.WorkspaceArchiveReadError(
                    path=root, context={"reason": str(error)}, cause=error
                ) from error
            archive.seek(0)
            on_failure.pop_all()
        return cast(io.IOBase, archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        with _writing(self._workspace_root_path()), tempfile.TemporaryFile() as archive:
            shutil.copyfileobj(cast(BinaryIO, data), archive)
            archive.seek(0)
            with tarfile.open(fileobj=archive) as members:
                validate_tarfile(members)
            archive.seek(0)
            # Unpacked inside, where an archive can do no more than any command.
            unpack = Command("tar -x --no-same-owner -f -")
            done = await self._sandbox.run(unpack, stdin=archive, max_bytes=MAX_OUTPUT_BYTES)
            if done.exit_code != 0:
                raise OSError(done.stderr.decode(errors="replace"))


class PalierSandboxClient(BaseSandboxClient[PalierSandboxClientOptions | None]):
    """For `SandboxRunConfig(client=...)`."""

    backend_id = "palier"
    supports_default_options = True

    def __init__(
        self,
        agent: StrPath | None = None,
        workspace: StrPath | None = None,
        *,
        toml: str | None = None,
        on_approval: ApprovalCallback | None = None,
        environment: Mapping[str, str] | None = None,
        executable: StrPath = "palier",
        detached: bool = False,
        labels: Mapping[str, str] | None = None,
        server: Server | str | None = None,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        """Describe the sessions. The arguments are those of `palier.Session`, but for these.

        Args:
            workspace: A directory of yours to work in. It is never snapshotted, restored or removed. Default: a new
                one for each sandbox, which is removed with it.
            detached: Lets a sandbox outlive this process, so that `resume` finds it with its jobs.
            instrumentation: As for the SDK's other clients.
            dependencies: As for the SDK's other clients.
        """
        shared: dict[str, Any] = {"on_approval": on_approval, "executable": executable, "server": server}

        def new(root: StrPath | None, **more_labels: str) -> AsyncSession:
            options = {"toml": toml, "environment": environment, "detached": detached, **shared}
            all_labels = {**(labels or {}), **more_labels}
            return AsyncSession(agent, root, empty_workspace=root is None, labels=all_labels, **options)

        self._new = new
        self._attach: Callable[[str], AsyncSession] = lambda id: AsyncSession.attach(id, **shared)
        self._is_remote = new(workspace or "/").is_remote  # A mistake in the arguments also shows now.
        spell = os.path.normpath if self._is_remote else os.path.realpath
        self._workspace = None if workspace is None else spell(os.fspath(workspace))
        self._detached = detached
        self._instrumentation = instrumentation
        self._dependencies = dependencies

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: PalierSandboxClientOptions | None = None,
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if manifest.root not in (Manifest().root, self._workspace):
            raise ValueError(f"a manifest cannot choose the workspace: pass workspace={manifest.root!r} to the client")
        id = uuid.uuid4()
        if self._workspace:
            # Restoring empties the workspace first, which would take a person's later work with it.
            if isinstance(snapshot, SnapshotBase) and not isinstance(snapshot, NoopSnapshot):
                raise ValueError("a snapshot is never restored over a workspace of yours: leave out `workspace`")
            snapshot = None
        state = PalierSandboxSessionState(
            session_id=id,
            snapshot=resolve_snapshot(snapshot, str(id)),
            manifest=manifest,
            exposed_ports=options.exposed_ports if options else (),
        )
        return self._wrap(state, await self._place(state), preserved=False)

    async def _place(self, state: PalierSandboxSessionState) -> AsyncSession:
        """A new session, whose workspace becomes the state's."""
        state.empty_workspace = self._is_remote and not self._workspace
        if state.empty_workspace:
            # Only the daemon knows where that is, once the session is open.
            session = await self._new(None, **{SCRATCH_LABEL: str(state.session_id)}).open()
            root = session.info.workspace
        else:
            # An earlier scratch workspace may be gone, and anyone could have made another of its name.
            session = self._new(root := self._workspace or _scratch.make())
        state.manifest = state.manifest.model_copy(update={"root": root})
        return session

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, PalierSandboxSessionState):
            raise TypeError(f"expected a PalierSandboxSessionState, not {type(state).__name__}")
        state.assert_path_grants_rebound()
        root = state.manifest.root
        # A snapshot can bring a scratch workspace from a machine that had it elsewhere.
        is_scratch = state.empty_workspace or Path(root).name.startswith(_scratch.PREFIX)
        is_ours = root == self._workspace and not state.empty_workspace if self._workspace else is_scratch
        if not is_ours:
            raise ValueError(f"this state is of a sandbox in {root}, which is not this client's workspace")
        if self._workspace:
            state.snapshot = NoopSnapshot(id=str(state.session_id))
        if session := await self._reattach(state):
            return self._wrap(state, session, preserved=True, running=True)
        return self._wrap(state, await self._place(state), preserved=bool(self._workspace))

    async def _reattach(self, state: PalierSandboxSessionState) -> AsyncSession | None:
        if not self._detached or not state.palier_session_id:
            return None
        try:
            session = await self._attach(state.palier_session_id).open()
        except NotFound:
            return None
        # A stored state must not pass a workspace that is to be kept for one that a snapshot may be restored over.
        needs_label = state.empty_workspace or (self._is_remote and not self._workspace)
        is_mislabelled = needs_label and session.info.labels.get(SCRATCH_LABEL) != str(state.session_id)
        if session.info.workspace != state.manifest.root or is_mislabelled:
            await session.detach()
            raise ValueError(f"session {session.id} does not work in this sandbox's {state.manifest.root}")
        return session

    def _wrap(
        self, state: PalierSandboxSessionState, session: AsyncSession, *, preserved: bool, running: bool = False
    ) -> SandboxSession:
        inner = PalierSandboxSession(state, session, is_scratch=not self._workspace)
        inner._set_start_state_preserved(preserved, system=running)
        return self._wrap_session(inner, instrumentation=self._instrumentation)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        inner = session._inner
        if not isinstance(inner, PalierSandboxSession):
            raise TypeError(f"expected a PalierSandboxSession, not {type(inner).__name__}")
        if inner._is_scratch:
            await _scratch.discard(inner.session, inner.state.manifest.root).wait_async()
        else:
            await inner.session.close()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, PalierSandboxSessionState)


def _name(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user


def _explain(refusal: Exception) -> bytes:
    return f"{refusal.status if isinstance(refusal, CallFailed) else 'denied'}: {refusal}\n".encode()


@contextlib.contextmanager
def _transport(command: Sequence[str | Path]) -> Iterator[None]:
    try:
        yield
    except (SessionLost, SessionClosed, DaemonError) as error:
        raise errors.ExecTransportError(command=command, message=str(error), cause=error) from error


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, PalierError, tarfile.TarError, UnsafeTarMemberError) as error:
        raise errors.WorkspaceArchiveWriteError(path=path, message=str(error), cause=error) from error
