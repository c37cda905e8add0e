"""An agent whose scripted model follows a rule, and which counts everything that it is asked to do."""

import asyncio
import inspect
from collections import Counter
from typing import Any

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from forkpoint.langchain import HintMiddleware


class RuleModel(BaseChatModel):
    """Scripted. Its reply depends only on the request, so that any number of branches can share it."""

    rule: Any
    requests: Any
    model_name: str = "rule"
    usage: dict | None = None

    @property
    def _llm_type(self):
        return "rule"

    def _get_ls_params(self, **_):
        return {"ls_provider": "openai", "ls_model_name": self.model_name}

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        self.requests.append(messages)
        return self._result(self.rule(messages))

    async def _agenerate(self, messages, *_, **__):
        self.requests.append(messages)
        reply = self.rule(messages)
        return self._result(await reply if inspect.isawaitable(reply) else reply)

    def _result(self, reply):
        message = AIMessage(reply) if isinstance(reply, str) else reply
        message.usage_metadata = self.usage
        return ChatResult(generations=[ChatGeneration(message=message)])


def calls(*wanted):
    # Ids repeat from turn to turn, as some providers' do.
    listed = [{"name": name, "args": args, "id": f"call-{at}"} for at, (name, args) in enumerate(wanted)]
    return AIMessage("", tool_calls=listed)


def call(name, **args):
    return calls((name, args))


def results(messages):
    return [message.text for message in messages if message.type == "tool"]


def hints(messages):
    """What the user said after the task."""
    return [message.text for message in messages if message.type == "human"][1:]


def counting(to):
    """Calls `step` with 0, 1, 2... and then answers with the results and any hints."""

    def rule(messages):
        done = results(messages)
        return call("step", n=len(done)) if len(done) < to else " ".join([*done, *hints(messages)])

    return rule


def scripting(*scripts):
    """Runs these scripts in turn, with the hint in place of HINT, and answers with the last one's reply."""

    def rule(messages):
        done = results(messages)
        if len(done) >= len(scripts):
            return done[-1]
        return call("eval", code=scripts[len(done)].replace("HINT", "".join(hints(messages)) or "none"))

    return rule


def thread(name="parent"):
    return {"configurable": {"thread_id": name}}


def answer(state):
    return state["messages"][-1].text


def outline(messages):
    return [(each.type, each.id, each.text, getattr(each, "tool_calls", None)) for each in messages]


class Rig:
    def __init__(self, checkpointer, rule, *, deep=False, middleware=None, tools=(), model=None, **options):
        self.requests, self.ran = [], Counter()
        self.gates = {}
        """`step(n)` waits for the event `gates[n]`, if there is one."""

        async def step(n: int) -> str:
            """Takes a step."""
            self.ran[n] += 1
            if n in self.gates:
                await self.gates[n].wait()
            return f"r{n}"

        self.model = RuleModel(rule=rule, requests=self.requests, **(model or {}))
        self.agent = (create_deep_agent if deep else create_agent)(
            self.model,
            [step, *tools],
            middleware=[HintMiddleware()] if middleware is None else middleware,
            checkpointer=checkpointer,
            **options,
        )

    async def start(self, steps=None, config=None):
        """Runs the task, to the end or a pause, or for some steps."""
        config = config or thread()
        if steps is None:
            return await self.agent.ainvoke({"messages": "task"}, config)
        for number in range(steps):
            task = None if number else {"messages": "task"}
            state = await self.agent.ainvoke(task, config, interrupt_after=["tools"])
        return state

    async def finish(self, config, input=None):
        return answer(await self.agent.ainvoke(input, config))

    async def values(self, config):
        return (await self.agent.aget_state(config)).values

    async def threads(self):
        return {
            each.config["configurable"]["thread_id"] async for each in self.agent.checkpointer.alist(None)
        }


def before_each_write(saver, action):
    def preceded(write):
        return lambda *arguments, **options: (action(), write(*arguments, **options))[1]

    saver.aput, saver.aput_writes = preceded(saver.aput), preceded(saver.aput_writes)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)
