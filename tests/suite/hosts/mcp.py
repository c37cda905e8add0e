"""`forkpoint mcp`, on an SQLite store. A model cannot decide on calls, so the command line does."""

from tests.suite.hosts import cli
from tests.suite.replies import read_text
from tests.suite.rpc import Caller

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "suite", "version": "1"}}


class Adapter(cli.Adapter):
    imports = (*cli.Adapter.imports, "forkpoint.cli.mcp")

    async def start(self):
        self._server = Caller(await self.launch("mcp", "--wait=1", *self.tools, *self.options))
        await self._server.call("initialize", HELLO)
        self._server.send(method="notifications/initialized")

    async def text(self, tool, **arguments):
        response = await self._server.call("tools/call", {"name": tool, "arguments": arguments})
        return response["result"]["content"][0]["text"]

    async def result(self, tool, name, *, patient=True, **arguments):
        """If it is `patient`, it waits for a script that is still running, as the reply advises."""
        text = await self.text(tool, name=name, **arguments)
        while patient and text.startswith("<running>"):
            text = await self.text("resume", name=name)
        result = read_text(text, self.setup.language)
        return result | {"pending": await self.pending(name) if result["status"] == "paused" else []}

    async def run(self, name, code):
        return await self.result("eval", name, code=code)

    async def repair(self, name, code):
        return await self.result("eval", name, code=code, repair=True)

    async def resume(self, name, **decisions):
        if decisions:
            await self.command("resume", name, *cli.flags(**decisions), "--json")
        # For a script that another worker is running, "still running" is this host's refusal.
        is_taken = not decisions and f'"{name}": running' in await self.text("interpreters")
        return await self.result("resume", name, patient=not is_taken)

    async def cancel(self, name):
        await self.result("cancel", name)

    async def position(self, name):
        return int((await self.text("history", name=name)).splitlines()[-1].split()[0])

    async def fork(self, name, branch, at):
        text = await self.text("fork", name=name, branch=branch, at=at)
        if not text.startswith("Forked"):
            raise cli.Refused(text)
        return branch
