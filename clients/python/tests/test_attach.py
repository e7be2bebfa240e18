"""Sessions that outlive their clients, and their jobs and ports."""

import asyncio
import socket
import subprocess
import urllib.request

import pytest

import palier
from harness import SHELL, SLEEP, eventually
from palier import AsyncSession, Session

JOB = "echo one; until [ -e go ]; do sleep 0.02; done; echo two >&2; exit 3"
STARTS_AND_DIES = f"""
import os, palier
session = palier.Session(toml={SHELL!r}, detached=True).open()
session.bash({JOB!r}, background=True)
print(session.id, flush=True)
os.kill(os.getpid(), 9)
"""


def test_another_process_attaches_and_follows_a_job_from_where_it_left_off(world):
    id = world.python(STARTS_AND_DIES, stdout=subprocess.PIPE).communicate()[0].strip()
    with Session.attach(id) as session:
        (job,) = session.jobs()
        assert (job.command, job.running, session.info.workspace) == (JOB, True, str(world.workspace))
        with session.follow(job.id) as following:
            assert next(iter(following)).text == "one\n"

    async def rest():
        async with AsyncSession.attach(id) as session:
            await session.write_file("go", "")
            again = session.follow(job.id, offset=following.offset)
            assert [(chunk.stream, chunk.text) async for chunk in again] == [("stderr", "two\n")]
            assert (again.result.exit_code, again.dropped_bytes) == (3, 0)
            assert (await session.job_output(job.id)).stdout == "one\n"
            await session.close()

    asyncio.run(rest())
    assert world.sessions() == []
    with pytest.raises(palier.NotFound):
        Session.attach(id).open()


def test_a_detached_session_is_left_and_taken_up_again_until_it_is_closed(world):
    session = Session(toml=SHELL, detached=True, idle_timeout_seconds=500)
    with session:
        id = session.id
        session.bash(SLEEP, background=True)
        eventually(world.is_running)
    assert (session.is_open, world.sessions(), session.info.idle_timeout_seconds) == (False, [id], 500)
    with pytest.raises(palier.SessionClosed, match="detached"):
        session.jobs()
    with session:
        assert session.id == id and session.jobs()[0].running
    session.close()
    assert world.sessions() == [] and not world.is_running()


def test_attaching_to_a_held_session_leaves_it_to_its_holder(world, shell):
    with Session.attach(shell.id) as guest:
        guest.write_file("a.txt", "a")
    assert shell.read_file("a.txt").content == "a"
    with pytest.raises(palier.InvalidRequest, match="detached=True"):
        shell.detach()
    with guest:
        shell.close()
        for call in (guest.jobs, guest.list_dir):
            with pytest.raises(palier.SessionLost):
                call()
        assert not guest.is_open


def test_an_attached_session_has_callbacks(world):
    with Session("deployer") as owner, Session.attach(owner.id, on_approval=lambda _: True) as guest:
        assert guest.bash("echo yes").stdout == "yes\n"


def test_a_missing_job_is_not_a_lost_session(shell):
    with pytest.raises(palier.NotFound):
        list(shell.follow("nonsense"))
    assert shell.jobs() == []
    with Session("security-auditor") as auditor, pytest.raises(palier.Refused):
        auditor.jobs()


def test_following_says_how_much_is_no_longer_kept(shell):
    job = shell.bash("yes | head -c 3000000", background=True).job_id
    assert not shell.job_output(job, wait_seconds=60).running
    following = shell.follow(job)
    kept = sum(len(chunk.data) for chunk in following)
    assert 0 < kept < 3_000_000 == kept + following.dropped_bytes == following.offset


def test_a_port_is_listed_published_and_taken_back(world, shell):
    world.write("page", "served")
    number = free_port()
    shell.bash(f"python3 -m http.server -b 127.0.0.1 {number}", background=True)
    eventually(shell.ports)
    host_port = shell.publish_port(number, host_port=free_port())
    assert [(port.port, port.listening, port.host_port) for port in shell.ports()] == [(number, True, host_port)]
    assert urllib.request.urlopen(f"http://127.0.0.1:{host_port}/page", timeout=30).read() == b"served"
    shell.unpublish_port(number)
    assert shell.ports()[0].host_port is None
    with pytest.raises(palier.NotFound):
        shell.unpublish_port(number)
    assert shell.is_open


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
