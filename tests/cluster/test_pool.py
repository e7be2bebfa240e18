"""Clients at work on a pool of three pods."""

import datetime
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import REPOSITORY, SAMPLE, attempt, example, run, shell, until, upload_sample
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import palier


def test_the_manuals_first_session_is_undone_through_a_forwarded_port(pool):
    assert "hello from a pod" in run(sys.executable, "-c", example("Open a session", "python"))
    command = ["kubectl", "-n", "agents", "port-forward", "palier-0", "7443"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            assert "Forwarding" in forward.stdout.readline()
            assert "python3 hello.py" in shell(example("Open a session"))
        finally:
            forward.terminate()
    assert pool[0].kubectl("exec", "--", "ls", "/work/hello") == ""


def test_a_project_is_uploaded_tested_mended_with_approval_and_undone_on_three_pods_at_once(pool):
    def work(pod):
        with pod.session("everyday", "/work/shop") as tester, pod.session("deployer", "/work/shop") as mender:
            assert tester.bash("uname -n").stdout.strip() == pod.name
            upload_sample(tester)
            assert "FAIL: test_every_price_counts" in tester.bash("python3 -B -m unittest").stderr

            with pytest.raises(palier.NoApprover):
                mender.edit_file("prices.py", "prices[1:]", "prices")
            assert tester.download("prices.py") == (SAMPLE / "prices.py").read_bytes()

            def mend():
                try:
                    return mender.edit_file("prices.py", "prices[1:]", "prices")
                except palier.NoApprover:
                    return None

            approver = threads.submit(run, *pod.command("ada", "approve", "--plain"), input="y\n")
            edit = until(mend, "the approver")
            approver.result()
            assert tester.bash("python3 -B -m unittest").exit_code == 0
            (decision,) = [event for event in pod.log(call_id=edit.call_id) if event.kind == "decision"]
            assert decision.outcome == "allowed" and "ada" in decision.by

            with pod.session("everyday", "/work/shop", identity="ada") as operator:
                assert "+    return sum(prices)" in operator.diff(edit.call_id).diff
                operator.undo(edit.call_id)
            assert tester.download("prices.py") == (SAMPLE / "prices.py").read_bytes()
            assert "FAIL: test_every_price_counts" in tester.bash("python3 -B -m unittest").stderr
            return mender.id

    with ThreadPoolExecutor(6) as threads:
        sessions = list(threads.map(work, pool))
    for pod, own in zip(pool, sessions, strict=True):
        events = pod.log(workspace="/work/shop", agent="deployer")
        assert {event.session_id for event in events} == {own}
        assert "builder" in events[0].by + events[0].detail


def test_a_strangers_certificate_is_refused(pool):
    # The same names as a real agent's and its authority's, with other keys.
    shell("mkdir stranger; cd stranger; new agents -days 1; issue builder agents")
    for pod in pool:
        with pytest.raises(palier.DaemonError, match="no authority that it trusts"):
            pod.session("everyday", "/work/stranger", identity="stranger/builder").open()
        assert "stranger" not in pod.kubectl("exec", "--", "ls", "/work")


def test_an_expired_certificate_is_refused(pool):
    def issue(name, days_left):
        real = x509.load_pem_x509_certificate(Path("builder.crt").read_bytes())
        end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days_left)
        start = end - datetime.timedelta(30)
        draft = x509.CertificateBuilder(
            real.issuer, real.subject, real.public_key(), x509.random_serial_number(), start, end, list(real.extensions)
        )
        authority = serialization.load_pem_private_key(Path("agents.key").read_bytes(), None)
        Path(f"{name}.crt").write_bytes(draft.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        Path(f"{name}.key").write_bytes(Path("builder.key").read_bytes())
        return name

    for pod in pool:
        with pytest.raises(palier.DaemonError, match="has expired"):
            pod.session("everyday", "/work/expired", identity=issue("expired", -1)).open()
        assert "expired" not in pod.kubectl("exec", "--", "ls", "/work")
        with pod.session("everyday", empty_workspace=True, identity=issue("current", 1)) as session:
            assert session.bash("true").exit_code == 0


def test_an_agents_certificate_cannot_approve_undo_or_read_the_log(pool):
    pod = pool[0]
    with (
        pod.session("deployer", "/work/guarded", identity="ada", on_approval=lambda _: palier.Defer()) as asking,
        pod.session("everyday", "/work/guarded") as agent,
        ThreadPoolExecutor() as threads,
    ):
        written = agent.write_file("kept.txt", "kept")
        call = threads.submit(asking.bash, "touch approved.txt")
        (request,) = until(lambda: palier.pending_approvals(server=pod.server("ada")), "the prompt")
        try:
            for action in (
                lambda: palier.answer(request, True, server=pod.server("builder")),
                lambda: list(palier.read_log(server=pod.server("builder"))),
                lambda: agent.undo(written.call_id),
            ):
                with pytest.raises(palier.Refused, match="operator"):
                    action()
            assert pod.kubectl("exec", "--", "ls", "/work/guarded") == "kept.txt\n"
            assert pod.metric("palier_prompts_waiting") == 1
        finally:
            palier.answer(request, True, server=pod.server("ada"))
        assert call.result().exit_code == 0
        asking.undo(written.call_id)
        assert pod.kubectl("exec", "--", "ls", "/work/guarded") == "approved.txt\n"


def test_an_agents_certificate_does_not_reach_another_agents_session(pool):
    shell("issue rival agents")
    with pool[0].session("everyday", empty_workspace=True) as session:
        with palier.Session.attach(session.id, server=pool[0].server("builder")) as same:
            assert same.bash("true").exit_code == 0
        with pytest.raises(palier.NotFound):
            palier.Session.attach(session.id, server=pool[0].server("rival")).open()


def test_a_command_reaches_neither_the_key_nor_the_store_nor_the_daemons_ports(pool):
    pod = pool[0]
    files = ["/run/tls/tls.key", "/store/palier/audit.db", "/config/palier/config.toml"]
    with pod.session("everyday", empty_workspace=True) as session:
        for command, refusal in [
            *((f"wc -c {file}", "No such file") for file in files),
            (": < /dev/tcp/127.0.0.1/9464", "Connection refused"),
            (f": < /dev/tcp/{pool[1].describe()['status']['podIP']}/7443", "unreachable"),
        ]:
            pod.kubectl("exec", "--", "bash", "-c", command)
            assert refusal in session.bash(command).stderr


def test_pods_are_restricted_and_each_level_holds_in_them(pool):
    refused = attempt("kubectl", "-n", "agents", "run", "plain", f"--image={REPOSITORY}", "--dry-run=server")
    assert 'violates PodSecurity "restricted' in refused.stderr
    status = pool[0].kubectl("exec", "--", "cat", "/proc/1/status")
    for line in ("Uid:\t10001\t", "CapBnd:\t0000000000000000\n", "NoNewPrivs:\t1\n", "Seccomp:\t2\n"):
        assert line in status
    assert "serviceaccount" not in pool[0].kubectl("exec", "--", "cat", "/proc/1/mounts")
    doctor = json.loads(pool[0].kubectl("exec", "--", "palier", "doctor", "--json"))
    assert (doctor["ok"], doctor["isolation"]) == (True, "supervisor")


def test_calls_show_in_the_metrics_and_in_json_logs(pool):
    pod = pool[0]
    before = pod.metric("palier_calls_total", tool="bash", status="ok")
    with pod.session("everyday", empty_workspace=True) as session:
        calls = [session.bash("true").call_id for _ in range(3)]
        assert pod.metric("palier_sessions", level="destructive") == 1
    assert pod.metric("palier_calls_total", tool="bash", status="ok") == before + 3
    until(lambda: calls[-1] in pod.kubectl("logs"), "the call's line")
    assert all(isinstance(json.loads(line), dict) for line in pod.kubectl("logs").splitlines())
