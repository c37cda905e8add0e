"""What is asked about a call before it may start: its tool, its arguments, and its approval."""

from collections.abc import Sequence
from typing import Any

from forkpoint import values
from forkpoint.driver.decisions import failed
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.limits import Limits
from forkpoint.errors import NotFoundError
from forkpoint.journal import Ask, Outcome
from forkpoint.tools.tool import BadArguments, Tool
from forkpoint.tools.toolbox import Toolbox


def require_tools(ledger: Ledger, toolbox: Toolbox, names: Sequence[str]) -> None:
    """A tool that the script was promised has gone. That is the host's mistake, so nothing is recorded."""
    promised = ledger.surface.tools.values() if ledger.surface else ()
    for name in names:
        if toolbox.get(name) is None and name in promised:
            raise NotFoundError(
                f"The script needs the tool {name!r}, which it had when it started but has not now. "
                "Provide that tool and resume; the run is unchanged."
            )


def shown_args(tool: Tool, args: str) -> str | None:
    """Valid arguments under the tool's own names, if the script wrote them otherwise."""
    asked = arguments_of(args)
    own = tool.own_names(asked)
    return None if own == asked else values.encode(own)


def arguments_of(text: str) -> dict[str, Any]:
    try:
        args = values.decode(text)
    except values.UNREADABLE:
        raise BadArguments("they cannot be read") from None
    if not isinstance(args, dict | None):
        raise BadArguments("pass one object that holds the arguments by name")
    return args or {}


def needs_approval(tool: Tool, arguments: Any) -> bool:
    try:
        return bool(tool.approval(arguments)) if callable(tool.approval) else True
    except Exception:  # when in doubt, ask
        return True


def branch_problem(ask: Ask, ledger: Ledger, limits: Limits) -> Outcome | None:
    try:
        offered = arguments_of(ask.args).get("values")
    except BadArguments:
        offered = None
    if not isinstance(offered, list) or not offered:
        return failed(ask.id, "TypeError", 'branch() takes a list of values, as in branch(["a", "b"]).')
    if ledger.branch_depth >= limits.max_branch_depth:
        return failed(ask.id, "BranchLimit", f"Branches may nest at most {limits.max_branch_depth} deep.")
    if ledger.branch_width * len(offered) > limits.max_branches:
        return failed(
            ask.id, "BranchLimit", f"A script may have at most {limits.max_branches} branches in all."
        )
    return None
