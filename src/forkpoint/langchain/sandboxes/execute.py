"""The model's `execute` tool when its commands can call tools: one run of the agent's part in one command."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langgraph.errors import GraphInterrupt
from pydantic import BaseModel, Field

from forkpoint.errors import UsageError
from forkpoint.langchain.sandboxes import commands, loop, prompts
from forkpoint.langchain.sandboxes.backend import SandboxBackend
from forkpoint.langchain.sandboxes.commands import Address, AgentCommand
from forkpoint.langchain.sandboxes.loss import files_lost
from forkpoint.langchain.sandboxes.protocol import InteractiveBackend
from forkpoint.langchain.sandboxes.trail import Mark, Trail
from forkpoint.langchain.scripts import pauses, stopping, subagents
from forkpoint.langchain.scripts.calls import InnerCalls
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.sandbox import CommandResult, SandboxError, SandboxLimits, SandboxUnavailableError
from forkpoint.sandbox.calls import SandboxToolbox
from forkpoint.sandbox.sandbox import checked_command

# As for Deep Agents' own `execute`.
_LONGEST_TIMEOUT = 3600
_OUTPUT_IN_TRAIL = 4000


class CommandInput(BaseModel):
    command: str = Field(description="A bash command or script.")
    timeout: int | None = Field(
        default=None, ge=0, le=_LONGEST_TIMEOUT, description="Seconds, if the default does not suit."
    )


class Reply(NamedTuple):
    text: str
    artifact: dict[str, Any] | None = None
    """None if the command did not come to an end here."""


def thread_in(config: Mapping[str, Any]) -> str:
    return str(config.get("configurable", {}).get("thread_id"))


async def execute(
    backend: InteractiveBackend,
    limits: SandboxLimits,
    asked: CommandInput,
    calls: InnerCalls,
    exposed: Sequence[Exposed],
) -> Reply:
    """To the command's end. A pause is raised."""
    task, config = calls.task, calls.request.runtime.config
    address = Address(thread_in(config), task.namespace)
    trail = Trail(task, config["configurable"]["checkpoint_map"])
    mark, command = await trail.read(), commands.find(address, backend)
    if command is None:
        if mark or files_lost(backend, calls.overlay.state):
            await task.answers([])  # or the next question would get the answer
            calls.restore(mark.effects if mark else ())
            if mark is None:
                return Reply(prompts.NOT_RUN)
            # The state knows nothing of a sandbox that this very command started.
            return Reply(prompts.cut_off(mark, files_gone=backend.files_id() is None))
        try:
            text = checked_command(asked.command)
        except UsageError as error:
            return Reply(f"Error: {error}")
        await trail.add(Mark("", {}, [], []))
        if task.checkpointer:
            await task.checkpoint_stored()
        checkpoint = task.graph, config["configurable"]["checkpoint_map"][task.graph]
        command = AgentCommand(address, checkpoint, backend, text, limits, asked.timeout or limits.timeout)

    effects = command.effects
    calls.restore(effects)
    calls.keep = lambda _, effect: effects.append(effect)
    answers = await task.answers([each.id for each in pauses.interrupts(calls, command.ledger)])
    with pauses.keeping_questions_open():
        decisions = pauses.decisions(calls, command.ledger, answers)
    if mark and answers:
        await trail.add(mark._replace(waiting=[]))  # from here on, they may have run
    announcer = pauses.Announcer(calls, calls.request.runtime, command.ledger)
    try:
        with stopping.when_abandoned(task, stopping.canceller()), pauses.keeping_questions_open():
            result = await command.visit(_toolbox(calls, exposed, limits), decisions, announcer.tell)
    except SandboxUnavailableError:
        raise
    except SandboxError as error:
        return Reply(f"Error: {error}")
    if result.status == "done":
        return _finished(result)

    if not task.checkpointer:  # then nothing can resume it
        await asyncio.shield(loop.run(command.give_up()))
    if isinstance(backend, SandboxBackend):
        await backend._save_at_pause()
    waiting = [call.tool for call in result.pending]
    ran = Counter(command.ledger.ran) - Counter(call.tool for call in command.ledger.held() if call.owner)
    await trail.add(Mark(result.output[-_OUTPUT_IN_TRAIL:], dict(ran), waiting, list(effects)))
    raise calls.refused or GraphInterrupt(pauses.interrupts(calls, command.ledger))


def _toolbox(calls: InnerCalls, exposed: Sequence[Exposed], limits: SandboxLimits) -> SandboxToolbox:
    tools = []
    for each in exposed:
        tool = calls.tool(each, as_text=False)
        if subagents.is_task_tool(each.tool):
            tool = subagents.Subagents(calls, each, limits.concurrency).serve(tool)
        tools.append(tool)
    return SandboxToolbox(tools, shortcuts=())


def _finished(result: CommandResult) -> Reply:
    """In the words of Deep Agents' own `execute`."""
    how = "succeeded" if result.exit_code == 0 else "failed"
    text = f"{result.output}\n[Command {how} with exit code {result.exit_code}]"
    if result.truncated:
        text += "\n[Output was truncated due to size limits]"
    return Reply(text, {"exit_code": result.exit_code, "truncated": result.truncated})
