"""Branches side by side: redrawn as they run on a terminal, and printed once at the end."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from langchain_core.messages import AIMessage, BaseMessage
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from forkpoint.cli.terminal import inert, inert_line
from forkpoint.langchain.branching.record import dollars
from forkpoint.langchain.branching.runner import BranchResult

_NARROWEST_COLUMN = 19
_LIVE_LINES = 8


def call_text(name: str, args: Any, limit: int = 100) -> str:
    return f"{inert_line(name)}({clip(json.dumps(args, ensure_ascii=False, default=repr), limit)})"


def clip(text: str, limit: int) -> str:
    return inert_line(text if len(text) <= limit else f"{text[:limit]}...")


def step_lines(message: BaseMessage) -> list[str]:
    """A line for each call that a message makes, or one for the result that it is."""
    if isinstance(message, AIMessage):
        return [f"{call_text(call['name'], call['args'])}" for call in message.tool_calls]
    return [f"  {clip(message.text, 60)}"]


class Columns:
    def __init__(self, hints: Mapping[str, str | None], out: TextIO) -> None:
        self._console = Console(file=out)
        self._hints = dict(hints)
        self._lines: dict[str, list[str]] = {name: [] for name in hints}
        self._results: dict[str, BranchResult] = {}

    def add(self, name: str, message: BaseMessage) -> None:
        self._lines.setdefault(name, []).extend(step_lines(message) if message.type == "ai" else [])

    def finish(self, name: str, result: BranchResult) -> None:
        self._lines.setdefault(name, [])
        self._results[name] = result

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        display = Live(
            console=self._console,
            get_renderable=lambda: self._tables(_LIVE_LINES),
            refresh_per_second=10,
            transient=True,
            redirect_stdout=False,
        )
        with display if self._console.is_terminal else contextlib.nullcontext():
            yield
        self._console.print(self._tables(0))

    def _tables(self, last_lines: int) -> Group:
        """As many columns as fit, in as many tables as that takes. The drawing thread calls this too."""
        names, across = list(self._lines), max(1, self._console.width // _NARROWEST_COLUMN)
        tables = []
        for start in range(0, len(names), across):
            row = names[start : start + across]
            table = Table(box=box.SQUARE, expand=True, show_lines=True)
            for name in row:
                table.add_column(Text(inert_line(name)), ratio=1, overflow="fold")
            if any(self._hints.values()):
                hints = [self._hints.get(name) or self._hints.get(name.partition("/")[0]) for name in row]
                table.add_row(*(Text(clip(hint or "No hint.", 200), "italic") for hint in hints))
            table.add_row(*(Text("\n".join(self._lines[name][-last_lines:]), "dim") for name in row))
            table.add_row(*(_outcome(self._results.get(name)) for name in row))
            table.add_row(*(Text(_spending(self._results.get(name)), "dim") for name in row))
            tables.append(table)
        return Group(*tables)


def _outcome(result: BranchResult | None) -> Text:
    if result is None:
        return Text("Running...", "yellow")
    if result.error:
        return Text(f"Failed: {clip(str(result.error), 300)}", "red")
    if result.status == "done":
        return Text(inert(result.answer or ""))
    return Text("Paused." if result.status == "paused" else "Stopped: its budget is spent.", "yellow")


def _spending(result: BranchResult | None) -> str:
    if result is None:
        return ""
    usage = result.usage
    parts = [f"{usage.model_calls} model call{'s' * (usage.model_calls != 1)}"]
    if usage.input_tokens and usage.output_tokens:
        parts.append(f"{usage.input_tokens + usage.output_tokens:,} tokens")
    if usage.cost_usd:
        parts.append(dollars(usage.cost_usd))
    return ", ".join(parts)
