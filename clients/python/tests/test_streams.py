"""Streamed output, and the ways of giving up on a command."""

import asyncio
import hashlib
import signal
import subprocess
import threading

import pytest

import palier
from harness import SHELL, SLEEP, eventually
from palier import AsyncSession, Session

# It ends only once its first line has been seen.
TALK = "echo first; until [ -e seen ]; do sleep 0.01; done; echo second >&2; exit 4"


def test_output_comes_while_the_command_runs(world, shell):
    with shell.stream(TALK) as run:
        with pytest.raises(palier.PalierError, match="left to read"):
            _ = run.result
        chunks = [(chunk.stream, chunk.text) for chunk in run if world.write("seen", "")]
    assert chunks == [("stdout", "first\n"), ("stderr", "second\n")]
    assert run.result.exit_code == 4


def test_output_comes_to_a_coroutine(world):
    async def main():
        async with AsyncSession(toml=SHELL) as session, session.stream(TALK) as run:
            assert [chunk.text async for chunk in run if world.write("seen", "")] == ["first\n", "second\n"]
            assert run.result.exit_code == 4

    asyncio.run(main())


def test_no_byte_is_lost_and_no_character_is_split(world, shell):
    data = b"".join(chunk.data for chunk in shell.stream("head -c 6000000 /dev/urandom | tee random"))
    assert hashlib.sha256(data).digest() == hashlib.sha256((world.workspace / "random").read_bytes()).digest()

    halves = r"printf 'a\342\202'; until [ -e seen ]; do sleep 0.01; done; printf '\254\342'"
    assert "".join(chunk.text for chunk in shell.stream(halves) if world.write("seen", "")) == "a€\ufffd"


def test_events_tell_of_the_wait_and_the_start(world):
    with Session("deployer", on_approval=lambda _: True) as session:
        kinds = [type(event) for event in session.stream("echo hi").events()]
    assert [kind for kind in kinds if kind is not palier.CallProgress] == [
        palier.CallWaiting,
        palier.CallStarted,
        palier.Chunk,
    ]


def test_a_refusal_is_raised_by_the_loop(world):
    with Session("security-auditor") as session, pytest.raises(palier.Denied):
        list(session.stream("true"))


def test_leaving_the_loop_ends_the_command(world, shell):
    run = shell.stream(SLEEP)
    for _ in run:
        eventually(world.is_running)
        break
    eventually(lambda: not world.is_running())
    with pytest.raises(palier.PalierError, match="cancelled"):
        _ = run.result
    assert shell.bash("echo still open").stdout == "still open\n"


def test_another_thread_cancels_a_stream(world, shell):
    run = shell.stream(SLEEP)
    canceller = threading.Thread(target=lambda: (eventually(world.is_running), run.cancel()))
    canceller.start()
    assert "".join(chunk.text for chunk in run) in ("", "started\n")
    canceller.join()
    eventually(lambda: not world.is_running())


@pytest.mark.parametrize("streamed", [False, True])
def test_cancelling_a_task_ends_the_command(world, streamed):
    async def drain(stream):
        return [chunk async for chunk in stream]

    async def main():
        async with AsyncSession(toml=SHELL) as session:
            task = asyncio.create_task(drain(session.stream(SLEEP)) if streamed else session.bash(SLEEP))
            await asyncio.to_thread(eventually, world.is_running)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await asyncio.to_thread(eventually, lambda: not world.is_running())
            assert session.is_open

    asyncio.run(main())


def test_ctrl_c_ends_the_command_and_leaves_the_session(world, shell):
    code = f"""
import palier, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with palier.Session(toml={SHELL!r}) as session:
    try:
        session.bash({SLEEP!r})
    except KeyboardInterrupt:
        input()
        print(session.bash("echo still open").stdout, end="")
"""
    with world.python(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        eventually(world.is_running)
        program.send_signal(signal.SIGINT)
        eventually(lambda: not world.is_running())
        assert program.communicate("\n")[0] == "still open\n"


def test_text_is_redacted_and_data_is_exact(world):
    world.write(".env", "TOKEN=hunter22\n")
    with Session(toml=SHELL + "[palier]\nenv_from = { '.env' = ['TOKEN'] }") as session:
        chunks = list(session.stream("printf hunt; sleep 0.1; echo er22"))
    assert b"".join(chunk.data for chunk in chunks) == b"hunter22\n"
    assert "".join(chunk.text for chunk in chunks) == "[redacted TOKEN]\n"
