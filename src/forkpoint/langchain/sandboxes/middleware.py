"""Programmatic tool calling: the model reaches its tools through scripts alone."""

import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from deepagents.backends import CompositeBackend
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents.middleware import ModelRequest, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.types import Command

from forkpoint.agents.offer import Offer
from forkpoint.checks import check_number
from forkpoint.driver.limits import Limits
from forkpoint.errors import UsageError
from forkpoint.journal import Shortcut
from forkpoint.langchain.blocking import block_on
from forkpoint.langchain.hints.middleware import Placement
from forkpoint.langchain.internals import GraphTask
from forkpoint.langchain.sandboxes import commands, following, loop, loss
from forkpoint.langchain.sandboxes import prompts as sandbox_prompts
from forkpoint.langchain.sandboxes.backend import SandboxBackend
from forkpoint.langchain.sandboxes.execute import CommandInput, execute
from forkpoint.langchain.sandboxes.protocol import InteractiveBackend
from forkpoint.langchain.scripts import options, subagents
from forkpoint.langchain.scripts.calls import InnerCalls
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.langchain.scripts.middleware import Approvals, ScriptMiddleware, in_graph
from forkpoint.langchain.scripts.sessions import Sessions
from forkpoint.langchain.scripts.subagents import Subagents
from forkpoint.sandbox import SandboxLimits
from forkpoint.tools import signatures
from forkpoint.tools.toolbox import BRANCH, Toolbox, about

_TOOL_NAME = "js_eval"
_EXECUTE = "execute"
_NEVER = (_EXECUTE, _TOOL_NAME)
_FILESYSTEM = ("ls", "read_file", "write_file", "edit_file", "glob", "grep")
_SUBAGENT_CONCURRENCY = 32

_SPAWN = subagents.signature("spawnAgent", "agentType", with_schema=False)
_SHORTCUTS = (BRANCH, Shortcut("toolCall", None))
_SPAWN_SHORTCUT = Shortcut(_SPAWN.name, _SPAWN.name, ["description", "agentType"])
_INTRODUCTION = (
    "These tools can be called only from scripts. Each resolves to text: use `JSON.parse` where that is JSON."
)


