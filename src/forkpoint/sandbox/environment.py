"""What a sandbox sees of the host: the system's programs and one Python environment, read-only."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from forkpoint.errors import UsageError
from forkpoint.sandbox.errors import SandboxError
from forkpoint.sandbox.inside.layout import HINT, USER

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# The rest of /etc stays out: it holds such things as package registries' passwords.
_SYSTEM_SETTINGS = (
    "/etc/alternatives",
    "/etc/ssl/certs",
    "/etc/fonts",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
)
_COPIED = ("/etc/ld.so.cache", "/etc/os-release", "/etc/protocols", "/etc/services")
_WRITTEN = {
    "/etc/passwd": f"sandbox:x:{USER}:{USER}::/home/sandbox:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": f"sandbox:x:{USER}:\nnogroup:x:65534:\n",
    "/etc/hostname": "sandbox\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    # The lowest of git's settings, so a repository's or the environment's own identity comes first.
    "/etc/gitconfig": "[user]\n\tname = Sandbox\n\temail = sandbox@sandbox.invalid\n",
}
_SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_CLIENTS = "/.forkpoint"
_ENVIRONMENT = "/opt/sandbox-python"
_LOCAL = "/home/sandbox/.local"
_PIP = f"""#!{_ENVIRONMENT}/bin/python
import runpy
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_PROBE = """
import sys
del sys.path[0]
import glob, importlib.util, json, os, site, sysconfig
wheels = sysconfig.get_config_var("WHEEL_PKG_DIR") or sysconfig.get_path("stdlib") + "/ensurepip/_bundled"
print()
print(json.dumps({"executable": sys.executable, "version": sys.version_info[:2], "path": sys.path,
                  "prefixes": [sys.prefix, sys.base_prefix], "user_site": site.USER_SITE,
                  "sites": [each for each in sys.path if each in site.getsitepackages()],
                  "home": getattr(sys, "_home", None) or os.path.dirname(os.path.realpath(sys.executable)),
                  "packages": sysconfig.get_path("purelib", "posix_prefix", {"base": "/"}).lstrip("/"),
                  "pip": [] if importlib.util.find_spec("pip") else glob.glob(wheels + "/pip-*.whl")[:1]}))
"""


def describe(
    python: str | os.PathLike[str] | None, variables: Mapping[str, str], network: bool
) -> dict[str, Any]:
    """The keeper's settings for the file tree and for starting programs."""
    executable = _find_python(python)
    found = _probe(executable, os.stat(executable).st_mtime_ns)
    bash = shutil.which("bash", path=_SEARCH_PATH)
    if not bash:
        raise SandboxError("A sandbox needs bash in /bin or /usr/bin. Install it.")

    links = {path: os.readlink(path) for path in _SYSTEM if os.path.islink(path)}
    binds: dict[str, str] = {}
    for path in (*_SYSTEM, *_SYSTEM_SETTINGS, *_python_paths(found)):
        if os.path.exists(path) and not _is_within(path, {**binds, **links}):
            binds = {target: source for target, source in binds.items() if not _is_within(target, {path: ""})}
            binds[path] = os.path.realpath(path)
    for link in _links_from(found["executable"]):
        if not _is_within(link, {**binds, **links}):
            links[link] = os.path.realpath(link)
    shared = [*binds, "/dev", _CLIENTS]
    node = shutil.which("node")
    if node and not _is_within(os.path.realpath(node), binds):
        binds[f"{_CLIENTS}/bin/node"] = os.path.realpath(node)

    for name in ("python", "python3", "python{}.{}".format(*found["version"])):
        links[f"{_ENVIRONMENT}/bin/{name}"] = os.path.realpath(found["executable"])
    files = _WRITTEN | _own_environment(found)
    if not _is_within(settings := f"{found['prefixes'][0]}/pip.conf", {**binds, **links}):
        files[settings] = f"[global]\npython = {_ENVIRONMENT}/bin/python\n"  # for that environment's own pip
    # With no network, pip would spend seconds on each package before it said so.
    files["/etc/pip.conf"] = "[global]\ndisable-pip-version-check = yes\n" + (
        "" if network else "retries = 0\n"
    )
    for path in (*_COPIED, *(["/etc/resolv.conf"] if network else [])):
        if os.access(path, os.R_OK):
            files[path] = Path(path).read_bytes().decode("latin-1")
    return {
        "binds": binds,
        "shared": shared,
        "links": links,
        "files": files,
        "bash": bash,
        "python": found["executable"],
        "variables": _variables(found, variables),
    }


