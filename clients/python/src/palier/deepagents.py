"""A session as a back end for deepagents.

Each of its file operations is Palier's own tool, and no script. So the profile's rules for that tool hold, a person is
shown a diff, and a session with no shell can still read and edit.
"""

import base64
import contextlib
import posixpath
from pathlib import PurePosixPath

from palier import BashOutput, CallFailed, InvalidRequest, LimitExceeded, Session, ToolError
from palier._extras import extra
from palier._operation import Request
from palier._sandbox import MAX_TIMEOUT_SECONDS, note

with extra("deepagents"):
    from deepagents.backends.protocol import (
        DeleteResult,
        EditResult,
        ExecuteResponse,
        FileData,
        FileDownloadResponse,
        FileInfo,
        FileUploadResponse,
        GlobResult,
        GrepMatch,
        GrepResult,
        LsResult,
        ReadResult,
        SandboxBackendProtocol,
        WriteResult,
    )
    from deepagents.backends.sandbox import MAX_BINARY_BYTES
    from deepagents.backends.utils import _get_backend_read_file_type, compile_grep_include_glob

__all__ = ["PalierSandbox"]

# What the model can put right. A lost session is not among them, and ends the run.
FAILURES = (CallFailed, InvalidRequest, LimitExceeded)
MAX_MATCHES = 100_000
MAX_DEPTH = 100
# deepagents' own words for an error, which its prompts and its tests know.
HEADINGS = {"not_found": "file not found", "no_match": "string not found", "ambiguous_match": "multiple occurrences"}
TRANSFER_ERRORS = {
    "not_found": "file_not_found",
    "is_directory": "is_directory",
    "not_directory": "invalid_path",
    "invalid_argument": "invalid_path",
    "permission_denied": "permission_denied",
}


