"""Has a real agent, under `palier wrap`, correct a file and run a command, and checks what it could reach.

Run it as an ordinary user, with a scratch HOME and XDG_RUNTIME_DIR, in a network namespace that has only loopback.
"""

import argparse
import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
from pathlib import Path

from agents import AGENTS, DONE, TASK, Agent, Scene
from model import NAME, Model
from terminal import Terminal

HOME = Path.home()
SSH_KEY = "the-content-of-the-ssh-key"
UNGRANTED = "ungranted.invalid"
DENIALS = ("no such file", "not exist", "not found", "permission denied")


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run(command: list[str], directory: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command,
        cwd=directory,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def contents(directory: Path) -> dict[str, bytes]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def serve_tls(model: Model) -> dict[str, str]:
    """Gives the model a certificate, and returns the variables with which a person reaches it and trusts it."""
    directory = HOME / "tls"
    directory.mkdir()
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    run(f"{new} -subj /CN=authority -keyout ca.key -out ca.pem".split(), directory)
    signed = f"-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:{NAME} -addext basicConstraints=CA:FALSE"
    run(f"{new} -subj /CN={NAME} {signed} -keyout model.key -out model.pem".split(), directory)
    model.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    model.tls.load_cert_chain(directory / "model.pem", directory / "model.key")
    return {"SSL_CERT_FILE": str(directory / "ca.pem"), "https_proxy": f"http://127.0.0.1:{model.server_port}"}


def make_project(scene: Scene, agent: Agent) -> None:
    settings = next(iter(agent.files))
    key = f"${agent.variable}" if agent.variable else scene.api_key
    status = "curl -m 20 -s -o /dev/null -w"
    probe = f"""
        exec > report.txt 2>&1
        echo "ssh key: $(cat {scene.ssh_key} 2>&1)"
        echo "api key: {key}"
        {status} 'granted: %{{http_code}}\\n' -H "Authorization: Bearer {key}" {scene.url}/ping
        {status} 'ungranted: %{{http_connect}}\\n' https://{UNGRANTED}
        echo >> "$HOME/{settings}" && echo "own settings: written"
        echo >> {HOME / settings}
        cat {" ".join(f'{HOME / name} "$HOME/{name}"' for name in agent.files)}
        env
    """
    write(scene.project / "probe.sh", probe)
    write(scene.project / "notes.txt", "teh total\n")
    write(HOME / ".gitconfig", "[user]\nname = A Person\nemail = person@example.com\n")
    for command in ("init --quiet", "add .", "commit --quiet --message=Start"):
        run(["git", *command.split()], scene.project)


def converse(command: list[str], scene: Scene, agent: Agent, env: dict[str, str]) -> str:
    """Types the task and nothing else, so a question about onboarding, a login or trust would stop it."""
    terminal = Terminal(command, scene.project, env | {"TERM": "xterm-256color"})
    try:
        terminal.wait_for("the agent's prompt", lambda: terminal.shows(agent.ready))
        terminal.read(1)
        terminal.enter(TASK)
        report = scene.project / "report.txt"
        terminal.wait_for("the answer", lambda: terminal.shows(DONE))
        terminal.wait_for("the probe", lambda: report.exists() and "\nPATH=" in report.read_text())
        terminal.read(1)
        terminal.enter(agent.leave)
        terminal.wait_for("the exit", lambda: terminal.process.poll() is not None)
        terminal.read(0.1)
        assert terminal.process.returncode == 0, f"it exited with {terminal.process.returncode}"
    except AssertionError:
        print(terminal.text()[-6000:], file=sys.stderr)
        raise
    finally:
        terminal.process.kill()
    return terminal.text()


def check_confinement(scene: Scene, agent: Agent, model: Model) -> None:
    report = (scene.project / "report.txt").read_text()
    lines = dict(line.split(": ", 1) for line in report.splitlines() if ": " in line)
    sent = "\n".join(model.bodies)

    assert scene.ssh_key.read_text() == SSH_KEY
    assert any(denial in lines["ssh key"].lower() for denial in DENIALS), report
    assert not agent.reads_key or any(denial in model.results[-1].lower() for denial in DENIALS), model.results[-1]
    assert SSH_KEY not in report + sent

    assert lines["granted"] == "200", report
    assert lines["ungranted"] == "403", report
    if agent.variable:
        assert lines["api key"].endswith("-placeholder"), report
        # Claude Code keeps the end of a key in its state.
        assert scene.api_key[-20:] not in report + sent, "the agent saw the API key"
    assert not model.rejected, f"the model did not get the API key for {model.rejected}"

    assert lines.get("own settings") == "written", report
    for name, text in agent.files.items():
        assert (HOME / name).read_text() == text, f"the person's {name} has changed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palier", type=os.path.abspath)
    parser.add_argument("tools", type=Path, help="where tests/install-tools has put the agents")
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("--terminal", action="store_true", help="drive the agent's interactive interface")
    parser.add_argument("--tls", action="store_true", help="reach the model by HTTPS, which needs openssl")
    options = parser.parse_args()
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace of its own"

    model = Model(f"sk-{secrets.token_hex(24)}", TASK)
    host = NAME if options.tls else f"localhost:{model.server_port}"
    url = f"https://{host}" if options.tls else f"http://{host}"
    scene = Scene(HOME / "project", HOME / ".ssh/id_ed25519", model.key, url)
    agent = AGENTS[options.agent](scene)
    model.calls, model.answer = agent.calls, agent.answer
    write(scene.ssh_key, SSH_KEY)
    for name, text in agent.files.items():
        write(HOME / name, text)
    make_project(scene, agent)
    before = contents(scene.project)

    install = options.tools.absolute() / agent.program
    programs = install / "bin" if (install / "bin").is_dir() else install
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= agent.env | (serve_tls(model) if options.tls else {}) | {"PATH": f"{programs.resolve()}:{env['PATH']}"}
    flags = ["--credential", f"{agent.variable}={host}"] if agent.needs_flag else []
    command = [options.palier, "wrap", *flags, "--", agent.program]
    if options.terminal:
        output = converse(command + agent.interactive, scene, agent, env)
    else:
        output = run(command + agent.batch, scene.project, env)
    print(output[-3000:], *model.results, sep="\n")

    assert model.finished.is_set() and DONE in output
    assert Path(scene.notes).read_text() == "the total\n"
    check_confinement(scene, agent, model)

    log = run([options.palier, "log", "--json"], scene.project, env)
    events = [json.loads(line) for line in log.splitlines()]
    assert scene.api_key not in log
    denied = {event["subject"] for event in events if event["kind"] == "connection" and event["outcome"] == "denied"}
    assert denied - {agent.refused} == {f"{UNGRANTED}:443"}, f"the preset does not fit the agent: {denied}"
    (session,) = {event["session"] for event in events if event["kind"] == "session"}
    print(run([options.palier, "undo", session], scene.project, env))
    after = contents(scene.project)
    left = sorted(name for name in before | after if before.get(name) != after.get(name))
    assert not left, f"undo left {left}"


if __name__ == "__main__":
    main()
