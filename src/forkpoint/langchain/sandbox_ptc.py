"""Programmatic tool calling: the model reaches its tools through scripts alone."""

import json
from collections.abc import Mapping, Sequence

from langchain_core.tools import BaseTool

from forkpoint.driver import signatures
from forkpoint.driver.limits import Limits, check_number
from forkpoint.driver.toolbox import BRANCH, Toolbox
from forkpoint.errors import UsageError
from forkpoint.journal import Shortcut
from forkpoint.langchain import options, prompts, subagents
from forkpoint.langchain.calls import InnerCalls
from forkpoint.langchain.exposed import Exposed
from forkpoint.langchain.hints import Placement
from forkpoint.langchain.middleware import ScriptMiddleware
from forkpoint.langchain.sessions import Sessions
from forkpoint.langchain.subagents import Subagents

_TOOL_NAME = "js_eval"
_NEVER = ("execute", _TOOL_NAME)
_FILESYSTEM = ("ls", "read_file", "write_file", "edit_file", "glob", "grep")
_SUBAGENT_CONCURRENCY = 32

_SPAWN = subagents.signature("spawnAgent", "agentType", with_schema=False)
_SHORTCUTS = (BRANCH, Shortcut("toolCall", None))
_SPAWN_SHORTCUT = Shortcut(_SPAWN.name, _SPAWN.name, ["description", "agentType"])
_INTRODUCTION = (
    "These tools can be called only from scripts. Each resolves to text: use `JSON.parse` where that is JSON."
)


class SandboxPtcMiddleware(ScriptMiddleware):
    """Moves an agent's tools behind a `js_eval` tool, whose scripts use `toolCall` and `spawnAgent`.

    Args:
        backend: The agent's backend. Scripts run in the embedded interpreter.
        ptc: Which tools move: True, a list of names, `{"include": [...]}` or `{"exclude": [...]}`.
            True and `exclude` leave the filesystem tools with the model.
        timeout: Seconds of compute for each script. Waiting for tools does not count.
        snapshot_signing_key: Signs the journal and its snapshots. What is not signed with it never runs.
        hint_placement: Where a branch's hint goes. See `HintMiddleware`.
    """

    def __init__(
        self,
        backend: object = None,
        *,
        ptc: bool | Sequence[str] | Mapping[str, Sequence[str]] = True,
        timeout: float = 5.0,
        snapshot_signing_key: str | bytes | None = None,
        hint_placement: Placement = "history",
    ) -> None:
        check_number("timeout", timeout, 0.001, 10**6, whole=False)
        self._backend = backend
        self._including, self._names = _parsed(ptc)
        limits = Limits(compute_seconds=timeout, concurrency=options.CONCURRENCY, max_output_chars=20_000)
        super().__init__(
            tool_name=_TOOL_NAME,
            description=prompts.tool_description("thread"),
            limits=limits,
            mode="thread",
            sessions=Sessions(options.signing_key(snapshot_signing_key), limits.memory_bytes),
            capture_console=True,
            hint_placement=hint_placement,
        )

    def _hides(self) -> bool:
        return True

    def _select(self, tools: Mapping[str, BaseTool]) -> list[BaseTool]:
        options.require_known([name for name in self._names if name not in _NEVER], tools)
        if self._including:
            return [tools[name] for name in self._names if name not in _NEVER]
        return [tool for name, tool in tools.items() if name not in (*self._names, *_NEVER, *_FILESYSTEM)]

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
        text = prompts.interpreter(_TOOL_NAME, self._mode, self._limits, console=True)
        listed = [_signature(each) for each in exposed]
        return f"{text}\n\n{prompts.functions(_INTRODUCTION, listed)}" if listed else text


def _signature(exposed: Exposed) -> str:
    tool = exposed.tool
    about = signatures.comment(tool.description)
    if subagents.is_task_tool(tool):
        return f'{about}\nspawnAgent(description: string, agentType = "general-purpose"): Promise<string>'
    *types, call = signatures.signature("", exposed.arguments, {"type": "string"}, comments=True).split("\n")
    separator = "" if call.startswith("()") else ", "
    call = f"toolCall({json.dumps(tool.name)}{separator}{call[1:]}"
    if exposed.returns and exposed.returns.get("type") != "string":
        *named, shape = signatures.signature("", {"properties": {}}, exposed.returns).split("\n")
        types += [each for each in named if each not in types]
        call += f" // the JSON of {shape.removeprefix('(): Promise<').removesuffix('>')}"
    return "\n".join([*types, about, call])


def _parsed(ptc: object) -> tuple[bool, list[str]]:
    """Whether the names are the ones to include, and the names."""
    including, names = True, ptc
    if isinstance(ptc, bool):
        return not ptc, []
    if isinstance(ptc, Mapping) and list(ptc) in (["include"], ["exclude"]):
        including, [names] = "include" in ptc, ptc.values()
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f'ptc is True, a list of tool names, {{"include": [...]}} or {{"exclude": [...]}}, not {ptc!r:.80}.'
        )
    return including, list(dict.fromkeys(names))
