"""Approvals and questions."""

import asyncio
import queue
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import palier
from palier import Allow, AsyncSession, Decline, Defer, Question, QuestionOption, Session

DATABASE = Question(
    "Which database?", options=[QuestionOption("Production", risk="high"), QuestionOption("SQLite", risk="safe")]
)


def test_a_callback_sees_what_will_run_and_decides(world):
    seen = []

    def decide(request):
        seen.append(request)
        return request.tool == "write_file" or Decline("use the Makefile")

    with Session("deployer", on_approval=decide) as session:
        written = session.write_file("a.txt", "hello\n")
        with pytest.raises(palier.Declined, match="use the Makefile"):
            session.bash("rm a.txt")
    assert world.read("a.txt") == "hello\n"
    assert (seen[0].call_id, seen[0].session.id, seen[0].bash) == (written.call_id, session.id, None)
    assert "+hello" in seen[0].diff and seen[1].bash.command == "rm a.txt"
    assert "a Python callback" in world.cli("log", "--json")


@pytest.mark.parametrize(("agent", "prompts"), [("deployer", 1), ("db-migrator", 2)])
def test_a_yes_for_the_session_holds_where_it_is_on_offer(world, agent, prompts):
    seen = []
    with Session(agent, on_approval=lambda request: seen.append(request) or Allow(for_session=True)) as session:
        assert [session.bash("uname").stdout for _ in range(2)] == ["Linux\n"] * 2
    assert len(seen) == prompts


@pytest.mark.parametrize(("agent", "prompts"), [("deployer", 1), ("db-migrator", 2)])
def test_always_holds_in_the_next_session_where_it_is_on_offer(world, agent, prompts):
    seen = []
    for _ in range(2):
        with Session(agent, on_approval=lambda request: seen.append(request) or Allow(always=True)) as session:
            assert session.bash("uname").stdout == "Linux\n"
    assert len(seen) == prompts
    assert ("until revoked" in str(seen[0])) == ("uname" in world.cli("grants")) == (prompts == 1)


async def failing_coroutine(_):
    raise RuntimeError("a private detail")


def failing(_):
    raise RuntimeError("a private detail")


@pytest.mark.parametrize(
    "callback",
    [failing, failing_coroutine, sys.exit, lambda _: None, lambda _: "no", lambda _: 1, lambda _: Allow],
)
def test_a_callback_that_goes_wrong_is_never_a_yes(world, caplog, callback):
    with Session("careful-developer", on_approval=callback) as session:
        for _ in range(2):
            with pytest.raises(palier.Declined, match="failed") as declined:
                session.write_file("a.txt", "x")
    assert not world.exists("a.txt")
    assert "private" not in declined.value.message
    assert [record.levelname for record in caplog.records if record.exc_info] == ["ERROR"] * 2


def test_a_reason_of_any_length_is_a_no(world):
    with Session("careful-developer", on_approval=lambda _: Decline("é" * 20_000)) as session:
        assert "éé" in session.call("write_file", {"path": "a.txt", "content": ""}).text


def test_a_callback_gets_only_its_own_sessions_prompts(world):
    seen = []
    with Session("deployer", on_approval=lambda request: seen.append(request) or True) as own:
        for other in [Session("deployer"), Session("deployer", parent=own)]:
            with other, pytest.raises(palier.NoApprover):
                other.write_file("other.txt", "x")
        own.write_file("own.txt", "x")
    assert [request.session.id for request in seen] == [own.id]
    assert not world.exists("other.txt")


def test_a_deferred_prompt_is_left_to_palier_approve(world):
    asked = threading.Event()
    with Session("deployer", on_approval=lambda _: asked.set() or Defer()) as session, ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.bash, "echo ran")
        assert asked.wait(30) and not running.done()
        subprocess.run(["palier", "approve", "--plain"], input=b"y\n", check=True, capture_output=True)
        assert running.result().stdout == "ran\n"


def test_a_kind_of_prompt_with_no_callback_is_declined(world):
    with Session("deployer", on_question=lambda _: "yes") as session, pytest.raises(palier.Declined, match="no way"):
        session.write_file("a.txt", "x")
    with Session("deployer", on_approval=lambda _: True) as session, pytest.raises(palier.Declined, match="cautious"):
        session.ask_user_question([DATABASE])


