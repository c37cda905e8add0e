"""Runs agent.py in a sandbox, forks it into three with hints, and writes the record of `forkpoint demo`.

python examples/sandbox_agent/run.py [FOLDER]
"""

import argparse
import asyncio
import contextlib
import sys
import time
from pathlib import Path

from host_tools import MODEL_NAME, carry_on, chat

from forkpoint.cli.demo_trip import HINTS
from forkpoint.cli.terminal import inert
from forkpoint.langchain import write_record
from forkpoint.sandbox import Sandbox


async def finish(sandbox, call, hint):
    result = await sandbox.resume(approve=[call.id])
    if result.status == "done":
        return result.value
    return {"messages": [], "hint": hint, "status": "error", "error": str(result)}


async def main(folder):
    note = f"The model is {MODEL_NAME}. The agent ran as a process in a sandbox."
    print(note)
    async with contextlib.AsyncExitStack() as stack:
        parent = await stack.enter_async_context(Sandbox(tools=[chat, carry_on]))
        opening = await parent.python(Path(__file__).with_name("agent.py").read_text())
        if opening.status != "paused":
            sys.exit(f"The agent stopped before the fork:\n{inert(str(opening))}")
        [call] = opening.pending

        sandboxes = {"parent": parent}
        async with await parent.snapshot() as snapshot:
            for name, hint in HINTS.items():
                sandboxes[name] = await stack.enter_async_context(await snapshot.spawn(hint=hint))
        print(f"Forked into {len(HINTS)}. The parent was paused for {snapshot.pause_ms:.1f} ms.")

        finishing = [finish(sandbox, call, HINTS.get(name)) for name, sandbox in sandboxes.items()]
        tracks = dict(zip(sandboxes, await asyncio.gather(*finishing), strict=True))

    for name, track in tracks.items():
        print(f"\n{name}:\n{inert(track.get('error') or track['answer'])}")
    failed = any("error" in track for track in tracks.values())
    write_record(folder, parent=tracks.pop("parent"), children=tracks, pause_ms=snapshot.pause_ms, note=note)
    print(f"\nThe record is in {folder}.")
    return int(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = time.strftime("results/%Y%m%d-%H%M%S")
    parser.add_argument("folder", nargs="?", type=Path, default=default, help="where the record goes")
    folder = parser.parse_args().folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder. Choose another.")
    sys.exit(asyncio.run(main(folder)))
