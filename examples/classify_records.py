"""One script classifies 100 records with `toolCall` and analyses each with `spawnAgent`, all in parallel.

The records are modules of Python's standard library. Without --model the model is scripted: it always writes
SCRIPT, and as a sub-agent it calls one tool and repeats the result. Needs the langchain extra.
"""

import argparse
import asyncio
import re
import sysconfig
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from deepagents import create_deep_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint.langchain import SandboxPtcMiddleware

RECORDS = {path.stem: path for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))[:100]}
TASK = (
    "In one script, classify every record and have a sub-agent analyse each, all in parallel. "
    "Report how many there are of each kind, with one analysis for each kind."
)
SCRIPT = """
const names = JSON.parse(await toolCall("list_records"));
const records = await Promise.all(names.map(async name => {
  const kind = await toolCall("classify", {name});
  return {name, kind, analysis: await spawnAgent(`Analyse this record (${kind}): ${name}`, "analyst")};
}));
Object.entries(Object.groupBy(records, record => record.kind))
  .map(([kind, all]) => `${all.length} are ${kind}, such as ${all[0].analysis}`)
  .join("\\n")
"""


@tool
def list_records() -> list[str]:
    """The names of all records. Each is a Python module."""
    return list(RECORDS)


@tool
def classify(name: str) -> Literal["mostly classes", "mostly functions", "mostly data"]:
    """What kind of module a record is."""
    counts = definitions(name)
    if not counts:
        return "mostly data"
    return "mostly classes" if counts["class"] > counts["def"] else "mostly functions"


@tool
def outline(name: str) -> str:
    """What a record defines."""
    counts = definitions(name)
    return f"{name} (classes: {counts['class']}, functions: {counts['def']})"


def definitions(name: str) -> Counter[str]:
    source = RECORDS[name].read_text(encoding="utf-8", errors="replace")
    return Counter(re.findall(r"^(class|def) ", source, re.MULTILINE))


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(last.text.removeprefix("<result>").removesuffix("</result>"))
        elif last.text == TASK:
            reply = AIMessage("", tool_calls=[{"name": "js_eval", "args": {"code": SCRIPT}, "id": "1"}])
        else:
            args = {"name": last.text.split()[-1]}
            reply = AIMessage("", tool_calls=[{"name": "outline", "args": args, "id": "1"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class CallCounter(BaseCallbackHandler):
    """A script's calls are ordinary tool calls, so an ordinary callback sees them."""

    run_inline = True

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        self.counts[serialized["name"]] += 1


async def main(model: str | None) -> None:
    analyst = {
        "name": "analyst",
        "description": "Analyses one record.",
        "system_prompt": "Describe the record in one line, from its outline.",
        "tools": [outline],
    }
    agent = create_deep_agent(
        model or ScriptedModel(),
        [list_records, classify],
        subagents=[analyst],
        middleware=[SandboxPtcMiddleware()],
        checkpointer=InMemorySaver(),
    )
    calls = CallCounter()
    config = {"configurable": {"thread_id": "records"}, "callbacks": [calls]}
    output = await agent.ainvoke({"messages": [("user", TASK)]}, config)
    print(f"The answer of {model or 'a scripted model'}:\n{output['messages'][-1].text}\n")
    print("Calls:", ", ".join(f"{count} {name}" for name, count in sorted(calls.counts.items())))
    print(f"The conversation has {len(output['messages'])} messages.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", metavar="PROVIDER:NAME", help="a real model, which is called some 200 times"
    )
    asyncio.run(main(parser.parse_args().model))
