"""A daemon over mutual TLS, whose connections break."""

import asyncio
import dataclasses
import io
import json
import queue
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from agents.sandbox import LocalSnapshotSpec
from inspect_ai.util import SandboxUnavailableError, SandboxUserUnsupportedError
from opentelemetry import trace

import palier
from harness import SLEEP, eventually
from palier import AsyncSession, Session
from palier.deepagents import PalierSandbox
from palier.inspect_ai import PalierSandboxEnvironment
from palier.openai_sandbox import PalierSandboxClient
from remote_daemon import LOOPBACK, RemoteDaemon

# It leaves a line for each time that it runs, and ends when the test lets it.
GATED = "echo ran >> runs; echo before; until [ -e go ]; do sleep 0.02; done; echo after; touch ended"
UNKNOWN_FATE = r"broke during the call.*may or may not have run: `palier log` tells"


@pytest.fixture
def idle(world):
    """A remote daemon that has not been started. No test may start the local one."""
    daemon = RemoteDaemon(world.root / "far")
    yield daemon
    daemon.close()
    assert not world.runtime.exists()


@pytest.fixture
def far(idle):
    idle.start()
    return idle


@pytest.fixture
def session(far):
    with Session("shell", far.workspace, server=far.server()) as session:
        yield session


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def test_a_session_from_the_variables_has_labels_and_an_empty_workspace(far, monkeypatch):
    far.export(monkeypatch)
    monkeypatch.setenv("TZ", "Client/Zone")
    operator = far.server("operator")
    with Session("shell", empty_workspace=True, labels={"user": "ada"}) as first, Session("shell", far.workspace):
        assert first.is_remote and (first.info.client, first.info.labels) == ("agent", {"user": "ada"})
        assert first.bash("ls -A; echo $TZ").stdout == "\n" and not any("environment" in w for w in first.info.warnings)
        first.upload("big", data := bytes(range(256)) * 70_000)
        assert first.download("big") == data
        with pytest.raises(palier.LimitExceeded, match="16 MiB"):
            first.write_file("big", "x" * len(data))
        assert [one.id for one in palier.list_sessions({"user": "ada"}, server=operator)] == [first.id]
        assert len(palier.list_sessions(server=operator)) == 2
        with pytest.raises(palier.NotFound):
            Session.attach(first.id, server=far.server("colleague")).open()
        with Session.attach(first.id, server=operator) as overseen:
            assert [change.path for change in overseen.diff().changes] == ["big"]
    eventually(lambda: not Path(first.info.workspace).exists())


def test_an_empty_workspace_labels_and_the_log_work_locally(world):
    assert palier.list_sessions() == [] and not world.daemon_pid()
    with Session("everyday", empty_workspace=True, labels={"a": "b"}) as session:
        assert not session.is_remote and session.info.workspace != str(world.workspace)
        call = session.bash("true")
        assert [one.id for one in palier.list_sessions({"a": "b"})] == [session.id]
        assert palier.list_sessions({"a": "c"}) == []
    assert "true" in [event.subject for event in palier.read_log(call_id=call.call_id)]


def test_a_wrong_setting_is_named(idle, monkeypatch):
    def fails(error, words, *, workspace="/work", agent="shell", **changes):
        with pytest.raises(error, match=words):
            Session(agent, workspace, server=dataclasses.replace(idle.server(), **changes)).open()

    invalid, config = palier.InvalidRequest, idle.config
    fails(invalid, r"missing: `key` \(PALIER_KEY\)$", key=None)
    fails(invalid, "host:port", address="https://example")
    fails(invalid, r"cannot read .*none.pem.*PALIER_CA.*No such file", ca=config / "none.pem")
    (config / "colleague.key").chmod(0)
    fails(invalid, r"colleague.key.*PALIER_KEY.*Permission denied", key=config / "colleague.key")
    fails(invalid, r"PALIER_CERTIFICATE\), holds no PEM certificate", certificate=config / "config.toml")
    fails(invalid, r"does not hold the PEM key of .*agent.crt", key=config / "operator.key")
    fails(invalid, "absolute path", workspace=".")
    fails(invalid, "empty_workspace", workspace=None)
    fails(invalid, "not a path", agent="./shell.toml")
    fails(palier.DaemonError, f"cannot connect to the daemon at {idle.relay.address}")
    monkeypatch.setenv("PALIER_CA", "ca.pem")
    with pytest.raises(invalid, match=r"PALIER_SERVER.*PALIER_CERTIFICATE.*PALIER_KEY"):
        Session("shell")


