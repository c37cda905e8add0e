"""The loops in docs/agents.md, through the real SDKs. The endpoint is local, and its model is scripted."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonschema
import pytest

from tests.docs.pages import fenced
from tests.pictures import BLOCK

REFUND = (
    "const done = []; for (const order of await tools.lateOrders()) done.push(await tools.refund({order}))"
)
TURNS = [
    [{"script": "1"}],
    [{"code": REFUND}, {"code": f"[done, {json.dumps(BLOCK)}]"}],
]
"""The arguments of each call in each of the model's turns. It gets the first one wrong."""
ANSWER = "One order was refunded."


def as_openai(calls):
    made = [
        {"id": id, "type": "function", "function": {"name": "eval", "arguments": json.dumps(arguments)}}
        for id, arguments in calls.items()
    ]
    message = {"role": "assistant", **({"tool_calls": made} if made else {"content": ANSWER})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if made else "stop"}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice]}


def as_anthropic(calls):
    made = [{"type": "tool_use", "id": id, "name": "eval", "input": each} for id, each in calls.items()]
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": made or [{"type": "text", "text": ANSWER}],
        "stop_reason": "tool_use" if made else "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        turn = len(self.server.requests)
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        calls = {f"call_{turn}{at}": each for at, each in enumerate([*TURNS, []][turn])}
        reply = {"/v1/chat/completions": as_openai, "/v1/messages": as_anthropic}[self.path](calls)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def last_request_of(tmp_path):
    """Runs a loop for a person who approves the first refund and rejects the second."""
    first, *others = fenced("agents.md", "python")
    (tmp_path / "shop.py").write_text(first.partition("async def main")[0])

    def run(name):
        [code] = [each for each in others if each.startswith(f"# {name}\n")]
        (tmp_path / name).write_text(code)
        with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
            server.requests, url = [], f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            environment = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "ANTHROPIC_"))}
            environment |= {
                "OPENAI_BASE_URL": f"{url}/v1",
                "ANTHROPIC_BASE_URL": url,
                "no_proxy": "127.0.0.1",
            }
            environment |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
            try:
                command = [sys.executable, name]
                ended = subprocess.run(
                    command, cwd=tmp_path, env=environment, input="y\nn\n", capture_output=True, text=True
                )
            finally:
                server.shutdown()
        assert ended.stdout == f"Run refund {{'order': 7}}? Run refund {{'order': 8}}? {ANSWER}\n", (
            ended.stderr
        )
        return server.requests[-1]

    return run


def check(instructions, schema, replies):
    assert "tools.refund(" in instructions
    jsonschema.validate(TURNS[1][0], schema)
    assert list(replies) == ["call_00", "call_10", "call_11"]
    assert "Bad arguments for eval" in replies["call_00"]
    assert (
        "RejectedError" in replies["call_10"] and "These effects happened: refund (1)" in replies["call_10"]
    )
    assert "refunded 7" in replies["call_11"] and "[attached: image-1.png" in replies["call_11"]


def test_the_loop_on_the_openai_sdk(last_request_of):
    request = last_request_of("openai_loop.py")
    system, *messages, images = request["messages"]
    replies = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    check(system["content"], request["tools"][0]["function"]["parameters"], replies)
    assert [each["image_url"]["url"] for each in images["content"]] == [
        f"data:image/png;base64,{BLOCK['data']}"
    ]


def test_the_loop_on_anthropic_s_sdk(last_request_of):
    request = last_request_of("anthropic_loop.py")
    results = [block for message in request["messages"][2::2] for block in message["content"]]
    replies = {each["tool_use_id"]: each["content"][0]["text"] for each in results}
    check(request["system"], request["tools"][0]["input_schema"], replies)
    assert [each["is_error"] for each in results] == [True, True, False]
    source = {"type": "base64", "media_type": "image/png", "data": BLOCK["data"]}
    assert results[-1]["content"][1:] == [{"type": "image", "source": source}]
