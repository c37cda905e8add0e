"""Reads the file of MCP servers that desktop clients and editors use, in their several dialects."""

import contextlib
import itertools
import json
import math
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dotenv
import json5

from forkpoint.errors import UsageError

Config = str | os.PathLike[str] | Mapping[str, Any]

_MAX_BYTES = 16 * 2**20
# json5 is slow, so only strict JSON may be large. Some clients keep their whole state in this file.
_MAX_LENIENT_CHARS = 2**18
_LOADING = "FORKPOINT_MCP_FILES"
"""Tells a server which files its ancestors have loaded, in case it is forkpoint itself."""

_TRANSPORTS = {"stdio": "stdio", "local": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}


_CLIENT_FOLDERS = (".vscode", ".cursor", ".claude", ".gemini", ".roo")
"""Where clients keep a project's settings, inside that project."""


@dataclass(frozen=True, kw_only=True)
class OAuth:
    """How to sign in. With no client, the SDK registers one."""

    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    issuer: str = ""
    port: int = 0
    scopes: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    name: str
    problem: str = ""
    """Why its entry cannot be used. Then no other field is set."""
    transport: str = ""
    command: str = ""
    args: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    lineage: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """More variables, which say where it was listed. It is the same server wherever that was."""
    file: str = field(default="", compare=False)
    workspace: Path = field(default=Path(), compare=False)
    """The folder in which it starts, and from which `cwd` is reckoned."""
    cwd: str = ""
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    oauth: OAuth | None = None
    timeout: float | None = None
    included: list[str] | None = None
    excluded: list[str] = field(default_factory=list)


def read_servers(config: Config) -> list[ServerConfig]:
    path = None if isinstance(config, Mapping) else Path(config).expanduser().resolve()
    where = "The MCP configuration" if path is None else f"The MCP file {config}"
    ancestors = [each for each in os.environ.get(_LOADING, "").split(os.pathsep) if each]
    if str(path) in ancestors:
        raise UsageError(f"{where} starts a forkpoint that loads the same file. Disable that server in it.")
    document = config if path is None else _parse(path, where)
    project, listed = _listed(document, where)
    lineage = {_LOADING: os.pathsep.join([*ancestors, str(path)])} if path else {}
    servers = []
    for name, fields in listed.items():
        try:
            entry = _Entry(name, fields, path, project or _workspace(path), where)
            if entry.enabled and not entry.is_this_forkpoint():
                servers.append(entry.server(lineage))
        except UsageError as error:
            servers.append(ServerConfig(name=str(name), problem=str(error)))
    return servers


