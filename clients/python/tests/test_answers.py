"""Approval requests that are stored, and answered later."""

import asyncio
import copy
import json
import pickle
import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import palier
from palier import Allow, ApprovalRequest, AsyncSession, Decline, Defer, Session

APPROVES = """
import palier, sys
request = palier.ApprovalRequest.from_json(sys.stdin.read())
print(request)
palier.answer(request, True, approver="Ada Lovelace")
"""


@pytest.fixture
def deferring(world):
    """A session, the requests that it has left unanswered, and a thread to make calls on."""
    requests = queue.SimpleQueue()
    with ThreadPoolExecutor() as pool, Session("deployer", on_approval=lambda one: requests.put(one) or Defer()) as it:
        yield it, requests, pool


def test_another_process_answers_and_the_log_names_the_approver(world, deferring):
    session, requests, pool = deferring
    running = pool.submit(session.bash, "echo $A; wc -c", env={"A": "1\n2"}, stdin_bytes=b"\xff\0")
    request = requests.get(timeout=30)
    assert request.id == json.loads(request.to_json())["id"] != ""
    for same in (ApprovalRequest.from_json(request.to_json()), pickle.loads(pickle.dumps(request)), copy.copy(request)):
        assert same == request and str(same) == str(request)
    assert not running.done()

    shown, _ = world.python(APPROVES, stdin=subprocess.PIPE, stdout=subprocess.PIPE).communicate(request.to_json())
    assert r"│ A='1\n2'" in shown and r"│ b'\xff\x00'" in shown
    assert running.result(30).stdout == "1 2\n2\n"
    assert "Ada Lovelace" in world.cli("log", "--json") and request.settled.wait(30)
    with pytest.raises(palier.NotFound):
        palier.answer(request, False)


def test_waiting_requests_are_listed_and_answered_by_id(world, deferring):
    session, requests, pool = deferring
    writing = pool.submit(session.write_file, "a.txt", "hello")
    request = requests.get(timeout=30)
    assert palier.pending_approvals() == palier.pending_approvals(session.id) == [request]
    with Session("deployer") as other:
        assert palier.pending_approvals(other.id) == []
    for not_a_verdict in ("no", 1, None, Defer()):
        with pytest.raises(palier.InvalidRequest):
            palier.answer(request.id, not_a_verdict)
    palier.answer(request.id, Decline("not that file", approver="Grace"))
    with pytest.raises(palier.Declined, match="not that file"):
        writing.result(30)
    assert "Grace" in world.cli("log", "--json") and not world.exists("a.txt")
    assert palier.pending_approvals() == []


def test_a_coroutine_allows_for_the_session_by_id(world):
    async def main():
        requests = asyncio.Queue()

        async def defer(request):
            await requests.put(request)
            return Defer()

        async with AsyncSession("deployer", on_approval=defer) as session:
            first = asyncio.create_task(session.bash("uname"))
            await requests.get()
            (request,) = await palier.pending_approvals_async(session.id)
            await palier.answer_async(request.id, Allow(for_session=True))
            assert (await first).stdout == (await session.bash("uname")).stdout == "Linux\n"
            assert requests.empty()

    asyncio.run(main())


def test_a_callback_names_its_approver(world):
    with Session("deployer", on_approval=lambda _: Allow(approver="Edsger")) as session:
        session.write_file("a.txt", "")
    assert "Edsger" in world.cli("log", "--json")


def test_with_no_daemon_nothing_waits_and_none_is_started(world):
    assert palier.pending_approvals() == []
    with pytest.raises(palier.NotFound):
        palier.answer("p1", True)
    assert world.daemon_pid() is None


@pytest.mark.parametrize("text", ["", "{}", "[1]", '{"approval": 1}', '{"id": "p1", "questions": {}}'])
def test_other_json_is_not_a_request(text):
    with pytest.raises(palier.InvalidRequest):
        ApprovalRequest.from_json(text)
