"""`invoke_tool` for a script's call. The stock activity returns only text, where 5 and "5" look the same."""

import asyncio
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolMessage
from temporalio.deepagents._activity import ToolActivityInput
from temporalio.deepagents._serde import rebuild_runnable_config
from temporalio.deepagents._tools import get_registered_tool

from forkpoint import values
from forkpoint.driver.world import World
from forkpoint.langchain.scripts.exposed import NOTHING, Exposed, Observed, observed
from forkpoint.temporal.wire.payloads import encode_result, failure


@dataclass
class TypedOutput:
    """Stands in for `ToolActivityOutput`. Histories keep it, so it can only gain fields."""

    value: str
    """In the journal's encoding."""

    @property
    def message(self) -> ToolMessage:
        # The wrapper that `tool_as_activity` made returns a message's content, whatever that is.
        return ToolMessage.model_construct(content=values.decode(self.value), tool_call_id="")


async def invoke_typed(call: ToolActivityInput) -> TypedOutput:
    name = call.tool_name
    if (tool := get_registered_tool(name)) is None:
        advice = "Call tool_as_activity(...) when each worker starts."
        raise failure(f"This worker has no tool named {name!r}. {advice}", "ReferenceError", retry=True)
    observed.set(seen := Observed(rebuild_runnable_config(call.config), World(), asyncio.get_running_loop()))
    request = {"name": name, "args": call.args, "id": call.tool_call_id, "type": "tool_call"}
    reply = await Exposed(tool).twin.ainvoke(request)
    if not isinstance(reply, ToolMessage):
        raise failure(
            f"{name} ran, but returned a {type(reply).__name__}, which cannot leave an activity.", unsure=True
        )
    if reply.status == "error":
        raise failure(reply.text)
    if seen.value is not NOTHING and not isinstance(seen.value, ToolMessage):
        value: Any = seen.value[0] if tool.response_format == "content_and_artifact" else seen.value
        try:
            return TypedOutput(values.encode(value))
        except Exception:  # from the value's own serialiser, too
            pass  # as outside a workflow, the script gets the text
    return TypedOutput(encode_result(name, reply.content))
