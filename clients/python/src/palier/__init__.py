"""Runs an AI agent's tool calls through Palier, which has the Linux kernel hold the agent to its safety level.

Start with `Session` or `AsyncSession`. The modules `openai_agents`, `langchain` and `pydantic_ai` hand a session's
tools to those frameworks. The modules `deepagents`, `inspect_ai` and `openai_sandbox` are sandbox back ends.
"""

from palier import errors as _errors
from palier._answers import answer, answer_async, pending_approvals, pending_approvals_async
from palier._generated import messages as _messages
from palier._generated.messages import *  # noqa: F403
from palier._outcome import CallResult, Output, Status
from palier._oversight import LogStream, list_sessions, list_sessions_async, read_log
from palier._prompts import Allow, ApprovalRequest, Choice, Decline, Defer, Verdict, escape
from palier._server import Server
from palier._session import AsyncSession, Session
from palier._stream import Chunk, Event, JobStream, Stream
from palier._tracing import trace
from palier.errors import *  # noqa: F403

__all__ = [
    "Allow",
    "ApprovalRequest",
    "AsyncSession",
    "CallResult",
    "Choice",
    "Chunk",
    "Decline",
    "Defer",
    "Event",
    "JobStream",
    "LogStream",
    "Output",
    "Server",
    "Session",
    "Status",
    "Stream",
    "Verdict",
    "answer",
    "answer_async",
    "escape",
    "list_sessions",
    "list_sessions_async",
    "pending_approvals",
    "pending_approvals_async",
    "read_log",
    "trace",
]
__all__ += _errors.__all__
__all__ += _messages.__all__
