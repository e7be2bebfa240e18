"""For each line of input, runs `bash -c true` in the sandbox that the argument names, and prints the nanoseconds."""

import os
import sys
import time
from collections.abc import Callable

COMMAND = ["/bin/bash", "-c", "true"]
SYSTEM = [path for path in ["/usr", "/lib", "/lib64", "/bin", "/etc"] if os.path.exists(path)]


def nono() -> Callable[[], bool]:
    from nono_py import AccessMode, CapabilitySet, sandboxed_exec

    rights = CapabilitySet()
    for path in SYSTEM:
        rights.allow_path(path, AccessMode.READ)
    rights.allow_path(os.getcwd(), AccessMode.READ_WRITE)
    rights.block_network()
    environment = [("PATH", os.environ["PATH"]), ("SHELL", "/bin/bash"), ("LANG", "C.UTF-8")]
    return lambda: sandboxed_exec(rights, COMMAND, cwd=os.getcwd(), env=environment).exit_code == 0


def sandlock() -> Callable[[], bool]:
    from sandlock import Sandbox

    sandbox = Sandbox(fs_readable=SYSTEM, fs_writable=[os.getcwd()])
    return lambda: bool(sandbox.run(COMMAND).success)


run = {"nono-py": nono, "sandlock": sandlock}[sys.argv[1]]()
for _ in sys.stdin:
    start = time.perf_counter_ns()
    succeeded = run()
    print(time.perf_counter_ns() - start if succeeded else "failed", flush=True)
