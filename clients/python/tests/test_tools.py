"""The tools' methods, their outcomes, and calls as a model writes them."""

import asyncio
import inspect
import json
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import palier
from harness import SHELL
from palier import AsyncSession, Session


def test_each_file_tool_gives_its_typed_output(world, shell):
    written = shell.write_file(Path("notes/a.txt"), "one\ntwo\nthree\n")
    assert (written.created, written.bytes_written) == (True, 14)
    assert written.call_id in world.cli("log", "--json")

    page = shell.read_file("notes/a.txt", offset=1, limit=1)
    assert (page.content, page.truncated, page.next_offset) == ("two\n", True, 2)
    assert shell.read_file("notes/a.txt").next_offset is None
    assert shell.grep("TWO", ignore_case=True, context=1).matches == [
        palier.GrepMatch("notes/a.txt", line=2, text="two", before=["one"], after=["three"])
    ]
    assert "+2" in shell.edit_file("notes/a.txt", "two", "2").diff
    shell.move_path("notes/a.txt", to="notes/b.txt")
    assert shell.list_dir("notes").entries == [palier.Entry("b.txt", kind="file", size=12)]
    assert shell.delete_path("notes", recursive=True).deleted == 2
    assert not world.exists("notes")


def test_a_command_that_fails_is_a_result(shell):
    ran = shell.bash("cat; echo oops >&2; exit 3", stdin="given")
    assert (ran.stdout, ran.stderr, ran.exit_code) == ("given", "oops\n", 3)
    assert shell.bash("true").exit_code == 0
    assert shell.bash("sleep 600", timeout_seconds=1).timed_out


def test_a_job_is_started_read_and_stopped(shell):
    job = shell.bash("sleep 600", background=True)
    assert (shell.job_output(job.job_id).running, job.exit_code) == (True, None)
    assert not shell.job_stop(job.job_id).running


def test_each_tool_of_the_daemon_has_a_method_with_its_arguments(shell):
    with Session(toml=f'agent_type = "subagent"\n{SHELL}', parent=shell) as child:
        definitions = {tool.name: tool for tool in shell.tools + child.tools}
    assert len(definitions) >= 12
    for name, tool in definitions.items():
        parameters = [parameter.rstrip("_") for parameter in inspect.signature(getattr(shell, name)).parameters]
        assert sorted(parameters) == sorted(json.loads(tool.input_schema)["properties"])
        assert inspect.iscoroutinefunction(getattr(AsyncSession, name))


def test_each_outcome_has_its_exception(world):
    world.write(world.home / ".config/palier/config.toml", "approval_timeout = 1\n")
    with Session("security-auditor") as session:
        with pytest.raises(palier.Denied, match="neutral") as denied:
            session.write_file("a.txt", "x")
        with pytest.raises(palier.ToolError, match=r"missing\.txt"):
            session.read_file("missing.txt")
    for callback, failure in [
        (None, palier.NoApprover),
        (lambda _: False, palier.Declined),
        (lambda _: palier.Defer(), palier.Expired),
    ]:
        with Session("careful-developer", on_approval=callback) as session, pytest.raises(failure):
            session.write_file("a.txt", "x")
    assert not world.exists("a.txt")

    copy = pickle.loads(pickle.dumps(denied.value))
    assert (type(copy), copy.status, str(copy)) == (palier.Denied, "denied", denied.value.message)
    assert copy.call_id == denied.value.call_id != ""


def test_a_models_call_comes_back_as_text_whatever_happens(world):
    world.write("a.txt", "héllo")
    with Session("security-auditor") as session:
        for arguments in ['{"file_path": "a.txt"}', {"path": "a.txt"}]:
            result = session.call("read_file", arguments)
            assert result.ok and result.output["content"] == "héllo"
            assert json.loads(result.text) == {"status": "ok", "output": result.output}
        for name, arguments, told in [
            ("write_file", {"path": "a.txt", "content": ""}, "denied: "),
            ("fly", "{}", "error: There is no tool"),
            ("read_file", "{", "error: "),
            ("read_file", {"path": "\ud800"}, "error: "),
            ("read_file", {"path": "x" * (64 << 20)}, "error: the request has"),
        ]:
            result = session.call(name, arguments)
            assert result.text.startswith(told) and not result.output
            with pytest.raises(palier.CallFailed):
                result.check()


