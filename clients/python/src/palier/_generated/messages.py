# Generated from proto/ by `make generate`. Do not edit.
"""The messages that a program gives and gets."""

import dataclasses
from typing import Any, Literal

from palier._outcome import Output

__all__ = [
    "AccessRequest",
    "Ambiguity",
    "Answer",
    "ApplyPatchOutput",
    "Approval",
    "AskUserQuestionOutput",
    "AuditEvent",
    "BashArgs",
    "BashOutput",
    "CallProgress",
    "CallStarted",
    "CallWaiting",
    "Change",
    "ChangeKind",
    "ChangeSet",
    "DeletePathOutput",
    "EditFileOutput",
    "Enforcement",
    "Entry",
    "EntryKind",
    "ErrorCode",
    "FileInfo",
    "Gap",
    "GlobOutput",
    "GrepMatch",
    "GrepOutput",
    "Image",
    "Job",
    "Level",
    "ListDirOutput",
    "MovePathOutput",
    "Port",
    "Question",
    "QuestionOption",
    "ReadFileOutput",
    "Replay",
    "ReportAmbiguityOutput",
    "Reports",
    "Risk",
    "SessionInfo",
    "Tier",
    "ToolDefinition",
    "UnapprovedCall",
    "WriteFileOutput",
]
Level = Literal["safe", "neutral", "destructive", "yolo"]
"""A safety level. Each allows all that the one before does."""

Tier = Literal["namespaces", "landlock", "container", "in_place"]
"""How commands are confined."""


@dataclasses.dataclass(frozen=True)
class Enforcement:
    """What the kernel enforces for a session."""

    landlock_abi: int
    """The version of Landlock's ABI in use."""
    _: dataclasses.KW_ONLY
    tier: Tier | None = None
    """How commands are confined."""
    protections: list[str] = dataclasses.field(default_factory=list)
    """One sentence for each protection in force."""
    limits: str
    """What enforces the limits on commands: "cgroup", "rlimit" or "container". Empty with no shell."""


@dataclasses.dataclass(frozen=True)
class Gap:
    """A protection or an ability that this host cannot give."""

    name: str
    """A stable name, which each result repeats."""
    _: dataclasses.KW_ONLY
    description: str
    """What is missing."""
    remedy: str
    """How to get it."""


@dataclasses.dataclass(frozen=True)
class SessionInfo:
    """An agent at work in a workspace."""

    id: str
    """The id that every call names."""
    _: dataclasses.KW_ONLY
    agent: str
    """The profile's name."""
    display_name: str
    """The profile's name for people."""
    level: Level
    """The effective safety level."""
    workspace: str
    """The workspace, with symbolic links resolved."""
    tools: list[str] = dataclasses.field(default_factory=list)
    """The names of the effective tools."""
    system_prompt: str
    """The profile's prompt, for the framework to give to its model."""
    enforcement: Enforcement
    """What the kernel enforces."""
    gaps: list[Gap] = dataclasses.field(default_factory=list)
    """The protections that this host cannot give."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    """What the profile asked for and did not get."""
    parent_id: str
    """The parent of a subagent's session, else empty."""
    opened_at_ms: int
    """When it opened, in milliseconds since 1970."""
    idle_timeout_seconds: int
    """For how many seconds it may stay unused before it expires."""
    wrap_home: str = ""
    """For a wrapped program, the directory that is its home. Whatever is in it may be the program's doing."""
    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    """The labels that its client gave it."""
    client: str = ""
    """The identity in its remote client's certificate. Empty for a local client."""


@dataclasses.dataclass(frozen=True)
class ToolDefinition:
    """A tool, as a model is told of it."""

    name: str
    """Its name."""
    _: dataclasses.KW_ONLY
    description: str
    """What it does, written for a model."""
    input_schema: str
    """The JSON Schema of its arguments."""
    read_only: bool
    """Whether it changes nothing."""
    destructive: bool
    """Whether it can delete."""


Risk = Literal["safe", "low", "high"]
"""How much harm a choice could do."""


@dataclasses.dataclass(frozen=True)
class QuestionOption:
    """One choice."""

    label: str
    """A short name, which the answer repeats."""
    _: dataclasses.KW_ONLY
    description: str | None = None
    """What choosing it means."""
    risk: Risk | None = None
    """How much harm it could do. The first option is the default, unless it is marked riskier than another."""


