"""How a tool call turned out."""

import base64
import dataclasses
import json
from typing import TYPE_CHECKING, Any, Literal

from palier.errors import CallFailed, Declined, Denied, Expired, NoApprover, ToolError

if TYPE_CHECKING:
    from palier._generated.messages import ErrorCode, Image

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
    error_code: "ErrorCode | None" = None
    """Why it is not `ok`, for a program to act on."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def image(self) -> "Image | None":
        """The picture that `read_file` found. Give it to the model beside `text`."""
        from palier._generated.messages import Image  # That module imports this one.

        if not (image := self.output.get("image")):
            return None
        data = base64.b64decode(image["data"])
        return Image(image["media_type"], data=data, width=image["width"], height=image["height"])

    @property
    def text(self) -> str:
        """The whole result, for the model, less the bytes of a picture."""
        if not self.ok:
            return f"{self.status}: {self.message}"
        notes = {"message": self.message, "gaps": self.gaps}
        output = dict(self.output)
        if image := output.get("image"):
            output["image"] = {name: value for name, value in image.items() if name != "data"}
        told = {"status": "ok", "output": output} | {name: note for name, note in notes.items() if note}
        return json.dumps(told, ensure_ascii=False)

    def check(self) -> None:
        """Raise the outcome's exception, unless it is `ok`."""
        if not self.ok:
            raise FAILURES[self.status](self.message, self.call_id, self.gaps, self.error_code or "failed")
