"""What a paused agent is waiting for, and the answers: from options, or from a person at the terminal."""

import asyncio
import concurrent.futures
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

from langgraph.types import Interrupt

from forkpoint.cli import report
from forkpoint.cli.terminal import say
from forkpoint.driver.decisions import Decision, Decisions
from forkpoint.driver.results import PendingCall, pending_json
from forkpoint.errors import ConflictError
from forkpoint.langchain.branching.offers import offered_values
from forkpoint.langchain.scripts.pauses import REASONS
from forkpoint.runs.agent_plans import PLAN_TOOL, REST_TOOL, answer_to_plan
from forkpoint.runs.agents import AgentRun

_ID_CHARS = 8
_CALLS_SHOWN = 20


def pending_call(question: Interrupt) -> PendingCall:
    id, about = question.id[:_ID_CHARS], question.value
    if offered := offered_values(question):
        return PendingCall(id=id, tool="branch", args={"values": offered}, reason="branch")
    if about["type"] == "plan":
        plan = {name: value for name, value in about.items() if name not in ("type", "description")}
        return PendingCall(id=id, tool=PLAN_TOOL, args=plan, reason="approval")
    if about["type"] == "plan_halted":
        halt = {"failed": about["name"], "reason": about["reason"], "waiting": about["waiting"]}
        return PendingCall(id=id, tool=REST_TOOL, args=halt, reason="approval")
    reason = REASONS.get(about["type"], "approval")
    return PendingCall(
        id=id, tool=about["name"], args=about["args"], reason=reason, repeats=about.get("repeats")
    )


def answer_to(question: Interrupt, decision: Decision, by: str | None) -> Any:
    call = pending_call(question)
    if call.reason == "branch":
        return decision.value
    answer = answer_to_plan(decision) if call.tool == PLAN_TOOL else decision.as_answer(call.tool)
    return answer | ({"by": by} if by else {})


async def ask(run: AgentRun, by: str | None) -> None:
    """Asks about each approval, if there is a person to ask. What they leave undecided keeps waiting."""
    for call in (await run.record()).pending if sys.stdin and sys.stdin.isatty() else ():
        if call.reason != "approval" or call.tool == REST_TOOL:
            continue
        say("\n".join(report.call_lines(call, report.compact)))
        while (word := await _typed("Approve? [y]es, [n]o, [l]ater: ")) not in ("y", "yes", "n", "no"):
            if word in (None, "l", "later"):
                return
        try:
            await run.decide(
                Decisions.of([(call.id, Decision("approve" if word[0] == "y" else "reject"))], by=by)
            )
        except ConflictError:
            say(f"Somebody else has decided on call {call.id} meanwhile, and their decision stands.")


def say_next_steps(name: str, questions: Iterable[Interrupt], command: Callable[..., str]) -> None:
    """`command` makes a line that carries on with a run, given its name and further options."""
    pending = [pending_call(each) for each in questions]
    shown = pending[:_CALLS_SHOWN]  # so that nobody approves a call unseen
    steps: dict[str, list[str]] = {}
    for call in shown:
        if call.reason == "approval":
            steps.setdefault("To approve", []).extend(["--approve", call.id])
            if call.tool != REST_TOOL:
                steps.setdefault("To reject", []).extend(["--reject", call.id])
        elif call.reason == "uncertain":
            steps.setdefault("If it had no effect", ["--retry", call.id])
            steps.setdefault("If it had, give its result", ["--result", f"{call.id}=null"])
        elif call.reason != "branch":
            steps.setdefault("To answer", ["--result", f"{call.id}=null"])
        else:
            steps.setdefault("To run them all", ["--branches"])
            steps.setdefault(
                "To take one", ["--result", f"{call.id}={report.compact(call.args['values'][0])}"]
            )
    lines = [f"{label}:\n  {command(name, *options)}" for label, options in steps.items()]
    more = [f"  {len(pending) - len(shown):,} more calls wait: --json lists them."] * (pending != shown)
    say("\n".join([*report.pause_lines(name, shown), *more, *lines]))


def as_json(questions: Iterable[Interrupt]) -> list[dict[str, Any]]:
    return pending_json(map(pending_call, questions))


async def _typed(prompt: str) -> str | None:
    """None at the end of input. On a thread that Python will not wait for, so that Ctrl-C works at once."""
    print(prompt, end="", file=sys.stderr, flush=True)
    line: concurrent.futures.Future[bytes] = concurrent.futures.Future()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            # Unbuffered: a thread that holds the lock of sys.stdin makes Python abort as it exits.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as terminal:
                line.set_result(terminal.readline())
        except OSError:
            line.set_result(b"")

    threading.Thread(target=read, daemon=True).start()
    typed = await asyncio.wrap_future(line)
    return typed.decode(errors="replace").strip().lower() if typed else None
