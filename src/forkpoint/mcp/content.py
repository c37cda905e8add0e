"""MCP's content blocks, as a reply to our own client."""

from collections.abc import Iterable
from urllib.parse import quote

from mcp import types

from forkpoint import values
from forkpoint.driver.attachments import Attachment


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
