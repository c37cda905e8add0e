"""JSON-RPC over a process's stdin and stdout, as an MCP server speaks it. So do the suite's own workers."""

import asyncio
import itertools
import json

from tests.suite.replies import Killed


class Caller:
    def __init__(self, process):
        self._process, self._ids, self._waiting = process, itertools.count(1), {}
        self._reading = asyncio.create_task(self._read())

    async def call(self, method, params):
        """The whole response. A caller that is cancelled says so, as an MCP client does when it gives up."""
        id = next(self._ids)
        response = self._waiting[id] = asyncio.get_running_loop().create_future()
        self.send(id=id, method=method, params=params)
        try:
            await asyncio.wait([response, self._reading], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.send(method="notifications/cancelled", params={"requestId": id})
            raise
        if not response.done():
            raise Killed
        return response.result()

    def send(self, **message):
        if not self._process.killed:
            self._process.writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _read(self):
        try:
            async for line in self._process.reader:
                if line.endswith(b"\n") and "method" not in (message := json.loads(line)):
                    self._waiting.pop(message["id"]).set_result(message)
        except ConnectionError:  # it was killed before it had read all that we sent
            pass
