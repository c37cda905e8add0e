"""Results for a person: what the script printed and came to, and the command to type next."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TextIO

from forkpoint import values
from forkpoint.cli.backend import Settings
from forkpoint.cli.terminal import columns, inert, inert_line, say
from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import Plan, PlannedCall
from forkpoint.driver.results import PendingCall, Result
from forkpoint.driver.steering import NEAR_MISS
from forkpoint.runs import plans
from forkpoint.runs.agent_plans import PLAN_TOOL, AskedPlan
from forkpoint.runs.kinds import Unfinished
from forkpoint.store.locations import without_password

_MAX_CALLS = 20
_MAX_ARGUMENT_CHARS = 2000

_REASONS = {
    "approval": "needs approval",
    "uncertain": "was running when its process stopped, and may have taken effect",
    "branch": "offers branches",
    "external": "waits for its result",
    "question": "asks a question",
}


def print_result(result: Result, out: TextIO) -> None:
    """Output and value on `out`, and everything else on stderr."""
    if result.stdout:
        print(inert(result.stdout).removesuffix("\n"), file=out, flush=True)
    if result.status == "done" and (result.value is not None or result._text != "undefined"):
        print(inert(result._text or compact(result.value)), file=out, flush=True)
    if error := result.error:
        say("\n".join(filter(None, [f"{error.type}: {error.message}", error.stack])))
    for note in result.notes:
        say(f"Note: {note}")


def pause_lines(name: str, pending: list[PendingCall], status: str = "paused") -> list[str]:
    lines = [f"{name} is paused." if status == "paused" else f"{name} is {status}, and has calls that wait."]
    for call in pending[:_MAX_CALLS]:
        lines += [f"  {line}" for line in call_lines(call, arguments)]
    if len(pending) > _MAX_CALLS:
        lines.append(f"  {len(pending) - _MAX_CALLS:,} more calls wait: `forkpoint show --json` lists them.")
    return lines


def call_lines(call: PendingCall, shown: Callable[[dict[str, Any]], str]) -> list[str]:
    """`shown` writes its arguments."""
    if call.tool == PLAN_TOOL:
        return [f"Call {call.id} asks for the approval of a plan.", *plan_lines(AskedPlan(call))]
    repeat = f", and REPEATS call {call.repeats} of a failed script" if call.repeats else ""
    reason = _REASONS.get(call.reason, call.reason)
    if call.expires:
        reason += f" by {call.expires.astimezone():%Y-%m-%d %H:%M:%S}"
    return [inert_line(f"Call {call.id} {reason}{repeat}: {call.tool} {shown(call.args)}")]


def plan_lines(plan: Plan) -> list[str]:
    """Every call is listed, since approving the plan approves them all. The sums come last, to be seen."""
    lines = [f"Plan {plan.id}", *_calls(plan.calls)]
    if plan.left_out:
        lines += ["Left out", *_calls(plan.left_out)]
    lines.append("In all" if plan.calls else "It has no call with an effect.")
    for tool, count, totals in plans.summary(plan):
        sums = "".join(f", total {name} {total}" for name, total in totals.items())
        lines.append(inert_line(f"  {tool}: {count:,} call{'s' * (count != 1)}{sums}"))
    if repeats := sum(call.repeats is not None for call in plan.calls):
        lines.append(f"{repeats:,} of these calls would repeat what a failed script has done already.")
    lines += [inert_line(f"The plan may be incomplete: {note}") for note in plan.notes]
    return lines


def _calls(calls: list[PlannedCall]) -> list[str]:
    return columns([("", call.id, call.tool, arguments(call.args) + _marks(call)) for call in calls])


def _marks(call: PlannedCall) -> str:
    marks = [
        f"edited from {arguments(call.original_args)}" if call.edited else "",
        f"repeats call {call.repeats}" if call.repeats else "",
        "uses a made-up result" if call.uses_stand_in else "",
    ]
    return "".join(f" ({mark})" for mark in marks if mark)


def invites_repair(result: Result) -> bool:
    """Whether the script failed after effects. The driver then adds a note, which `Wording` completes."""
    return result.status == "error" and any("correct the script and " in note for note in result.notes)


def say_repair(name: str, result: Result, script: str | None, settings: Settings) -> None:
    """`script` is the file that failed, if this command knows it."""

    def line(*flags: str) -> str:
        given = (*naming(name), "--repair", *flags, *_script_limits(settings.limits))
        return command_line(settings, "run", script or "SCRIPT", flags=given)

    say(f"To repair it, correct the script{and_tools(settings) or ' and then'}:\n  {line()}")
    if result.error and result.error.type == NEAR_MISS:
        say(f"To run the changed calls as well:\n  {line('--allow-changed')}")


def and_tools(settings: Settings) -> str:
    """Goes before a command that needs tools, if this one was given none to pass on."""
    return "" if settings.sources or settings.temporal else ", add the run's --tools, --mcp and --ask to"


def _script_limits(limits: Limits) -> list[str]:
    """The options for limits that each new script needs again."""
    chosen = {
        name: value
        for name in ("compute_seconds", "memory_bytes", "max_calls", "max_output_chars")
        if (value := getattr(limits, name)) != getattr(Limits(), name)
    }
    if memory := chosen.pop("memory_bytes", None):
        chosen["memory_mib"] = memory // 2**20
    return [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()]


def say_recorded(name: str, kind: str, progress: Unfinished, settings: Settings) -> None:
    """After a decision that this command did not act on: what will."""
    if progress.status == "running":
        say(f"Recorded. {progress.note}")
    elif kind == "agent":
        again = command_line(settings, "agent", flags=naming(name))
        say(f"Recorded. To carry on, add the run's --model, and any tools that are missing, to:\n  {again}")
    else:
        again = command_line(settings, "resume", name)
        say(f"Recorded. To carry on, add the run's --tools, --mcp and --ask to:\n  {again}")


def say_staged(name: str, settings: Settings) -> None:
    line = command_line(Settings(store=settings.store, temporal=settings.temporal), "plan", name)
    say(f"{name} is staged, so its effects have not happened. To see its plan:\n  {line}")


def naming(name: str) -> tuple[str, ...]:
    return (f"--name={name}",) if name.startswith("-") else ("--name", name)


def say_next_steps(name: str, pending: list[PendingCall], settings: Settings) -> None:
    """The commands name only the calls that were shown, so that nobody approves one unseen."""

    def ids(reason: str) -> list[str]:
        return [call.id for call in pending[:_MAX_CALLS] if call.reason == reason]

    steps = []
    if waiting := ids("approval"):
        steps.append(("To approve", command_line(settings, "approve", name, *waiting)))
        steps.append(("To reject", command_line(settings, "reject", name, *waiting)))
    for id in ids("uncertain")[:1]:
        steps.append(("If it had no effect", command_line(settings, "resume", name, flags=("--retry", id))))
        answer = ("--result", f"{id}=null")
        steps.append(("If it had, give its result", command_line(settings, "resume", name, flags=answer)))
    for id in [*ids("external"), *ids("question")][:1]:
        answer = ("--result", f"{id}=null")
        steps.append(
            ("To answer, with JSON in place of null", command_line(settings, "resume", name, flags=answer))
        )
    for id in ids("branch")[:1]:
        [first, *_] = next(call.args["values"] for call in pending if call.id == id)
        choice = ("--result", f"{id}={json.dumps(values.to_json(first))}")
        steps.append(("To run them all", command_line(settings, "resume", name, flags=("--branches",))))
        steps.append(("To take one", command_line(settings, "resume", name, flags=choice)))
    say("\n".join([*pause_lines(name, pending), *(f"{label}:\n  {line}" for label, line in steps)]))


def command_line(settings: Settings, command: str, *operands: str, flags: tuple[str, ...] = ()) -> str:
    """A command, quoted for the shell, that works on the same run with the same tools."""
    options = [*flags, *settings.sources.arguments()]
    options += (
        ["--temporal", settings.temporal]
        if settings.temporal
        else ["--store", without_password(str(settings.store))]
    )
    for limit in ("concurrency", "max_branches"):  # the others are recorded with the script
        if (chosen := getattr(settings.limits, limit)) != getattr(Limits(), limit):
            options += [f"--{limit.replace('_', '-')}", str(chosen)]
    if settings.fsync:
        options.append("--fsync")
    if settings.attachments:
        options.append(f"--attachments={settings.attachments}")
    dashed = any(operand.startswith("-") and operand != "-" for operand in operands)
    words = [*_program(), command, *([*options, "--", *operands] if dashed else [*operands, *options])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def compact(value: object) -> str:
    """One line of JSON, for a person to read."""
    return values.visible(json.dumps(values.to_json(value), ensure_ascii=False))


def arguments(args: dict[str, Any]) -> str:
    """Each is cut by itself, so that a long text cannot hide the path that comes after it."""
    if len(whole := compact(args)) <= _MAX_ARGUMENT_CHARS:
        return whole
    share = max(_MAX_ARGUMENT_CHARS // len(args), 100)
    parts = ", ".join(f"{compact(key)}: {cut(compact(value), share)}" for key, value in args.items())
    return f"{{{cut(parts, 2 * _MAX_ARGUMENT_CHARS)}}} (cut: --json has it all)"


def cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]}..."


def _program() -> list[str]:
    """As the user started it, since `forkpoint` may not be on their PATH."""
    started = sys.argv[0]
    found = shutil.which("forkpoint")
    if found and os.path.realpath(found) == os.path.realpath(started):
        return ["forkpoint"]
    return [started] if os.path.basename(started) == "forkpoint" else [sys.executable, "-m", "forkpoint"]