@dataclasses.dataclass(frozen=True)
class Question:
    """One question."""

    question: str
    """The question, in full."""
    _: dataclasses.KW_ONLY
    header: str | None = None
    """A title of a word or two."""
    options: list[QuestionOption] = dataclasses.field(default_factory=list)
    """The choices. With none, the answer is free text."""
    multi_select: bool | None = None
    """Let the user choose several options."""
    hide_other: bool | None = None
    """Do not offer "Other", which takes free text."""


@dataclasses.dataclass(frozen=True)
class Ambiguity:
    """A question that a subagent could not ask."""

    session_id: str
    """The subagent's session."""
    _: dataclasses.KW_ONLY
    agent: str
    """The subagent's name."""
    question: Question
    """The question, ready for ask_user_question."""
    default_taken: str
    """The choice that the subagent made."""
    reason: str
    """Why it made it."""


@dataclasses.dataclass(frozen=True)
class UnapprovedCall:
    """A call that came back as no_approver."""

    session_id: str
    """The subagent's session."""
    _: dataclasses.KW_ONLY
    agent: str
    """The subagent's name."""
    call_id: str
    """The call's id."""
    tool: str
    """The tool's name."""
    subject: str
    """The command or the path."""


@dataclasses.dataclass(frozen=True)
class Reports:
    """What subagents could not settle, since they never interrupt a person."""

    ambiguities: list[Ambiguity] = dataclasses.field(default_factory=list)
    """Their ambiguities."""
    _: dataclasses.KW_ONLY
    unapproved: list[UnapprovedCall] = dataclasses.field(default_factory=list)
    """The calls of theirs that needed an approval."""


@dataclasses.dataclass(frozen=True)
class AccessRequest:
    """More access for one command. Set `reason` and exactly one other field."""

    reason: str
    """Why the command needs it. A person reads this."""
    _: dataclasses.KW_ONLY
    read: str | None = None
    """A directory to read."""
    write: str | None = None
    """A directory to read and write."""
    host: str | None = None
    """A host to reach, such as "example.com" or "localhost:5432"."""
    socket: str | None = None
    """The path of a Unix socket to connect to."""


@dataclasses.dataclass(frozen=True)
class BashArgs:
    """Run a command with bash, in a sandbox. The working directory carries over between calls. Processes that a
    command leaves behind are ended with it, so start a server with `background`.
    """

    command: str
    """The command line."""
    _: dataclasses.KW_ONLY
    timeout_seconds: int | None = None
    """Seconds after which the command is ended. Default: 120, or no limit in the background."""
    stdin: str | None = None
    """Text for the command's standard input, which is otherwise empty."""
    background: bool | None = None
    """Return at once with a `job_id` for job_output and job_stop."""
    preview: bool | None = None
    """Try the command on a copy of the workspace, with no network, and see what it would change. Nobody is asked."""
    access: AccessRequest | None = None
    """Ask a person for one more directory, host or socket, when the sandbox has blocked the command without it."""
    apply: str | None = None
    """The `preview_id` of a preview of this same command. Its changes are applied, and the command does not run
    again.
    """
    cwd: str | None = None
    """The directory for this command alone, relative to the workspace or absolute."""
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    """Environment variables for this command alone."""
    tty: bool | None = None
    """Give the command a terminal. With `background`, job_input can then type into it."""
    max_output_bytes: int | None = None
    """The most bytes of output to return. The middle of a longer one is left out."""
    stdin_bytes: bytes | None = None
    """In place of `stdin`, input that is not text. In JSON it is in base64."""


ChangeKind = Literal["created", "modified", "deleted"]
"""What happened to a path."""


@dataclasses.dataclass(frozen=True)
class Change:
    """One path that changed."""

    path: str
    """The path, as read_file takes it."""
    _: dataclasses.KW_ONLY
    kind: ChangeKind
    """What happened to it."""


@dataclasses.dataclass(frozen=True)
class ChangeSet:
    """The changes of one call, one undo, one apply or one session."""

    id: str
    """The id of that call, undo, apply or session."""
    _: dataclasses.KW_ONLY
    session_id: str
    """The session that made them. Empty for an undo or an apply."""
    workspace: str
    """The workspace."""
    tool: str
    """The tool's name, or "undo", "apply" or "session"."""
    subject: str
    """The command, the path, or the id of what was undone or applied. It comes from an agent: escape it to show it."""
    time_ms: int
    """When they were made, in milliseconds since 1970."""
    pending: bool
    """Whether they wait to be applied, as a preview's and a container's do."""
    summary: str
    """The changes in a few words, such as "deletes 14 files, modifies 2"."""
    changes: list[Change] = dataclasses.field(default_factory=list)
    """The paths, sorted. A list of change sets leaves them out."""
    more_changes: int
    """How many more paths changed than `changes` has room for."""
    diff: str
    """The changes as a unified diff for a person to read, cut short if it is very long. Only DiffChanges gives it."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What was left out, or cannot be taken back, in sentences."""
    spent: bool
    """Whether all of them have been undone or, if they were pending, applied."""


