"""The sandbox back ends, each under its own framework's agent. suites/ has the checks of their interfaces."""

import asyncio
import io
import json
from pathlib import Path

import agents
import inspect_ai
import pytest
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Shell
from agents.sandbox.snapshot import LocalSnapshot
from deepagents import create_deep_agent
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxUnavailableError, SandboxUserUnsupportedError
from langchain_openai import ChatOpenAI

import palier
from harness import SHELL, SLEEP, eventually
from palier import AsyncSession, Decline, Session
from palier.deepagents import PalierSandbox
from palier.inspect_ai import Config, PalierSandboxEnvironment
from palier.openai_sandbox import PalierSandboxClient

TASK = "Fix the failing test."
FIXED = "test_every_price_counts passes now."


def deep_agent(session):
    return create_deep_agent(ChatOpenAI(model="scripted"), backend=PalierSandbox(session))


def test_a_deep_agent_mends_the_project_and_it_can_be_undone(world, model, shell):
    assert deep_agent(shell).invoke({"messages": [TASK]})["messages"][-1].text == FIXED
    shell.undo()
    assert "[1:]" in world.read("prices.py")


def test_a_deep_agents_glob_read_and_edit_are_paliers_own_tools(world, model):
    root, asked = world.workspace, []
    world.write(".env", "KEY=private")
    world.write("crlf.txt", "a\r\nb\r\n")

    def script():
        told = [(yield "glob", {"pattern": "test_*.py"})]
        told.append((yield "read_file", {"file_path": f"{root}/crlf.txt", "offset": 1}))
        told.append((yield "read_file", {"file_path": f"{root}/.env"}))
        told.append((yield "edit_file", {"file_path": f"{root}/crlf.txt", "old_string": "a\nb", "new_string": "c\nd"}))
        told.append((yield "write_file", {"file_path": f"{root}/prices.py", "content": "replaced"}))
        told.append((yield "execute", {"command": "touch ran"}))
        return json.dumps(told)

    model.script = script
    with Session(toml='safety = "neutral"', on_approval=lambda request: asked.append(request) or True) as session:
        reply = asyncio.run(deep_agent(session).ainvoke({"messages": [TASK]}))["messages"][-1].text
        assert "denied" in PalierSandbox(session).delete(f"{root}/prices.py").error
    found, page, secret, _, _, refused = json.loads(reply)
    assert f"{root}/test_prices.py" in found and "b" in page and "\r" not in page
    assert "denied" in secret and "private" not in secret
    assert "denied" in refused and not world.exists("ran")
    assert [request.tool for request in asked] == ["edit_file", "write_file"] and "+c" in asked[0].diff
    assert ((root / "crlf.txt").read_bytes(), world.read("prices.py")) == (b"c\r\nd\r\n", "replaced")


def test_a_deep_agents_command_times_out_is_cancelled_and_is_lost_with_its_session(world, shell):
    backend = PalierSandbox(shell)
    late = backend.execute("printf early; sleep 600", timeout=1)
    assert late.exit_code != 0 and late.output.startswith("early\npalier: ")
    world.write("sub/a", "")
    assert backend.execute("cd sub").exit_code == 0 and backend.execute("pwd").output == f"{world.workspace}\n"
    assert backend.delete(f"{world.workspace}/sub").error is None and not world.exists("sub")
    (world.workspace / "link").symlink_to(world.write("real/a.md", "text").parent)
    found = (
        backend.glob("*.md", f"{world.workspace}/link").matches
        + backend.grep("text", f"{world.workspace}/link").matches
    )
    assert [match["path"] for match in found] == [f"{world.workspace}/link/a.md"] * 2

    async def main():
        running = asyncio.create_task(backend.aexecute(SLEEP))
        await asyncio.to_thread(eventually, world.is_running)
        running.cancel()
        await asyncio.to_thread(eventually, lambda: not world.is_running())

    asyncio.run(main())
    world.stop_daemon()
    with pytest.raises(palier.SessionLost):
        backend.ls("/")


def test_an_inspect_eval_gives_each_sample_a_workspace_and_removes_it(world, model, scratch):
    files = {name: world.read(name) for name in ("prices.py", "test_prices.py")}
    samples = [Sample(TASK, target=FIXED, files=files, setup="#!/bin/sh\ntest ! -e mark && touch mark") for _ in "ab"]
    task = inspect_ai.Task(samples, solver=[use_tools(bash()), generate()], scorer=includes(), sandbox="palier")
    (log,) = inspect_ai.eval(task, model="openai/scripted", log_dir=str(world.root / "logs"), display="none")
    assert log.status == "success", log.error
    assert [sample.scores["includes"].value for sample in log.samples] == ["C", "C"]
    assert world.sessions() == [] and not list(scratch.glob("palier-*"))


