"""The same agent, on `AsyncValkeySaver`."""

from tests.suite import stored
from tests.suite.hosts import agent_memory


class Adapter(agent_memory.Adapter):
    is_private = False
    service = "valkey"

    @classmethod
    def warm(cls):
        import langgraph_checkpoint_aws  # noqa: F401

        super().warm()

    async def checkpointer_address(self):
        return self.setup.address

    def stored(self, name):
        return stored.ValkeyThread(self.setup.address, name)