def _parse(path: Path, where: str) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{where} cannot be read: {error.strerror}.") from error
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{where} is larger than {_MAX_BYTES // 2**20} MiB.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise UsageError(f"{where} is not UTF-8. Save it as UTF-8.") from None
    if not text.strip():
        raise UsageError(f"{where} is empty.")
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            if len(text) > _MAX_LENIENT_CHARS:
                raise
            return json5.loads(text)
    except (ValueError, RecursionError) as error:
        problem = str(error).replace("<string>:", "line ")
        raise UsageError(f"{where} is not valid JSON: {problem}.") from None


def _listed(document: Any, where: str) -> tuple[Path | None, dict[str, Any]]:
    """The servers, and the folder of the project if some are listed under one.

    They stand at the top level, under `mcp` as in an editor's settings, or under the current project as in
    Claude Code's.
    """
    projects = _projects(document)
    here = Path.cwd()
    project = next((folder for folder in (here, *here.parents) if folder in projects), None)
    settings = projects[project] if project else {}
    holders = [document, document.get("mcp"), settings] if isinstance(document, Mapping) else []
    lists = [
        holder[key]
        for holder in holders
        for key in ("mcpServers", "servers")
        if isinstance(holder, Mapping) and key in holder
    ]
    if projects and not any(lists):
        folders = ", ".join(map(str, itertools.islice(projects, 5)))
        raise UsageError(f"{where} has servers only for other projects. Run this in one of them: {folders}.")
    if not lists or not all(isinstance(each, Mapping) for each in lists):
        raise UsageError(f'{where} needs an object "mcpServers" or "servers", with a server under each name.')
    off = settings.get("disabledMcpServers")
    disabled = off if isinstance(off, list) else []
    return project, {name: fields for each in lists for name, fields in each.items() if name not in disabled}


def _projects(document: Any) -> dict[Path, Mapping[str, Any]]:
    """Those that say anything about servers."""
    projects = document.get("projects") if isinstance(document, Mapping) else None
    return {
        Path(os.path.realpath(folder)): settings
        for folder, settings in (projects.items() if isinstance(projects, Mapping) else ())
        if isinstance(settings, Mapping)
        and (settings.get("mcpServers") or settings.get("disabledMcpServers"))
    }


def _workspace(path: Path | None) -> Path:
    """The project that a file belongs to. One of the user's own settings belongs to the current folder.

    Otherwise an argument of "." in `~/.cursor/mcp.json` would give a server the whole home folder.
    """
    if path is None or not path.is_file():  # a pipe has no folder of its own
        return Path.cwd()
    folder, home = path.parent, Path(os.path.realpath(os.path.expanduser("~")))
    if folder.is_relative_to(home):
        top = next(iter(folder.relative_to(home).parts), ".")
        if top.startswith(".") or top in ("Library", "AppData"):
            return Path.cwd()
    return folder.parent if folder.name in _CLIENT_FOLDERS else folder


class _Entry:
    """One server as written. Messages never quote a value, since many are secrets."""

    def __init__(self, name: str, fields: Any, path: Path | None, workspace: Path, where: str) -> None:
        self._name, self._fields, self._path, self._where = name, fields, path, where
        self._workspace = workspace
        if not (isinstance(name, str) and name and name.isprintable()):
            raise self._error("needs a printable name")
        if not isinstance(fields, Mapping):
            raise self._error("must be an object")
        self.enabled = not self._flag("disabled", default=False) and self._flag("enabled", default=True)

    def is_this_forkpoint(self) -> bool:
        """A client's own file lists `forkpoint mcp --mcp THAT_FILE` beside the servers that it fronts."""
        args = [word for arg in self._command_line() for word in re.split("(?<=^--mcp)=", arg)]
        files = [value for flag, value in itertools.pairwise(args) if flag == "--mcp"]
        paths = [(self._workspace / os.path.expanduser(file)).resolve() for file in files]
        return "mcp" in args and self._path in paths

    def server(self, lineage: dict[str, str]) -> ServerConfig:
        command, *args = self._command_line()
        url = self._text("url") or self._text("serverUrl") or self._text("httpUrl")
        transport = self._transport(command, url)
        env_file, cwd = self._text("envFile"), self._text("cwd")
        headers = self._table("headers")
        headers = {key.strip(): value.strip() for key, value in headers.items()}
        if not all(text.isascii() and text.isprintable() for pair in headers.items() for text in pair):
            raise self._error('has "headers" that are not printable ASCII')
        return ServerConfig(
            name=self._name,
            transport=transport,
            command=command,
            args=args,
            env=(self._read_env(env_file) if env_file else {}) | self._table("env"),
            lineage=lineage,
            file=str(self._path or ""),
            workspace=self._workspace,
            cwd=os.path.expanduser(cwd),
            url=url,
            headers=headers,
            oauth=None if transport == "stdio" else self._oauth(url, headers),
            timeout=self._timeout(),
            included=self._list("includeTools"),
            excluded=[*(self._list("excludeTools") or []), *(self._list("disabledTools") or [])],
        )

    def _command_line(self) -> list[str]:
        """Some editors let "command" hold arguments too, as in "npx -y server"."""
        command = os.path.expanduser(self._text("command"))
        words = [command]
        with contextlib.suppress(ValueError):
            if (
                command
                and not self._is_program(command)
                and self._is_program((split := shlex.split(command))[0])
            ):
                words = split
        return [*words, *(self._list("args") or [])]

    def _is_program(self, command: str) -> bool:
        return bool(shutil.which(self._workspace / command if os.path.dirname(command) else command))

    def _oauth(self, url: str, headers: dict[str, str]) -> OAuth | None:
        given = self._fields.get("oauth")
        if given is False or "@" in urlsplit(url).netloc or "authorization" in map(str.lower, headers):
            return None
        if not isinstance(given, Mapping | bool | None):
            raise self._error('needs an object for "oauth"')
        entry = _Entry(
            self._name, given if isinstance(given, Mapping) else {}, None, self._workspace, self._where
        )
        if not entry.enabled:
            return None
        port = entry._text("callbackPort") or "0"
        if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
            raise self._error('has a "callbackPort" that is not a port number')
        is_text = isinstance(entry._fields.get("scopes"), str)
        scopes = [entry._text("scopes")] if is_text else entry._list("scopes")
        oauth = OAuth(
            client_id=entry._text("clientId"),
            client_secret=entry._text("clientSecret"),
            issuer=entry._text("issuer"),
            port=int(port),
            scopes=None if scopes is None else " ".join(scopes).split(),
        )
        if oauth.client_secret and not (oauth.client_id and oauth.issuer):
            # Otherwise the server would choose who is sent the secret.
            raise self._error('needs a "clientId" and an "issuer" beside its "clientSecret"')
        return oauth

    def _transport(self, command: str, url: str) -> str:
        try:
            address = urlsplit(url)
        except ValueError:
            address = urlsplit("")
        implied = "stdio" if command else "sse" if address.path.rstrip("/").endswith("/sse") else "http"
        stated = self._text("type") or self._text("transport") or implied
        transport = _TRANSPORTS.get(re.sub("[-_]", "", stated).lower())
        if transport is None:
            raise self._error('has an unknown "type". Use stdio, http or sse')
        if not (command if transport == "stdio" else address.scheme in ("http", "https") and address.netloc):
            raise self._error('needs a "command", or a "url" that starts with http:// or https://')
        return transport

    def _flag(self, key: str, *, default: bool) -> bool:
        answers = {"": default, "true": True, "1": True, "false": False, "0": False}
        if (answer := answers.get(self._text(key).lower())) is None:
            raise self._error(f'needs true or false for "{key}"')
        return answer

    def _timeout(self) -> float | None:
        if not (text := self._text("timeout")):
            return None
        value = math.nan
        with contextlib.suppress(ValueError):
            value = float(text)
        if not 0 < value < math.inf:
            raise self._error('has a "timeout" that is not a positive number')
        return value / 1000 if value > 3600 else value  # clients disagree on the unit

    def _read_env(self, file: str) -> dict[str, str]:
        try:
            with open(self._workspace / os.path.expanduser(file), encoding="utf-8-sig") as stream:
                return {key: value or "" for key, value in dotenv.dotenv_values(stream=stream).items()}
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise self._error(f'has an "envFile" that cannot be read: {reason}') from None

    def _text(self, key: str) -> str:
        value = self._fields.get(key)
        return "" if value is None else self._expand(key, value).strip()

    def _list(self, key: str) -> list[str] | None:
        value = self._fields.get(key)
        if not isinstance(value, list | tuple | None):
            raise self._error(f'needs a list for "{key}"')
        return None if value is None else [self._expand(key, item) for item in value]

    def _table(self, key: str) -> dict[str, str]:
        value = self._fields.get(key) or {}
        if not isinstance(value, Mapping):
            raise self._error(f'needs an object for "{key}"')
        return {name: self._expand(key, item) for name, item in value.items() if item is not None}

    def _expand(self, key: str, value: object) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str | os.PathLike):
            raise self._error(f'needs text in "{key}"')
        return re.sub(r"\$\{([^{}]+)\}", lambda found: self._variable(found[1]), os.fspath(value))

    def _variable(self, reference: str) -> str:
        name, has_default, default = reference.removeprefix("env:").partition(":-")
        if name.startswith("input:"):
            raise self._error(f"uses ${{{name}}}, which only an editor can ask for. Use ${{env:VARIABLE}}")
        editor = {
            "workspaceFolder": str(self._workspace),
            "workspaceFolderBasename": self._workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        value = os.environ.get(name, editor.get(name))
        if has_default and not value:
            return default
        if value is None:
            raise self._error(f"uses ${{{name}}}, which is not set. Set it, or write ${{{name}:-default}}")
        return value

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self._where}: the server {self._name!r:.80} {problem}.")
