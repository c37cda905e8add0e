"""The agent that `forkpoint agent` runs: a script tool, the user's tools behind it, and sub-agents."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from deepagents.backends import StateBackend
from deepagents.middleware.subagents import SubAgent, SubAgentMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    InterruptOnConfig,
    ToolCallRequest,
)
from langchain_core.language_models import BaseChatModel

from forkpoint.driver.admission import needs_approval
from forkpoint.driver.limits import Limits
from forkpoint.errors import UsageError
from forkpoint.langchain import CodeInterpreterMiddleware
from forkpoint.langchain.branching.threads import Agent
from forkpoint.runs.agents import Manner
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import Toolbox

SCRIPT_TOOL = "eval"

_PROMPT = "Do the user's task. Reach your tools by writing scripts, then give the answer in plain text."
_BRANCHING = (
    ' To try several approaches at once, write `{}way = await branch(["a", "b"])`: the script, and you, '
    "go on once for each value."
)
_RESERVED = (SCRIPT_TOOL, "task")


def check_tools(tools: Sequence[Tool]) -> None:
    for name in Toolbox(tools).tools:
        if name in _RESERVED:
            raise UsageError(f"The agent has its own tool named {name!r}. Rename yours with @tool(name=...).")


def build_agent(
    model: BaseChatModel, tools: Sequence[Tool], *, branching: bool = False, manner: Manner | None = None
) -> Agent:
    language, plans, _ = manner or Manner()
    # The guards do the asking, since stored runs wait at their questions.
    adapted = [dataclasses.replace(each, approval=False) for each in tools]
    guards: dict[str, bool | InterruptOnConfig] = {each.name: _guard(each) for each in tools if each.approval}

    def scripting() -> list[AgentMiddleware[Any, Any, Any]]:
        limits = Limits()
        return [
            CodeInterpreterMiddleware(
                tool_name=SCRIPT_TOOL,
                ptc=adapted,
                memory_limit=limits.memory_bytes,
                max_ptc_calls=limits.max_calls,
                language=language,
                approvals="plan" if plans else "each",
            ),
            HumanInTheLoopMiddleware(guards, interrupt_mode="per_call"),
        ]

    worker = SubAgent(
        name="general-purpose",
        description="Does one self-contained task, with the same tools.",
        system_prompt=_PROMPT,
        model=model,
        tools=[],
        middleware=scripting(),
    )
    middleware = scripting()
    private = frozenset(
        key for each in middleware for key in each.state_schema.__annotations__ if key[0] == "_"
    )
    delegation = SubAgentMiddleware(backend=StateBackend(), subagents=[worker], private_state_keys=private)
    prompt = _PROMPT + _BRANCHING.format("const " * (language == "javascript")) * branching
    return create_agent(model, system_prompt=prompt, middleware=[delegation, *middleware])


def _guard(tool: Tool) -> InterruptOnConfig:
    def when(request: ToolCallRequest) -> bool:
        try:
            return needs_approval(tool, tool.validate(request.tool_call["args"]))
        except Exception:  # when in doubt, ask
            return True

    guard = InterruptOnConfig(allowed_decisions=["approve", "edit", "reject", "respond"])
    if callable(tool.approval):
        guard["when"] = when
    return guard
