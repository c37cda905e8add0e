"""`ScriptTool`, on an SQLite store."""

import uuid

from forkpoint import ConflictError, Limits, Plan, Runs
from forkpoint.agents import ScriptTool
from forkpoint.driver.record import call_json
from forkpoint.driver.results import pending_json
from forkpoint.mcp import mcp_tools
from tests.suite import schemas
from tests.suite.adapters import Embedded
from tests.suite.hosts.memory import carried
from tests.suite.replies import read_text


class Adapter(Embedded):
    async def open(self, stack):
        setup, tools = self.setup, self.setup.functions()
        if setup.schemas:
            tools = await stack.enter_async_context(mcp_tools(schemas.CONFIG, tools=tools))
        self._scripts = ScriptTool(
            tools=tools, store=setup.store, language=setup.language, limits=Limits(**setup.limits)
        )

    def read(self, reply):
        if reply.status in ("refused", "running"):
            raise ConflictError(reply.text)
        return read_text(reply.text, self.setup.language) | {"pending": pending_json(reply.pending)}

    async def run(self, name, code, **flags):
        arguments = {"code": code, **flags}
        return self.read(await self._scripts.call(arguments, session=name, call_id=uuid.uuid4().hex))

    async def resume(self, name, **decisions):
        return self.read(await self._scripts.resume(session=name, **decisions))

    async def cancel(self, name):
        await self._scripts.cancel(session=name)

    async def pending(self, name):
        async with Runs(self.setup.store) as runs:
            return pending_json((await runs.get(name)).pending)

    async def position(self, name):
        return (await self._scripts.history(session=name))[-1].position

    async def fork(self, name, branch, at):
        return await self._scripts.fork(session=name, name=branch, at=at)

    async def repair(self, name, code):
        return await self.run(name, code, repair=True)

    async def revert(self, name):
        reply = await self._scripts.revert(session=name)
        return self.read(reply) | {"value": reply.value}

    async def calls(self, name):
        return [call_json(call) for call in await self._scripts.calls(session=name)]

    async def preview(self, name, **amendments):
        return carried(await self._scripts.preview(session=name, **amendments))

    async def approve_plan(self, name, plan, by):
        return await self.resume(name, approve=Plan.load(plan["text"]), by=by)

    async def stage(self, name, codes):
        for branch, code in codes.items():
            await self.run(await self._scripts.fork(session=name, name=branch, effects="stage"), code)
        return [{"name": each, "plan": carried(await self._scripts.plan(session=each))} for each in codes]

    async def commit(self, name, branch, by):
        await self._scripts.commit(session=branch["name"], approve=Plan.load(branch["plan"]["text"]), by=by)
