"""A scripted chat model, and short ways to talk to an agent that has one."""

import itertools
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

SEPARATOR = "\n---\n"
REPAIR = "repair: "
ALLOW_CHANGED = "allow changed: "
"""Before a script in the user's message, in this order: the model is to set that argument."""


def script_arguments(text):
    rest = text.removeprefix(REPAIR)
    code = rest.removeprefix(ALLOW_CHANGED)
    flags = {"repair": rest != text, "allow_changed": code != rest}
    return {"code": code} | {name: True for name, is_set in flags.items() if is_set}


def calling(name, *arguments):
    """A reply that calls a tool once for each set of arguments. Like some providers, it reuses ids."""
    calls = [{"name": name, "args": args, "id": f"call_{index}"} for index, args in enumerate(arguments)]
    return AIMessage("", tool_calls=calls)


def obey(messages, tools):
    """Runs the user's message as a script (or several, between SEPARATORs), then repeats the replies.

    Without a script tool it is a sub-agent: told "call NAME ARGUMENT" it does, and otherwise it answers.
    """
    if isinstance(messages[-1], ToolMessage):
        replies = itertools.takewhile(lambda each: isinstance(each, ToolMessage), reversed(messages))
        return SEPARATOR.join(each.text for each in reversed(list(replies)))
    text = messages[-1].text
    if script_tool := next((name for name in ("eval", "js_eval") if name in tools), None):
        return calling(script_tool, *map(script_arguments, text.split(SEPARATOR)))
    if text.startswith("call "):
        _, name, argument = text.split(" ", 2)
        return calling(name, {"n": argument})
    return f"answer to {text}"


class ScriptedModel(BaseChatModel):
    """Replies with `respond(messages, tool_names)`, a message or a text. It has no state to lose."""

    respond: Callable[..., Any] = obey
    requests: Any = Field(default_factory=list)
    """The messages and the tool names of each request."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[getattr(each, "name", None) or each["name"] for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **_):
        self.requests.append((messages, list(tools)))
        reply = self.respond(messages, tools)
        message = AIMessage(reply) if isinstance(reply, str) else reply
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages, **options)


def thread(name="main"):
    return {"configurable": {"thread_id": name}}


def asking(*scripts):
    return {"messages": [HumanMessage(SEPARATOR.join(scripts))]}


def answer(output):
    assert "__interrupt__" not in output, output["__interrupt__"]
    return output["messages"][-1].text


async def run(agent, *scripts, config=None):
    """One turn, in which the model runs these scripts. Returns what it was told."""
    return answer(await agent.ainvoke(asking(*scripts), config or thread()))
