"""The places where forkpoint wraps LangGraph's own code.

A sub-agent is compiled without our middleware, sometimes only when it is called, and LangGraph has no way to
pass middleware down to it. So these wrap the classes, once for the process. Each wrapper asks its caller's
functions whether the running graph is ours, and for any other does exactly what it did before.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, NamedTuple

from langchain.agents.middleware import human_in_the_loop
from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal._runnable import RunnableCallable
from langgraph.errors import GraphBubbleUp, GraphInterrupt, _mark_invalid_resume
from langgraph.prebuilt import ToolNode, ToolRuntime, tool_node
from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop
from langgraph.types import interrupt
from pydantic import BeforeValidator

from forkpoint.langchain.internals import loops

_SAVER_METHODS = ("get_tuple", "list", "put", "put_writes", "get_delta_channel_history")


class Halt(GraphBubbleUp):
    """The invocation cannot go on, for a reason that is not the tool's. The outermost call raises `cause`.

    Tool nodes and middleware let this kind of exception pass, and never make a tool's result of it.
    """

    def __init__(self, cause: BaseException) -> None:
        super().__init__(cause)
        self.cause = cause


class NodeCall(NamedTuple):
    """A model's tool call, as it arrives at a tool node."""

    node: ToolNode
    call: ToolCall
    runtime: ToolRuntime[Any, Any]
    proceed: Callable[[ToolCall, ToolRuntime[Any, Any]], Any]
    """All the node's middleware, and then the tool. Async in an async graph."""


def around_tool_calls(serve: Callable[[NodeCall], Any], aserve: Callable[[NodeCall], Awaitable[Any]]) -> None:
    """Every call that a tool node gets goes to these functions."""

    def wrapping(original: Any, wrapper: Callable[[NodeCall], Any]) -> Any:
        @functools.wraps(original)
        def run_one(node: ToolNode, call: ToolCall, input_type: str, tool_runtime: Any) -> Any:
            def proceed(call: ToolCall, runtime: Any) -> Any:
                return original(node, call, input_type, runtime)

            return wrapper(NodeCall(node, call, tool_runtime, proceed))

        return run_one

    _wrap(ToolNode, "_run_one", lambda original: wrapping(original, serve))
    _wrap(ToolNode, "_arun_one", lambda original: wrapping(original, aserve))


def around_tools(is_ours: Callable[[], bool], check: Callable[[BaseTool | None, BaseTool], None]) -> None:
    """Below all middleware, where the tool itself is called.

    If middleware has replaced the tool of a model's call, `check` gets the node's own and the replacement.
    If a sub-agent's checkpointer fails inside the tool, that becomes a `Halt` before any middleware sees it.
    """

    @contextlib.contextmanager
    def halting(node: ToolNode, request: Any, config: RunnableConfig) -> Iterator[None]:
        own = node.tools_by_name.get(request.tool_call["name"])
        # A script's calls run in namespaces of their own.
        by_model = _namespace(request.runtime.config if request.runtime else config) == _namespace(config)
        if by_model and request.tool is not own and request.tool is not None and is_ours():
            check(own, request.tool)
        try:
            yield
        except Exception as error:
            if not isinstance(error, GraphBubbleUp) and is_ours() and _is_from_checkpointer(error, config):
                raise Halt(error) from error
            raise

    def wrapping(original: Any) -> Any:
        def execute(node: ToolNode, request: Any, input_type: str, config: RunnableConfig) -> Any:
            with halting(node, request, config):
                return original(node, request, input_type, config)

        return execute

    def awrapping(original: Any) -> Any:
        async def execute(node: ToolNode, request: Any, input_type: str, config: RunnableConfig) -> Any:
            with halting(node, request, config):
                return await original(node, request, input_type, config)

        return execute

    _wrap(ToolNode, "_execute_tool_sync", wrapping)
    _wrap(ToolNode, "_execute_tool_async", awrapping)


def fit_answers_to_guards(
    is_ours: Callable[[], bool], fit: Callable[[Any, Any], Any], heard: Callable[[Any, Any], None]
) -> None:
    """`HumanInTheLoopMiddleware` gets `fit(question, answer)` in place of the answer, and so does `heard`.

    If `fit` raises ValueError, LangGraph does not store the answer, and the question stays open.
    """

    def ask(value: Any, *, response_schema: Any = None) -> Any:
        if not is_ours():
            return interrupt(value, response_schema=response_schema)
        checked: Any = Annotated[response_schema or Any, BeforeValidator(lambda given: fit(value, given))]
        try:
            answer = interrupt(value, response_schema=checked)
        except GraphInterrupt as pause:
            if response_schema is not None:
                raise
            [question] = pause.args[0]
            raise GraphInterrupt((dataclasses.replace(question, response_schema=None),)) from None
        heard(value, answer)
        return answer

    _wrap(human_in_the_loop, "interrupt", lambda original: ask)


