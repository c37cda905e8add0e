"""Options that several commands share, so that each is spelled and explained once."""

import functools
import getpass
import json
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from forkpoint.cli.backend import Settings
from forkpoint.cli.loading import ToolSources
from forkpoint.driver.limits import Limits
from forkpoint.errors import UsageError
from forkpoint.store.names import parse_labels

DEFAULT_STORE = "forkpoint.db"

Command = Callable[..., Any]

_FILE = click.Path(path_type=Path, readable=False)
_DEFAULT = Limits()
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

store = click.option(
    "--store",
    type=click.Path(readable=False),  # text, since a Path would mangle an address
    default=DEFAULT_STORE,
    show_default=True,
    metavar="STORE",
    help="The SQLite file, or the postgresql:// address, that holds the runs.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
fsync = click.option(
    "--fsync", is_flag=True, help="Wait for the disk at each commit, so that a power cut loses nothing."
)
language = click.option(
    "--language",
    type=click.Choice(["javascript", "python"]),
    help="The language of scripts. A run keeps the one that it began with.",
)
temporal = click.option(
    "--temporal", metavar="ADDRESS", help="Use the Temporal server at this address instead of a store."
)
effects = click.option(
    "--effects",
    type=click.Choice(["run", "stage"]),
    default="run",
    help="With stage, a branch only plans its effects until it is committed.",
)


def labels(about: str) -> Callable[[Command], Command]:
    """Adds `--label`. The command gets `labels: dict[str, str]`."""
    return click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=lambda context, option, pairs: parse_labels(pairs),
        help=f"{about} Repeatable.",
    )


def older_than(about: str, *, required: bool = False) -> Callable[[Command], Command]:
    """Adds `--older-than`. The command gets `older_than: float | None`, in seconds."""
    return click.option(
        "--older-than",
        required=required,
        metavar="AGE",
        callback=lambda context, option, age: None if age is None else _seconds(age),
        help=f"{about} An age is written as 90s, 15m, 12h, 30d or 2w.",
    )


def _seconds(age: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw])", age.strip())):
        raise UsageError(f"An age is a number and a unit, as in 90s, 15m, 12h, 30d or 2w, not {age!r:.80}.")
    return float(found[1]) * _UNITS[found[2]]


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        return None


by = click.option(
    "--by",
    default=_login_name,
    metavar="NAME",
    help="Who decides, for the record. By default your login name.",
)


_attachments = click.option(
    "--attachments",
    type=click.Path(path_type=Path, file_okay=False, readable=False),
    metavar="FOLDER",
    help="Save the script's images and files there. No file is replaced.",
)


def settings(limits: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Adds the options for running a script, with these limits. The command gets `settings` and `as_json`."""

    def decorate(command: Command) -> Command:
        @store
        @temporal
        @tool_sources
        @as_json
        @fsync
        @_attachments
        @limits
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            shared = ("store", "temporal", "sources", "limits", "fsync", "attachments")
            return command(settings=Settings(**{name: given.pop(name) for name in shared}), **given)

        return wrapper

    return decorate


def tool_sources(command: Command) -> Command:
    """Adds `--tools`, `--mcp` and their companions. The command gets them as `sources: ToolSources`."""

    @click.option(
        "--tools",
        "files",
        type=_FILE,
        multiple=True,
        metavar="FILE",
        help="A Python file whose public functions are tools. Repeatable.",
    )
    @click.option(
        "--mcp",
        "configs",
        type=_FILE,
        multiple=True,
        metavar="FILE",
        help="A JSON file of MCP servers whose tools to use. Repeatable.",
    )
    @click.option(
        "--ask",
        multiple=True,
        metavar="PATTERN",
        help="Calls to tools that match, such as 'github.create_*', wait for approval. Repeatable.",
    )
    @click.option(
        "--read-only",
        multiple=True,
        metavar="PATTERN",
        help="Tools that match, such as 'github.get_*', have no effect, so a preview runs them. Repeatable.",
    )
    @click.option(
        "--ranker",
        type=_FILE,
        metavar="FILE",
        help="A Python file whose function rank(query, tools) orders what a search for tools finds.",
    )
    @functools.wraps(command)
    def wrapper(
        *args: Any,
        ranker: Path | None,
        files: tuple[Path, ...],
        configs: tuple[Path, ...],
        ask: tuple[str, ...],
        read_only: tuple[str, ...],
        **rest: Any,
    ) -> Any:
        sources = ToolSources(files=files, configs=configs, ask=ask, read_only=read_only, ranker=ranker)
        return command(*args, sources=sources, **rest)

    return wrapper


def _limit(flag: str, value: object, about: str, kind: Any = int) -> Callable[[Command], Command]:
    return click.option(flag, type=kind, default=value, show_default=True, metavar="N", help=about)


def unrecorded_limits(command: Command) -> Command:
    """Adds the limits that a script does not keep from its start. The command gets `limits: Limits`."""

    @_limit("--concurrency", _DEFAULT.concurrency, "Calls that run at once.")
    @_limit("--max-branches", _DEFAULT.max_branches, "Branches that branch([...]) may make.")
    @functools.wraps(command)
    def wrapper(*args: Any, **rest: Any) -> Any:
        chosen = {each.name: rest.pop(each.name) for each in fields(Limits) if each.name in rest}
        return command(*args, limits=Limits(**chosen), **rest)

    return wrapper


def limits(command: Command) -> Command:
    """Adds an option for each limit. The command gets them as `limits: Limits`."""
    inner = unrecorded_limits(command)

    @_limit("--compute-seconds", _DEFAULT.compute_seconds, "Compute for one script.", float)
    @_limit("--memory-mib", _DEFAULT.memory_bytes // 2**20, "Size of the heap.", click.IntRange(4, 2048))
    @_limit("--max-calls", _DEFAULT.max_calls, "Tool calls in one script.")
    @_limit("--max-output-chars", _DEFAULT.max_output_chars, "Printed output of one script.")
    @functools.wraps(inner)
    def wrapper(*args: Any, memory_mib: int, **rest: Any) -> Any:
        return inner(*args, memory_bytes=memory_mib * 2**20, **rest)

    return wrapper


def json_by_id(flag: str, pairs: tuple[str, ...]) -> dict[str, Any]:
    found = {}
    for pair in pairs:
        id, _, text = pair.partition("=")
        if id in found:
            raise UsageError(f"Call {id} was given more than one decision.")
        try:
            found[id] = json.loads(text)
        except (ValueError, RecursionError):
            raise UsageError(
                f"{flag} takes ID=JSON, as in '3={{\"amount\": 5}}' or '3=\"text\"', not {pair!r:.80}."
            ) from None
    return found
