"""What a script gets of an MCP tool's `CallToolResult`, whichever client made the call."""

import contextlib
import json
from typing import Any

from forkpoint.tools.tool import CallFailed

REST = "_content"
"""The field that has a structured result's blocks, and the argument by which a call insists on them."""


def value_of(result: Any, *, whole: bool = False) -> Any:
    """Text beside structured content is meant to repeat it, so that alone is left out unless `whole`."""
    structured = result.structured_content
    if result.is_error:
        raise _failure(result)
    parts = [_part(block) for block in result.content]
    if structured is None:
        return parts[0] if len(parts) == 1 else parts or None
    if not whole and all(block.type == "text" for block in result.content):
        return structured
    has_room = isinstance(structured, dict) and REST not in structured
    return (structured if has_room else {"result": structured}) | {REST: parts}


def _failure(result: Any) -> CallFailed:
    structured = result.structured_content
    texts = [block.text for block in result.content if block.type == "text"]
    rest = [_part(block) for block in result.content if block.type != "text"]
    if structured is not None and not any(texts):
        texts = [json.dumps(structured)]
    elif structured is not None and structured not in map(_part, result.content):
        rest.append(structured)
    return CallFailed("\n".join(texts) or "The tool failed, and its server did not say why.", content=rest)


def _part(block: Any) -> Any:
    if block.type != "text":
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    text = block.text
    # Only objects and arrays: text such as "1.10" or "null" is more likely to be just that.
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
