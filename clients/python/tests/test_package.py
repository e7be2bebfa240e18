"""The package as it is installed: with the oldest grpcio and protobuf that it allows, and no framework."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from harness import PACKAGE

PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--quiet", "--no-index", "--find-links", str(Path(sys.prefix) / "wheels")]
USE = """
import importlib.resources, palier, sys
assert palier.__file__.startswith(sys.prefix)
assert (importlib.resources.files(palier) / "py.typed").is_file()
def survives_json(request):
    return palier.ApprovalRequest.from_json(request.to_json()) == request
with palier.Session("deployer", on_approval=survives_json, on_question=lambda _: "a") as session:
    session.upload("a.txt", b"installed")
    assert session.download("a.txt") == session.bash("printf $A", env={"A": "installed"}).stdout.encode()
    print(session.grep("inst").matches[0].text, *(chunk.text for chunk in session.stream("printf streamed")))
    print(session.ask_user_question([palier.Question("?", options=[palier.QuestionOption("a")])]).answers[0].labels)
try:
    import palier.pydantic_ai
except ImportError as error:
    print(error)
"""
TYPED = """
from typing import assert_type
import palier

def blocking(session: palier.Session) -> None:
    assert_type(session.bash("ls", timeout_seconds=1).exit_code, int | None)
    assert_type(session.undo().changes.changes[0], palier.Change)
    assert_type([chunk.text for chunk in session.stream("ls")], list[str])
    session.bash("ls", timeout_seconds="1")  # type: ignore[arg-type]
    assert_type(session.download("a"), bytes)
    with open("a", "rb+") as file:
        session.upload("a", file)
        assert_type(session.download_to("a", file), palier.FileInfo)
    assert_type(session.follow("j").result, palier.Job)
    assert_type(palier.Session.attach("s"), palier.Session)
    session.upload("a", "text")  # type: ignore[arg-type]
    session.read_file()  # type: ignore[call-arg]

async def awaited() -> None:
    try:
        async with palier.AsyncSession("deployer", on_approval=lambda request: request.tool == "bash") as session:
            assert_type(await session.grep("x"), palier.GrepOutput)
            session.grep("x").matches  # type: ignore[attr-defined]
    except palier.Denied as error:
        assert_type(error.call_id, str)
        assert_type(error.error_code, palier.ErrorCode)
"""
STUBS = """
import os, sys, grpc, palier
sys.path.append("generated")
from palier.v1 import agent_pb2, agent_pb2_grpc
with palier.Session("security-auditor") as session:
    channel = grpc.insecure_channel(f"unix:{os.environ['XDG_RUNTIME_DIR']}/palier/agent@palier.sock")
    request = agent_pb2.DescribeSessionRequest(session_id=session.id)
    print(agent_pb2_grpc.AgentServiceStub(channel).DescribeSession(request).session.agent, session.list_dir().truncated)
"""
FOUND_BY_INSPECT = """
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
print(registry_find_sandboxenv("palier").__module__)
"""


def run(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def a_wheel(world):
    run(*PIP, "wheel", *OFFLINE, "--no-deps", "--wheel-dir", world.root, PACKAGE)
    (wheel,) = world.root.glob("palier-*-py3-none-any.whl")
    return wheel


def a_git_url(world):
    git = ["git", "--git-dir", world.root / "palier.git", "--work-tree", PACKAGE.parents[1]]
    run("git", "init", "--bare", world.root / "palier.git")
    run(*git, "add", PACKAGE / "src", PACKAGE / "pyproject.toml", PACKAGE / "README.md")
    run(*git, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Add the package")
    return f"git+file://{world.root}/palier.git#subdirectory=clients/python"


def install(world, source):
    python = world.root / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", python.parents[1])
    run(*PIP, "--python", python, "install", *OFFLINE, source)
    return python


@pytest.mark.parametrize("source", [a_wheel, a_git_url])
def test_it_installs_and_works(world, source):
    found, answered, advice = run(install(world, source(world)), "-c", USE).splitlines()
    assert (found, answered) == ("installed streamed", "['a']")
    assert "palier[pydantic-ai]" in advice


def test_a_type_checker_knows_both_kinds_of_session(world):
    program = world.write("program.py", TYPED)
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", install(world, PACKAGE), program)


def test_stubs_from_protoc_are_imported_beside_the_package(world):
    proto, out = PACKAGE.parents[1] / "proto", world.workspace / "generated"
    out.mkdir()
    flags = [f"-I{proto}", f"--python_out={out}", f"--grpc_python_out={out}"]
    run(sys.executable, "-m", "grpc_tools.protoc", *flags, *proto.glob("palier/v1/*.proto"))
    said = run(sys.executable, "-c", STUBS, env={**os.environ, "PYTHONPATH": str(PACKAGE / "src")})
    assert said == "security-auditor False\n"


def test_inspect_finds_the_sandbox_once_the_package_is_installed(world):
    run(*PIP, "install", *OFFLINE, "--no-deps", "--target", world.root / "site", PACKAGE)
    said = run(sys.executable, "-c", FOUND_BY_INSPECT, env={**os.environ, "PYTHONPATH": str(world.root / "site")})
    assert said == "palier.inspect_ai\n"


def test_the_tests_run_on_what_the_package_declares():
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    workspace = tomllib.loads((PACKAGE.parents[1] / "Cargo.toml").read_text())["workspace"]
    assert project["version"] == workspace["package"]["version"]
    for (declared,) in project["optional-dependencies"].values():
        assert version(Requirement(declared).name) in Requirement(declared).specifier
    for declared in project["dependencies"]:
        assert list(Path(sys.prefix).glob(f"wheels/{declared.replace('>=', '-')}-*.whl"))
