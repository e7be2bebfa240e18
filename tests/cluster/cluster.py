"""What the tests do to the cluster. They run on its node, in a directory that holds the certificates."""

import json
import re
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import palier

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/palier"
REPOSITORY = "registry.example.com/palier"
SAMPLE = ROOT / "clients/python/tests/sample"


def attempt(*command, input=""):
    return subprocess.run(command, input=input, text=True, capture_output=True, timeout=400)


def run(*command, input=""):
    done = attempt(*command, input=input)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def kubectl(*arguments, namespace="agents", input=""):
    return run("kubectl", "--namespace", namespace, *arguments, input=input)


def install(release, **values):
    values = json.dumps({"image": {"repository": REPOSITORY}, **values})
    run("helm", "upgrade", "--install", release, CHART, "--namespace=agents", "--wait", "--values=-", input=values)


def example(heading, language="sh"):
    """The code under that heading of the manual."""
    section = (ROOT / "docs/kubernetes.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def shell(script):
    """Runs it with the manual's functions for certificates."""
    return run("bash", "-euc", example("Make certificates").split("\n\n")[0] + "\n" + script)


def give_certificate(release):
    """Makes the Secret RELEASE-tls."""
    shell(f"issue {release} servers -addext 'subjectAltName=DNS:*.{release}.agents.svc'")
    kubectl("create", "secret", "tls", f"{release}-tls", f"--cert={release}.crt", f"--key={release}.key")
    return {"secret": f"{release}-tls"}


def until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.25)
    return value


class Pod:
    def __init__(self, name, namespace="agents", host=None):
        self.name, self.namespace = name, namespace
        self.host = host or f"{name}.{name.rpartition('-')[0]}.{namespace}.svc"

    def kubectl(self, verb, *arguments):
        return kubectl(verb, f"pod/{self.name}", *arguments, namespace=self.namespace)

    def describe(self):
        return json.loads(self.kubectl("get", "--output=json", "--ignore-not-found") or "null")

    def server(self, identity):
        return palier.Server(
            f"{self.host}:7443", ca="servers.crt", certificate=f"{identity}.crt", key=f"{identity}.key"
        )

    def session(self, profile, workspace=None, identity="builder", **options):
        return palier.Session(profile, workspace, server=self.server(identity), **options)

    def command(self, identity, verb, *arguments):
        """The command line for `palier VERB` from outside this pod."""
        credentials = ["--ca=servers.crt", f"--certificate={identity}.crt", f"--key={identity}.key"]
        return ["palier", verb, f"--server={self.host}:7443", *credentials, *arguments]

    def log(self, **filters):
        return list(palier.read_log(server=self.server("ada"), **filters))

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://{self.host}:9464{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        lines = [line for line in self.get("/metrics")[1].splitlines() if re.match(name + "[{ ]", line)]
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(line.split()[-1]) for line in lines if all(label in line for label in wanted))

    def cgroup(self):
        container = self.describe()["status"]["containerStatuses"][0]["containerID"]
        return Path("/sys/fs/cgroup", container.removeprefix("containerd://"))

    def wait_for_successor(self, before):
        def is_ready():
            now = self.describe()
            is_new = now and now["metadata"]["uid"] != before["metadata"]["uid"]
            conditions = now["status"].get("conditions", []) if is_new else []
            return any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)

        until(is_ready, f"a new {self.name}")


def upload_sample(session):
    for file in SAMPLE.glob("*.py"):
        session.upload(file.name, file.read_bytes())
