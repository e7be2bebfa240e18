"""The sidecar, the throwaway pod, agent-sandbox's template, and the chart's values."""

import json
import os
import queue
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import yaml
from cluster import (
    CHART,
    REPOSITORY,
    ROOT,
    Pod,
    attempt,
    example,
    give_certificate,
    install,
    kubectl,
    run,
    shell,
    until,
)

import palier


@pytest.fixture(autouse=True)
def uninstall():
    """The node has room for few pods besides the pool."""
    yield
    run("helm", "uninstall", "--namespace=agents", "--ignore-not-found", "coder", "scratch", "tuned")


def test_an_agents_container_works_through_its_sidecar_and_is_no_operator(pool):
    shell(example("A sidecar"))
    pod = Pod("coder-0")
    until(lambda: "Initialized empty Git repository in /work/app" in pod.kubectl("logs", "-c", "agent"), "the agent")
    assert pod.describe()["status"]["containerStatuses"][0]["restartCount"] == 0

    def inside(container, *command):
        return attempt("kubectl", "-n", "agents", "exec", pod.name, "-c", container, "--", *command)

    for path in ("/run/tls/tls.key", "/run/sockets/palier/operator@palier.sock", "/store/palier", "/work/app"):
        assert inside("palier", "ls", path).returncode == 0
        assert "No such file" in inside("agent", "ls", path).stderr
    refused = inside("agent", "palier", "undo", "-C", "/work/app")
    assert refused.returncode == 1 and "operator" in refused.stderr
    assert inside("palier", "ls", "-A", "/work/app").stdout == ".git\n"
    assert inside("palier", "palier", "undo", "-C", "/work/app").returncode == 0
    assert inside("palier", "ls", "-A", "/work/app").stdout == ""


def test_only_a_throwaway_pod_allows_yolo_and_nothing_of_it_lasts(pool):
    with pytest.raises(palier.Refused, match="container"):
        pool[0].session("ci-pipeline", empty_workspace=True).open()

    shell(example("A throwaway pod for yolo"))
    pod = Pod("scratch-0")
    before = pod.describe()
    with pod.session("ci-pipeline", "/work/job") as session:
        assert session.info.level == "yolo"
        assert session.bash("touch inside ../outside").exit_code == 0
        # As the manual warns.
        assert session.bash("cat /run/tls/tls.key").stdout == Path("scratch.key").read_text()
    assert pod.kubectl("exec", "--", "ls", "/work").split() == ["job", "outside"]
    pod.kubectl("delete", "--wait=false")
    pod.wait_for_successor(before)
    assert pod.kubectl("exec", "--", "ls", "/work") == "" and pod.log(workspace="/work/job") == []


@pytest.fixture
def collector():
    """Takes OTLP on the node, and gives its address and the requests as bytes."""
    requests = queue.Queue()
    export = grpc.unary_unary_rpc_method_handler(lambda request, _: requests.put(request) or b"")
    service = grpc.method_handlers_generic_handler(
        "opentelemetry.proto.collector.trace.v1.TraceService", {"Export": export}
    )
    server, address = grpc.server(ThreadPoolExecutor(), [service]), socket.gethostbyname("node")
    port = server.add_insecure_port(f"{address}:0")
    server.start()
    yield f"http://{address}:{port}", requests
    server.stop(None)


