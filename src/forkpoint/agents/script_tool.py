"""The public `ScriptTool`."""

import asyncio
import contextlib
import contextvars
import functools
import hashlib
import threading
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from forkpoint.agents.offer import Offer
from forkpoint.agents.replies import Reply
from forkpoint.agents.sessions import Sessions
from forkpoint.driver import contexts
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects.staging import Effects, is_staging
from forkpoint.driver.events import OnCall
from forkpoint.driver.history import Moment
from forkpoint.driver.limits import Limits
from forkpoint.driver.nesting import Nest
from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call
from forkpoint.driver.setup import check_options
from forkpoint.driver.world import current_world
from forkpoint.errors import BusyError, NotFoundError, UsageError
from forkpoint.languages.registry import DEFAULT, check_language
from forkpoint.runs.advancing import ScriptRun
from forkpoint.store import Location, open_store
from forkpoint.store.base import Store
from forkpoint.store.names import check_labels, check_name
from forkpoint.tools.catalog import Catalog, with_search
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import CurrentCall, Tool
from forkpoint.tools.toolbox import Toolbox

_MAX_ID_CHARS = 200
_IF_BLOCKED = "Tell the user: no script can run until that one has been carried on or cancelled."

_within: contextvars.ContextVar[tuple[tuple[object, str], ...]] = contextvars.ContextVar("within", default=())
"""The script tools and sessions whose scripts have called the code that is running."""


@dataclass
class _OnLoop:
    """What belongs to one event loop. Loops share the store, as processes do."""

    sessions: Sessions | None = None
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    callers: Counter[str] = field(default_factory=Counter)
    """By session."""


