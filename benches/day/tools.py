"""An agent's file tools at their plainest: no log, no undo, no sync and no check of a path."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path


class ToolError(Exception):
    pass


def locate(path: str) -> Path:
    return Path(os.path.expandvars(path))


def ripgrep(*arguments: str) -> list[str]:
    command = [os.environ["DAY_RG"], "--hidden", *arguments, "--glob=!.git"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode > 1:
        raise ToolError(done.stderr)
    return done.stdout.splitlines()


def read_file(path: str, offset: int = 0, limit: int = 2000) -> str:
    return "".join(locate(path).read_text().splitlines(keepends=True)[offset : offset + limit])


def grep(
    pattern: str,
    path: str = ".",
    glob: str = "",
    ignore_case: bool = False,
    fixed: bool = False,
    context: int = 0,
    max_matches: int = 100,
) -> str:
    flags = [flag for flag, given in (("-i", ignore_case), ("-F", fixed), (f"--glob={glob}", glob)) if given]
    lines = ripgrep("-Hn", "--max-columns=500", f"--context={context}", *flags, "-e", pattern, path)
    return "\n".join(lines[: max_matches * (2 * context + 1)])


def glob(pattern: str) -> str:
    return "\n".join(sorted(ripgrep("--files", f"--glob={pattern}"), key=os.path.getmtime, reverse=True))


def list_dir(path: str, depth: int = 1) -> str:
    lines = []
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        lines.append(entry.path + "/" * entry.is_dir())
        if depth > 1 and entry.is_dir() and entry.name != ".git":
            lines.append(list_dir(entry.path, depth - 1))
    return "\n".join(lines)


def write_file(path: str, content: str) -> str:
    locate(path).parent.mkdir(parents=True, exist_ok=True)
    locate(path).write_text(content)
    return "written"


def edit_file(path: str, old_string: str, new_string: str, replace_all: bool = False) -> str:
    text = locate(path).read_text()
    matches = text.count(old_string)
    if matches == 0 or (matches > 1 and not replace_all):
        raise ToolError(f"{matches} matches")
    locate(path).write_text(text.replace(old_string, new_string))
    return "edited"


def apply_patch(patch: str) -> str:
    """Takes a unified diff or Codex's format, as long as it only changes files that exist."""
    header = r"^(?:\*\*\* Update File: |--- a/.*\n\+\+\+ b/)(.*)\n"
    _, *parts = re.split(header, patch.removesuffix("*** End Patch"), flags=re.MULTILINE)
    patched = {}
    for path, hunks in zip(parts[::2], parts[1::2], strict=True):
        text, at = "\n" + locate(path).read_text(), 0
        for hunk in re.split(r"^@@.*\n", hunks, flags=re.MULTILINE)[1:]:
            lines = [line or " " for line in hunk.splitlines()]
            old, new = ("".join("\n" + line[1:] for line in lines if line[0] != other) for other in "+-")
            at = text.find(old + "\n", at)
            if at < 0:
                raise ToolError(f"a hunk does not fit {path}")
            text, at = text[:at] + new + text[at + len(old) :], at + len(new)
        patched[path] = text[1:]
    for path, text in patched.items():
        locate(path).write_text(text)
    return "patched"


def delete_path(path: str, recursive: bool = False) -> str:
    if recursive:
        shutil.rmtree(locate(path))
    else:
        locate(path).unlink()
    return "deleted"


def move_path(**paths: str) -> str:
    locate(paths["from"]).rename(locate(paths["to"]))
    return "moved"


ALL: list[Callable[..., str]] = [
    read_file,
    grep,
    glob,
    list_dir,
    write_file,
    edit_file,
    apply_patch,
    delete_path,
    move_path,
]
