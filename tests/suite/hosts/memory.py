"""`Interpreter`, with no store."""

from forkpoint import Interpreter, Limits, Plan
from forkpoint.driver.plans import plan_json
from forkpoint.driver.record import call_json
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

    async def repair(self, name, code):
        return result_json(await self.interpreter(name).repair(code))

    async def revert(self, name):
        return result_json(await self.interpreter(name).revert())

    async def calls(self, name):
        return [call_json(call) for call in await self.interpreter(name).calls()]

    async def preview(self, name, **amendments):
        return carried(await self.interpreter(name).preview(**amendments))

    async def approve_plan(self, name, plan, by):
        return await self.resume(name, approve=Plan.load(plan["text"]), by=by)

    async def stage(self, name, codes):
        for branch, code in codes.items():
            self._open[branch] = await self.interpreter(name).fork(branch, effects="stage")
            await self._open[branch].run(code)
        return [{"name": branch, "plan": carried(await self._open[branch].plan())} for branch in codes]

    async def commit(self, name, branch, by):
        await self.interpreter(branch["name"]).commit(approve=Plan.load(branch["plan"]["text"]), by=by)


def carried(plan):
    return plan_json(plan) | {"text": plan.dump()}
