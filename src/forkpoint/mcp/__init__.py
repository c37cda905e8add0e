"""Tools from MCP servers."""

from forkpoint.errors import MissingExtraError

try:
    from forkpoint.mcp.tools import mcp_tools
except ImportError as error:
    raise MissingExtraError.of("mcp", error) from error

__all__ = ["mcp_tools"]
