"""The script tool under a framework that keeps the messages and runs the tools.

It differs from a `ScriptTool` in three ways. The tools are given with each script, since they may differ at
every step. The run follows from the conversation's history (`lineage.py`). And a pause becomes questions
that the framework can put to a person (`reviews.py`).
"""

import contextlib
import dataclasses
import threading
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from forkpoint.agents import replies
from forkpoint.agents.foreign import Halt
from forkpoint.agents.lineage import Lineage, Place, Sent, effects_of, key_of
from forkpoint.agents.offer import Offer, Request
from forkpoint.agents.replies import Reply
from forkpoint.agents.reviews import Answer, Question, Review
from forkpoint.driver.events import OnCall
from forkpoint.driver.limits import Limits
from forkpoint.driver.open_calls import OpenCall
from forkpoint.driver.results import Result, result_of
from forkpoint.driver.run import Run
from forkpoint.driver.setup import Setup, check_options
from forkpoint.driver.world import World, current_world
from forkpoint.errors import BusyError, ConflictError, NotFoundError, UsageError
from forkpoint.languages.registry import check_language
from forkpoint.store import Location, open_store
from forkpoint.store.base import Store, StoredJournal
from forkpoint.store.names import check_labels
from forkpoint.tools.catalog import Catalog, with_search
from forkpoint.tools.tool import BadArguments, Tool
from forkpoint.tools.toolbox import Toolbox

NAME = "run_code"

Approvals = Literal["each", "plan"]
Answers = Mapping[str, Answer]
"""By the id of the question."""

KEPT_RUNS = 1024
"""How many stay loaded. With no store, older ones are forgotten."""

_WAITING = (
    "This script was not started, because one that you sent with it waits for a decision. "
    "Send it again once that one has ended."
)
_REPORTED = "Your script was not run. The above is the report of an earlier one, which you have not seen."


class Offered(NamedTuple):
    """What the model is told of some tools."""

    instructions: str
    searches: bool


class Outcome(NamedTuple):
    reply: Reply
    questions: Sequence[Question] = ()
    """If the script is paused."""
    run: str | None = None
    position: int | None = None


class Conversations:
    """For any number of conversations, threads and event loops. The arguments are those of `ScriptTool`."""

    def __init__(
        self,
        *,
        store: Location | None,
        language: str,
        limits: Limits,
        approvals: Approvals,
        fsync: bool,
        redact: Callable[[str, Exception], str] | None,
        on_call: OnCall | None,
    ) -> None:
        check_options(store=store, tools=(), limits=limits, redact=redact, on_call=on_call)
        check_language(language)
        if approvals not in ("each", "plan"):
            raise UsageError(f'approvals is "each" or "plan", not {approvals!r:.80}.')
        self.offer = Offer(name=NAME, limits=limits, language=language)
        self._location, self._fsync, self._redact = store, fsync, redact
        self._on_call, self._plans = on_call, approvals == "plan"
        self._mutex = threading.Lock()
        self._store: Store | None = None
        self._resting: OrderedDict[int, Run] = OrderedDict()
        self._offered: tuple[object, Offered] | None = None

    def offered(self, described: object, tools: Callable[[], Sequence[Tool]]) -> Offered:
        """`described` is equal for tools that look the same to a model. Most steps have the same tools."""
        if (latest := self._offered) is None or latest[0] != described:
            searches = Catalog(Toolbox(listed := tools()), self.offer.language).is_large
            instructions = self.offer.instructions(Toolbox(with_search(listed) if searches else listed))
            latest = self._offered = described, Offered(instructions, searches)
        return latest[1]

    async def advance(
        self,
        sent: Sent,
        arguments: object,
        tools: Sequence[Tool],
        offered: Offered,
        *,
        answers: Answers,
        ask: Callable[[Sequence[Question]], Awaitable[Answers]],
        halt: Halt,
        concurrency: int | None = None,
    ) -> Outcome:
        """Starts a script or carries it on, until it ends or waits for answers that `ask` does not have.

        `concurrency` is the framework's own limit on how many calls run at once.
        """
        try:
            request = self.offer.read(arguments)
        except BadArguments as error:
            return Outcome(replies.refusal(error))
        check_labels(sent.labels)
        setup = self.offer.setup(Toolbox(with_search(tools) if offered.searches else tools), self._redact)
        limits = setup.limits
        limits = dataclasses.replace(
            limits, concurrency=min(limits.concurrency, concurrency or limits.concurrency)
        )
        async with self._lineage(dataclasses.replace(setup, limits=limits, on_call=self._on_call)) as lineage:
            if (place := await lineage.place(sent, request.code)) is None:
                return Outcome(replies.refusal(_WAITING))
            if (run := await lineage.run_at(place, sent.labels)) is None:
                raise NotFoundError(f"The run {place.run!r}, in which this script was, has been deleted.")
            if place.reports:
                return Outcome(await _reported(run, place), run=place.run)
            review = Review(run, place.script, plans=self._plans)
            result = await _start_or_resume(run, place, request, review, answers)
            if isinstance(result, Reply):
                return Outcome(result, run=place.run)
            questions: list[Question] = []
            while result.status == "paused" and not halt.error:
                questions = await review.questions()
                if not (answers := await ask(questions)):
                    break
                result = await review.carry_on(answers) or await _ending(run, place)
            if halt.error:
                raise halt.error
            if result.status == "paused":
                return Outcome(replies.of_result(result), questions, place.run, (await run.ledger()).position)
            return Outcome(replies.of_result(result), run=place.run)

    async def give_up(self, keys: Sequence[str], conversation: str) -> tuple[str, Reply] | None:
        """Cancels a script that a conversation has gone on without. None if it never began.

        `keys` are those that it may have. Returns the one that it has from now on, and its report.
        """
        in_any_language = dataclasses.replace(self.offer.setup(Toolbox(())), language=None)
        async with self._lineage(in_any_language) as lineage:
            found = await lineage.left_behind(keys, conversation, key_of(keys, conversation))
            if found and (run := await lineage.run_at(found[1], {})):
                with contextlib.suppress(NotFoundError):
                    return found[0], await _given_up(run, found[1])
        return None

    @contextlib.asynccontextmanager
    async def _lineage(self, setup: Setup) -> AsyncIterator[Lineage]:
        """Lends it the runs that it opens. A second user of one loads its own, as another process would."""
        store, taken = await self._open(), dict[int, Run]()

        def running(journal: StoredJournal) -> Run:
            if journal.id not in taken:
                with self._mutex:
                    run = self._resting.pop(journal.id, None) or Run(journal, World(), setup)
                run.move(journal, setup)
                taken[journal.id] = run
            return taken[journal.id]

        try:
            yield Lineage(store, running, setup.language)
        finally:
            for run in taken.values():  # the tools hold the framework's context, and all that it refers to
                run.setup = dataclasses.replace(setup, toolbox=Toolbox(()))
            with self._mutex:
                self._resting |= taken
                oldest = [self._resting.popitem(last=False)[1] for _ in range(len(self._resting) - KEPT_RUNS)]
        for run in oldest:
            run.close()
            if self._location is None and run.name:
                with contextlib.suppress(ConflictError, NotFoundError):  # it is in use again
                    await store.delete(run.name)

    async def _open(self) -> Store:
        if current_world().deterministic:
            raise UsageError(f"{NAME} cannot run in a workflow. Use an Interpreter there.")
        if self._store is None:
            with (
                contextlib.closing(await open_store(self._location, fsync=self._fsync)) as store,
                self._mutex,
            ):
                if self._store is None:  # another task or thread may have been first
                    self._store = store.share()
                    weakref.finalize(self, self._store.close)
        return self._store


