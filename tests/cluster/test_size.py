"""Measures one pod. The figures are printed at the end, and mean something only for an optimised binary."""

import contextlib
import itertools
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import Pod, give_certificate, install, upload_sample

SESSIONS = (0, 1, 100)
# A session keeps its spare workers for 30 seconds.
RESTING_SECONDS = 35
SECONDS = 5
TEXT = ("x" * 63 + "\n") * 64


@pytest.fixture(scope="module")
def pod(pool):
    install("measured", tls=give_certificate("measured"), limits={"sessions": max(SESSIONS)})
    return Pod("measured-0")


def number(key, file):
    return int(re.search(rf"^{key} +(\d+)", file.read_text(), re.MULTILINE)[1])


def usage(cgroup):
    """Memory is the proportional set size, which counts a shared page once and leaves out the kernel's own."""
    sizes = []
    for process in (cgroup / "cgroup.procs").read_text().split():
        # A worker that has been idle may end meanwhile.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            sizes.append(number("Pss:", Path("/proc", process, "smaps_rollup")))
    threads = len((cgroup / "cgroup.threads").read_text().split())
    return f"{sum(sizes) / 1024:.0f} MiB, {len(sizes)} processes, {threads} threads"


def processor_ms(cgroup):
    return number("usage_usec", cgroup / "cpu.stat") / 1000


def test_memory(pod, figures):
    cgroup, sessions = pod.cgroup(), []
    with contextlib.ExitStack() as stack:
        for count in SESSIONS:
            while len(sessions) < count:
                sessions.append(session := stack.enter_context(pod.session("everyday", f"/work/{len(sessions)}")))
                upload_sample(session)
            for session in sessions:
                assert "test_prices.py" in session.bash("ls").stdout
            assert pod.metric("palier_sessions") == count
            figures.append(f"{count} sessions, just after a command each: {usage(cgroup)}")
        time.sleep(RESTING_SECONDS)
        before = processor_ms(cgroup)
        time.sleep(SECONDS)
        idle = (processor_ms(cgroup) - before) / SECONDS
        assert pod.metric("palier_sessions") == count
        figures.append(f"{count} sessions, at rest: {usage(cgroup)}, {idle:.0f} thousandths of a core")


CALLS = {
    "read_file": lambda session, _: session.read_file("file.txt").content,
    "edit_file": lambda session, turn: session.edit_file("file.txt", f"<{turn}>", f"<{turn + 1}>"),
    "bash": lambda session, _: session.bash("true").exit_code == 0,
}


@pytest.mark.parametrize("clients", [1, 8])
@pytest.mark.parametrize("tool", CALLS)
def test_calls_a_second(pod, figures, tool, clients):
    def work(session):
        times = []
        for turn in itertools.count():
            if (begun := time.monotonic()) > start + SECONDS:
                return times
            assert CALLS[tool](session, turn)
            times.append(time.monotonic() - begun)

    cgroup = pod.cgroup()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(clients) as threads:
        sessions = [stack.enter_context(pod.session("everyday", empty_workspace=True)) for _ in range(clients)]
        for session in sessions:
            session.write_file("file.txt", "<0>" + TEXT)
            session.bash("true")
        counted = pod.metric("palier_calls_total", tool=tool, status="ok")
        used, start = processor_ms(cgroup), time.monotonic()
        times = [one for each in threads.map(work, sessions) for one in each]
        seconds, used = time.monotonic() - start, processor_ms(cgroup) - used
        assert pod.metric("palier_calls_total", tool=tool, status="ok") == counted + len(times)
    median, slow = (statistics.quantiles(times, n=100)[index] * 1000 for index in (49, 98))
    figures.append(
        f"{tool}, {clients} at once: {len(times) / seconds:.0f} calls a second, median {median:.1f} ms, "
        f"99th percentile {slow:.1f} ms, {used / len(times):.2f} ms of the pod's processor time each"
    )
