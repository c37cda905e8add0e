"""What an agent is made of."""

from typing import Any

from forkpoint.langchain.branching.threads import Agent
from forkpoint.langchain.internals import guards


def middleware_of(agent: Agent) -> list[Any]:
    """Those that wrap calls, also in subgraphs. Raises UsageError if an agent's cannot be found."""
    graphs = [agent, *(graph for _, graph in agent.get_subgraphs(recurse=True))]
    return [found for graph in graphs for found in guards.middleware_of_agent(graph)]
