"""Agent workflows as a user would write them. The committed histories replay against these."""

import langchain_quickjs
from deepagents.backends import FilesystemBackend
from langchain.agents.middleware import AgentMiddleware, ModelCallLimitMiddleware, TodoListMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from temporalio import workflow
from temporalio.deepagents import TemporalBackend, create_temporal_deep_agent

from forkpoint import tool
from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware
from forkpoint.temporal import AgentRunner

with workflow.unsafe.imports_passed_through():
    from tests.temporal import desk, shop


class Audit(AgentMiddleware):
    """Takes a while between an approval and its call."""

    async def aafter_model(self, state, runtime):
        if any(call["name"] == "gated" for call in state["messages"][-1].tool_calls):
            await workflow.sleep(0.5)


def build(options):
    tools = desk.MORE_TOOLS if options.get("more_tools") else desk.TOOLS
    names = [each.name for each in tools]
    kind, arguments = options.get("kind", "interpreter"), options.get("arguments", {})
    if kind == "interpreter":
        names += [tool(shop.ticket)] if options.get("more_tools") else []
        ours = CodeInterpreterMiddleware(ptc=[*names, "write_file", "read_file"], **arguments)
    elif kind == "ptc":
        ours = SandboxPtcMiddleware(**arguments)
    else:
        ours = langchain_quickjs.CodeInterpreterMiddleware(ptc=names, **arguments)
    extra = [Audit()] if options.get("audit") else []
    if limit := options.get("model_calls"):
        extra.append(ModelCallLimitMiddleware(run_limit=limit, exit_behavior="error"))
    coder = {
        "name": "coder",
        "description": "Has an interpreter of its own.",
        "system_prompt": "Write scripts.",
        "middleware": [CodeInterpreterMiddleware(ptc=names)],
    }
    return create_temporal_deep_agent(
        model="scripted",
        tools=tools,
        system_prompt="x" * options.get("prompt_size", 0),
        middleware=[ours, TodoListMiddleware(), *extra],
        subagents=[coder] if options.get("coder") else None,
        interrupt_on=options.get("interrupt_on"),
        checkpointer=InMemorySaver() if options.get("checkpointer") else None,
        store=InMemoryStore() if options.get("store") else None,
        backend=TemporalBackend("disk", backend_type=FilesystemBackend) if options.get("disk") else None,
    )


@workflow.defn
class Ask:
    """The agent and nothing else."""

    @workflow.run
    async def run(self, prompts: list[str], options: dict) -> list[str]:
        agent, config = build(options), {"configurable": {"thread_id": "main"}, **options.get("config", {})}
        return [(await agent.ainvoke({"messages": each}, config))["messages"][-1].text for each in prompts]


@workflow.defn
class Chat:
    """One turn for each prompt. With `hints`, the last turn is taken by forks instead."""

    @workflow.run
    async def run(self, prompts: list[str], options: dict, answers: list, state: bytes | None = None) -> dict:
        runner = AgentRunner(
            build(options),
            state=state,
            restart_args=lambda: [prompts, options, answers],
            continue_as_new_after=options.get("after"),
            shared_files=options.get("shared_files", False),
        )
        while True:
            if len(prompts) == 1 and (hints := options.pop("hints", None)):
                me = workflow.info().workflow_id
                forks = {name: await runner.fork(f"{me}-{name}", hint=hint) for name, hint in hints.items()}
                return {name: await fork for name, fork in forks.items()}
            output = await runner.run({"messages": prompts[0]}, options.get("config"))
            answers.append(output["messages"][-1].text)
            del prompts[0]
            if not prompts:
                files = {path: file["content"] for path, file in output.get("files", {}).items()}
                return {"answers": answers, "files": files, "todos": output.get("todos")}
            if options.get("between"):
                await runner.continue_as_new()


WORKFLOWS = [Ask, Chat]
