"""How a tool call turned out."""

import dataclasses
import json
from typing import Any, Literal

from palier.errors import CallFailed, Declined, Denied, Expired, NoApprover, ToolError

Status = Literal["ok", "denied", "declined", "no_approver", "expired", "error"]

FAILURES: dict[str, type[CallFailed]] = {
    failure.status: failure for failure in (Denied, Declined, NoApprover, Expired, ToolError)
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output:
    """What every tool's output has."""

    call_id: str = ""
    """The call's id in the audit log, which `diff` and `undo` take."""
    message: str = ""
    """A note on the call, such as why a command may have failed."""
    gaps: list[str] = dataclasses.field(default_factory=list)
    """The names of the protections that this host cannot give."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class CallResult(Output):
    """The outcome of a call that a model wrote. A refusal is one too, and `message` then gives the reason."""

    status: Status
    output: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The tool's output as JSON. Empty unless the status is `ok`."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def text(self) -> str:
        """The whole result, for the model."""
        if not self.ok:
            return f"{self.status}: {self.message}"
        notes = {"message": self.message, "gaps": self.gaps}
        told = {"status": "ok", "output": self.output} | {name: note for name, note in notes.items() if note}
        return json.dumps(told, ensure_ascii=False)

    def check(self) -> None:
        """Raise the outcome's exception, unless it is `ok`."""
        if not self.ok:
            raise FAILURES[self.status](self.message, self.call_id, self.gaps)
