"""A daemon that listens on the loopback, its certificates, and a relay that can cut its connections."""

import contextlib
import datetime
import ipaddress
import os
import socket
import subprocess
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import SHELL, World, eventually
from palier import Server

LOOPBACK = "127.0.0.1"
PEM = serialization.Encoding.PEM


def make_certificates(directory):
    """Writes NAME.crt and NAME.key for each authority and each party."""
    made, now = {}, datetime.datetime.now(datetime.UTC)

    def issue(name, authority=None, days=1):
        key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        made[name] = (key, subject)
        signer, issuer = made[authority or name]
        validity = (now - datetime.timedelta(2), now + datetime.timedelta(days))
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *validity)
        builder = builder.add_extension(x509.BasicConstraints(ca=not authority, path_length=None), critical=True)
        if name == "daemon":
            names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
            builder = builder.add_extension(names, critical=False)
        (directory / f"{name}.crt").write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(PEM))
        secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (directory / f"{name}.key").touch(0o600)
        (directory / f"{name}.key").write_bytes(secret)

    for authority in ("servers", "agents", "operators", "strangers"):
        issue(authority)
    for name in ("agent", "colleague"):
        issue(name, "agents")
    issue("expired", "agents", days=-1)
    issue("daemon", "servers")
    issue("operator", "operators")
    issue("stranger", "strangers")


class Relay:
    def __init__(self, target):
        self._target, self._sockets, self._lock = target, [], threading.Lock()
        self._listener = socket.create_server((LOOPBACK, 0))
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self._is_down = False
        self.drops_replies = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                with self._lock:
                    try:
                        if self._is_down:
                            raise ConnectionError
                        far = socket.create_connection(self._target)
                    except OSError:
                        near.close()
                        continue
                    self._sockets += [near, far]
                for arguments in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    def _copy(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if not (is_reply and self.drops_replies):
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def outage(self):
        """Cuts every connection, and takes no new one until the block ends."""
        with self._lock:
            self._is_down = True
            while self._sockets:
                with contextlib.suppress(OSError), self._sockets.pop() as end:
                    end.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._is_down = self.drops_replies = False

    def close(self):
        with self.outage(), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)


class RemoteDaemon(World):
    """It has a home of its own, and clients reach it through `relay`."""

    def __init__(self, root):
        super().__init__(root)
        self.config = self.home / ".config/palier"
        self.write(self.config / "agents/shell.toml", SHELL)
        make_certificates(self.config)
        with socket.create_server((LOOPBACK, 0)) as free:
            self._address = free.getsockname()
        listen = f"""
            [listen]
            address = "{LOOPBACK}:{self._address[1]}"
            certificate = "{self.config}/daemon.crt"
            key = "{self.config}/daemon.key"
            client_ca = "{self.config}/agents.crt"
            operator_ca = "{self.config}/operators.crt"
            workspaces = ["{self.workspace}"]
        """
        self.write(self.config / "config.toml", listen)
        self.relay = Relay(self._address)
        self.process = None

    def server(self, name="agent", ca="servers"):
        files = {"certificate": self.config / f"{name}.crt", "key": self.config / f"{name}.key"}
        return Server(self.relay.address, ca=self.config / f"{ca}.crt", **files)

    def export(self, monkeypatch, name="agent"):
        server = self.server(name)
        monkeypatch.setenv("PALIER_SERVER", server.address)
        for setting in ("ca", "certificate", "key"):
            monkeypatch.setenv(f"PALIER_{setting.upper()}", str(getattr(server, setting)))

    def start(self, **variables):
        environment = {"PATH": os.environ["PATH"], "HOME": self.home, "XDG_RUNTIME_DIR": self.runtime.parent}
        self.process = subprocess.Popen(["palier", "serve"], env=environment | variables, stdin=subprocess.DEVNULL)
        eventually(self._listens)

    def _listens(self):
        assert self.process.poll() is None, "the daemon did not start"
        with socket.socket() as probe:
            return probe.connect_ex(self._address) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.relay.close()
        if self.process:
            self.process.terminate()
            self.process.wait()
