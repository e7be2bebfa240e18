"""Gives one session's prompts to its callbacks."""

import asyncio
import contextlib
import contextvars
import dataclasses
import inspect
import logging
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import grpc

from palier import _wire
from palier._answers import verdict_fields
from palier._connection import Connection
from palier._generated.messages import Question
from palier._prompts import Allow, ApprovalCallback, ApprovalRequest, Decline, Defer, QuestionCallback
from palier.errors import DaemonError, NotFound, PalierError

logger = logging.getLogger("palier")

APPROVER = "a Python callback"
# The exception goes to the program's log. The model is not shown it, since it could hold anything.
FAILED = Decline("the program that asks the user failed, so this is not the user's own answer")
NO_APPROVALS = Decline("this program has no way to ask the user for approval")
NO_QUESTIONS = Decline("this program has no way to ask the user. Take the most cautious option, and record that choice")


@dataclasses.dataclass(frozen=True)
class Callbacks:
    on_approval: ApprovalCallback | None
    on_question: QuestionCallback | None
    loop: asyncio.AbstractEventLoop | None
    """Where coroutines run. Without it, each gets a loop of its own."""
    context: contextvars.Context = dataclasses.field(default_factory=contextvars.copy_context)


class Pending:
    """A prompt that waits for an answer."""

    def __init__(self, prompt: Any) -> None:
        self.prompt = prompt
        self.settled = threading.Event()
        self.gone: Future[None] = Future()

    def settle(self) -> None:
        self.settled.set()
        self.gone.set_result(None)

    async def unless_settled(self, answer: Awaitable[object]) -> object:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(answer)

        def cancel(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(task.cancel)

        self.gone.add_done_callback(cancel)
        return await task


class Approver:
    """One thread reads the prompts. Another answers them, one at a time, so that dialogs do not overlap."""

    def __init__(self, connection: Connection, session_id: str, callbacks: Callbacks) -> None:
        self._connection = connection
        self._callbacks = callbacks
        self._session_id = session_id
        self._pending: dict[str, Pending] = {}
        self._queue: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()

    def attach(self) -> Any:
        """Return once calls will wait for the callbacks. Cancelling what it returns ends both threads."""
        changes = self._connection.start("WatchPrompts", {"session_id": self._session_id})
        for change in changes:
            if change.HasField("attached"):
                break
            self._note(change)
        else:
            raise DaemonError("the daemon did not attach the callbacks")
        threading.Thread(target=self._watch, args=[changes], name="palier-prompts", daemon=True).start()
        context = self._callbacks.context
        threading.Thread(target=context.run, args=[self._serve], name="palier-callbacks", daemon=True).start()
        return changes

    def _watch(self, changes: Any) -> None:
        # However the stream ends, no approver is attached afterwards, and so nothing is approved.
        breaks, listed = 0, set[str]()
        with contextlib.suppress(grpc.RpcError, grpc.FutureCancelledError, PalierError):
            for change in changes:
                self._note(change)
                # A stream that is resumed lists what still waits. The rest was settled while it was broken.
                if self._connection.is_remote and changes.breaks > breaks:
                    breaks, listed = changes.breaks, set()
                if change.HasField("prompt") and breaks:
                    listed.add(change.prompt.id)
                elif change.HasField("attached"):
                    for id in self._pending.keys() - listed:
                        self._pending.pop(id).settle()
        for pending in self._pending.values():
            pending.settle()
        self._queue.put(None)

    def _note(self, change: Any) -> None:
        if change.HasField("prompt") and change.prompt.session.id == self._session_id:
            if change.prompt.id not in self._pending:
                self._pending[change.prompt.id] = pending = Pending(change.prompt)
                self._queue.put(pending)
        elif change.HasField("settled") and change.settled.prompt_id in self._pending:
            self._pending.pop(change.settled.prompt_id).settle()

    def _serve(self) -> None:
        while pending := self._queue.get():
            if pending.settled.is_set():
                continue
            try:
                self._send(pending, self._decide(pending))
            except BaseException:
                if not pending.settled.is_set():
                    logger.exception("a callback failed, so its prompt is declined")
                    with contextlib.suppress(PalierError):
                        self._send(pending, FAILED)

    def _send(self, pending: Pending, answer: dict[str, Any] | Decline | Defer) -> None:
        if isinstance(answer, Defer) or pending.settled.is_set():
            return
        if isinstance(answer, Decline):
            answer = verdict_fields(answer, None)
        # Someone else has answered, or the session is going.
        with contextlib.suppress(NotFound, DaemonError):
            self._connection.call("AnswerPrompt", {"prompt_id": pending.prompt.id, "approver": APPROVER, **answer})

    def _decide(self, pending: Pending) -> dict[str, Any] | Decline | Defer:
        match pending.prompt.WhichOneof("kind"):
            case "approval":
                return self._approve(pending)
            case "questions":
                return self._answer(pending)
        return Defer()

    def _approve(self, pending: Pending) -> dict[str, Any] | Decline | Defer:
        if self._callbacks.on_approval is None:
            return NO_APPROVALS
        request = ApprovalRequest._from_prompt(pending.prompt, settled=pending.settled)
        match self._ask(pending, self._callbacks.on_approval, request):
            case Defer() as answer:
                return answer
            case bool() | Allow() | Decline() as verdict:
                return verdict_fields(verdict, request)
            case other:
                raise TypeError(f"on_approval must return True, False, Allow, Decline or Defer, not {other!r}")

    def _answer(self, pending: Pending) -> dict[str, Any] | Decline | Defer:
        if self._callbacks.on_question is None:
            return NO_QUESTIONS
        choices = []
        for asked in pending.prompt.questions.questions:
            answer = self._ask(pending, self._callbacks.on_question, _wire.read(asked, Question))
            if pending.settled.is_set():
                return Defer()
            if isinstance(answer, Decline | Defer):
                return answer
            choices.append(_choice([option.label for option in asked.options], answer))
        return {"verdict": "once", "choices": choices}

    def _ask(self, pending: Pending, callback: Callable[[Any], object], argument: object) -> object:
        answer = callback(argument)
        if not inspect.isawaitable(answer):
            return answer
        answering, loop = pending.unless_settled(answer), self._callbacks.loop
        if loop is None or loop.is_closed():
            return asyncio.run(answering)
        return asyncio.run_coroutine_threadsafe(answering, loop).result()


def _choice(labels: list[str], answer: object) -> dict[str, Any]:
    """The daemon checks that it fits its question."""
    given = [answer] if isinstance(answer, str) else answer
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        raise TypeError(f"on_question must return a label, text, a list of them, Decline or Defer, not {answer!r}")
    free = [item for item in given if item not in labels]
    options = [position for position, label in enumerate(labels) if label in given]
    return {"options": options, "other": ", ".join(free) if free else None}
