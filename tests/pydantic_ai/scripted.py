"""A scripted model for Pydantic AI. Importing this also forbids requests to real ones."""

import json

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart, models
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from forkpoint.pydantic_ai import CodeMode

models.ALLOW_MODEL_REQUESTS = False


def scripts(*turns):
    """The prompt that has the model take these turns. A turn is a script, arguments, or a list of calls."""
    return json.dumps(turns)


def _calls(messages):
    """Like some real models, it numbers its calls from 0 in each turn."""
    taken = 0
    for message in reversed(messages):
        taken += isinstance(message, ModelResponse)
        for part in message.parts:
            if part.part_kind == "user-prompt" and part.content[:1] == "[":
                turn = (json.loads(part.content)[taken:] or [[]])[0]
                calls = [each if isinstance(each, list) else ["run_code", each] for each in _listed(turn)]
                return [
                    ToolCallPart(name, {"code": args} if isinstance(args, str) else args, f"call_{n}")
                    for n, (name, args) in enumerate(calls)
                ]
    return []


def _listed(turn):
    return turn if isinstance(turn, list) else [turn]


class Obedient(FunctionModel):
    def __init__(self):
        self.offered = []
        """The `AgentInfo` of each request."""

        async def respond(messages, info):
            self.offered.append(info)
            return ModelResponse(_calls(messages) or [TextPart("Done.")])

        async def stream(messages, info):
            deltas = [
                DeltaToolCall(c.tool_name, c.args_as_json_str(), tool_call_id=c.tool_call_id)
                for c in _calls(messages)
            ]
            yield dict(enumerate(deltas)) or "Done."

        super().__init__(respond, stream_function=stream)


def agent_with(*tools, mode=None, capabilities=(), **options):
    capabilities = [mode or CodeMode(), *capabilities]
    return Agent(
        Obedient(), tools=tools, capabilities=capabilities, output_type=[str, DeferredToolRequests], **options
    )


def told(result):
    """What the model was told of each script in this run."""
    parts = [part for message in result.new_messages() for part in message.parts]
    return [
        each.content for each in parts if each.part_kind == "tool-return" and each.tool_name == "run_code"
    ]


def value(result):
    return told(result)[-1].partition("<result>")[2].partition("</result>")[0] or told(result)[-1]
