"""What the model is told about commands that call tools."""

from collections import Counter
from collections.abc import Mapping, Sequence

from forkpoint.langchain.sandboxes.trail import Mark
from forkpoint.langchain.scripts import subagents
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.sandbox import SandboxLimits
from forkpoint.sandbox.inside.layout import WORKSPACE
from forkpoint.tools import signatures
from forkpoint.tools.toolbox import about

DESCRIPTION = (
    "Runs a bash command in your Linux sandbox, and returns its output and exit code. Files stay for later "
    "commands; each command has a new shell."
)
WHERE = f" It starts in {WORKSPACE}."

GONE = (
    "[System notice] The sandbox that this conversation was using is gone, with its files and processes. "
    "You have a new one, as it was at the start. Tool calls that had finished remain in effect. Make again "
    "any files that you still need."
)

NOT_RUN = "This command was not run, because the sandbox that it was written for is gone."

_CALLS = """\
## Calling tools from commands

The tools below can be called only by programs that you run with `execute`. Prefer one script that loops, \
filters and prints a summary to many separate steps. No import is needed.

- bash: `tool_call NAME '{{"key": "value"}}'` prints the result: text as it is, anything else as JSON. A \
failure goes to stderr, with status 1. Run calls at once with `&` and `wait`.
- Python: `tool_call(name, input)` returns the result or raises `RuntimeError`. It is safe in threads.
- node: `await toolCall(name, input)` and `toolCallSync(name, input)` return the result or throw.

A call that needs the user's approval waits for it, and fails if it is rejected. Wait for background calls \
before the command ends. A command may run for {timeout:g} s and make {calls:,} calls."""

_AGENTS = """\
To run a sub-agent and get its answer: `spawn_agent DESCRIPTION [TYPE]` in bash, `spawn_agent(description, \
type)` in Python, `await spawnAgent(description, type)` in node. The type defaults to `general-purpose`. \
This is the tool `task`."""

NETWORK = {
    True: "The sandbox has a network: commands can reach what its host can.",
    False: (
        "The sandbox has no network, so downloads and package registries are out of reach. `pip install` "
        "works for a local wheel."
    ),
}


def system_prompt(exposed: Sequence[Exposed], limits: SandboxLimits, network: bool | None) -> str:
    """`network` is None for a sandbox that is not ours."""
    facts = [] if network is None else [NETWORK[network]]
    if not exposed:
        time = f"A command that you run with `execute` may take {limits.timeout:g} s."
        return "\n\n".join(["## Commands", time, *facts])
    parts = [_CALLS.format(timeout=limits.timeout, calls=limits.max_calls), *facts]
    if any(subagents.is_task_tool(each.tool) for each in exposed):
        parts.append(_AGENTS)
    listed = "\n".join(map(_signature, exposed))
    return "\n\n".join([*parts, f"```ts\n{listed}\n```"])


def _signature(exposed: Exposed) -> str:
    tool = exposed.described
    return signatures.signature(
        tool.name, exposed.arguments, exposed.returns, about=about(tool), comments=True
    )


def cut_off(mark: Mark, *, files_gone: bool) -> str:
    parts = [
        "This command had begun, but its process is gone: the conversation was forked, stopped or restarted. "
        "It has not been run again. Check what it did before you repeat any of it."
    ]
    if files_gone:
        parts.append("Its sandbox is gone too, with all the files.")
    else:
        parts.append("Its latest changes to files may be missing.")
    if mark.ran:
        parts.append(f"These calls had finished: {_counted(mark.ran)}.")
    if mark.waiting:
        waiting = _counted(Counter(mark.waiting))
        parts.append(f"These were waiting for approval, and went no further, whatever the answer: {waiting}.")
    else:
        parts.append("Any other calls that it makes may have taken effect.")
    if mark.output:
        parts.append(f"Its output up to its last pause:\n{mark.output}")
    return "\n".join(parts)


def _counted(tools: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in tools.items())
