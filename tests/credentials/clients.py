#!/usr/bin/python3
"""Usage: clients.py PALIER_BINARY TOOLS_DIR [TEST ...]. Real clients use credentials that they never see.

Run it with Debian's Python, as an ordinary user with a scratch HOME and XDG_RUNTIME_DIR, and with cargo on PATH.
TOOLS_DIR is where `make e2e` installs, or what its `toolchains` link leads to.

Commands reach the servers in two ways: on forwarded `localhost` ports, and by names under `.test`, which a proxy of the
test's own carries to the same ports.
"""

import contextlib
import hashlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from urllib.parse import urlsplit

from server import Request
from service import WHEEL, echo_of, token_of
from world import OPTIONS, Session, World, output

CURL = f"curl {OPTIONS}"
BEARER = '-H "Authorization: Bearer $SERVICE_TOKEN"'
VERSIONS = {"1.1": "--http1.1", "2": "--http2"}

world: World
# Has the credential `service` for `world.hosts`, and other.service.test as a host without one.
session: Session
placeholder: str


class Case(unittest.TestCase):
    def assert_served(self, within: Session, arguments: str) -> Request:
        with world.watch() as seen:
            self.assertEqual(within.fetch(arguments), (200, "hello\n"))
        self.assertEqual(len(seen), 1)
        return seen[0]

    def assert_unchanged(self, within: Session, arguments: str, placeholder: str) -> None:
        """The request arrives with `placeholder`, which the service does not accept."""
        with world.watch() as seen:
            self.assertEqual(within.fetch(arguments), (401, "unauthorized\n"))
        self.assertEqual([token_of(request) for request in seen], [placeholder])
        self.assertFalse(world.leaks(repr(seen).encode()))

    def assert_refused(self, within: Session, status: int, *each: str) -> None:
        """Palier answers each request itself, and none reaches the service."""
        with world.watch() as seen:
            answers = within.fetch_each(*each)
        for arguments, (got, body) in zip(each, answers, strict=True):
            self.assertEqual((got, body[:7]), (status, "palier:"), f"{arguments}: {body}")
        self.assertEqual(seen, [])


