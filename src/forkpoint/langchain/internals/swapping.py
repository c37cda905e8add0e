"""Changing the tool that a tool node is about to run, below all middleware."""

from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from forkpoint.langchain.internals.hooks import _wrap


def swap_async_tools(swap: Callable[[BaseTool], BaseTool]) -> None:
    """In an async graph, `swap(tool)` runs in place of each tool. It returns the tool if that is not ours."""

    def wrapping(original: Any) -> Any:
        async def execute(node: ToolNode, request: Any, *args: Any) -> Any:
            if request.tool is not None and (tool := swap(request.tool)) is not request.tool:
                request = request.override(tool=tool)
            return await original(node, request, *args)

        return execute

    _wrap(ToolNode, "_execute_tool_async", wrapping)
