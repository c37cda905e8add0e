"""Runs very many scripts in one process, and watches its memory and descriptors."""

import gc
import os
import tempfile
from pathlib import Path

from benchmarks.measure import proportional_mib
from forkpoint import Interpreter


async def _echo(n: int) -> int:
    return n


async def footprints(scripts):
    """Allocated MiB and open descriptors, ten times over that many scripts, with forks and reopenings.

    Libraries' pages are left out: our share of them changes as other processes come and go.
    """
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        for batch in range(scripts // 100):
            async with Interpreter("long", store=Path(folder, "runs.db"), tools=[_echo]) as js:
                for n in range(100):
                    assert (await js.run(f"const kept = await tools._echo({{n: {n}}}); kept")).value == n
                async with await js.fork() as branch:
                    assert (await branch.run("kept")).value == 99
                if (batch + 1) % max(scripts // 1000, 1) == 0:
                    gc.collect()
                    samples.append(
                        (round(proportional_mib(field="Pss_Anon"), 1), len(os.listdir("/proc/self/fd")))
                    )
    return samples
