"""A worker that imports no LangChain: `python -m tests.temporal.lean_worker ADDRESS`. It prints JSON."""

import asyncio
import importlib
import json
import sys
import uuid

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

from forkpoint.temporal import ForkpointPlugin

with workflow.unsafe.imports_passed_through():
    from tests.temporal import shop
    from tests.temporal.script_workflows import Scripts


@workflow.defn
class LateAgent:
    """Nothing shows that it needs Deep Agents until it runs."""

    @workflow.run
    async def run(self) -> str:
        import deepagents

        return type(deepagents.graph.resolve_model("openai:gpt-5")).__name__


def loaded():
    return sorted(name for name in sys.modules if name.startswith(("langchain", "langgraph", "deepagents")))


def count_imports(name):
    """Gives a list that grows whenever the package is loaded, as in a workflow's sandbox."""
    file, seen = importlib.import_module(name).__file__, []
    sys.addaudithook(lambda event, args: event == "exec" and args[0].co_filename == file and seen.append(1))
    return seen


async def main(address):
    importlib.import_module("beartype.claw").beartype_package("absent")  # the import hook of FastMCP
    reloads = count_imports("beartype")
    client, queue = await Client.connect(address, plugins=[ForkpointPlugin(tools=[])]), uuid.uuid4().hex
    async with Worker(client, task_queue=queue, workflows=[Scripts, LateAgent], activities=shop.ACTIVITIES):
        scripts = ["let n = await tools.echo({value: 1})", "n + 1"]
        result = await client.execute_workflow(
            "Scripts", args=[scripts, {"between": True}], id=queue, task_queue=queue
        )
        before = loaded()
        model = await client.execute_workflow("LateAgent", id=f"{queue}-late", task_queue=queue)
    print(json.dumps({"result": result, "loaded": before, "model": model, "reloads": len(reloads)}))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
