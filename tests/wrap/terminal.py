"""Runs a program on a terminal of its own, and types at it."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable
from pathlib import Path

ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]P_][^\x07\x1b]*(\x07|\x1b\\)|[()].|.)")
# Programs wait for a terminal to say where its cursor is and what kind it is.
REPLIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62;22c"}


class Terminal:
    def __init__(self, command: list[str], directory: Path, env: dict[str, str]) -> None:
        self.fd, inner = os.openpty()
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        self.output = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], cwd=directory, env=env, stdin=inner, stdout=inner, stderr=inner
        )
        os.close(inner)

    def text(self) -> str:
        return ESCAPES.sub("", self.output.decode(errors="replace"))

    def shows(self, words: str) -> bool:
        # A gap between words may be drawn by moving the cursor.
        return "".join(words.split()) in "".join(self.text().split())

    def read(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and select.select([self.fd], [], [], left)[0]:
            try:
                data = os.read(self.fd, 65536)
            except OSError:
                time.sleep(left)
                return
            self.output += data
            for query, reply in REPLIES.items():
                if query in data:
                    os.write(self.fd, reply)

    def wait_for(self, what: str, condition: Callable[[], bool], seconds: float = 120) -> None:
        end = time.monotonic() + seconds
        while True:
            running = self.process.poll() is None
            self.read(0.1)
            if condition():
                return
            assert running and time.monotonic() < end, f"waited in vain for {what}"

    def enter(self, line: str) -> None:
        start = len(self.output)
        os.write(self.fd, line.encode())
        self.wait_for("an echo", lambda: len(self.output) > start)
        # An Enter that comes at once is taken for part of a paste.
        self.read(1)
        os.write(self.fd, b"\r")
