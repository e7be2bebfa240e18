"""Servers on loopback for the tests of credentials: HTTP/1.1 and HTTP/2, and a proxy that gives them names."""

import asyncio
import contextlib
import ssl
import subprocess
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import h2.config
import h2.connection
import h2.events
import h2.exceptions

Reader, Writer = asyncio.StreamReader, asyncio.StreamWriter
Connection = Callable[[Reader, Writer], Awaitable[None]]


@dataclass
class Request:
    method: str
    target: str
    version: str
    # Names are in lower case. HTTP/2's `:authority` is under `host`.
    headers: dict[str, str]
    body: bytes = b""
    # The status of the response, once there is one.
    status: int = 0


@dataclass
class Response:
    status: int = 200
    body: bytes | AsyncIterator[bytes] = b""
    headers: dict[str, str] = field(default_factory=dict)
    trailers: dict[str, str] = field(default_factory=dict)
    # Takes over the connection after a 101.
    upgrade: Connection | None = None

    @property
    def has_length(self) -> bool:
        return isinstance(self.body, bytes) and not self.trailers and not self.upgrade

    def head(self) -> dict[str, str]:
        length = {"content-length": str(len(self.body))} if isinstance(self.body, bytes) and self.has_length else {}
        return self.headers | length | ({"trailer": ", ".join(self.trailers)} if self.trailers else {})

    async def chunks(self) -> AsyncIterator[bytes]:
        if not isinstance(self.body, bytes):
            async for chunk in self.body:
                yield chunk
        elif self.body:
            yield self.body


Handler = Callable[[Request], Awaitable[Response]]


def make_certificate(directory: Path, names: str) -> Path:
    """Makes a CA and a certificate from it for `names`, a list of subjectAltName entries. Returns the CA's file."""
    directory.mkdir()
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    authority = ["-subj", f"/CN={directory.name} test CA", "-keyout", "ca.key", "-out", "ca.pem"]
    authority += ["-addext", "keyUsage=keyCertSign"]
    leaf = ["-subj", "/CN=server", "-keyout", "key.pem", "-out", "cert.pem", "-CA", "ca.pem", "-CAkey", "ca.key"]
    leaf += ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    for arguments in (authority, leaf):
        subprocess.run(new + arguments, cwd=directory, check=True, capture_output=True)
    return directory / "ca.pem"


def tls_context(directory: Path, protocols: list[str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert.pem", directory / "key.pem")
    context.set_alpn_protocols(protocols)
    return context


def header_lines(headers: dict[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode() + b"\r\n"


def join_headers(pairs: list[tuple[str, str]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in pairs:
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


async def read_head(reader: Reader) -> Request:
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    method, target, _ = first.split(" ")
    pairs = [(name, value.strip()) for name, _, value in (line.partition(":") for line in lines)]
    return Request(method, target, "1.1", join_headers(pairs))


async def read_body(reader: Reader, request: Request) -> bytes:
    if request.headers.get("transfer-encoding") != "chunked":
        return await reader.readexactly(int(request.headers.get("content-length", 0)))
    body = bytearray()
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    while (await reader.readline()).strip():
        pass
    return bytes(body)


async def serve_http1(handler: Handler, reader: Reader, writer: Writer) -> None:
    while True:
        request = await read_head(reader)
        if request.headers.get("expect") == "100-continue":
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.body = await read_body(reader, request)
        response = await handler(request)
        is_chunked = not response.has_length and not response.upgrade
        head = response.head() | ({"transfer-encoding": "chunked"} if is_chunked else {})
        writer.write(f"HTTP/1.1 {response.status} Status\r\n".encode() + header_lines(head))
        if response.upgrade:
            return await response.upgrade(reader, writer)
        if request.method != "HEAD":
            async for chunk in response.chunks():
                writer.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if is_chunked else chunk)
                await writer.drain()
            if is_chunked:
                writer.write(b"0\r\n" + header_lines(response.trailers))
        if request.headers.get("connection") == "close":
            return


async def serve_http2(handler: Handler, reader: Reader, writer: Writer) -> None:
    connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="latin-1"))
    requests: dict[int, Request] = {}
    tasks: list[asyncio.Task[None]] = []
    peer_spoke = asyncio.Event()

    def flush() -> None:
        writer.write(connection.data_to_send())

    async def send(stream: int, data: bytes) -> None:
        while data:
            size = min(connection.local_flow_control_window(stream), connection.max_outbound_frame_size)
            if size > 0:
                connection.send_data(stream, data[:size])
                data = data[size:]
                flush()
            else:
                peer_spoke.clear()
                await peer_spoke.wait()

    async def respond(stream: int, request: Request) -> None:
        response = await handler(request)
        with contextlib.suppress(h2.exceptions.ProtocolError):
            connection.send_headers(stream, [(":status", str(response.status)), *response.head().items()])
            flush()
            if request.method != "HEAD":
                async for chunk in response.chunks():
                    await send(stream, chunk)
            if response.trailers:
                connection.send_headers(stream, list(response.trailers.items()), end_stream=True)
            else:
                connection.end_stream(stream)
            flush()

    connection.initiate_connection()
    flush()
    while data := await reader.read(65536):
        for event in connection.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                headers = join_headers([("host" if name == ":authority" else name, v) for name, v in event.headers])
                requests[event.stream_id] = Request(headers.pop(":method"), headers.pop(":path"), "2", headers)
            elif isinstance(event, h2.events.DataReceived):
                requests[event.stream_id].body += event.data
                connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                tasks.append(asyncio.create_task(respond(event.stream_id, requests.pop(event.stream_id))))
        peer_spoke.set()
        flush()


async def relay(reader: Reader, writer: Writer) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


class Servers:
    """Listeners on 127.0.0.1, served by one background thread."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        # The loop keeps only weak references to its tasks.
        self.tasks: set[asyncio.Task[None] | None] = set()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def listen(self, serve: Connection, tls: ssl.SSLContext | None = None) -> int:
        async def accept(reader: Reader, writer: Writer) -> None:
            self.tasks.add(asyncio.current_task())
            with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
                await serve(reader, writer)

        start = asyncio.start_server(accept, "127.0.0.1", 0, ssl=tls)
        return asyncio.run_coroutine_threadsafe(start, self.loop).result().sockets[0].getsockname()[1]

    def http(self, handler: Handler, tls: ssl.SSLContext | None = None) -> int:
        """Starts a server, and returns its port."""

        async def serve(reader: Reader, writer: Writer) -> None:
            is_http2 = tls and writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"
            await (serve_http2 if is_http2 else serve_http1)(handler, reader, writer)

        return self.listen(serve, tls)

    def proxy(self, ports: dict[str, int]) -> int:
        """Starts a proxy that carries each `name:port` in `ports` to its local port, and refuses the rest."""

        async def serve(reader: Reader, writer: Writer) -> None:
            request = await read_head(reader)
            url = urlsplit(request.target)
            port = ports.get(request.target if request.method == "CONNECT" else f"{url.hostname}:{url.port or 80}")
            if port is None:
                return writer.write(b"HTTP/1.1 404 Unknown host\r\ncontent-length: 0\r\n\r\n")
            from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
            if request.method == "CONNECT":
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                line = f"{request.method} {url._replace(scheme='', netloc='').geturl()} HTTP/1.1\r\n"
                to_server.write(line.encode() + header_lines(request.headers | {"connection": "close"}))
            await asyncio.gather(relay(reader, to_server), relay(from_server, writer))

        return self.listen(serve)