class ScriptTool:
    """A tool with which a model runs durable scripts, for any model SDK. One serves every conversation.

    Args:
        tools: Sync or async functions that scripts can call.
        store: The path of an SQLite file, or a Postgres address. Without one, sessions live in memory.
        language: "javascript" or "python". A session keeps its language.
        name: The name by which the model calls this tool.
        labels: Stored with each new session, besides those of its first `call`.
        context: What tools get as `current_call().context`, unless a method is given another.
        limits: What each new script may use.
        fsync: Wait for the disk at each commit, so that a power cut loses nothing.
        redact: Takes a tool's name and its exception, and returns the message to record instead.
        on_call: Gets an event as each call starts, waits and ends. It must not block.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        store: Location | None = None,
        language: str = DEFAULT,
        name: str = "eval",
        labels: Mapping[str, str] | None = None,
        context: Any = None,
        limits: Limits = Limits(),  # noqa: B008 (it is immutable)
        fsync: bool = False,
        redact: Callable[[str, Exception], str] | None = None,
        on_call: OnCall | None = None,
    ) -> None:
        check_options(store=store, tools=tools, limits=limits, redact=redact, on_call=on_call)
        check_labels(labels)
        check_language(language)
        if not isinstance(name, str) or not name:
            raise UsageError(f"name is the name of the script tool, not {name!r:.80}.")
        if current_world().deterministic:
            raise UsageError("A ScriptTool cannot run in a workflow. Use an Interpreter there.")
        toolbox = Toolbox(map(as_tool, tools))
        if Catalog(toolbox, language).is_large:
            toolbox = Toolbox(with_search(list(toolbox.tools.values())))
        self._offer = Offer(name=name, limits=limits, language=language, preview=True)
        self._setup = self._offer.setup(toolbox, redact, on_call)
        self._labels, self._context = dict(labels or {}), context
        self._location, self._fsync = store, fsync
        self._mutex = threading.Lock()
        self._store: Store | None = None
        self._release: Callable[[], object] = lambda: None
        self._loops: dict[asyncio.AbstractEventLoop, _OnLoop] = {}
        self._closed = False

    @property
    def name(self) -> str:
        return self._offer.name

    @property
    def description(self) -> str:
        return self._offer.description

    @property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of the model's arguments."""
        return self._offer.input_schema

    @functools.cached_property
    def instructions(self) -> str:
        """For the system prompt. It shows the tools, or how to search them if there are many."""
        return self._offer.instructions(self._setup.toolbox)

    async def __aenter__(self) -> Self:
        await self._open(self._here())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def call(
        self,
        arguments: Mapping[str, Any] | str,
        *,
        session: str | CurrentCall,
        call_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        context: Any = None,
    ) -> Reply:
        """Runs the model's script until it ends or pauses.

        Args:
            arguments: As the model gave them: a mapping, or JSON text. Bad ones get a reply that says so.
            session: The name of the run that keeps this conversation's variables. Inside a tool,
                `current_call()` gives that call a session of its own, whose pending calls are passed up.
            call_id: The id of the model's call. Repeating it continues that script, or returns its reply.
            labels: Say whose session it is. A session that exists must have them already.
            context: For tools, such as credentials. A script that began with one goes on only with one.
        """
        check_labels(labels)
        labels = {**self._labels, **(labels or {})}
        if not isinstance(call_id, str | None):
            raise UsageError(f"call_id is the id of the model's call, as a string, not {call_id!r:.80}.")
        if call_id and (len(call_id) > _MAX_ID_CHARS or not call_id.isprintable()):
            # Some gateways pack kilobytes of the model's state into an id.
            call_id = hashlib.sha256(call_id.encode(errors="surrogatepass")).hexdigest()
        if isinstance(session, CurrentCall):
            nest = Nest(session)
            async with self._using(nest.name, context, advancing=True) as sessions:
                return await sessions.call_nested(nest, arguments, call_id, labels)
        async with self._using(session, context, advancing=True) as sessions:
            return await sessions.call(session, arguments, call_id, labels=labels)

    async def resume(
        self,
        *,
        session: str,
        approve: Iterable[str] | Plan = (),
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        results: Mapping[str, Any] | None = None,
        retry: Iterable[str] = (),
        by: str | None = None,
        context: Any = None,
    ) -> Reply:
        """Decides on pending calls as `Interpreter.resume` does, and carries the session's script on."""
        decisions = Decisions(approve=approve, reject=reject, edit=edit, results=results, retry=retry, by=by)
        given = decisions if decisions.plan or list(decisions.each()) else None
        async with self._run(session, context, advancing=True) as (sessions, run):
            return await sessions.reply(run, await run.resume(given))

    async def cancel(self, *, session: str) -> Reply:
        """Gives up the session's unfinished script. The reply tells the model which effects happened."""
        async with self._run(session, advancing=True) as (sessions, run):
            return await sessions.reply(run, await run.cancel())

    async def preview(
        self,
        *,
        session: str,
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        earlier: Plan | None = None,
        context: Any = None,
    ) -> Plan:
        """The effects that the rest of the paused script would have, to approve at once. Only reads run.

        Args:
            reject: Lines of the plan to leave out, by id.
            edit: Lines of the plan to give other arguments.
            earlier: The plan that those ids are from, so that its dates and generated ids stay the same.
        """
        async with self._run(session, context) as (_, run):
            return await run.preview(reject=reject, edit=edit, earlier=earlier)

    async def fork(
        self, *, session: str, name: str | None = None, at: int | None = None, effects: Effects = "run"
    ) -> str:
        """Copies a session, as it is now or was at a position from `history`. Returns the copy's name.

        With `effects="stage"`, the copy only plans its effects, until it is committed.
        """
        async with self._run(session) as (_, run):
            return await run.fork(name, at, stage=is_staging(effects))

    async def plan(self, *, session: str) -> Plan:
        """Of a staged copy: the effects that `commit` would have."""
        async with self._run(session) as (_, run):
            return await run.plan()

    async def commit(
        self, *, session: str, approve: Plan | None = None, by: str | None = None, context: Any = None
    ) -> Reply:
        """Runs a staged copy's scripts again with their effects, as `Interpreter.commit` does."""
        async with self._run(session, context, advancing=True) as (sessions, run):
            return await sessions.reply(run, await run.commit(approve=approve, by=by))

    async def revert(
        self, *, session: str, since: int | None = None, by: str | None = None, context: Any = None
    ) -> Reply:
        """Takes back the latest script's effects, or all since a position, as `Interpreter.revert` does."""
        async with self._run(session, context, advancing=True) as (sessions, run):
            return await sessions.reply(run, await run.revert(since=since, by=by))

    async def calls(self, *, session: str) -> list[Call]:
        """Every call that the session's scripts have asked for, oldest first."""
        async with self._run(session) as (_, run):
            return await run.calls()

    async def history(self, *, session: str) -> list[Moment]:
        """Everything that has happened in the session, oldest first."""
        async with self._run(session) as (_, run):
            return await run.history()

    async def close(self) -> None:
        """Frees the sessions' memory. A script that is advancing is cut off as by a crash."""
        with self._mutex:
            self._closed, loops, self._loops = True, self._loops, {}
        for loop, each in loops.items():
            if each.sessions and loop.is_running():
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(each.sessions.runs.close(), loop))
        self._release()

    @contextlib.asynccontextmanager
    async def _run(
        self, session: str, context: Any = None, *, advancing: bool = False
    ) -> AsyncIterator[tuple[Sessions, ScriptRun]]:
        async with self._using(session, context, advancing=advancing) as sessions:
            yield sessions, await sessions.runs.find(session)

    @contextlib.asynccontextmanager
    async def _using(self, session: str, context: Any, *, advancing: bool) -> AsyncIterator[Sessions]:
        check_name(session)
        here = self._here()
        sessions = await self._open(here)
        with contexts.giving(self._context if context is None else context):
            async with self._advancing(here, sessions, session) if advancing else contextlib.nullcontext():
                yield sessions

    @contextlib.asynccontextmanager
    async def _advancing(self, here: _OnLoop, sessions: Sessions, session: str) -> AsyncIterator[None]:
        if (self, session) in _within.get() and any(e.callers[session] for e in list(self._loops.values())):
            raise BusyError("A tool cannot use the session whose script is calling it. Use another session.")
        here.callers[session] += 1
        token = _within.set((*_within.get(), (self, session)))
        try:
            yield
        except asyncio.CancelledError:
            # With nobody left to hear of its effects, the script must have no more.
            with contextlib.suppress(NotFoundError):
                run = None if self._closed else await sessions.runs.find(session)
                if run and here.callers[session] == 1:
                    await run.cut_off()
            raise
        finally:
            _within.reset(token)
            here.callers[session] -= 1
            if not here.callers[session]:
                del here.callers[session]

    def _here(self) -> _OnLoop:
        with self._mutex:
            self._require_open()
            if (loop := asyncio.get_running_loop()) not in self._loops:
                self._loops = {other: each for other, each in self._loops.items() if not other.is_closed()}
                self._loops[loop] = _OnLoop()
            return self._loops[loop]

    async def _open(self, here: _OnLoop) -> Sessions:
        async with here.opening:  # first calls wait in their order
            if self._store is None:
                with contextlib.closing(await open_store(self._location, fsync=self._fsync)) as store:
                    self._keep(store)
            self._require_open()
            assert self._store is not None
            if here.sessions is None:
                here.sessions = Sessions(
                    self._store, self._offer, self._setup, serving=False, if_blocked=_IF_BLOCKED
                )
            return here.sessions

    def _keep(self, store: Store) -> None:
        with self._mutex:
            if self._store is None and not self._closed:  # another thread may have been first
                self._store = store.share()
                self._release = weakref.finalize(self, self._store.close)

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("This ScriptTool is closed. Make another.")
