"""Finds the daemon, and starts one if none runs. The rules are those of the `palier` command."""

import contextlib
import dataclasses
import os
import pwd
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import Self

from palier._connection import SOCKETS, Connection, NotRunning
from palier._remote import RemoteConnection
from palier._server import Remote, Server, resolve
from palier._wire import StrPath
from palier.errors import DaemonError

IDLE_EXIT_SECONDS = 600
MAX_LOG_BYTES = 4 << 20
POLL_SECONDS = 0.004
# How long a daemon that is alive may take to listen.
PATIENCE_SECONDS = 20
# How long to go on waiting after each daemon that exits. One may have lost the lock to another that is about to
# listen, or to one that is about to exit, in which case the next attempt wins.
GRACE_SECONDS = (0.1, 0.3, 0.6, 1.2)


@dataclasses.dataclass(frozen=True)
class Dirs:
    """Palier's directories, after the XDG base directory specification."""

    home: Path
    config: Path
    state: Path
    runtime: Path

    @classmethod
    def from_environment(cls) -> Self:
        uid = os.geteuid()
        home = _variable("HOME") or _home_of(uid)
        config = (_variable("XDG_CONFIG_HOME") or home / ".config") / "palier"
        state = (_variable("XDG_STATE_HOME") or home / ".local/state") / "palier"
        runtime = runtime_dir(_variable("XDG_RUNTIME_DIR"), Path("/run"), uid) or state / "run"
        return cls(home, config, state, runtime)

    def environment(self) -> dict[str, str]:
        """An environment in which the daemon arrives at these directories."""
        environment = {**os.environ, "HOME": str(self.home)}
        # If this process is a service, its manager must not take the daemon's reports for its own.
        for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC"):
            environment.pop(name, None)
        bases = {"XDG_CONFIG_HOME": self.config, "XDG_STATE_HOME": self.state, "XDG_RUNTIME_DIR": self.runtime}
        for name, directory in bases.items():
            environment.pop(name, None)
            if directory.name == "palier":
                environment[name] = str(directory.parent)
        return environment


def _variable(name: str) -> Path | None:
    """As XDG asks, a relative path counts as unset."""
    path = Path(os.environ.get(name, ""))
    return path if path.is_absolute() else None


def _home_of(uid: int) -> Path:
    try:
        return Path(pwd.getpwuid(uid).pw_dir)
    except KeyError:
        raise DaemonError("cannot find a home directory: set HOME to an absolute path") from None


def runtime_dir(named: Path | None, run: Path, uid: int) -> Path | None:
    """Where the sockets are, given `XDG_RUNTIME_DIR` and the system's `/run`."""

    def is_own(path: Path) -> bool:
        return os.path.exists(path) and path.stat().st_uid == uid

    usual = run / f"user/{uid}"
    # A login sets the variable to the usual place, and must still find a system service. Any other value is a choice.
    if named in (None, usual):
        with contextlib.suppress(OSError):
            for directory in (run / "palier").iterdir():
                if is_own(directory) and is_own(directory / SOCKETS["AgentService"]):
                    return directory
    if named:
        return named / "palier"
    return usual / "palier" if is_own(usual) else None


def locate(server: Server | str | None) -> Dirs | Remote:
    """Where the daemon is."""
    return resolve(server) or Dirs.from_environment()


def connect(place: Dirs | Remote) -> Connection:
    return RemoteConnection(place) if isinstance(place, Remote) else Connection(place.runtime)


def connect_or_start(dirs: Dirs | Remote, executable: StrPath) -> Connection:
    """Connect, after starting a local daemon if none runs. That daemon exits when it has been idle a while."""
    if isinstance(dirs, Remote):
        return RemoteConnection(dirs)
    try:
        return Connection(dirs.runtime)
    except NotRunning:
        pass
    log = dirs.state / "daemon.log"
    for grace in GRACE_SECONDS:
        daemon = _spawn(dirs, executable, log)
        deadline, alive = time.monotonic() + PATIENCE_SECONDS, True
        while time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            try:
                return Connection(dirs.runtime)
            except NotRunning:
                if alive and daemon.returncode is not None:
                    deadline, alive = time.monotonic() + grace, False
        if alive:
            break
    lines = log.read_text(errors="replace").strip().splitlines() or ["it said nothing"]
    raise DaemonError(f"the daemon did not start: {lines[-1]} (from {log})")


def _spawn(dirs: Dirs, executable: StrPath, log: Path) -> subprocess.Popen[bytes]:
    """The daemon outlives this process, so it holds none of its pipes, nor its directory."""
    program = shutil.which(executable)
    if program is None:
        raise DaemonError(
            f"no daemon is running, and there is no program {os.fspath(executable)!r} to start one: put `palier` on "
            "PATH, pass its path as `executable`, or run `palier serve`"
        )
    output = _open_log(log)
    try:
        daemon = subprocess.Popen(
            [os.path.abspath(program), "serve", "--idle-exit", str(IDLE_EXIT_SECONDS)],
            cwd="/",
            env=dirs.environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    except OSError as error:
        raise DaemonError(f"cannot start {program}: {error.strerror}") from error
    finally:
        os.close(output)
    threading.Thread(target=daemon.wait, name="palier-reaper", daemon=True).start()
    return daemon


def _open_log(log: Path) -> int:
    try:
        for directory in reversed(log.parents):
            if not directory.is_dir():
                directory.mkdir(mode=0o700, exist_ok=True)
        output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise DaemonError(f"cannot open {log}: {error.strerror}") from error
    if os.fstat(output).st_size > MAX_LOG_BYTES:
        os.ftruncate(output, 0)
    return output