@dataclasses.dataclass(frozen=True)
class Approval:
    """A call that needs a yes. What is shown here is what runs."""

    tool: str
    """The tool's name."""
    _: dataclasses.KW_ONLY
    summary: str
    """What a file tool will do, in one line, such as "delete build: 14 files, 2 MiB"."""
    diff: str
    """The change that a write or an edit makes, as a unified diff."""
    bash: BashArgs | None = None
    """The command, with its input and any access that it asks for."""
    cwd: str
    """The directory in which the command starts."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    """What the person should know first, such as effects that cannot be taken back."""
    session_scopes: list[str] = dataclasses.field(default_factory=list)
    """What "for this session" would cover. Empty if that answer is not on offer."""
    effects: ChangeSet | None = None
    """Set if the command has run on a copy: a yes applies these changes, of which `summary` and `diff` tell."""
    offers_always: bool
    """Whether "always, in this workspace" is on offer too. It would cover the same `session_scopes`."""
    host: str = ""
    """Set if a wrapped program asks to reach this host, of which `summary` tells too."""


@dataclasses.dataclass(frozen=True)
class Replay:
    """How an undo or an apply turned out."""

    done: bool
    """Whether it was carried out. If not, nothing was changed."""
    _: dataclasses.KW_ONLY
    changes: ChangeSet
    """What it changed, under an id that can be undone in turn. If it was not done, what it would change."""
    conflicts: list[str] = dataclasses.field(default_factory=list)
    """The paths that have changed since. Unless forced, one is enough to refuse."""
    message: str
    """Why it was refused, or a note on what was done."""
    incomplete: bool
    """Whether it was carried out but failed for some paths, which the notes in `changes` name."""


@dataclasses.dataclass(frozen=True)
class Job:
    """A command that runs in the background, or has."""

    id: str
    """The id that the job tools take."""
    _: dataclasses.KW_ONLY
    call_id: str
    """The call that started it."""
    command: str
    """Its command, as the audit log has it."""
    started_at_ms: int
    """When it started, in milliseconds since 1970."""
    tty: bool
    """Whether it has a terminal, and so takes job_input."""
    running: bool
    """Whether it is still running."""
    exit_code: int | None = None
    """Its exit code, once it has ended."""


@dataclasses.dataclass(frozen=True)
class Port:
    """A TCP port of a session."""

    session_id: str
    """The session's id."""
    _: dataclasses.KW_ONLY
    port: int
    """Its number in the session."""
    listening: bool
    """Whether a command listens on it now."""
    program: str
    """The name of the process that listens. The process chooses it: escape it before you show it."""
    host_port: int | None = None
    """The port of the host's loopback at which it can be reached, if it can."""


@dataclasses.dataclass(frozen=True)
class CallWaiting:
    """The call is waiting for a person."""

    prompt_id: str
    """The id of its prompt on the operator service."""
    _: dataclasses.KW_ONLY
    host: str = ""
    """Set if a wrapped program, which goes on running, has asked for this host."""


@dataclasses.dataclass(frozen=True)
class CallStarted:
    """The command has started."""


@dataclasses.dataclass(frozen=True)
class CallProgress:
    """How far the workspace's first checkpoint has come."""

    done: int
    """How many files have been stored."""
    _: dataclasses.KW_ONLY
    total: int
    """How many there are to store."""


@dataclasses.dataclass(frozen=True)
class AuditEvent:
    """One event of the audit log. Much of its text comes from an agent: escape it before you show it."""

    id: int
    """A number that rises with each event and is never used twice."""
    _: dataclasses.KW_ONLY
    time_us: int
    """When it happened, in microseconds since 1970."""
    kind: str
    """What happened, such as "call", "decision" or "result"."""
    session_id: str
    """The session's id."""
    agent: str
    """The profile's name."""
    workspace: str
    """The workspace's path."""
    call_id: str
    """The same in all the events of one call."""
    tool: str
    """The tool's name."""
    subject: str
    """The command, path, host or question."""
    outcome: str
    """How it ended, such as "ok" or "denied"."""
    by: str
    """Who or what decided."""
    detail: str
    """Anything else, as JSON."""


