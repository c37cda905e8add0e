"""What a LangChain tool call returns, as a script's value or error and as writes to the graph's state."""

import json
from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.types import Command

from forkpoint import values
from forkpoint.langchain.internals.task import Write, writes_in
from forkpoint.langchain.scripts import pauses
from forkpoint.langchain.scripts.exposed import NOTHING, Exposed, Observed
from forkpoint.tools import signatures
from forkpoint.tools.functions import describe_invalid
from forkpoint.tools.tool import CallFailed

_SCALARS = (str, int, float, type(None))


class Reply(NamedTuple):
    text: str
    value: Any
    """The tool's own, or the text if there is none to be trusted."""


def unwrap(output: Any, id: str, state: dict[str, Any]) -> tuple[ToolMessage | None, list[Write]]:
    message, writes = None, []
    for part in output if isinstance(output, list) else [output]:
        if isinstance(part, ToolMessage):
            message = part
        elif isinstance(part, Command):
            if part.graph == Command.PARENT:
                raise CallFailed("This tool hands over to another agent, which a script cannot do.")
            for key, value in writes_in(part):
                if key == "messages":
                    every = convert_to_messages(value if isinstance(value, list) else [value])
                    ours = (m for m in every if isinstance(m, ToolMessage) and m.tool_call_id == id)
                    message = next(ours, message)
                elif key == "files" and isinstance(value, dict):
                    # A sub-agent returns every file, and so would undo the edits of one beside it.
                    old = state.get("files") or {}
                    writes.append(
                        (key, {path: file for path, file in value.items() if old.get(path) != file})
                    )
                else:
                    writes.append((key, value))
    return message, writes


def message_in(output: Any) -> ToolMessage | None:
    """The last one, in whatever a tool node returned."""
    found = []
    for part in output if isinstance(output, list) else [output]:
        writes = writes_in(part) if isinstance(part, Command) else [("messages", part)]
        for value in (value for key, value in writes if key == "messages"):
            found += value if isinstance(value, list) else [value]
    return next((each for each in reversed(found) if isinstance(each, ToolMessage)), None)


def reply_of(
    exposed: Exposed, message: ToolMessage | None, seen: Observed, answered: list[Any], language: str
) -> Reply:
    if message is None:
        return Reply("", None)
    text = message.content if isinstance(message.content, str) else str(message.text)
    decisions = [pauses.verb_of(answer) for answer in answered]
    if message.status == "error":
        if seen.invalid:
            signature = signatures.signature(exposed.tool.name, exposed.arguments, None, language=language)
            problem = describe_invalid(seen.invalid)
            raise CallFailed(f"Bad arguments for {exposed.tool.name}: {problem}.\n{signature}", "TypeError")
        raise CallFailed(text, "RejectedError" if "reject" in decisions and not seen.entered else "ToolError")

    content = message.content
    # The notice that a reviewer edited the call is for a model. To a script it would be part of the result.
    if "edit" in decisions and isinstance(seen.content, str) and text.endswith(seen.content):
        content = text = seen.content
    if seen.value is NOTHING or isinstance(seen.value, ToolMessage) or content != seen.content:
        return Reply(text or _blocks(content), content)
    value = seen.value[0] if exposed.tool.response_format == "content_and_artifact" else seen.value
    if isinstance(value, _SCALARS) or not isinstance(content, str) or _is_json(content):
        return Reply(text or _blocks(content), value)
    # LangChain has fallen back on `str(value)`, as it does for a pydantic model. No script could parse that.
    try:
        plain = values.to_json(values.decode(values.encode(value)))
    except values.UnrepresentableError:
        return Reply(text, text)
    return Reply(json.dumps(plain, ensure_ascii=False) if isinstance(plain, dict | list) else text, value)


def _is_json(text: str) -> bool:
    """Of an object or an array."""
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _blocks(content: str | list[Any]) -> str:
    """For content that has no text, such as an image or an empty list."""
    return "" if isinstance(content, str) else values.encode(content)
