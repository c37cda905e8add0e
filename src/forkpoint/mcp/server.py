"""forkpoint as an MCP server. No argument of any tool decides on a call: only a person's answer does."""

import asyncio
import contextlib
import importlib.metadata
import itertools
import json
import secrets
import shlex
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, TextIO

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from forkpoint import values
from forkpoint.agents import replies
from forkpoint.agents.offer import Offer
from forkpoint.agents.replies import Reply
from forkpoint.agents.sessions import Sessions, seconds_until
from forkpoint.driver import attachments, names
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.limits import Limits
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, ForkpointError, NotFoundError, UsageError
from forkpoint.languages.registry import DEFAULT
from forkpoint.mcp import content
from forkpoint.mcp.asking import Form, asked_through, can_ask
from forkpoint.mcp.offers import offers
from forkpoint.runs.advancing import ScriptRun
from forkpoint.store import Location, open_store
from forkpoint.store.base import Store
from forkpoint.tools.catalog import Catalog
from forkpoint.tools.tool import BadArguments, Tool, schema_validator
from forkpoint.tools.toolbox import Toolbox

Context = ServerRequestContext[Any, Any]
Response = types.CallToolResult | types.InputRequiredResult

WAIT_SECONDS = 25.0
"""How long a request waits for a script. Clients commonly give up after 30 or 60 seconds."""
_HEARTBEAT_SECONDS = 5
_SECONDS_TO_STOP = 1  # clients kill a server about two seconds after closing its input
_MAX_ROUNDS = 8
"""Clients give up on a request that comes back for input ten times."""
_MAX_OPEN_FORMS = 1000
_MAX_LISTED = 100
_IF_BLOCKED = "Call `resume` to carry on with that one, or `cancel` to give it up."


async def serve(server: Server[Any], requests: TextIO, responses: TextIO) -> None:
    """Until the client closes `requests`."""
    async with stdio_server(anyio.wrap_file(requests), anyio.wrap_file(responses)) as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


@contextlib.asynccontextmanager
async def open_server(
    *,
    store: Location | None,
    tools: Sequence[Tool],
    limits: Limits,
    language: str = DEFAULT,
    fsync: bool = False,
    wait: float = WAIT_SECONDS,
) -> AsyncIterator[Server[Any]]:
    offer, toolbox = Offer(name="eval", limits=limits, language=language, preview=True), Toolbox(tools)
    with contextlib.closing(await open_store(store, fsync=fsync)) as opened:
        handler = _Handler(opened, offer, toolbox, wait)
        try:
            yield Server(
                "forkpoint",
                version=importlib.metadata.version("forkpoint"),
                on_list_tools=handler.list_tools,
                on_call_tool=handler.call_tool,
            )
            await asyncio.gather(*handler.working, return_exceptions=True)  # requests that were cancelled
            await handler.runs.wind_down(_SECONDS_TO_STOP)
        finally:
            await handler.runs.close()


