import json
import os
from pathlib import Path

import pytest
from cluster import ROOT, Pod, attempt, example, kubectl, run, shell

FIGURES = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def disks(tmp_path_factory):
    """Stands in for a provisioner. These are `local` volumes, since kubelet applies no fsGroup to a hostPath."""
    items = [
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
    ]
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]}]}
    for _ in range(20):
        directory = tmp_path_factory.mktemp("disk")
        directory.chmod(0o755)
        spec = {
            "capacity": {"storage": "20Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            "local": {"path": str(directory)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        }
        items.append(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": directory.name}, "spec": spec}
        )
    kubectl("create", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


@pytest.fixture(scope="session")
def pool(disks, tmp_path_factory):
    """The manual's three pods. Its certificates are in the current directory from here on."""
    os.chdir(tmp_path_factory.mktemp("certificates"))
    Path("deploy").symlink_to(ROOT / "deploy")
    run("bash", "-euc", example("Make certificates"))
    shell(example("Install"))
    return [Pod(f"palier-{number}") for number in range(3)]


@pytest.fixture
def figures(request):
    """Lines to print after the tests."""
    return request.config.stash.setdefault(FIGURES, [])


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(FIGURES, None):
        terminalreporter.section("one pod")
        terminalreporter.write_line("\n".join(lines))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Adds the cluster's state to a failure, since the cluster is gone by the time that anyone reads it."""
    report = yield
    if report.failed:
        for command in (
            "get pods --all-namespaces",
            "events --all-namespaces --types=Warning",
            "logs --namespace=agents --selector=app.kubernetes.io/name=palier --all-containers --prefix --tail=5",
        ):
            report.sections.append((f"kubectl {command}", attempt("kubectl", *command.split()).stdout))
    return report
