"""A recorded working day, and what it takes to replay it: a fresh clone, an MCP client and a daemon.

calls.jsonl and afternoon.jsonl are model-made: a model worked on this repository at COMMIT through `palier mcp`, and
chose its calls, in batches, from the results before them. The second file continues the first. Paths are relative to
the workspace, and "job N" stands for the id of the Nth job that was started.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COMMIT = "722f460561823e8aebcf46e440102ab3b432fa7e"
HERE = Path(__file__).resolve().parent
JOB_ID = re.compile(r"\bj[0-9a-f]{16}\b")

Call = dict[str, Any]


@dataclass(frozen=True)
class Result:
    tool: str
    text: str
    failed: bool
    seconds: float


@dataclass(frozen=True)
class Scratch:
    root: Path
    home: Path
    workspace: Path
    env: dict[str, str]


class Client:
    """An MCP client that makes one request at a time."""

    def __init__(self, server: subprocess.Popen[str]) -> None:
        assert server.stdin and server.stdout
        self.requests, self.replies, self.last_id = server.stdin, server.stdout, 0
        info = {"name": "replay", "version": "1"}
        self.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info})
        self.send({"method": "notifications/initialized"})

    def send(self, message: dict[str, Any]) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.requests, flush=True)

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self.last_id += 1
        self.send({"id": self.last_id, "method": method, "params": params})
        for reply in map(json.loads, self.replies):
            if reply.get("id") == self.last_id:
                return reply["result"] if "result" in reply else sys.exit(f"{method} failed: {reply['error']}")
        sys.exit("the server exited early")


def load(*names: str) -> list[Call]:
    return [json.loads(line) for name in names for line in (HERE / name).read_text().splitlines()]


@contextlib.contextmanager
def clone() -> Iterator[Scratch]:
    """Makes a scratch home, with a fresh clone in it."""
    with tempfile.TemporaryDirectory() as root:
        home, runtime = Path(root, "home"), Path(root, "run")
        workspace = home / "project"
        for directory in (home, workspace, runtime):
            directory.mkdir(mode=0o700)
        (home / ".gitconfig").write_text("[user]\nname = Agent\nemail = agent@example.com\n")
        env = {"HOME": str(home), "XDG_RUNTIME_DIR": str(runtime), "LANG": "C.UTF-8", "PATH": "/usr/bin:/bin"}
        for git in (
            ["init", "-q", "-b", "main"],
            ["fetch", "-q", "--depth=30", HERE.parents[1].as_uri(), COMMIT],
            ["reset", "-q", "--hard", COMMIT],
        ):
            subprocess.run(["git", *git], cwd=workspace, env=env, check=True)
        yield Scratch(Path(root), home, workspace, env)


@contextlib.contextmanager
def serve(command: Sequence[str | Path], scratch: Scratch) -> Iterator[Client]:
    """Starts an MCP server in the workspace."""
    pipe, env = subprocess.PIPE, scratch.env
    with subprocess.Popen(command, cwd=scratch.workspace, env=env, stdin=pipe, stdout=pipe, encoding="utf-8") as server:
        yield Client(server)


@contextlib.contextmanager
def connect(palier: Path, form: str, tier: str, scratch: Scratch) -> Iterator[Client]:
    """Starts a daemon in the scratch home, and serves the clone from it."""
    config = scratch.home / ".config/palier"
    config.mkdir(mode=0o700, parents=True)
    (config / "config.toml").write_text(f'tier = "{tier}"\n')
    log = scratch.root / "daemon.log"
    with log.open("w") as output, subprocess.Popen([palier, "serve"], env=scratch.env, stderr=output) as daemon:
        try:
            # `palier mcp` would otherwise start a daemon of its own, which outlives this script.
            while not any(scratch.root.glob("run/palier/agent*.sock")):
                if daemon.poll() is not None:
                    sys.exit(f"the daemon did not start: {log.read_text()}")
                time.sleep(0.05)
            with serve([palier, "mcp", "--agent", "everyday", "--results", form], scratch) as client:
                yield client
        finally:
            daemon.terminate()


def replay(calls: Iterable[Call], shell: Client, files: Client) -> Iterator[Result]:
    """Sends commands and jobs to one client and the file tools to another, which may be the same."""
    jobs: dict[str, str] = {}
    for call in calls:
        tool, arguments = call["name"], dict(call["arguments"])
        if "job_id" in arguments:
            arguments["job_id"] = jobs[arguments["job_id"]]
        client = shell if is_command(tool) else files
        start = time.perf_counter()
        result = client.request("tools/call", {"name": tool, "arguments": arguments})
        seconds = time.perf_counter() - start
        # Structured content repeats the text, and a model is given only one of the two.
        text = "\n".join(block["text"] for block in result["content"] if block["type"] == "text")
        if arguments.get("background"):
            job = JOB_ID.search(text) or sys.exit(f"a job did not start: {text}")
            jobs[f"job {len(jobs) + 1}"] = job[0]
        yield Result(tool, text, result.get("isError", False), seconds)


def is_command(tool: str) -> bool:
    return tool == "bash" or tool.startswith("job_")
