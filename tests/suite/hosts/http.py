"""`forkpoint serve`, on an SQLite store."""

import httpx

from tests.server.process import PLAIN, TOKEN
from tests.suite.hosts import cli
from tests.suite.replies import Killed, Refused

KINDS = {
    "busy": ["BusyError", "ConflictError"],
    "conflict": ["ConflictError"],
    "not_found": ["NotFoundError"],
    "invalid": ["UsageError"],
    "store": ["StoreError"],
}


class Adapter(cli.Adapter):
    imports = (*cli.Adapter.imports, "forkpoint.cli.serve")

    async def start(self):
        self._is_recovering = self.setup.kills > 0
        server = await self.launch("serve", "--port=0", *self.tools, *self.options, FORKPOINT_TOKEN=TOKEN)
        self._url = (await server.logs(r"Listening on (\S+)\n"))[1]

    async def request(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        try:
            async with httpx.AsyncClient(headers=headers, timeout=None, **PLAIN) as client:
                reply = await client.request(method, f"{self._url}/v1/runs{path}", json=body)
        except httpx.TransportError as error:
            raise Killed from error
        if reply.is_error:
            error = reply.json()["error"]
            raise Refused(error["message"], KINDS[error["type"]])
        return reply.json()

    async def run(self, name, code):
        if name not in [run["name"] for run in (await self.request("GET", ""))["runs"]]:
            await self.request("POST", "", {"name": name})
        return await self.request("POST", f"/{name}/scripts", {"code": code})

    async def resume(self, name, **decisions):
        try:
            return await self.request("POST", f"/{name}/resume", decisions)
        except Refused as refusal:
            if decisions or not (self._is_recovering and refusal.is_a("BusyError")):
                raise
        # A server that has just started carries on what was cut off by itself.
        return (await self.request("GET", f"/{name}?wait=150"))["result"]

    async def cancel(self, name):
        await self.request("POST", f"/{name}/cancel")

    async def pending(self, name):
        return (await self.request("GET", f"/{name}"))["result"]["pending"]

    async def position(self, name):
        return (await self.request("GET", f"/{name}"))["position"]

    async def fork(self, name, branch, at):
        return (await self.request("POST", f"/{name}/fork", {"name": branch, "at": at}))["name"]

    async def repair(self, name, code):
        return await self.request("POST", f"/{name}/scripts", {"code": code, "repair": True})

    async def revert(self, name):
        return await self.request("POST", f"/{name}/revert")

    async def calls(self, name):
        return (await self.request("GET", f"/{name}/calls"))["calls"]

    async def preview(self, name, **amendments):
        return await self.request("POST", f"/{name}/preview", amendments)

    async def approve_plan(self, name, plan, by):
        return await self.request("POST", f"/{name}/plans/{plan['id']}/approve", {"by": by})

    async def stage(self, name, codes):
        for branch, code in codes.items():
            await self.request("POST", f"/{name}/fork", {"name": branch, "effects": "stage"})
            await self.run(branch, code)
        return [{"name": branch, "plan": await self.request("GET", f"/{branch}/plan")} for branch in codes]

    async def commit(self, name, branch, by):
        await self.request("POST", f"/{branch['name']}/commit", {"plan": branch["plan"]["id"], "by": by})
