"""Finding out, before a deploy, which unfinished scripts could not go on with the new tools. Nothing runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from forkpoint.driver.admission import arguments_of
from forkpoint.driver.dispatcher import describe_exception
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.results import PendingCall, pending_json
from forkpoint.errors import NotFoundError, StoreError
from forkpoint.journal import BRANCH_TOOL, EXTERNAL, Surface
from forkpoint.runs import needs
from forkpoint.runs.agent_plans import PLAN_TOOL
from forkpoint.runs.finding import unfinished
from forkpoint.runs.kinds import RunRecord, Selection
from forkpoint.runs.latest import Latest
from forkpoint.runs.stored import StoredRuns
from forkpoint.tools.tool import Tool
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


async def check(
    runs: StoredRuns, toolbox: Toolbox, labels: Mapping[str, str] | None = None
) -> list[Breakage]:
    store, latest, found = runs.store, Latest(runs.store), list[Breakage]()
    for info in (await unfinished(store, labels)).values():
        try:
            journal = await store.journal(info.name)
            if not (ledger := await latest.ledger(journal)).stopped:
                found += _breakages(info.name, ledger, await needs.latest_surface(journal, ledger), toolbox)
        except NotFoundError:  # deleted meanwhile
            continue
        except StoreError as error:
            found.append(Breakage(name=info.name, tool=None, problem=str(error)))
    for record in await runs.agents.list(wanted=Selection(labels=labels)):
        found += _breakages_of_agent(record, toolbox)
    return found


def _breakages_of_agent(run: RunRecord, toolbox: Toolbox) -> Iterator[Breakage]:
    """Only its waiting calls are known without its thread."""
    if run.status in ("unknown", "damaged"):
        problem = "It is an agent run that cannot be read here, so it was not checked. Try `forkpoint check`."
        yield Breakage(name=run.name, tool=None, problem=problem)
    for call in run.pending:
        if call.reason in ("approval", "uncertain", EXTERNAL) and call.tool != PLAN_TOOL:
            tool = toolbox.get(call.tool)
            if why := _misfit(tool, call.args) if tool else f"The tool {call.tool} is missing.":
                yield Breakage(name=run.name, tool=call.tool, call=call, problem=why)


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
    return _misfit(tool, call.args)


def _misfit(tool: Tool, args: str | dict[str, Any]) -> str | None:
    try:
        tool.validate(arguments_of(args) if isinstance(args, str) else args)
    except Exception as error:  # also from the tool's own validators
        return f"Its arguments do not fit {tool.name} any more: {describe_exception(error)}."
    return None


def breakage_json(each: Breakage) -> dict[str, Any]:
    return vars(each) | {"call": each.call and pending_json([each.call])[0]}
