"""A remote daemon's address, the credentials for it, and what is wrong with them."""

import dataclasses
import os
import re
import socket
import ssl
from pathlib import Path
from typing import NoReturn

from palier._wire import StrPath
from palier.errors import InvalidRequest

VARIABLES = {"address": "PALIER_SERVER", "ca": "PALIER_CA", "certificate": "PALIER_CERTIFICATE", "key": "PALIER_KEY"}
ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII)
DIAGNOSIS_SECONDS = 3
REFUSED = "it refused the certificate"


@dataclasses.dataclass(frozen=True)
class Server:
    """A remote daemon. Each setting that is left out comes from its variable."""

    address: str | None = None
    """`host:port`. Default: `PALIER_SERVER`."""
    _: dataclasses.KW_ONLY
    ca: StrPath | None = None
    """The PEM file of the authority that signed the daemon's certificate. Default: `PALIER_CA`."""
    certificate: StrPath | None = None
    """The PEM file of this client's certificate. Default: `PALIER_CERTIFICATE`."""
    key: StrPath | None = None
    """The PEM file of its key. Default: `PALIER_KEY`."""


@dataclasses.dataclass(frozen=True)
class Remote:
    """A `Server` with all of its settings."""

    address: str
    host: str
    port: int
    ca: Path
    certificate: Path
    key: Path

    def read_credentials(self) -> tuple[bytes, bytes, bytes]:
        """The authority, the key and the certificate. They are checked here, since gRPC only logs what is wrong."""
        ca, key, certificate = (self._read(name) for name in ("ca", "key", "certificate"))
        self._context()
        return ca, key, certificate

    def _read(self, name: str) -> bytes:
        path: Path = getattr(self, name)
        try:
            return path.read_bytes()
        except OSError as error:
            raise InvalidRequest(f"cannot read {path}, given as {_setting(name)}: {error.strerror}") from None

    def _context(self) -> ssl.SSLContext:
        # Without this, OpenSSL would ask on the terminal.
        def password() -> NoReturn:
            raise InvalidRequest(f"{self.key}, given as {_setting('key')}, is encrypted")

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.set_alpn_protocols(["h2"])
        for name, store in (("ca", context), ("certificate", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))):
            try:
                store.load_verify_locations(path := getattr(self, name))
            except OSError:
                raise InvalidRequest(f"{path}, given as {_setting(name)}, holds no PEM certificate") from None
        try:
            context.load_cert_chain(self.certificate, self.key, password)
        except OSError:
            raise InvalidRequest(
                f"{self.key}, given as {_setting('key')}, does not hold the PEM key of {self.certificate}"
            ) from None
        return context

    def diagnose(self) -> str | None:
        """Why no connection can be made. gRPC drops the daemon's TLS alert, so this makes a handshake of its own."""
        try:
            with (
                socket.create_connection((self.host, self.port), DIAGNOSIS_SECONDS) as plain,
                self._context().wrap_socket(plain, server_hostname=self.host) as secure,
            ):
                # In TLS 1.3 the verdict on a client's certificate comes after the client has finished its handshake.
                secure.recv(1)
        except ssl.SSLCertVerificationError as error:
            return f"its certificate does not pass against {self.ca}: {error.verify_message}"
        except ssl.SSLError as error:
            _, is_alert, alert = (error.reason or "").lower().replace("_", " ").partition(" alert ")
            if alert == "certificate expired":
                return f"{REFUSED} {self.certificate}, which has expired or is not valid yet"
            if alert in ("unknown ca", "decrypt error"):
                return f"{REFUSED} {self.certificate}, which is from no authority that it trusts"
            if is_alert and ("certificate" in alert or alert == "access denied"):
                return f"{REFUSED} {self.certificate} ({alert})"
            return f"the TLS handshake failed ({error.reason or error})"
        except TimeoutError:
            return "it does not answer"
        except (OSError, ValueError) as error:
            return str(error)
        return None


def resolve(server: Server | str | None) -> Remote | None:
    """The remote daemon that the argument and the variables name. None means the local one."""
    given = server if isinstance(server, Server) else Server(server)
    settings = {
        name: os.environ.get(variable, "") if getattr(given, name) is None else os.fspath(getattr(given, name))
        for name, variable in VARIABLES.items()
    }
    if server is None and not any(settings.values()):
        return None
    if missing := [_setting(name) for name, value in settings.items() if not value]:
        raise InvalidRequest(f"a remote daemon needs four settings, and these are missing: {', '.join(missing)}")
    address = settings.pop("address")
    parts = ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts["port"]) < 1 << 16:
        raise InvalidRequest(f"{_setting('address')} must be host:port, not {address!r}")
    files = {name: Path(path).absolute() for name, path in settings.items()}
    return Remote(address, parts["ipv6"] or parts["name"], int(parts["port"]), **files)


def _setting(name: str) -> str:
    return f"`{name}` ({VARIABLES[name]})"
