"""Deep Agents' `read_file` gives a model one page under a header. A script often needs the file itself."""

import functools
import re
from typing import Any

from deepagents.backends.protocol import FileDownloadResponse
from deepagents.backends.utils import validate_path
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import Field, create_model

from forkpoint.driver.record import calls_of
from forkpoint.driver.run import Run
from forkpoint.driver.timeline import Timeline
from forkpoint.langchain.internals.files import backend_behind
from forkpoint.store.base import first_position

READ_FILE = "read_file"

_WHOLE = (
    "True gives the text of the whole file exactly as it is stored, with no header and no paging. "
    "Use it to parse, count or copy."
)
_HEADER = re.compile(r"^@@ (lines \d+-\d+(?: of \d+)?)(.*) @@$", re.MULTILINE)
_FILES_SHOWN = 3


def extended(tool: BaseTool) -> BaseTool:
    """`read_file` with the argument `whole`. Any other tool is returned as it is.

    The file is read inside the tool, after the tool's own checks. So permissions and guards hold, and
    middleware sees the text before the script does.
    """
    if (backend := backend_behind(tool)) is None:
        return tool
    original: Any = tool
    paging = {name: original.args_schema.model_fields[name].default for name in ("offset", "limit")}

    def first_line(arguments: dict[str, Any]) -> dict[str, Any]:
        if any(arguments.get(name, usual) != usual for name, usual in paging.items()):
            raise ValueError("whole reads all of a file, so it does not go with offset or limit.")
        return arguments | {"limit": 1}

    @functools.wraps(original.func)
    def read(*, whole: bool = False, **arguments: Any) -> Any:
        page = original.func(**(first_line(arguments) if whole else arguments))
        if not whole or _is_refusal(page):
            return page
        return _message(backend.download_files([validate_path(arguments["file_path"])])[0], arguments)

    @functools.wraps(original.coroutine)
    async def aread(*, whole: bool = False, **arguments: Any) -> Any:
        page = await original.coroutine(**(first_line(arguments) if whole else arguments))
        if not whole or _is_refusal(page):
            return page
        return _message(
            (await backend.adownload_files([validate_path(arguments["file_path"])]))[0], arguments
        )

    whole = (bool, Field(False, description=_WHOLE))
    schema = create_model(original.args_schema.__name__, __base__=original.args_schema, whole=whole)
    # A new tool, since LangChain caches what it has derived from the old schema.
    settings = {name: getattr(tool, name) for name in tool.model_fields_set}
    extension: BaseTool = type(original)(
        **settings | {"func": read, "coroutine": aread, "args_schema": schema}
    )
    return extension


def _is_refusal(page: object) -> bool:
    return isinstance(page, ToolMessage) and page.status == "error"


def _message(file: FileDownloadResponse, arguments: dict[str, Any]) -> ToolMessage:
    reply = functools.partial(ToolMessage, name=READ_FILE, tool_call_id=arguments["runtime"].tool_call_id)
    if file.content is None:
        return reply(f"Error: {file.path} cannot be read: {file.error}", status="error")
    try:
        return reply(file.content.decode())
    except UnicodeDecodeError:
        return reply(f"Error: {file.path} is not UTF-8 text, so it cannot be read whole.", status="error")


async def notes_on_cut_reads(run: Run) -> list[str]:
    """For the script that has just ended, whose model may never have seen a header.

    There is no note if the script set a limit, or read on to the end.
    """
    ledger = await run.ledger()
    if not (run.setup.toolbox.get(READ_FILE) and ledger.last_end and (span := ledger.last_end.span)):
        return []
    after = max(span.after, first_position(run.journal))
    entries = await run.journal.read(after, span.upto)
    records = Timeline(entries, after=after, uid=span.uid, surface=ledger.surface).calls.values()
    cut: dict[str, str] = {}
    for call in calls_of(each for each in records if each.tool == READ_FILE):
        if call.state != "done" or not isinstance(call.result, str):
            continue
        path = str(call.args.get("file_path", call.args.get("filePath")))
        header = None if call.args.get("whole") else _HEADER.search(call.result[:2000])
        if header and ("truncated" in header[2] or ("next offset" in header[2] and "limit" not in call.args)):
            cut[path] = f"{'part of ' * ('mid-line' in header[2])}{header[1]} of {path:.200}"
        else:
            cut.pop(path, None)
    if not cut:
        return []
    more = f", and parts of {len(cut) - _FILES_SHOWN} more files" * (len(cut) > _FILES_SHOWN)
    listed = ", ".join(list(cut.values())[:_FILES_SHOWN])
    return [f"{READ_FILE} gave only {listed}{more}. To get all of a file, pass it the argument `whole`."]
