"""What an agent is made of. Whatever cannot be found raises UsageError, and is never taken to be absent."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from forkpoint.langchain.internals import guards, subagents
from forkpoint.langchain.journal.savers import Agent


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


def _with_subgraphs(agent: Agent) -> Iterator[Any]:
    yield agent
    yield from (graph for _, graph in agent.get_subgraphs(recurse=True) if isinstance(graph, Pregel))
