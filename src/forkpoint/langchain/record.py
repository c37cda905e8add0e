"""`calls_of`."""

from langchain_core.runnables import RunnableConfig

from forkpoint.langchain.branching.parts import signing_key_of
from forkpoint.langchain.journal.savers import Agent, saver_of, thread_of
from forkpoint.langchain.scripts.record import AgentCall as AgentCall
from forkpoint.langchain.scripts.record import thread_calls as thread_calls


async def calls_of(agent: Agent, config: RunnableConfig) -> list[AgentCall]:
    """The calls of a thread's scripts, models and sub-agents that have journals, oldest first."""
    thread = thread_of(config)
    return await thread_calls(await saver_of(agent, thread), thread, key=signing_key_of(agent))
