"""A run that belongs to a tool's call, as a sub-agent's does.

The tool starts again after each answer, and finds its run under the call's idempotency key. Whatever that
run waits for becomes the call's question. In a fork of the outer run the call has a new key, so the nested
run is forked too, at the position that the question recorded.
"""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.open_calls import PendingCall
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run
from forkpoint.driver.setup import Setup
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.store.base import NESTED_RUNS, Record, Store
from forkpoint.tools.questions import decision_about
from forkpoint.tools.tool import CallFailed, CurrentCall, dialogue_of


class _Progress(Protocol):
    @property
    def pending(self) -> Sequence[PendingCall]: ...


P = TypeVar("P", bound=_Progress)


class Nest:
    def __init__(self, call: CurrentCall) -> None:
        self.name, self._dialogue = call.idempotency_key, dialogue_of(call)
        self.labels = dict(call.labels)
        """The outer run's, so that erasing a tenant's runs finds this one too."""
        self._outer: tuple[str | None, str] | None = vars(call).get("_run")

    def script_id(self, code: str) -> str:
        """For a script that was given none. It is the same in each attempt."""
        digest = hashlib.sha256(code.encode(errors="surrogatepass")).hexdigest()[:32]
        sent: Counter[str] = self._dialogue.scripts
        sent[digest] += 1
        return f"{digest}-{sent[digest]}"

    async def prepare(self, store: Store, setup: Setup) -> None:
        """Before the run is opened. If it has had effects and is gone, starting anew would repeat them."""
        if self._outer and self._outer[0] == store.location:  # so that it is erased with the outer run
            await store.records(NESTED_RUNS).add(Record(self.name, {}, about=self._outer[1]))
        if self._dialogue.nested is None:
            return
        earlier, at = self._dialogue.nested
        try:
            await store.journal(self.name)
        except NotFoundError:
            await self._copy(store, setup, earlier, at)
        last, answer = self._dialogue.last, self._dialogue.answer
        if last and last.inner and last.expires and answer:
            # The outer run has kept the deadline. The nested one would reject the call as soon as it went on.
            decisions = Decisions(**decision_about(last.inner, answer), seen=at, in_time=True)
            run = Run(await store.journal(self.name), World(), setup)
            with contextlib.closing(run), contextlib.suppress(UsageError, ConflictError, NotFoundError):
                await run.decide(decisions)  # unless an attempt that was cut off has done so

    async def _copy(self, store: Store, setup: Setup, earlier: str, at: int) -> None:
        try:
            journal = await store.journal(earlier)
        except NotFoundError:
            message = f"The nested run {earlier!r} is not in this store, so the call cannot go on."
            raise CallFailed(message, unsure=True) from None
        with contextlib.closing(Run(journal, World(), setup)) as run:
            (await run.fork(self.name, at)).close()

    async def script(self, run: Run, code: str, id: str | None, **how: bool) -> Result:
        async def position() -> int:
            return (await run.ledger()).position

        return await self.pass_up(
            await run.script(code, id or self.script_id(code), **how), run.resume, position
        )

    async def pass_up(
        self,
        progress: P,
        resume: Callable[[Decisions | None], Awaitable[P]],
        position: Callable[[], Awaitable[int]],
    ) -> P:
        """Takes a script to its end, with each call that waits asked as a question of the outer call."""
        while True:
            self._dialogue.nested = self.name, await position()
            if not progress.pending:
                return progress
            decisions = Decisions(**self._dialogue.ask(progress.pending[0]))
            try:
                progress = await resume(decisions)
            except (UsageError, ConflictError):  # as for an edit that its tool refuses: ask again
                progress = await resume(None)
