"""Tools, a person and a client for our MCP server, in this process."""

import asyncio
import contextlib
from pathlib import Path

from mcp import Client, types

from forkpoint import Limits, tool
from forkpoint.mcp.server import open_server
from forkpoint.tools.functions import as_tool

STORE = Path("runs.db")


class Shop:
    def __init__(self):
        self.ran, self.forms = [], []
        self.blocked, self.go = asyncio.Event(), asyncio.Event()

    def tools(self):
        async def look_up(order: int) -> int:
            """The price of an order."""
            self.ran.append(f"look_up {order}")
            return order * 10

        @tool(approval=True)
        async def refund(order: int, note: str = "") -> str:
            self.ran.append(f"refund {order}")
            return f"refunded {order}"

        @tool(once=True)
        async def send() -> str:
            self.ran.append("send")
            self.blocked.set()
            await self.go.wait()
            return "sent"

        return [as_tool(each) for each in (look_up, refund, send)]

    def person(self, *choices, action="accept"):
        """Gives each field of each form the next choice, and the last choice from then on."""
        remaining = list(choices)

        async def answer(context, form):
            self.forms.append(form)
            fields = form.requested_schema["properties"] if choices else ()
            content = {field: remaining.pop(0) if remaining else choices[-1] for field in fields}
            return types.ElicitResult(action=action, content=content or None)

        return answer

    @contextlib.asynccontextmanager
    async def client(self, person=None, *, store=STORE, mode="auto", tools=None, wait=60, **options):
        async with (
            open_server(
                store=store, tools=tools or self.tools(), limits=Limits(), wait=wait, **options
            ) as server,
            Client(server, mode=mode, elicitation_callback=person) as client,
        ):
            yield client
