"""A scratch home, workspace and daemon for each test."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# Where tests/suites run, and the level and the tier that their sessions must then have.
PLACE = os.environ.get("PALIER_TEST_PLACE")
CONFINEMENT = ("yolo", "container") if PLACE == "yolo" else ("destructive", PLACE)
# A profile whose commands run without a prompt.
SHELL = 'safety = "destructive"\nauto_approve = true\n[tools.bash]\npermission = "always"\n'
# A command that says when it runs, and that `is_running` finds.
SLEEP = "touch started; echo started; exec -a $PWD/sleeper sleep 600"


def png(width, height):
    """A grey picture."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    rows = zlib.compress((b"\0" + b"\x80" * width) * height)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.01)


def read_bytes(path):
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""


class World:
    def __init__(self, root):
        self.root, self.home, self.workspace = root, root / "home", root / "home/project"
        self.runtime = root / "run/palier"
        self.workspace.mkdir(parents=True)
        self.runtime.parent.mkdir()

    def write(self, path, content):
        path = self.workspace / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        return path

    def read(self, path):
        return (self.workspace / path).read_text()

    def exists(self, path):
        return (self.workspace / path).exists()

    def enter(self, monkeypatch):
        """Makes this the home, and the workspace the current directory."""
        monkeypatch.chdir(self.workspace)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(self.runtime.parent))
        monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
        monkeypatch.delenv("XDG_STATE_HOME", raising=False)

    def cli(self, *arguments):
        return subprocess.check_output(["palier", *arguments], text=True, stdin=subprocess.DEVNULL)

    def sessions(self):
        return [session["id"] for session in json.loads(self.cli("sessions", "--json"))]

    def python(self, code, **options):
        environment = {**os.environ, "PYTHONPATH": str(PACKAGE / "src")}
        return subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **options)

    def is_running(self):
        """Whether SLEEP is."""
        name = f"{self.workspace}/sleeper".encode()
        return any(read_bytes(path).startswith(name) for path in Path("/proc").glob("[0-9]*/cmdline"))

    def daemon_pid(self):
        """Who listens in this world's runtime directory, if anyone does."""
        with contextlib.suppress(OSError), contextlib.chdir(self.runtime), socket.socket(socket.AF_UNIX) as probe:
            probe.connect("agent@palier.sock")
            return struct.unpack("iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    def stop_daemon(self, how=signal.SIGTERM):
        pid = self.daemon_pid()
        if pid and pid != os.getpid():
            os.kill(pid, how)
            eventually(lambda: not read_bytes(Path(f"/proc/{pid}/cmdline")))
