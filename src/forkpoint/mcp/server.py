"""forkpoint as an MCP server. No argument of any tool decides on a call: only a person's answer does."""

import asyncio
import contextlib
import importlib.metadata
import json
import secrets
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any, TextIO

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from forkpoint import values
from forkpoint.driver.results import PendingCall, Result
from forkpoint.errors import ForkpointError, UsageError
from forkpoint.mcp import asking
from forkpoint.mcp.interpreters import Interpreters
from forkpoint.mcp.offers import offers
from forkpoint.tools.catalog import Catalog
from forkpoint.tools.tool import BadArguments, schema_validator

Context = ServerRequestContext[Any, Any]
Reply = types.CallToolResult | types.InputRequiredResult

_HEARTBEAT_SECONDS = 5
_MAX_ROUNDS = 8
"""Clients give up on a request that comes back for input ten times."""
_MAX_OPEN_FORMS = 1000
_MAX_LISTED = 100


@dataclass(frozen=True)
class _OpenForm:
    calls: list[PendingCall]
    round: int


async def serve(interpreters: Interpreters, requests: TextIO, replies: TextIO) -> None:
    """Until the client closes `requests`."""
    async with (
        server_for(interpreters) as server,
        stdio_server(anyio.wrap_file(requests), anyio.wrap_file(replies)) as (reader, writer),
    ):
        await server.run(reader, writer, server.create_initialization_options())


@contextlib.asynccontextmanager
async def server_for(interpreters: Interpreters) -> AsyncIterator[Server[Any]]:
    """On leaving, waits for cancelled scripts to record what had finished."""
    handler = _Handler(interpreters)
    try:
        yield Server(
            "forkpoint",
            version=importlib.metadata.version("forkpoint"),
            on_list_tools=handler.list_tools,
            on_call_tool=handler.call_tool,
        )
    finally:
        await asyncio.gather(*handler.working, return_exceptions=True)


