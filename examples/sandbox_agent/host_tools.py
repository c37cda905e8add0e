"""The two tools that agent.py calls. The model's client, and so its key, stay here on the host.

AGENT_MODEL names a real model, as in openai:gpt-5. Without it, the demo's scripted one stands in.
"""

import os

from langchain.chat_models import init_chat_model
from langchain_core.messages import message_to_dict, messages_from_dict

from forkpoint import tool
from forkpoint.cli.demo_trip import ScriptedPlanner

MODEL_NAME = os.environ.get("AGENT_MODEL") or "scripted"
model = ScriptedPlanner() if MODEL_NAME == "scripted" else init_chat_model(MODEL_NAME)


async def chat(messages: list[dict], tools: list[dict]) -> dict:
    """The model's next message."""
    reply = await model.bind_tools(tools).ainvoke(messages_from_dict(messages))
    reply.response_metadata.setdefault("model_name", MODEL_NAME)
    return message_to_dict(reply)


@tool(approval=True)
def carry_on() -> None:
    """Does nothing. The wait for its approval is the moment at which the agent is forked."""
