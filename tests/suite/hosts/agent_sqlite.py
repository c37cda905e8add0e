"""The same agent, on LangGraph's `AsyncSqliteSaver`."""

from tests.suite import stored
from tests.suite.hosts import agent_memory


class Adapter(agent_memory.Adapter):
    is_private = False

    async def checkpointer_address(self):
        return str(self.setup.store)

    def stored(self, name):
        return stored.SqlThread(self.setup.store, name, table="writes", column="value")
