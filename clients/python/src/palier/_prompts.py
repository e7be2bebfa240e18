"""What the callbacks for approvals and questions get and give."""

import dataclasses
import json
import re
import shutil
import threading
import unicodedata
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Self

from google.protobuf import json_format

from palier import _wire
from palier._generated.messages import Approval, Question, SessionInfo
from palier.errors import InvalidRequest

# Fillers and selectors, which Python counts as printable, and which show as nothing.
INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
LABEL_WIDTH = 15
PADDING = re.compile(" {60,}")
BLANK_LINES = re.compile(r"\n(?: *\n){4,}")


def escape(text: str) -> str:
    """An agent's text on one line, with controls, bidirectional marks and all else that is unseen spelt out."""
    return "".join(
        character if character.isprintable() and not INVISIBLE.match(character) else ascii(character)[1:-1]
        for character in text
    )


def _wrap(line: str, width: int) -> Iterator[str]:
    """A line that the terminal wrapped instead would start a row with whatever its author chose."""
    start = used = 0
    for position, character in enumerate(line):
        columns = 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if used + columns > width:
            yield line[start:position]
            start, used = position, 0
        used += columns
    yield line[start:]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ApprovalRequest(Approval):
    """A call that needs a yes. Its fields hold an agent's text unchanged; `str()` gives all of it, safe to show."""

    id: str = ""
    """What `palier.answer` takes."""
    call_id: str
    """The call that waits."""
    session: SessionInfo
    """Who asks."""
    expires_at_ms: int
    """When it expires, in milliseconds since 1970."""
    settled: threading.Event = dataclasses.field(default_factory=threading.Event, compare=False, repr=False)
    """Set once it needs no answer: it was answered, was withdrawn or has expired. Only a callback's request is told."""

    @classmethod
    def _from_prompt(cls, prompt: Any, **more: Any) -> Self:
        more |= {"id": prompt.id, "call_id": prompt.call_id, "expires_at_ms": prompt.expires_at_ms}
        return _wire.read(prompt.approval, cls, session=_wire.read(prompt.session, SessionInfo), **more)

    def to_json(self) -> str:
        """The API's `Prompt` in protobuf's JSON. It holds the agent's text unchanged, and grants nothing."""
        approval = {field.name: getattr(self, field.name) for field in dataclasses.fields(Approval)}
        prompt = _wire.new("Prompt")
        _wire.fill(prompt, {name: getattr(self, name) for name in ("id", "call_id", "session", "expires_at_ms")})
        _wire.fill(prompt.approval, approval)
        return json.dumps(json_format.MessageToDict(prompt, preserving_proto_field_name=True))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The request that `to_json` wrote."""
        try:
            prompt = json_format.Parse(text, _wire.new("Prompt"), ignore_unknown_fields=True)
        except (json_format.ParseError, TypeError, ValueError) as error:
            raise InvalidRequest(f"this is not an approval request: {error}") from None
        if not prompt.HasField("approval"):
            raise InvalidRequest("this is not an approval request: it has no `approval`")
        return cls._from_prompt(prompt)

    def __reduce__(self) -> tuple[Any, ...]:
        # An Event cannot be pickled.
        return type(self).from_json, (self.to_json(),)

    def __str__(self) -> str:
        # All of the agent's text is behind the bar, so none of it can pass for a label, and padding is counted.
        lines, width = [], max(shutil.get_terminal_size().columns - LABEL_WIDTH - len(" │ "), 10)
        for label, text in self._rows():
            text = BLANK_LINES.sub(lambda run: f"\n[{len(run[0].splitlines()) - 1} blank lines]\n", text)
            for number, line in enumerate(text.removesuffix("\n").split("\n") if text else []):
                shown = PADDING.sub(lambda run: f" [{len(run[0])} spaces] ", escape(line.replace("\t", "    ")))
                for row, piece in enumerate(_wrap(shown, width)):
                    lines.append(f"{'…' if row else '' if number else label:{LABEL_WIDTH}} │ {piece}")
        return "\n".join(lines)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "agent", f"{self.session.agent} ({self.session.level})"
        yield "workspace", self.session.workspace
        yield "gaps", ", ".join(gap.name for gap in self.session.gaps)
        if self.effects:
            yield "asks", "to apply what a command did on a copy of the workspace"
        elif self.tool == "bash" and self.summary:
            yield "asks", "to make live what a command has written to protected files"
        else:
            yield "asks", f"to use {self.tool}"
        if self.bash:
            yield "directory", self.cwd if self.cwd != self.session.workspace else ""
            arguments = dataclasses.asdict(self.bash)
            access = {f"+ {name}": value for name, value in (arguments.pop("access") or {}).items()}
            yield from (("env", f"{name}={value!r}") for name, value in arguments.pop("env").items())
            yield from ((name, str(value)) for name, value in (arguments | access).items() if value)
        yield "effect", self.summary
        yield "diff", self.diff
        yield from (("warning", warning) for warning in self.warnings)
        yield from (("for the session", scope) for scope in self.session_scopes)
        yield "always", "the same in this workspace, until revoked" if self.offers_always else ""


@dataclasses.dataclass(frozen=True)
class Allow:
    """A yes. `True` means the same as `Allow()`."""

    for_session: bool = False
    """Also allow what the request's `session_scopes` cover. If it has none, the yes is for this call alone."""
    always: bool = False
    """Allow them in every session of this profile in this workspace, if the request has `offers_always`."""
    approver: str = ""
    """Who says so, for the audit log."""


@dataclasses.dataclass(frozen=True)
class Decline:
    """A no. `False` means the same as `Decline()`."""

    reason: str = ""
    """The model reads this."""
    approver: str = ""
    """Who says so, for the audit log."""


@dataclasses.dataclass(frozen=True)
class Defer:
    """No answer: the prompt waits for `palier approve`, or until it expires."""


Verdict = bool | Allow | Decline | Defer
Choice = str | Sequence[str] | Decline | Defer
"""An option's label, or else free text. For a question with `multi_select`, a list of them."""

ApprovalCallback = Callable[[ApprovalRequest], Verdict | Awaitable[Verdict]]
QuestionCallback = Callable[[Question], Choice | Awaitable[Choice]]