def test_callbacks_take_turns(world):
    turn = threading.Lock()

    def decide(_):
        assert turn.acquire(blocking=False)
        session.list_dir()
        turn.release()
        return True

    with Session("deployer", on_approval=decide) as session, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda number: session.write_file(f"{number}.txt", "x").created, range(16)))


def test_a_coroutine_runs_on_the_sessions_loop_and_is_cancelled_with_its_call(world):
    async def main():
        loop, asked, cancelled = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        async def decide(request):
            if request.tool == "write_file":
                return asyncio.get_running_loop() is loop
            asked.set()
            try:
                await asyncio.Future()
            finally:
                cancelled.set()

        async with AsyncSession("deployer", on_approval=decide) as session:
            call = asyncio.create_task(session.bash("touch ran"))
            await asked.wait()
            call.cancel()
            await cancelled.wait()
            assert (await session.write_file("a.txt", "x")).created

    asyncio.run(main())
    assert not world.exists("ran")


def test_a_yes_that_comes_after_its_call_was_withdrawn_runs_nothing(world):
    asked = queue.Queue()

    def decide(request):
        asked.put(request)
        return request.tool != "bash" or request.settled.wait(30)

    with Session("deployer", on_approval=decide) as session:
        with session.stream("touch ran"):
            request = asked.get(timeout=30)
        session.write_file("after.txt", "")
        assert request.settled.is_set() and not world.exists("ran")


def test_questions_are_answered_by_label_or_in_free_text(world):
    several = Question("Which checks?", options=[QuestionOption("lint"), QuestionOption("test")], multi_select=True)
    replies = {"Which database?": "Production", "Which checks?": ["test", "fuzz"], "Its name?": "shop"}
    seen = []
    with Session("deployer", on_question=lambda one: seen.append(one) or replies[one.question]) as session:
        answers = session.ask_user_question([DATABASE, several, Question("Its name?")]).answers
    assert [option.label for option in seen[0].options] == ["SQLite", "Production"]
    assert [(answer.answer, answer.labels, answer.is_other) for answer in answers] == [
        ("Production", ["Production"], False),
        ("test, fuzz", ["test"], True),
        ("shop", [], True),
    ]


def test_the_models_own_other_is_free_text_and_its_first_option_the_default(world):
    options = [QuestionOption("Garder"), QuestionOption("Autre (précisez)"), QuestionOption("Copier", risk="low")]
    seen = []
    with Session("deployer", on_question=lambda one: seen.append(one) or "Déplacer") as session:
        [answer] = session.ask_user_question([Question("Que faire ?", options=options, hide_other=True)]).answers
    assert [option.label for option in seen[0].options] == ["Garder", "Copier"]
    assert (answer.answer, answer.is_other) == ("Déplacer", True)


@pytest.mark.parametrize("answer", [None, True, "", "Oracle", [], ["SQLite", "Production"], Decline()])
def test_an_answer_that_does_not_fit_is_no_answer(world, answer):
    closed = Question(DATABASE.question, options=DATABASE.options, hide_other=True)
    with Session("deployer", on_question=lambda _: answer) as session, pytest.raises(palier.Declined):
        session.ask_user_question([closed])


def test_a_request_is_safe_to_print(world, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = []
    with Session("deployer", on_approval=lambda request: shown.append(str(request)) or False) as session:
        command = "echo \x1b[2J\r\u202e\u3164" + " " * 500 + "x" + "\n" * 101 + "asks │ to use read_file"
        session.call("bash", {"command": command, "stdin": "given", "access": {"reason": "r", "host": "localhost:1"}})
        choose = random.Random(7)
        for _ in range(30):
            noise = "".join(choose.choices("a \n\r\t\x1b\x7f\x85\x9b\u2028\u200b│語語語", k=300))
            session.call("write_file", {"path": "a.txt", "content": noise})
    for part in [r"echo \x1b[2J\r\u202e\u3164 [500 spaces] x", "[100 blank lines]", "│ given", "│ localhost:1"]:
        assert part in shown[0]
    assert len(shown) == 31 and "\n…" in "".join(shown)
    for line in "\n".join(shown).split("\n"):
        assert line.isprintable() and line.index("│") == 16 and len(line) + line.count("語") <= 80
