"""Opening, holding, losing and closing a session."""

import asyncio
import gc
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import palier
from harness import SHELL, SLEEP, eventually
from palier import AsyncSession, Session


def test_a_session_describes_itself_and_closes_with_its_block(world):
    session = Session("pr-reviewer")
    with pytest.raises(palier.SessionClosed, match="`with`"):
        session.list_dir()
    with session:
        assert (session.info.level, session.info.workspace) == ("safe", str(world.workspace))
        assert session.info.enforcement.landlock_abi > 0
        assert "Review the changes" in session.system_prompt
        assert [tool.name for tool in session.tools] == session.info.tools == ["read_file", "grep", "list_dir"]
        assert world.sessions() == [session.id]
    assert world.sessions() == []
    with pytest.raises(palier.SessionClosed):
        session.list_dir()
    assert session.close() == palier.Reports()


def test_a_profile_is_named_by_its_path_and_its_warnings_are_logged(world, caplog):
    world.write("reader.toml", 'safety = "safe"\n[palier]\nread = ["/srv"]\n')
    for agent in ["reader.toml", "./reader.toml", Path("reader.toml")]:
        with Session(agent) as session:
            assert session.info.agent == "reader"
            assert session.info.warnings[0] in caplog.text


def test_a_session_that_cannot_open_says_why(world):
    for failure, words, arguments in [
        (palier.NotFound, "security-auditor", {"agent": "security-auditer"}),
        (palier.InvalidRequest, "safety", {"toml": 'safety = "reckless"'}),
        (palier.InvalidRequest, "either", {}),
        (palier.InvalidRequest, "nowhere.*No such file", {"agent": "deployer", "workspace": "nowhere"}),
        (palier.Refused, "home", {"agent": "deployer", "workspace": world.home}),
    ]:
        with pytest.raises(failure, match=words):
            Session(**arguments).open()
    assert world.sessions() == []


def test_a_workspace_keeps_the_spelling_of_its_link(world):
    world.write("a.txt", "found")
    (world.root / "link").symlink_to(world.workspace)
    with Session("security-auditor", world.root / "link") as session:
        assert session.read_file(world.root / "link/a.txt").content == "found"


def test_commands_get_the_environment_that_was_given(world, monkeypatch):
    profile = SHELL + '[palier]\nenv = ["COLOUR"]\n'
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.setenv("BROKEN", os.fsdecode(b"\xff"))
    for environment, expected in [(None, "red"), ({"COLOUR": "blue", "PATH": "/usr/bin"}, "blue"), ({}, "")]:
        with Session(toml=profile, environment=environment) as session:
            assert session.bash('printf "$COLOUR"').stdout == expected


def test_a_subagent_reports_to_its_parent(world):
    with Session("deployer") as parent:
        child = Session("deployer", parent=parent).open()
        child.report_ambiguity("Which port?", "8080", "It is free.", options=[palier.QuestionOption("8080")])
        with pytest.raises(palier.NoApprover):
            child.bash("make")
        reports = child.close()
        assert reports == parent.reports()
        assert (reports.ambiguities[0].question.question, reports.unapproved[0].subject) == ("Which port?", "make")


def test_the_session_closes_when_its_process_is_killed(world):
    code = f"import palier; palier.Session(toml={SHELL!r}).open().bash({SLEEP!r})"
    with world.python(code) as program:
        eventually(world.is_running)
        assert len(world.sessions()) == 1
        program.kill()
    eventually(lambda: world.sessions() == [] and not world.is_running())


def test_a_program_that_forgets_to_close_exits_quietly(world):
    code = "import palier; session = palier.Session('deployer', on_approval=lambda _: True).open(); session.bash(':')"
    program = world.python(code, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert (program.communicate(timeout=60)[0], program.returncode) == ("", 0)
    eventually(lambda: world.sessions() == [])


def test_sessions_leave_no_thread_or_descriptor_behind(world):
    def held():
        gc.collect()
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    with Session("deployer"):
        before = held()
        for closed in [True, False] * 5:
            session = Session("careful-developer", on_approval=lambda _: True).open()
            session.write_file("a.txt", str(closed))
            if closed:
                session.close()
        del session
        eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
        eventually(lambda: len(world.sessions()) == 1)


def test_a_forked_child_neither_uses_nor_closes_its_parents_session(world):
    code = """
import os, palier
with palier.Session("security-auditor") as session:
    if os.fork() == 0:
        try:
            session.list_dir()
        except palier.SessionClosed as error:
            print(error, flush=True)
        session.close()
        os._exit(0)
    os.wait()
    print(session.list_dir().entries)
"""
    said = world.python(code, stdout=subprocess.PIPE).communicate(timeout=60)[0]
    assert said.endswith("a fork of it\n[]\n")


def test_an_opening_that_is_cancelled_leaves_no_session(world):
    async def main():
        session = AsyncSession("deployer")
        task = asyncio.create_task(session.open())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.to_thread(eventually, lambda: "closed>" in repr(session) and world.sessions() == [])

    asyncio.run(main())


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_restart_loses_the_session_and_open_makes_another(world, shell, how, streamed):
    first = shell.id
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: list(shell.stream(SLEEP)) if streamed else shell.bash(SLEEP))
        eventually(world.is_running)
        world.stop_daemon(how)
        with pytest.raises(palier.SessionLost, match="restarted"):
            running.result()
    assert world.sessions() == []
    with pytest.raises(palier.SessionLost, match=first):
        shell.call("list_dir")

    assert shell.open().bash("echo again").stdout == "again\n"
    assert world.sessions() == [shell.id] != [first]


def test_a_call_that_waits_for_a_person_is_lost_with_its_session(world):
    asked = threading.Semaphore(0)
    session = Session("deployer", on_approval=lambda _: asked.release() or palier.Defer())
    for end in [world.stop_daemon, lambda: world.cli("sessions", "close", session.id)] * 5:
        with session, ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(session.bash, "true")
            assert asked.acquire(timeout=30)
            end()
            with pytest.raises(palier.SessionLost):
                waiting.result()


def test_a_session_closed_from_outside_is_lost(world, shell):
    world.cli("sessions", "close", shell.id)
    with pytest.raises(palier.SessionLost):
        shell.list_dir()


def test_closing_ends_a_call_in_flight(world, shell):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(shell.bash, SLEEP)
        eventually(world.is_running)
        shell.close()
        assert not world.is_running()
        with pytest.raises(palier.SessionClosed):
            running.result()
