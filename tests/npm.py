"""Pinned packages from npm, installed once into .tools and shared by every test process."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / ".tools"


def install(pins, name):
    """The `node_modules` for the package.json and its lock file in the folder `pins`."""
    pinned = hashlib.sha256((pins / "package-lock.json").read_bytes()).hexdigest()[:12]
    folder = TOOLS / f"{name}-{pinned}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            for file in ("package.json", "package-lock.json"):
                shutil.copy(pins / file, folder)
            command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--fetch-retries=1"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, timeout=150)
            (folder / "installed").touch()
    return folder / "node_modules"


def install_for_tests(pins, name):
    """Without npm, a test is skipped, or fails under CI."""
    try:
        return install(pins, name)
    except (FileNotFoundError, subprocess.SubprocessError) as error:
        unavailable = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        unavailable(f"npm could not install {name}: {error} {getattr(error, 'stderr', '')}")