class _Handler:
    def __init__(self, store: Store, offer: Offer, toolbox: Toolbox, wait: float) -> None:
        self._sessions = Sessions(store, offer, offer.setup(toolbox), serving=True, if_blocked=_IF_BLOCKED)
        self.runs, self._location, self._wait = self._sessions.runs, store.location, wait
        self._default_name = names.new_name(World(), "mcp")
        """Each server has its own, so that two clients of one store do not meet by accident."""
        self._catalog, self._offers = Catalog(toolbox, offer.language), offers(offer, toolbox)
        self._validators = {each.name: schema_validator(each.input_schema) for each in self._offers}
        self._validators["eval"] = self._validators["resume"]  # which takes only the name
        self._forms: dict[str, Form] = {}
        self.working: set[asyncio.Task[Response]] = set()

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._offers)

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Response:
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

    async def _answer(self, context: Context, params: types.CallToolRequestParams) -> Response:
        if params.name not in self._validators:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {params.name!r:.100}.")
        try:
            given = {key: value for key, value in (params.arguments or {}).items() if value is not None}
            # A script's own arguments are checked as on every other host.
            ours = {key: value for key, value in given.items() if params.name != "eval" or key == "name"}
            self._validators[params.name](ours)
            return await self._perform(context, params, given)
        except BadArguments as error:
            return content.reply(f"Bad arguments: {error}", failed=True)
        except ForkpointError as error:
            return content.reply(str(error), failed=True)

    async def _perform(self, context: Context, params: types.CallToolRequestParams, args: Any) -> Response:
        name, deadline = args.pop("name", None) or self._default_name, time.monotonic() + self._wait
        match params.name:
            case "eval" | "resume" if params.request_state is not None:
                return await self._take_answer(context, params, deadline)
            case "eval":
                reply = await self._sessions.call(name, args, deadline=deadline)
                return await self._settle(context, name, reply, deadline)
            case "resume":
                return await self._settle(context, name, await self._resume(name), deadline)
            case "cancel":
                run = await self._find(name)
                return content.reply((await self._sessions.reply(run, await run.cancel())).text)
            case "fork":
                at = None if "at" not in args else int(args["at"])
                branch = await (await self._find(name)).fork(args.get("branch"), at)
                return content.reply(f"Forked. The copy's name is {_quoted(branch)}.")
            case "history":
                moments = (await (await self._find(name)).history())[-_MAX_LISTED:]
                return content.reply(
                    "\n".join(f"{each.position} {each.kind}: {each.summary}" for each in moments)
                )
            case "interpreters":
                lines = [f"{_quoted(each.name)}: {each.status}" for each in await self.runs.list()]
                return content.reply("\n".join(lines[-_MAX_LISTED:]) or "None yet.")
            case _:
                found = (await self._catalog.find(args["query"]))[: int(args.get("limit", 5))]
                signatures = map(self._catalog.signature, found)
                return content.reply("\n\n".join(signatures) or "No tool matches. Try other words.")

    async def _find(self, name: str) -> ScriptRun:
        try:
            return await self.runs.find(name)
        except NotFoundError:
            if name != self._default_name:
                raise
        raise NotFoundError(
            "No script has run without a name since this server started. "
            "Give a name; `interpreters` lists them, including any from before a restart."
        )

    async def _resume(self, name: str, decisions: Decisions | None = None) -> Reply:
        run = await self._find(name)
        return await self._sessions.reply(run, await run.resume(decisions, wait=self._wait))

    async def _settle(
        self, context: Context, name: str, reply: Reply, deadline: float, last: Form | None = None
    ) -> Response:
        """Asks the person about waiting calls for as long as they answer. `last` is the previous form."""
        while can_ask(context.session.client_capabilities) and (
            form := Form.about(name, reply.pending, last.round + 1 if last else 1)
        ):
            if last is None and reply.status == "paused":  # a preview for each form would be quadratic
                form = await form.with_plan(await self._find(name))
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                if form.round > _MAX_ROUNDS:
                    return content.reply(
                        replies.noted(reply, f"Call `resume`{_for(name)} to ask about these.").text
                    )
                return self._send_form(form)
            asked = form.request()
            try:
                answer = await context.session.elicit_form(
                    asked.message, asked.requested_schema, context.request_id
                )
            except MCPError:
                break
            deadline, last = time.monotonic() + self._wait, form
            reply, answered = await self._decide(context, form, answer)
            if not answered:
                break
        return await self._report(name, reply, deadline)

    def _send_form(self, form: Form) -> Response:
        """Newer clients take the form as the reply, and send the same request again with the answer."""
        self._forms[ticket := secrets.token_hex(16)] = form
        if len(self._forms) > _MAX_OPEN_FORMS:
            del self._forms[next(iter(self._forms))]
        return types.InputRequiredResult(
            input_requests={"decisions": types.ElicitRequest(params=form.request())},
            request_state=f"{ticket} {form.name}",
        )

    async def _take_answer(
        self, context: Context, params: types.CallToolRequestParams, deadline: float
    ) -> Response:
        ticket, _, name = (params.request_state or "").partition(" ")
        if not name:
            raise UsageError("The request's state is not one that this server gave out.")
        form, answer = self._forms.pop(ticket, None), (params.input_responses or {}).get("decisions")
        if form is None or not isinstance(answer, types.ElicitResult):  # as after a restart: ask again
            return await self._settle(context, name, await self._resume(name), deadline)
        reply, answered = await self._decide(context, form, answer)
        if answered:
            return await self._settle(context, form.name, reply, deadline, form)
        return await self._report(form.name, reply, deadline)

    async def _decide(self, context: Context, form: Form, answer: types.ElicitResult) -> tuple[Reply, bool]:
        """How the script then stands, and whether the person chose anything."""
        by = asked_through(context.session.client_params)
        chosen = form.decisions(answer, by)
        if chosen and chosen.plan:
            with contextlib.suppress(ConflictError):  # it is stale, as when somebody else has been first
                return await self._resume(form.name, chosen), True
        record = await (await self._find(form.name)).record()
        waiting = {repr(call) for call in record.pending}  # by text, since NaN != NaN
        undecided = Form(form.name, [call for call in form.calls if repr(call) in waiting])
        return await self._resume(form.name, undecided.decisions(answer, by)), chosen is not None

    async def _report(self, name: str, reply: Reply, deadline: float) -> Response:
        if reply.status != "paused" or any(call.reason != "branch" for call in reply.pending):
            return content.reply(self._advised(name, reply), reply.attachments, failed=reply.is_error)
        if (branches := await (await self._find(name)).branches(wait=seconds_until(deadline))) is None:
            return content.reply(self._advised(name, replies.still_running([])))
        parts = []
        for each in branches:
            parts.append(
                f"Branch {_quoted(values.to_json(each.values))}, the interpreter {_quoted(each.name)}:"
            )
            parts.append(self._advised(each.name, replies.of_result(each.result)))
        parts.append(f"Go on in a branch by its name, or call `cancel`{_for(name)} to use that one again.")
        # Together, the branches send no more than one script may.
        sent = [attachment for each in branches for attachment in each.result.attachments]
        sizes = itertools.accumulate(len(each.data) for each in sent[: attachments.MAX_COUNT])
        if (count := sum(size <= attachments.MAX_BYTES for size in sizes)) < len(sent):
            parts.append(f"Only the first {count} attachments are here. `resume` a branch to get its own.")
        return content.reply("\n".join(parts), sent[:count])

    def _advised(self, name: str, reply: Reply) -> str:
        """With notes on how the wait for the script, or for its calls, can end."""
        note = "Only a person can decide."
        if reply.status == "running":
            reply = replies.noted(reply, f"Do not send it again. Call `resume`{_for(name)} for its result.")
            note = f"Some of its calls wait for a decision. {note}"
        if (first := next((call for call in reply.pending if call.reason != "branch"), None)) is None:
            return reply.text
        if store := self._location:
            show = _command("show", "--store", store, name)
            way = ("--retry", first.id) if first.reason == "uncertain" else ("--result", f"{first.id}=JSON")
            decide = (
                f"{_command('approve', '--store', store, name)} {first.id}"
                if first.reason == "approval"
                else _command("resume", "--store", store, *way, name)
            )
            note += f" Tell them: `{show}` lists the calls, and `{decide}` lets the first one run."
        else:
            note += " If this client does not ask them, they must start the server with --store."
        return replies.noted(reply, f"{note} Then call `resume`{_for(name)}, or else `cancel`.").text


def _command(*words: str) -> str:
    """The last word is a name that the model chose, and must not pass for an option."""
    *options, name = words
    return shlex.join(["forkpoint", *options, *["--"] * name.startswith("-"), name])


def _for(name: str) -> str:
    return f" with the name {_quoted(name)}"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("<", "\\u003c")