class _Handler:
    def __init__(self, interpreters: Interpreters) -> None:
        self._interpreters = interpreters
        self._catalog = Catalog(interpreters.toolbox)
        self._offers = offers(values.well_formed(self._catalog.overview()))
        self._validators = {offer.name: schema_validator(offer.input_schema) for offer in self._offers}
        self._forms: dict[str, _OpenForm] = {}
        self.working: set[asyncio.Task[Reply]] = set()

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._offers)

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        # The SDK cancels a handler again at every await, which would leave a run no chance to record
        # what had finished. So the work is a task of its own, cancelled once.
        task = asyncio.create_task(self._answer(context, params))
        self.working.add(task)
        task.add_done_callback(self.working.discard)
        try:
            waited = 0
            while not (await asyncio.wait([task], timeout=_HEARTBEAT_SECONDS))[0]:
                waited += _HEARTBEAT_SECONDS
                await context.session.report_progress(waited)  # many clients restart their timeout on this
            return task.result()
        finally:
            task.cancel()

    async def _answer(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        if params.name not in self._validators:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {params.name!r:.100}.")
        try:
            given = {key: value for key, value in (params.arguments or {}).items() if value is not None}
            return await self._perform(context, params, self._validators[params.name](given))
        except BadArguments as error:
            return _text(f"Bad arguments: {error}", failed=True)
        except ForkpointError as error:
            return _text(str(error), failed=True)

    async def _perform(self, context: Context, params: types.CallToolRequestParams, args: Any) -> Reply:
        interpreters = self._interpreters
        name = args.get("name") or interpreters.default_name
        match params.name:
            case "eval" | "resume" if params.request_state is not None:
                return await self._take_answer(context, params)
            case "eval":
                return await self._settle(context, name, await interpreters.evaluate(name, args["code"]))
            case "resume":
                return await self._settle(context, name, await (await interpreters.get(name)).resume())
            case "cancel":
                return _text(str(await (await interpreters.get(name)).cancel()))
            case "fork":
                at = None if "at" not in args else int(args["at"])
                branch = await interpreters.fork(name, args.get("branch"), at)
                return _text(f"Forked. The copy's name is {_quoted(branch)}.")
            case "history":
                moments = (await (await interpreters.get(name)).history())[-_MAX_LISTED:]
                return _text("\n".join(f"{each.position} {each.kind}: {each.summary}" for each in moments))
            case "interpreters":
                latest = list((await interpreters.statuses()).items())[-_MAX_LISTED:]
                return _text(
                    "\n".join(f"{_quoted(each)}: {status}" for each, status in latest) or "None yet."
                )
            case _:
                found = self._catalog.search(args["query"])[: int(args.get("limit", 5))]
                signatures = [self._catalog.entry(each)["signature"] for each in found]
                return _text("\n\n".join(signatures) or "No tool matches. Try other words.")

    async def _settle(self, context: Context, name: str, result: Result, round: int = 0) -> Reply:
        """Asks the person about waiting calls for as long as they answer."""
        while asking.can_ask(context.session.client_capabilities) and (
            calls := asking.questions(result.pending)
        ):
            form = asking.form(name, calls)
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                if round >= _MAX_ROUNDS:
                    return _text(f"{result}\n<note>Call `resume`{_for(name)} to ask about these.</note>")
                return self._send_form(name, form, _OpenForm(calls, round + 1))
            try:
                answer = await context.session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
            except MCPError:
                break
            result, answered = await self._decide(name, calls, answer)
            if not answered:
                break
        return await self._report(name, result)

    def _send_form(self, name: str, form: types.ElicitRequestFormParams, sent: _OpenForm) -> Reply:
        """Newer clients take the form as the reply, and send the same request again with the answer."""
        ticket = secrets.token_hex(16)
        self._forms[ticket] = sent
        if len(self._forms) > _MAX_OPEN_FORMS:
            del self._forms[next(iter(self._forms))]
        return types.InputRequiredResult(
            input_requests={"decisions": types.ElicitRequest(params=form)}, request_state=f"{ticket} {name}"
        )

    async def _take_answer(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        ticket, _, name = (params.request_state or "").partition(" ")
        if not name:
            raise UsageError("The request's state is not one that this server gave out.")
        sent, answer = self._forms.pop(ticket, None), (params.input_responses or {}).get("decisions")
        if sent is None or not isinstance(answer, types.ElicitResult):  # as after a restart: ask again
            return await self._settle(context, name, await (await self._interpreters.get(name)).resume())
        result, answered = await self._decide(name, sent.calls, answer)
        return await (
            self._settle(context, name, result, sent.round) if answered else self._report(name, result)
        )

    async def _decide(
        self, name: str, asked: list[PendingCall], answer: types.ElicitResult
    ) -> tuple[Result, bool]:
        """The new result, and whether the person chose anything. Somebody else may have decided meanwhile."""
        interpreter = await self._interpreters.get(name)
        waiting = {repr(call.pending()) for call in (await interpreter._opened().ledger()).held()}
        still_waiting = [call for call in asked if repr(call) in waiting]  # by text, since NaN != NaN
        result = await (await self._interpreters.get(name)).resume(**asking.decisions(still_waiting, answer))
        return result, bool(asking.decisions(asked, answer))

    async def _report(self, name: str, result: Result) -> Reply:
        if not result.pending or any(call.reason != "branch" for call in result.pending):
            return _text(str(self._advised(name, result)), failed=result.status == "error")
        parts = []
        for branch in await self._interpreters.run_branches(name):
            child = branch.interpreter.name
            parts.append(
                f"Branch {_quoted(values.to_json(branch.values))}, the interpreter {_quoted(child)}:"
            )
            parts.append(str(self._advised(child, branch.result)))
        parts.append(f"Go on in a branch by its name, or call `cancel`{_for(name)} to use that one again.")
        return _text("\n".join(parts))

    def _advised(self, name: str, result: Result) -> Result:
        """With a note on how the pause can end."""
        calls = [call for call in result.pending if call.reason != "branch"]
        if not calls:
            return result
        note = "Only a person can decide."
        if store := self._interpreters.path:
            first = calls[0]
            show = _command("show", "--store", store, name)
            decide = (
                f"{_command('approve', '--store', store, name)} {first.id}"
                if first.reason == "approval"
                else _command("resume", "--store", store, "--retry", first.id, name)
            )
            note += f" Tell them: `{show}` lists the calls, and `{decide}` lets the first one run."
        else:
            note += " If this client does not ask them, they must start the server with --store."
        note += f" Then call `resume`{_for(name)}, or else `cancel`."
        return replace(result, notes=[*result.notes, note])


def _command(*words: str) -> str:
    """The last word is a name that the model chose, and must not pass for an option."""
    *options, name = words
    return shlex.join(["forkpoint", *options, *["--"] * name.startswith("-"), name])


def _for(name: str) -> str:
    return f" with the name {_quoted(name)}"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("<", "\\u003c")


def _text(text: str, *, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=values.well_formed(text))], is_error=failed)