class SandboxPtcMiddleware(ScriptMiddleware):
    """Moves an agent's tools behind one tool, whose programs call them.

    Args:
        backend: The agent's backend. With an `InteractiveBackend`, such as `SandboxBackend`, the commands of
            `execute` make the calls. With any other, scripts of a `js_eval` tool do.
        ptc: Which tools move: True, a list of names, `{"include": [...]}` or `{"exclude": [...]}`.
            True and `exclude` leave the filesystem tools with the model.
        timeout: Seconds of compute for each `js_eval` script. Waiting for tools does not count.
        snapshot_signing_key: Signs the journal and its snapshots. What is not signed with it never runs.
        hint_placement: Where a branch's hint goes. See `HintMiddleware`.
        approvals: As for `CodeInterpreterMiddleware`. Only `js_eval` scripts can have a `"plan"`.
    """

    def __init__(
        self,
        backend: object = None,
        *,
        ptc: bool | Sequence[str] | Mapping[str, Sequence[str]] = True,
        timeout: float = 5.0,
        snapshot_signing_key: str | bytes | None = None,
        hint_placement: Placement = "history",
        approvals: Approvals = "each",
    ) -> None:
        check_number("timeout", timeout, 0.001, 10**6, whole=False)
        self.backend = _interactive(backend)
        if self.backend is not None and approvals == "plan":
            raise UsageError(
                'approvals="plan" needs a preview, and a command in a sandbox cannot be previewed. '
                "Leave the option out, or use a backend without interactive commands."
            )
        self._ours = self.backend if isinstance(self.backend, SandboxBackend) else None
        self._sandbox_limits = self._ours._limits if self._ours else SandboxLimits()
        self._including, self._names = _parsed(ptc)
        limits = Limits(compute_seconds=timeout, concurrency=options.CONCURRENCY, max_output_chars=20_000)
        super().__init__(
            offer=Offer(name=_TOOL_NAME if self.backend is None else _EXECUTE, limits=limits),
            approvals=approvals,
            sessions=Sessions(options.signing_key(snapshot_signing_key), limits.memory_bytes),
            hint_placement=hint_placement,
        )
        if self.backend is not None:
            self.state_schema = loss.SandboxState
            self.tools = [self._execute_tool(self.backend)]

    def _execute_tool(self, backend: InteractiveBackend) -> BaseTool:
        """It takes the place of Deep Agents' own, whose middleware comes first."""

        async def arun(command: str, timeout: int | None = None) -> ToolMessage:
            outer, calls, exposed = self._inner_calls()
            asked = CommandInput(command=command, timeout=timeout)
            text, artifact = await execute(backend, self._sandbox_limits, asked, calls, exposed)
            outer.writes[:] = calls.overlay.merged()
            id, status = outer.request.tool_call["id"], "success" if artifact else "error"
            return ToolMessage(text, tool_call_id=id, name=_EXECUTE, artifact=artifact, status=status)

        def run(command: str, timeout: int | None = None) -> ToolMessage:
            return block_on(arun(command, timeout))

        description = sandbox_prompts.DESCRIPTION
        if isinstance(backend, SandboxBackend):
            description += sandbox_prompts.WHERE
        return StructuredTool(
            name=_EXECUTE, description=description, func=run, coroutine=arun, args_schema=CommandInput
        )

    def _prepare(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], dict[str, Any]]:
        request, update = super()._prepare(request)
        if self.backend is None or not in_graph():
            return request, update
        loop.refuse_in_workflow()
        task = GraphTask(get_config(), sync=False)
        for each in task.middleware:
            if isinstance(each, FilesystemMiddleware) and _interactive(each.backend) is not self.backend:
                raise UsageError(
                    "The agent's file tools and SandboxPtcMiddleware have different backends. Give both the "
                    "same: create_deep_agent(backend=backend, middleware=[SandboxPtcMiddleware(backend)])."
                )
        request, noted = loss.before_model(self.backend, request)
        if self._ours:
            noted |= following.after_step(
                self._ours, task, request.state, needs_files=loss.has_files(request.state)
            )
        return request, update | noted

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        if self.backend is not None and in_graph():
            task = GraphTask(get_config(), sync=True)
            if paused := commands.paused_under(task):
                block_on(commands.abandon(paused, task))
            if self._ours:
                loop.block_on(following.before_step(self._ours, task, request.state))
        return super().wrap_model_call(request, handler)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        if self.backend is not None and in_graph():
            task = GraphTask(get_config(), sync=False)
            await commands.abandon(commands.paused_under(task), task)
            if self._ours:
                await loop.run(following.before_step(self._ours, task, request.state))
        return await super().awrap_model_call(request, handler)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolMessage | Command[Any]]
    ) -> ToolMessage | Command[Any]:
        if self.backend is None or not in_graph():
            return super().wrap_tool_call(request, handler)
        task = GraphTask(request.runtime.config, sync=True)
        if self._ours:
            loop.block_on(following.before_step(self._ours, task, request.state))
        with self._noting_files(self.backend, task, request):
            return super().wrap_tool_call(request, handler)

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        if self.backend is None or not in_graph():
            return await super().awrap_tool_call(request, handler)
        task = GraphTask(request.runtime.config, sync=False)
        if self._ours:
            await loop.run(following.before_step(self._ours, task, request.state))
        with self._noting_files(self.backend, task, request):
            return await super().awrap_tool_call(request, handler)

    @contextlib.contextmanager
    def _noting_files(
        self, backend: InteractiveBackend, task: GraphTask, request: ToolCallRequest
    ) -> Iterator[None]:
        state, version = request.state, {}
        try:
            yield
        finally:  # A call that pauses writes nothing, but the backend must learn that its files were used.
            if self._ours:
                needs_files = request.tool_call["name"] == _EXECUTE
                version = following.after_step(self._ours, task, state, needs_files=needs_files)
        if writes := [*loss.after_tool(backend, state), *version.items()]:
            task.send(writes)

    def _unstageable(self) -> str | None:
        return "a sandbox's commands cannot be run again with real results" if self.backend else None

    def _hides(self) -> bool:
        return True

    def _select(self, tools: Mapping[str, BaseTool]) -> list[BaseTool]:
        names = dict.fromkeys(options.named(name, tools).name for name in self._names if name not in _NEVER)
        if self._including:
            return [tools[name] for name in names]
        return [tool for name, tool in tools.items() if name not in (*names, *_NEVER, *_FILESYSTEM)]

    def _toolbox(self, exposed: Sequence[Exposed], calls: InnerCalls) -> Toolbox:
        tools, shortcuts = [], [*_SHORTCUTS]
        for each in exposed:
            tools.append(calls.tool(each, as_text=True))
            if subagents.is_task_tool(each.tool):
                agents = Subagents(calls, each, _SUBAGENT_CONCURRENCY)
                tools[-1:] = [agents.serve(tools[-1]), agents.serve(_SPAWN)]
                shortcuts.append(_SPAWN_SHORTCUT)
        return Toolbox(tools, shortcuts)

    def _prompt(self, exposed: Sequence[Exposed]) -> str:
        if self.backend is not None:
            network = self._ours._network if self._ours else None
            return sandbox_prompts.system_prompt(exposed, self._sandbox_limits, network)
        return self._offer.instructions_for(_INTRODUCTION, [_signature(each) for each in exposed])


def _interactive(backend: object) -> InteractiveBackend | None:
    """The part of a backend that runs commands, if those can call tools."""
    while isinstance(backend, CompositeBackend):
        backend = backend.default
    return backend if isinstance(backend, InteractiveBackend) else None


def _signature(exposed: Exposed) -> str:
    tool = exposed.tool
    *types, comment, call = signatures.signature(
        "", exposed.arguments, {"type": "string"}, about=about(exposed.described), comments=True
    ).split("\n")
    if subagents.is_task_tool(tool):
        return f'{comment}\nspawnAgent(description: string, agentType = "general-purpose"): Promise<string>'
    separator = "" if call.startswith("()") else ", "
    call = f"toolCall({json.dumps(exposed.described.name)}{separator}{call[1:]}"
    if exposed.returns and exposed.returns.get("type") != "string":
        *named, shape = signatures.signature("", {"properties": {}}, exposed.returns, comments=True).split(
            "\n"
        )
        types += [each for each in named if each not in types]
        call += f" // the JSON of {shape.removeprefix('(): Promise<').removesuffix('>')}"
    return "\n".join([*types, comment, call])


def _parsed(ptc: object) -> tuple[bool, list[str]]:
    """Whether the names are the ones to include, and the names."""
    including, names = True, ptc
    if isinstance(ptc, bool):
        return not ptc, []
    if isinstance(ptc, Mapping) and list(ptc) in (["include"], ["exclude"]):
        including, [names] = "include" in ptc, ptc.values()
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f'ptc is True, a list of tool names, {{"include": [...]}} or {{"exclude": [...]}}, '
            f"not {ptc!r:.80}."
        )
    return including, list(dict.fromkeys(names))
