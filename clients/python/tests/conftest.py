import os

import pytest

from harness import SHELL, World
from palier import Session
from scripted_model import NO_TELEMETRY

# Before any framework is imported.
os.environ.update(NO_TELEMETRY)


@pytest.fixture
def world(tmp_path, monkeypatch):
    """The package itself starts the daemon."""
    assert os.geteuid() != 0, "run the tests through `make test`, which becomes an ordinary user"
    world = World(tmp_path)
    monkeypatch.chdir(world.workspace)
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(world.runtime.parent))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    yield world
    world.stop_daemon()


@pytest.fixture
def shell(world):
    with Session(toml=SHELL, on_approval=lambda _: True) as session:
        yield session
