"""A service that wants a token: an API, a git host, and a registry each for Python, npm and cargo."""

import asyncio
import base64
import gzip
import hashlib
import io
import json
import os
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import parse_qsl, quote

from server import Reader, Request, Response, Writer, join_headers

WHEEL = "greet-1.0-py3-none-any.whl"


def tar(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def wheel() -> bytes:
    packed, info = io.BytesIO(), "greet-1.0.dist-info"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("greet.py", "print('hello')\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", f"greet.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return packed.getvalue()


def as_json(value: object) -> Response:
    return Response(body=json.dumps(value).encode(), headers={"content-type": "application/json"})


def token_of(request: Request) -> str:
    """The token that a request presents, in any of the usual ways."""
    value = request.headers.get("x-api-key") or request.headers.get("authorization", "")
    scheme, _, token = value.rpartition(" ")
    if scheme.lower() != "basic":
        return token
    user, _, password = base64.b64decode(token).decode().partition(":")
    return password or user


def echo_of(request: Request, form: str) -> str:
    """The request's token in one of the forms in which a server might repeat it."""
    token = token_of(request)
    forms = {
        "raw": token,
        "base64": base64.b64encode(token.encode()).decode(),
        "percent": quote(token, safe=""),
        "header": request.headers["authorization"].rpartition(" ")[2],
    }
    return forms[form]


class Service:
    def __init__(self, tokens: list[str], repositories: Path) -> None:
        self.tokens = tokens
        self.repositories = repositories
        self.requests: list[Request] = []
        self.released: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.large = os.urandom(3 << 20)
        manifest = "[package]\nname = 'greet'\nversion = '1.0.0'\nedition = '2021'\n"
        self.files = {
            "large": self.large,
            WHEEL: wheel(),
            "greet.crate": tar({"greet-1.0.0/Cargo.toml": manifest, "greet-1.0.0/src/lib.rs": "// hello\n"}),
            "greet.tgz": tar(
                {
                    "package/package.json": json.dumps({"name": "greet", "version": "1.0.0"}),
                    "package/index.js": "console.log('hello')\n",
                }
            ),
        }

    async def handle(self, request: Request) -> Response:
        self.requests.append(request)
        if token_of(request) in self.tokens:
            response = await self.route(request)
        else:
            response = Response(401, b"unauthorized\n", {"www-authenticate": 'Basic realm="test"'})
        request.status = response.status
        return response

    async def route(self, request: Request) -> Response:
        path, _, query = request.target.partition("?")
        origin = f"https://{request.headers['host']}"
        match path.split("/")[1:]:
            case ["files", name] if name in self.files:
                return Response(body=self.files[name])
            case ["archive"]:
                headers = {"content-type": "application/x-gzip", "content-encoding": "gzip"}
                return Response(body=self.files["greet.tgz"], headers=headers)
            case ["git", *_]:
                return await self.git(request, path.removeprefix("/git"), query)
            case ["api", "v3", "user"]:
                return as_json({"login": "hello"})
            case ["api", "graphql"]:
                return as_json({"data": {"viewer": {"login": "hello"}}})
            case ["simple", "greet", ""]:
                page = f'<!DOCTYPE html><a href="/files/{WHEEL}">{WHEEL}</a>'
                return Response(body=page.encode(), headers={"content-type": "text/html"})
            case ["npm", "greet"]:
                dist = {"tarball": f"{origin}/npm/greet.tgz"}
                dist["shasum"] = hashlib.sha1(self.files["greet.tgz"]).hexdigest()
                versions = {"1.0.0": {"name": "greet", "version": "1.0.0", "dist": dist}}
                return as_json({"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
            case ["npm", "greet.tgz"]:
                return Response(body=self.files["greet.tgz"])
            case ["cargo", "config.json"]:
                return as_json({"dl": f"{origin}/files/{{crate}}.crate", "auth-required": True})
            case ["cargo", "gr", "ee", "greet"]:
                checksum = hashlib.sha256(self.files["greet.crate"]).hexdigest()
                return as_json({"name": "greet", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}})
            case ["redirect"]:
                return Response(302, headers={"location": dict(parse_qsl(query))["to"]})
            case ["echo", form, place]:
                return self.echo(f"<{echo_of(request, form)}>", place)
            case ["events", name]:
                stream = self.in_two_parts(name, "data: first\n\n", "data: second\n\n")
                return Response(body=stream, headers={"content-type": "text/event-stream"})
            case ["halves", name]:
                token = token_of(request)
                return Response(body=self.in_two_parts(name, f"first\n<{token[:15]}", f"{token[15:]}>"))
            case ["release", name]:
                self.released[name].set()
                return Response()
            case ["socket"]:
                return self.websocket(request)
            case ["hello" | "issues" | "admin", *_]:
                return Response(body=b"hello\n")
            case _:
                return Response(404)

    def echo(self, text: str, place: str) -> Response:
        async def bytewise() -> AsyncIterator[bytes]:
            for byte in text.encode():
                yield bytes([byte])

        responses = {
            "header": Response(headers={"x-echo": text}),
            "body": Response(body=text.encode()),
            # Sent whether or not the request accepts it, as object stores do.
            "gzip": Response(body=gzip.compress(text.encode()), headers={"content-encoding": "gzip"}),
            "trailer": Response(body=b"body\n", trailers={"x-echo": text}),
            "chunks": Response(body=bytewise()),
        }
        return responses[place]

    async def in_two_parts(self, name: str, first: str, second: str) -> AsyncIterator[bytes]:
        """Sends `second` only after a request for /release/NAME."""
        yield first.encode()
        await self.released[name].wait()
        yield second.encode()

    def websocket(self, request: Request) -> Response:
        """Answers one short message with the same in capitals."""

        async def answer(reader: Reader, writer: Writer) -> None:
            size = (await reader.readexactly(2))[1] & 0x7F
            mask = await reader.readexactly(4)
            text = bytes(byte ^ mask[index % 4] for index, byte in enumerate(await reader.readexactly(size)))
            writer.write(bytes([0x81, size]) + text.upper())
            await reader.read(1)

        if request.headers.get("upgrade") != "websocket" or request.headers.get("connection", "").lower() != "upgrade":
            return Response(426)
        key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        headers = {"upgrade": "websocket", "connection": "Upgrade", "sec-websocket-accept": accept}
        return Response(101, headers=headers, upgrade=answer)

    async def git(self, request: Request, path: str, query: str) -> Response:
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REMOTE_USER": "test",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        }
        pipe = asyncio.subprocess.PIPE
        backend = await asyncio.create_subprocess_exec("git", "http-backend", env=variables, stdin=pipe, stdout=pipe)
        head, _, body = (await backend.communicate(request.body))[0].partition(b"\r\n\r\n")
        headers = join_headers([line.partition(": ")[::2] for line in head.decode().split("\r\n")])
        return Response(int(headers.pop("status", "200")[:3]), body, headers)