def test_a_certificate_that_is_refused_is_named(far, session):
    for server, words in [
        (far.server("stranger"), "refused the certificate .*stranger.crt, which is from no authority"),
        (far.server("expired"), "refused the certificate .*expired.crt, which has expired"),
        (far.server(ca="strangers"), "its certificate does not pass against .*strangers.crt"),
        (dataclasses.replace(far.server(), address=far.relay.address.replace(LOOPBACK, "localhost")), "mismatch"),
    ]:
        with pytest.raises(palier.DaemonError, match=words):
            Session("shell", far.workspace, server=server).open()
    agent = far.server()
    for attempt in [
        Session("shell", far.workspace, server=agent, on_approval=lambda _: True).open,
        lambda: palier.answer("p1", True, server=agent),
        lambda: list(palier.read_log(server=agent)),
        session.undo,
    ]:
        with pytest.raises(palier.Refused, match=r"`operator_ca`, and this client has .*agent.crt"):
            attempt()
    assert [one.id for one in palier.list_sessions(server=far.server("operator"))] == [session.id]


def test_a_call_runs_once_however_its_connection_breaks(far, session, pool):
    running = pool.submit(session.bash, GATED)
    eventually(lambda: far.exists("runs"))
    with far.relay.outage():
        time.sleep(0.2)
        late = [pool.submit(session.bash, "echo ran >> late"), pool.submit(session.upload, "sent", b"sent")]
        time.sleep(0.2)
    assert [call.result().call_id for call in late] and far.read("late") + far.read("sent") == "ran\nsent"
    # This time it is the result that is lost.
    far.relay.drops_replies = True
    far.write("go", "")
    eventually(lambda: far.exists("ended"))
    with far.relay.outage():
        assert not running.done()
    assert (running.result().stdout, far.read("runs")) == ("before\nafter\n", "ran\n")
    assert session.is_open and session.list_dir().entries


def test_streams_go_on_and_say_what_they_missed(far, session):
    job = session.bash(GATED, background=True)
    with session.stream(GATED) as stream, session.follow(job.job_id) as following:
        chunks, followed = iter(stream), iter(following)
        assert next(chunks).text == next(followed).text == "before\n" and not stream.missed_output
        with far.relay.outage():
            far.write("go", "")
        assert [chunk.text for chunk in followed] == ["after\n"] and list(chunks) == []
        assert stream.missed_output and stream.result.stdout == "before\nafter\n"
    assert far.read("runs") == "ran\nran\n"


def test_an_upload_that_is_cut_is_not_sent_again(far, session):
    class Cutting(io.BytesIO):
        def read(self, size):
            if self.tell():
                with far.relay.outage():
                    time.sleep(0.1)
            return super().read(size)

    far.write("kept", "old")
    with pytest.raises(palier.ConnectionBroken, match=UNKNOWN_FATE):
        session.upload("kept", Cutting(b"x" * (2 << 20)))
    assert session.download("kept") == b"old"


async def test_cancelling_or_detaching_ends_a_command(far):
    async with AsyncSession("shell", far.workspace, server=far.server(), detached=True) as session:
        for is_cut in (False, True):
            running = asyncio.create_task(session.bash(SLEEP))
            await asyncio.to_thread(eventually, far.is_running)
            if is_cut:
                with far.relay.outage():
                    running.cancel()
                    await asyncio.sleep(0.2)
                    assert far.is_running()
            running.cancel()
            await asyncio.to_thread(eventually, lambda: not far.is_running())
        running = asyncio.create_task(session.bash(SLEEP))
        await asyncio.to_thread(eventually, far.is_running)
    with pytest.raises(palier.SessionClosed):
        await running
    eventually(lambda: not far.is_running())


