"""Kills workloads at random and checks that no effect is lost or repeated. Then looks for leaks.

python -m benchmarks.soak --kills 60 agent-postgres
"""

import argparse
import asyncio

PARTS = ("interpreter", "python", "postgres", "agent-sqlite", "agent-postgres", "leaks")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of {', '.join(PARTS)}. By default, all.")
    parser.add_argument("--kills", type=int, default=1000, help="For each part that kills.")
    parser.add_argument("--scripts", type=int, default=100_000, help="For the part that looks for leaks.")
    parser.add_argument(
        "--lease", type=float, default=1.5, help="Seconds that a dead worker holds up the next."
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := sorted(set(options.parts) - set(PARTS)):
        parser.error(f"There is no part named {unknown[0]}. Choose from {', '.join(PARTS)}.")
    # Each part is imported when its turn comes, since LangChain makes every later fork slower.
    for part in options.parts or PARTS:
        if part == "leaks":
            _look_for_leaks(options.scripts)
            continue
        if part in ("interpreter", "python"):
            from benchmarks.soak import interpreter

            language = "python" if part == "python" else "javascript"
            counts = interpreter.soak(options.kills, options.seed, language)
        elif part == "postgres":
            from benchmarks.soak import service

            counts = service.soak(options.kills, options.seed, options.lease)
        else:
            from benchmarks.soak import agents

            counts = agents.soak(part.removeprefix("agent-"), options.kills, options.seed, options.lease)
        print(f"{part}: nothing was lost or wrongly repeated:", dict(counts), flush=True)


def _look_for_leaks(scripts):
    from benchmarks.soak.leaks import footprints

    if samples := asyncio.run(footprints(scripts)):
        print(f"MiB and descriptors over {scripts:,} scripts:", samples)
        assert samples[-1][1] == samples[0][1], "descriptors leak"
        assert samples[-1][0] < samples[0][0] + 10, "memory grows"


if __name__ == "__main__":
    main()
