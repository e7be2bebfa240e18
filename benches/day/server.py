"""Serves plain tools over MCP on standard input and output: unconfined, or confined by a peer."""

import argparse
import contextlib
import json
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

import tools
from sandboxes import PEERS, Sandbox


class Shell:
    """Starts a shell for each command. As with Palier, the working directory carries over."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.directory = sandbox, os.getcwd()

    def bash(self, command: str, cwd: str = "") -> str:
        start = shlex.quote(os.path.abspath(cwd) if cwd else self.directory)
        code, output, errors = self.sandbox.run(f"""trap 'printf "\\0%s" "$PWD" >&2' EXIT; cd {start}\n{command}""")
        errors, _, directory = errors.partition(b"\0")
        if directory and not cwd:
            self.directory = os.fsdecode(directory)
        return (output + errors).decode(errors="replace") + (f"\n[exit code {code}]" if code else "")


def call(tool: Callable[..., str], arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        text, failed = tool(**arguments), False
    except (OSError, tools.ToolError) as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def serve(sandbox: Sandbox) -> None:
    known = {tool.__name__: tool for tool in tools.ALL} | {"bash": Shell(sandbox).bash}
    with open(os.dup(0), encoding="utf-8") as requests, open(os.devnull) as empty:
        # No command may read the requests.
        os.dup2(empty.fileno(), 0)
        for request in map(json.loads, requests):
            if "id" in request:
                params = request["params"]
                result = call(known[params["name"]], params["arguments"]) if request["method"] == "tools/call" else {}
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", choices=PEERS, help="gives each command a sandbox of its own")
    parser.add_argument("--whole", choices=PEERS, help="runs this server in one sandbox")
    options = parser.parse_args()
    with contextlib.closing(PEERS.get(options.each or options.whole, Sandbox)()) as sandbox:
        if options.whole:
            sys.exit(sandbox.enclose([sys.executable, "-B", __file__]))
        serve(sandbox)


if __name__ == "__main__":
    main()
