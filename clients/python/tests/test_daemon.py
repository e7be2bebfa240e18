"""Finding and starting the daemon."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import palier
from palier import Session
from palier._daemon import Dirs, runtime_dir


def test_a_daemon_is_started_as_the_command_starts_it(world):
    def started():
        process = Path(f"/proc/{world.daemon_pid()}")
        leads = os.getsid(int(process.name)) == int(process.name)
        return (process / "cmdline").read_bytes().split(b"\0")[1:], leads

    world.sessions()
    by_command = started()
    with Session("deployer") as session:
        assert world.sessions() == [session.id]
    world.stop_daemon()
    (world.home / ".local/state/palier/daemon.log").unlink()

    with Session("deployer"):
        assert started() == by_command
    assert (world.home / ".local/state/palier/daemon.log").stat().st_mode & 0o777 == 0o600


def test_the_daemon_outlives_its_starter_and_holds_none_of_its_pipes(world):
    program = world.python("import palier; palier.Session('deployer').open()", stdout=subprocess.PIPE)
    assert program.communicate(timeout=60)[0] == ""
    assert world.daemon_pid()
    assert (world.home / ".local").stat().st_mode & 0o777 == 0o700


def test_the_daemon_does_not_report_to_its_starters_service_manager(world, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("notify")
        monkeypatch.setenv("NOTIFY_SOCKET", str(world.workspace / "notify"))
        Session("security-auditor").open().close()
        world.stop_daemon()
        with pytest.raises(BlockingIOError):
            manager.recv(100, socket.MSG_DONTWAIT)


def test_sessions_that_open_at_once_share_one_daemon(world):
    with ThreadPoolExecutor(6) as pool:
        sessions = list(pool.map(lambda _: Session("security-auditor").open(), range(6)))
    assert sorted(world.sessions()) == sorted(session.id for session in sessions)


@pytest.mark.parametrize("name", ["long" * 40, "odd %41?#é"])
def test_the_sockets_are_reached_under_any_path(world, monkeypatch, name):
    world.runtime = world.root / name / "palier"
    world.runtime.parent.mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(world.runtime.parent))
    with Session("security-auditor") as session:
        assert world.sessions() == [session.id]


@pytest.mark.parametrize("runtime", ["", "relative"])
def test_without_a_runtime_directory_the_sockets_are_in_the_store(world, monkeypatch, runtime):
    if runtime_dir(None, Path("/run"), os.geteuid()):
        pytest.skip("this user's own daemon may be there")
    monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)
    monkeypatch.setenv("XDG_STATE_HOME", str(world.root / "state"))
    world.runtime = world.root / "state/palier/run"
    with Session("security-auditor") as session:
        assert world.daemon_pid() and world.sessions() == [session.id]


def test_a_system_service_is_found_unless_another_directory_was_chosen(tmp_path):
    uid = os.geteuid()
    usual, chosen, system = tmp_path / f"user/{uid}", tmp_path / "chosen", tmp_path / "palier/ann"
    assert runtime_dir(None, tmp_path, uid) is None
    usual.mkdir(parents=True)
    system.mkdir(parents=True)
    assert runtime_dir(None, tmp_path, uid) == usual / "palier"

    (system / "agent@palier.sock").touch()
    assert runtime_dir(None, tmp_path, uid) == runtime_dir(usual, tmp_path, uid) == system
    assert runtime_dir(chosen, tmp_path, uid) == chosen / "palier"
    assert runtime_dir(None, tmp_path, uid + 1) is None


def test_root_may_listen_only_on_a_socket_that_it_gave_to_this_user(world, monkeypatch):
    world.sessions()
    monkeypatch.setattr("palier._connection._listener", lambda _: 0)
    Session("security-auditor").open().close()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(palier.DaemonError, match=r"another user \(uid 0\)"):
        Session("security-auditor").open()


def test_without_a_home_the_accounts_is_used(monkeypatch):
    for name in ["HOME", "XDG_CONFIG_HOME"]:
        monkeypatch.delenv(name, raising=False)
    assert Dirs.from_environment().config == Path("~/.config/palier").expanduser()


def test_a_daemon_that_cannot_start_is_reported_in_its_own_words(world):
    with pytest.raises(palier.DaemonError, match=r"no program 'absent'.*PATH"):
        Session("deployer", executable="absent").open()
    world.write(world.home / ".config/palier/config.toml", "max_safety = 3\n")
    with pytest.raises(palier.DaemonError, match=r"did not start: .*daemon\.log"):
        Session("deployer").open()


def test_another_users_socket_is_told_nothing(world, monkeypatch):
    world.runtime.mkdir()
    monkeypatch.chdir(world.runtime)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("agent@palier.sock")
        listener.listen()
        uid = os.geteuid()
        monkeypatch.setattr(os, "geteuid", lambda: uid + 1)
        with pytest.raises(palier.DaemonError, match=rf"another user \(uid {uid}\)"):
            Session("deployer").open()
        with listener.accept()[0] as connection:
            assert connection.recv(1) == b""
