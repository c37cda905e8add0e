"""Where a store is: the path of an SQLite file, or the address of a Postgres database."""

import os
import re

from forkpoint.errors import UsageError
from forkpoint.store.base import Store

Location = str | os.PathLike[str] | Store

_POSTGRES = ("postgresql://", "postgres://")
# What is meant for some server: another scheme, libpq's keywords, or an address that became a Path or has
# something before it, such as the quotes that an environment file keeps.
_ADDRESS = re.compile(r"^\W*[a-z][\w+.-]+://|postgres(ql)?(\+\w+)?:/|(^\W*|\s)(password|dbname)=", re.I)


def is_postgres(location: object) -> bool:
    return isinstance(location, str) and location.startswith(_POSTGRES)


def check_location(location: object) -> None:
    """No message here quotes what may be an address, since that may hold a password."""
    if not isinstance(location, str | os.PathLike):
        if isinstance(location, Store):
            return
        raise UsageError(f"A store is a path or a Postgres address, not a {type(location).__name__}.")
    text = os.fsdecode(location)
    if is_postgres(location):
        if "\0" in text or re.search(r"[@/].*@", text.partition("://")[2], re.DOTALL):
            raise UsageError(
                "In the store's Postgres address, one @ ends the user and password. "
                "Write any other @ as %40, and a / in the password as %2F."
            )
    elif _ADDRESS.search(text):
        raise UsageError(
            "A store's address is a string that begins with postgresql://, with no space or quote before it. "
            "Or give a file's path."
        )
    elif text in ("", ":memory:") or "\0" in text:
        raise UsageError(
            f"A store is the path of a file, not {location!r:.80}. Leave it out to keep the run in memory."
        )


def without_password(location: str | os.PathLike[str]) -> str:
    """For messages and printed commands. It still works as a location, if libpq can find the password."""
    text = os.fsdecode(location)
    if not is_postgres(text):
        return text
    scheme, _, rest = text.partition("://")
    login, at, rest = rest.rpartition("@")
    place, _, parameters = rest.partition("?")
    # An unencoded & in a password would make the rest of it look like parameters, so those go too.
    kept, secret = [], False
    for each in filter(None, parameters.split("&")):
        secret = secret or bool(re.match(r"[^=]*(password|secret|_key|%)[^=]*=", each, re.IGNORECASE))
        if not secret or re.match(r"(schema|host|port|user|dbname|sslmode|options)=", each):
            kept.append(each)
    return f"{scheme}://{login.partition(':')[0]}{at}{place}{'?' if kept else ''}{'&'.join(kept)}"