async def test_inspect_is_told_of_refusals_in_its_own_terms(world):
    world.write(".env", "KEY=private")
    asked = []
    profile = SHELL + 'denylist = ["rm"]\n'
    async with AsyncSession(toml=profile, on_approval=lambda request: asked.append(request) or Decline()) as session:
        sandbox = PalierSandboxEnvironment(session)
        await sandbox.write_file("~/a", "kept")
        # Neither a command nor an input that is too long for one call gets past the deny list.
        for command, input in [
            (["rm", "~/a"], None),
            (["rm", "~/a"], "x" * (3 << 20)),
            (["rm", *["~/a"] * 200_000], None),
        ]:
            with pytest.raises(PermissionError):
                await sandbox.exec(command, input)
        assert world.read("~/a") == "kept"
        assert (await sandbox.exec(["sh", "-c", 'cat "$TMPDIR"/palier-????????????????????????????????'])).stdout == ""
        with pytest.raises(PermissionError, match="secret"):
            await sandbox.read_file(".env")
        with pytest.raises(SandboxUserUnsupportedError):
            await sandbox.read_file("~/a", user="root")
        assert not (await sandbox.exec(["true"], cwd="missing")).success
        assert (await sandbox.exec(["A=1"])).returncode == 127
        assert session.id in (await sandbox.connection()).command
    with pytest.raises(SandboxUnavailableError):
        await sandbox.exec(["true"])


@pytest.mark.parametrize(
    ("config", "error"), [("nonsense", palier.NotFound), (Config(user="daemon"), SandboxUserUnsupportedError)]
)
async def test_a_sample_that_cannot_start_leaves_nothing(world, scratch, config, error):
    with pytest.raises(error):
        await PalierSandboxEnvironment.sample_init("task", config, {})
    assert world.sessions() == [] and not list(scratch.iterdir())


async def run_sandbox_agent(client):
    agent = SandboxAgent(name="fixer", model="scripted", capabilities=[Shell()])
    sandbox = SandboxRunConfig(client=client)
    config = agents.RunConfig(model_provider=agents.OpenAIProvider(), tracing_disabled=True, sandbox=sandbox)
    return (await agents.Runner.run(agent, TASK, run_config=config)).final_output


async def test_a_sandbox_agent_mends_the_project_and_a_person_sees_its_own_commands(world, model):
    asked = []
    client = PalierSandboxClient(
        "deployer", ".", on_approval=lambda request: asked.append(request.bash.command) or True
    )
    assert await run_sandbox_agent(client) == FIXED
    assert asked[0] == asked[2] == "python3 -B -m unittest" and len(asked) == 3
    assert "[1:]" not in world.read("prices.py") and world.sessions() == []


async def test_a_sandbox_agent_reads_a_refusal_and_goes_on(world, model):
    def script():
        return (yield "exec_command", {"cmd": "rm prices.py"})

    model.script = script
    told = await run_sandbox_agent(PalierSandboxClient("deployer", ".", on_approval=lambda _: Decline("keep it")))
    assert "declined" in told and "keep it" in told and world.exists("prices.py")


async def test_a_persons_workspace_is_never_restored_over_or_removed(world, scratch):
    client = PalierSandboxClient(toml=SHELL, workspace=".")
    snapshot = LocalSnapshot(id="old", base_path=world.root)
    await snapshot.persist(io.BytesIO(b"\0" * 10240))
    with pytest.raises(ValueError, match="never restored"):
        await client.create(snapshot=snapshot)
    with pytest.raises(ValueError, match="cannot choose"):
        await client.create(manifest=Manifest(root=str(world.root)))
    async with await client.create() as first:
        await first.write(Path("a.txt"), io.BytesIO(b"agent"))
    await client.delete(first)

    world.write("a.txt", "person")
    state = first.state.model_copy(update={"snapshot": snapshot})
    with pytest.raises(ValueError, match="not this client's"):
        await PalierSandboxClient(toml=SHELL).resume(state)
    async with await client.resume(state) as second:
        assert (await second.read(Path("a.txt"))).read() == b"person"
    await client.delete(second)
    assert world.read("a.txt") == "person"


async def test_a_detached_sandbox_is_resumed_with_its_jobs(world, scratch):
    client = PalierSandboxClient(toml=SHELL, workspace=".", detached=True)
    await (first := await client.create()).start()
    await first.pty_exec_start(SLEEP, yield_time_s=0.25)
    stored = json.dumps(client.serialize_session_state(first.state))
    await first._inner.session.detach()

    second = await client.resume(client.deserialize_session_state(json.loads(stored)))
    await second.start()
    assert world.sessions() == [second.state.palier_session_id] == [first.state.palier_session_id]
    eventually(world.is_running)
    await client.delete(second)
    assert world.sessions() == [] and not world.is_running()
    with pytest.raises(errors.ExecTransportError):
        await second.exec("true")
