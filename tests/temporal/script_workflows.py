"""Workflows as a user would write them. The committed histories replay against these."""

from temporalio import workflow

from forkpoint import ConflictError, Interpreter, Limits, UsageError, current_call, tool, values, with_search
from forkpoint.temporal import ScriptRunner
from forkpoint.temporal.workflows import remote_tools
from forkpoint.temporal.workflows.world import workflow_world
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import Attempt

with workflow.unsafe.imports_passed_through():
    from tests.temporal import shop


@workflow.defn
class Plain:
    """An Interpreter and nothing else."""

    @workflow.run
    async def run(self, scripts: list[str], limits: dict) -> list[str]:
        async with Interpreter(tools=shop.TOOLS, limits=Limits(**limits)) as js:
            return [str(await js.run(code)) for code in scripts]


@workflow.defn
class Searching:
    @workflow.run
    async def run(self, code: str) -> str:
        async with Interpreter(tools=with_search(shop.TOOLS)) as js:
            return str(await js.run(code))


@workflow.defn
class WhatIf:
    """Forks within one workflow."""

    @workflow.run
    async def run(self, code: str) -> list:
        async with Interpreter(tools=shop.TOOLS) as js:
            [call] = (await js.run(code)).pending
            branch = await js.fork()
            return [(await branch.resume(reject=[call.id])).value, (await js.resume(approve=[call.id])).value]


@workflow.defn
class Misconfigured:
    @workflow.run
    async def run(self) -> None:
        Interpreter(tools=[shop.ran])


@workflow.defn
class Forgetful:
    """Loses its state, in one of two ways."""

    @workflow.run
    async def run(self, args: int, state: bytes | None = None) -> None:
        runner = ScriptRunner(Interpreter(tools=shop.TOOLS), state=None, restart_args=lambda: [args] * args)
        await runner.run("await tools.ticket()")
        await runner.continue_as_new()


@workflow.defn
class Scripts:
    """Runs scripts in order, and returns what the last came to."""

    @workflow.run
    async def run(self, scripts: list[str], options: dict, state: bytes | None = None) -> str:
        runner = ScriptRunner(
            Interpreter(tools=shop.TOOLS, limits=Limits(**options.get("limits", {}))),
            state=state,
            restart_args=lambda: [scripts, options],
            continue_as_new_after=options.get("after"),
        )
        while True:
            result = await runner.run(scripts[0])
            del scripts[0]
            if not scripts:
                return str(result)
            if options.get("between"):
                await runner.continue_as_new()


@workflow.defn
class Awkward:
    """Has the tools whose results or timeouts are out of the ordinary."""

    @workflow.run
    async def run(self, code: str) -> str:
        async with Interpreter(tools=shop.MORE_TOOLS) as js:
            return str(await js.run(code))


@workflow.defn
class Fan:
    """Runs a script, and then forks itself many times. Each fork runs another."""

    @workflow.run
    async def run(self, first: str, then: str, forks: int, state: bytes | None = None) -> list:
        runner = ScriptRunner(Interpreter(), state=state, restart_args=lambda: [first, then, 0])
        if not forks:
            return [(await runner.run(then)).value]
        await runner.run(first)
        children = [await runner.fork(f"{workflow.info().workflow_id}-{n}") for n in range(forks)]
        return [(await child)[0] for child in children]


@workflow.defn
class Options:
    """Uses a tool's stand-in and its revert, as the driver does. The tool is ours, or else the worker's."""

    @workflow.run
    async def run(self, remote: bool) -> list:
        world = workflow_world()
        tool = world.adapt(as_tool(shop.book))
        if remote:
            tools = remote_tools.toolbox(await remote_tools.list_tools()).tools
            tool = tools["book"]
            assert tools["nested"].read_only and not tool.read_only
        attempt = Attempt(1, "book", '{"room":7}', "owner", world)
        await tool.revert({"room": 7}, {"id": 7, "total": 80}, attempt)
        return [values.decode(values.encode(await tool.stand_in({"room": 7}, attempt)))]


@workflow.defn
class Steps:
    """Each step names a method of the runner, and its arguments. It approves the latest plan if it can."""

    def __init__(self):
        self.told = False

    @workflow.signal
    def go(self):
        self.told = True

    @workflow.run
    async def run(self, steps: list, options: dict, seen: list, state: bytes | None = None) -> list:
        runner = ScriptRunner(
            Interpreter(tools=[*shop.TOOLS, *shop.MORE_TOOLS, shop.book], language=options.get("language")),
            state=state,
            restart_args=lambda: [steps, options, seen],
            continue_as_new_after=options.get("after"),
        )
        while steps:
            method, arguments = steps[0]
            if method == "continue_as_new":
                del steps[0]
                await runner.continue_as_new()
            elif method == "choose":  # the parent ends or waits, and a staged branch waits to commit
                await workflow.wait_condition(lambda: self.told)
                steps[1:] = [["commit", {"by": "sales"}]] if runner.staged else []
            else:
                seen.append(await self.step(runner, method, dict(arguments)))
            del steps[0]
        return seen

    async def step(self, runner, method, arguments):
        try:
            if method == "commit" and runner.staged:
                arguments["approve"] = await runner.plan()
            if method == "resume":
                arguments["approve"] = await runner.preview(arguments.pop("code"))
            answer = await getattr(runner, method)(**arguments)
        except ConflictError as error:
            return f"refused: {error}"
        return (
            [[call.tool, call.source, call.decided_by] for call in answer]
            if method == "calls"
            else str(answer)
        )


WORKFLOWS = [Steps, Options, Plain, WhatIf, Misconfigured, Forgetful, Scripts, Awkward, Fan]


@workflow.defn
class Deadlines:
    """Approves its first call at once, and then runs another until that call's deadline has passed."""

    @workflow.run
    async def run(self, state: bytes | None = None) -> list:
        @tool(approval=True, approval_timeout=0.1)
        async def sign() -> dict:
            return dict(current_call().labels)

        async def linger() -> None:
            runner._accept({"approve": ["1"]})  # as an update does, but in this very workflow task
            await workflow.sleep(0.3)

        js = Interpreter(tools=[sign, linger], labels={"tenant": "acme"})
        runner = ScriptRunner(js, state=state, restart_args=list)
        code = (
            "[(await Promise.all([tools.sign(), tools.linger()]))[0], await tools.sign().catch(e => e.name)]"
        )
        try:
            Interpreter(context="secret")
        except UsageError:
            return (await runner.run(code)).value
        return []