def test_a_prompt_outlasts_a_break_and_is_asked_once(far, pool):
    asked, verdicts = [], queue.Queue()

    def approve(request):
        asked.append(request)
        return verdicts.get(timeout=30)

    with Session("deployer", far.workspace, server=far.server("operator"), on_approval=approve) as session:
        running = pool.submit(session.bash, "echo one >> runs")
        eventually(lambda: asked)
        with far.relay.outage():
            verdicts.put(True)
            time.sleep(0.2)
        assert running.result().exit_code == 0
        with far.relay.outage():
            time.sleep(0.1)
            running = pool.submit(session.bash, "echo two >> runs")
        verdicts.put(palier.Defer())
        eventually(lambda: len(asked) == 2)
        (waiting,) = palier.pending_approvals(server=far.server("operator"))
        palier.answer(waiting.id, True, server=far.server("operator"))
        second = running.result()
        assert [request.bash.command for request in asked] == ["echo one >> runs", "echo two >> runs"]
        session.undo(second.call_id)
        assert far.read("runs") == "one\n"


def test_the_oldest_grpc_connects_again_too(world, far, monkeypatch):
    far.export(monkeypatch)
    (wheel,) = Path(sys.prefix).glob("wheels/grpcio-*.whl")
    shutil.unpack_archive(wheel, world.root / "site", "zip")
    program = f"""
import sys; sys.path.insert(0, "{world.root}/site")
import grpc, palier
with palier.Session("shell", "{far.workspace}") as session:
    print(grpc.__version__, session.bash({GATED!r}).stdout)
"""
    with world.python(program, stdout=subprocess.PIPE) as client:
        eventually(lambda: far.exists("runs"))
        with far.relay.outage():
            far.write("go", "")
            time.sleep(0.3)
        assert client.communicate()[0].split() == [wheel.name.split("-")[1], "before", "after"]


def test_a_renewed_certificate_is_read_after_a_break(far, session):
    # From now on the daemon trusts only the strangers' authority, and the agent's files hold one of its certificates.
    for source, target in [
        ("strangers.crt", "agents.crt"),
        ("stranger.crt", "agent.crt"),
        ("stranger.key", "agent.key"),
    ]:
        shutil.copy(far.config / source, far.config / target)
    far.kill()
    far.start()
    with pytest.raises((palier.SessionLost, palier.ConnectionBroken)):
        session.list_dir()
    assert not session.is_open


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_daemon_that_is_killed_mid_call_gives_one_clear_error(far, session, pool, monkeypatch, comes_back):
    if not comes_back:
        monkeypatch.setitem(palier._remote.REPEATABLE, "Invoke", 0.3)
    running, lost = pool.submit(session.bash, GATED), session.id
    eventually(lambda: far.exists("runs"))
    far.kill()
    if comes_back:
        far.start()
    with pytest.raises(palier.ConnectionBroken, match=UNKNOWN_FATE):
        running.result()
    if not comes_back:
        with pytest.raises(palier.DaemonError, match="cannot connect") as unsent:
            session.list_dir()
        assert type(unsent.value) is palier.DaemonError
        far.start()
    assert session.open().id != lost and session.read_file("runs").content == "ran\n"


def test_a_daemon_that_drains_finishes_its_call_and_starts_no_other(far, session, pool):
    def is_refused():
        try:
            session.list_dir()
        except palier.DaemonError as error:
            assert "the daemon is stopping, so the request did not start" in str(error)
            return True

    running = pool.submit(session.bash, GATED)
    eventually(lambda: far.exists("runs"))
    far.process.terminate()
    eventually(is_refused)
    far.write("go", "")
    assert running.result().stdout == "before\nafter\n"
    eventually(lambda: not session.is_open)


async def test_the_log_is_followed_across_a_break_with_no_gap_or_repeat(far, session):
    operator, seen = far.server("operator"), []
    session.bash("echo 1")
    log = palier.read_log(follow=True, server=operator)
    async for event in log:
        if not seen:
            with far.relay.outage():
                pass
            last = session.bash("echo 2")
        seen.append(event)
        if event.call_id == last.call_id and event.kind == "result":
            break
    assert seen == list(palier.read_log(server=operator)) and log.cursor == seen[-1].id
    third = session.bash("echo 3")
    assert {event.call_id for event in palier.read_log(after_id=log.cursor, server=operator)} == {third.call_id}
    with palier.read_log(last=0, follow=True, server=operator) as quiet:
        reading = asyncio.create_task(asyncio.to_thread(list, quiet))
        await asyncio.to_thread(eventually, lambda: quiet.cursor)
    assert await reading == []


