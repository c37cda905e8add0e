"""One line on a terminal that follows a running script."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator

from forkpoint.cli.terminal import inert_line
from forkpoint.journal import Calls, Decided, Entry, Results


class _Tally:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._open: dict[int, str] = {}
        self._running: dict[int, str] = {}
        self._held: dict[int, str] = {}
        self._finished = self._failed = 0

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Calls):
            self._open.update((ask.id, ask.tool) for ask in entry.asked)
            for hold in entry.held:
                self._held[hold.id] = hold.reason
                self._running.pop(hold.id, None)
            for id in entry.started:
                self._running[id] = self._open.get(id, "")
                self._held.pop(id, None)
        elif isinstance(entry, Results | Decided):
            for outcome in entry.outcomes:
                self._open.pop(outcome.id, None)
                self._running.pop(outcome.id, None)
                self._held.pop(outcome.id, None)
                self._finished += 1
                self._failed += not outcome.ok

    def line(self) -> str:
        """Called from the drawing thread, hence the copies."""
        running = Counter(self._running.copy().values()).most_common(3)
        held = list(self._held.copy().values())
        offers = held.count("branch")
        asked = self._finished + len(self._open) - offers
        parts = [
            f"{time.monotonic() - self._started:.0f} s",
            f"{self._finished:,} of {asked:,} calls finished" if asked else "",
            f"{self._failed:,} failed" if self._failed else "",
            f"{len(held) - offers:,} waiting for a decision" if len(held) > offers else "",
            "branching" if offers else "",
            "running " + ", ".join(f"{tool} ({count})" for tool, count in running) if running else "",
        ]
        return inert_line(" · ".join(filter(None, parts)))


@contextlib.contextmanager
def live_progress() -> Iterator[Callable[[Entry], None] | None]:
    """Yields what to call with each entry, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console  # slow to import
    from rich.live import Live
    from rich.text import Text

    tally = _Tally()
    live = Live(
        console=Console(stderr=True),
        get_renderable=lambda: Text(tally.line(), style="dim", no_wrap=True, overflow="ellipsis"),
        refresh_per_second=8,
        transient=True,
    )

    def watch(entry: Entry) -> None:
        tally.add(entry)
        if not live.is_started:  # only now, so that a tools file can ask for a password as it loads
            live.start()
            live.console.show_cursor()  # or a kill would leave the terminal without one

    try:
        yield watch
    finally:
        live.stop()