@dataclasses.dataclass(frozen=True)
class Image:
    """A picture, in a size that models accept."""

    media_type: str
    """Its format, such as "image/png"."""
    _: dataclasses.KW_ONLY
    data: bytes
    """Its bytes. In JSON they are in base64."""
    width: int
    """Its width in pixels."""
    height: int
    """Its height in pixels."""


@dataclasses.dataclass(frozen=True)
class ReadFileOutput(Output):
    """One part of a file."""

    content: str
    """The text, with its own line endings."""
    _: dataclasses.KW_ONLY
    truncated: bool
    """Whether anything after `offset` was left out."""
    next_offset: int | None = None
    """The `offset` of the next page, if there is one."""
    encoding: str
    """The file's encoding, such as "UTF-8". It is "pdf" for a PDF, and "binary" for any other file that is not text."""
    image: Image | None = None
    """The picture, if the file is a PNG, JPEG, GIF or WebP image."""
    pages: int | None = None
    """How many pages a PDF has. In `content`, each starts with a line such as "[page 2 of 7]"."""


@dataclasses.dataclass(frozen=True)
class GrepMatch:
    """One matching line."""

    path: str
    """The file, as read_file takes it."""
    _: dataclasses.KW_ONLY
    line: int
    """The line's number, from 1."""
    text: str
    """The line without its ending, or a window around the match if the line is very long."""
    before: list[str] = dataclasses.field(default_factory=list)
    """The lines of context before it."""
    after: list[str] = dataclasses.field(default_factory=list)
    """The lines of context after it."""


@dataclasses.dataclass(frozen=True)
class GrepOutput(Output):
    """The lines that matched."""

    matches: list[GrepMatch] = dataclasses.field(default_factory=list)
    """The matches, by path and then by line."""
    _: dataclasses.KW_ONLY
    truncated: bool
    """Whether there are more matches."""


EntryKind = Literal["file", "dir", "symlink", "other"]
"""What a directory entry is."""


@dataclasses.dataclass(frozen=True)
class Entry:
    """One entry of a directory."""

    name: str
    """Its path, relative to the listed directory."""
    _: dataclasses.KW_ONLY
    kind: EntryKind
    """What it is."""
    size: int
    """Its size in bytes, for a file."""


@dataclasses.dataclass(frozen=True)
class ListDirOutput(Output):
    """The contents of a directory."""

    entries: list[Entry] = dataclasses.field(default_factory=list)
    """The entries, sorted by name."""
    _: dataclasses.KW_ONLY
    truncated: bool
    """Whether there are more entries."""


@dataclasses.dataclass(frozen=True)
class WriteFileOutput(Output):
    """What was written."""

    bytes_written: int
    """The file's new size."""
    _: dataclasses.KW_ONLY
    created: bool
    """Whether the file is new."""


@dataclasses.dataclass(frozen=True)
class EditFileOutput(Output):
    """What was edited."""

    replacements: int
    """How many occurrences were replaced."""
    _: dataclasses.KW_ONLY
    diff: str
    """The change as a unified diff, cut short if it is very long."""


@dataclasses.dataclass(frozen=True)
class DeletePathOutput(Output):
    """What was deleted."""

    deleted: int
    """How many files, links and directories were deleted."""


@dataclasses.dataclass(frozen=True)
class MovePathOutput(Output):
    """A move has nothing to report."""


@dataclasses.dataclass(frozen=True)
class BashOutput(Output):
    """What a command or a job did."""

    stdout: str
    """Standard output. When it is too long, its head and its tail."""
    _: dataclasses.KW_ONLY
    stderr: str
    """Standard error. When it is too long, its head and its tail."""
    exit_code: int | None = None
    """The exit code, or 128 plus the number of the signal that ended it. Absent while a job runs."""
    timed_out: bool
    """Whether the timeout ended it."""
    truncated: bool
    """Whether output was dropped."""
    dropped_bytes: int
    """How many bytes of output were dropped."""
    job_id: str | None = None
    """The handle of a background job."""
    running: bool
    """Whether the job is still running."""
    cwd: str
    """The directory in which the next command starts."""
    changes: list[Change] = dataclasses.field(default_factory=list)
    """What it changed in the workspace. For a preview, what it would change."""
    more_changes: int
    """How many more paths changed than `changes` has room for."""
    preview_id: str | None = None
    """Set if the changes were made on a copy, and wait to be applied."""
    held: list[str] = dataclasses.field(default_factory=list)
    """The protected files in which what it wrote is not live, but waits for a person's approval."""
    held_id: str | None = None
    """The id under which a person can see and apply those."""


