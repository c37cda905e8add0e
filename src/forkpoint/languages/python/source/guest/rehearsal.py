"""Runs a typical script while booting.

CPython fills caches and specialises bytecode as it runs. Done here, that is shared by every interpreter, and
is in none of their snapshots.
"""

from collections.abc import Callable

from . import control, rewrite, wire

_SCRIPT = """
import asyncio, json, random, uuid
async def main():
    rows = await asyncio.gather(*[tools.get(n=n, text=str(uuid.uuid4())) for n in range(3)])
    print(json.dumps(rows), random.random())
    return await tools.get(rows)
asyncio.run(main())
"""
_SURFACE = {"tools": {"get": "get"}, "shortcuts": [], "signatures": {"get": [["n", "text"], False, None]}}
_SETTINGS = {"nextCallId": 1, "maxCalls": 9, "maxOutputChars": 999, "keepValue": True, "surface": _SURFACE}
_STEPS: list[object] = [
    [["seed", [1, 2, 3, 4]], ["begin", _SETTINGS], ["run", _SCRIPT]],
    [[id, 0, {"id": id}] for id in (1, 2, 3)],
    [[4, 0, ["done", 1.5]]],
    [["value", 999]],
]


def rehearse(step: Callable[[bytes], bytes]) -> None:
    for _ in range(20):
        answers = [step(wire.dump(operations).encode()) for operations in _STEPS]
        assert answers[-1] == b'["done",1.5]', answers
    rewrite.forget_scripts()
    control.forget_output()
