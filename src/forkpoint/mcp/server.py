"""forkpoint as an MCP server. No argument of any tool decides on a call: only a person's answer does."""

import asyncio
import contextlib
import importlib.metadata
import json
import secrets
import shlex
import time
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
from forkpoint.mcp.interpreters import Interpreters, seconds_until
from forkpoint.mcp.offers import offers
from forkpoint.runs.advancing import ScriptRun
from forkpoint.runs.kinds import Progress, Unfinished
from forkpoint.tools.catalog import Catalog
from forkpoint.tools.tool import BadArguments, schema_validator

Context = ServerRequestContext[Any, Any]
Reply = types.CallToolResult | types.InputRequiredResult

WAIT_SECONDS = 25.0
"""How long a request waits for a script. Clients commonly give up after 30 or 60 seconds."""
_HEARTBEAT_SECONDS = 5
_MAX_ROUNDS = 8
"""Clients give up on a request that comes back for input ten times."""
_MAX_OPEN_FORMS = 1000
_MAX_LISTED = 100
_STILL_RUNNING = "<running>The script is still running.</running>"


@dataclass(frozen=True)
class _OpenForm:
    calls: list[PendingCall]
    round: int


async def serve(interpreters: Interpreters, requests: TextIO, replies: TextIO, wait: float) -> None:
    """Until the client closes `requests`."""
    async with (
        server_for(interpreters, wait) as server,
        stdio_server(anyio.wrap_file(requests), anyio.wrap_file(replies)) as (reader, writer),
    ):
        await server.run(reader, writer, server.create_initialization_options())


