"""Finding an agent's middleware, and its *guards*: those that ask a person or a judge before a tool runs."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    AutoModeMiddleware,
    HumanInTheLoopMiddleware,
    InterruptOnConfig,
    ToolCallRequest,
)
from langchain.agents.middleware.human_in_the_loop import (
    _EDITED_TOOL_CALLS_KEY,
    _answer_message,
    _decision_schema,
)
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from pydantic import BeforeValidator, TypeAdapter

from forkpoint.errors import UsageError

Middleware = AgentMiddleware[Any, Any, Any]
Guard = HumanInTheLoopMiddleware[Any, Any, Any]

_BATCH_HOOKS = ("after_model", "aafter_model", "_should_interrupt")


def middleware_of(node: ToolNode) -> list[object]:
    """Those that wrap the node's tool calls, outermost first."""
    wrapper = getattr(node, "_awrap_tool_call", NotImplemented)
    return [] if wrapper is None else _middleware_in(wrapper)


def middleware_of_agent(graph: Any) -> list[object]:
    """Those that wrap the model calls or tool calls of a graph from `create_agent`. Others have none."""
    function = getattr(getattr(getattr(graph, "nodes", {}).get("model"), "bound", None), "afunc", None)
    marks = (getattr(graph, "config", None) or {}).get("metadata", {})
    is_marked = (
        marks.get("ls_integration") in ("langchain_create_agent", "deepagents") and "model" in graph.nodes
    )
    if not is_marked and getattr(function, "__module__", None) != create_agent.__module__:
        return []
    try:
        wrapper = _enclosed(function)["awrap_model_call_handler"]
        found = [] if wrapper is None else _middleware_in(wrapper)
        found += middleware_of(graph.nodes["tools"].bound) if "tools" in graph.nodes else []
        return list({id(each): each for each in found}.values())
    except (KeyError, UsageError):
        raise UsageError(
            "forkpoint cannot find this agent's middleware, so it cannot tell whether branches would share "
            "files. Install the releases of langchain and langgraph that forkpoint[langchain] asks for."
        ) from None


def tools_offered_by(graph: Any) -> list[Any] | None:
    """The tools of a graph from `create_agent`, with those that its provider runs. None for any other."""
    function = getattr(getattr(getattr(graph, "nodes", {}).get("model"), "bound", None), "afunc", None)
    if getattr(function, "__module__", None) != create_agent.__module__:
        return None
    tools: list[Any] | None = _enclosed(function).get("default_tools")
    return tools


def rules_for(chain: Sequence[object], tool: str) -> list[tuple[Guard, InterruptOnConfig]]:
    """Each guard that names a tool, with its rule for it."""
    guards = (each for each in chain if isinstance(each, HumanInTheLoopMiddleware))
    return [(each, each.interrupt_on[tool]) for each in guards if tool in each.interrupt_on]


def is_once(chain: Sequence[object], tool: BaseTool) -> bool:
    """Whether a call must not be retried unasked. Unless the tool says, that is if it is guarded."""
    return bool((tool.metadata or {}).get("once", bool(rules_for(chain, tool.name))))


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
        links = _enclosed(wrapper)
        if "single_handler" in links:
            return _middleware_in(links["single_handler"])
        if links.keys() - {"_to_composed_result"} != {"outer", "inner"}:
            raise cannot_tell()
        found += _middleware_in(links["outer"])
        wrapper = links["inner"]
    method = inspect.unwrap(wrapper, stop=inspect.ismethod)
    if not isinstance(middleware := getattr(method, "__self__", None), AgentMiddleware):
        raise cannot_tell()
    return [*found, middleware]


def _enclosed(function: Any) -> dict[str, Any]:
    cells = getattr(function, "__closure__", None) or ()
    found = {}
    for name, cell in zip(function.__code__.co_freevars if cells else (), cells, strict=True):
        with contextlib.suppress(ValueError):  # a variable that was never assigned
            found[name] = cell.cell_contents
    return found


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


def asks_about(guard: Guard, rule: InterruptOnConfig, request: ToolCallRequest) -> bool:
    """Whether a guard asks about this very call. Its rule's `when` gets what the guard itself would give."""
    if guard.interrupt_mode == "batched":
        runtime: Any = request.runtime
        return guard._should_interrupt(request.tool_call, rule, request.state, runtime)
    return "when" not in rule or rule["when"] is None or rule["when"](request)


def as_edited(call: ToolCall, state: Any) -> ToolCall:
    """The call that will run, if a reviewer has edited it at a guard that asks after the model."""
    edits = state.get(_EDITED_TOOL_CALLS_KEY) if isinstance(state, dict) else None
    if not (edit := (edits or {}).get(call["id"])):
        return call
    return {**call, "name": edit["name"], "args": edit["args"]}


def without_edits(state: Any) -> Any:
    is_edited = isinstance(state, dict) and state.get(_EDITED_TOOL_CALLS_KEY)
    return state | {_EDITED_TOOL_CALLS_KEY: {}} if is_edited else state


def question_about(guard: Guard, rule: InterruptOnConfig, request: ToolCallRequest) -> dict[str, Any]:
    """The value of the interrupt that a guard would raise for a call."""
    return dict(guard._tool_approval_request(request, rule))


def answer_schema(allowed: Sequence[Any], name: str, tool: BaseTool | None = None) -> dict[str, Any]:
    """The `response_schema` that a guard would publish for a call."""
    return TypeAdapter(_decision_schema(allowed, name, tool)).json_schema()


def check_answer(
    allowed: Sequence[Any], name: str, tool: BaseTool | None, answer: Any, fit: Callable[[Any], Any]
) -> None:
    """Raises the ValidationError that a guard would, on being given `fit(answer)`."""
    checked: Any = Annotated[_decision_schema(allowed, name, tool), BeforeValidator(fit)]
    TypeAdapter(checked).validate_python(answer)


def allowed_by(schema: object) -> list[str]:
    """The types of answer in a guard's `response_schema`. None for anybody else's."""
    titles = [schema.get("title"), *schema.get("$defs", ())] if isinstance(schema, dict) else []
    return [type for type in ("approve", "edit", "reject", "respond") if f"{type.title()}Decision" in titles]


def answer_message(call: ToolCall, answer: Any) -> ToolMessage:
    """What a guard tells a model about a call that a person has rejected or answered."""
    return _answer_message(call, answer)
