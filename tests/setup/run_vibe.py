"""Runs Vibe against a scripted model, in a network namespace that has only loopback.

Usage: run_vibe.py SCRIPTS VIBE_ARGUMENT...

SCRIPTS is a JSON object. Each key is the text of a conversation's task, and its value lists the tool calls that the
model makes in that conversation, as [name, arguments]. This prints, for each task, what the model was sent: its system
prompt, the names of its tools and the result of each call.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8080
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


def texts(request, role):
    contents = [message.get("content") or "" for message in request["messages"] if message["role"] == role]
    return [one if isinstance(one, str) else "".join(part.get("text", "") for part in one) for one in contents]


def next_message(request):
    task = next((task for text in texts(request, "user") for task in scripts if task in text), None)
    if task is None or not request.get("tools"):
        return {"content": "Nothing to do."}
    results = texts(request, "tool")
    seen[task] = {
        "system": "\n".join(texts(request, "system")),
        "tools": [tool["function"]["name"] for tool in request["tools"]],
        "results": results,
    }
    if len(results) >= len(scripts[task]):
        return {"content": "Done."}
    name, arguments = scripts[task][len(results)]
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": f"call{len(results):05}", "type": "function", "function": function}]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **next_message(request)}
        streams = request.get("stream")
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": finish}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        body = json.dumps({"id": "scripted", "model": "scripted", "choices": [choice], "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streams else body).encode())

    def log_message(self, *_):
        pass


leave_the_network()
server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
vibe = Path(sys.executable).with_name("vibe")
subprocess.run([vibe, *sys.argv[2:]], stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=300, check=True)
print(json.dumps(seen))
