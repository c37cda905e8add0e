"""Runs every benchmark, each in a process of its own, and rewrites the table and the plot in the docs."""

import argparse
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

from benchmarks import plot
from benchmarks.measure import Row, report, table

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- measured: written by `python -m benchmarks` -->", "<!-- end of measured -->"
TITLES = {
    "checkpointers": "Through an agent, on real storage",
    "stores": "Stores",
    "calls": "Calls",
    "effects": "Previews and repairs",
    "agent": "Through an agent, in memory",
    "frameworks": "Pydantic AI and OpenAI Agents",
    "branches": "Branches and pauses",
    "javascript": "A new JavaScript interpreter",
    "python": "Python",
    "agent_fork": "Forking an agent",
    "temporal": "Temporal",
    "sandbox": "The Linux sandbox",
    "search": "Finding tools",
    "inbox": "The inspector with 100,000 runs",
    "scaling": "Ten times the size",
}
PEERS = ["dbos", "langchain-quickjs", "quickjs-rs", "pydantic-ai-harness", "pydantic-monty", "temporalio"]


def measure(name):
    command = [sys.executable, "-m", f"benchmarks.{name}", "--json"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=1800).stdout
    rows = [Row(**fields) for fields in json.loads(output.splitlines()[-1])]
    print(f"{TITLES[name]}\n{report(rows)}\n", flush=True)
    return rows


def publish(found):
    versions = ", ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in PEERS)
    machine = f"{platform.system()} on {platform.machine()} with {os.cpu_count()} cores"
    sections = [
        f"Measured on {machine}, Python {platform.python_version()}, {versions}.",
        *(f"### {TITLES[name]}\n\n{table(rows)}" for name, rows in found.items()),
    ]
    page = DOCS / "benchmarks.md"
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    page.write_text("\n\n".join([before + START, *sections, END + rest.partition(END)[2]]), encoding="utf-8")
    beside_peers = [row for name in ("checkpointers", "calls", "agent", "branches") for row in found[name]]
    plot.draw(beside_peers, DOCS / "benchmarks.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"print these and write nothing: {', '.join(TITLES)}")
    only = parser.parse_args().only
    if unknown := set(only) - TITLES.keys():
        parser.error(f"there is no benchmark named {min(unknown)}")
    found = {name: measure(name) for name in only or TITLES}
    if not only:
        publish(found)
