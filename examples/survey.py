"""Survey a folder of source code for TODO, FIXME, XXX and HACK comments.

The script, survey.js, reads every file through a tool. On the way its process is killed, it carries on,
it waits for approval to write its report, and it is forked there to compare two reports.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import signal
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from forkpoint import Interpreter, Limits, Result, tool

SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
SUFFIXES = {
    *(".py", ".pyi", ".js", ".jsx", ".mjs", ".ts", ".tsx", ".rb", ".php", ".lua", ".sh", ".sql"),
    *(".c", ".h", ".cc", ".cpp", ".hpp", ".cs", ".go", ".java", ".kt", ".rs", ".swift"),
}
SKIPPED_FOLDERS = {"node_modules", "site-packages", "dist-packages", "test", "tests", "idle_test"}
MAX_FILES = 5000
MAX_FILE_BYTES = 2**20


@dataclass
class Survey:
    folder: Path
    paths: list[str]
    workspace: Path

    def open(self, *, die_after: int | None = None) -> Interpreter:
        def list_files() -> list[str]:
            """The source files, relative to the folder."""
            return self.paths

        def read_file(path: str) -> str:
            """The text of a source file."""
            # Every execution is logged outside forkpoint, so that the counts do not rest on its word.
            with (self.workspace / "reads.log").open("a") as log:
                log.write(json.dumps(path) + "\n")
            if die_after is not None and path == self.paths[die_after]:
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            return (self.folder / path).read_text(encoding="utf-8", errors="replace")

        @tool(approval=True)
        def write_report(ranking: Literal["count", "density"], text: str) -> Path:
            """Saves a report."""
            report = self.workspace / f"by-{ranking}.txt"
            report.write_text(text, encoding="utf-8", errors="replace")
            return report

        return Interpreter(
            "survey",
            store=self.workspace / "runs.db",
            tools=[list_files, read_file, write_report],
            limits=Limits(compute_seconds=120, concurrency=16),
        )

    def reads(self) -> list[str]:
        return (self.workspace / "reads.log").read_text().splitlines()


def run_until_killed(survey: Survey) -> None:
    asyncio.run(survey.open(die_after=len(survey.paths) // 2).run(SCRIPT, id="survey"))


async def carry_on(survey: Survey) -> None:
    before = survey.reads()
    async with survey.open() as js:
        # The same script under the same id: it continues from the journal.
        [call] = expect("paused", await js.run(SCRIPT, id="survey")).pending
        after = survey.reads()[len(before) :]
        repeated = len(set(before) & set(after))
        print(f"2. Resumed in another process, which made {len(after):,} reads.")
        print(
            f"   Not read again: {len(before) - repeated:,}. In flight at the kill, so retried: {repeated:,}."
        )
        print(f"3. Paused: {call.tool} wants approval for a report ranked by {call.args['ranking']}.")

        async with await js.fork("second-opinion") as branch:
            approved = expect("done", await js.resume(approve=[call.id]))
            [other] = expect("paused", await branch.resume(reject=[call.id])).pending
            rejected = expect("done", await branch.resume(approve=[other.id]))
        again = len(survey.reads()) - len(before) - len(after)
        print("4. Forked in the middle of that await. The original was approved. The branch was refused,")
        print(f"   so its script offered another ranking. Reads since the fork: {again}.")

    found = approved.value
    print(f"\n{found['notes']:,} TODO, FIXME, XXX and HACK comments in {found['lines']:,} lines", end=" ")
    print(f"of {found['files']:,} files ({found['unreadable']:,} could not be read).")
    for result in (approved, rejected):
        print_ranking(result.value)
    print(f"\nThe run's history: forkpoint show survey --store {survey.workspace / 'runs.db'}")


def expect(status: str, result: Result) -> Result:
    if result.status != status:
        sys.exit(f"The script should be {status} here, but it said:\n{result}")
    return result


def print_ranking(answer: dict[str, Any]) -> None:
    print(f"\nBy {answer['ranking']} (in full: {answer['report']})")
    for file in answer["top"][:5]:
        notes = len(file["notes"])
        print(f"  {notes:4} in {file['lines']:6,} lines  {repr(file['path'])[1:-1]}")


def source_files(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in SKIPPED_FOLDERS)
        for path in (Path(parent, name) for name in sorted(names)):
            if path.suffix in SUFFIXES and os.path.isfile(path) and path.stat().st_size <= MAX_FILE_BYTES:
                yield path.relative_to(folder).as_posix()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(sysconfig.get_path("stdlib")),
        help="by default Python's standard library; tests, dependencies and files over 1 MiB are left out",
    )
    folder = parser.parse_args().folder.resolve()
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    paths = list(source_files(folder))
    if not paths:
        parser.error(f"{folder} has no source files ({' '.join(sorted(SUFFIXES))})")
    if len(paths) > MAX_FILES:
        print(f"Taking the first {MAX_FILES:,} of {len(paths):,} files.")

    survey = Survey(folder, paths[:MAX_FILES], Path(tempfile.mkdtemp(prefix="forkpoint-survey-")))
    print(f"Surveying {len(survey.paths):,} source files in {folder}\n", flush=True)
    doomed = multiprocessing.get_context("spawn").Process(target=run_until_killed, args=[survey])
    doomed.start()
    doomed.join()
    if doomed.exitcode in (0, 1):
        sys.exit("The first process ended before it could be killed.")
    print(
        f"1. Process {doomed.pid} was killed (status {doomed.exitcode}) after {len(survey.reads()):,} reads."
    )
    asyncio.run(carry_on(survey))


if __name__ == "__main__":
    main()
