"""A LangGraph ReAct agent that runs inside a sandbox, as its Python script.

It has no key and no network: its model is the host's `chat` tool. After three steps it calls `carry_on`,
which needs approval, and the host forks the whole process while it waits there. There is no checkpointer:
each branch has the conversation because it has the memory. The script's value is this process's part of
the record, and its transcript is also left in transcript.jsonl.
"""

import contextlib
import json
import os
import time
from pathlib import Path

from forkpoint_tools import tool_call
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    HumanMessage,
    convert_to_openai_messages,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from forkpoint.cli.demo_trip import SYSTEM_PROMPT, TASK, search, weather

SHARED_STEPS = 3


class HostModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "host"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=()):
        reply = tool_call("chat", {"messages": messages_to_dict(messages), "tools": tools})
        return ChatResult(generations=[ChatGeneration(message=messages_from_dict([reply])[0])])


class Branching(AgentMiddleware):
    """Waits to be forked, shows the model the branch's hint, and times each step."""

    def __init__(self):
        self.epoch = time.monotonic()
        self.steps = []
        self.shared = None  # how many messages came before the fork
        self.hint = None

    def wrap_model_call(self, request, handler):
        if self.shared is None and sum(each.type == "ai" for each in request.messages) == SHARED_STEPS:
            self.wait_to_be_forked(request)
        response = self.ask(request, handler)
        if self.shared is None and not response.result[-1].tool_calls:  # an early answer: branches ask again
            self.wait_to_be_forked(request)
            if self.hint:
                return self.ask(request, handler)
        return response

    def wrap_tool_call(self, request, handler):
        with self.timed("tool", request.tool_call["name"]):
            return handler(request)

    def wait_to_be_forked(self, request):
        self.shared = len(request.messages)
        tool_call("carry_on")  # called once, and returns in the parent and in every branch
        if (hint := Path(os.environ["FORKPOINT_HINT_FILE"])).exists():
            self.hint, self.steps = hint.read_text(), []

    def ask(self, request, handler):
        messages = list(request.messages)
        if self.hint:
            messages.insert(self.shared, HumanMessage(self.hint))
        with self.timed("model", "model") as step:
            response = handler(request.override(messages=messages))
        reply = response.result[-1]
        step["name"] = reply.response_metadata["model_name"]
        if usage := reply.usage_metadata:
            step["input_tokens"], step["output_tokens"] = usage["input_tokens"], usage["output_tokens"]
            step["cached_tokens"] = usage.get("input_token_details", {}).get("cache_read", 0)
        return response

    @contextlib.contextmanager
    def timed(self, kind, name):
        start = time.monotonic()
        self.steps.append(step := {"kind": kind, "name": name, "start_ms": (start - self.epoch) * 1000})
        yield step
        step["wall_ms"] = (time.monotonic() - start) * 1000


def main():
    branching = Branching()
    agent = create_agent(HostModel(), [weather, search], system_prompt=SYSTEM_PROMPT, middleware=[branching])
    messages = agent.invoke({"messages": TASK}, {"recursion_limit": 30})["messages"]
    transcript = convert_to_openai_messages(messages[branching.shared if branching.hint else 0 :])
    Path("transcript.jsonl").write_text("".join(json.dumps(each) + "\n" for each in transcript))
    answer = str(messages[-1].text)
    return {"messages": transcript, "steps": branching.steps, "hint": branching.hint, "answer": answer}


main()
