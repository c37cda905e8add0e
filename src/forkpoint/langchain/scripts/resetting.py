"""`reset_interpreter`."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.langchain.journal.savers import thread_of, with_saver
from forkpoint.langchain.scripts.standing import FAILED, HEAD


async def reset_interpreter(agent: Pregel[Any, Any, Any, Any], config: RunnableConfig) -> None:
    """Has a thread's next script start with no variables, as after its journal was damaged.

    The conversation stays, and so does the journal: earlier checkpoints keep their variables.
    """
    thread = thread_of(config)
    agent, _ = await with_saver(agent, thread)
    if HEAD not in agent.channels:
        raise UsageError("This agent has no interpreter to reset. Pass the one with a script middleware.")
    state = await agent.aget_state(config)
    if state.created_at is None:
        raise NotFoundError(f"Thread {thread!r} has no checkpoint. Check its id.")
    if state.next:
        # With other variables the unfinished script would be a new one, and make its calls again.
        raise ConflictError(
            f"Thread {thread!r} is in the middle of a turn. Finish the turn, or leave it by sending a new "
            "message, and then reset the interpreter."
        )
    await agent.aupdate_state(config, {HEAD: "", FAILED: {}})
