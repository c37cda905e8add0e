"""What the model is told about scripts. It depends only on the set-up, so providers can cache it."""

from collections.abc import Sequence

from forkpoint.driver.limits import Limits

_LIFETIMES = {
    "thread": "Variables and functions stay defined for later scripts, in this turn and later ones.",
    "turn": "Variables and functions stay defined for later scripts until your turn ends.",
    "call": "Each script starts in an empty interpreter.",
}


def tool_description(mode: str) -> str:
    return f"Runs a JavaScript script and returns its last expression. {_LIFETIMES[mode]}"


def interpreter(tool_name: str, mode: str, limits: Limits, *, console: bool) -> str:
    printed = " and what `console.log` printed" if console else ""
    calls = f", and make {limits.max_calls:,} calls" if limits.max_calls is not None else ""
    return (
        f"## Scripts\n\n`{tool_name}` runs JavaScript, with top-level `await`. You get back the last "
        f"expression{printed}, cut at {limits.max_output_chars:,} characters, so keep large data in "
        f"variables and return what you need. {_LIFETIMES[mode]} There is no network, file system or "
        f"`import`. A script may compute for {limits.compute_seconds:g} s (waiting does not count), use "
        f"{limits.memory_bytes / 2**20:g} MiB{calls}."
    )


def functions(introduction: str, signatures: Sequence[str]) -> str:
    listed = "\n".join(signatures)
    return (
        f"{introduction} Prefer one script that loops, filters and combines to many separate steps, and "
        "run independent calls at once with `Promise.all`. A call that fails, or that the user rejects, "
        f"throws an error that you can catch.\n\n```ts\n{listed}\n```"
    )
