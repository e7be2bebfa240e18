"""The OpenAI Agents SDK has no suite for a sandbox, so these stand in for one."""

import io
import re
import tarfile
import urllib.request
from pathlib import Path

import pytest
from agents.sandbox import LocalSnapshotSpec, Manifest, errors
from agents.sandbox.entries import Dir, File
from agents.sandbox.manifest import Environment

from harness import CONFINEMENT, PLACE
from palier.openai_sandbox import PalierSandboxClient, PalierSandboxClientOptions

BINARY = bytes(range(256)) * 20_000


@pytest.fixture
def client(place):
    return PalierSandboxClient("suite-bound-by-modes")


@pytest.fixture
async def sandbox(client):
    entries = {"docs": Dir(children={"a.txt": File(content=b"one\n")})}
    session = await client.create(manifest=Manifest(entries=entries, environment=Environment(value={"COLOUR": "red"})))
    async with session:
        info = session._inner.session.info
        assert (info.level, info.enforcement.tier) == CONFINEMENT
        yield session
    await client.delete(session)
    assert not Path(info.workspace).exists()


async def read_until(sandbox, update, pattern):
    output = update.output
    for _ in range(6):
        if re.search(pattern, output):
            return
        output += (await sandbox.pty_write_stdin(session_id=update.process_id, chars="")).output
    raise AssertionError(output)


async def test_commands_and_files(sandbox):
    ran = await sandbox.exec(r"cd docs; cat a.txt; echo $COLOUR; printf '\377' >&2; exit 3")
    assert (ran.stdout, ran.stderr, ran.exit_code) == (b"one\nred\n", b"\xff", 3)
    assert (await sandbox.exec("printf", "%s", "$COLOUR *", shell=False)).stdout == b"$COLOUR *"
    assert [Path(entry.path).name for entry in await sandbox.ls(".")] == ["docs"]
    with pytest.raises(errors.ExecTimeoutError):
        await sandbox.exec("sleep 600", timeout=0.1)

    await sandbox.write(Path("deep/er/data"), io.BytesIO(BINARY))
    assert (
        (await sandbox.read(Path("deep/er/data"))).read() == BINARY == (await sandbox.exec("cat deep/er/data")).stdout
    )
    await sandbox.apply_patch({"type": "update_file", "path": "docs/a.txt", "diff": "@@\n-one\n+two\n"})
    assert (await sandbox.read(Path("docs/a.txt"))).read() == b"two\n"
    for _ in range(2):
        await sandbox.rm("deep", recursive=True)
    with pytest.raises(errors.WorkspaceReadNotFoundError):
        await sandbox.read(Path("deep/er/data"))
    with pytest.raises(errors.WorkspaceArchiveWriteError, match="directory"):
        await sandbox.write(Path("docs"), io.BytesIO(b""))

    other = await sandbox.exec("whoami", user="daemon")
    assert (other.exit_code, other.stdout) == ((0, b"daemon\n") if PLACE == "yolo" else (126, b""))


async def test_a_terminal(sandbox):
    done = await sandbox.pty_exec_start("echo quick; exit 2")
    assert (done.process_id, done.output, done.exit_code) == (None, b"quick\n", 2)

    repl = await sandbox.pty_exec_start("python -q", tty=True, yield_time_s=0.25)
    await read_until(sandbox, await sandbox.pty_write_stdin(session_id=repl.process_id, chars="6 * 7\n"), rb"42")
    ended = await sandbox.pty_write_stdin(session_id=repl.process_id, chars="exit(5)\n", yield_time_s=30)
    assert (ended.process_id, ended.exit_code) == (None, 5)
    with pytest.raises(errors.PtySessionNotFoundError):
        await sandbox.pty_write_stdin(session_id=repl.process_id, chars="")


async def test_a_snapshot_brings_a_workspace_back(place, client):
    manifest = Manifest(entries={"kept": File(content=b"1"), "fresh": File(content=b"1", ephemeral=True)})
    first = await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=place.root / "snapshots"))
    async with first:
        await first.exec("printf 2 > kept; printf 2 > fresh; ln -s kept link")
    await client.delete(first)

    second = await client.resume(client.deserialize_session_state(client.serialize_session_state(first.state)))
    async with second:
        assert (await second.exec("cat link fresh")).stdout == b"21"
        with tarfile.open(fileobj=(escaping := io.BytesIO()), mode="w") as archive:
            archive.addfile(tarfile.TarInfo("../outside"))
        with pytest.raises(errors.WorkspaceArchiveWriteError):
            await second.hydrate_workspace(io.BytesIO(escaping.getvalue()))
    await client.delete(second)


async def test_an_exposed_port(client, unused_tcp_port):
    options = PalierSandboxClientOptions(exposed_ports=(unused_tcp_port,))
    session = await client.create(manifest=Manifest(entries={"page": File(content=b"served")}), options=options)
    async with session:
        command = ["python", "-um", "http.server", "-b", "127.0.0.1", str(unused_tcp_port)]
        await read_until(session, await session.pty_exec_start(*command, shell=False, yield_time_s=0.25), rb"Serving")
        endpoint = await session.resolve_exposed_port(unused_tcp_port)
        assert urllib.request.urlopen(f"{endpoint.url_for('http')}page", timeout=30).read() == b"served"
        with pytest.raises(errors.ExposedPortUnavailableError):
            await session.resolve_exposed_port(unused_tcp_port + 1)
    await client.delete(session)
