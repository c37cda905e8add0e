"""MCP's content blocks: as the value of a script's call, and as a reply to our own client."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from mcp import types

from forkpoint import values
from forkpoint.driver.attachments import Attachment
from forkpoint.tools.tool import CallFailed

REST = "_content"
"""The field that has a structured result's blocks, and the argument by which a call insists on them."""


def value_of(result: types.CallToolResult, *, whole: bool) -> Any:
    """Text beside structured content is meant to repeat it, so that alone is left out unless `whole`."""
    structured = result.structured_content
    if result.is_error:
        texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
        detail = "" if structured is None else json.dumps(structured)
        raise CallFailed("\n".join(texts) or detail or "The tool failed, and its server did not say why.")
    parts = [_part(block) for block in result.content]
    if structured is None:
        return parts[0] if len(parts) == 1 else parts or None
    if not whole and all(isinstance(block, types.TextContent) for block in result.content):
        return structured
    has_room = isinstance(structured, dict) and REST not in structured
    return (structured if has_room else {"result": structured}) | {REST: parts}


def _part(block: types.ContentBlock) -> Any:
    if not isinstance(block, types.TextContent):
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    text = block.text
    # Only objects and arrays: text such as "1.10" or "null" is more likely to be just that.
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def reply(text: str, attachments: Iterable[Attachment] = (), *, failed: bool = False) -> types.CallToolResult:
    blocks = [types.TextContent(text=values.well_formed(text)), *map(_block, attachments)]
    return types.CallToolResult(content=blocks, is_error=failed)


def _block(attachment: Attachment) -> types.ContentBlock:
    if attachment.is_image:
        return types.ImageContent(data=attachment.base64, mime_type=attachment.media_type)
    file = types.BlobResourceContents(
        uri=f"attachment:///{quote(attachment.name)}", mime_type=attachment.media_type, blob=attachment.base64
    )
    meant_for = None if attachment.is_readable else types.Annotations(audience=["user"])
    return types.EmbeddedResource(resource=file, annotations=meant_for)