@dataclasses.dataclass(frozen=True)
class Answer:
    """The answer to one question."""

    question: str
    """The question's text."""
    _: dataclasses.KW_ONLY
    answer: str
    """The labels chosen and any free text, joined by ", "."""
    is_other: bool
    """Whether the answer holds free text."""
    labels: list[str] = dataclasses.field(default_factory=list)
    """The labels chosen."""


@dataclasses.dataclass(frozen=True)
class AskUserQuestionOutput(Output):
    """What the user answered."""

    answers: list[Answer] = dataclasses.field(default_factory=list)
    """One answer for each question, in order."""


@dataclasses.dataclass(frozen=True)
class ReportAmbiguityOutput(Output):
    """A report has nothing to return."""


@dataclasses.dataclass(frozen=True)
class GlobOutput(Output):
    """The files that matched."""

    paths: list[str] = dataclasses.field(default_factory=list)
    """Each as read_file takes it, the last modified first."""
    _: dataclasses.KW_ONLY
    truncated: bool
    """Whether there are more."""


@dataclasses.dataclass(frozen=True)
class ApplyPatchOutput(Output):
    """What a patch did."""

    changes: list[Change] = dataclasses.field(default_factory=list)
    """The paths that changed, in the patch's order. A rename deletes one and creates another."""


@dataclasses.dataclass(frozen=True)
class FileInfo(Output):
    """What is at a path."""

    path: str
    """The path with its links resolved, relative to the workspace if it lies there."""
    _: dataclasses.KW_ONLY
    kind: EntryKind
    """What it is."""
    size: int
    """Its size in bytes, for a file."""
    mode: int
    """Its permission bits, such as 420 for rw-r--r--."""
    modified_at_ms: int
    """When it was last modified, in milliseconds since 1970."""


ErrorCode = Literal[
    "failed",
    "invalid_argument",
    "unknown_tool",
    "unsupported",
    "not_found",
    "already_exists",
    "is_directory",
    "not_directory",
    "not_empty",
    "no_match",
    "ambiguous_match",
    "conflict",
    "bad_content",
    "too_large",
    "limit_reached",
    "no_space",
    "timed_out",
    "cancelled",
    "unavailable",
    "tool_not_allowed",
    "denied_by_rule",
    "outside_workspace",
    "read_only",
    "permission_denied",
    "secret",
    "protected",
    "declined",
    "no_approver",
    "expired",
]
"""Why a call is not ok. In JSON it is in lower case, without its prefix. Later versions may add codes."""


CLASSES: dict[str, Any] = {
    "Enforcement": Enforcement,
    "Gap": Gap,
    "Session": SessionInfo,
    "ToolDefinition": ToolDefinition,
    "QuestionOption": QuestionOption,
    "Question": Question,
    "Ambiguity": Ambiguity,
    "UnapprovedCall": UnapprovedCall,
    "Reports": Reports,
    "AccessRequest": AccessRequest,
    "BashArgs": BashArgs,
    "Change": Change,
    "ChangeSet": ChangeSet,
    "Approval": Approval,
    "Replay": Replay,
    "Job": Job,
    "Port": Port,
    "CallWaiting": CallWaiting,
    "CallStarted": CallStarted,
    "CallProgress": CallProgress,
    "AuditEvent": AuditEvent,
    "Image": Image,
    "ReadFileOutput": ReadFileOutput,
    "GrepMatch": GrepMatch,
    "GrepOutput": GrepOutput,
    "Entry": Entry,
    "ListDirOutput": ListDirOutput,
    "WriteFileOutput": WriteFileOutput,
    "EditFileOutput": EditFileOutput,
    "DeletePathOutput": DeletePathOutput,
    "MovePathOutput": MovePathOutput,
    "BashOutput": BashOutput,
    "Answer": Answer,
    "AskUserQuestionOutput": AskUserQuestionOutput,
    "ReportAmbiguityOutput": ReportAmbiguityOutput,
    "GlobOutput": GlobOutput,
    "ApplyPatchOutput": ApplyPatchOutput,
    "FileInfo": FileInfo,
}
