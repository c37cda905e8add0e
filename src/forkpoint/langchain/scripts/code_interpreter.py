"""The middleware that takes the place of langchain-quickjs's."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool

from forkpoint.agents.offer import Offer
from forkpoint.checks import check_number
from forkpoint.driver.limits import Limits
from forkpoint.errors import UsageError
from forkpoint.journal import Shortcut
from forkpoint.langchain.hints.middleware import Placement
from forkpoint.langchain.scripts import options, subagents
from forkpoint.langchain.scripts.calls import InnerCalls, describe
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.langchain.scripts.middleware import Approvals, Mode, ScriptMiddleware
from forkpoint.langchain.scripts.sessions import Sessions
from forkpoint.langchain.scripts.subagents import TASK, Subagents
from forkpoint.langchain.scripts.wrapped import Wrapped
from forkpoint.languages import registry
from forkpoint.tools.functions import as_tool, is_decorated
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import BRANCH, Toolbox

_TASK = dataclasses.replace(
    subagents.signature(TASK, "subagentType", with_schema=True),
    description=(
        "Runs a sub-agent of a type that the `task` tool lists, by default general-purpose. It sees only "
        "`description`. Gives its answer: text, or with a JSON Schema a value that fits it."
    ),
)


class CodeInterpreterMiddleware(ScriptMiddleware):
    """Gives an agent an interpreter that lives in its checkpointer.

    Args:
        memory_limit: Bytes for the whole heap.
        timeout: Seconds of compute for each script. Waiting for tools does not count.
        max_ptc_calls: Calls to tools and sub-agents for each script. None is no limit.
        tool_name: The script tool's name.
        max_result_chars: For printed output, and again for the result.
        capture_console: Whether the model is shown printed output.
        subagents: Whether scripts get `task()`, if the agent has sub-agents.
        max_subagent_concurrency: How many of a script's sub-agents run at once.
        ptc: The tools that scripts can call: names of the agent's tools, LangChain tools, functions with
            `@forkpoint.tool`, or what `mcp_tools` gives.
        mode: How long variables last: the `"thread"` (the default), a `"turn"` or one `"call"`.
        max_snapshot_bytes: A larger snapshot is not stored, so restoring takes longer. Nothing is lost.
        snapshot_signing_key: Signs the journal and its snapshots. What is not signed with it never runs.
        hint_placement: Where a branch's hint goes. See `HintMiddleware`.
        language: Of the scripts: `"javascript"` or `"python"`. A thread keeps its language.
        approvals: `"each"` asks about each call that needs approval. `"plan"` asks once, about all the calls
            that the script would go on to make.
    """

    def __init__(
        self,
        *,
        memory_limit: int = 64 * 2**20,
        timeout: float = 5.0,
        max_ptc_calls: int | None = 256,
        tool_name: str = "eval",
        max_result_chars: int = 4_000,
        capture_console: bool = True,
        subagents: bool = True,
        max_subagent_concurrency: int = 32,
        ptc: Sequence[str | BaseTool | Tool | Callable[..., Any]] | None = None,
        mode: Mode | None = None,
        max_snapshot_bytes: int | None = None,
        snapshot_signing_key: str | bytes | None = None,
        hint_placement: Placement = "history",
        language: str = registry.DEFAULT,
        approvals: Approvals = "each",
    ) -> None:
        registry.latest(language)  # refuses one that is unknown or not installed
        if mode not in (None, "thread", "turn", "call"):
            raise UsageError(f'mode is "thread", "turn" or "call", not {mode!r:.80}.')
        if not isinstance(tool_name, str) or not tool_name:
            raise UsageError(f"tool_name must be a name, not {tool_name!r:.80}.")
        check_number("memory_limit", memory_limit, 4 * 2**20, 2**31)
        check_number("timeout", timeout, 0.001, 10**6, whole=False)
        check_number("max_result_chars", max_result_chars, 0, 2**24)
        check_number("max_subagent_concurrency", max_subagent_concurrency, 1, 10**9)
        if max_ptc_calls is not None:
            check_number("max_ptc_calls", max_ptc_calls, 1, 10**12)
        if max_snapshot_bytes is not None:
            check_number("max_snapshot_bytes", max_snapshot_bytes, 1)
        self._ptc = _checked(() if ptc is None else ptc, tool_name)
        self._subagents, self._subagent_concurrency = subagents, max_subagent_concurrency
        limits = Limits(
            compute_seconds=timeout,
            memory_bytes=memory_limit,
            max_calls=max_ptc_calls,
            concurrency=max(options.CONCURRENCY, max_subagent_concurrency),
            max_output_chars=max_result_chars,
        )
        super().__init__(
            offer=Offer(
                name=tool_name,
                limits=limits,
                lifetime=mode or "thread",
                console=capture_console,
                language=language,
            ),
            sessions=Sessions(options.signing_key(snapshot_signing_key), max_snapshot_bytes or memory_limit),
            approvals=approvals,
            hint_placement=hint_placement,
        )

    def _select(self, tools: Mapping[str, BaseTool]) -> list[BaseTool]:
        chosen: dict[str, BaseTool] = {}
        for name, given in self._ptc.items():
            tool = options.named(name, tools) if given is None else given
            if (own := tools.get(tool.name, tool)) is not tool and not _same(tool, own):
                raise UsageError(f"Two tools are named {name!r}: the agent's, and one in ptc. Rename one.")
            chosen.setdefault(tool.name, own if isinstance(tool, Wrapped) else tool)
        if self._subagents and subagents.is_task_tool(tools.get(TASK)):
            chosen[TASK] = tools[TASK]
        return list(chosen.values())

    def _toolbox(self, exposed: Sequence[Exposed], calls: InnerCalls | None) -> Toolbox:
        tools, shortcuts = [], [BRANCH]
        for each in exposed:
            if each.tool.name != TASK:
                tools.append(calls.tool(each, as_text=False) if calls else describe(each, as_text=False))
                continue
            tools.append(Subagents(calls, each, self._subagent_concurrency).serve(_TASK) if calls else _TASK)
            shortcuts.append(Shortcut(TASK, TASK))
        return Toolbox(tools, shortcuts)

    def _prompt(self, exposed: Sequence[Exposed]) -> str:
        return self._offer.instructions(self._toolbox(exposed, None))


def _checked(ptc: Sequence[Any], own_name: str) -> dict[str, BaseTool | None]:
    """By name: the tool, or None for one of the agent's."""
    if not isinstance(ptc, list | tuple):
        raise UsageError(f"ptc is a list of tool names or tools, not {ptc!r:.80}.")
    found: dict[str, BaseTool | None] = {}
    for given in ptc:
        is_ours = isinstance(given, Tool) or is_decorated(given)
        entry = Wrapped.of(as_tool(given)) if is_ours else given
        if isinstance(entry, str):
            found.setdefault(entry, None)
        elif not isinstance(entry, BaseTool):
            raise UsageError(f"ptc holds tool names or tools, not {entry!r:.80}. Put @tool on a function.")
        elif (other := found.get(entry.name)) is not None and not _same(entry, other):
            raise UsageError(f"Two tools in ptc are named {entry.name!r}. Rename one of them.")
        else:
            found[entry.name] = entry
    if TASK in found:
        raise UsageError("Leave `task` out of ptc: scripts get task() unless subagents=False.")
    found.pop(own_name, None)
    return found


def _same(one: BaseTool, other: BaseTool) -> bool:
    """Deep Agents copies a tool to change its description."""
    if isinstance(one, Wrapped):
        theirs = [other.made.source] if isinstance(other, Wrapped) else _functions(other)
        return one.made.source is not None and one.made.source in theirs
    return type(one) is type(other) and _functions(one) == _functions(other)


def _functions(tool: BaseTool) -> list[Any]:
    return [getattr(tool, "func", None), getattr(tool, "coroutine", None)]
