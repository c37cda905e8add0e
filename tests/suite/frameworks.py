"""What the hosts for Pydantic AI and OpenAI Agents share. Each keeps its conversations in files."""

import json
import os

from forkpoint import ConflictError, Interpreter
from forkpoint.driver.decisions import Decision, Decisions
from forkpoint.driver.record import call_json
from forkpoint.driver.results import result_json
from tests.suite.adapters import Embedded
from tests.suite.replies import read_text


class Framework(Embedded):
    """A subclass has `answer(name, decisions, by)`, where `decisions` has a `Decision` for each id."""

    def options(self, limits):
        setup = self.setup
        approvals = "plan" if setup.plans else "each"
        return {"store": setup.store, "language": setup.language, "limits": limits, "approvals": approvals}

    def write(self, file, data):
        (draft := self.setup.folder / f"{file}.{os.getpid()}").write_text(json.dumps(data))
        draft.replace(self.setup.folder / file)

    def read(self, file, default=None):
        path = self.setup.folder / file
        return json.loads(path.read_text()) if path.exists() else default

    def paused(self, name, pending):
        self.write(f"{name}.pending", pending)
        return {"status": "paused", "pending": pending}

    def ended(self, name, text):
        self.write(f"{name}.pending", [])
        if "<result>" not in text and "<error " not in text:
            raise ConflictError(text)
        return read_text(text, self.setup.language)

    async def pending(self, name):
        """What the application was last asked."""
        return self.read(f"{name}.pending", [])

    async def resume(self, name, by=None, **decisions):
        return await self.answer(name, dict(Decisions(**decisions).each()), by)

    async def repair(self, name, code):
        return await self.run(name, code, repair=True)

    async def preview(self, name, **amendments):
        [question] = await self.pending(name)
        if amendments:
            [question] = (await self.answer(name, {question["id"]: Decision("edit", amendments)}, None))[
                "pending"
            ]
        return question["args"] | {"question": question["id"]}

    async def approve_plan(self, name, plan, by):
        return await self.answer(name, {plan["question"]: Decision("approve")}, by)

    # A conversation's run is an ordinary one, and has its name.

    async def calls(self, name):
        async with Interpreter(name, store=self.setup.store) as run:
            return [call_json(call) for call in await run.calls()]

    async def revert(self, name):
        async with Interpreter(name, store=self.setup.store, tools=self.setup.functions()) as run:
            return result_json(await run.revert())
