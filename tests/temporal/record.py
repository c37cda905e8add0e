"""Records the histories that test_histories.py replays: `python -m tests.temporal.record`.

Run it once for each release. It never replaces a recording: workflows with such histories exist for ever.
"""

import asyncio
import contextlib
import io
import json
import socket
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from temporalio.api.history.v1 import History
from temporalio.client import Client, WorkflowHistory

from forkpoint.temporal import ForkpointPlugin
from forkpoint.temporal.wire import names
from forkpoint.temporal.workflows import jobs
from tests.temporal import agent_workflows, desk, script_workflows, shop, worker_tools
from tests.temporal.harness import QUICK, deployed, pending
from tests.temporal.server import dev_server

STORED = Path(__file__).parents[1] / "stored" / "temporal"
WORKFLOWS = [*script_workflows.WORKFLOWS, *agent_workflows.WORKFLOWS]

# Each result shows values that only a faithful replay computes again.
CHANCE = "[Math.random(), Date.now(), crypto.randomUUID()]"
SCRIPTS = [
    f"const first: unknown[] = {CHANCE}; await new Promise(resolve => setTimeout(resolve, 20)); first",
    "await Promise.race([200, 10].map(ms => tools.wait({ms})))",
    "await tools.broken().catch(error => error.message)",
    "first.pop(); await tools.echo({}); for (;;) {}",
    f"[first, await tools.lookup({{order: 7}}), {CHANCE}]",
]
REFUNDS = f"""
    const first = [await tools.ticket(), {CHANCE}];
    const outcomes = await Promise.allSettled([5, 6].map(order => tools.refund({{order}})));
    [first, outcomes.map(each => each.status), {CHANCE}]
"""
AGENT = f"""
    await tools.writeFile({{file_path: "/note", content: "kept"}});
    const first = [await tools.same({{value: 5}}), {CHANCE}];
    [first, await task({{description: 'do [["gated", {{"n": 4}}]]'}}), {CHANCE}]
"""


async def scripts(temporal, keep):
    await keep("scripts", await temporal.start("Plain", SCRIPTS, {"compute_seconds": 0.35}))
    await keep(
        "script-continued", await temporal.start("Scripts", SCRIPTS[:2], {"after": 1, "between": True})
    )
    parent = await temporal.start("Scripts", [REFUNDS], {})
    five, six = await pending(parent)
    await parent.execute_update("forkpoint.decide", {"approve": [five["id"]]})
    fork = {"id": "script-fork", "decisions": {"reject": [six["id"]]}}
    await keep(
        "script-fork",
        temporal.client.get_workflow_handle(await parent.execute_update("forkpoint.fork", fork)),
    )
    await keep("script-paused", parent, paused=True)


async def effects(temporal, keep):
    loop = "import random\nfor n in range(3):\n    await echo(n)\n    {}\nrandom.random()"
    steps = [
        ["run", {"code": loop.format("1 / (1 - n)")}],
        ["continue_as_new", {}],
        ["repair", {"code": loop.format("pass")}],
        ["resume", {"code": "[await refund(order=n) for n in (1, 2)]", "by": "finance"}],
        ["calls", {}],
    ]
    await keep("python-effects", await temporal.start("Steps", steps, {"language": "python"}, []))


async def agents(temporal, keep):
    for kind, code in desk.TOOL_THEN_SUBAGENT.items():
        await keep(f"agent-{kind}", await temporal.start("Ask", [code], {"kind": kind}))
    parent = await temporal.start("Chat", [AGENT], {"interrupt_on": {"gated": True}, "after": 24}, [])
    [call] = await pending(parent)
    fork = {"id": "agent-fork", "decisions": {"approve": [call["id"]]}, "hint": "Hint: be brief"}
    await keep(
        "agent-fork", temporal.client.get_workflow_handle(await parent.execute_update("forkpoint.fork", fork))
    )
    await keep("agent-paused", parent, paused=True)


async def command_line(temporal, keep):
    code = f"[await tools.lookUp({{order: 7}}), await tools.refund({{order: 7}}), {CHANCE}]"
    run = await temporal.start(names.JOB_WORKFLOW, jobs.Job(code=code, id="job"))
    [call] = await pending(run)
    await keep("job-paused", run, paused=True)
    await run.execute_update("forkpoint.decide", {"approve": [call["id"]]})
    await keep("job", run)


def trimmed(data):
    """Without stack traces, which hold paths, or the long inputs of commands, which a replay never reads."""
    if isinstance(data, list):
        return [trimmed(each) for each in data]
    if not isinstance(data, dict):
        return data
    is_model_call = data.get("activityType") == {"name": "deepagents.invoke_model"}
    hands_state_on = "workflowType" in data and "workflowTaskCompletedEventId" in data
    dropped = ("stackTrace", "input") if is_model_call or hands_state_on else ("stackTrace",)
    return {key: trimmed(value) for key, value in data.items() if key not in dropped}


def write(path, files):
    """Histories in binary, and all in one archive, since their heaps have much in common."""
    with tarfile.open(path, "x:xz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def read(path):
    """For each name: what is expected of it, and its histories."""
    with tarfile.open(path) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    recordings = {}
    for file, data in files.items():
        name, _, part = file.partition("/")
        if part == "expected.json":
            expected = json.loads(data)
            id, histories = expected.pop("workflow_id"), []
            recordings[name] = expected, histories
        else:
            histories.append(WorkflowHistory(id, History.FromString(data).events))
    return recordings


async def record(path):
    files = {}

    async def keep(name, handle, paused=False):
        expected = {"pending": await pending(handle)} if paused else {"result": await handle.result()}
        files[f"{name}/expected.json"] = json.dumps({"workflow_id": handle.id, **expected}).encode()
        for number, history in enumerate(await temporal.histories(handle)):
            text = json.dumps(trimmed(history.to_json_dict()))
            for trace in (f"@{socket.gethostname()}", ".py"):
                assert trace not in text, f"{name} tells of this machine: {trace}"
            events = WorkflowHistory.from_json(handle.id, text).events
            files[f"{name}/{number}.binpb"] = History(events=events).SerializeToString()

    async with dev_server() as address:
        client = await Client.connect(address, identity="recorder")
        hosting = ForkpointPlugin(
            tools=[worker_tools.look_up, worker_tools.refund], tool_activity_options=QUICK
        )
        plugins = {
            scripts: desk.plugin(),
            effects: ForkpointPlugin(language="python"),
            agents: desk.plugin(),
            command_line: hosting,
        }
        for scenarios, plugin in plugins.items():
            shop.executions.clear()
            async with deployed(client, WORKFLOWS, plugin=plugin) as temporal:
                await scenarios(temporal, keep)
    write(path, files)


if __name__ == "__main__":
    if (target := STORED / f"{version('forkpoint')}.tar.xz").exists():
        sys.exit(f"{target.name} has been recorded. Raise the version to record another.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # the tools write a log
        asyncio.run(record(target))
