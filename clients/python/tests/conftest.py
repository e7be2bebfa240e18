import os
import shutil
import tempfile

import pytest

from harness import PACKAGE, SHELL, World
from palier import Session
from scripted_model import NO_TELEMETRY, serve

# Before any framework is imported.
os.environ.update(NO_TELEMETRY)


@pytest.fixture
def world(tmp_path, monkeypatch):
    """The package itself starts the daemon."""
    assert os.geteuid() != 0, "run the tests through `make test`, which becomes an ordinary user"
    world = World(tmp_path)
    world.enter(monkeypatch)
    yield world
    world.stop_daemon()


@pytest.fixture
def shell(world):
    with Session(toml=SHELL, on_approval=lambda _: True) as session:
        yield session


@pytest.fixture
def model(world, monkeypatch):
    """The sample project, and a model that mends it unless it is given another script."""
    shutil.copytree(PACKAGE / "tests/sample", world.workspace, dirs_exist_ok=True)
    with serve() as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        yield model


@pytest.fixture
def scratch(world, monkeypatch):
    """Where the back ends make their workspaces."""
    (directory := world.root / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory
