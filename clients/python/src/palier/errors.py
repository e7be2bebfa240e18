"""The exceptions. Each message is written for a model as much as for a person."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from palier._generated.messages import ErrorCode, Replay

__all__ = [
    "CallFailed",
    "ConnectionBroken",
    "DaemonError",
    "Declined",
    "Denied",
    "Expired",
    "InvalidRequest",
    "LimitExceeded",
    "NoApprover",
    "NotFound",
    "PalierError",
    "Refused",
    "ReplayFailed",
    "ReplayIncomplete",
    "ReplayRefused",
    "SessionClosed",
    "SessionLost",
    "ToolError",
]


class PalierError(Exception):
    """The base of every exception of this package."""


class CallFailed(PalierError):
    """A tool call did not end as `ok`. A command that ran is `ok`, whatever its exit code."""

    status: ClassVar[str] = "error"

    def __init__(
        self, message: str, call_id: str = "", gaps: Sequence[str] = (), error_code: "ErrorCode" = "failed"
    ) -> None:
        super().__init__(message)
        self.message = message
        self.call_id = call_id
        self.gaps = list(gaps)
        self.error_code = error_code


class Denied(CallFailed):
    """The profile or the kernel refused the call."""

    status = "denied"


class Declined(CallFailed):
    """A person, or a callback, said no."""

    status = "declined"


class NoApprover(CallFailed):
    """The call needs a person, and none is attached."""

    status = "no_approver"


class Expired(CallFailed):
    """Nobody answered in time."""

    status = "expired"


class ToolError(CallFailed):
    """An argument was bad, or the tool failed."""


class SessionClosed(PalierError):
    """This program has not opened the session, or has closed it."""


class SessionLost(PalierError):
    """The daemon stopped or restarted, or someone else closed the session."""


class DaemonError(PalierError):
    """The daemon cannot be reached or started, or it failed."""


class ConnectionBroken(DaemonError):
    """The connection to a remote daemon broke during a call, which may or may not have run. The audit log tells."""


class Refused(PalierError):
    """The daemon will not do this: for a session, because of its workspace, its level, or what the host enforces."""


class NotFound(PalierError):
    """There is no such profile, session, change set, job, published port or prompt."""


class InvalidRequest(PalierError, ValueError):
    """An argument cannot be sent, the profile is broken, or a setting for a remote daemon is missing or unusable."""


class LimitExceeded(PalierError):
    """The request is too large, or there are too many sessions or calls."""


class ReplayFailed(PalierError):
    """An undo or an apply did not do all that was asked."""

    def __init__(self, replay: "Replay") -> None:
        super().__init__(replay)
        self.replay = replay

    def __str__(self) -> str:
        return " ".join(filter(None, [self.replay.message, *self.replay.changes.notes]))


class ReplayRefused(ReplayFailed):
    """It changed nothing. `replay.conflicts` lists the paths that have changed since."""


class ReplayIncomplete(ReplayFailed):
    """It was carried out, but failed for some paths, which `replay.changes.notes` name."""
