"""The public `code_mode`."""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypeVar

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    RunContextWrapper,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext

from forkpoint.agents.conversations import NAME, Approvals, Conversations
from forkpoint.agents.replies import Reply
from forkpoint.agents.reviews import Answer, Question
from forkpoint.driver.events import OnCall
from forkpoint.driver.limits import Limits
from forkpoint.errors import UsageError
from forkpoint.languages.registry import DEFAULT
from forkpoint.openai_agents import history, internals, interruptions
from forkpoint.openai_agents.calls import InnerCalls, described
from forkpoint.openai_agents.history import RunNotes
from forkpoint.store import Location
from forkpoint.store.names import check_labels, check_name

A = TypeVar("A", bound=Agent[Any])

Name = str | Callable[[RunContextWrapper[Any]], str | None] | None
Labels = Mapping[str, str] | Callable[[RunContextWrapper[Any]], Mapping[str, str]] | None
Selector = Literal["all"] | Collection[str] | Callable[[RunContextWrapper[Any], FunctionTool], bool]


def code_mode(
    agent: A,
    *,
    tools: Selector = "all",
    store: Location | None = None,
    language: str = DEFAULT,
    conversation: Name = None,
    approvals: Approvals = "each",
    labels: Labels = None,
    limits: Limits = Limits(),  # noqa: B008 (it is immutable)
    fsync: bool = False,
    redact: Callable[[str, Exception], str] | None = None,
    on_call: OnCall | None = None,
) -> A:
    """A copy of an agent whose model calls its function tools from durable scripts, through `run_code`.

    Args:
        tools: Which tools scripts call: "all", their names, or a function of the context and a tool. The
            model calls the others itself.
        store: The path of an SQLite file, or a Postgres address. Without one, scripts live in memory.
        language: "javascript" or "python".
        conversation: The name of the conversation, or a function of the context that gives it. With a name,
            a script that a crash cut off is found again.
        approvals: "each" asks about each call. "plan" asks once about all that the script would still do.
        labels: Say whose a conversation's runs are. They may be a function of the context.
        limits: What each new script may use.
        fsync: Wait for the disk at each commit, so that a power cut loses nothing.
        redact: Takes a tool's name and its exception, and returns the message to record instead.
        on_call: Gets a `CallEvent` as each of a script's calls starts, waits and ends.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"code_mode takes an Agent, not {agent!r:.80}.")
    if any(getattr(tool, "name", None) == NAME for tool in agent.tools):
        raise UsageError(f"The agent has a tool named {NAME!r} already. Rename it, or use code_mode once.")
    if isinstance(tools, str) and tools != "all":
        raise UsageError(f'tools is "all", a list of names or a function. Write [{tools!r:.80}].')
    if not (callable(tools) or (isinstance(tools, Collection) and all(isinstance(e, str) for e in tools))):
        raise UsageError("tools lists the names of tools, which are given to the agent itself.")
    if conversation is not None and not callable(conversation):
        check_name(conversation)
    if not callable(labels):
        check_labels(labels)
    conversations = Conversations(
        store=store,
        language=language,
        limits=limits,
        approvals=approvals,
        fsync=fsync,
        redact=redact,
        on_call=on_call,
    )
    made = agent.clone()
    scripting = _Scripting(agent.name, conversations, tools, conversation, labels)
    # The SDK asks an agent for its tools and its instructions, so only a subclass can change them per run.
    made.__class__ = type(type(agent).__name__, (_Scripted, type(agent)), {"_scripting": scripting})
    made.tools, made.hooks = list(made.tools), made.hooks
    return made  # type: ignore[return-value]


class _Scripting:
    """What an agent and its clones share."""

    def __init__(
        self,
        name: str,
        conversations: Conversations,
        selector: Selector,
        conversation: Name,
        labels: Labels,
    ) -> None:
        self._conversations, self._selector = conversations, selector
        self._conversation, self._labels = conversation, labels
        self.notes = weakref.WeakKeyDictionary[RunContextWrapper[Any], RunNotes]()
        offer = conversations.offer
        self.tool = FunctionTool(
            NAME, offer.description, offer.input_schema, self._run, strict_json_schema=False
        )
        self._asker = interruptions.Asker(f"{name} ({NAME})")
        internals.may_interrupt(self.tool, self._asker)

    def hide(self, context: RunContextWrapper[Any], agent: Agent[Any], tools: list[Tool]) -> list[Tool]:
        """Notes the tools that scripts call, and returns those that the model sees."""
        inner = [
            each for each in tools if isinstance(each, FunctionTool) and self._is_inner(context, agent, each)
        ]
        shown = [
            (t.qualified_name, t.description, t.params_json_schema, bool(t.needs_approval)) for t in inner
        ]
        offered = self._conversations.offered(shown, lambda: [described(each) for each in inner])
        notes = self.notes.setdefault(context, RunNotes(inner, offered))
        notes.tools, notes.offered = inner, offered
        hidden = set(map(id, inner))
        return [each for each in tools if id(each) not in hidden]

    def _is_inner(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: FunctionTool) -> bool:
        """Some tools are for the model alone: those that it must find or call, and those that end its run."""
        behavior = agent.tool_use_behavior
        final = behavior.get("stop_at_tool_names", []) if isinstance(behavior, dict) else []
        if {tool.name, tool.qualified_name} & {NAME, *final} or agent.model_settings.tool_choice == tool.name:
            return False
        if tool.defer_loading or "direct" not in (tool.allowed_callers or ["direct"]):
            return False
        if callable(self._selector):
            return self._selector(context, tool)
        if self._selector == "all":
            return not internals.is_agent_tool(tool)
        return tool.qualified_name in self._selector

    async def _run(self, context: ToolContext[Any], arguments: str) -> Any:
        step = internals.Step()
        if step.context not in self.notes:
            await step.agent.get_all_tools(step.context)
        notes = self.notes[step.context]
        name = self._conversation(step.context) if callable(self._conversation) else self._conversation
        labels = self._labels(step.context) if callable(self._labels) else self._labels
        if name is not None:
            check_name(name)

        async def ask(questions: Sequence[Question]) -> dict[str, Answer]:
            return interruptions.standing(context, step.agent, questions)

        async with notes.turn:  # scripts that were sent together run in turn
            pause, answers = interruptions.resumed(context, step.agent)
            notes.has_answers |= pause is not None
            sent = history.sent_in(context, notes, pause, name, labels or {})
            calls = InnerCalls(step, context.tool_call_id, notes.tools)
            notes.ran.append(sent.key)
            outcome = await self._conversations.advance(
                sent,
                arguments,
                calls.tools,
                notes.offered,
                answers=answers,
                ask=ask,
                halt=calls.halt,
                concurrency=calls.concurrency,
            )
        if outcome.reply.status != "paused":
            internals.interrupt(context, None)
            return _output(outcome.reply, sent.key)
        pause = interruptions.Pause(sent.key, name or (pause and pause.conversation), outcome.position, {})
        return await interruptions.interrupt(context, self._asker, pause, outcome.questions)


class _Scripted(Agent[Any]):
    _scripting: _Scripting

    def __setattr__(self, name: str, value: Any) -> None:
        """Also in a clone that is given other tools or hooks."""
        if name == "tools" and isinstance(value, list) and all(e is not self._scripting.tool for e in value):
            value = [*value, self._scripting.tool]
        elif name == "hooks" and not isinstance(value, _Watching):
            value = _Watching(self._scripting, value or AgentHooks())
        super().__setattr__(name, value)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        return self._scripting.hide(run_context, self, await super().get_all_tools(run_context))

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        if run_context not in self._scripting.notes:
            await self.get_all_tools(run_context)
        own = await super().get_system_prompt(run_context)
        return "\n\n".join(filter(None, [own, self._scripting.notes[run_context].offered.instructions]))


class _Watching(AgentHooks[Any]):
    """The agent's own hooks. It also notes what the model is given, which a tool cannot see."""

    def __init__(self, scripting: _Scripting, hooks: AgentHooks[Any]) -> None:
        self._scripting, self._hooks = scripting, hooks

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name == "on_llm_start":
            return super().__getattribute__(name)
        return getattr(self._hooks, name)

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[Any],
    ) -> None:
        if notes := self._scripting.notes.get(context):
            notes.items, notes.seen = list(input_items), len(notes.ran)
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)


def _output(reply: Reply, key: str) -> Any:
    text = history.marked(reply.text, key)
    files = [
        ToolOutputImage(image_url=a.url)
        if a.is_image
        else ToolOutputFileContent(file_data=a.url, filename=a.name)
        for a in reply.attachments
        if a.is_readable
    ]
    return [ToolOutputText(text=text), *files] if files else text
