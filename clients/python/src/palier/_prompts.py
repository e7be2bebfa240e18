"""What the callbacks for approvals and questions get and give."""

import dataclasses
import re
import shutil
import threading
import unicodedata
from collections.abc import Awaitable, Callable, Iterator, Sequence

from palier._generated.messages import Approval, Question, SessionInfo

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

    call_id: str
    """The call that waits."""
    session: SessionInfo
    """Who asks."""
    expires_at_ms: int
    """When it expires, in milliseconds since 1970."""
    settled: threading.Event = dataclasses.field(compare=False, repr=False)
    """Set once it needs no answer: it was answered, was withdrawn or has expired."""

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


@dataclasses.dataclass(frozen=True)
class Decline:
    """A no. `False` means the same as `Decline()`."""

    reason: str = ""
    """The model reads this."""


@dataclasses.dataclass(frozen=True)
class Defer:
    """No answer: the prompt waits for `palier approve`, or until it expires."""


Verdict = bool | Allow | Decline | Defer
Choice = str | Sequence[str] | Decline | Defer
"""An option's label, or else free text. For a question with `multi_select`, a list of them."""

ApprovalCallback = Callable[[ApprovalRequest], Verdict | Awaitable[Verdict]]
QuestionCallback = Callable[[Question], Choice | Awaitable[Choice]]
