"""Finding an agent's guards: the middleware that asks a person, or a judge, before a tool runs."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    AutoModeMiddleware,
    HumanInTheLoopMiddleware,
    InterruptOnConfig,
)
from langgraph.prebuilt import ToolNode

from forkpoint.errors import UsageError

Middleware = AgentMiddleware[Any, Any, Any]
Guard = HumanInTheLoopMiddleware[Any, Any, Any]

_BATCH_HOOKS = ("after_model", "aafter_model", "_should_interrupt")


def middleware_of(node: ToolNode) -> list[object]:
    """Those that wrap the node's tool calls, outermost first."""
    return _middleware_in(getattr(node, "_awrap_tool_call", None))


def rules_for(chain: Sequence[object], tool: str) -> list[tuple[Guard, InterruptOnConfig]]:
    """Each guard that names a tool, with its rule for it."""
    guards = (each for each in chain if isinstance(each, HumanInTheLoopMiddleware))
    return [(each, each.interrupt_on[tool]) for each in guards if tool in each.interrupt_on]


def unseeing(chain: Sequence[object], ours: Middleware) -> list[Middleware]:
    """The guards that a script's calls would not pass, in a form that checks such calls."""
    if not any(each is ours for each in chain):
        raise cannot_tell()
    found: list[Middleware] = []
    later = False
    for each in chain:
        later = later or each is ours
        if isinstance(each, AutoModeMiddleware) and not later:
            found.append(each)
        if not isinstance(each, HumanInTheLoopMiddleware):
            continue
        if getattr(each, "interrupt_mode", None) not in ("batched", "per_call"):
            raise cannot_tell()
        if each.interrupt_mode == "batched":
            _require_stock_rules(each)
        if not later or each.interrupt_mode == "batched":
            stand_in = copy.copy(each)
            stand_in.interrupt_mode = "per_call"
            found.append(stand_in)
    return found


def _middleware_in(wrapper: Any) -> list[object]:
    """Outermost first. `create_agent` keeps its middleware only in the closures that chain them."""
    found: list[object] = []
    while not hasattr(wrapper, "__wrapped__"):
        cells = getattr(wrapper, "__closure__", None) or ()
        names = wrapper.__code__.co_freevars if cells else ()
        links = {name: cell.cell_contents for name, cell in zip(names, cells, strict=True)}
        if links.keys() != {"outer", "inner"}:
            raise cannot_tell()
        found += _middleware_in(links["outer"])
        wrapper = links["inner"]
    method = inspect.unwrap(wrapper, stop=inspect.ismethod)
    if not isinstance(middleware := getattr(method, "__self__", None), AgentMiddleware):
        raise cannot_tell()
    return [*found, middleware]


def _require_stock_rules(guard: Guard) -> None:
    for hook in _BATCH_HOOKS:
        if getattr(type(guard), hook) is not getattr(HumanInTheLoopMiddleware, hook):
            raise UsageError(
                f"{type(guard).__name__} overrides {hook}, which never sees a script's calls, so forkpoint "
                "cannot tell which tools it guards. Put its rules in `interrupt_on`, with `when` for those "
                'that depend on the call, or in wrap_tool_call with interrupt_mode="per_call".'
            )


def cannot_tell() -> UsageError:
    return UsageError(
        "forkpoint cannot tell which tools this agent's `interrupt_on` guards, so it will not let scripts "
        "call any. Pass the middleware itself to create_agent or create_deep_agent, and install the "
        "releases of langchain and langgraph that forkpoint[langchain] asks for."
    )
