"""Installs each extra by itself, from a wheel and from a git URL, and uses it outside the checkout.

The git URL is this clone's last commit. Each install is a new environment, so this takes minutes.
It needs git and PostgreSQL.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.store.servers import address_of, own_postgres

ROOT = Path(__file__).parents[2]
SMOKE = Path(__file__).with_name("smoke.py")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = ["", *PROJECT["optional-dependencies"]]


def run(*command, **options):
    subprocess.run([str(each) for each in command], check=True, **options)


def sources(folder):
    run(sys.executable, "-m", "uv", "build", "-q", "--wheel", "-o", folder, ROOT)
    return {"wheel": next(Path(folder).glob("*.whl")).as_uri(), "git": f"git+{ROOT.as_uri()}"}


def check(python, extra, url, postgres, *options):
    with tempfile.TemporaryDirectory() as folder:
        installed = Path(folder, "env", "Scripts" if os.name == "nt" else "bin", "python")
        uv = [sys.executable, "-m", "uv", "-q"]
        run(*uv, "venv", "--python", python, Path(folder, "env"))
        run(*uv, "pip", "install", "--python", installed, *options, f"forkpoint[{extra}] @ {url}")
        run(installed, "-I", SMOKE, extra, address_of(postgres), cwd=folder, timeout=300)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable])
    pythons = parser.parse_args().pythons
    with tempfile.TemporaryDirectory() as folder, own_postgres() as postgres:
        urls = sources(folder)
        for python in pythons:
            for source, url in urls.items():
                for extra in EXTRAS:
                    check(python, extra, url, postgres)
                    print(f"ok: {python}, {source}, {extra or 'no extra'}", flush=True)
        # From the folder, because uv counts only a project's own dependencies as direct.
        check(pythons[0], "all", ROOT.as_uri(), postgres, "--resolution", "lowest-direct")
        print(f"ok: {pythons[0]}, the lower bounds")


if __name__ == "__main__":
    main()
