"""`Interpreter`, on a Postgres store. Each scenario has a schema of its own."""

from tests.store.servers import address_of
from tests.suite import stored
from tests.suite.hosts import memory


class Adapter(memory.Adapter):
    is_private = False
    service = "postgres"

    @property
    def store(self):
        return address_of(self.setup.address, self.setup.id)

    def stored(self, name):
        return stored.Store(f"{self.setup.address} dbname=postgres options=-csearch_path={self.setup.id}")
