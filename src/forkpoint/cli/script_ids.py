"""The id that `forkpoint run` gives a script, so that the same command again repeats nothing."""

import hashlib

from forkpoint.journal import Script
from forkpoint.runs.kinds import Handle


async def script_id(run: Handle, code: str) -> str:
    """A hash of its text, unless that text has been run as a repair, an approved plan or a commit."""
    if (latest := await run.latest_script()) is None:
        return _hash(code)
    if latest[0].source == code and (latest[0].redo or latest[0].id == _hash(code)):
        return latest[0].id
    scripts = [entry for entry in await run.read(0) if isinstance(entry, Script) and entry.source == code]
    return next((each.id for each in reversed(scripts) if each.redo or each.id == _hash(code)), _hash(code))


async def repair_id(run: Handle, code: str, *, allow_changed: bool) -> str:
    """A repair that is unfinished or went well keeps its id. One that failed can be tried again.

    That is safe, because what the failed attempt did is in the record too.
    """
    own = _hash(code)
    if (latest := await run.latest_script()) is None:
        return f"{own}-repair{'-changed' * allow_changed}"
    script, end = latest
    if script.source == code and script.redo and script.redo.kind == "repair":
        is_same_command = script.redo.strict != allow_changed
        if is_same_command and not (end and end.failure):
            return script.id
    # With its text's own id, the corrected script counts as run: a later plain `run` does not repeat it.
    is_taken = script.id == own or await run.has_ended(own)
    return f"{own}-{_hash(script.id)[:8]}" if is_taken else own


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