class Clients(Case):
    def check(self, script: str, last: str) -> None:
        """On both routes, `script` gets 401 with another token. With the placeholder it fetches `last`."""
        for origin in world.secure:
            with self.subTest(origin):
                start = f"cd $(mktemp -d -p .); url={origin} host={origin.removeprefix('https://')}"
                with world.watch() as seen:
                    result = session.run(f"{start}; SERVICE_TOKEN=wrong\n{script}")
                self.assertNotEqual(result.returncode, 0)
                self.assertEqual({request.status for request in seen}, {401}, result.stderr)
                with world.watch() as seen:
                    self.assertEqual(session.sh(f"{start}\n{script}"), "hello\n")
                self.assertIn((last, 200), [(request.target, request.status) for request in seen])

    def test_curl(self) -> None:
        self.check(f"{CURL} --fail {BEARER} $url/hello", "/hello")

    def test_gh(self) -> None:
        script = """export GH_HOST=$host GH_ENTERPRISE_TOKEN=$SERVICE_TOKEN GH_NO_UPDATE_NOTIFIER=1
            gh api user > user.json
            gh api graphql -f query='{ viewer { login } }' --jq .data.viewer.login"""
        self.check(script, "/api/graphql")

    def test_pip(self) -> None:
        script = """export PIP_INDEX_URL=https://__token__:$SERVICE_TOKEN@$host/simple/
            /usr/bin/python3 -m pip install -q --no-input --no-cache-dir --disable-pip-version-check -t lib greet
            /usr/bin/python3 lib/greet.py"""
        self.check(script, f"/files/{WHEEL}")

    def test_uv(self) -> None:
        script = """export UV_DEFAULT_INDEX=https://__token__:$SERVICE_TOKEN@$host/simple/
            uv pip install -q --no-cache --python /usr/bin/python3 --target lib greet
            /usr/bin/python3 lib/greet.py"""
        self.check(script, f"/files/{WHEEL}")

    def test_npm(self) -> None:
        script = """echo '{}' > package.json
            echo "//$host/npm/:_authToken=\\${SERVICE_TOKEN}" > npmrc
            printf '%s\\n' registry=$url/npm/ cache=cache audit=false update-notifier=false fetch-retries=0 >> npmrc
            npm install --userconfig npmrc greet >&2
            node node_modules/greet"""
        self.check(script, "/npm/greet.tgz")

    def test_cargo(self) -> None:
        script = """export CARGO_REGISTRIES_OWN_INDEX=sparse+$url/cargo/ CARGO_REGISTRIES_OWN_TOKEN=$SERVICE_TOKEN
            export CARGO_REGISTRIES_OWN_CREDENTIAL_PROVIDER=cargo:token
            mkdir src; touch src/lib.rs
            echo 'package = { name = "app", edition = "2021" }' > Cargo.toml
            echo 'dependencies.greet = { version = "1", registry = "own" }' >> Cargo.toml
            cargo vendor >&2
            cut -c4- vendor/greet/src/lib.rs"""
        self.check(script, "/files/greet.crate")

    @unittest.skipUnless(shutil.which("javac"), "there is no JDK")
    def test_java(self) -> None:
        session.sh("javac -J-XX:TieredStopAtLevel=1 -d classes Fetch.java")
        # Palier names its proxy and its trust store in the options for Maven and Gradle.
        self.check("java $MAVEN_OPTS -XX:TieredStopAtLevel=1 -cp ../classes Fetch $url/hello", "/hello")

    def test_git_clones_and_pushes_with_no_configuration(self) -> None:
        for index, (origin, version) in enumerate([(world.named, "2"), (world.local, "1.1")]):
            with self.subTest(origin=origin, version=version):
                name = f"repository{index}"
                remote = ["git", "-C", str(world.service.repositories / name)]
                subprocess.run(["git", "init", "-q", "--bare", "-b", "main", remote[-1]], check=True)
                git = f"git -c user.name=Test -c user.email=test@example.com -c http.version=HTTP/{version}"
                url = f"{origin}/git/{name}"

                session.sh(f"{git} clone -q {url} {name}")
                # Past 1 MiB, git first sends a probe, and then a body of unknown length.
                commit = "head -c 1500000 /dev/urandom > data; git add data"
                head = session.sh(f"cd {name}; {commit}; {git} commit -qm data; git rev-parse HEAD")
                for action in (f"clone {url} refused", f"-C {name} push origin HEAD:main"):
                    with world.watch() as seen:
                        result = session.run(f"GIT_TERMINAL_PROMPT=0 {git} -c credential.helper= {action}")
                    self.assertIn("terminal prompts disabled", result.stderr)
                    self.assertEqual({request.status for request in seen}, {401})
                self.assertEqual(subprocess.check_output([*remote, "for-each-ref"]), b"")

                with world.watch() as seen:
                    session.sh(f"{git} -C {name} push -q origin HEAD:main")
                self.assertGreater(len(seen[-1].body), 1 << 20)
                self.assertEqual(subprocess.check_output([*remote, "rev-parse", "main"], text=True), head)
                session.sh(f"{git} clone -q {url} {name}-again; cmp {name}/data {name}-again/data")


