"""The real OpenAI client: against a scripted local endpoint, and by choice against a real model."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware
from tests.langchain.agents import counting_tools
from tests.langchain.scripted import answer, asking, calling, run, thread


class Endpoint(BaseHTTPRequestHandler):
    """Has the user's message run as a script, then repeats the reply. A sub-agent is told "fine"."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if len(self.server.requests) in self.server.refused:
            error = {"error": {"message": "Rate limit reached", "code": "rate_limit_exceeded"}}
            self._send(429, "application/json", json.dumps(error))
            return
        deltas, reason = self._reply(request)
        choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": reason}]
        chunk = {"id": f"chatcmpl-{len(self.server.requests)}", "object": "chat.completion.chunk"}
        events = [json.dumps({**chunk, "choices": [{"index": 0, **each}]}) for each in choices]
        self._send(200, "text/event-stream", "".join(f"data: {each}\n\n" for each in [*events, "[DONE]"]))

    def _reply(self, request):
        last = request["messages"][-1]
        if last["role"] == "tool" or "js_eval" not in [each["function"]["name"] for each in request["tools"]]:
            return [
                {"role": "assistant", "content": last["content"] if last["role"] == "tool" else "fine"}
            ], "stop"
        arguments = json.dumps({"code": last["content"]})
        calls = [{"id": "call_0", "type": "function", "function": {"name": "js_eval", "arguments": ""}}]
        calls += [{"function": {"arguments": arguments[at : at + 7]}} for at in range(0, len(arguments), 7)]
        return [{"role": "assistant", "tool_calls": [{"index": 0, **each}]} for each in calls], "tool_calls"

    def _send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.refused = [], ()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def agent_on(endpoint, ran, *, retries):
    url = f"http://127.0.0.1:{endpoint.server_port}/v1"
    model = ChatOpenAI(
        model="scripted",
        base_url=url,
        api_key="none",
        streaming=True,
        max_retries=retries,
        use_responses_api=False,
    )
    tools = counting_tools(ran.append)
    return create_deep_agent(model, tools, middleware=[SandboxPtcMiddleware()], checkpointer=InMemorySaver())


async def test_streamed_scripts_run_once_through_rate_limits(endpoint):
    ran, endpoint.refused = [], (1, 3, 5)  # the script's request, the sub-agent's, and the answer's
    agent = agent_on(endpoint, ran, retries=1)
    code = 'let v = await toolCall("stamp", {n: 4}) + "é\\n" + await spawnAgent("x"); v'
    assert await run(agent, code) == "<result>4é\nfine</result>"
    assert await run(agent, "v.length") == "<result>7</result>"  # under the same tool call id
    assert (ran, len(endpoint.requests)) == ([("stamp", 4)], 8)

    first, last = endpoint.requests[0], endpoint.requests[-1]
    assert (first["tools"], first["messages"]) == (last["tools"], last["messages"][:2])
    offered = {each["function"]["name"]: each["function"]["parameters"] for each in first["tools"]}
    assert list(offered["js_eval"]["properties"]) == ["code", "repair", "allow_changed"]
    assert not {"stamp", "task"} & set(offered)


async def test_a_rate_limit_that_is_not_retried_loses_nothing(endpoint):
    ran, endpoint.refused = [], (2, 3)
    agent = agent_on(endpoint, ran, retries=0)
    with pytest.raises(openai.RateLimitError):
        await run(agent, 'await toolCall("stamp"); await spawnAgent("x").catch(e => e.message)')
    assert "Rate limit reached" in answer(await agent.ainvoke(None, thread()))
    assert ran == [("stamp", 0)]


@pytest.mark.skipif(
    not os.environ.get("FORKPOINT_TEST_BASE_URL"),
    reason="Set FORKPOINT_TEST_BASE_URL and FORKPOINT_TEST_MODEL to a model that is served locally.",
)
@pytest.mark.timeout(600)
async def test_a_real_model():
    """Shows that a real server accepts our prompt, our tool and a script's reply, and answers.

    It does not show that a model writes good scripts. A small one seldom calls a tool, so the script is ours.
    """
    model = ChatOpenAI(
        model=os.environ["FORKPOINT_TEST_MODEL"],
        base_url=os.environ["FORKPOINT_TEST_BASE_URL"],
        api_key="none",
        temperature=0,
        streaming=True,
        use_responses_api=False,
        extra_body={"max_tokens": 24},
    )
    ran = []
    middleware = [CodeInterpreterMiddleware(ptc=counting_tools(ran.append))]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    script = calling("eval", {"code": "await tools.stamp({n: 6}) * 7"})
    await agent.aupdate_state(thread(), {"messages": [HumanMessage("What is 6 times 7?"), script]}, "model")
    messages = (await agent.ainvoke(None, thread()))["messages"]
    assert isinstance(messages[2], ToolMessage) and messages[2].text == "<result>42</result>"
    assert ran[0] == ("stamp", 6) and messages[-1].text.strip()
    assert answer(await agent.ainvoke(asking("Say hello."), thread())).strip()