def _own_environment(found: dict[str, Any]) -> dict[str, str]:
    """The files of a virtual environment that can be installed into, with the host's packages behind it."""
    sites = "".join(f"import site; site.addsitedir({each!a})\n" for each in found["sites"])
    wheel = "".join(f"import sys; sys.path.append({each!a})\n" for each in found["pip"])
    home = os.fsencode(found["home"]).decode("latin-1")
    settings = "home = {}\ninclude-system-site-packages = false\nversion = {}.{}\n".format(
        home, *found["version"]
    )
    return {
        f"{_ENVIRONMENT}/pyvenv.cfg": settings,
        # These files are read in the order of their names, and what is installed here must come first.
        f"{_ENVIRONMENT}/{found['packages']}/zz-host.pth": sites + wheel,
        **{f"{_ENVIRONMENT}/bin/{name}": _PIP for name in ("pip", "pip3")},
    }


def _variables(found: dict[str, Any], chosen: Mapping[str, str]) -> dict[str, str]:
    variables = {
        "HOME": "/home/sandbox",
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "PATH": f"{_ENVIRONMENT}/bin:{_LOCAL}/bin:{os.path.dirname(found['executable'])}:{_SEARCH_PATH}",
        "FORKPOINT_PACKAGES": f"{found['prefixes'][0]}:{_ENVIRONMENT}/{found['packages']}",
        "NPM_CONFIG_PREFIX": _LOCAL,
        "FORKPOINT_HINT_FILE": HINT,
        # Numerical libraries start a thread for each core, which a large machine's count would refuse.
        "OMP_NUM_THREADS": str(min(os.cpu_count() or 1, 8)),
        **({"PYTHONPATH": found["user_site"]} if found["user_site"] in found["path"] else {}),
        **chosen,
        "BASH_ENV": f"{_CLIENTS}/lib/tools.bash",
    }
    for name, ours, separator in (
        ("PATH", f"{_CLIENTS}/bin", ":"),
        ("PYTHONPATH", f"{_CLIENTS}/lib", ":"),
        ("NODE_OPTIONS", f"--require {_CLIENTS}/lib/tools.cjs", " "),
    ):
        variables[name] = separator.join(filter(None, [ours, variables.get(name)]))
    return variables


def _find_python(python: str | os.PathLike[str] | None) -> str:
    named = os.path.expanduser(python or sys.executable)
    found = shutil.which(os.path.join(named, "bin", "python") if os.path.isdir(named) else named)
    if not found:
        raise UsageError(f"There is no Python at {named!r}. Name an interpreter, or an environment's folder.")
    return os.path.abspath(found)


@functools.lru_cache(maxsize=16)
def _probe(executable: str, modified: int) -> dict[str, Any]:
    try:
        run = subprocess.run([executable, "-E", "-c", _PROBE], capture_output=True, timeout=60, check=True)
        found: dict[str, Any] = json.loads(run.stdout.strip().rpartition(b"\n")[2])
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise UsageError(f"{executable} did not run as Python. Name another interpreter.") from error
    if found["version"] < [3, 9]:
        raise UsageError(f"A sandbox needs Python 3.9 or later, and {executable} is older.")
    return found


def _python_paths(found: dict[str, Any]) -> Iterator[str]:
    """An environment or an editable install may share its folder with a project's secrets."""
    real = os.path.realpath(found["executable"])
    prefixes = {*found["prefixes"], os.path.realpath(found["prefixes"][1])}
    for prefix in sorted(prefixes):
        if os.path.isdir(f"{prefix}/conda-meta"):
            yield prefix
        else:
            yield from (os.path.join(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
    yield real
    libraries = {os.path.join(prefix, name): "" for prefix in prefixes for name in ("lib", "lib64")}
    for entry in found["path"]:
        folder = Path(entry)
        if _is_within(entry, libraries) or not folder.is_absolute():
            continue
        if folder.name in ("site-packages", "dist-packages") or not folder.is_dir():
            yield entry
        else:
            yield from (str(each.parent) for each in folder.glob("*/__init__.py"))
            yield from (str(each) for each in folder.glob("*.py"))


def _links_from(path: str) -> Iterator[str]:
    while os.path.islink(path):
        yield path
        path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))


def _is_within(path: str, folders: Mapping[str, str]) -> bool:
    return any(path == folder or path.startswith(folder + "/") for folder in folders)