@contextlib.asynccontextmanager
async def server_for(interpreters: Interpreters, wait: float = WAIT_SECONDS) -> AsyncIterator[Server[Any]]:
    """On leaving, waits for the requests that were cancelled to end."""
    handler = _Handler(interpreters, wait)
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
    def __init__(self, interpreters: Interpreters, wait: float) -> None:
        self._interpreters, self._wait = interpreters, wait
        self._catalog = Catalog(interpreters.toolbox)
        self._offers = offers(values.well_formed(self._catalog.overview()))
        self._validators = {offer.name: schema_validator(offer.input_schema) for offer in self._offers}
        self._forms: dict[str, _OpenForm] = {}
        self.working: set[asyncio.Task[Reply]] = set()

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._offers)

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        # A client that gives up cancels only this wait for its script. The script belongs to `runs`.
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
        interpreters, deadline = self._interpreters, time.monotonic() + self._wait
        name = args.get("name") or interpreters.default_name
        match params.name:
            case "eval" | "resume" if params.request_state is not None:
                return await self._take_answer(context, params, deadline)
            case "eval":
                return await self._settle(
                    context, *await interpreters.evaluate(name, args["code"], deadline), deadline
                )
            case "resume":
                run = await interpreters.find(name)
                return await self._settle(context, run, await run.resume(wait=self._wait), deadline)
            case "cancel":
                result = await (run := await interpreters.find(name)).cancel()
                await interpreters.collected(run)
                return _text(str(result))
            case "fork":
                at = None if "at" not in args else int(args["at"])
                branch = await (await interpreters.find(name)).fork(args.get("branch"), at)
                return _text(f"Forked. The copy's name is {_quoted(branch)}.")
            case "history":
                moments = (await (await interpreters.find(name)).history())[-_MAX_LISTED:]
                return _text("\n".join(f"{each.position} {each.kind}: {each.summary}" for each in moments))
            case "interpreters":
                latest = (await interpreters.runs.list())[-_MAX_LISTED:]
                return _text(
                    "\n".join(f"{_quoted(each.name)}: {each.status}" for each in latest) or "None yet."
                )
            case _:
                found = self._catalog.search(args["query"])[: int(args.get("limit", 5))]
                signatures = [self._catalog.entry(each)["signature"] for each in found]
                return _text("\n\n".join(signatures) or "No tool matches. Try other words.")

    async def _settle(
        self, context: Context, run: ScriptRun, progress: Progress, deadline: float, round: int = 0
    ) -> Reply:
        """Asks the person about waiting calls for as long as they answer."""
        name = run.name
        while asking.can_ask(context.session.client_capabilities) and (
            calls := asking.questions(await _pending(run, progress))
        ):
            form = asking.form(name, calls)
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                if round >= _MAX_ROUNDS:
                    shown = progress if isinstance(progress, Result) else _STILL_RUNNING
                    return _text(f"{shown}\n<note>Call `resume`{_for(name)} to ask about these.</note>")
                return self._send_form(name, form, _OpenForm(calls, round + 1))
            try:
                answer = await context.session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
            except MCPError:
                break
            deadline = time.monotonic() + self._wait
            progress, answered = await self._decide(run, calls, answer)
            if not answered:
                break
        return await self._report(run, progress, deadline)

    def _send_form(self, name: str, form: types.ElicitRequestFormParams, sent: _OpenForm) -> Reply:
        """Newer clients take the form as the reply, and send the same request again with the answer."""
        ticket = secrets.token_hex(16)
        self._forms[ticket] = sent
        if len(self._forms) > _MAX_OPEN_FORMS:
            del self._forms[next(iter(self._forms))]
        return types.InputRequiredResult(
            input_requests={"decisions": types.ElicitRequest(params=form)}, request_state=f"{ticket} {name}"
        )

    async def _take_answer(
        self, context: Context, params: types.CallToolRequestParams, deadline: float
    ) -> Reply:
        ticket, _, name = (params.request_state or "").partition(" ")
        if not name:
            raise UsageError("The request's state is not one that this server gave out.")
        sent, answer = self._forms.pop(ticket, None), (params.input_responses or {}).get("decisions")
        run = await self._interpreters.find(name)
        if sent is None or not isinstance(answer, types.ElicitResult):  # as after a restart: ask again
            return await self._settle(context, run, await run.resume(wait=self._wait), deadline)
        progress, answered = await self._decide(run, sent.calls, answer)
        if answered:
            return await self._settle(context, run, progress, deadline, sent.round)
        return await self._report(run, progress, deadline)

    async def _decide(
        self, run: ScriptRun, asked: list[PendingCall], answer: types.ElicitResult
    ) -> tuple[Progress, bool]:
        """How the script then stands, and whether the person chose anything."""
        waiting = {repr(call) for call in (await run.record()).pending}  # by text, since NaN != NaN
        undecided = [call for call in asked if repr(call) in waiting]  # somebody else may have been first
        progress = await run.resume(asking.decisions(undecided, answer), wait=self._wait)
        return progress, asking.decisions(asked, answer) is not None

    async def _report(self, run: ScriptRun, progress: Progress, deadline: float) -> Reply:
        name = run.name
        if isinstance(progress, Unfinished):
            if progress.status == "interrupted":
                return _text(progress.note, failed=True)
            return _still_running(name, *self._advice(name, await _pending(run, progress)))
        if not progress.pending:
            await self._interpreters.collected(run)
        if not progress.pending or any(call.reason != "branch" for call in progress.pending):
            return _text(self._advised(name, progress), failed=progress.status == "error")
        if (branches := await run.branches(wait=seconds_until(deadline))) is None:
            return _still_running(name)
        parts = []
        for each in branches:
            parts.append(
                f"Branch {_quoted(values.to_json(each.values))}, the interpreter {_quoted(each.name)}:"
            )
            parts.append(self._advised(each.name, each.result))
        parts.append(f"Go on in a branch by its name, or call `cancel`{_for(name)} to use that one again.")
        return _text("\n".join(parts))

    def _advised(self, name: str, result: Result) -> str:
        return str(replace(result, notes=[*result.notes, *self._advice(name, result.pending)]))

    def _advice(self, name: str, pending: list[PendingCall]) -> list[str]:
        """A note on how the wait for these calls can end."""
        calls = [call for call in pending if call.reason != "branch"]
        if not calls:
            return []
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
        return [f"{note} Then call `resume`{_for(name)}, or else `cancel`."]


async def _pending(run: ScriptRun, progress: Progress) -> list[PendingCall]:
    """A call can wait for a decision while the script is still running others."""
    return progress.pending if isinstance(progress, Result) else (await run.record()).pending


def _still_running(name: str, *advice: str) -> Reply:
    notes = [f"Do not send it again. Call `resume`{_for(name)} to wait for its result."]
    notes += [f"Some of its calls wait for a decision. {each}".replace("<", "&lt;") for each in advice]
    return _text("\n".join([_STILL_RUNNING, *(f"<note>{note}</note>" for note in notes)]))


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