class Requests(Case):
    def test_the_value_replaces_the_placeholder_in_each_way_of_sending_a_token(self) -> None:
        ways = [BEARER, '-H "X-Api-Key: $SERVICE_TOKEN"', '-u "me:$SERVICE_TOKEN"', '-u "$SERVICE_TOKEN:"']
        for origin in world.origins:
            for flag in VERSIONS.values() if origin in world.secure else [""]:
                with self.subTest(origin=origin, flag=flag):
                    with world.watch() as seen:
                        got = session.sh("\n".join(f"{CURL} {flag} {way} {origin}/hello" for way in ways))
                    self.assertEqual(got, "hello\n" * len(ways))
                    self.assertEqual([token_of(request) for request in seen], [world.token] * len(ways))

    def test_http2_is_spoken_on_both_sides(self) -> None:
        for origin in world.secure:
            with self.subTest(origin):
                with world.watch() as seen:
                    self.assertEqual(session.sh(f"{CURL} {BEARER} -w '%{{http_version}}' {origin}/hello"), "hello\n2")
                self.assertEqual([request.version for request in seen], ["2"])

    def test_a_server_without_http2_serves_a_client_that_offers_it(self) -> None:
        self.assertEqual(self.assert_served(session, f"{BEARER} https://http1.service.test/hello").version, "1.1")

    def test_localhost_is_also_reached_by_address_and_through_the_proxy(self) -> None:
        for origin in (world.local, world.plain):
            with self.subTest(origin):
                self.assert_served(session, f"{BEARER} {origin.replace('localhost', '127.0.0.1')}/hello")
                self.assert_served(session, f"{BEARER} --noproxy '' {origin}/hello")

    def test_a_request_without_the_placeholder_gets_no_credential(self) -> None:
        for origin in world.origins:
            with self.subTest(origin):
                self.assert_unchanged(session, f"{origin}/hello", "")

    def test_what_a_server_may_publish_keeps_the_placeholder(self) -> None:
        names = ["content-type", "user-agent", "x-amz-meta-key"]
        arguments = BEARER + "".join(f' -H "{name}: $SERVICE_TOKEN"' for name in names)
        for origin in world.origins:
            with self.subTest(origin):
                request = self.assert_served(session, f"{arguments} -d $SERVICE_TOKEN {origin}/hello?$SERVICE_TOKEN")
                self.assertEqual([request.headers[name] for name in names], [placeholder] * len(names))
                self.assertEqual((request.target, request.body), (f"/hello?{placeholder}", placeholder.encode()))

    def test_plain_http_to_a_name_keeps_the_placeholder(self) -> None:
        self.assert_unchanged(session, f"{BEARER} http://api.service.test/hello", placeholder)
        self.assert_unchanged(session, f"{BEARER} --proxytunnel http://api.service.test/hello", placeholder)

    def test_tls_is_opened_only_for_the_credentials_hosts(self) -> None:
        self.assert_unchanged(session, f"{BEARER} {world.other}/hello", placeholder)
        issuer = f"{CURL} -v -o /dev/null {{}}/hello 2>&1 | grep issuer:"
        self.assertIn("trusted test CA", session.sh(issuer.format(world.other)))
        self.assertNotIn("trusted test CA", session.sh(issuer.format(world.named)))

    def test_the_placeholder_is_worth_nothing_in_another_session(self) -> None:
        without = world.open("without", world.hosts)
        self.assertEqual(without.sh("echo ${SERVICE_TOKEN-unset}"), "unset\n")
        for origin in world.origins:
            with self.subTest(origin):
                self.assert_unchanged(without, f"-H 'Authorization: Bearer {placeholder}' {origin}/hello", placeholder)

    def test_each_source_gives_its_value_to_its_own_hosts(self) -> None:
        for name in ("file", "command"):
            (world.root / name).write_text(world.tokens[name] + "\n")
        both = world.open(
            "sources",
            [],
            first={"file": str(world.root / "file"), "hosts": ["api.service.test"]},
            second={"command": ["cat", str(world.root / "command")], "env": "KEY", "hosts": ["other.service.test"]},
        )
        first, second = '-H "X-Api-Key: $FIRST_TOKEN"', '-H "X-Api-Key: $KEY"'
        self.assertEqual(token_of(self.assert_served(both, f"{first} {world.named}/hello")), world.tokens["file"])
        self.assertEqual(token_of(self.assert_served(both, f"{second} {world.other}/hello")), world.tokens["command"])
        self.assert_unchanged(both, f"{first} {world.other}/hello", both.placeholder("FIRST_TOKEN"))
        self.assert_unchanged(both, f"{second} {world.named}/hello", both.placeholder("KEY"))


class Refusals(Case):
    def test_a_host_header_must_name_the_tunnels_host(self) -> None:
        for origin in world.origins:
            for flag in VERSIONS.values() if origin in world.secure else [""]:
                # One host has no credential, and the other has the same one.
                own = urlsplit(origin).hostname
                hosts = ["other.service.test", "http1.service.test", f"{own}:1", f"{own}:99999"]
                with self.subTest(origin=origin, flag=flag):
                    self.assert_refused(session, 421, *(f"{flag} {BEARER} -H Host:{it} {origin}/hello" for it in hosts))

    def test_the_sni_must_name_the_tunnels_host(self) -> None:
        # With -k, a failed handshake is not the client's own doing.
        arguments = f"-k {BEARER} -H 'Host: api.service.test' --connect-to ::api.service.test:443"
        self.assert_served(session, f"{arguments} {world.named}/hello")
        with world.watch() as seen:
            result = session.run(f"{CURL} {arguments} {world.other}/hello")
        self.assertEqual((result.returncode, seen), (35, []), result.stderr)

    def test_the_servers_certificate_must_verify(self) -> None:
        unchecked = world.open("unchecked", world.hosts)
        for origin in ("https://untrusted.service.test", "https://misnamed.test", world.untrusted):
            with self.subTest(origin):
                self.assertEqual(unchecked.fetch(f"-k {origin}/hello")[0], 401)
                self.assert_refused(session, 502, f"-k {BEARER} {origin}/hello")

    def test_methods_and_paths_narrow_a_credential(self) -> None:
        narrow = world.open("narrow", [], service=world.credential | {"methods": ["GET"], "paths": ["/issues/*"]})
        paths = ["admin", "issues", "admin?/issues/1", "issues/../admin", "issues/%2e%2e/admin", "issues/.%2E/admin"]
        paths += ["issues/..%2fadmin", "issues/..%5cadmin", "issues/..;/admin"]
        overrides = ["X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"]
        for origin, flag in [(world.named, "--http2"), (world.local, "--http1.1"), (world.plain, "")]:
            common = f"{flag} --path-as-is {BEARER}"
            self.assert_served(narrow, f"{common} '{origin}/issues/1/comments?page=2'")
            refused = [f"'{origin}/{path}'" for path in paths] + [f"-X DELETE {origin}/issues/1"]
            refused += [f"-H '{name}: DELETE' {origin}/issues/1" for name in overrides]
            refused = [f"{common} {arguments}" for arguments in refused]
            with self.subTest(origin):
                self.assertEqual(session.fetch_each(*refused), [(200, "hello\n")] * len(refused))
                self.assert_refused(narrow, 403, *refused)

    def test_a_subagent_has_no_more_than_its_parent(self) -> None:
        parent = world.open("parent", [], service=world.credential | {"methods": ["GET"]})
        wider = world.credential | {"methods": ["GET", "DELETE"], "hosts": [*world.hosts, "other.service.test"]}
        child = world.open("child", [], "--parent", parent.id, service=wider)
        self.assert_served(child, f"{BEARER} {world.named}/hello")
        self.assert_refused(child, 403, f"{BEARER} -X DELETE {world.named}/hello")
        with world.watch() as seen:
            result = child.run(f"{CURL} {BEARER} {world.other}/hello")
        self.assertIn("403", result.stderr)
        self.assertEqual(seen, [])