async def _start_or_resume(
    run: Run, place: Place, request: Request, review: Review, answers: Answers
) -> Result | Reply:
    """A reply if it cannot start."""
    if await run.journal.find(place.script):
        return await _ending(run, place)
    ledger = await run.ledger()
    if ledger.script and ledger.script.id == place.script:
        run.setup = _once_if_approved(run.setup, ledger.calls.values())
        return await review.carry_on(answers) or await _ending(run, place)
    try:
        how = {"repair": request.repair, "allow_changed": request.allow_changed}
        return await run.script(request.code, place.script, **how)
    except BusyError:
        raise
    except ConflictError as error:
        return replies.refusal(error)


def _once_if_approved(setup: Setup, calls: Iterable[OpenCall]) -> Setup:
    """A framework's tool may ask for approval only as it runs. Such a call is not retried unasked either."""
    toolbox = setup.toolbox
    asked = [toolbox.get(call.tool) for call in calls if call.state == "running" and _was_let_go(call)]
    if not (names := {tool.name for tool in asked if tool and not tool.read_only}):
        return setup
    tools = [
        dataclasses.replace(each, once=True) if name in names else each
        for name, each in toolbox.tools.items()
    ]
    return dataclasses.replace(setup, toolbox=Toolbox(tools))


def _was_let_go(call: OpenCall) -> bool:
    return call.reason in ("approval", "uncertain")


async def _ending(run: Run, place: Place) -> Result:
    if (ended := await run.journal.find(place.script)) is None:
        raise NotFoundError(f"The run {place.run!r} does not have this script.")
    return result_of(ended[1])


async def _given_up(run: Run, place: Place) -> Reply:
    if (script := (await run.ledger()).script) and script.id == place.script:
        return replies.of_result(await run.stop())
    return replies.of_result(await _ending(run, place))


async def _reported(run: Run, place: Place) -> Reply:
    reply = await _given_up(run, place)
    advice = "So that its effects do not happen twice, send yours again with repair: true."
    if reply.status == "done":
        made = ", ".join(f"{tool} ({count:,})" for tool, count in (await effects_of(run, place)).items())
        advice = f"It made these calls with effects: {made or 'none'}. Send a script for what is missing."
    return replies.noted(reply, f"{_REPORTED} {advice}")
