"""What each token may do. The server's own may do everything. A *named* one may read, or read and decide."""

import re
from typing import NamedTuple

from starlette.requests import Request

from forkpoint.driver.decisions import MAX_BY_CHARS
from forkpoint.errors import UsageError
from forkpoint.server.replies import Refusal

NAMED_TOKENS_VARIABLE = "FORKPOINT_NAMED_TOKENS"

# Whatever is not listed is refused, so a new route cannot be left open by mistake.
_DECIDING = re.compile(r"/v1/runs/[^/]+/(approve|reject|resume|preview|commit|plans/[^/]+/approve)")
_ENTRY = re.compile(r"([^:]+):(read|decide):([!-~]+)")


class Access(NamedTuple):
    name: str | None
    may: str
    """read, decide or everything."""

    def refusal_of(self, method: str, path: str) -> Refusal | None:
        if self.may == "everything" or method in ("GET", "HEAD"):
            return None
        if self.may == "decide" and method == "POST" and _DECIDING.fullmatch(path):
            return None
        return self.cannot("do this")

    def cannot(self, what: str) -> Refusal:
        may = "read and decide" if self.may == "decide" else "read"
        return Refusal(403, "forbidden", f"The token of {self.name} may only {may}, so it cannot {what}.")


def read_tokens(own: str, named: str) -> dict[str, Access]:
    """`named` is the text of the variable. No message repeats it, since it holds secrets."""
    tokens = {own: Access(None, "everything")}
    for number, entry in enumerate(filter(None, map(str.strip, re.split(r"[,\n]", named))), 1):
        where = f"Entry {number} of {NAMED_TOKENS_VARIABLE}"
        if not (found := _ENTRY.fullmatch(entry)):
            raise UsageError(
                f"{where} must be NAME:read:TOKEN or NAME:decide:TOKEN, with a token of ASCII and no spaces."
            )
        name, may, token = found.groups()
        if len(name) > MAX_BY_CHARS or not name.isprintable():
            raise UsageError(f"{where} needs a name of at most {MAX_BY_CHARS} printable characters.")
        if token in tokens:
            raise UsageError(f"{where} repeats another token. Each must be different.")
        tokens[token] = Access(name, may)
    return tokens


def access_of(request: Request) -> Access:
    access: Access = request.scope["access"]
    return access


def decider(request: Request, claimed: str | None) -> str | None:
    """The `by` that goes on record."""
    access = access_of(request)
    if access.name is not None and claimed not in (None, access.name):
        raise access.cannot("decide under another name")
    return access.name or claimed


def require_everything(request: Request, what: str) -> None:
    """For the uses of a deciding route that are no decision."""
    if (access := access_of(request)).may != "everything":
        raise access.cannot(what)
