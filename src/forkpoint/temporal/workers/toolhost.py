"""A worker's own tools, behind three activities.

The workflow never imports them. It learns their names from history, and even validation and approval
predicates run in activities, so the tools file can be edited while runs are paused.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from temporalio import activity, workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from typing_extensions import TypedDict

from forkpoint import values
from forkpoint.driver.dispatcher import describe_exception, needs_approval
from forkpoint.driver.world import World
from forkpoint.temporal.wire import payloads
from forkpoint.temporal.workflows import calls
from forkpoint.temporal.workflows.world import workflow_world
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import Attempt, BadArguments, CallFailed, Tool, current_call
from forkpoint.tools.toolbox import Toolbox

_LIST, _SCREEN, _CALL = "forkpoint.list_tools", "forkpoint.screen_call", "forkpoint.call_tool"
_SCREENINGS_AT_ONCE = 32


class Listing(TypedDict):
    name: str
    gated: bool
    once: bool
    timeout: float | None
    hidden: bool


class ToolHost:
    def __init__(self, tools: Iterable[Callable[..., Any] | Tool]) -> None:
        self._toolbox = Toolbox(map(as_tool, tools))
        self.activities: list[Callable[..., Any]] = [self._list, self._screen, self._call]

    @activity.defn(name=_LIST)
    async def _list(self) -> list[Listing]:
        return [
            Listing(
                name=name, gated=bool(tool.approval), once=tool.once, timeout=tool.timeout, hidden=tool.hidden
            )
            for name, tool in self._toolbox.tools.items()
        ]

    @activity.defn(name=_SCREEN)
    async def _screen(self, name: str, args: RawValue) -> bool:
        tool, arguments = self._validated(name, args)
        return bool(tool.approval) and needs_approval(tool, arguments)

    @activity.defn(name=_CALL)
    async def _call(self, name: str, args: RawValue) -> RawValue:
        tool, arguments = self._validated(name, args)
        call = current_call()
        owner = call.idempotency_key.removesuffix(f"-{call.id}")
        try:
            value = await tool.invoke(
                arguments, Attempt(int(call.id), name, args.payload.data.decode(), owner, World())
            )
        except ApplicationError:
            raise
        except CallFailed as error:
            raise failure(str(error), error.name) from error
        except (Exception, SystemExit) as error:
            raise failure(describe_exception(error), retry=True) from error
        return RawValue(calls.json_payload(encode_result(name, value)))

    def _validated(self, name: str, args: RawValue) -> tuple[Tool, Any]:
        if (tool := self._toolbox.tools.get(name)) is None:
            raise failure(f"The worker has no tool named {name!r} any more.", "ReferenceError", retry=True)
        try:
            return tool, tool.validate(values.decode(args.payload.data.decode()) or {})
        except BadArguments as error:
            message = f"Bad arguments for {name}: {error}.\n{self._toolbox.signature(name)}"
            raise failure(message, "TypeError") from None


def encode_result(tool: str, value: Any) -> str:
    try:
        return values.encode(value, "result")
    except values.UnrepresentableError as error:
        raise failure(f"{tool} ran, but its {error}.") from None


def failure(message: str, name: str = "ToolError", *, retry: bool = False) -> ApplicationError:
    message = values.well_formed(message[:20_000])
    return ApplicationError(message, type=calls.ERROR_PREFIX + name, non_retryable=not retry)


async def list_tools() -> list[Listing]:
    """In a workflow. It waits for as long as no worker has tools."""
    listed: list[Listing] = await workflow.execute_activity(_LIST, start_to_close_timeout=calls.HEARTBEAT)
    return listed


def remote_toolbox(listed: Iterable[Listing]) -> Toolbox:
    """In a workflow."""
    world, slots = workflow_world(), asyncio.Semaphore(_SCREENINGS_AT_ONCE)

    def remote(listing: Listing) -> Tool:
        name = listing["name"]

        async def screen(arguments: dict[str, Any]) -> bool:
            text = values.encode(arguments)
            args = [name, RawValue(calls.json_payload(text))]

            async def ask() -> Any:
                payloads.require_room(f"The input of {name}", args)
                await world.breathe_for(len(text))
                return await workflow.execute_activity(
                    _SCREEN, args=args, start_to_close_timeout=calls.HEARTBEAT, retry_policy=calls.RETRY
                )

            async with slots:
                return bool(await calls.explained(ask(), name))

        async def invoke(arguments: dict[str, Any], attempt: Attempt) -> Any:
            args = [name, RawValue(calls.json_payload(attempt.args))]
            result: RawValue = await calls.start_activity(name, _CALL, args, RawValue)
            return values.decode(result.payload.data.decode())

        return Tool(
            name=name,
            invoke=invoke,
            screen=screen if listing["gated"] else None,
            once=listing["once"],
            timeout=listing["timeout"],
            hidden=listing["hidden"],
        )

    return Toolbox(world.adapt(remote(listing)) for listing in listed)
