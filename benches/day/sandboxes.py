"""The peers, each set to refuse writes outside the workspace and $TMPDIR, and the network unless it says otherwise."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SYSTEM = [path for path in ("/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev/urandom") if os.path.exists(path)]

# An exit code, the output and the errors.
Ending = tuple[int, bytes, bytes]


class Sandbox:
    """Confines nothing. Each peer overrides what it must."""

    def __init__(self) -> None:
        self.writable = [os.getcwd(), os.environ["TMPDIR"]]
        self.own = [str(HERE), sys.prefix, os.path.realpath(os.environ["DAY_RG"]), os.path.expanduser("~/.gitconfig")]

    def wrap(self, command: list[str]) -> list[str]:
        return command

    def run(self, script: str) -> Ending:
        """Runs a script in a sandbox of its own."""
        done = subprocess.run(self.wrap(["/bin/bash", "-c", script]), capture_output=True)
        return done.returncode, done.stdout, done.stderr

    def enclose(self, command: list[str]) -> int:
        """Runs a program in a sandbox, on this process's standard streams."""
        return subprocess.call(self.wrap(command))

    def close(self) -> None:
        pass


class Bubblewrap(Sandbox):
    FLAGS = "--unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"

    def wrap(self, command: list[str]) -> list[str]:
        binds = [("--ro-bind", path, path) for path in self.own if path.startswith("/tmp/")]
        binds += [("--bind", path, path) for path in self.writable]
        return ["bwrap", *self.FLAGS.split(), *(word for bind in binds for word in bind), *command]


class Nono(Sandbox):
    def __init__(self) -> None:
        import nono_py

        super().__init__()
        self.nono, self.rights = nono_py, nono_py.CapabilitySet()
        for paths, mode in (
            ([*SYSTEM, *self.own], nono_py.AccessMode.READ),
            ([*self.writable, "/dev/null"], nono_py.AccessMode.READ_WRITE),
        ):
            for path in paths:
                (self.rights.allow_path if os.path.isdir(path) else self.rights.allow_file)(path, mode)
        self.rights.block_network()

    def run(self, script: str) -> Ending:
        done = self.nono.sandboxed_exec(self.rights, ["/bin/bash", "-c", script], env=list(os.environ.items()))
        return done.exit_code, done.stdout, done.stderr

    def enclose(self, command: list[str]) -> int:
        self.nono.apply(self.rights)
        return subprocess.call(command)


class Sandlock(Sandbox):
    def __init__(self) -> None:
        import sandlock

        super().__init__()
        self.confine = sandlock.confine
        self.sandbox = sandlock.Sandbox(fs_readable=[*SYSTEM, *self.own], fs_writable=[*self.writable, "/dev/null"])

    def run(self, script: str) -> Ending:
        done = self.sandbox.run(["/bin/bash", "-c", script])
        return done.exit_code, done.stdout, done.stderr

    def enclose(self, command: list[str]) -> int:
        # This has no supervisor and takes only the rules for files, so it is faster than `run_interactive`.
        self.confine(self.sandbox)
        return subprocess.call(command)


class SandboxRuntime(Sandbox):
    """Has one Node process, in which the library writes each command line."""

    # It mounts /dev/null on each of these names, and `git add -A` fails unless git ignores them.
    GUARDED = (
        ".bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules .ripgreprc .mcp.json .vscode .idea"
    )

    def __init__(self) -> None:
        super().__init__()
        Path(".git/info/exclude").write_text("".join(f"/{name}\n" for name in [*self.GUARDED.split(), ".claude"]))
        config = {
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": self.writable, "denyWrite": []},
            "ripgrep": {"command": os.environ["DAY_RG"]},
        }
        prefix, pipe = os.environ["DAY_SRT"], subprocess.PIPE
        command = [f"{prefix}/node", str(HERE / "srt.mjs"), prefix, json.dumps(config)]
        env = {**os.environ, "CLAUDE_CODE_TMPDIR": os.environ["TMPDIR"]}
        self.node = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, encoding="utf-8")
        self.ask(None)

    def ask(self, script: str | None) -> str:
        assert self.node.stdin and self.node.stdout
        print(json.dumps(script), file=self.node.stdin, flush=True)
        return str(json.loads(self.node.stdout.readline()))

    def run(self, script: str) -> Ending:
        done = subprocess.run(self.ask(script), shell=True, capture_output=True)
        self.ask(None)
        return done.returncode, done.stdout, done.stderr

    def enclose(self, command: list[str]) -> int:
        return subprocess.call(self.ask(shlex.join(command)), shell=True)

    def close(self) -> None:
        self.node.communicate()


PEERS = {"bubblewrap": Bubblewrap, "nono": Nono, "sandlock": Sandlock, "sandbox-runtime": SandboxRuntime}