def test_an_argument_that_cannot_be_sent_is_named(shell):
    for name, call in {
        "limit": lambda: shell.read_file("a", limit=-1),
        "content": lambda: shell.write_file("a", 5),
        "command": lambda: shell.bash(["ls", "-l"]),
        "questions": lambda: shell.ask_user_question("Which?"),
        "access": lambda: shell.bash("true", access="/srv"),
        "risk": lambda: shell.ask_user_question([palier.Question("?", options=[palier.QuestionOption("a", risk="x")])]),
    }.items():
        with pytest.raises(palier.InvalidRequest, match=f"`{name}`"):
            call()


def test_messages_are_as_large_as_the_daemon_allows(world, shell):
    # gRPC's own limit is 4 MiB.
    assert shell.write_file("big.txt", "x" * (8 << 20)).bytes_written == 8 << 20
    with pytest.raises(palier.LimitExceeded, match="64 MiB"):
        shell.write_file("big.txt", "y" * (64 << 20))
    assert world.read("big.txt") == "x" * (8 << 20)

    # Both the prompt and the result are over 5 MiB.
    options = [palier.QuestionOption(letter * (16 << 10)) for letter in "abcdefghijklmnopqrst"]
    questions = [palier.Question("Which?", options=options, multi_select=True)] * 16
    profile = 'safety = "safe"\n[palier]\nmax_options = 20\n'
    with Session(toml=profile, on_question=lambda asked: [option.label for option in asked.options]) as session:
        assert sum(len(answer.answer) for answer in session.ask_user_question(questions).answers) > 5 << 20


def test_a_name_that_is_not_utf8_is_reached_by_its_path(world, shell):
    path = world.write(os.fsdecode(b"caf\xe9.txt"), "found")
    assert shell.read_file(path).content == "found"
    assert shell.read_file(shell.list_dir().entries[0].name).content == "found"


def test_any_text_is_written_as_it_was_given(world, shell):
    choose = random.Random(7)
    for number in range(40):
        text = "".join(choose.choices("ab \n\t\\\"'{}%é€😀\u202e", k=choose.randrange(200)))
        shell.write_file(f"typed{number}", text)
        shell.call("write_file", {"path": f"json{number}", "content": text}).check()
        assert world.read(f"typed{number}") == world.read(f"json{number}") == text


# Neither command can end until the other has started.
MEET = ["touch a; until [ -e b ]; do sleep 0.01; done", "touch b; until [ -e a ]; do sleep 0.01; done"]


def test_threads_share_a_session(shell):
    with ThreadPoolExecutor(2) as pool:
        assert [ran.exit_code for ran in pool.map(shell.bash, MEET)] == [0, 0]


def test_coroutines_share_a_session(world):
    async def main():
        async with AsyncSession(toml=SHELL) as session:
            assert [ran.exit_code for ran in await asyncio.gather(*map(session.bash, MEET))] == [0, 0]
            assert (await session.call("list_dir")).ok
            with pytest.raises(palier.Denied):
                await session.read_file(world.home / ".local/state/palier/daemon.log")
        assert world.sessions() == []

    asyncio.run(main())


def test_an_encoding_can_be_named(world, shell):
    shell.write_file("a.txt", "表\\", encoding="shift_jis")
    shell.edit_file("a.txt", "\\", "/", encoding="shift_jis")
    assert (world.workspace / "a.txt").read_bytes() == "表/".encode("shift_jis")
    assert shell.read_file("a.txt", encoding="shift_jis").content == "表/"
    assert shell.grep("表", encoding="shift_jis").matches[0].text == "表/"
