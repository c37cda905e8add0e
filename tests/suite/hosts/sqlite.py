"""`Interpreter`, on an SQLite store."""

from tests.suite.hosts import memory


class Adapter(memory.Adapter):
    is_private = False

    @property
    def store(self):
        return self.setup.store
