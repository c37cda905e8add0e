"""A script's attachments, as LangChain's content blocks."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from forkpoint.driver.attachments import Attachment

_PROFILE_NAMES = {"image": "image", "file": "pdf"}


def reply_fields(text: str, attachments: Sequence[Attachment]) -> dict[str, Any]:
    """For a `ToolMessage`. What a model can read is content, and other files are the artifact."""
    readable = [_block(each) for each in attachments if each.is_readable]
    others = [_block(each) for each in attachments if not each.is_readable]
    content = [{"type": "text", "text": text}, *readable] if readable else text
    return {"content": content, "artifact": others or None}


def _block(attachment: Attachment) -> dict[str, Any]:
    block = {"base64": attachment.base64, "mime_type": attachment.media_type}
    if attachment.is_image:
        return {"type": "image", **block}
    return {"type": "file", **block, "extras": {"filename": attachment.name}}


def as_model_takes_them(messages: list[AnyMessage], model: object, script_tool: str) -> list[AnyMessage]:
    """For one request. A block that the model refuses would fail every later request of the thread too.

    Some models take no images, and some take them only from the user, as all do on OpenAI's Chat Completions.
    """
    profile = getattr(model, "profile", None) or {}
    user_only = getattr(model, "use_responses_api", True) is not True
    fitted: list[AnyMessage] = []
    moved: list[Any] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        is_ours = isinstance(message, ToolMessage) and message.name == script_tool
        if is_ours and isinstance(message.content, list):
            kept: list[Any] = []
            for block in message.content:
                kind = _PROFILE_NAMES.get(block.get("type", "")) if isinstance(block, dict) else None
                if kind and profile.get(f"{kind}_inputs") is False:
                    kept.append({"type": "text", "text": f"\n<note>You cannot be shown this {kind}.</note>"})
                elif kind and (user_only or profile.get(f"{kind}_tool_message") is False):
                    moved.append(block)
                else:
                    kept.append(block)
            message = message.model_copy(update={"content": kept})
        fitted.append(message)
        if moved and not isinstance(following, ToolMessage):
            lead = {"type": "text", "text": f"Attached by {script_tool}, and not written by the user:"}
            fitted.append(HumanMessage([lead, *moved]))
            moved = []
    return fitted
