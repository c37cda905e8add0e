"""What forkpoint needs from LangGraph and LangChain which they do not make public.

Only this folder imports their private modules or reads their private attributes. The `langchain` extra pins
both to the minor release that it was written against. Where something is not as expected the set-up is
refused, since a guess could let a guarded tool run unapproved.
"""

from forkpoint.langchain.internals.layout import interrupt_id, task_id
from forkpoint.langchain.internals.task import GraphTask, Write, answers_taken

__all__ = ["GraphTask", "Write", "answers_taken", "interrupt_id", "task_id"]
