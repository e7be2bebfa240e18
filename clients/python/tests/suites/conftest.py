"""The places in which the frameworks' own suites run. tests/run names one for each process.

Some of those tests add users and write to /etc, so `yolo` is always a real container, never this machine.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from harness import PLACE, SHELL, World

PODMAN_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{root}/images"
rootless_storage_path = "{root}/images"
runroot = "{root}/run"
"""
# These suit a CI machine, which may have no systemd, hybrid cgroups that crun refuses, and low hard limits.
PODMAN_SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{root}/tmp"
[network]
network_config_dir = "{root}/networks"
"""
PYTHON = Path(sys.executable).resolve()


@pytest.fixture(scope="session")
def debian():
    """An image in a Podman store of this test's own, which the environment then names."""
    # Podman refuses a run directory whose path is long.
    with tempfile.TemporaryDirectory(prefix="palier-pod-", dir="/tmp") as root, pytest.MonkeyPatch.context() as patch:
        for name, text in {"CONTAINERS_STORAGE_CONF": PODMAN_STORAGE, "CONTAINERS_CONF": PODMAN_SETTINGS}.items():
            Path(root, name).write_text(text.format(root=root))
            patch.setenv(name, f"{root}/{name}")
        try:
            tar = Path(os.environ["PALIER_TEST_TOOLS"], "debian.tar")
            subprocess.run(["podman", "import", "--quiet", tar, "localhost/debian"], check=True)
            yield "localhost/debian"
        finally:
            for words in ["rm --all --force --time 0", "rmi --all --force", "system migrate"]:
                subprocess.run(["podman", *words.split()], capture_output=True)
            # As root, it may leave the store mounted on itself.
            subprocess.run(["umount", f"{root}/images/overlay"], capture_output=True)


def containers(image):
    """LangChain's tests run `python`, which the image borrows from this machine."""
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", PYTHON], text=True))
    lent = {path: path for path in [*libraries, sysconfig.get_path("stdlib")]} | {PYTHON: "/usr/bin/python"}
    options = [f"--volume={source}:{target}:ro" for source, target in lent.items()]
    return f"""
        [containers.default]
        image = "{image}"
        engine = "podman"

        [containers.bound-by-modes]
        image = "{image}"
        engine = "podman"
        engine_args = {json.dumps([*options, "--cap-drop=DAC_OVERRIDE"])}
    """


@pytest.fixture(scope="session")
def place(request, tmp_path_factory):
    """A world with the profiles `suite`, and `suite-bound-by-modes`, under which even root obeys a file's mode."""
    world = World(tmp_path_factory.mktemp("world"))
    if PLACE == "yolo":
        config, profile = containers(request.getfixturevalue("debian")), 'safety = "yolo"\n'
        bound = f'{profile}[palier]\ncontainer = "bound-by-modes"\n'
    else:
        assert PLACE in ("namespaces", "landlock") and os.geteuid() != 0, "run the suites through `make test`"
        config, profile = f'tier = "{PLACE}"\n', f'{SHELL}[tools.delete_path]\npermission = "always"\n'
        bound = profile
    world.write(world.home / ".config/palier/config.toml", config)
    world.write(world.home / ".config/palier/agents/suite.toml", profile)
    world.write(world.home / ".config/palier/agents/suite-bound-by-modes.toml", bound)
    (programs := world.home / ".local/bin").mkdir(parents=True)
    (programs / "python").symlink_to(PYTHON)
    with pytest.MonkeyPatch.context() as patch:
        world.enter(patch)
        patch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
        patch.setattr(tempfile, "tempdir", str(world.root))
        yield world
        world.stop_daemon()
