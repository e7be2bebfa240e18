"""Workspaces that are made for one run, and removed after it."""

import contextlib
import os
import shutil
import tempfile

from palier import AsyncSession, PalierError
from palier._operation import Request, in_thread

PREFIX = "palier-workspace-"


def make() -> str:
    return os.path.realpath(tempfile.mkdtemp(prefix=PREFIX))


def is_scratch(path: str) -> bool:
    """Whether `make` could have made it. A path that was stored and read back must be checked before it is removed."""
    parent, name = os.path.split(path)
    return parent == os.path.realpath(tempfile.gettempdir()) and name.startswith(PREFIX) and not os.path.islink(path)


def discard(session: AsyncSession, workspace: str | None) -> Request[None]:
    """Close the session, and remove its workspace and what undo has of it. Cancelling the wait does not stop this."""

    def work() -> None:
        session._close().wait()
        # A remote daemon deletes an empty workspace itself, and its paths mean nothing here.
        if session.is_remote or workspace is None or not is_scratch(workspace):
            return
        if session._opened:
            everything = {"selection": {"workspace": workspace}, "everything": True}
            with contextlib.suppress(PalierError):
                session._operate("DropChanges", everything, lambda _: None).wait()
        _remove(workspace)

    return in_thread(work)


def _remove(root: str) -> None:
    # A command may have left directories that cannot be written, as Go does. No command runs any more.
    with contextlib.suppress(OSError):
        os.chmod(root, 0o700)
    for parent, directories, _ in os.walk(root):
        for name in directories:
            if not os.path.islink(path := os.path.join(parent, name)):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(root)
