"""A real MCP server, for the frameworks' own clients."""

import os

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("shop", instructions="Prices are in euros.")


class Stock(BaseModel):
    count: int
    code: str


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock(item: str) -> Stock:
    """How many are left."""
    return Stock(count=len(item), code="5")


@server.tool()
def order(item: str) -> Stock:
    """Orders one."""
    if item == "moon":
        raise ToolError("not for sale")
    if item == "the last":  # the server dies before it can answer
        os._exit(1)
    return Stock(count=1, code=item)


if __name__ == "__main__":
    server.run()
