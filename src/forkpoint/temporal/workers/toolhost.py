"""A worker's own tools, behind a few activities.

The workflow never imports them. It learns their names from history, and even validation and approval
predicates run in activities, so the tools file can be edited while runs are paused.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from forkpoint import journal
from forkpoint.driver.admission import needs_approval
from forkpoint.driver.dispatcher import describe_exception
from forkpoint.driver.world import World
from forkpoint.languages.registry import DEFAULT
from forkpoint.temporal.wire import names, payloads
from forkpoint.temporal.wire.listings import Listing
from forkpoint.temporal.wire.payloads import failure
from forkpoint.tools.functions import as_tool
from forkpoint.tools.questions import Asking, Dialogue, Refused, asked_in
from forkpoint.tools.tool import Attempt, BadArguments, CallFailed, Tool, current_call, serving, with_dialogue
from forkpoint.tools.toolbox import Toolbox


class ToolHost:
    def __init__(self, tools: Iterable[Callable[..., Any] | Tool]) -> None:
        self._toolbox = Toolbox(map(as_tool, tools))
        self.activities: list[Callable[..., Any]] = [
            *(self._list, self._screen, self._call, self._continue, self._stand_in, self._revert)
        ]

    @activity.defn(name=names.LIST_TOOLS)
    async def _list(self) -> list[Listing]:
        return [
            Listing(
                name=name,
                gated=bool(tool.approval or tool.screen),
                approval_timeout=tool.approval_timeout,
                once=tool.once,
                timeout=tool.timeout,
                hidden=tool.hidden,
                read_only=tool.read_only,
                external=tool.external,
                has_revert=tool.revert is not None,
                has_stand_in=tool.stand_in is not None,
                schemas=list(tool.schemas()),
            )
            for name, tool in self._toolbox.tools.items()
        ]

    @activity.defn(name=names.SCREEN_CALL)
    async def _screen(self, name: str, args: RawValue) -> bool:
        tool, arguments = self._validated(name, args)
        if tool.screen:
            return await tool.screen(arguments)
        return bool(tool.approval) and needs_approval(tool, arguments)

    @activity.defn(name=names.CALL_TOOL)
    async def _call(self, name: str, args: RawValue) -> RawValue:
        return await self._invoke(name, args, Dialogue())

    @activity.defn(name=names.CONTINUE_CALL)
    async def _continue(self, name: str, args: RawValue, so_far: RawValue) -> RawValue:
        """After the answer to a question of the tool's."""
        question, answer = payloads.value_of(so_far)
        return await self._invoke(name, args, Dialogue(journal.parse(journal.Question, question), answer))

    async def _invoke(self, name: str, args: RawValue, dialogue: Dialogue) -> RawValue:
        tool, arguments = self._validated(name, args)
        serving.set(with_dialogue(current_call(), dialogue))
        return await _served(name, tool.invoke(arguments, _attempt(name, args)))

    @activity.defn(name=names.STAND_IN)
    async def _stand_in(self, name: str, args: RawValue) -> RawValue:
        tool, arguments = self._validated(name, args)
        if tool.stand_in is None:
            raise failure(f"The worker's tool {name} has no stand_in any more.", retry=True)
        return await _served(name, tool.stand_in(arguments, _attempt(name, args)))

    @activity.defn(name=names.REVERT_CALL)
    async def _revert(self, name: str, args: RawValue, result: RawValue) -> RawValue:
        if (revert := self._tool(name).revert) is None:
            raise failure(f"The worker's tool {name} has no revert any more.", retry=True)
        arguments = payloads.value_of(args) or {}
        return await _served(name, revert(arguments, payloads.value_of(result), _attempt(name, args)))

    def _tool(self, name: str) -> Tool:
        if (tool := self._toolbox.tools.get(name)) is None:
            raise failure(f"The worker has no tool named {name!r} any more.", "ReferenceError", retry=True)
        return tool

    def _validated(self, name: str, args: RawValue) -> tuple[Tool, Any]:
        tool = self._tool(name)
        try:
            return tool, tool.validate(payloads.value_of(args) or {})
        except BadArguments as error:
            signature = self._toolbox.signature(name, language=_language(args))
            raise failure(f"Bad arguments for {name}: {error}.\n{signature}", "TypeError") from None


def _language(args: RawValue) -> str:
    return args.payload.metadata.get(names.LANGUAGE, b"").decode() or DEFAULT


def _attempt(name: str, args: RawValue) -> Attempt:
    call = current_call()
    return Attempt(
        int(call.id),
        name,
        args.payload.data.decode(),
        "",
        World(),
        language=_language(args),
        given_key=call.idempotency_key,
    )


async def _served(name: str, call: Awaitable[Any]) -> RawValue:
    try:
        value = await call
    except ApplicationError:
        raise
    except CallFailed as error:
        raise failure(str(error), error.name, unsure=error.unsure, content=error.content) from error
    except Refused as error:
        raise failure(str(error), "RejectedError") from error
    except (Exception, SystemExit, Asking, BaseExceptionGroup) as error:
        if question := asked_in(error):
            return payloads.of_question(question)
        raise failure(describe_exception(error), retry=True) from error
    return payloads.of_text(payloads.encode_result(name, value))
