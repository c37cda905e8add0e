"""What every benchmark shares: timing rivals in turn, and the row that it reports.

A benchmark module has `async def rows() -> list[Row]`, checks every result that it times, and ends with
`if __name__ == "__main__": main(rows)`. Run one with `python -m benchmarks.NAME`.
"""

import asyncio
import dataclasses
import gc
import json
import statistics
import sys
import time
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    ours: float
    unit: str
    """Lower is better in every unit."""
    peer: str | None = None
    theirs: float | None = None
    at_most: float | None = None
    """The target: for ours / theirs, or for ours where there is no peer. Three times faster is 1 / 3."""

    @property
    def met(self):
        if self.at_most is None:
            return None
        return (self.ours / self.theirs if self.theirs else self.ours) <= self.at_most

    def cells(self):
        beside = f"{self.peer}: {figure(self.theirs)} {self.unit}" if self.theirs else ""
        ratio = compare(self.ours / self.theirs, self.unit) if self.theirs else ""
        return [self.work, f"{figure(self.ours)} {self.unit}", beside, ratio]

    def verdict(self):
        target = compare(self.at_most, self.unit) if self.theirs else f"{figure(self.at_most)} {self.unit}"
        beside = f", beside {self.peer}" if self.theirs else ""
        return f"{'Met' if self.met else 'MISSED'}: {target}. {self.work}{beside}"


def figure(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def compare(ratio, unit):
    better, worse = ("faster", "slower") if unit in ("s", "ms", "µs") else ("less", "more")
    return f"{figure(1 / ratio)}× {better}" if 0 < ratio < 1 else f"{figure(ratio)}× {worse}"


def table(rows):
    lines = [["Work", "forkpoint", "Beside", "Ratio"], ["---"] * 4, *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def report(rows):
    """For the terminal. Targets are for those who work on forkpoint, so the docs have only the table."""
    return "\n".join([table(rows), *(row.verdict() for row in rows if row.at_most is not None)])


async def race(*rivals, rounds=7):
    """The median milliseconds of each async function. They take turns, so that noise hits them alike.

    One that returns a float has timed itself, in seconds, to leave its set-up out.
    """
    times = [[] for _ in rivals]
    for _ in range(rounds + 1):
        for rival, record in zip(rivals, times, strict=True):
            gc.collect()
            start = time.perf_counter()
            own = await rival()
            record.append(own if isinstance(own, float) else time.perf_counter() - start)
    return [statistics.median(record[1:]) * 1000 for record in times]  # the first round warms up


def proportional_mib(pid="self", field="Pss"):
    """A process's memory, with each shared page divided among those who share it."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def main(rows):
    found = asyncio.run(rows())
    print(json.dumps([dataclasses.asdict(row) for row in found]) if "--json" in sys.argv else report(found))