def let_approved_calls_pass(is_approved: Callable[[Any, ToolCall], bool]) -> None:
    """A `HumanInTheLoopMiddleware` does not ask about a call if `is_approved(guard, call)`."""

    def wrapping(original: Any) -> Any:
        def resolve(guard: Any, request: Any) -> Any:
            return (request, None) if is_approved(guard, request.tool_call) else original(guard, request)

        return resolve

    _wrap(human_in_the_loop.HumanInTheLoopMiddleware, "_resolve_per_call", wrapping)


def waive_questions(waives: Callable[[Any, ToolCall, list[str]], bool]) -> None:
    """A guard that asks after the model's reply leaves a call out if `waives(state, call, its decisions)`."""

    def wrapping(original: Any) -> Any:
        def should(guard: Any, call: ToolCall, rule: Any, state: Any, runtime: Any) -> Any:
            return not waives(state, call, rule["allowed_decisions"]) and original(
                guard, call, rule, state, runtime
            )

        return should

    _wrap(human_in_the_loop.HumanInTheLoopMiddleware, "_should_interrupt", wrapping)


def replace_model_nodes(replacement: Callable[[], Callable[[Any], Any] | None]) -> None:
    """As an agent's graph starts, `replacement()` may give a node to take its model's place in that run."""

    def wrapping(original: Any) -> Any:
        def enter(loop: Any) -> Any:
            if "model" in loop.nodes and (node := replacement()):
                bound = RunnableCallable(node, name="model", trace=False)
                loop.nodes = {**loop.nodes, "model": loop.nodes["model"].copy({"bound": bound})}
            return original(loop)

        return enter

    _wrap(SyncPregelLoop, "__enter__", wrapping)
    _wrap(AsyncPregelLoop, "__aenter__", wrapping)


def keep_question_open(error: Exception) -> Exception:
    """Tells LangGraph that an error is about an answer, so that it lets the tasks beside this one finish."""
    _mark_invalid_resume(error)
    return error


def notice_ctrl_c() -> None:
    """Under `invoke`, tools run on other threads, and after Ctrl-C the main one only waits for them to end.

    It does so in one of two places. Both now tell `GraphTask.abandoned` first.
    """

    def with_notice(original: Any) -> Any:
        @contextlib.contextmanager
        def executor(config: RunnableConfig) -> Iterator[concurrent.futures.Executor]:
            with original(config) as threads:
                try:
                    yield threads
                except (KeyboardInterrupt, SystemExit):
                    if running := loops.around(config):
                        loops.abandon(running[0])
                    raise

        return executor

    def exit_with_notice(original: Any) -> Any:
        def leave(loop: SyncPregelLoop, kind: Any, error: BaseException | None, trace: Any) -> Any:
            if error is not None and not isinstance(error, Exception):  # also a stream that is closed
                loops.abandon(loop)
            return original(loop, kind, error, trace)

        return leave

    _wrap(tool_node, "get_executor_for_config", with_notice)
    _wrap(SyncPregelLoop, "__exit__", exit_with_notice)


def _wrap(owner: object, name: str, wrapping: Callable[[Any], Any]) -> None:
    setattr(owner, name, wrapping(getattr(owner, name)))


def _namespace(config: RunnableConfig) -> object:
    return config.get("configurable", {}).get("checkpoint_ns")


def _is_from_checkpointer(error: BaseException | None, config: RunnableConfig) -> bool:
    """Checkpointers share no class of exception, so this looks at where it was raised."""
    savers = [loop.checkpointer for loop in loops.around(config) if loop.checkpointer]
    methods = [
        getattr(saver, prefix + name) for saver in savers for name in _SAVER_METHODS for prefix in ("", "a")
    ]
    code = {getattr(method, "__code__", None) for method in methods}
    seen = set()
    while error is not None and id(error) not in seen:
        if any(frame.f_code in code for frame, _ in traceback.walk_tb(error.__traceback__)):
            return True
        seen.add(id(error))
        error = error.__cause__
    return False