class Responses(Case):
    def test_an_echoed_value_comes_back_as_asterisks(self) -> None:
        places = ["header", "body", "gzip", "trailer", "chunks"]
        routes = [(origin, flag) for origin in world.secure for flag in VERSIONS.values()] + [(world.plain, "")]
        for origin, flag in routes:
            for form in ("raw", "base64", "percent"):
                with self.subTest(origin=origin, flag=flag, form=form):
                    urls = f"'{origin}/echo/{form}/{{{','.join(places)}}}'"
                    with world.watch() as seen:
                        got = session.sh(f"{CURL} {flag} {BEARER} -H 'TE: trailers' --compressed -D - {urls}")
                    self.assertEqual([request.status for request in seen], [200] * len(places))
                    # Base64's last letter also depends on what follows the value, so it stays, with the padding.
                    echo = echo_of(seen[0], form)
                    kept = echo[-2:] if form == "base64" else ""
                    self.assertEqual(re.findall("<(.*?)>", got), [kept.rjust(len(echo), "*")] * len(places))

    def test_an_echoed_basic_header_does_not_hold_the_value(self) -> None:
        # The length of the user's name decides where the value starts within a group of base64.
        for user in ("a", "ab", "abc"):
            with self.subTest(user):
                with world.watch() as seen:
                    got = session.sh(f"{CURL} -u {user}:$SERVICE_TOKEN {world.named}/echo/header/body")
                self.assertEqual(len(got), len(echo_of(seen[0], "header")) + 2)
                self.assertGreaterEqual(got.count("*"), len(world.token) * 4 // 3 - 2, got)

    def in_two_parts(self, kind: str, expected: str) -> None:
        """The service sends its second part only after the client has read a line. `expected` is a pattern."""
        routes = [(origin, flag) for origin in world.secure for flag in VERSIONS.values()] + [(world.plain, "")]
        for origin, flag in routes:
            with self.subTest(origin=origin, flag=flag):
                curl, name = f"{CURL} {flag} {BEARER}", secrets.token_hex(4)
                reader = f'read -r line; echo "$line"; {curl} {origin}/release/{name}; cat'
                self.assertRegex(session.sh(f"{curl} -N {origin}/{kind}/{name} | {{ {reader}; }}"), f"^{expected}$")

    def test_events_arrive_as_they_are_sent(self) -> None:
        self.in_two_parts("events", "data: first\n\ndata: second\n\n")

    def test_the_rest_of_a_value_is_taken_out_after_a_pause(self) -> None:
        # Its start is held back only for a moment, which a busy machine can outlast.
        self.in_two_parts("halves", rf"first\n<.{{15}}\*{{{len(world.token) - 15}}}>")

    def test_an_archive_that_is_labelled_as_compressed_keeps_its_bytes(self) -> None:
        got = session.sh(f"{CURL} {BEARER} {world.named}/archive | sha256sum")
        self.assertEqual(got[:64], hashlib.sha256(world.service.files["greet.tgz"]).hexdigest())

    def test_large_bodies_pass_intact_both_ways(self) -> None:
        digest = hashlib.sha256(world.service.large).hexdigest()
        for origin, flag in [(world.named, "--http2"), (world.local, "--http1.1"), (world.plain, "")]:
            with self.subTest(origin):
                got = session.sh(f"{CURL} {flag} {BEARER} {origin}/files/large | tee large | sha256sum")
                self.assertEqual(got[:64], digest)
                request = self.assert_served(session, f"{flag} {BEARER} -T large {origin}/hello")
                self.assertEqual(hashlib.sha256(request.body).hexdigest(), digest)

    def test_a_redirect_goes_to_the_client(self) -> None:
        for origin in world.origins:
            with self.subTest(origin):
                arguments = f"{BEARER} {origin}/redirect?to={world.other}/hello"
                with world.watch() as seen:
                    got = session.sh(f"{CURL} -w '%{{http_code}} %{{redirect_url}}' {arguments}")
                self.assertEqual((got, len(seen)), (f"302 {world.other}/hello", 1))
                with world.watch() as seen:
                    self.assertEqual(session.fetch(f"--location-trusted {arguments}")[0], 401)
                self.assertEqual([token_of(request) for request in seen], [world.token, placeholder])

    def test_a_websocket_carries_messages_both_ways(self) -> None:
        for origin in world.origins:
            with self.subTest(origin):
                client = f"/usr/bin/python3 websocket.py {origin}/socket"
                self.assertIn("status 401\n", session.run(f"{client} wrong").stderr)
                self.assertEqual(session.sh(f"{client} $SERVICE_TOKEN"), "HELLO\n")


class Traces(Case):
    def test_the_log_has_each_use_and_each_refusal(self) -> None:
        logged = world.open("logged", [], service=world.credential | {"methods": ["GET"]})
        # Two requests on one connection.
        self.assertEqual(logged.sh(f"{CURL} {BEARER} {world.named}/issues/1 {world.named}/issues/2"), "hello\n" * 2)
        self.assert_served(logged, f"{BEARER} {world.plain}/issues/3")
        self.assert_refused(logged, 403, f"{BEARER} -X DELETE {world.named}/issues/4")
        uses = logged.uses()
        self.assertEqual([event["outcome"] for event in uses], ["allowed"] * 3 + ["denied"])
        for number, event in enumerate(uses, 1):
            self.assertIn(f"/issues/{number}", json.dumps(event))

    def test_a_command_has_the_value_in_no_variable_process_or_file(self) -> None:
        self.assert_served(session, f"{BEARER} {world.named}/hello")
        # `run` checks the output. The `palier run` that starts this script has the value in its own environment.
        script = """env
            for process in /proc/[0-9]*; do [ ! -O $process ] || cat $process/{environ,cmdline} || true; done
            cat "$SSL_CERT_FILE"; git config --list
            printf 'url=https://api.service.test\\n' | git credential fill"""
        got = session.sh(script)
        self.assertIn(f"SERVICE_TOKEN={placeholder}\n", got)
        self.assertIn(f"SAME_TOKEN={placeholder}\n", got)
        self.assertIn(f"password={placeholder}\n", got)
        self.assertIn("PATH=", got.partition("\0")[2])
        self.assertNotIn("PRIVATE KEY", got)

    def test_nothing_that_palier_keeps_has_the_value(self) -> None:
        self.assert_served(session, f"{BEARER} {world.named}/hello")
        self.assertTrue(session.uses())
        self.assertFalse(world.leaks(output(world.palier("log", "--json")).encode()))
        places = [Path.home() / ".local", Path.home() / ".cache", Path(os.environ["XDG_RUNTIME_DIR"]), world.workspace]
        files = [Path(parent, name) for place in places for parent, _, names in os.walk(place) for name in names]
        self.assertIn("audit.db", [file.name for file in files])
        for file in files:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if file.is_file() and not file.is_symlink():
                    data = file.read_bytes()
                    self.assertFalse(world.leaks(data) or b"PRIVATE KEY-----" in data, file)


def main() -> bool:
    global world, session, placeholder
    binary, tools, *tests = sys.argv[1:]
    with tempfile.TemporaryDirectory(prefix="credentials-", dir=Path.home()) as root:
        world = World(Path(binary).resolve(), Path(tools), Path(root))
        with contextlib.closing(world):
            session = world.open("credentials", ["other.service.test"], service=world.credential)
            placeholder = session.placeholder()
            return unittest.main(argv=[sys.argv[0], *tests], exit=False).result.wasSuccessful()


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
