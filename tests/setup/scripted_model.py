"""Runs a coding agent against a scripted model, in a network namespace that has only loopback.

Usage: scripted_model.py SCRIPTS PROGRAM ARGUMENT...

SCRIPTS is a JSON object. Each key is the text of a conversation's task, and its value lists the tool calls that the
model makes in that conversation, as [name, arguments]. JOB_ID in a call stands for the last job that was named.
This prints, for each task, what the model was sent: its system prompt, the names of its tools, the result of each call,
and each image in base64.
"""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8080
ROLES = ("system", "user", "tool")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

scripts = json.loads(sys.argv[1])
seen = {}


def leave_the_network():
    uid, gid = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def parts(value, kind):
    """Every object of this type, however deep it lies."""
    if isinstance(value, dict):
        return [value] if value.get("type") == kind else parts(list(value.values()), kind)
    return [part for item in value for part in parts(item, kind)] if isinstance(value, list) else []


def next_call(request):
    """The id, the name and the arguments of the next call, for a request in OpenAI's format or in Anthropic's."""
    messages = request["messages"]
    said = {role: [text(it.get("content")) for it in messages if it["role"] == role] for role in ROLES}
    task = next((task for asked in said["user"] for task in scripts if task in asked), None)
    if task is None or not request.get("tools"):
        return None
    results = said["tool"] + [text(part["content"]) for part in parts(messages, "tool_result")]
    seen[task] = {
        "system": "\n".join([*said["system"], text(request.get("system"))]),
        "tools": [tool.get("function", tool)["name"] for tool in request["tools"]],
        "results": results,
        "images": [part["image_url"]["url"].partition(",")[2] for part in parts(messages, "image_url")]
        + [part["source"]["data"] for part in parts(messages, "image")],
    }
    if len(results) >= len(scripts[task]):
        return None
    name, arguments = scripts[task][len(results)]
    jobs = ["", *re.findall(r"\bj[0-9a-f]{16}\b", "\n".join(results))]
    return f"call{len(results):05}", name, json.dumps(arguments).replace("JOB_ID", jobs[-1])


def as_openai(call, streams):
    message = {"role": "assistant", "content": "Done."}
    if call:
        function = {"name": call[1], "arguments": call[2]}
        calls = [{"index": 0, "id": call[0], "type": "function", "function": function}]
        message = {"role": "assistant", "tool_calls": calls}
    choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    body = json.dumps({"id": "scripted", "model": "scripted", "choices": [choice], "usage": usage})
    return f"data: {body}\n\ndata: [DONE]\n\n" if streams else body


def as_anthropic(call):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": call[2]}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"for-{block.get('id')}", "type": "message", "role": "assistant", "model": "scripted"}
    events = {
        "message_start": {"message": {**message, "content": [], "usage": usage}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        "message_stop": {},
    }
    return "".join(f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n" for kind, data in events.items())


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call, streams = next_call(request), request.get("stream")
        body = as_anthropic(call) if self.path.startswith("/v1/messages") else as_openai(call, streams)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


leave_the_network()
server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(sys.argv[2:], stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=300, check=True)
print(json.dumps(seen))
