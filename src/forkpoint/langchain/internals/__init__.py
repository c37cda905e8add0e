"""What forkpoint needs from LangGraph and LangChain which they do not make public.

No other folder of `forkpoint.langchain` uses their private names, apart from a tool's `_run` and `_arun`,
which LangChain documents for subclasses, and two methods that `scripts/parameters.py` looks at to learn
whether a tool parses its input in the usual way. The `langchain` extra pins both packages to the minor
release that this was written against. Where something is not as expected the set-up is refused, since a
guess could let a guarded tool run unapproved.

`task`, `loops`, `rivals`, `swapping` and `checkpointer` reach into a graph that is running, and `server` into
the server that runs it. `guards`, `subagents` and `files` reach into an agent's middleware and tools, and
`layout` into what is stored, which `shortcuts` writes more cheaply. `hooks`, `memory` and `steps` wrap
LangGraph's own code.
"""

from forkpoint.langchain.internals.layout import interrupt_id, task_id
from forkpoint.langchain.internals.task import GraphTask, Write, answers_taken

__all__ = ["GraphTask", "Write", "answers_taken", "interrupt_id", "task_id"]
