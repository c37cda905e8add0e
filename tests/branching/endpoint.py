"""A scripted model behind an OpenAI-compatible endpoint on the loopback interface."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def obey(messages):
    """Runs the scripts in the task, split at `;;`, with any hint in place of HINT. Repeats the last reply."""
    said = [(at, each["content"]) for at, each in enumerate(messages) if each["role"] == "user"]
    start, task = [each for each in said if not each[1].startswith("hint:")][-1]
    hint = "".join(text.removeprefix("hint:") for _, text in said if text.startswith("hint:"))
    scripts, done = task.split(";;"), [each["content"] for each in messages[start:] if each["role"] == "tool"]
    if len(done) == len(scripts):
        return {
            "content": done[-1].removeprefix("<result>").partition("</result>")[0] + (hint and f" ({hint})")
        }
    arguments = json.dumps({"code": scripts[len(done)].replace("HINT", hint)})
    call = {"id": "call_0", "type": "function", "function": {"name": "eval", "arguments": arguments}}
    return {"content": None, "tool_calls": [call]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        status, reply = 200, self.server.respond(request["messages"])
        if isinstance(reply, int):
            status, body = reply, {"error": {"message": "Scripted\nfailure."}}
        else:
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **reply}}
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
            body = {"model": request["model"], "choices": [choice], "usage": usage}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    """The server's `respond(messages)` gives a message, or an HTTP status to fail with."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.respond = [], obey
        server.options = ["--model", "scripted", "--base-url", f"http://127.0.0.1:{server.server_port}/v1"]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
