"""A worker's own tools, as a workflow calls them. `workers/toolhost.py` is the other side."""

import asyncio
from collections.abc import Iterable
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from forkpoint import values
from forkpoint.languages.registry import DEFAULT
from forkpoint.temporal.wire import names, payloads
from forkpoint.temporal.wire.listings import Listing
from forkpoint.temporal.workflows import calls
from forkpoint.temporal.workflows.world import workflow_world
from forkpoint.tools.questions import Asking
from forkpoint.tools.tool import Attempt, Tool
from forkpoint.tools.toolbox import Toolbox

_SCREENINGS_AT_ONCE = 32


async def list_tools() -> list[Listing]:
    """Waits for as long as no worker has tools."""
    listed: list[Listing] = await workflow.execute_activity(
        names.LIST_TOOLS, start_to_close_timeout=calls.HEARTBEAT
    )
    return listed


def toolbox(listed: Iterable[Listing], language: str = DEFAULT) -> Toolbox:
    slots = asyncio.Semaphore(_SCREENINGS_AT_ONCE)
    return Toolbox(workflow_world().adapt(_remote(listing, slots, language)) for listing in listed)


def _remote(listing: Listing, slots: asyncio.Semaphore, language: str) -> Tool:
    name, world = listing["name"], workflow_world()

    def sent(text: str) -> RawValue:
        raw = payloads.of_text(text)
        raw.payload.metadata[names.LANGUAGE] = language.encode()
        return raw

    async def screen(arguments: dict[str, Any]) -> bool:
        text = values.encode(arguments)
        args = [name, sent(text)]

        async def ask() -> Any:
            world.require_room(f"The input of {name}", args)
            await world.breathe_for(len(text))
            return await workflow.execute_activity(
                names.SCREEN_CALL, args=args, start_to_close_timeout=calls.HEARTBEAT, retry_policy=calls.RETRY
            )

        async with slots:
            return bool(await calls.explained(ask(), name))

    async def call(activity: str, *texts: str) -> Any:
        args = [name, *map(sent, texts)]
        result = await calls.start_activity(name, activity, args, RawValue)
        if question := payloads.question_in(result):
            raise Asking(question)
        return payloads.value_of(result)

    async def invoke(arguments: Any, attempt: Attempt) -> Any:
        if (dialogue := attempt.dialogue) and dialogue.last:
            so_far = values.dump_json([dialogue.last, dialogue.answer])
            world.require_room(f"The input of {name}", [sent(attempt.args), sent(so_far)])
            return await call(names.CONTINUE_CALL, attempt.args, so_far)
        return await call(names.CALL_TOOL, attempt.args)

    async def stand_in(arguments: Any, attempt: Attempt) -> Any:
        return await call(names.STAND_IN, attempt.args)

    async def revert(arguments: dict[str, Any], result: Any, attempt: Attempt) -> Any:
        return await call(names.REVERT_CALL, values.encode(arguments), values.encode(result))

    takes, returns = listing.get("schemas", ({"type": "object"}, None))
    return Tool(
        name=name,
        schemas=lambda: (takes, returns),
        invoke=invoke,
        screen=screen if listing["gated"] or listing.get("external") else None,  # it also checks arguments
        external=listing.get("external", False),
        approval_timeout=listing.get("approval_timeout"),
        once=listing["once"],
        timeout=listing["timeout"],
        read_only=listing.get("read_only", False),
        revert=revert if listing.get("has_revert") else None,
        stand_in=stand_in if listing.get("has_stand_in") else None,
        hidden=listing["hidden"],
    )
