"""Replays a working day through `palier mcp`, once for each form of results, and counts the tokens that a model reads.

calls.jsonl is model-made: a model worked on this repository at COMMIT, and chose its calls from the results before
them. Its paths are relative to the workspace, and "job N" stands for the id of the Nth job that it started.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import CompiledTokenizer, Tokenizer

COMMIT = "722f460561823e8aebcf46e440102ab3b432fa7e"
HERE = Path(__file__).resolve().parent
JOB_ID = re.compile(r"\bj[0-9a-f]{16}\b")


@dataclass(frozen=True)
class Result:
    tool: str
    text: str
    failed: bool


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
        sys.exit("palier mcp exited early")


@contextlib.contextmanager
def connect(palier: Path, form: str, tier: str) -> Iterator[Client]:
    """Starts a daemon with a scratch home, and serves a fresh clone from it."""
    with tempfile.TemporaryDirectory() as scratch:
        home, runtime = Path(scratch, "home"), Path(scratch, "run")
        workspace, config = home / "project", home / ".config/palier"
        for directory in (workspace, config, runtime):
            directory.mkdir(mode=0o700, parents=True)
        (config / "config.toml").write_text(f'tier = "{tier}"\n')
        (home / ".gitconfig").write_text("[user]\nname = Agent\nemail = agent@example.com\n")
        env = {"HOME": str(home), "XDG_RUNTIME_DIR": str(runtime), "LANG": "C.UTF-8", "PATH": "/usr/bin:/bin"}
        for git in (
            ["init", "-q", "-b", "main"],
            ["fetch", "-q", "--depth=30", HERE.parents[1].as_uri(), COMMIT],
            ["reset", "-q", "--hard", COMMIT],
        ):
            subprocess.run(["git", *git], cwd=workspace, env=env, check=True)

        log = Path(scratch, "daemon.log")
        with log.open("w") as output, subprocess.Popen([palier, "serve"], env=env, stderr=output) as daemon:
            try:
                # `palier mcp` would otherwise start a daemon of its own, which outlives this script.
                while not any(runtime.glob("palier/agent*.sock")):
                    if daemon.poll() is not None:
                        sys.exit(f"the daemon did not start: {log.read_text()}")
                    time.sleep(0.05)
                mcp = [str(palier), "mcp", "--agent", "everyday", "--results", form]
                pipe = subprocess.PIPE
                with subprocess.Popen(mcp, cwd=workspace, env=env, stdin=pipe, stdout=pipe, encoding="utf-8") as server:
                    yield Client(server)
            finally:
                daemon.terminate()


def replay(client: Client) -> Iterator[Result]:
    jobs: dict[str, str] = {}
    for call in map(json.loads, (HERE / "calls.jsonl").read_text().splitlines()):
        arguments = call["arguments"]
        if "job_id" in arguments:
            arguments["job_id"] = jobs[arguments["job_id"]]
        result = client.request("tools/call", call)
        # Structured content repeats the text, and a model is given only one of the two.
        text = "\n".join(block["text"] for block in result["content"] if block["type"] == "text")
        if arguments.get("background"):
            job = JOB_ID.search(text) or sys.exit(f"a job did not start: {text}")
            jobs[f"job {len(jobs) + 1}"] = job[0]
        yield Result(call["name"], text, result.get("isError", False))


def count(results: list[Result], tokenizer: CompiledTokenizer) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for result in results:
        tokens[result.tool] += len(tokenizer.encode(result.text, add_special_tokens=False).ids)
    return tokens


def row(name: str, calls: int, as_json: int, as_text: int) -> str:
    return f"| {name} | {calls} | {as_json:,} | {as_text:,} | {1 - as_text / as_json:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palier", type=Path, help="the program to measure")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model on Hugging Face")
    parser.add_argument("--tier", default="auto", choices=["auto", "namespaces", "landlock"])
    options = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(options.tokenizer).compile()

    days = {}
    for form in ("json", "text"):
        with connect(options.palier.resolve(), form, options.tier) as client:
            days[form] = list(replay(client))
    for line, (first, second) in enumerate(zip(days["json"], days["text"], strict=True), 1):
        if first.failed != second.failed:
            sys.exit(f"the replays differ at call {line}:\n{first.text}\n{second.text}")

    calls = Counter(result.tool for result in days["text"])
    as_json, as_text = count(days["json"], tokenizer), count(days["text"], tokenizer)
    print(f"Tokens of {options.tokenizer}. {sum(result.failed for result in days['text'])} calls were errors.\n")
    print("| tool | calls | json | text | saved |\n|---|---|---|---|---|")
    for tool, number in calls.most_common():
        print(row(f"`{tool}`", number, as_json[tool], as_text[tool]))
    print(row("all", calls.total(), as_json.total(), as_text.total()))


if __name__ == "__main__":
    main()
