"""Finding out, before a deploy, which unfinished scripts could not go on with the new tools. Nothing runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from forkpoint.driver.admission import arguments_of
from forkpoint.driver.dispatcher import describe_exception
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.results import PendingCall, pending_json
from forkpoint.errors import NotFoundError, StoreError
from forkpoint.journal import BRANCH_TOOL, Surface
from forkpoint.runs import needs
from forkpoint.runs.finding import unfinished
from forkpoint.runs.latest import Latest
from forkpoint.store.base import Store
from forkpoint.tools.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Breakage:
    """One reason why a run could not go on as it would have."""

    name: str
    """Of the run."""
    tool: str | None
    """None if the run cannot be read."""
    call: PendingCall | None = None
    """None if no call to the tool is open, though the script may yet make one."""
    problem: str

    def __str__(self) -> str:
        return f"{self.name}: {f'call {self.call.id}: ' if self.call else ''}{self.problem}"


async def check(store: Store, toolbox: Toolbox, labels: Mapping[str, str] | None = None) -> list[Breakage]:
    latest, found = Latest(store), list[Breakage]()
    for info in (await unfinished(store, labels)).values():
        try:
            journal = await store.journal(info.name)
            if not (ledger := await latest.ledger(journal)).stopped:
                found += _breakages(info.name, ledger, await needs.latest_surface(journal, ledger), toolbox)
        except NotFoundError:  # deleted meanwhile
            continue
        except StoreError as error:
            found.append(Breakage(name=info.name, tool=None, problem=str(error)))
    return found


def _breakages(name: str, ledger: Ledger, surface: Surface | None, toolbox: Toolbox) -> Iterator[Breakage]:
    missing, told = needs.missing_tools(surface, toolbox), set()
    for call in ledger.calls.values():
        tool = call.tool.removeprefix("revert(").removesuffix(")") if call.how == "revert" else call.tool
        problem = f"The tool {tool} is missing." if tool in missing else _problem(call, tool, toolbox)
        if problem:
            told.add(tool)
            yield Breakage(name=name, tool=tool, call=call.pending(), problem=problem)
    for tool in missing:
        if tool not in told:
            yield Breakage(
                name=name, tool=tool, problem=f"Its script began with the tool {tool}, which is missing."
            )


def _problem(call: OpenCall, name: str, toolbox: Toolbox) -> str | None:
    # A call that has only been asked for may never have fitted, and the script is about to be told so.
    if name == BRANCH_TOOL or call.state == "asked" or (tool := toolbox.get(name)) is None:
        return None
    if call.how == "revert":
        return None if tool.revert else f"The tool {name} has no revert any more."
    try:
        tool.validate(arguments_of(call.args))
    except Exception as error:  # also from the tool's own validators
        return f"Its arguments do not fit {name} any more: {describe_exception(error)}."
    return None


def breakage_json(each: Breakage) -> dict[str, Any]:
    return vars(each) | {"call": each.call and pending_json([each.call])[0]}
