"""Answers approval requests outside a callback: later, or in another process."""

import contextlib
from typing import Any

import grpc

from palier._connection import Connection, NotRunning, fault
from palier._daemon import connect, locate
from palier._generated.messages import Approval
from palier._operation import Request, in_thread
from palier._prompts import Allow, ApprovalRequest, Decline
from palier._server import Server
from palier.errors import DaemonError, InvalidRequest, NotFound

APPROVER = "a Python program"
MAX_REASON_BYTES = 16 << 10


def verdict_fields(verdict: bool | Allow | Decline, offer: Approval | None) -> dict[str, Any]:
    """An answer as the API takes it. A yes goes no further than what is on offer."""
    fields: dict[str, Any]
    # Truth is not enough: "no" is true.
    match verdict:
        case Allow(always=True) if offer and offer.offers_always:
            fields = {"verdict": "always"}
        case Allow(for_session=True) if offer and offer.session_scopes:
            fields = {"verdict": "session"}
        case True | Allow():
            fields = {"verdict": "once"}
        case False:
            fields = {"verdict": "decline"}
        case Decline():
            reason = verdict.reason.encode(errors="replace")[:MAX_REASON_BYTES].decode(errors="ignore")
            fields = {"verdict": "decline", "reason": reason}
        case _:
            raise InvalidRequest(f"the verdict must be True, False, Allow or Decline, not {verdict!r}")
    if not isinstance(verdict, bool) and verdict.approver:
        fields["approver"] = verdict.approver
    return fields


def answer(
    request: ApprovalRequest | str,
    verdict: bool | Allow | Decline,
    *,
    approver: str = "",
    server: Server | str | None = None,
) -> None:
    """Answer a request, or the one with that id. The audit log names `approver`.

    Raises NotFound if it was answered already, was withdrawn or has expired.
    """
    _answer(request, verdict, approver, server).wait()


async def answer_async(
    request: ApprovalRequest | str,
    verdict: bool | Allow | Decline,
    *,
    approver: str = "",
    server: Server | str | None = None,
) -> None:
    """The same as `answer`, as a coroutine."""
    await _answer(request, verdict, approver, server).wait_async()


def pending_approvals(session_id: str | None = None, *, server: Server | str | None = None) -> list[ApprovalRequest]:
    """The requests that wait for an answer: all of them, or those of one session and its subagents."""
    return _list(session_id, server).wait()


async def pending_approvals_async(
    session_id: str | None = None, *, server: Server | str | None = None
) -> list[ApprovalRequest]:
    """The same as `pending_approvals`, as a coroutine."""
    return await _list(session_id, server).wait_async()


def _answer(
    request: ApprovalRequest | str, verdict: bool | Allow | Decline, approver: str, server: Server | str | None
) -> Request[None]:
    id = request if isinstance(request, str) else request.id

    def work() -> None:
        try:
            connection = connect(locate(server))
        except NotRunning:
            raise NotFound(f"no daemon is running, so no prompt {id!r} waits") from None
        with contextlib.closing(connection):
            # Given an id alone, only the daemon knows what is on offer.
            waiting = [request] if isinstance(request, ApprovalRequest) else _pending(connection, None)
            fields = verdict_fields(verdict, next((one for one in waiting if one.id == id), None))
            fields["approver"] = approver or fields.get("approver", APPROVER)
            connection.call("AnswerPrompt", {"prompt_id": id, **fields})

    return in_thread(work)


def _list(session_id: str | None, server: Server | str | None) -> Request[list[ApprovalRequest]]:
    # To the daemon no id means every session, which must not happen by accident.
    if session_id == "":
        raise InvalidRequest("`session_id` is empty")

    def work() -> list[ApprovalRequest]:
        with contextlib.suppress(NotRunning), contextlib.closing(connect(locate(server))) as link:
            return _pending(link, session_id)
        return []

    return in_thread(work)


def _pending(connection: Connection, session_id: str | None) -> list[ApprovalRequest]:
    changes, found = connection.start("WatchPrompts", {"session_id": session_id}), dict[str, ApprovalRequest]()
    try:
        for change in changes:
            if change.HasField("attached"):
                return list(found.values())
            if change.prompt.HasField("approval"):
                # A stream that is resumed lists its prompts again.
                found[change.prompt.id] = ApprovalRequest._from_prompt(change.prompt)
    except grpc.RpcError as error:
        raise fault(error) from None
    finally:
        changes.cancel()
    raise DaemonError("the daemon did not list its prompts")
