"""What an agent is made of. Whatever cannot be found raises UsageError, and is never taken to be absent."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from forkpoint.errors import UsageError
from forkpoint.langchain.branching.files import ForkableBackend
from forkpoint.langchain.internals import guards, subagents
from forkpoint.langchain.journal.savers import Agent, Saver
from forkpoint.langchain.scripts.effect_classes import classified, is_task_tool
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.langchain.scripts.middleware import ScriptMiddleware
from forkpoint.langchain.staging import replies
from forkpoint.tools.tool import Tool


@dataclass(frozen=True)
class Parent:
    """The thread that is forked, with all that is needed to copy it."""

    agent: Agent
    saver: Saver
    config: RunnableConfig
    thread: str
    backends: list[ForkableBackend]
    stages: bool = False
    """Whether its branches' effects are staged."""
    shared_files: bool = False


def middleware_of(agent: Agent) -> list[Any]:
    """Those that wrap calls, also in subgraphs."""
    return [found for graph in _with_subgraphs(agent) for found in guards.middleware_of_agent(graph)]


def subagents_of(agent: Agent) -> list[tuple[str, Any]]:
    """The name and the runnable of each, at any depth."""
    found: dict[int, tuple[str, Any]] = {}
    graphs = [agent]
    for graph in graphs:
        for tool in (tool for each in _with_subgraphs(graph) for tool in tools_of(each).values()):
            for name, runnable in subagents.behind(tool).items():
                if id(runnable) not in found and isinstance(runnable, Pregel):
                    graphs.append(runnable)
                found[id(runnable)] = name, runnable
    return list(found.values())


def agents_in(agent: Agent) -> list[Agent]:
    """It, and those of its sub-agents that are graphs."""
    return [agent, *(each for _, each in subagents_of(agent) if isinstance(each, Pregel))]


def tools_of(graph: Agent) -> Mapping[str, BaseTool]:
    nodes = (getattr(each, "bound", None) for each in graph.nodes.values())
    return {
        name: tool
        for node in nodes
        if isinstance(node, ToolNode)
        for name, tool in node.tools_by_name.items()
    }


def described_tools(agent: Agent) -> dict[str, Tool]:
    """The tools of its models and scripts, at any depth. A name that means different tools is left out."""
    found: dict[str, list[Tool]] = {}
    for graph in (each for outer in agents_in(agent) for each in _with_subgraphs(outer)):
        middleware, own = guards.middleware_of_agent(graph), tools_of(graph)
        for_scripts = [
            tool for each in middleware if isinstance(each, ScriptMiddleware) for tool in each._select(own)
        ]
        for tool in {each.name: each for each in (*own.values(), *for_scripts)}.values():
            described = classified(Exposed(tool).described, tool, middleware)
            for name in {tool.name, described.name}:
                found.setdefault(name, []).append(replace(described, name=name, alias=None))
    return {name: same[0] for name, same in found.items() if len({_class_of(each) for each in same}) == 1}


def effects_among(agent: Agent) -> Callable[[str | None], bool]:
    """Tells whether a call of its model's to a tool is an effect in itself. A script's is not."""
    tools = described_tools(agent)
    scripts = {each.claim.script_tool for each in script_middleware(agent) if not each._unstageable()}
    return lambda name: name not in scripts and not (name in tools and tools[name].read_only)


def signing_key_of(agent: Agent) -> bytes | None:
    """None also if there are several, as when a sub-agent signs its scripts with a key of its own."""
    keys = {each.claim.signing_key for each in middleware_of(agent) if isinstance(each, ScriptMiddleware)}
    return keys.pop() if len(keys) == 1 else None


def require_stageable(agent: Agent) -> None:
    """Raises UsageError unless every call that the agent can make will pass `scripts.seam`."""
    problems = [each._unstageable() for each in script_middleware(agent)]
    if not any(isinstance(each, ScriptMiddleware) for each in guards.middleware_of_agent(agent)):
        problems.append(
            "that needs an agent from create_agent or create_deep_agent, with a script middleware"
        )
    for name, runnable in [("", agent), *subagents_of(agent)]:
        if (offered := guards.tools_offered_by(runnable)) is None:
            problems.append(f"the sub-agent {name!r} is not from create_agent, and may call tools unseen")
            continue
        replies.require_own_tools(offered)
        if any(is_task_tool(tool) and not subagents.behind(tool) for tool in tools_of(runnable).values()):
            problems.append(
                "its `task` tool is not Deep Agents', and may run sub-agents that call tools unseen"
            )
    if problem := next(filter(None, problems), None):
        raise UsageError(f'Cannot stage this agent\'s effects: {problem}. Fork with effects="run".')


def script_middleware(agent: Agent) -> list[ScriptMiddleware]:
    everyones = (each for graph in agents_in(agent) for each in middleware_of(graph))
    return [each for each in everyones if isinstance(each, ScriptMiddleware)]


def _class_of(tool: Tool) -> tuple[bool, int]:
    return tool.read_only, id(getattr(tool.revert, "function", tool.revert))


def _with_subgraphs(agent: Agent) -> Iterator[Any]:
    yield agent
    yield from (graph for _, graph in agent.get_subgraphs(recurse=True) if isinstance(graph, Pregel))
