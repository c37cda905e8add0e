"""Runs a task in the clone's own virtual environment, .venv, which it makes and fills when needed."""

import argparse
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036 (it runs before pip can say so)
    sys.exit("forkpoint needs Python 3.11 or later.")

import tomllib

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")

# One more than there are cores, since many tests wait for a server or for a lease to run out.
WORKERS = min((os.cpu_count() or 1) + 1, 8)

# Each task's commands. Further arguments go to the last of them.
TASKS = {
    "example": [["python", str(ROOT / "examples" / name)] for name in ("refunds.py", "survey.py")],
    "test": [["pytest", "-q", "-n", str(WORKERS), "--dist", "loadfile"]],
    "check": [
        ["ruff", "check"],
        ["ruff", "format", "--check"],
        ["zensical", "build", "--strict", "--clean"],
        ["lint-imports"],
        ["mypy"],
    ],
    "docs": [["zensical", "serve"]],
    "bench": [["python", "-m", "benchmarks"]],
    "soak": [["python", "-m", "benchmarks.soak"]],
    "installs": [["python", "-m", "tests.installs.matrix"]],
    "setup": [],
}


def install(task):
    """Only what the task needs. Each stage includes those before it."""
    stages = ["core", "dev", "bench"]
    stage = {"example": 0, "bench": 2}.get(task, 1)
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    constraints = ROOT / "constraints.txt"
    version = hashlib.sha256(project.encode() + constraints.read_bytes()).hexdigest()[:12]
    markers = [VENV / f"{name}-{version}" for name in stages]
    if any(marker.exists() for marker in markers[stage:]):
        return
    print(f"Installing forkpoint{' and its development tools' * bool(stage)} in {VENV}", flush=True)
    if not (PROGRAMS / "pip").exists():
        venv.create(VENV, with_pip=True)
    # pip learnt to read dependency groups only in release 25.1.
    groups = tomllib.loads(project)["dependency-groups"]
    wanted = [".[all]" if stage else ".", *(each for name in stages[1 : stage + 1] for each in groups[name])]
    pip = ["python", "-m", "pip", "--disable-pip-version-check", "install", "-q", "-c", constraints.name]
    run([*pip, "--no-compile", "-e", *wanted], ROOT)
    # pip would compile on one core. Like pip, this passes over files that are not meant to compile.
    subprocess.call([PROGRAMS / "python", "-W", "ignore", "-m", "compileall", "-qq", "-j", "0", VENV])
    markers[stage].touch()


def run(command, folder):
    environment = {**os.environ, "PATH": f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of processes
    if status := subprocess.call([PROGRAMS / command[0], *command[1:]], cwd=folder, env=environment):
        sys.exit(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the task")
    options = parser.parse_args()
    is_example = options.task == "example"
    install(options.task)
    commands = TASKS[options.task]
    for command in commands:
        run(command + options.arguments * (command is commands[-1]), None if is_example else ROOT)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