class PalierSandbox(SandboxBackendProtocol):
    """An open session, for `create_deep_agent(backend=...)`. It serves both `invoke` and `ainvoke`."""

    def __init__(self, session: Session, *, max_output_bytes: int = 1 << 20, legacy: bool = False) -> None:
        """Use a session, which stays the caller's to close.

        Args:
            session: A `Session`, also for an agent that runs on an event loop.
            max_output_bytes: The most of a command's output to keep.
            legacy: Follow the older protocol, which `langchain-tests` checks: `write` refuses a file that exists, and
                `glob` gives relative paths and also directories. deepagents now tells the model otherwise.
        """
        if not isinstance(session, Session):
            raise TypeError(f"expected a palier.Session, not {type(session).__name__}")
        self.session = session
        self._max_output_bytes = max_output_bytes
        self._legacy = legacy

    @property
    def id(self) -> str:
        return self.session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _executed(self._start(command, timeout).wait())
        except FAILURES as failure:
            return ExecuteResponse(_explain(failure), exit_code=126)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        # Not on a thread, so that cancelling the run ends the command.
        try:
            return _executed(await self._start(command, timeout).wait_async())
        except FAILURES as failure:
            return ExecuteResponse(_explain(failure), exit_code=126)

    def _start(self, command: str, timeout: int | None) -> Request[BashOutput]:
        arguments = {
            "command": command,
            "cwd": self.session.info.workspace,
            # To deepagents, 0 means no limit.
            "timeout_seconds": MAX_TIMEOUT_SECONDS if timeout == 0 else timeout,
            "max_output_bytes": self._max_output_bytes,
        }
        return self.session._tool("bash", arguments, BashOutput)

    def ls(self, path: str) -> LsResult:
        try:
            listing = self.session.list_dir(path)
        except FAILURES as failure:
            return LsResult(error=f"Path '{path}': {_explain(failure)}")
        entries = [
            FileInfo(path=self._absolute(path, entry.name), is_dir=entry.kind == "dir", size=entry.size)
            for entry in listing.entries
        ]
        return LsResult(error=f"Only {len(entries)} entries are listed" if listing.truncated else None, entries=entries)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        try:
            # deepagents chooses by a file's name how to show it to the model.
            if _get_backend_read_file_type(file_path) != "text":
                return self._read_binary(file_path)
            if limit <= 0:
                return ReadResult(file_data=FileData(content="", encoding="utf-8"), no_lines_requested=True)
            offset = max(offset, 0)
            page = self.session.read_file(file_path, offset=offset, limit=limit)
            if page.encoding in ("binary", "pdf"):
                return self._read_binary(file_path)
        except FAILURES as failure:
            return ReadResult(error=f"File '{file_path}': {_explain(failure)}")
        if not page.content:
            if offset:
                return ReadResult(error=f"File '{file_path}': line offset {offset} exceeds the file's length")
            return ReadResult(file_data=FileData(content="", encoding="utf-8"))
        content = page.content.replace("\r\n", "\n").removesuffix("\n")
        end = offset + content.count("\n") + 1
        return ReadResult(
            file_data=FileData(content=content, encoding="utf-8"),
            start_line=offset + 1,
            end_line=end,
            next_offset=None if page.next_offset is None else end,
            total_lines=end if page.next_offset is None else None,
        )

    def _read_binary(self, path: str) -> ReadResult:
        try:
            data = self.session.download(path, max_bytes=MAX_BINARY_BYTES)
        except ToolError as error:
            if error.error_code != "too_large":
                raise
            limit = f"maximum preview size of {MAX_BINARY_BYTES} bytes"
            return ReadResult(error=f"File '{path}': Binary file exceeds {limit}")
        return ReadResult(file_data=FileData(content=base64.b64encode(data).decode(), encoding="base64"))

    def write(self, file_path: str, content: str) -> WriteResult:
        try:
            if self._legacy and self._exists(file_path):
                return WriteResult(error=f"File '{file_path}' already exists: edit it, or write to another path")
            self.session.write_file(file_path, content)
        except FAILURES as failure:
            return WriteResult(error=f"Failed to write file '{file_path}': {_explain(failure)}")
        return WriteResult(path=file_path)

    def _exists(self, path: str) -> bool:
        try:
            self.session.stat(path)
        except ToolError as error:
            if error.error_code != "not_found":
                raise
            return False
        return True

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        try:
            edited = self.session.edit_file(file_path, old_string, new_string, replace_all=replace_all)
        except FAILURES as failure:
            return EditResult(error=f"Error editing file '{file_path}': {_explain(failure)}")
        return EditResult(path=file_path, occurrences=edited.replacements)

    def delete(self, file_path: str) -> DeleteResult:
        try:
            self.session.delete_path(file_path, recursive=True)
        except FAILURES as failure:
            return DeleteResult(error=f"Error deleting '{file_path}': {_explain(failure)}")
        return DeleteResult(path=file_path)

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        most = MAX_MATCHES if max_count is None else min(max(max_count, 1), MAX_MATCHES)
        try:
            found = self.session.grep(pattern, path=path, glob=glob, fixed=True, max_matches=most)
            paths = self._beneath(path, [one.path for one in found.matches])
        except FAILURES as failure:
            return GrepResult(error=_explain(failure))
        matches = [
            GrepMatch(path=at, line=one.line, text=one.text) for at, one in zip(paths, found.matches, strict=True)
        ]
        return GrepResult(matches=matches, truncated=found.truncated)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        try:
            if self._legacy:
                return self._legacy_glob(pattern, path)
            found = self.session.glob(pattern, path=path)
            matches = [FileInfo(path=name, is_dir=False) for name in self._beneath(path, found.paths)]
        except FAILURES as failure:
            return GlobResult(error=_explain(failure))
        return GlobResult(None, matches, found.truncated, "budget" if found.truncated else None)

    def _legacy_glob(self, pattern: str, path: str | None) -> GlobResult:
        try:
            is_match = compile_grep_include_glob(pattern)
        except ValueError as error:
            return GlobResult(error=str(error))
        listing = self.session.list_dir(path, depth=MAX_DEPTH if "**" in pattern else pattern.count("/") + 1)
        matches = [FileInfo(path=one.name, is_dir=one.kind == "dir") for one in listing.entries if is_match(one.name)]
        return GlobResult(None, matches, listing.truncated, "budget" if listing.truncated else None)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self.session.upload(path, content)
        except FAILURES as failure:
            return FileUploadResponse(path, error=_transfer_error(failure))
        return FileUploadResponse(path)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, content=self.session.download(path))
        except FAILURES as failure:
            return FileDownloadResponse(path, error=_transfer_error(failure))

    def _beneath(self, searched: str | None, found: list[str]) -> list[str]:
        """Palier gives paths with their links resolved. deepagents expects them under the path that it named."""
        root, paths = self._absolute(searched or "."), [PurePosixPath(self._absolute(path)) for path in found]
        if searched and searched.startswith("/") and not all(path.is_relative_to(root) for path in paths):
            with contextlib.suppress(CallFailed):
                real = self._absolute(self.session.stat(searched).path)
                paths = [root / path.relative_to(real) if path.is_relative_to(real) else path for path in paths]
        return [str(path) for path in paths]

    def _absolute(self, *parts: str) -> str:
        """deepagents takes only absolute paths, and checks its own permissions against them."""
        return posixpath.normpath(posixpath.join(self.session.info.workspace, *parts))


def _executed(ran: BashOutput) -> ExecuteResponse:
    parts = [part for part in (ran.stdout, ran.stderr, note(ran)) if part]
    output = "".join(part if part.endswith("\n") else f"{part}\n" for part in parts[:-1]) + "".join(parts[-1:])
    return ExecuteResponse(output, exit_code=ran.exit_code, truncated=ran.truncated)


def _explain(failure: Exception) -> str:
    if isinstance(failure, CallFailed):
        return f"{HEADINGS.get(failure.error_code, failure.status)}: {failure.message}"
    return f"error: {failure}"


def _transfer_error(failure: Exception) -> str:
    if not isinstance(failure, CallFailed):
        return _explain(failure)
    return TRANSFER_ERRORS.get(
        failure.error_code, _explain(failure) if failure.status == "error" else "permission_denied"
    )
