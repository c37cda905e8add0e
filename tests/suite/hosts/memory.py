"""`Interpreter`, with no store."""

from forkpoint import Interpreter, Limits
from forkpoint.driver.results import result_json
from forkpoint.mcp import mcp_tools
from tests.suite import schemas
from tests.suite.adapters import Embedded


class Adapter(Embedded):
    is_private = True
    store = None

    async def open(self, stack):
        self._open, self._tools = {}, self.setup.functions()
        if self.setup.schemas:
            self._tools = await stack.enter_async_context(mcp_tools(schemas.CONFIG, tools=self._tools))

    def interpreter(self, name):
        if name not in self._open:
            setup = self.setup
            options = {"tools": self._tools, "limits": Limits(**setup.limits), **setup.language_option}
            self._open[name] = Interpreter(name, store=self.store, **options)
        return self._open[name]

    async def run(self, name, code):
        return result_json(await self.interpreter(name).run(code))

    async def resume(self, name, **decisions):
        return result_json(await self.interpreter(name).resume(**decisions))

    async def cancel(self, name):
        await self.interpreter(name).cancel()

    async def pending(self, name):
        return (await self.resume(name))["pending"]

    async def position(self, name):
        return (await self.interpreter(name).history())[-1].position

    async def fork(self, name, branch, at):
        self._open[branch] = await self.interpreter(name).fork(branch, at=at)
        return branch