def test_a_call_continues_the_callers_trace(idle, pool):
    exported = bytearray()
    export = grpc.unary_unary_rpc_method_handler(lambda spans, _: exported.extend(spans) or b"")
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    collector = grpc.server(pool, [grpc.method_handlers_generic_handler(service, {"Export": export})])
    port = collector.add_insecure_port(f"{LOOPBACK}:0")
    collector.start()
    idle.start(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{LOOPBACK}:{port}", OTEL_BSP_SCHEDULE_DELAY="50")
    span = trace.NonRecordingSpan(trace.SpanContext(int("cd" * 16, 16), 7, False, trace.TraceFlags(1)))
    with Session("shell", idle.workspace, server=idle.server()) as session, trace.use_span(span):
        session.list_dir()
        with palier.trace(f"00-{'ab' * 16}-{'12' * 8}-01"):
            session.list_dir()
        with pytest.raises(palier.InvalidRequest), palier.trace("nonsense"):
            session.list_dir()
        eventually(lambda: b"\xab" * 16 in exported and b"\xcd" * 16 in exported)
    collector.stop(0).wait()


async def test_inspect_and_deepagents_work_in_the_daemons_own_directories(far, session, scratch, monkeypatch):
    assert PalierSandbox(session).execute("pwd").output == f"{far.workspace}\n"
    far.export(monkeypatch)
    environments = await PalierSandboxEnvironment.sample_init("task", "shell", {})
    sandbox = environments["default"]
    await sandbox.write_file("a", "text")
    own = (await sandbox.exec(["id", "-u"])).stdout.strip()
    assert await sandbox.read_file("a", user=own) == "text" and not list(scratch.iterdir())
    with pytest.raises(SandboxUserUnsupportedError):
        await sandbox.read_file("a", user="root")
    await PalierSandboxEnvironment.sample_cleanup("task", "shell", environments, False)
    eventually(lambda: not Path(sandbox.session.info.workspace).exists())

    async def across_a_break(command):
        running = asyncio.create_task(PalierSandboxEnvironment(session).exec(["sh", "-c", f"rm -f go; {command}"]))
        await asyncio.to_thread(eventually, lambda: far.exists("runs"))
        with far.relay.outage():
            (far.workspace / "runs").rename(far.workspace / "go")
        return await running

    assert (await across_a_break(GATED)).stdout == "before\nafter\n"
    with pytest.raises(SandboxUnavailableError, match="ran and exited with 0"):
        await across_a_break(GATED + r"; printf '\377'")


async def test_an_openai_sandbox_is_resumed_from_its_session_or_its_snapshot(world, far, scratch):
    client = PalierSandboxClient("shell", server=far.server(), detached=True, labels={"user": "ada"})
    first = await client.create(snapshot=LocalSnapshotSpec(base_path=world.root / "snapshots"))
    await first.start()
    await first.write(Path("a.txt"), io.BytesIO(b"kept"))
    assert (await first.exec("pwd")).stdout.decode().strip() == first.state.manifest.root
    stored = json.dumps(client.serialize_session_state(first.state))

    async with await client.resume(client.deserialize_session_state(json.loads(stored))) as second:
        assert second.state.palier_session_id == first.state.palier_session_id
        assert second._inner.session.info.labels["user"] == "ada"
    await client.delete(second)
    async with await client.resume(client.deserialize_session_state(json.loads(stored))) as third:
        assert third.state.manifest.root != first.state.manifest.root
        assert (await third.read(Path("a.txt"))).read() == b"kept"
    await client.delete(third)
    await client.delete(first)
    assert palier.list_sessions(server=far.server("operator")) == [] and not list(scratch.glob("palier-*"))

    with Session("shell", far.workspace, server=far.server()) as kept:
        manifest = first.state.manifest.model_copy(update={"root": kept.info.workspace})
        with pytest.raises(ValueError, match="does not work in"):
            await client.resume(first.state.model_copy(update={"palier_session_id": kept.id, "manifest": manifest}))
