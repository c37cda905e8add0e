"""The same agent, on LangGraph's `AsyncPostgresSaver`. Scenarios share its tables, as users' threads do."""

from tests.suite import stored
from tests.suite.hosts import agent_memory


class Adapter(agent_memory.Adapter):
    is_private = False
    service = "postgres_checkpointer"

    async def checkpointer_address(self):
        return self.setup.address

    def stored(self, name):
        return stored.SqlThread(self.setup.address, name, table="checkpoint_writes", column="blob")
