"""What the tests in clients.py run against: servers, a workspace, and sessions whose output is checked for tokens."""

import base64
import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from server import Request, Servers, make_certificate, tls_context
from service import Service

HERE = Path(__file__).resolve().parent
OPTIONS = "-sS --max-time 20"

Result = subprocess.CompletedProcess[str]


class World:
    """The servers, the workspace, and the sessions that the tests share."""

    def __init__(self, binary: Path, tools: Path, root: Path) -> None:
        self.binary, self.root, self.workspace = binary, root, root / "workspace"
        # With characters that percent-encoding changes.
        self.tokens = {name: f"{secrets.token_hex(8)}+/{secrets.token_hex(8)}=" for name in ("env", "file", "command")}
        self.token = self.tokens["env"]
        self.service = Service(list(self.tokens.values()), root / "repositories")
        self.sessions: list[str] = []
        self.workspace.mkdir()
        for name in ("websocket.py", "Fetch.java"):
            shutil.copy(HERE / name, self.workspace)

        names = "DNS:localhost,IP:127.0.0.1,DNS:*.service.test"
        authority = make_certificate(root / "trusted", names)
        make_certificate(root / "untrusted", names)
        servers, handler = Servers(), self.service.handle
        tls = servers.http(handler, tls_context(root / "trusted", ["h2", "http/1.1"]))
        http1 = servers.http(handler, tls_context(root / "trusted", ["http/1.1"]))
        untrusted = servers.http(handler, tls_context(root / "untrusted", ["h2", "http/1.1"]))
        plain = servers.http(handler)
        ports = {f"{name}:443": tls for name in ("api.service.test", "other.service.test", "misnamed.test")}
        ports |= {"http1.service.test:443": http1, "untrusted.service.test:443": untrusted}
        proxy = f"http://127.0.0.1:{servers.proxy(ports | {'api.service.test:80': plain})}"

        self.named, self.other = "https://api.service.test", "https://other.service.test"
        self.local, self.plain = f"https://localhost:{tls}", f"http://localhost:{plain}"
        self.untrusted = f"https://localhost:{untrusted}"
        self.secure = [self.named, self.local]
        self.origins = [*self.secure, self.plain]
        self.hosts = ["api.service.test", "http1.service.test", "untrusted.service.test", "misnamed.test"]
        self.hosts += [f"localhost:{port}" for port in (tls, plain, untrusted)]
        self.credential: dict[str, object] = {"env": "SERVICE_TOKEN", "hosts": self.hosts}

        toolchains = (tools / "toolchains" if (tools / "toolchains").exists() else tools).resolve()
        self.env = os.environ | {
            "PATH": f"{os.environ['PATH']}:{toolchains}/conda/bin",
            "SSL_CERT_FILE": str(authority),
            "http_proxy": proxy,
            "https_proxy": proxy,
            "SERVICE_TOKEN": self.token,
            "SAME_TOKEN": self.token,
        }

    def palier(self, *arguments: str) -> Result:
        return subprocess.run(
            [self.binary, *arguments],
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=90,
        )

    def open(self, name: str, hosts: list[str], *options: str, **credentials: dict[str, object]) -> "Session":
        """Opens a session under a new profile of the operator's."""
        text = f'safety = "destructive"\n[tools.bash]\npermission = "always"\n[palier]\nhosts = {json.dumps(hosts)}\n'
        text += 'env = ["SAME_TOKEN"]\n' if "service" in credentials else ""
        for credential, keys in credentials.items():
            text += f"[palier.credentials.{credential}]\n"
            text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        profile = Path.home() / ".config/palier/agents" / f"{name}.toml"
        profile.parent.mkdir(parents=True, exist_ok=True)
        profile.write_text(text)
        self.sessions.append(output(self.palier("sessions", "open", "--agent", name, *options)).strip())
        return Session(self, self.sessions[-1])

    def close(self) -> None:
        for session in self.sessions:
            self.palier("sessions", "close", session)

    @contextlib.contextmanager
    def watch(self) -> Iterator[list[Request]]:
        """Gives a list that, after the block, holds the requests that reached the service during it."""
        start, seen = len(self.service.requests), list[Request]()
        yield seen
        seen += self.service.requests[start:]

    def leaks(self, data: bytes) -> bool:
        forms = [(token.encode(), quote(token, safe="").encode()) for token in self.tokens.values()]
        return any(raw in data or percent in data or base64.b64encode(raw) in data for raw, percent in forms)


def output(result: Result) -> str:
    assert result.returncode == 0, f"{result.args} exited {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


class Session:
    def __init__(self, world: World, identifier: str) -> None:
        self.world, self.id = world, identifier

    def run(self, script: str) -> Result:
        """Runs a script in a subshell, so that no change of directory carries over. It must not print a token."""
        result = self.world.palier("run", "--session", self.id, "--timeout", "60", f"(set -eo pipefail\n{script}\n)")
        assert not self.world.leaks((result.stdout + result.stderr).encode()), f"a token is in the output of {script}"
        return result

    def sh(self, script: str) -> str:
        return output(self.run(script))

    def placeholder(self, variable: str = "SERVICE_TOKEN") -> str:
        value = self.sh(f"printenv {variable}").strip()
        assert re.fullmatch("palier-.*-placeholder", value), value
        return value

    def fetch(self, arguments: str) -> tuple[int, str]:
        """The status and the body that curl gets."""
        return self.fetch_each(arguments)[0]

    def fetch_each(self, *each: str) -> list[tuple[int, str]]:
        text = self.sh("curl " + " --next ".join(f"{OPTIONS} -w '[%{{http_code}}]' {arguments}" for arguments in each))
        return [(int(status), body) for body, status in re.findall(r"(.*?)\[(\d{3})\]", text, re.DOTALL)]

    def uses(self) -> list[dict[str, Any]]:
        """The session's events of the kind `credential`."""
        events = map(json.loads, output(self.world.palier("log", "--json", "--session", self.id)).splitlines())
        return [event for event in events if event["kind"] == "credential"]
