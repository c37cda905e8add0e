"""Pinned packages from npm, installed once into .tools and shared by every test process."""

import fcntl
import hashlib
import shutil
import subprocess
from pathlib import Path

from tests.needs import missing, require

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
    require("node", "npm")
    try:
        return install(pins, name)
    except subprocess.SubprocessError as error:
        missing(f"npm could not install {name}: {error} {getattr(error, 'stderr', '')}")
