"""Pods that are killed, that drain, and that get a new certificate."""

import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import SAMPLE, run, shell, until, upload_sample

import palier


def has_file(session, name):
    return name in [entry.name for entry in session.list_dir().entries]


def test_a_pod_killed_in_a_call_gives_a_clear_error_and_comes_back_with_its_log_and_history(pool):
    pod = pool[1]
    before, command = pod.describe(), "rm -r docs; echo once >> runs.txt; sleep 300"
    with (
        ThreadPoolExecutor() as threads,
        pod.session("everyday", "/work/killed") as session,
        pool[0].session("everyday", empty_workspace=True) as neighbour,
    ):
        upload_sample(session)
        session.bash("mkdir docs && echo manual > docs/index.txt")
        edit = session.edit_file("prices.py", "prices[1:]", "prices")
        call = threads.submit(session.bash, command)
        until(lambda: has_file(session, "runs.txt") and session.download("runs.txt"), "the command")
        logged = pod.log(workspace="/work/killed")

        # SIGKILL for every process. The pod is then deleted too, so that nothing but its volumes remains.
        (pod.cgroup() / "cgroup.kill").write_text("1")
        killed_at = time.monotonic()
        pod.kubectl("delete", "--grace-period=1", "--wait=false")
        with pytest.raises(palier.ConnectionBroken, match=r"broke during the call.*may or may not have run"):
            call.result()
        assert time.monotonic() - killed_at < 30
        assert neighbour.bash("true").exit_code == 0

    pod.wait_for_successor(before)
    events = pod.log(workspace="/work/killed")
    assert events[: len(logged)] == logged
    (interrupted,) = [event for event in events if event.kind == "call" and event.subject == command]
    with pod.session("everyday", "/work/killed") as session:
        assert session.download("runs.txt") == b"once\n"
        assert b"sum(prices)" in session.download("prices.py")
        for call_id in (interrupted.call_id, edit.call_id):
            run(*pod.command("ada", "undo", "-C", "/work/killed", call_id))
        assert session.download("docs/index.txt") == b"manual\n" and not has_file(session, "runs.txt")
        assert session.download("prices.py") == (SAMPLE / "prices.py").read_bytes()


def test_a_deleted_pod_finishes_its_calls_refuses_new_ones_and_exits_cleanly(pool):
    pod = pool[2]
    before = pod.describe()
    # This keeps the pod's status until it has been read.
    pod.kubectl("patch", "--patch", json.dumps({"metadata": {"finalizers": ["example.com/test"]}}))
    try:
        with ThreadPoolExecutor() as threads, pod.session("everyday", "/work/drained") as session:
            call = threads.submit(session.bash, "touch started; until [ -e go ]; do sleep 0.1; done; echo finished")
            until(lambda: has_file(session, "started"), "the command")
            assert pod.get("/healthz")[0] == 200
            process = (pod.cgroup() / "cgroup.procs").read_text().split()[0]
            pod.kubectl("delete", "--wait=false")
            until(lambda: pod.get("/healthz")[0] == 503, "the drain")
            with pytest.raises(palier.DaemonError, match=r"stopping.*did not start"):
                session.bash("touch late")
            assert not call.done()
            Path(f"/proc/{process}/root/work/drained/go").touch()
            assert call.result().stdout == "finished\n"
        ended = until(lambda: pod.describe()["status"]["containerStatuses"][0]["state"].get("terminated"), "the exit")
        assert ended["exitCode"] == 0
    finally:
        pod.kubectl("patch", "--type=merge", "--patch", json.dumps({"metadata": {"finalizers": None}}))
    pod.wait_for_successor(before)
    assert pod.kubectl("exec", "--", "ls", "/work/drained").split() == ["go", "started"]


def test_a_renewed_secret_is_served_and_no_session_drops(pool):
    def served(pod):
        context = ssl.create_default_context(cafile="servers.crt")
        context.load_cert_chain("builder.crt", "builder.key")
        context.set_alpn_protocols(["h2"])
        with context.wrap_socket(socket.create_connection((pod.host, 7443)), server_hostname=pod.host) as connection:
            return connection.getpeercert(binary_form=True)

    with ThreadPoolExecutor() as threads, pool[0].session("everyday", empty_workspace=True) as session:
        call = threads.submit(session.bash, "touch started; until [ -e go ]; do sleep 0.1; done; echo finished")
        until(lambda: has_file(session, "started"), "the command")
        try:
            old = served(pool[0])
            shell("""issue palier servers -addext 'subjectAltName=DNS:*.palier.agents.svc,DNS:localhost'
                kubectl create secret tls palier-tls --cert palier.crt --key palier.key --dry-run=client -o yaml |
                    kubectl -n agents replace -f -""")
            new = ssl.PEM_cert_to_DER_cert(Path("palier.crt").read_text())
            assert new != old
            until(lambda: all(served(pod) == new for pod in pool), "the new certificate", seconds=60)
            assert not call.done()
        finally:
            session.write_file("go", "")
        assert call.result().stdout == "finished\n"
