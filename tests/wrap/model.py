"""A scripted model on loopback. It speaks Anthropic's API, Gemini's, and OpenAI's Responses and chat completions.

It is also a proxy for one name, so that it can be reached by HTTPS where there is no DNS.
"""

import contextlib
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

NAME = "model.test"
Json = dict[str, Any]


@dataclass
class Call:
    """A tool call. The arguments are text for a tool that takes no JSON."""

    tool: str
    arguments: Json | str


# What the model does next, and the id to give it.
Turn = tuple[Call | str, str]


def objects(value: object) -> list[Json]:
    """Every object in a JSON value, however deep it lies."""
    if isinstance(value, dict):
        return [value, *objects(list(value.values()))]
    return [found for item in value for found in objects(item)] if isinstance(value, list) else []


def is_result(part: Json) -> bool:
    kinds = ("tool_result", "function_call_output", "custom_tool_call_output")
    return part.get("type") in kinds or part.get("role") == "tool" or "functionResponse" in part


def named_events(events: list[tuple[str, Json]]) -> str:
    return "".join(f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n" for kind, data in events)


def as_anthropic(turn: Turn, streams: bool) -> str:
    step, name = turn
    if isinstance(step, Call):
        block = {"type": "tool_use", "id": name, "name": step.tool, "input": step.arguments}
        empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    else:
        block = {"type": "text", "text": step}
        empty, delta = {"text": ""}, {"type": "text_delta", "text": step}
    stop = {"stop_reason": "tool_use" if isinstance(step, Call) else "end_turn"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"for-{name}", "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    if not streams:
        return json.dumps({**message, **stop, "content": [block]})
    return named_events(
        [
            ("message_start", {"message": {**message, "content": []}}),
            ("content_block_start", {"index": 0, "content_block": block | empty}),
            ("content_block_delta", {"index": 0, "delta": delta}),
            ("content_block_stop", {"index": 0}),
            ("message_delta", {"delta": stop, "usage": usage}),
            ("message_stop", {}),
        ]
    )


def as_response(turn: Turn) -> str:
    step, name = turn
    if isinstance(step, str):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step}]}
    elif isinstance(step.arguments, str):
        item = {"type": "custom_tool_call", "call_id": name, "name": step.tool, "input": step.arguments}
    else:
        item = {"type": "function_call", "call_id": name, "name": step.tool, "arguments": json.dumps(step.arguments)}
    response = {"id": f"for-{name}", "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}
    return named_events(
        [
            ("response.created", {"response": response}),
            ("response.output_item.done", {"output_index": 0, "item": item}),
            ("response.completed", {"response": response}),
        ]
    )


def as_completion(turn: Turn, streams: bool) -> str:
    step, name = turn
    if isinstance(step, Call):
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        said, stop = {"tool_calls": [{"index": 0, "id": name, "type": "function", "function": function}]}, "tool_calls"
    else:
        said, stop = {"content": step}, "stop"
    choice = {"index": 0, "delta" if streams else "message": {"role": "assistant", **said}, "finish_reason": stop}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    head = {"id": f"for-{name}", "object": "chat.completion", "created": 0, "model": "scripted"}
    body = json.dumps({**head, "choices": [choice], "usage": usage})
    return f"data: {body}\n\ndata: [DONE]\n\n" if streams else body


def as_gemini(turn: Turn, streams: bool) -> str:
    step, _ = turn
    part = {"functionCall": {"name": step.tool, "args": step.arguments}} if isinstance(step, Call) else {"text": step}
    candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    body = json.dumps({"candidates": [candidate], "usageMetadata": usage})
    return f"data: {body}\n\n" if streams else body


class Model(ThreadingHTTPServer):
    """Makes `calls`, one a turn, in the conversation that holds `task`, and then says `answer`."""

    def __init__(self, key: str, task: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.key, self.task = key, task
        self.calls: list[Call] = []
        self.answer = ""
        self.tls: ssl.SSLContext | None = None
        self.bodies: list[str] = []
        self.results: list[str] = []
        self.rejected: list[str] = []
        self.finished = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_turn(self, body: str) -> Turn:
        self.bodies.append(body)
        request = json.loads(body)
        offered = [part.get("name") for part in objects(request)]
        # Agents also ask for titles and summaries, and offer none of their tools for those.
        if self.task not in body or any(call.tool not in offered for call in self.calls[:1]):
            return "A title", f"aside{len(self.bodies):04}"
        conversation = [request.get(key) for key in ("messages", "input", "contents")]
        self.results = [json.dumps(part) for part in objects(conversation) if is_result(part)]
        done = len(self.results)
        if done >= len(self.calls):
            self.finished.set()
        return self.calls[done] if done < len(self.calls) else self.answer, f"call{done:05}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Model

    def reply(self, status: int, body: str = "{}") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if body.startswith("{") else "text/event-stream")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())

    def has_key(self) -> bool:
        sent = [self.headers.get(name, "") for name in ("Authorization", "X-Api-Key", "X-Goog-Api-Key")]
        return self.server.key in [value.removeprefix("Bearer ") for value in sent]

    def handle(self) -> None:
        # Agents drop their idle connections when they exit.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
            super().handle()

    def do_CONNECT(self) -> None:
        if self.path != f"{NAME}:443" or not self.server.tls:
            return self.reply(502)
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            Handler(inner, self.client_address, self.server)

    def do_GET(self) -> None:
        if not self.has_key():
            self.reply(401)
        elif "Upgrade" in self.headers:
            # Codex tries a WebSocket first, and takes this status as a sign to use HTTP.
            self.reply(426)
        else:
            self.reply(200 if self.path == "/ping" else 404)

    def do_HEAD(self) -> None:
        self.do_GET()

    def read_body(self) -> str:
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body.decode()

    def do_POST(self) -> None:
        body, path = self.read_body(), self.path.partition("?")[0]
        if not self.has_key():
            self.server.rejected.append(path)
            return self.reply(401, json.dumps({"error": {"type": "authentication_error", "message": "wrong key"}}))
        streams = bool(json.loads(body).get("stream"))
        if path.endswith("/messages"):
            self.reply(200, as_anthropic(self.server.next_turn(body), streams))
        elif path.endswith("/responses"):
            self.reply(200, as_response(self.server.next_turn(body)))
        elif path.endswith("/chat/completions"):
            self.reply(200, as_completion(self.server.next_turn(body), streams))
        elif path.lower().endswith("generatecontent"):
            self.reply(200, as_gemini(self.server.next_turn(body), ":stream" in path))
        else:
            self.reply(404)

    def log_message(self, format: str, *arguments: object) -> None:
        pass
