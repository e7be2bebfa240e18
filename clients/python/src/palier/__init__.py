"""Runs an AI agent's tool calls through Palier, which has the Linux kernel hold the agent to its safety level.

Start with `Session` or `AsyncSession`. The modules `openai_agents`, `langchain` and `pydantic_ai` hand a session's
tools to those frameworks.
"""

from palier import errors as _errors
from palier._generated import messages as _messages
from palier._generated.messages import *  # noqa: F403
from palier._outcome import CallResult, Output, Status
from palier._prompts import Allow, ApprovalRequest, Choice, Decline, Defer, Verdict, escape
from palier._session import AsyncSession, Session
from palier._stream import Chunk, Event, Stream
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
    "Output",
    "Session",
    "Status",
    "Stream",
    "Verdict",
    "escape",
]
__all__ += _errors.__all__
__all__ += _messages.__all__
