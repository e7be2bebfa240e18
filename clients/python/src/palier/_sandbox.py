"""What sandbox interfaces expect: programs with any input and output, files with Python's errors, and other users."""

import contextlib
import dataclasses
import errno
import io
import math
import os
import pwd
import re
import shlex
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence

from palier import AsyncSession, BashOutput, CallFailed, ConnectionBroken, PalierError
from palier._transfer import Readable

# The daemon's limits, less some room. Beyond these, a command or its input goes through a file.
MAX_COMMAND_BYTES = (1 << 20) - 1024
MAX_STDIN_BYTES = 2 << 20
MAX_TIMEOUT_SECONDS = 7 * 24 * 3600
MAX_FILE_BYTES = 4 << 30
MAX_ACCOUNTS_BYTES = 16 << 20
SYSTEM = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
# By its full path, since it runs as root and PATH may lead to another user's directory.
SETPRIV = "/usr/bin/setpriv"
# A first word that the shell would take for an assignment or for its own grammar.
NOT_A_PROGRAM = re.compile(
    r".*=.*|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"
)
ERRNOS = {
    "not_found": errno.ENOENT,
    "already_exists": errno.EEXIST,
    "is_directory": errno.EISDIR,
    "not_directory": errno.ENOTDIR,
    "not_empty": errno.ENOTEMPTY,
    "invalid_argument": errno.EINVAL,
    "too_large": errno.EFBIG,
    "no_space": errno.ENOSPC,
    "timed_out": errno.ETIMEDOUT,
    "permission_denied": errno.EACCES,
}


class UserUnsupported(PalierError):
    """This session cannot act as that user."""


@dataclasses.dataclass(frozen=True)
class Command:
    line: str
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Completed:
    stdout: bytes
    stderr: bytes
    exit_code: int
    timed_out: bool


def quote(argv: Sequence[str]) -> str:
    """A line that runs this program, in the plain form that a profile's rules and a person can read."""
    if not argv:
        raise ValueError("the command is empty")
    program = shlex.quote(argv[0])
    if program == argv[0] and NOT_A_PROGRAM.fullmatch(program):
        program = f"'{program}'"
    return " ".join([program, *map(shlex.quote, argv[1:])])


def note(output: BashOutput) -> str:
    """What Palier has to say of a command, such as why it may have been blocked, to go after its errors."""
    return f"palier: {output.message}\n" if output.message else ""


def whole_output(result: BashOutput) -> dict[str, bytearray]:
    """A command's output from its result, for a stream that missed some. A part must not pass for all of it."""
    if result.truncated or "\N{REPLACEMENT CHARACTER}" in result.stdout + result.stderr:
        raise ConnectionBroken(
            f"the command ran and exited with {result.exit_code}, but the connection to the daemon broke meanwhile, "
            "and its output is too long, or is not text, to be had again"
        )
    return {"stdout": bytearray(result.stdout.encode()), "stderr": bytearray(result.stderr.encode())}


def os_error(failure: CallFailed, path: str) -> OSError:
    """A failed call as Python's own functions on files would raise it. Every refusal is a PermissionError."""
    number = ERRNOS.get(failure.error_code, errno.EIO if failure.status == "error" else errno.EACCES)
    return OSError(number, f"{os.strerror(number)} ({failure.message})", path)


