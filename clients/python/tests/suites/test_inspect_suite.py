"""Inspect's checks of a sandbox, unchanged."""

import asyncio

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from harness import CONFINEMENT, PLACE
from palier.inspect_ai import Config, PalierSandboxEnvironment

BELOW_YOLO = {
    "test_exec_as_user": "it adds an account as root, and runs a command as that user",
    "test_read_file_as_user": "it adds an account as root, and reads a file as that user",
    "test_write_file_as_user": "it adds an account as root, and writes a file as that user",
}
AS_ROOT = {
    "test_read_file_not_allowed": "root may read a file whatever its mode",
    "test_write_text_file_without_permissions": "root may write a file whatever its mode",
    "test_write_binary_file_without_permissions": "root may write a file whatever its mode",
}


# With an ordinary account as the default user, every check holds. Root's files take another path, so it runs too.
@pytest.fixture(scope="module", params=["daemon", "root"] if PLACE == "yolo" else [None])
def user(request):
    return request.param


@pytest.fixture(scope="module")
def environment(place, user):
    config = Config(agent="suite", user=user)
    environments = asyncio.run(PalierSandboxEnvironment.sample_init("suite", config, {}))
    info = environments["default"].session.info
    assert (info.level, info.enforcement.tier) == CONFINEMENT
    yield environments["default"]
    asyncio.run(PalierSandboxEnvironment.sample_cleanup("suite", config, environments, False))


@pytest.fixture
def sandbox_env(request, environment, user):
    name = request.node.originalname
    if PLACE != "yolo" and name in BELOW_YOLO:
        mark = pytest.mark.xfail(reason=BELOW_YOLO[name], raises=SandboxUserUnsupportedError, strict=True)
        request.node.add_marker(mark)
    if user == "root" and name in AS_ROOT:
        request.node.add_marker(pytest.mark.xfail(reason=AS_ROOT[name], raises=AssertionError, strict=True))
    return environment
