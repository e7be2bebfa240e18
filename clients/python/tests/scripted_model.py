"""A model that follows a script, served on loopback in both of OpenAI's APIs.

Run as `scripted_model.py COMMAND...`, it mends the project in sample/ with the tools that the command offers.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
}


def fix_the_test():
    """Mends the project in sample/. A script yields calls and gets their text; each step rests on the last one's."""

    def output(text):
        return json.loads(text)["output"]

    tests = {"command": "python3 -B -m unittest"}
    failed = re.search(r"FAIL: (\w+)", output((yield "bash", tests))["stderr"])[1]
    (test,) = output((yield "grep", {"pattern": f"def {failed}", "context": 1}))["matches"]
    function = re.search(r"assertEqual\((\w+)", test["after"][0])[1]
    (found,) = output((yield "grep", {"pattern": f"def {function}"}))["matches"]
    wrong = re.search(r"(\w+)\[1:\]", output((yield "read_file", {"path": found["path"]}))["content"])
    yield "edit_file", {"path": found["path"], "old_string": wrong[0], "new_string": wrong[1]}
    again = output((yield "bash", tests))
    return f"{failed} {'passes now' if again['exit_code'] == 0 else 'still fails'}."


def fix_with_a_shell(tool, argument):
    """The same for a framework's own tool that runs commands."""

    def script():
        tests = {argument: "python3 -B -m unittest"}
        failed = re.search(r"FAIL: (\w+)", (yield tool, tests))[1]
        yield tool, {argument: r"sed -i 's/\[1:]//' prices.py"}
        again = yield tool, tests
        return f"{failed} {'passes now' if re.search('^OK$', again, re.MULTILINE) else 'still fails'}."

    return script


def script_for(request):
    offered = {tool.get("function", tool).get("name") for tool in request["tools"]}
    if "read_file" in offered and "list_dir" in offered:
        return fix_the_test
    shells = [("execute", "command"), ("exec_command", "cmd"), ("bash", "command")]
    return next(fix_with_a_shell(tool, argument) for tool, argument in shells if tool in offered)


def text_of(content):
    """A tool's result, which may be in parts. One that is not all text stays as it is."""
    if isinstance(content, list) and all("text" in part for part in content):
        return "".join(part["text"] for part in content)
    return content


def next_step(script, results):
    """Replays the script up to the results that a request holds. Gives a call, or the final text."""
    steps = script()
    try:
        step = next(steps)
        for result in results:
            step = steps.send(text_of(result))
    except StopIteration as end:
        return end.value
    name, arguments = step
    return {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}


def chat_completion(script, request):
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    step = next_step(script, results)
    if isinstance(step, str):
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": step}}
    else:
        call = {"id": f"call_{len(results)}", "type": "function", "function": step}
        choice = {"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
    return {"id": f"c{len(results)}", "object": "chat.completion", "created": 1, "choices": [{"index": 0, **choice}]}


def response(script, request):
    results = [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
    step, number = next_step(script, results), len(results)
    if isinstance(step, str):
        content = [{"type": "output_text", "text": step, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "call_id": f"call_{number}", **step}
    output = [{"id": f"item_{number}", "status": "completed", **item}]
    return {"id": f"r{number}", "object": "response", "created_at": 1, "status": "completed", "output": output}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        try:
            answer = {"/v1/chat/completions": chat_completion, "/v1/responses": response}[self.path]
            status, reply = (
                200,
                {"model": request["model"], **answer(self.server.script or script_for(request), request)},
            )
        except Exception as error:
            status, reply = 400, {"error": {"message": f"the script failed with {error!r} on {str(request)[:3000]}"}}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(script=None):
    """Gives the server, with the `environment` that points clients at it and the `requests` that it has had."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.script, server.requests = script, []
        server.environment = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "none", **NO_TELEMETRY}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


if __name__ == "__main__":
    with serve() as model:
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, **model.environment}))
