"""`calls_of`."""

from langchain_core.runnables import RunnableConfig

from forkpoint.langchain.branching.parts import effects_among, signing_key_of
from forkpoint.langchain.branching.strays import stray_calls
from forkpoint.langchain.journal.savers import Agent, saver_of, thread_of
from forkpoint.langchain.scripts.record import AgentCall as AgentCall
from forkpoint.langchain.scripts.record import thread_calls as thread_calls


async def calls_of(agent: Agent, config: RunnableConfig) -> list[AgentCall]:
    """The calls of a thread's scripts, models and sub-agents that have journals, oldest first.

    It also has any other effect of the model's that is missing from the conversation.
    """
    thread = thread_of(config)
    saver = await saver_of(agent, thread)
    calls = await thread_calls(saver, thread, key=signing_key_of(agent))
    return sorted(calls + await stray_calls(saver, thread, effects_among(agent)), key=lambda call: call.asked)
