# Generated from proto/ by `make generate`. Do not edit.
"""A method for each tool."""

from collections.abc import Mapping, Sequence

from palier._base import BaseSession
from palier._generated.messages import (
    AccessRequest,
    ApplyPatchOutput,
    AskUserQuestionOutput,
    BashOutput,
    DeletePathOutput,
    EditFileOutput,
    GlobOutput,
    GrepOutput,
    ListDirOutput,
    MovePathOutput,
    Question,
    QuestionOption,
    ReadFileOutput,
    ReportAmbiguityOutput,
    WriteFileOutput,
)
from palier._operation import Request, operation
from palier._stream import Stream
from palier._wire import StrPath, spell


class ToolMethods(BaseSession):
    """The tools of a session."""

    @operation
    def read_file(
        self,
        path: StrPath,
        *,
        offset: int | None = None,
        limit: int | None = None,
        encoding: str | None = None,
        max_output_bytes: int | None = None,
    ) -> Request[ReadFileOutput]:
        """Read a text file, an image or the text of a PDF. A long file comes in parts, and the result says with
        which `offset` to call again. The content is exact, so it can be pasted into edit_file.

        Args:
            path: The file, relative to the workspace or absolute.
            offset: How many lines to skip, or pages of a PDF. Default: 0.
            limit: The most lines to return, or pages of a PDF. Default: 2000.
            encoding: The file's encoding, such as "shift_jis". Set it only if a result has named a wrong one.
                Default: detected.
            max_output_bytes: The most bytes of text to return.
        """
        return self._tool(
            "read_file",
            {
                "path": spell(path),
                "offset": offset,
                "limit": limit,
                "encoding": encoding,
                "max_output_bytes": max_output_bytes,
            },
            ReadFileOutput,
        )

    @operation
    def grep(
        self,
        pattern: str,
        *,
        path: StrPath | None = None,
        glob: str | None = None,
        ignore_case: bool | None = None,
        fixed: bool | None = None,
        context: int | None = None,
        max_matches: int | None = None,
        encoding: str | None = None,
    ) -> Request[GrepOutput]:
        """Search the contents of files for a regular expression. Binary files and files that git ignores are
        skipped. Matches are sorted by path, then by line.

        Args:
            pattern: A regular expression in ripgrep's syntax.
            path: The file or directory to search. Default: the workspace.
            glob: Search only files that match this glob, such as "*.rs". A leading "!" excludes them instead.
            ignore_case: Ignore letter case.
            fixed: Take the pattern as literal text.
            context: How many lines to return before and after each match. Default: 0.
            max_matches: The most matches to return. Default: 100.
            encoding: The encoding of the files, as for read_file. Default: detected for each.
        """
        return self._tool(
            "grep",
            {
                "pattern": pattern,
                "path": spell(path),
                "glob": glob,
                "ignore_case": ignore_case,
                "fixed": fixed,
                "context": context,
                "max_matches": max_matches,
                "encoding": encoding,
            },
            GrepOutput,
        )

    @operation
    def list_dir(self, path: StrPath | None = None, *, depth: int | None = None) -> Request[ListDirOutput]:
        """List a directory, sorted by name. Symbolic links are listed, not followed.

        Args:
            path: The directory. Default: the workspace.
            depth: How many levels to list. Default: 1.
        """
        return self._tool("list_dir", {"path": spell(path), "depth": depth}, ListDirOutput)

    @operation
    def write_file(self, path: StrPath, content: str, *, encoding: str | None = None) -> Request[WriteFileOutput]:
        """Create a file, or replace all of its content. Missing parent directories are made. To change part of a
        file, use edit_file.

        Args:
            path: The file, relative to the workspace or absolute.
            content: The whole new content.
            encoding: The encoding to write, such as "utf-8". Default: the one that the file has, or UTF-8.
        """
        return self._tool(
            "write_file", {"path": spell(path), "content": content, "encoding": encoding}, WriteFileOutput
        )

    @operation
    def edit_file(
        self,
        path: StrPath,
        old_string: str,
        new_string: str,
        *,
        replace_all: bool | None = None,
        encoding: str | None = None,
    ) -> Request[EditFileOutput]:
        """Replace exact text in a file. The text must occur once, unless `replace_all` is true. The file keeps its
        encoding and its line endings.

        Args:
            path: The file, relative to the workspace or absolute.
            old_string: The text to find, with its exact whitespace.
            new_string: The text to put in its place.
            replace_all: Replace every occurrence.
            encoding: The file's encoding, if read_file needed it. Default: detected.
        """
        return self._tool(
            "edit_file",
            {
                "path": spell(path),
                "old_string": old_string,
                "new_string": new_string,
                "replace_all": replace_all,
                "encoding": encoding,
            },
            EditFileOutput,
        )

    @operation
    def delete_path(self, path: StrPath, *, recursive: bool | None = None) -> Request[DeletePathOutput]:
        """Delete a file, a symbolic link or a directory.

        Args:
            path: What to delete.
            recursive: Must be true to delete a directory that is not empty.
        """
        return self._tool("delete_path", {"path": spell(path), "recursive": recursive}, DeletePathOutput)

    @operation
    def move_path(self, from_: StrPath, to: StrPath) -> Request[MovePathOutput]:
        """Move or rename a file or a directory. It never replaces anything. Missing parent directories are made.

        Args:
            from_: What to move.
            to: Its new path, which must not exist.
        """
        return self._tool("move_path", {"from": spell(from_), "to": spell(to)}, MovePathOutput)

    @operation
    def bash(
        self,
        command: str,
        *,
        timeout_seconds: int | None = None,
        stdin: str | None = None,
        background: bool | None = None,
        preview: bool | None = None,
        access: AccessRequest | None = None,
        apply: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        tty: bool | None = None,
        max_output_bytes: int | None = None,
        stdin_bytes: bytes | None = None,
    ) -> Request[BashOutput]:
        """Run a command with bash, in a sandbox. The working directory carries over between calls. Processes that a
        command leaves behind are ended with it, so start a server with `background`.

        Args:
            command: The command line.
            timeout_seconds: Seconds after which the command is ended. Default: 120, or no limit in the
                background.
            stdin: Text for the command's standard input, which is otherwise empty.
            background: Return at once with a `job_id` for job_output and job_stop.
            preview: Try the command on a copy of the workspace, with no network, and see what it would change.
                Nobody is asked.
            access: Ask a person for one more directory, host or socket, when the sandbox has blocked the command
                without it.
            apply: The `preview_id` of a preview of this same command. Its changes are applied, and the command
                does not run again.
            cwd: The directory for this command alone, relative to the workspace or absolute.
            env: Environment variables for this command alone.
            tty: Give the command a terminal. With `background`, job_input can then type into it.
            max_output_bytes: The most bytes of output to return. The middle of a longer one is left out.
            stdin_bytes: In place of `stdin`, input that is not text. In JSON it is in base64.
        """
        return self._tool(
            "bash",
            {
                "command": command,
                "timeout_seconds": timeout_seconds,
                "stdin": stdin,
                "background": background,
                "preview": preview,
                "access": access,
                "apply": apply,
                "cwd": spell(cwd),
                "env": env,
                "tty": tty,
                "max_output_bytes": max_output_bytes,
                "stdin_bytes": stdin_bytes,
            },
            BashOutput,
        )

    def stream(
        self,
        command: str,
        *,
        timeout_seconds: int | None = None,
        stdin: str | None = None,
        background: bool | None = None,
        preview: bool | None = None,
        access: AccessRequest | None = None,
        apply: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        tty: bool | None = None,
        max_output_bytes: int | None = None,
        stdin_bytes: bytes | None = None,
    ) -> Stream:
        """Start a command as `bash` does, and give its output as it comes."""
        return self._stream(
            {
                "command": command,
                "timeout_seconds": timeout_seconds,
                "stdin": stdin,
                "background": background,
                "preview": preview,
                "access": access,
                "apply": apply,
                "cwd": spell(cwd),
                "env": env,
                "tty": tty,
                "max_output_bytes": max_output_bytes,
                "stdin_bytes": stdin_bytes,
            }
        )

    @operation
    def job_output(self, job_id: str, *, wait_seconds: int | None = None) -> Request[BashOutput]:
        """Get what a background job has printed since the last call, and its exit code once it has ended.

        Args:
            job_id: The id that bash returned.
            wait_seconds: Wait up to this many seconds for the job to end. Default: 0.
        """
        return self._tool("job_output", {"job_id": job_id, "wait_seconds": wait_seconds}, BashOutput)

    @operation
    def job_stop(self, job_id: str) -> Request[BashOutput]:
        """End a background job and every process that it started, and get the rest of its output.

        Args:
            job_id: The id that bash returned.
        """
        return self._tool("job_stop", {"job_id": job_id}, BashOutput)

    @operation
    def ask_user_question(self, questions: Sequence[Question]) -> Request[AskUserQuestionOutput]:
        """Ask the user one or more questions, and wait for the answers. Ask when a choice matters and the task does
        not settle it.

        Args:
            questions: The questions, at least one.
        """
        return self._tool("ask_user_question", {"questions": questions}, AskUserQuestionOutput)

    @operation
    def report_ambiguity(
        self, question: str, default_taken: str, reason: str, *, options: Sequence[QuestionOption] = ()
    ) -> Request[ReportAmbiguityOutput]:
        """Report a question that you could not ask, with the cautious choice that you made instead. It returns at
        once; the agent that started you gets the report.

        Args:
            question: The question, in full.
            options: The choices that you saw.
            default_taken: The choice that you made.
            reason: Why you made it.
        """
        return self._tool(
            "report_ambiguity",
            {"question": question, "options": options, "default_taken": default_taken, "reason": reason},
            ReportAmbiguityOutput,
        )

    @operation
    def glob(self, pattern: str, *, path: StrPath | None = None) -> Request[GlobOutput]:
        """Find files by name, newest first. Files that git ignores are skipped.

        Args:
            pattern: A glob, such as "src/**/*.{ts,tsx}". One with no slash, such as "*.rs", matches at any depth.
            path: The directory to search. Default: the workspace.
        """
        return self._tool("glob", {"pattern": pattern, "path": spell(path)}, GlobOutput)

    @operation
    def apply_patch(self, patch: str) -> Request[ApplyPatchOutput]:
        """Change several files at once: all of them, or none. Files keep their encodings and line endings.

        Args:
            patch: A unified diff, as git prints it, or a patch between "*** Begin Patch" and "*** End Patch",
                with "*** Add File:", "*** Update File:", "*** Move to:" and "*** Delete File:". Paths are
                relative to the workspace.
        """
        return self._tool("apply_patch", {"patch": patch}, ApplyPatchOutput)

    @operation
    def job_input(self, job_id: str, text: str) -> Request[BashOutput]:
        """Type into a background job that was started with `tty`, such as a REPL, a debugger or a program that asks
        a question. It returns what the job prints in answer.

        Args:
            job_id: The id that bash returned.
            text: The keys to type. End a line with a newline. U+0003 is Ctrl-C, and U+0004 is Ctrl-D.
        """
        return self._tool("job_input", {"job_id": job_id, "text": text}, BashOutput)