def test_values_set_profiles_limits_and_tracing(pool, collector):
    endpoint, exported = collector
    values = {
        "tls": {**give_certificate("tuned"), "operators": False},
        "profiles": {"reader": 'safety = "safe"'},
        "allowedProfiles": ["reader"],
        "config": 'session_idle_timeout = "7m"',
        "limits": {"sessions": 1},
        "otlp": {"endpoint": endpoint},
    }
    install("tuned", **values)
    pod, trace = Pod("tuned-0"), secrets.token_bytes(16)
    with pytest.raises(palier.Refused, match="can name one of: reader"):
        pod.session("everyday", "/work/a").open()
    with pytest.raises(palier.DaemonError, match="no authority that it trusts"):
        pod.session("reader", "/work/a", identity="ada").open()
    with pod.session("reader", "/work/a") as session:
        assert (session.info.level, session.info.idle_timeout_seconds) == ("safe", 420)
        with pytest.raises(palier.LimitExceeded):
            pod.session("reader", "/work/a").open()
        with palier.trace(f"00-{trace.hex()}-{secrets.token_hex(8)}-01"):
            session.list_dir()
        until(lambda: trace in exported.get(timeout=60), "the span")

        install("tuned", **values | {"profiles": {"reader": 'safety = "neutral"'}})
        until(lambda: "neutral" in pod.kubectl("exec", "--", "palier", "profile", "show", "reader"), "the new profile")
        assert session.list_dir().entries == []
    with pod.session("reader", "/work/a") as session:
        assert session.info.level == "neutral"


def render(*settings):
    return attempt(
        "helm", "template", "a", CHART, f"--set=image.repository={REPOSITORY}", *(f"--set={one}" for one in settings)
    )


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("throwaway=no", "throwaway"),
        ("networkPolicy.client={}", "client"),
        ("limits.sessions=0", "sessions"),
        ("image.repository=", "repository"),
        ("agent.container.image=mine", "agent.secret"),
    ],
)
def test_a_mistaken_value_is_refused_by_name(setting, named):
    refused = render(setting)
    assert refused.returncode == 1 and named in refused.stderr


def test_the_network_policy_admits_only_those_that_are_named():
    def ingress(*settings):
        (policy,) = [one for one in yaml.safe_load_all(render(*settings).stdout) if one["kind"] == "NetworkPolicy"]
        assert policy["spec"]["policyTypes"] == ["Ingress", "Egress"]
        return {rule["ports"][0]["port"]: rule["from"] for rule in policy["spec"]["ingress"] or []}

    assert ingress() == {7443: [{"podSelector": {"matchLabels": {"palier-client": "true"}}}]}
    assert ingress("networkPolicy.clients=null") == {}
    scraper = "networkPolicy.scrapers[0].podSelector.matchLabels.app=prometheus"
    assert ingress(scraper)[9464] == [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]


@pytest.mark.skipif("PALIER_TEST_SANDBOX_CRDS" not in os.environ, reason="PALIER_TEST_SANDBOX_CRDS is not set")
def test_the_sandbox_template_fits_agent_sandboxs_crds_and_its_pod_serves(pool):
    def create(*items):
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        return attempt("kubectl", "-n", "sandboxes", "create", "--filename=-", input=manifest)

    kubectl("create", "--filename", os.environ["PALIER_TEST_SANDBOX_CRDS"])
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    shell(example("agent-sandbox"))
    _, template, _ = yaml.safe_load_all((ROOT / "deploy/agent-sandbox/template.yaml").read_text())
    misspelt = {**template, "metadata": {"name": "misspelt"}, "spec": {**template["spec"], "servise": True}}
    assert 'unknown field "servise"' in create(misspelt).stderr

    # What the controller would make of the template, as the API server has kept it.
    spec = json.loads(kubectl("get", "sandboxtemplate/palier", "--output=json", namespace="sandboxes"))["spec"]
    pod, claims = spec["podTemplate"], spec["volumeClaimTemplates"]
    for name in (claim["metadata"]["name"] for claim in claims):
        pod["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    service = {"clusterIP": "None", "selector": pod["metadata"]["labels"]}
    made = create(
        *({"apiVersion": "v1", "kind": "PersistentVolumeClaim", **claim} for claim in claims),
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "one"}, "spec": service},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {**pod["metadata"], "name": "one"}, "spec": pod["spec"]},
    )
    assert made.returncode == 0, made.stderr
    sandbox = Pod("one", "sandboxes", host="one.sandboxes.svc")
    sandbox.kubectl("wait", "--for=condition=Ready", "--timeout=120s")
    until(lambda: attempt("getent", "hosts", sandbox.host).stdout, "its name")
    with sandbox.session("everyday", "/work/task") as session:
        assert session.bash("uname -n").stdout == "one\n"
    sandbox.kubectl("delete", "--wait=false")
