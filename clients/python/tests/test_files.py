"""Files as bytes, pictures, patches, and the codes of errors."""

import asyncio
import io
import pickle
import subprocess
import threading

import pytest

import palier
from harness import SHELL, eventually, png
from palier import AsyncSession, Change, Session

BINARY = bytes(range(256)) * 10_000
# Says how many MiB its memory grew by while it sent 192 MiB and got them back.
LARGE = """
import hashlib, palier, resource
class Source:
    left, digest = 192, hashlib.md5()
    def read(self, size):
        self.left -= 1
        self.digest.update(piece := bytes([self.left]) * size if self.left >= 0 else b"")
        return piece
class Sink:
    digest = hashlib.md5()
    write = digest.update
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
with palier.Session("silent-worker") as session:
    before = peak()
    assert session.upload("large", Source()).bytes_written == session.download_to("large", Sink()).size == 192 << 20
    assert Source.digest.digest() == Sink.digest.digest()
    print(peak() - before)
"""


@pytest.mark.parametrize("data", [b"", BINARY], ids=["empty", "several pieces"])
@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, io.BytesIO])
def test_any_bytes_go_up_and_come_back(world, shell, data, form):
    sent = shell.upload(world.workspace / "a/b.bin", form(data))
    assert (sent.bytes_written, sent.created) == (len(data), True)
    assert (world.workspace / "a/b.bin").read_bytes() == shell.download("a/b.bin") == data


def test_a_large_file_takes_constant_memory(world):
    grown, _ = world.python(LARGE, stdout=subprocess.PIPE).communicate()
    assert int(grown) < 64


def test_stat_describes_and_an_upload_is_undone(world, shell):
    path = world.write("a.txt", "before")
    path.chmod(0o640)
    sent = shell.upload("a.txt", b"\xff")
    info = shell.stat("a.txt")
    assert (info.path, info.kind, info.size, info.mode) == ("a.txt", "file", 1, 0o640)
    assert info.modified_at_ms == path.stat().st_mtime_ns // 10**6 and shell.stat(".").kind == "dir"
    shell.undo(sent.call_id)
    assert world.read("a.txt") == "before"


def test_a_source_that_fails_changes_nothing(world, shell):
    class Failing(io.BytesIO):
        def read(self, size):
            return super().read(size) or 1 / 0

    world.write("a.txt", "before")
    with pytest.raises(ZeroDivisionError):
        shell.upload("a.txt", Failing(BINARY))
    for text in ["text", io.StringIO("text"), io.StringIO()]:
        with pytest.raises(palier.InvalidRequest, match="binary file"):
            shell.upload("a.txt", text)
    assert world.read("a.txt") == "before"


def test_cancelling_an_upload_changes_nothing(world):
    reading, release = threading.Event(), threading.Event()

    class Slow:
        def read(self, _):
            if reading.is_set():
                release.wait()
                return b""
            reading.set()
            return b"part"

    async def main():
        async with AsyncSession(toml=SHELL) as session:
            sending = asyncio.create_task(session.upload("a.txt", Slow()))
            await asyncio.to_thread(eventually, reading.is_set)
            sending.cancel()
            await asyncio.wait([sending])
            release.set()
            await session.upload("b.txt", b"whole")
            assert await session.download("b.txt") == b"whole"

    asyncio.run(main())
    assert not world.exists("a.txt")


def test_a_download_has_a_limit_and_finishes_short_writes(world, shell):
    class Sipping(io.BytesIO):
        def write(self, data):
            return super().write(data[:100_000])

    (world.workspace / "a").write_bytes(BINARY)
    assert shell.download_to("a", sink := Sipping(), max_bytes=len(BINARY)).size == len(BINARY)
    assert sink.getvalue() == BINARY
    with pytest.raises(palier.ToolError) as failure:
        shell.download("a", max_bytes=len(BINARY) - 1)
    assert failure.value.error_code == "too_large"


def test_each_failure_has_its_code(world, shell):
    world.write(".env", "KEY=1")
    world.write("a.txt", "x x")
    outside = world.write(world.home / "diary.txt", "private")
    with Session("security-auditor") as auditor, Session("deployer") as unattended:
        for call, kind, code in [
            (lambda: shell.download("missing"), palier.ToolError, "not_found"),
            (lambda: shell.stat("missing"), palier.ToolError, "not_found"),
            (lambda: shell.download("."), palier.ToolError, "is_directory"),
            (lambda: shell.download(".env"), palier.Denied, "secret"),
            (lambda: shell.upload(outside, BINARY), palier.Denied, "outside_workspace"),
            (lambda: shell.edit_file("a.txt", "x", "y"), palier.ToolError, "ambiguous_match"),
            (lambda: list(shell.stream("true", cwd="missing")), palier.ToolError, "not_found"),
            (lambda: auditor.upload("a.txt", BINARY), palier.Denied, "tool_not_allowed"),
            (lambda: unattended.upload("a.txt", b""), palier.NoApprover, "no_approver"),
        ]:
            with pytest.raises(kind) as failure:
                call()
            assert failure.value.error_code == pickle.loads(pickle.dumps(failure.value)).error_code == code
    assert (outside.read_text(), world.read("a.txt")) == ("private", "x x")
    assert [shell.call(name).error_code for name in ("list_dir", "nonsense")] == [None, "unknown_tool"]


def test_a_picture_is_read_as_one(world, shell):
    (world.workspace / "shot.png").write_bytes(png(40, 30))
    image = shell.read_file("shot.png").image
    assert (image.media_type, image.width, image.height, image.data[:4]) == ("image/png", 40, 30, b"\x89PNG")
    result = shell.call("read_file", {"path": "shot.png"})
    assert result.image == image and result.output["image"]["data"] not in result.text
    assert shell.call("list_dir").image is None


def test_a_patch_is_applied_and_its_files_are_found(world, shell):
    world.write("a.txt", "one\n")
    patch = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+two\n--- /dev/null\n+++ b/d/b.txt\n@@ -0,0 +1 @@\n+new\n"
    assert shell.apply_patch(patch).changes == [Change("a.txt", kind="modified"), Change("d/b.txt", kind="created")]
    assert sorted(shell.glob("*.txt").paths) == ["a.txt", "d/b.txt"]
    assert shell.glob("*.txt", path=world.workspace / "d").paths == ["d/b.txt"]


def test_a_command_takes_a_directory_variables_bytes_and_a_limit(world, shell):
    world.write("sub/a", "")
    ran = shell.bash("cat > got; echo $A", cwd=world.workspace / "sub", env={"A": "é b"}, stdin_bytes=BINARY[:1000])
    assert (ran.stdout, (world.workspace / "sub/got").read_bytes()) == ("é b\n", BINARY[:1000])
    assert shell.bash("test -t 0 && echo terminal", tty=True).stdout.strip() == "terminal"
    whole = shell.bash("yes | head -c 6000000", max_output_bytes=8 << 20)
    assert (len(whole.stdout), whole.truncated) == (6_000_000, False)
    with pytest.raises(palier.InvalidRequest, match="`env`"):
        shell.bash("true", env={"A": 1})
    with Session(toml=SHELL, max_output_bytes=1000) as limited:
        cut = limited.bash("seq 100000")
    assert cut.truncated and len(cut.stdout) < 1200 and cut.stdout.endswith("100000\n")