class Sandbox:
    """A session in which each command starts in the workspace, whatever the one before did."""

    def __init__(self, session: AsyncSession) -> None:
        self.session = session
        self._account: tuple[int, str | None] | None = None

    async def is_own(self, user: str | None) -> bool:
        """Whether that is the user whom the session's tools run as. Raises if it is not, and they cannot switch."""
        if user is None:
            return True
        info = self.session.info
        name: str | None
        if info.enforcement.tier == "container":
            uid, name = 0, "root"
        elif self.session.is_remote:
            uid, name = self._account = self._account or await self._ask_account()
        else:
            uid, name = os.geteuid(), None
            with contextlib.suppress(KeyError):
                name = pwd.getpwuid(uid).pw_name
        if user in (name, str(uid)):
            return True
        if info.level != "yolo" or uid != 0:
            raise UserUnsupported(f"cannot act as the user {user!r}: only a yolo session that runs as root can")
        return False

    async def _ask_account(self) -> tuple[int, str | None]:
        """Whom a remote daemon's commands run as."""
        said = (await self.session.bash("id", env=SYSTEM)).stdout
        if not (account := re.match(r"uid=(\d+)(?:\((.+?)\))?", said)):
            raise UserUnsupported("cannot act as a user: `id` does not say whom the session's commands run as")
        return int(account[1]), account[2]

    async def command(self, argv: Sequence[str], user: str | None, env: Mapping[str, str] | None = None) -> Command:
        """What runs a program as that user. For a user with no account, it fails and says so."""
        if user is None or await self.is_own(user):
            return Command(quote(argv), env or {})
        accounts = await self.session.download("/etc/passwd", max_bytes=MAX_ACCOUNTS_BYTES)
        for line in accounts.decode(errors="replace").splitlines():
            match line.split(":"):
                case [name, _, uid, gid, _, home, _] if user in (name, uid):
                    switch = [SETPRIV, f"--reuid={uid}", f"--regid={gid}", "--init-groups", "--"]
                    return Command(
                        quote([*switch, *argv]), {"HOME": home, "USER": name, "LOGNAME": name, **(env or {})}
                    )
        return Command(f"echo {shlex.quote(f'there is no user {user}')} >&2; exit 126")

    async def run(
        self,
        command: Command,
        *,
        max_bytes: int,
        stdin: bytes | Readable | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
    ) -> Completed:
        """Run a command, and keep the last `max_bytes` of each stream. A refusal raises CallFailed."""
        async with contextlib.AsyncExitStack() as files:
            line = command.line
            if len(script := line.encode()) > MAX_COMMAND_BYTES:
                # A profile with a deny list asks about an `eval` that it cannot read, so this does not get past one.
                path = await files.enter_async_context(self._temporary(script))
                line = f'eval "$(command -p cat {path})"'
            if stdin is not None and (not isinstance(stdin, bytes) or len(stdin) > MAX_STDIN_BYTES):
                path = await files.enter_async_context(self._temporary(stdin))
                line, stdin = f"{{ {line}\n}} < {path}", None
            running = self.session.stream(
                line,
                stdin_bytes=stdin,
                cwd=cwd or self.session.info.workspace,
                env=command.env,
                timeout_seconds=min(max(math.ceil(timeout), 1), MAX_TIMEOUT_SECONDS)
                if timeout
                else MAX_TIMEOUT_SECONDS,
            )
            kept = {"stdout": bytearray(), "stderr": bytearray()}
            async with running:
                async for chunk in running:
                    kept[chunk.stream] += chunk.redacted
                    del kept[chunk.stream][:-max_bytes]
        result = running.result
        assert result.exit_code is not None
        if running.missed_output:
            kept = {stream: data[-max_bytes:] for stream, data in whole_output(result).items()}
        stderr = bytes(kept["stderr"]) + note(result).encode()
        return Completed(bytes(kept["stdout"]), stderr, result.exit_code, result.timed_out)

    @contextlib.asynccontextmanager
    async def _temporary(self, data: bytes | Readable) -> AsyncIterator[str]:
        """Puts bytes in the session's $TMPDIR for a while, and gives their path, quoted for the shell."""
        name = f"$TMPDIR/palier-{uuid.uuid4().hex}"
        await self.session.upload(name, data)
        try:
            # The command's own TMPDIR may be another.
            yield shlex.quote((await self.session.stat(name)).path)
        finally:
            # Emptied, since a profile that lets an agent write may well ask before it deletes.
            with contextlib.suppress(PalierError):
                await self.session.upload(name, b"")

    async def read(self, path: str, user: str | None, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        """A file's bytes. Raises OSError, with EFBIG if there are more than `max_bytes`."""
        try:
            if await self.is_own(user):
                return await self.session.download(_literal(path), max_bytes=max_bytes)
            data = await self._act_as(user, path, f'exec head -c {max_bytes + 1} < "$1"', None, max_bytes + 1)
        except CallFailed as failure:
            raise os_error(failure, path) from failure
        if len(data) > max_bytes:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
        return data

    async def write(self, path: str, data: bytes | Readable, user: str | None) -> None:
        """Create or replace a file, and make its parent directories. Raises OSError."""
        try:
            if await self.is_own(user):
                await self.session.upload(_literal(path), data)
            else:
                script = 'mkdir -p -- "$(dirname -- "$1")" && exec cat > "$1"'
                await self._act_as(user, path, script, data, io.DEFAULT_BUFFER_SIZE)
        except CallFailed as failure:
            raise os_error(failure, path) from failure

    async def _act_as(
        self, user: str | None, path: str, script: str, stdin: bytes | Readable | None, max_bytes: int
    ) -> bytes:
        """The file tools cannot switch users, so a script does their work, and the kernel checks the permissions."""
        command = await self.command(["/bin/sh", "-c", script, "sh", path], user, SYSTEM)
        done = await self.run(command, stdin=stdin, max_bytes=max(max_bytes, io.DEFAULT_BUFFER_SIZE))
        if done.exit_code == 0:
            return done.stdout
        said = done.stderr.decode(errors="replace").strip()
        # dash shortens the text of ENOENT, and the path could hold any of these words.
        reasons = {os.strerror(number): number for number in ERRNOS.values()} | {"No such file": errno.ENOENT}
        number = next((number for text, number in reasons.items() if text in said.replace(path, "")), errno.EIO)
        raise OSError(number, said, path)


def _literal(path: str) -> str:
    """To these interfaces, `~` and `$` at the start of a path are part of a name."""
    return f"./{path}" if path.startswith(("~", "$")) else path
